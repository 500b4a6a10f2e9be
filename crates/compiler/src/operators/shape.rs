//! Operators that give the same elements another shape or order.

use super::prelude::*;
use crate::ir::MAX_RANK;

pub const OPERATORS: &[Operator] = &[
    Operator::new("Dropout", 3, dropout).with(&["ratio seed"]),
    Operator::new("Expand", 2, expand),
    Operator::new("Flatten", 1, flatten)
        .with(&["axis"])
        .on_stored_types(),
    Operator::new("Identity", 1, |_, call| Ok(vec![call.input(0)?])).on_stored_types(),
    Operator::new("Reshape", 2, reshape)
        .with(&["allowzero"])
        .on_stored_types(),
    Operator::new("Squeeze", 2, squeeze)
        .with(&["axes"])
        .on_stored_types(),
    Operator::new("Tile", 2, tile),
    Operator::new("Transpose", 1, transpose)
        .with(&["perm"])
        .on_stored_types(),
    Operator::new("Unsqueeze", 2, unsqueeze)
        .with(&["axes"])
        .on_stored_types(),
];

/// The lengths that a tensor lists.
pub fn target_shape(graph: &mut Emitter, value: ValueId) -> Result<Vec<Length>> {
    let lengths = graph.lengths(value, "shape")?.into_iter();
    lengths
        .map(|length| graph.extent(length, "a length"))
        .collect()
}

fn dropout(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    if let Some(training) = call.optional(2) {
        let ratio = call
            .optional(1)
            .map_or(Ok(0.5), |ratio| graph.number(ratio, "ratio"))?;
        ensure!(
            ratio == 0.0 || graph.number::<i64>(training, "training_mode")? == 0,
            Unsupported,
            "training mode is not supported"
        );
    }
    let x = call.input(0)?;
    let mut outputs = vec![x];
    if call.wants(1) && call.opset >= 12 {
        let kept = graph.scalar(1, ElementType::Bool)?;
        outputs.push(graph.expand(kept, &graph.shape(x))?);
    }
    Ok(outputs)
}

fn reshape(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let from = graph.shape(x);
    let target = graph.lengths(call.input(1)?, "shape")?;
    let zero_copies = !call.attributes.flag("allowzero", false)?;

    let (mut shape, mut inferred) = (Vec::new(), None);
    for (axis, value) in target.iter().enumerate() {
        shape.push(match from.get(axis) {
            _ if graph.at_most(1, value) => graph.extent(value.clone(), "a length")?,
            Some(own) if zero_copies && graph.same(value, 0) => own.clone(),
            _ if inferred.is_none() && graph.same(value, -1) => {
                inferred = Some(axis);
                1.into()
            }
            _ => graph.extent(value.clone(), "a length")?,
        });
    }
    if let Some(axis) = inferred {
        // An empty tensor still has its other lengths, where both shapes have an empty axis.
        let is_empty = shape.iter().any(|length| length.is(0));
        let product = |shape: &[Length]| -> Length {
            shape.iter().filter(|it| !(is_empty && it.is(0))).product()
        };
        let (elements, rest) = (product(&from), product(&shape));
        shape[axis] = elements.floor_div(&rest);
        ensure!(
            graph.same(&shape[axis] * rest, elements),
            InvalidShape,
            "cannot reshape {from:?} to {target:?}"
        );
    }
    Ok(vec![graph.reshape(x, &shape)?])
}

fn flatten(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let from = graph.shape(x);
    let cut = match call.attributes.int_or("axis", 1)? {
        axis if axis == from.len() as i64 => from.len(),
        axis => axis_among(axis, from.len())?,
    };
    let shape = [&from[..cut], &from[cut..]].map(|part| part.iter().product::<Length>());
    Ok(vec![graph.reshape(x, &shape)?])
}

fn squeeze(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let from = graph.shape(x);
    let axes = call.axes(graph, 1, from.len())?.unwrap_or_default();
    let mut shape = Vec::new();
    for (axis, length) in from.iter().enumerate() {
        if axes.contains(&axis) {
            ensure!(
                graph.same(length, 1),
                InvalidShape,
                "cannot squeeze axis {axis} of {from:?}"
            );
        } else if !axes.is_empty() || !graph.is_zero(&(length - 1))? {
            shape.push(length);
        }
    }
    Ok(vec![graph.reshape(x, &shape)?])
}

fn unsqueeze(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let Some(axes) = call.list(graph, "axes", 1)? else {
        bail!(InvalidModel, "its axes are missing");
    };
    let rank = graph.rank(x) + axes.len();
    ensure!(
        rank <= MAX_RANK,
        Unsupported,
        "it gives {rank} axes, and at most {MAX_RANK} are supported"
    );
    let axes = Call::distinct_axes(&axes, rank)?;
    let kept = (0..rank).filter(|axis| !axes.contains(axis));
    let mut shape = vec![Length::from(1); rank];
    for (axis, length) in kept.zip(graph.shape(x)) {
        shape[axis] = length;
    }
    Ok(vec![graph.reshape(x, &shape)?])
}

fn transpose(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let rank = graph.rank(x);
    let order = match call.attributes.ints("perm")? {
        [] => (0..rank).rev().collect(),
        order => Call::distinct_axes(order, rank)?,
    };
    ensure!(
        order.len() == rank,
        InvalidShape,
        "perm {order:?} does not fit a tensor of {rank} axes"
    );
    Ok(vec![graph.transpose(x, &order)?])
}

fn expand(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let target = target_shape(graph, call.input(1)?)?;
    let shape = graph.broadcast_shapes(&graph.shape(x), &target)?;
    let y = graph.expand(x, &shape)?;
    Ok(vec![y])
}

fn tile(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let mut y = call.input(0)?;
    let mut shape = graph.shape(y);
    let repeats = target_shape(graph, call.input(1)?)?;
    ensure!(
        repeats.len() == shape.len(),
        InvalidShape,
        "repeats {repeats:?} do not fit shape {shape:?}"
    );

    for (axis, count) in repeats.iter().enumerate().filter(|(_, count)| !count.is(1)) {
        let [outer, size, inner] = graph.around(y, axis);
        let once = graph.reshape(y, &shape![&outer, 1, &size, &inner])?;
        let repeated = graph.expand(once, &[&outer, count, &size, &inner])?;
        shape[axis] = size * count;
        y = graph.reshape(repeated, &shape)?;
    }
    Ok(vec![y])
}
