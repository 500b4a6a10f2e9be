//! From a decoded file to a [`Program`]: every check that needs no shapes.

mod attributes;
mod boundary;
mod functions;
mod nodes;
mod resolve;
mod schedule;
mod schema;
mod strings;

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

pub use attributes::{Attributes, Value as AttributeValue};
pub use boundary::Boundary;
pub use schema::{Catalogue, Domain, Schema};

use microtome_convert::ElementType;

use self::functions::Functions;
use self::nodes::{Importer, Scope};
use self::resolve::Versions;
use self::strings::TextUse;
use crate::error::{Result, bail, ensure, quoted};
use crate::ir::{Constant, ConstantId, TensorType};
use crate::onnx::{self, Decoded, File, tensor};
use crate::{Budget, Charge, Dimension, ImportOptions};

/// The most inputs, and the most outputs, of a model.
const MAX_PORTS: usize = 1024;

/// The model is imported for each combination of their values, and only so many imports are kept.
const MAX_SWITCHES: usize = 3;

/// A named tensor of the file. The initializers have the first slots, in file order.
pub type Slot = usize;

/// A model without its weights.
pub struct Program {
    pub name: String,
    pub slots: usize,
    pub inputs: Vec<Boundary>,
    pub outputs: Vec<Boundary>,
    /// The nodes that the outputs need, in an order in which they can run.
    pub steps: Vec<Step>,
    /// For each slot, the position of the last step of its own graph that needs it.
    pub last_reads: Vec<usize>,
    pub operator_counts: BTreeMap<&'static str, usize>,
    _charge: Charge,
}

impl Program {
    /// The positions of the inputs that are one truth value each, in a model that has branches.
    pub fn switches(&self, weights: &[Constant]) -> Vec<usize> {
        let is_switch = |&index: &usize| {
            let port = self.inputs[index].port(weights);
            let is_single = |shape: Vec<_>| shape.iter().all(|axis| *axis == Dimension::Fixed(1));
            port.element_type == ElementType::Bool && port.shape.is_some_and(is_single)
        };
        let inputs = (0..self.inputs.len()).filter(|_| self.operator_counts.contains_key("If"));
        inputs.filter(is_switch).take(MAX_SWITCHES).collect()
    }
}

/// One ONNX node.
pub struct Step {
    /// Names whatever is derived from the attributes alone.
    pub id: ConstantId,
    /// Its place in the order of running, among all steps of the program. Its blocks' steps come first.
    pub position: usize,
    /// The node's name or, failing that, its first output's.
    pub label: Arc<str>,
    pub operator: &'static Schema,
    pub opset: i64,
    pub attributes: Attributes,
    /// `None` where an optional input is omitted.
    pub inputs: Vec<Option<Slot>>,
    /// `None` where an output is omitted or nothing needs it.
    pub outputs: Vec<Option<Slot>>,
    pub blocks: Vec<Block>,
    text: TextUse,
}

/// A subgraph: a branch, or the body of a loop.
pub struct Block {
    /// The attribute that holds it.
    pub name: &'static str,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    pub steps: Vec<Step>,
    /// The type of each output, if the file gives it. An open axis has length 0.
    pub declared: Vec<Option<TensorType>>,
    /// What it reads of the graphs around it.
    pub captured: Vec<Slot>,
}

impl Block {
    pub fn check_arguments(&self, given: usize) -> Result<()> {
        let needed = self.inputs.len();
        ensure!(
            given == needed,
            InvalidModel,
            "its {} has {needed} inputs, and must have {given}",
            self.name
        );
        Ok(())
    }

    /// How many outputs of a loop's body follow the first `carried`.
    pub fn collected(&self, carried: usize) -> Result<usize> {
        ensure!(
            self.outputs.len() >= carried,
            InvalidModel,
            "its body has too few outputs"
        );
        Ok(self.outputs.len() - carried)
    }
}

