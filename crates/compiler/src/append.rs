//! Finds the outputs that are an input with more entries, as a decoder's caches are, and makes a
//! graph that neither copies nor returns the entries that were there.
//!
//! Such an input then comes with room to spare along its axis, and such an output is only the new
//! entries. Whoever holds the tensor appends them after the run, so the graph changes no input.

use std::sync::Arc;

use crate::emit::strides_of;
use crate::error::Result;
use crate::ir::{Graph, Length, Op, Strides, Symbol, ValueId};

/// An output that is an input with more entries along one axis.
#[derive(Clone, Debug)]
pub struct Append<L = usize> {
    /// The input's position. The graph takes it with `capacity` entries, and reads only its own.
    pub input: usize,
    /// The output's position. The graph gives only its `added` entries.
    pub output: usize,
    /// The axis of the entries.
    pub axis: usize,
    /// At least as many as the output has, and fewer than twice as many.
    pub capacity: L,
    /// How many entries are new.
    pub added: L,
    /// The position of an output that says where they go, as [`Op::Append`] takes that. It follows
    /// the model's outputs. Without one they go at the input's end.
    pub starts: Option<usize>,
}

/// How a graph differs from the one that it was made of.
pub(crate) struct Appending {
    pub appends: Vec<Append<Length>>,
    /// For each new symbol, the length that it is the capacity for.
    pub lengths: Vec<Length>,
}

impl Append<Length> {
    pub(crate) fn evaluate(&self, symbols: &[Option<i64>]) -> Option<Append> {
        let evaluate = |length: &Length| length.evaluate(symbols)?.try_into().ok();
        Some(Append {
            input: self.input,
            output: self.output,
            axis: self.axis,
            capacity: evaluate(&self.capacity)?,
            added: evaluate(&self.added)?,
            starts: self.starts,
        })
    }
}

/// The room for a tensor of this length. It doubles, so each entry is copied about once in all.
pub(crate) fn capacity_for(length: i64) -> Option<i64> {
    let capacity = u64::try_from(length).ok()?.checked_next_power_of_two()?;
    i64::try_from(capacity)
        .ok()
        .filter(|&it| Symbol::fits_axis(it))
}

impl Appending {
    /// The new graph, unless none of `outputs` extends one of `inputs`. The old one has so many `symbols` already.
    pub(crate) fn new(
        source: &Graph<Length>,
        symbols: usize,
        inputs: &[usize],
        outputs: &[usize],
    ) -> Result<Option<(Graph<Length>, Self)>> {
        let (mut appends, mut lengths) = (Vec::<Append<Length>>::new(), Vec::new());
        let mut results = source.outputs().to_vec();
        for (output, &value) in source.outputs().iter().enumerate() {
            let Some((input, axis, operands)) = extension(source, value) else {
                continue;
            };
            let is_free = appends.iter().all(|other| other.input != input);
            if !(is_free && inputs.contains(&input) && outputs.contains(&output)) {
                continue;
            }
            let length = source.tensor_type(value).shape[axis].clone();
            let capacity = Symbol {
                index: symbols + place(&mut lengths, 0, length),
                is_axis: true,
            };
            let starts = operands.get(2);
            appends.push(Append {
                input,
                output,
                axis,
                capacity: capacity.into(),
                added: source.tensor_type(operands[1]).shape[axis].clone(),
                starts: starts.map(|&it| place(&mut results, source.outputs().len(), it)),
            });
            results[output] = operands[1];
        }
        if appends.is_empty() {
            return Ok(None);
        }
        let graph = with_room(source, &appends, &results)?;
        Ok(Some((graph, Self { appends, lengths })))
    }
}

/// Where `item` is in `list` from `first` on, once it has been added if need be.
fn place<T: PartialEq>(list: &mut Vec<T>, first: usize, item: T) -> usize {
    let known = list[first..].iter().position(|other| *other == item);
    known.map_or_else(|| (list.len(), list.push(item)).0, |found| first + found)
}

/// The input that `value` extends along an open axis, that axis, and the operands of the node that does so.
fn extension(graph: &Graph<Length>, value: ValueId) -> Option<(usize, usize, &[ValueId])> {
    let is_alias =
        |a, b| graph.storage(a) == graph.storage(b) && graph.tensor_type(a) == graph.tensor_type(b);
    let node = graph.producer(graph.storage(value))?;
    let axis = match (&node.op, &node.inputs[..]) {
        (&Op::Concat { axis }, [_, _]) => axis,
        (Op::Append, _) => 2,
        _ => return None,
    };
    let past = node.inputs[0];
    let input = graph.inputs().iter().position(|&it| is_alias(it, past))?;
    let is_open = graph.tensor_type(past).shape[axis].number().is_none();
    (is_open && is_alias(node.output, value)).then_some((input, axis, &node.inputs))
}

/// `source` with these `outputs`, in which each input that is appended to is a view of a larger one.
fn with_room(
    source: &Graph<Length>,
    appends: &[Append<Length>],
    outputs: &[ValueId],
) -> Result<Graph<Length>> {
    let mut graph = Graph::new(source.charge.budget())?;
    graph.reserve(source.values().len() + appends.len())?;
    let mut copies = vec![ValueId(0); source.values().len()];

    let mut types = source.input_types();
    for append in appends {
        types[append.input].shape[append.axis] = append.capacity.clone();
    }
    for (input, tensor_type) in source.inputs().iter().zip(&types) {
        copies[input.0] = graph.add_input(tensor_type.clone())?;
    }
    for (copy, value) in copies.iter_mut().zip(source.values()) {
        if value.constant.is_some() {
            *copy = graph.add_value(value.tensor_type.clone(), value.constant.clone())?;
        }
    }
    for append in appends {
        let input = source.inputs()[append.input];
        let view = Op::View(Arc::new(Strides {
            offset: 0.into(),
            strides: strides_of(&types[append.input].shape),
        }));
        let own = source.tensor_type(input).clone();
        copies[input.0] = graph.add_node(view, vec![copies[input.0]], own, Vec::new())?;
    }

    for node in source.nodes() {
        let inputs = node.inputs.iter().map(|input| copies[input.0]).collect();
        let (tensor_type, origins) = (source.tensor_type(node.output), node.origins.clone());
        copies[node.output.0] =
            graph.add_node(node.op.clone(), inputs, tensor_type.clone(), origins)?;
    }
    graph.outputs = outputs.iter().map(|output| copies[output.0]).collect();
    graph.compact();
    Ok(graph)
}
