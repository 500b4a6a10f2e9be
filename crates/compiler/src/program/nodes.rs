//! Turns nodes into steps: it resolves names, inlines local functions and descends into subgraphs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::take;

use microtome_onnx::strings::Table;

use super::functions::Functions;
use super::{Attributes, Block, Boundary, Catalogue, Slot, Step, resolve, schedule, strings};
use microtome_convert::ElementType;

use crate::error::{Result, bail, ensure, quoted};
use crate::onnx::{MAX_DEPTH, proto};
use crate::{Budget, Charge};

/// Functions that each call the next twice would otherwise fill any quota, slowly.
const MAX_NODES: usize = 1 << 18;

/// What the tables of the importer, and later of a bind, spend on each named tensor.
const SLOT_BYTES: usize = 448;

/// How often a name may be copied into those tables and into ports.
const NAME_COPIES: usize = 3;

/// The names of one graph or function. An input that a call omits has no slot.
pub struct Scope<'a> {
    names: HashMap<String, Option<Slot>>,
    /// A subgraph sees the names around it, and a function does not.
    outer: Option<&'a Scope<'a>>,
    opsets: resolve::Versions,
    depth: usize,
}

impl Scope<'_> {
    pub fn new(opsets: resolve::Versions) -> Self {
        Self {
            names: HashMap::new(),
            outer: None,
            opsets,
            depth: 0,
        }
    }

    /// `None` if the name is unknown, and `Some(None)` if it stands for an omitted tensor.
    pub fn find(&self, name: &str) -> Option<Option<Slot>> {
        if name.is_empty() {
            return Some(None);
        }
        let own = self.names.get(name).copied();
        own.or_else(|| self.outer?.find(name))
    }

    pub fn output(&self, name: &str) -> Result<Slot> {
        match self.find(name).flatten() {
            Some(slot) => Ok(slot),
            None => bail!(InvalidModel, "nothing computes output {}", quoted(name)),
        }
    }

    fn deeper(&self) -> Result<usize> {
        ensure!(
            self.depth < MAX_DEPTH,
            Unsupported,
            "functions and subgraphs are nested more than {MAX_DEPTH} deep, or a function calls itself"
        );
        Ok(self.depth + 1)
    }
}

pub struct Importer<'a> {
    pub budget: &'a Budget,
    pub catalogue: Catalogue,
    pub charge: Charge,
    pub functions: &'a Functions<'a>,
    pub strings: Table,
    pub operator_counts: BTreeMap<&'static str, usize>,
    pub slots: usize,
    pub nodes: usize,
}

