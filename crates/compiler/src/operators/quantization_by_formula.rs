//! The forms of quantization that have no kernels of their own: by blocks, to 8-bit floats, to fewer
//! than 8 bits, and in half precision. They are spelled out as arithmetic, which folds away where the data is a weight.

use microtome_convert::Float8;

use super::prelude::*;
use crate::evaluate::integer_range;

pub fn is_needed(call: &Call, stored: ElementType) -> Result<bool> {
    Ok(stored.is_float() || stored.is_sub_byte() || call.attributes.int_or("block_size", 0)? != 0)
}

/// A scale or a zero point, shaped to broadcast against the node's first input.
fn spread(graph: &mut Emitter, call: &Call, parameter: ValueId) -> Result<ValueId> {
    let (shape, own) = (graph.shape(call.input(0)?), graph.shape(parameter));
    let block = length(call.attributes.int_or("block_size", 0)?, "block_size")?;
    if graph.elements(parameter).is(1) {
        return graph.as_scalar(parameter);
    }
    let axis = call.axis(1, shape.len())?;
    let mut needed = vec![shape[axis].clone()];
    if block > 0 {
        needed.clone_from(&shape);
        needed[axis] = shape[axis].ceil_div(block);
    }
    ensure!(
        graph.same_shape(&own, &needed),
        InvalidShape,
        "scales of shape {own:?} do not fit a tensor of {shape:?}"
    );
    if block == 0 {
        return graph.along(parameter, axis, shape.len());
    }
    graph.repeat_each(parameter, axis, block, &shape[axis])
}

/// The zero point as `F32`, which holds every one that the standard allows.
fn zero_point(graph: &mut Emitter, call: &Call) -> Result<Option<ValueId>> {
    let Some(point) = call.optional(2) else {
        return Ok(None);
    };
    let point = graph.cast(point, ElementType::F32)?;
    spread(graph, call, point).map(Some)
}

pub fn quantize(
    graph: &mut Emitter,
    call: &Call,
    precision: ElementType,
    to: ElementType,
) -> Result<Vec<ValueId>> {
    ensure!(
        precision.is_float() && precision.size() > 1,
        Unsupported,
        "dividing in {precision} is not supported"
    );
    let x = graph.cast(call.input(0)?, precision)?;
    let scale = graph.cast(call.input(1)?, precision)?;
    let scale = spread(graph, call, scale)?;
    let y = graph.binary(Binary::Div, x, scale)?;
    let mut y = graph.cast(y, ElementType::F32)?;
    if !to.is_float() {
        y = graph.unary(Unary::Round, y)?;
    }
    if let Some(point) = zero_point(graph, call)? {
        y = graph.binary(Binary::Add, y, point)?;
    }

    y = match (Float8::of(to), integer_range(to)) {
        (Some(format), _) => {
            graph.encode_float8(y, format, call.attributes.flag("saturate", true)?)?
        }
        _ if to.is_sub_byte() => {
            let clipped = graph.clip_to_sub_byte(y, to)?;
            graph.cast(clipped, to)?
        }
        // A cast saturates.
        (_, Some(_)) => graph.cast(y, to)?,
        _ => bail!(Unsupported, "quantizing to {to} is not supported"),
    };
    Ok(vec![y])
}

pub fn dequantize(graph: &mut Emitter, call: &Call, to: ElementType) -> Result<Vec<ValueId>> {
    let mut y = graph.cast(call.input(0)?, ElementType::F32)?;
    if let Some(point) = zero_point(graph, call)? {
        y = graph.binary(Binary::Sub, y, point)?;
    }
    let scale = graph.single(call.input(1)?)?;
    let scale = spread(graph, call, scale)?;
    let y = graph.binary(Binary::Mul, y, scale)?;
    Ok(vec![graph.cast(y, to)?])
}
