//! Operators whose output has a length that data decides. The host computes them between two stages.

use super::prelude::*;
use crate::ir::{Tensor, TensorType};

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

fn compressed_shape(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, count) = (call.input(0)?, graph.unknown_length());
    let mut shape = vec![count.clone()];
    if call.attributes.has("axis") {
        shape = graph.shape(x);
        shape[call.axis(0, graph.rank(x))?] = count;
    }
    Ok(vec![graph.unknown(graph.element_type(x), shape)?])
}

fn compress(call: &HostCall) -> Result<Vec<Tensor>> {
    let (x, picks) = (call.input(0)?, true_positions(call.input(1)?));
    let element_type = x.tensor_type().element_type;
    let (mut shape, mut labels, axis) = match call.step.attributes.int("axis")? {
        Some(axis) => (
            x.shape().to_vec(),
            x.labels.clone(),
            axis_among(axis, x.shape().len())?,
        ),
        None => (vec![x.tensor_type().elements()], vec![None], 0),
    };
    let [_, size, inner] = TensorType::new(element_type, &shape[..]).around(axis);
    let picks = picks.take_while(|&pick| pick < size);
    (shape[axis], labels[axis]) = (picks.clone().count(), Some(call.label()));

    let block = inner * element_type.size();
    let y = Tensor::filled(TensorType::new(element_type, shape), call.budget, |bytes| {
        let lines = x.elements.bytes().chunks_exact((size * block).max(1));
        let picked =
            lines.flat_map(|line| picks.clone().map(|pick| &line[pick * block..][..block]));
        for (place, entry) in bytes.chunks_exact_mut(block.max(1)).zip(picked) {
            place.copy_from_slice(entry);
        }
    })?;
    Ok(vec![Tensor { labels, ..y }])
}
