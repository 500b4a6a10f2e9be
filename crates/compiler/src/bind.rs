//! Gives a graph's symbols their values, and so yields the graph that a back end runs.
//!
//! This is the only part of the compiler that runs for each new length. It evaluates the lengths,
//! and folds the nodes that follow from them alone, such as positions and causal masks.

use microtome_convert::{ElementType, Float8};

use crate::error::{Error, ErrorKind, Result};
use crate::evaluate::Folder;
use crate::ir::{Constant, Graph, Length, Node, Op, TensorType, ValueId, View};

pub fn bind(source: &Graph<Length>, symbols: &[Option<i64>], folder: &Folder) -> Result<Graph> {
    bind_with(source, symbols, Exceptions::default(), folder)
}

/// What is not bound in the usual way.
#[derive(Clone, Copy, Default)]
pub struct Exceptions<'a> {
    /// The positions of outputs that become empty, so that nothing computes them.
    pub skipped: &'a [usize],
    /// Views of constants that stay nodes if they are in one piece. A back end reads those in place.
    pub unfolded: &'a [ValueId],
}

pub fn bind_with(
    source: &Graph<Length>,
    symbols: &[Option<i64>],
    Exceptions { skipped, unfolded }: Exceptions,
    folder: &Folder,
) -> Result<Graph> {
    let mut binder = Binder {
        source,
        symbols,
        unfolded,
        graph: Graph::new(folder.budget)?,
        bound: vec![None; source.values().len()],
        folder,
    };
    binder.graph.reserve(source.values().len())?;
    for &input in source.inputs() {
        let tensor_type = source.tensor_type(input).evaluate(symbols)?;
        binder.bound[input.0] = Some(binder.graph.add_input(tensor_type)?);
    }
    for node in source.nodes() {
        let value = binder
            .node(node)
            .map_err(|error| match node.origins.first() {
                Some(origin) => error.within(origin),
                None => error,
            })?;
        binder.bound[node.output.0] = Some(value);
    }
    for (index, &output) in source.outputs().iter().enumerate() {
        let value = if skipped.contains(&index) {
            let empty = TensorType::new(source.tensor_type(output).element_type, [0]);
            binder.constant(binder.folder.zeros(empty)?)?
        } else {
            binder.value(output)?
        };
        binder.output(value)?;
    }

    let mut graph = binder.graph;
    graph.drop_dead_values();
    hide_small_types(&mut graph);
    Ok(graph)
}

struct Binder<'a> {
    source: &'a Graph<Length>,
    symbols: &'a [Option<i64>],
    unfolded: &'a [ValueId],
    graph: Graph,
    /// What each value of the source has become.
    bound: Vec<Option<ValueId>>,
    folder: &'a Folder<'a>,
}

fn overflow() -> Error {
    Error::new(ErrorKind::InvalidShape, "its lengths are too large")
}

