//! Operators that make a tensor from attributes or from a shape.

use super::prelude::*;
use super::shape::target_shape;
use crate::onnx::tensor;

pub const OPERATORS: &[Operator] = &[
    Operator::new("Constant", 0, constant)
        .with(&["value value_float value_floats value_int value_ints"]),
    Operator::new("ConstantOfShape", 1, constant_of_shape).with(&["value"]),
    Operator::new("EyeLike", 1, identity_matrix).with(&["dtype k"]),
    Operator::new("Range", 3, range).with(&["stash_type"]),
    Operator::new("Shape", 1, shape)
        .with(&["start end"])
        .on_stored_types(),
    Operator::new("Size", 1, size).on_stored_types(),
];

fn constant(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let attributes = call.attributes;
    let value = if let Some(tensor) = attributes.tensor("value")? {
        graph.constant(tensor.clone())?
    } else if let Some(number) = attributes.float("value_float")? {
        graph.literal(&[], [number])?
    } else if let Some(number) = attributes.int("value_int")? {
        graph.literal(&[], [number])?
    } else if attributes.has("value_floats") {
        graph.vector(attributes.floats("value_floats")?)?
    } else if attributes.has("value_ints") {
        graph.vector(attributes.ints("value_ints")?)?
    } else {
        bail!(InvalidModel, "it has no value");
    };
    Ok(vec![value])
}

fn constant_of_shape(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let shape = target_shape(graph, call.input(0)?)?;
    let value = match call.attributes.tensor("value")? {
        Some(tensor) => graph.constant(tensor.clone())?,
        None => graph.literal(&[], [0f32])?,
    };
    let value = graph.as_scalar(value)?;
    Ok(vec![graph.expand(value, &shape)?])
}

fn identity_matrix(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let shape = graph.shape(x);
    let [rows, columns] = &shape[..] else {
        bail!(InvalidShape, "it takes a matrix, not shape {shape:?}");
    };
    let (rows, columns) = (
        graph.positions(rows, 0, 2)?,
        graph.positions(columns, 1, 2)?,
    );
    let diagonals = graph.binary(Binary::Sub, columns, rows)?;
    let diagonal = graph.literal(&[], [call.attributes.int_or("k", 0)?])?;
    let y = graph.compare(Comparison::Equal, diagonals, diagonal)?;
    let to = call.attributes.int("dtype")?;
    let to = to.map_or(Ok(graph.element_type(x)), tensor::element_type)?;
    Ok(vec![graph.cast(y, to)?])
}

fn range(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    call.attributes.only("stash_type", 1)?;
    let (start, limit, delta) = (call.input(0)?, call.input(1)?, call.input(2)?);
    let element_type = graph.same_type(start, delta)?;
    let count = if element_type.is_float() {
        let [start, limit, delta] =
            [start, limit, delta].map(|it| graph.cast(it, ElementType::F64));
        let distance = graph.binary(Binary::Sub, limit?, start?)?;
        let steps = graph.binary(Binary::Div, distance, delta?)?;
        let steps = graph.unary(Unary::Ceil, steps)?;
        let steps = graph.cast(steps, ElementType::I64)?;
        graph.one_length(steps, "number of steps")?
    } else {
        let distance = graph.one_length(limit, "limit")? - graph.one_length(start, "start")?;
        let step = graph.one_length(delta, "delta")?;
        match () {
            () if graph.at_most(1, &step) => distance.ceil_div(step),
            () if graph.at_most(&step, -1) => (-&distance).ceil_div(-&step),
            () => bail!(InvalidModel, "it cannot cover {distance} in steps of 0"),
        }
    };
    let count = match graph.at_most(0, &count) {
        true => graph.extent(count, "the length of a range")?,
        false => 0.into(),
    };

    let (start, delta) = (graph.widen(start)?, graph.widen(delta)?);
    let counter = graph.iota(&[&count])?;
    let counter = graph.cast(counter, graph.element_type(start))?;
    let offsets = graph.binary(Binary::Mul, counter, delta)?;
    let y = graph.binary(Binary::Add, offsets, start)?;
    let y = graph.reshape(y, &[count])?;
    Ok(vec![graph.cast(y, element_type)?])
}

fn shape(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let shape = graph.shape(call.input(0)?);
    let rank = shape.len() as i64;
    let bound = |name: &str, default: i64| {
        let axis = call.attributes.int_or(name, default)?;
        length(
            if axis < 0 { axis + rank } else { axis }.clamp(0, rank),
            name,
        )
    };
    let (start, end) = (bound("start", 0)?, bound("end", rank)?);
    let lengths = &shape[start..end.max(start)];
    Ok(vec![graph.of_lengths(&[lengths.len()], lengths)?])
}

fn size(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let elements = graph.elements(call.input(0)?);
    Ok(vec![graph.of_lengths(&[], &[elements])?])
}