impl Step {
    fn new(operator: &'static Schema, opset: i64) -> Self {
        Self {
            id: ConstantId::fresh(),
            position: 0,
            label: Arc::default(),
            operator,
            opset,
            attributes: Attributes::default(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            blocks: Vec::new(),
            text: TextUse::default(),
        }
    }

    /// A step that the file does not have, of a standard operator with one input and one output.
    fn implied(catalogue: Catalogue, name: &str, label: &str, [input, output]: [Slot; 2]) -> Self {
        let operator = catalogue(Domain::Standard, name).expect("it is in the tables");
        Self {
            label: label.into(),
            inputs: vec![Some(input)],
            outputs: vec![Some(output)],
            ..Self::new(operator, *operator.opsets().end())
        }
    }

    /// Refuses a node that is read beyond the first `count` outputs.
    pub fn check_outputs(&self, count: usize) -> Result<()> {
        let missing = (count..self.outputs.len()).find(|&index| self.outputs[index].is_some());
        match missing {
            Some(index) => bail!(Unsupported, "its output {index} is not supported"),
            None => Ok(()),
        }
    }

    /// Every slot that must be computed first.
    pub fn reads(&self) -> impl DoubleEndedIterator<Item = Slot> {
        let captured = self.blocks.iter().flat_map(|block| &block.captured);
        self.inputs.iter().flatten().chain(captured).copied()
    }
}

impl fmt::Display for Step {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} node {}",
            self.operator.name,
            quoted(&*self.label)
        )
    }
}

pub fn read(
    file: File,
    catalogue: Catalogue,
    options: ImportOptions,
    budget: &Budget,
) -> Result<(Program, Vec<Constant>)> {
    let Decoded {
        mut graph,
        mut lifted,
        opsets,
        functions,
        strings: codes,
        mut footprint,
        charge,
    } = onnx::decode(file, budget)?;
    let functions = Functions::new(&functions);
    resolve::check_operators(&graph.nodes, &functions, catalogue)?;
    graph.check_dense()?;
    ensure!(
        !graph.outputs.is_empty(),
        InvalidModel,
        "the model has no outputs"
    );

    let mut importer = Importer {
        budget,
        catalogue,
        charge,
        functions: &functions,
        strings: codes,
        operator_counts: BTreeMap::new(),
        slots: 0,
        nodes: 0,
    };
    let mut scope = Scope::new(Versions::default().overridden_by(&opsets));

    // Strings have no bytes that a parameter update could set, so they are constants, not weights.
    let (mut weights, mut strings) = (Vec::new(), Vec::new());
    for (index, initializer) in graph.initializers.into_iter().enumerate() {
        if initializer.data_type == tensor::STRING {
            importer.mention(&initializer.name)?;
            strings.push(initializer);
            continue;
        }
        importer.define(&mut scope, &initializer.name)?;
        let weight = tensor::constant(&initializer, lifted.remove(&index), budget)
            .map_err(|error| error.within(format_args!("weight {}", quoted(&initializer.name))))?;
        weights.push(weight);
        // Paying back each weight's first copy at once keeps the peak near the model's size.
        let freed = initializer.raw_data.len();
        drop(initializer);
        footprint.passing -= freed;
        importer.charge.shrink(freed);
    }

    let string_names: HashSet<_> = strings.iter().map(|tensor| &tensor.name).collect();
    graph.inputs.retain(|input| {
        scope.find(&input.name).flatten().is_none() && !string_names.contains(&input.name)
    });
    let most = graph.inputs.len().max(graph.outputs.len());
    ensure!(
        most <= MAX_PORTS,
        Unsupported,
        "the model has {most} inputs or outputs, and at most {MAX_PORTS} of each are supported"
    );

    let mut inputs = Vec::new();
    for input in graph.inputs {
        let slot = importer.define(&mut scope, &input.name)?;
        inputs.push(Boundary::input(slot, input)?);
    }
    let mut steps = Vec::new();
    importer.add_nodes(&mut scope, strings, graph.nodes, &mut steps)?;
    let mut outputs = Vec::new();
    for output in graph.outputs {
        importer.mention(&output.name)?;
        outputs.push(Boundary::output(scope.output(&output.name)?, output)?);
    }

    boundary::find_quantization(
        &mut inputs,
        &mut outputs,
        &mut steps,
        &weights,
        options,
        catalogue,
    );
    for output in &mut outputs {
        importer.store(output, &mut steps)?;
    }
    let results: Vec<_> = outputs.iter().map(|output| output.slot).collect();
    let mut steps = schedule::needed_in_order(steps, &results)?;
    schedule::number(&mut steps, &mut 0);
    strings::check(&inputs, &steps, &outputs)?;

    importer.charge.shrink(footprint.passing);
    let program = Program {
        name: graph.name,
        slots: importer.slots,
        last_reads: schedule::last_reads(&steps, &results, importer.slots),
        inputs,
        outputs,
        steps,
        operator_counts: importer.operator_counts,
        _charge: importer.charge,
    };
    Ok((program, weights))
}
