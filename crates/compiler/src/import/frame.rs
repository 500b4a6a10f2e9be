//! Runs a program's steps through their operators, and keeps what each named tensor has become.

use std::collections::{HashMap, HashSet};

use microtome_convert::ElementType;

use super::guard::{Guard, Operand, Role};
use super::sequence::Sequences;
use super::{Choices, Promotion, Source, control};
use crate::emit::{Call, Emitter};
use crate::error::{Need, Result, bail};
use crate::ir::{
    Condition, Datum, Label, Length, Origin, Symbol, Tensor, TensorKind, TensorType, ValueId,
};
use crate::operators::{HostCall, Operator};
use crate::program::{Block, Slot, Step};

/// What a step counts against the limit on folding, so that nested loops end soon.
const STEP_WORK: usize = 1 << 12;

pub struct Frame<'a> {
    pub graph: Emitter<'a>,
    pub slots: HashMap<Slot, ValueId>,
    pub sequences: Sequences,
    /// What has been read from outside the graph, with the value that each became.
    pub operands: Vec<(Operand, ValueId)>,
    /// How many steps of loops have been unrolled.
    pub unrolled: usize,
    source: Source<'a>,
    choices: &'a Choices,
    /// What earlier stages left in each slot.
    earlier: &'a [Option<Datum>],
    symbols: HashMap<(Label, Option<i64>), Length>,
}

impl<'a> Frame<'a> {
    pub fn new(
        source: Source<'a>,
        choices: &'a Choices,
        earlier: &'a [Option<Datum>],
    ) -> Result<Self> {
        source.cache.forget_dropped();
        Ok(Self {
            graph: Emitter::new(source.cache, source.budget)?,
            slots: HashMap::new(),
            sequences: Sequences::default(),
            operands: Vec::new(),
            unrolled: 0,
            source,
            choices,
            earlier,
            symbols: HashMap::new(),
        })
    }

    pub fn run(&mut self, steps: &[Step]) -> Result<()> {
        for step in steps {
            let outer = self.graph.origin.replace(Origin {
                position: step.position,
                name: step.label.clone(),
                operator: step.operator.name,
            });
            let result = self.step(step);
            self.graph.origin = outer;
            match result {
                _ if self.graph.symbols.has_overflowed.get() => return Err(Need::Symbols.into()),
                result => result.map_err(|error| error.within(step))?,
            }
        }
        Ok(())
    }

    /// The outputs of one run of a subgraph.
    pub fn run_block(&mut self, block: &Block, arguments: &[ValueId]) -> Result<Vec<ValueId>> {
        block.check_arguments(arguments.len())?;
        self.graph
            .spend(STEP_WORK * (1 + arguments.len() + block.outputs.len()))?;
        self.slots
            .extend(block.inputs.iter().copied().zip(arguments.iter().copied()));
        self.run(&block.steps)?;
        block.outputs.iter().map(|&slot| self.read(slot)).collect()
    }

    pub fn read(&mut self, slot: Slot) -> Result<ValueId> {
        if let Some(&value) = self.slots.get(&slot) {
            return Ok(value);
        }
        let value = match (self.source.weights.get(slot), self.earlier.get(slot)) {
            (Some(weight), _) => self.graph.constant(weight.clone())?,
            (_, Some(Some(Datum::Tensor(tensor)))) => self.read_earlier(slot, tensor)?,
            (_, Some(Some(Datum::Sequence(_)))) => return Err(Need::Host.into()),
            _ => bail!(InvalidModel, "an output is never computed"),
        };
        self.slots.insert(slot, value);
        Ok(value)
    }

    /// A symbol for a number that may differ in another run, unless an earlier attempt needed its value.
    pub fn number(&mut self, label: Label, value: Option<i64>, is_axis: bool) -> Length {
        let is_fixed = self.choices.fixes_all || self.choices.fixed.contains(&label);
        match value {
            // An empty axis changes which nodes there are.
            Some(value) if is_fixed || is_axis && value == 0 => value.into(),
            _ => (self.symbols.entry((label, value)))
                .or_insert_with(|| self.graph.symbols.add(is_axis, Some(label), value))
                .clone(),
        }
    }

    /// Makes an input of the graph of `slot`.
    pub fn add_input(&mut self, slot: Slot, tensor_type: TensorType<Length>) -> Result<ValueId> {
        let value = self.graph.input(tensor_type.clone())?;
        self.add_operand(slot, tensor_type, Role::Input, value)
    }

    fn add_operand(
        &mut self,
        slot: Slot,
        tensor_type: TensorType<Length>,
        role: Role,
        value: ValueId,
    ) -> Result<ValueId> {
        self.graph
            .graph
            .charge
            .grow(size_of::<Operand>(), "the graph")?;
        self.slots.insert(slot, value);
        let operand = Operand {
            slot,
            tensor_type,
            role,
        };
        self.operands.push((operand, value));
        Ok(value)
    }

    /// How many integers an earlier stage left in `slot`, if they are of a type that lengths are given in.
    pub fn earlier_integers(&self, slot: Slot) -> Option<usize> {
        let Some(Datum::Tensor(tensor)) = &self.earlier[slot] else {
            return None;
        };
        let tensor_type = tensor.tensor_type();
        matches!(
            tensor_type.element_type,
            ElementType::I64 | ElementType::I32
        )
        .then(|| tensor_type.elements())
    }

