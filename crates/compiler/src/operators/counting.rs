//! Operators whose output has a length that data decides. The host computes them between two stages.

use super::prelude::*;
use crate::ir::{Label, Tensor, TensorType};

pub const OPERATORS: &[Operator] = &[
    Operator::new("Compress", 2, compressed_shape)
        .with(&["axis"])
        .on_host(compress),
    Operator::new("NonZero", 1, non_zero_shape).on_host(non_zero),
];

/// The flat positions of the elements that are not zero.
fn true_positions(x: &Tensor) -> impl Iterator<Item = usize> + Clone {
    let element_type = x.tensor_type().element_type;
    // A float's sign is the top bit of its last byte, and minus zero is zero.
    let last_bits = if element_type.is_float() { 0x7f } else { 0xff };
    let is_set = move |bytes: &[u8]| {
        let (last, rest) = bytes.split_last().expect("an element has a byte");
        last & last_bits != 0 || rest.iter().any(|&byte| byte != 0)
    };
    let elements = x.elements.bytes().chunks_exact(element_type.size());
    (0..)
        .zip(elements)
        .filter(move |(_, bytes)| is_set(bytes))
        .map(|(position, _)| position)
}

fn non_zero_shape(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let shape = shape![graph.rank(call.input(0)?).max(1), graph.unknown_length()];
    Ok(vec![graph.unknown(ElementType::I64, shape.into())?])
}

fn non_zero(call: &HostCall) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let shape = if x.shape().is_empty() {
        &[1]
    } else {
        x.shape()
    };
    let (positions, strides) = (true_positions(x), crate::ir::dense_strides(shape));
    let coordinates = shape.iter().zip(strides).flat_map(|(&length, stride)| {
        (positions.clone()).map(move |position| (position / stride % length) as i64)
    });
    call.check_cancelled()?;
    let y = Tensor::collect(
        &[shape.len(), positions.clone().count()],
        coordinates,
        call.budget,
    )?;
    Ok(vec![y.with_open_axis(1, call.label())])
}

/// In a survey, stands for `count` entries of the first input: see [`Entries`].
pub fn stand_in_for_entries(graph: &mut Emitter, call: &Call, count: Length) -> Result<ValueId> {
    let (x, mut shape) = (call.input(0)?, vec![count.clone()]);
    if call.attributes.has("axis") {
        shape = graph.shape(x);
        shape[call.axis(0, graph.rank(x))?] = count;
    }
    graph.unknown(graph.element_type(x), shape)
}

/// A node's first input as the slices along its attribute `axis` or, without one, as single elements.
pub struct Entries<'a> {
    x: &'a Tensor,
    axis: Option<usize>,
    /// The number of elements before, along and after the axis.
    pub around: [usize; 3],
}

impl<'a> Entries<'a> {
    pub fn of(call: &HostCall<'a>) -> Result<Self> {
        let (x, axis) = (call.input(0)?, call.step.attributes.int("axis")?);
        let axis = axis
            .map(|axis| axis_among(axis, x.shape().len()))
            .transpose()?;
        let all = [1, x.tensor_type().elements(), 1];
        let around = axis.map_or(all, |axis| x.tensor_type().around(axis));
        Ok(Self { x, axis, around })
    }

    /// The label of their number.
    pub fn label(&self, call: &HostCall) -> Label {
        match (self.axis, &self.x.labels[..]) {
            (Some(axis), labels) if let Some(label) = labels[axis] => label,
            (None, &[Some(label)]) => label,
            _ => Label::of(("entries", call.label())),
        }
    }

    /// Those at the positions `picks`.
    pub fn pick(
        &self,
        call: &HostCall,
        picks: impl Iterator<Item = usize> + Clone,
    ) -> Result<Tensor> {
        let Self {
            x,
            around: [_, size, inner],
            ..
        } = *self;
        let (mut shape, mut labels, axis) = match self.axis {
            Some(axis) => (x.shape().to_vec(), x.labels.clone(), axis),
            None => (vec![size], vec![None], 0),
        };
        (shape[axis], labels[axis]) = (picks.clone().count(), Some(call.label()));

        let element_type = x.tensor_type().element_type;
        let block = inner * element_type.size();
        let y = Tensor::filled(TensorType::new(element_type, shape), call.budget, |bytes| {
            let lines = x.elements.bytes().chunks_exact((size * block).max(1));
            let picked =
                lines.flat_map(|line| picks.clone().map(|pick| &line[pick * block..][..block]));
            for (place, entry) in bytes.chunks_exact_mut(block.max(1)).zip(picked) {
                place.copy_from_slice(entry);
            }
        })?;
        Ok(Tensor { labels, ..y })
    }
}

fn compressed_shape(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let count = graph.unknown_length();
    Ok(vec![stand_in_for_entries(graph, call, count)?])
}

fn compress(call: &HostCall) -> Result<Vec<Tensor>> {
    let entries = Entries::of(call)?;
    let picks = true_positions(call.input(1)?).take_while(|&pick| pick < entries.around[1]);
    Ok(vec![entries.pick(call, picks)?])
}