impl Importer<'_> {
    /// Pays for one mention of a name.
    pub fn mention(&mut self, name: &str) -> Result<()> {
        let bytes = SLOT_BYTES + name.len() * NAME_COPIES;
        Ok(self.charge.grow(bytes, "the model's nodes")?)
    }

    pub fn define(&mut self, scope: &mut Scope, name: &str) -> Result<Slot> {
        ensure!(
            !name.is_empty(),
            InvalidModel,
            "an input or a weight has no name"
        );
        self.mention(name)?;
        let earlier = scope.names.insert(name.to_owned(), Some(self.slots));
        ensure!(
            earlier.is_none(),
            InvalidModel,
            "the model defines {} twice",
            quoted(name)
        );
        self.slots += 1;
        Ok(self.slots - 1)
    }

    /// Adds the steps of `nodes`, which may be in any order, and of weights that are no parameters.
    pub fn add_nodes(
        &mut self,
        scope: &mut Scope,
        literals: Vec<proto::Tensor>,
        nodes: Vec<proto::Node>,
        steps: &mut Vec<Step>,
    ) -> Result<()> {
        self.nodes += nodes.len();
        ensure!(
            self.nodes <= MAX_NODES,
            Unsupported,
            "with its subgraphs and calls of functions, the model has more than {MAX_NODES} nodes"
        );

        let outputs = nodes.iter().flat_map(|node| &node.outputs);
        let names = literals.iter().map(|tensor| &tensor.name);
        for name in names.chain(outputs.filter(|name| !name.is_empty())) {
            self.define(scope, name)?;
        }
        for tensor in literals {
            // The node that stands in for it is larger than anything that the file paid for.
            self.mention(&tensor.name)?;
            let node = proto::Node::constant(tensor);
            steps.push(self.step(scope, node)?);
        }
        for node in nodes {
            match self.functions.called_by(&node) {
                Some(function) => self.inline(scope, &node, function, steps)?,
                None => {
                    let step = self.step(scope, node)?;
                    *self.operator_counts.entry(step.operator.name).or_default() += 1;
                    steps.push(step);
                }
            }
        }
        Ok(())
    }

    /// Rounds an output that is declared in half precision. Operators leave their results in `F32`.
    pub fn store(&mut self, output: &mut Boundary, steps: &mut Vec<Step>) -> Result<()> {
        if let Some(half @ (ElementType::F16 | ElementType::Bf16)) = output.element_type {
            self.mention(&output.name)?;
            steps.push(Step {
                attributes: Attributes::of_int("to", half.to_onnx().into()),
                ..Step::implied(
                    self.catalogue,
                    "Cast",
                    &output.name,
                    [output.slot, self.slots],
                )
            });
            output.slot = self.slots;
            self.slots += 1;
        }
        Ok(())
    }

    fn step(&mut self, scope: &Scope, mut node: proto::Node) -> Result<Step> {
        let label = node.label();
        self.mention(label)?;
        let operands = node.inputs.len() + node.outputs.len();
        self.charge
            .grow(operands * SLOT_BYTES / 8, "the model's nodes")?;

        let (operator, opset) = scope.opsets.operator(&node, self.catalogue)?;
        let outputs = node.outputs.iter().map(|name| scope.find(name).flatten());
        let mut step = Step {
            label: label.into(),
            outputs: outputs.collect(),
            ..Step::new(operator, opset)
        };
        match self.fill(&mut step, scope, &mut node) {
            Ok(()) => Ok(step),
            Err(error) => Err(error.within(&step)),
        }
    }

    fn fill(&mut self, step: &mut Step, scope: &Scope, node: &mut proto::Node) -> Result<()> {
        step.inputs = operands(scope, node)?;
        while step.inputs.pop_if(|slot| slot.is_none()).is_some() {}
        let (given, most) = (step.inputs.len(), step.operator.max_inputs);
        ensure!(
            given <= most,
            InvalidModel,
            "it has {given} inputs, and takes at most {most}"
        );

        step.text = strings::encode(node, &self.strings)?;
        let mut attributes = take(&mut node.attributes);
        for attribute in attributes.extract_if(.., |attribute| attribute.graph.is_some()) {
            let name = step.operator.attribute(&attribute.name)?;
            let graph = attribute.graph.unwrap_or_default();
            step.blocks.push(self.block(scope, name, *graph)?);
        }
        step.attributes = Attributes::new(attributes, step.operator, self.budget)?;
        Ok(())
    }

    fn block(&mut self, outer: &Scope, name: &'static str, graph: proto::Graph) -> Result<Block> {
        self.mention(name)?;
        graph.check_dense()?;
        let first = self.slots;
        let mut scope = Scope {
            outer: Some(outer),
            depth: outer.deeper()?,
            ..Scope::new(outer.opsets)
        };

        let weights: BTreeSet<_> = graph.initializers.iter().map(|each| &each.name).collect();
        let inputs = (graph.inputs.iter())
            .filter(|input| !weights.contains(&input.name))
            .map(|input| self.define(&mut scope, &input.name))
            .collect::<Result<_>>()?;
        let mut steps = Vec::new();
        self.add_nodes(&mut scope, graph.initializers, graph.nodes, &mut steps)?;
        let outputs: Vec<_> = (graph.outputs.iter())
            .map(|output| scope.output(&output.name))
            .collect::<Result<_>>()?;

        let steps = schedule::needed_in_order(steps, &outputs)?;
        let read = steps.iter().flat_map(Step::reads).chain(outputs.clone());
        let captured: BTreeSet<_> = read.filter(|&slot| slot < first).collect();
        self.charge
            .grow(captured.len() * SLOT_BYTES / 8, "the model's nodes")?;
        Ok(Block {
            name,
            inputs,
            outputs,
            declared: graph
                .outputs
                .into_iter()
                .map(Boundary::declared_type)
                .collect(),
            captured: captured.into_iter().collect(),
            steps,
        })
    }

    fn inline(
        &mut self,
        outer: &Scope,
        call: &proto::Node,
        function: &proto::Function,
        steps: &mut Vec<Step>,
    ) -> Result<()> {
        let name = quoted(&function.name);
        ensure!(
            call.inputs.len() <= function.inputs.len()
                && call.outputs.len() <= function.outputs.len(),
            InvalidModel,
            "a call of function {name} has more inputs or outputs than the function"
        );
        let mut scope = Scope {
            depth: outer.deeper()?,
            ..Scope::new(outer.opsets.overridden_by(&function.opsets))
        };
        let mut given = operands(outer, call)
            .map_err(|error| error.within(format_args!("a call of function {name}")))?
            .into_iter();
        for input in &function.inputs {
            self.mention(input)?;
            scope.names.insert(input.clone(), given.next().flatten());
        }

        let nodes = self.functions.body(function, call, &mut self.charge)?;
        self.add_nodes(&mut scope, Vec::new(), nodes, steps)?;
        for (inner, output) in function.outputs.iter().zip(&call.outputs) {
            if let Some(slot) = outer.find(output).flatten() {
                self.mention(output)?;
                steps.push(Step::implied(
                    self.catalogue,
                    "Identity",
                    output,
                    [scope.output(inner)?, slot],
                ));
            }
        }
        Ok(())
    }
}

fn operands(scope: &Scope, node: &proto::Node) -> Result<Vec<Option<Slot>>> {
    let find = |name: &String| match scope.find(name) {
        Some(slot) => Ok(slot),
        None => bail!(InvalidModel, "nothing computes its input {}", quoted(name)),
    };
    node.inputs.iter().map(find).collect()
}
