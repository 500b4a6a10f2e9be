//! Convolutions.

use super::patches;
use super::prelude::*;
use super::quantization::IntegerLayer;
use super::window::{self, Padding};
use crate::ir::{Convolution, Window};

pub const OPERATORS: &[Operator] = &[
    Operator::new("Conv", 3, |graph, call| {
        convolve(
            graph,
            call,
            call.input(0)?,
            call.input(1)?,
            call.optional(2),
        )
    })
    .with(&[window::ATTRIBUTES, "group"]),
    Operator::new("ConvInteger", 4, on_integers).with(&[window::ATTRIBUTES, "group"]),
    Operator::new("ConvTranspose", 3, transposed)
        .with(&[window::ATTRIBUTES, "group output_padding output_shape"]),
];

/// The most products of a byte and a hexadecimal digit that surely sum exactly in an `f32`.
const DEEPEST_DIGIT_SUM: usize = 1 << 12;

/// The number of groups, once the weights are known to have the input's rank and to divide by it.
pub fn groups(graph: &Emitter, call: &Call, x: ValueId, weights: ValueId) -> Result<usize> {
    let (input, shape) = (graph.shape(x), graph.fixed_shape(weights)?);
    let groups = length(call.attributes.int_or("group", 1)?, "group")?;
    let fits = shape.len() == input.len() && !shape.contains(&0) && shape[0].is_multiple_of(groups);
    ensure!(
        fits,
        InvalidShape,
        "weights {shape:?} in {groups} groups do not fit an input of {input:?}"
    );
    Ok(groups)
}

/// A convolution's windows, its number of groups, and the shape of its output.
fn geometry(
    graph: &mut Emitter,
    call: &Call,
    x: ValueId,
    weights: ValueId,
) -> Result<(Vec<Window>, usize, Vec<Length>)> {
    let lengths = window::spatial_shape(graph, x)?;
    let groups = groups(graph, call, x, weights)?;
    let (input, filter) = (graph.shape(x), graph.fixed_shape(weights)?);
    let (given, needed) = (&input[1], filter[1] * groups);
    ensure!(
        graph.same(given, needed),
        InvalidShape,
        "its input has {given} channels, its weights take {needed}"
    );
    let (windows, positions) = window::slide(graph, call, &filter[2..], &lengths)?;
    let shape = [&shape![&input[0], filter[0]], &positions[..]].concat();
    Ok((windows, groups, shape))
}

pub fn convolve(
    graph: &mut Emitter,
    call: &Call,
    x: ValueId,
    weights: ValueId,
    mut bias: Option<ValueId>,
) -> Result<Vec<ValueId>> {
    graph.same_type(x, weights)?;
    let (windows, groups, shape) = geometry(graph, call, x, weights)?;

    let y = if let Some(layer) = IntegerLayer::find(graph, x, weights, 0, &mut bias)? {
        let weights = layer.with_weights(graph, layer.weights)?;
        let op = Op::QuantizedConvolution {
            weights,
            windows,
            groups,
        };
        graph.emit(op, &[layer.input], ElementType::F32, shape)?
    } else if needs_patches(graph, weights) {
        patches::convolve(graph, [x, weights], &windows, groups, &shape)?
    } else {
        let filter = graph.fixed_shape(weights)?;
        let weights = graph.weights(weights, &filter, "weight tensor")?;
        let op = Op::Convolution(Convolution {
            weights,
            bias: None,
            windows,
            groups,
        });
        let input = graph.single(x)?;
        graph.emit(op, &[input], ElementType::F32, shape)?
    };
    finish(graph, y, bias, graph.element_type(x))
}

/// Whether the IR's layers, which hold constant `F32` weights, cannot take these.
fn needs_patches(graph: &Emitter, weights: ValueId) -> bool {
    graph.depends_on_data(weights) || graph.element_type(weights) == ElementType::F64
}

/// Adds the bias as a node of its own, which a later pass folds into the layer.
pub fn finish(
    graph: &mut Emitter,
    mut y: ValueId,
    bias: Option<ValueId>,
    element_type: ElementType,
) -> Result<Vec<ValueId>> {
    if let Some(bias) = bias {
        let (count, channels) = (graph.elements(bias), &graph.shape(y)[1]);
        ensure!(
            graph.same(&count, channels),
            InvalidShape,
            "its bias has {count} entries for {channels} channels"
        );
        let bias = graph.widen_float(bias)?;
        let bias = graph.along(bias, 1, graph.rank(y))?;
        y = graph.binary(Binary::Add, y, bias)?;
    }
    Ok(vec![graph.cast(y, element_type)?])
}