impl Binder<'_> {
    fn value(&mut self, value: ValueId) -> Result<ValueId> {
        if let Some(bound) = self.bound[value.0] {
            return Ok(bound);
        }
        let constant = self.source.constant(value).expect("nodes are in order");
        let bound = self.constant(constant.clone())?;
        Ok(*self.bound[value.0].insert(bound))
    }

    fn constant(&mut self, constant: Constant) -> Result<ValueId> {
        let tensor_type = constant.tensor_type.clone();
        self.graph.add_value(tensor_type, Some(constant))
    }

    fn node(&mut self, node: &Node) -> Result<ValueId> {
        let output = self
            .source
            .tensor_type(node.output)
            .evaluate(self.symbols)?;
        let inputs = node.inputs.iter().map(|&input| self.value(input));
        let mut inputs = inputs.collect::<Result<Vec<_>>>()?;

        let op = match &node.op {
            _ if output.elements() == 0 => return self.constant(self.folder.zeros(output)?),
            Op::Iota => return self.constant(self.folder.literal(&output.shape, 0i64..)?),
            Op::Lengths(lengths) => {
                let numbers = lengths.iter().map(|length| length.evaluate(self.symbols));
                let numbers = numbers.collect::<Option<Vec<_>>>().ok_or_else(overflow)?;
                return self.constant(self.folder.literal(&output.shape, numbers)?);
            }
            Op::View(strides) => {
                let elements = self.graph.tensor_type(inputs[0]).elements();
                let view = strides.evaluate(self.symbols, &output.shape, elements);
                self.copy(view.ok_or_else(overflow)?, &mut inputs[0])
            }
            Op::Resize(resize)
                if resize.is_identity(*self.graph.tensor_type(inputs[0]) == output) =>
            {
                inputs.truncate(1);
                Op::Reshape
            }
            Op::Select => match self.choice(&inputs, &output) {
                Some(chosen) => return Ok(chosen),
                None => Op::Select,
            },
            other => other.clone(),
        };

        if let Op::Reshape = op {
            let storage = self.graph.storage(inputs[0]);
            let is_alike = |&value: &ValueId| *self.graph.tensor_type(value) == output;
            if let Some(same) = [inputs[0], storage].into_iter().find(is_alike) {
                return Ok(same);
            }
            inputs[0] = storage;
        }
        let constants = inputs.iter().map(|&input| self.graph.constant(input));
        let is_kept = matches!(&op, Op::Copy(view) if view.strides == [1])
            && self.unfolded.contains(&node.output);
        match constants.collect::<Option<Vec<_>>>().filter(|_| !is_kept) {
            Some(sources) => self.constant(self.folder.fold(op, &sources, output)?),
            None => self
                .graph
                .add_node(op, inputs, output, node.origins.clone()),
        }
    }

    /// The cheapest op for `view`, which may read another `input`.
    fn copy(&self, mut view: View, input: &mut ValueId) -> Op {
        if view.strides == [1] && view.shape == [self.graph.tensor_type(*input).elements()] {
            return Op::Reshape;
        }
        // A view of an unbroken piece of a tensor can read that tensor itself.
        if let Some(producer) = self.graph.producer(self.graph.storage(*input))
            && let Op::Copy(piece) = &producer.op
            && piece.strides == [1]
        {
            view.offset += piece.offset;
            *input = producer.inputs[0];
        }
        Op::Copy(view)
    }

    /// The operand that a select takes everywhere, if it needs no broadcasting.
    fn choice(&self, inputs: &[ValueId], output: &TensorType) -> Option<ValueId> {
        let flags = self.graph.constant(inputs[0])?.bytes();
        let chosen = inputs[if flags[0] != 0 { 1 } else { 2 }];
        (self.graph.tensor_type(chosen) == output && flags.iter().all(|&flag| flag == flags[0]))
            .then_some(chosen)
    }

    /// Adds an output, as a copy if it is a constant, an input or another output.
    fn output(&mut self, mut output: ValueId) -> Result<()> {
        let graph = &mut self.graph;
        let storage = graph.storage(output);
        let is_taken = graph.outputs.iter().any(|&it| graph.storage(it) == storage);
        if is_taken || graph.producer(storage).is_none() {
            let tensor_type = graph.tensor_type(output).clone();
            let whole = View {
                offset: 0,
                shape: vec![tensor_type.elements()],
                strides: vec![1],
            };
            output = graph.add_node(Op::Copy(whole), vec![output], tensor_type, Vec::new())?;
        }
        graph.outputs.push(output);
        Ok(())
    }
}

/// Makes plain bytes of the 8-bit floats and the narrow integers, which by now are only moved and looked up.
fn hide_small_types(graph: &mut Graph) {
    for value in &mut graph.values {
        let element_type = value.tensor_type.element_type;
        if Float8::of(element_type).is_some() || element_type.is_sub_byte() {
            value.tensor_type.element_type = ElementType::U8;
            if let Some(constant) = &mut value.constant {
                constant.tensor_type.element_type = ElementType::U8;
            }
        }
    }
}