    fn read_earlier(&mut self, slot: Slot, tensor: &Tensor) -> Result<ValueId> {
        let (fixed_type, elements) = (tensor.tensor_type(), &tensor.elements);
        let labels = match (&tensor.kind, self.choices.promoted.get(&slot)) {
            (TensorKind::Constant, _) | (_, Some(Promotion::Constant)) => {
                let value = self.graph.constant(elements.clone())?;
                let role = Role::Constant(elements.clone());
                return self.add_operand(slot, fixed_type.into(), role, value);
            }
            (TensorKind::Lengths(labels), _) => labels.clone(),
            (TensorKind::Data, Some(Promotion::Lengths)) => {
                let label = |index| Some(Label::of((slot, index)));
                (0..fixed_type.elements()).map(label).collect()
            }
            (TensorKind::Data, None) => {
                let axes = tensor.shape().iter().zip(&tensor.labels);
                let shape = axes.map(|(&length, label)| match *label {
                    Some(label) => self.number(label, Some(length as i64), true),
                    None => length.into(),
                });
                let tensor_type = TensorType {
                    element_type: fixed_type.element_type,
                    shape: shape.collect(),
                };
                return self.add_input(slot, tensor_type);
            }
        };

        let are_lengths = matches!(tensor.kind, TensorKind::Lengths(_));
        let numbers = elements
            .integers()
            .unwrap_or_default()
            .into_iter()
            .zip(labels);
        let length = |(number, label): (i64, Option<Label>)| match label {
            Some(label) => self.number(
                label,
                Some(number),
                are_lengths && Symbol::fits_axis(number),
            ),
            None => number.into(),
        };
        let lengths: Vec<_> = numbers.map(length).collect();
        let value = self.graph.of_lengths(tensor.shape(), &lengths)?;
        let value = self.graph.cast(value, fixed_type.element_type)?;
        self.add_operand(slot, fixed_type.into(), Role::Lengths(lengths), value)
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        // Operators copy and index their attributes and inputs freely, under this one charge.
        let elements = step.attributes.elements() + 8 * (step.inputs.len() + step.outputs.len());
        let _workspace = (self.graph.budget).charge(elements * 24, "compiling a node")?;

        let read = |slot: &Option<Slot>| slot.map(|slot| self.read(slot)).transpose();
        let call = Call::new(step, step.inputs.iter().map(read).collect::<Result<_>>()?);
        // An operator may scan its constants, and many nodes may share a large one.
        let constants =
            (call.inputs.iter().flatten()).filter_map(|&it| self.graph.graph.constant(it));
        let sizes = constants.map(|constant| constant.tensor_type.elements());
        (self.graph).spend(sizes.fold(STEP_WORK + elements, usize::saturating_add))?;

        let outputs = if !step.blocks.is_empty() {
            control::import(self, &call)?
        } else if let Some(output) = self.sequences.import(&mut self.graph, &call)? {
            vec![output]
        } else {
            self.apply(call)?
        };
        step.check_outputs(outputs.len())?;
        let named = step.outputs.iter().zip(outputs);
        self.slots
            .extend(named.filter_map(|(&slot, value)| Some((slot?, value))));
        Ok(())
    }

    fn apply(&mut self, mut call: Call) -> Result<Vec<ValueId>> {
        let operator = Operator::of(call.step);
        if let Some(host) = operator.host {
            let mut inputs = call.inputs.iter().flatten();
            if host.is_pure && !inputs.any(|&input| self.graph.depends_on_data(input)) {
                let known = |input: &Option<ValueId>| {
                    input
                        .map(|it| self.graph.known(it).map(Tensor::constant))
                        .transpose()
                };
                let tensors = call.inputs.iter().map(known).collect::<Result<Vec<_>>>()?;
                let tensors: Vec<_> = tensors.iter().map(Option::as_ref).collect();
                let outputs = (host.compute)(&HostCall {
                    step: call.step,
                    inputs: &tensors,
                    budget: self.graph.budget,
                    cancelled: &false.into(),
                    generators: self.source.generators,
                })?;
                let constant = |tensor: Tensor| self.graph.constant(tensor.elements);
                return outputs.into_iter().map(constant).collect();
            }
            if !self.graph.is_surveying {
                return Err(Need::Host.into());
            }
        }
        if !operator.takes_stored_types {
            for input in call.inputs.iter_mut().flatten() {
                *input = self.graph.widen_half(*input)?;
            }
        }
        (operator.import)(&mut self.graph, &call)
    }

    /// `value`, and every value that it is computed from.
    pub fn ancestors(&self, value: ValueId) -> HashSet<ValueId> {
        let mut found = HashSet::from([value]);
        for node in self.graph.graph.nodes().iter().rev() {
            if found.contains(&node.output) {
                found.extend(&node.inputs);
            }
        }
        found
    }

    /// The labels of the symbols that decide a value which follows from lengths.
    pub fn labels_behind(&self, value: ValueId) -> Vec<Label> {
        let mut labels = Vec::new();
        let mut note = |length: &Length| {
            length.any_symbol(&mut |symbol| {
                labels.extend(self.graph.symbols.labels[symbol.index]);
                false
            });
        };
        for value in self.ancestors(value) {
            self.graph
                .graph
                .tensor_type(value)
                .shape
                .iter()
                .for_each(&mut note);
            let producer = self.graph.producer(value).into_iter();
            producer
                .flat_map(|node| node.op.lengths())
                .for_each(&mut note);
        }
        labels
    }

    /// What the graph so far depends on. Nothing can be checked of what a survey has stood in for.
    pub fn guard(&self) -> Guard {
        let symbols = &self.graph.symbols;
        let is_unknown = &mut |symbol: Symbol| symbols.labels[symbol.index].is_none();
        let mut conditions: Vec<Condition> = symbols.conditions.borrow().iter().cloned().collect();
        conditions.retain(|condition| !condition.length().any_symbol(is_unknown));
        Guard {
            operands: self.operands.iter().map(|(it, _)| it.clone()).collect(),
            conditions,
            symbols: symbols.values.len(),
        }
    }
}