fn on_integers(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (windows, groups, shape) = geometry(graph, call, call.input(0)?, call.input(1)?)?;
    let Some((layer, inputs)) = IntegerLayer::of_sums(graph, call, 0)? else {
        return by_digits(graph, call);
    };
    let op = Op::QuantizedConvolution {
        weights: layer.with_weights(graph, layer.weights)?,
        windows,
        groups,
    };
    Ok(vec![graph.emit(op, &inputs, ElementType::I32, shape)?])
}

/// `ConvInteger` whose weights are not constant runs in floats, on each of their digits in turn.
fn by_digits(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, weights) = (centred(graph, call, 0)?, centred(graph, call, 1)?);
    let depth: usize = graph.fixed_shape(weights)?.iter().skip(1).product();
    ensure!(
        depth <= DEEPEST_DIGIT_SUM,
        Unsupported,
        "it sums {depth} products an output, and at most {DEEPEST_DIGIT_SUM} are supported"
    );

    let x = graph.cast(x, ElementType::F32)?;
    let mut sums = |digit: Binary| {
        let digits = graph.with_number(digit, weights, 16)?;
        let digits = graph.cast(digits, ElementType::F32)?;
        let sums = convolve(graph, call, x, digits, None)?[0];
        graph.cast(sums, ElementType::I32)
    };
    let (high, low) = (sums(Binary::Div)?, sums(Binary::Rem)?);
    let high = graph.with_number(Binary::Mul, high, 16)?;
    Ok(vec![graph.binary(Binary::Add, high, low)?])
}

/// A factor of `ConvInteger` as `I32`, less its zero point. Weights may have one for each filter.
fn centred(graph: &mut Emitter, call: &Call, factor: usize) -> Result<ValueId> {
    let bytes = call.input(factor)?;
    let element_type = graph.element_type(bytes);
    ensure!(
        matches!(element_type, ElementType::I8 | ElementType::U8),
        InvalidModel,
        "it takes int8 or uint8, not {element_type}"
    );
    let wide = graph.cast(bytes, ElementType::I32)?;
    let Some(points) = call.optional(factor + 2) else {
        return Ok(wide);
    };
    graph.same_type(bytes, points)?;
    ensure!(
        factor == 1 || graph.elements(points).is(1),
        Unsupported,
        "only one zero point is supported for its first input"
    );
    let points = graph.cast(points, ElementType::I32)?;
    let points = graph.along(points, 0, graph.rank(wide).max(1))?;
    graph.check_broadcasts(points, &graph.shape(wide))?;
    graph.binary(Binary::Sub, wide, points)
}

fn transposed(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, weights) = (call.input(0)?, call.input(1)?);
    graph.same_type(x, weights)?;
    let lengths = window::spatial_shape(graph, x)?;
    let groups = groups(graph, call, x, weights)?;
    let (input, filter) = (graph.shape(x), graph.fixed_shape(weights)?);
    let (given, needed) = (&input[1], filter[0]);
    ensure!(
        graph.same(given, needed),
        InvalidShape,
        "its input has {given} channels, its weights take {needed}"
    );

    let padding = Padding::of(call)?;
    let mut windows = window::declared(call, &filter[2..])?;
    let extra = window::per_axis(call, "output_padding", lengths.len(), 0)?;
    let requested = call.attributes.ints("output_shape")?;
    // Some exporters give the batch and channel axes too.
    let requested = if requested.len() == input.len() {
        &requested[2..]
    } else {
        requested
    };
    ensure!(
        [0, lengths.len()].contains(&requested.len()),
        InvalidShape,
        "output_shape does not fit an input of {input:?}"
    );

    let mut shape = shape![&input[0], filter[1] * groups].to_vec();
    for (axis, window) in windows.iter_mut().enumerate() {
        let full = (&lengths[axis] - 1) * window.stride + window::extent(window) + extra[axis];
        let size = match requested.get(axis) {
            Some(&size) => length(size, "output_shape")?.into(),
            None if padding.is_same() => (&lengths[axis] * window.stride).minimum(&full),
            None => &full - window.pad_before - window.pad_after,
        };
        ensure!(
            graph.at_most(1, &size),
            InvalidShape,
            "its pads leave nothing of an input of {input:?}"
        );
        if padding.is_same() || !requested.is_empty() {
            padding.share(graph.fixed(&(full - &size).maximum(0))?, window);
        }
        shape.push(size);
    }

    if needs_patches(graph, weights) {
        let y = patches::convolve_transposed(graph, [x, weights], &windows, groups, &shape)?;
        return finish(graph, y, call.optional(2), graph.element_type(x));
    }
    let weights = graph.weights(weights, &filter, "weight tensor")?;
    let op = Op::TransposedConvolution(Convolution {
        weights,
        bias: None,
        windows,
        groups,
    });
    let input = graph.single(x)?;
    let y = graph.emit(op, &[input], ElementType::F32, shape)?;
    finish(graph, y, call.optional(2), graph.element_type(x))
}
