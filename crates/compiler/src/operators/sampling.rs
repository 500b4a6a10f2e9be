//! Reads an image at coordinates that the model computes.

use super::prelude::*;
use super::shape::target_shape;
use crate::ir::{Filter, GridSample, Padding, RoiAlign};

pub const OPERATORS: &[Operator] = &[
    Operator::new("AffineGrid", 2, affine_grid).with(&["align_corners"]),
    Operator::new("GridSample", 2, sample).with(&["align_corners mode padding_mode"]),
    Operator::new("RoiAlign", 3, align).with(&[
        "coordinate_transformation_mode mode output_height output_width",
        "sampling_ratio spatial_scale",
    ]),
];

/// The most samples that a `RoiAlign` may ask for along each side of a bin.
const MAX_SAMPLING_RATIO: usize = 1 << 10;

fn affine_grid(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (theta, size) = (call.input(0)?, target_shape(graph, call.input(1)?)?);
    let (lengths, given) = (size.get(2..).unwrap_or_default(), graph.shape(theta));
    let axes = lengths.len();
    ensure!(
        (2..=GridSample::MAX_AXES).contains(&axes)
            && graph.same_shape(&given, &shape![&size[0], axes, axes + 1]),
        InvalidShape,
        "matrices of shape {given:?} do not fit a size of {size:?}"
    );
    let aligned = call.attributes.flag("align_corners", false)?;
    let matrices = graph.widen_float(theta)?;
    let column = |graph: &mut Emitter, index: usize| {
        let column = graph.narrow(matrices, 2, index, 1)?;
        graph.reshape(column, &[&given[..2], &vec![1.into(); axes]].concat())
    };

    // Each coordinate is a plane of its own until the end, so the sums run along whole lines.
    let mut y = column(graph, axes)?;
    for (axis, count) in lengths.iter().enumerate() {
        let line = centres(graph, count, aligned)?;
        let line = graph.cast(line, graph.element_type(matrices))?;
        let line = graph.along(line, axis, axes)?;
        let factors = column(graph, axes - 1 - axis)?;
        let term = graph.binary(Binary::Mul, factors, line)?;
        y = graph.binary(Binary::Add, y, term)?;
    }
    let order: Vec<_> = [0].into_iter().chain(2..2 + axes).chain([1]).collect();
    let y = graph.transpose(y, &order)?;
    Ok(vec![graph.cast(y, graph.element_type(theta))?])
}

/// The `F64` coordinates of `count` pixels that span -1 to 1.
fn centres(graph: &mut Emitter, count: &Length, aligned: bool) -> Result<ValueId> {
    let (span, shift) = match aligned {
        true => ((count - 1).maximum(1), 0.0),
        false => (count.clone(), 0.5),
    };
    let span = graph.scalar_of(span, ElementType::F64)?;
    let line = graph.iota(&[count])?;
    let line = graph.cast(line, ElementType::F64)?;
    let line = graph.with_number(Binary::Add, line, shift)?;
    let line = graph.binary(Binary::Div, line, span)?;
    let line = graph.with_number(Binary::Mul, line, 2)?;
    graph.with_number(Binary::Sub, line, 1)
}

fn sample(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, grid) = (call.input(0)?, graph.widen_float(call.input(1)?)?);
    let (shape, given) = (graph.shape(x), graph.shape(grid));
    let axes = shape.len().saturating_sub(2);
    ensure!(
        axes > 0
            && given.len() == shape.len()
            && graph.same(&given[0], &shape[0])
            && graph.same(&given[axes + 1], axes),
        InvalidShape,
        "a grid of shape {given:?} does not fit an input of {shape:?}"
    );
    ensure!(
        axes <= GridSample::MAX_AXES,
        Unsupported,
        "it has {axes} spatial axes, and at most {} are supported",
        GridSample::MAX_AXES
    );

    let filters = [
        ("linear", Filter::Linear),
        ("bilinear", Filter::Linear),
        ("nearest", Filter::Nearest),
        ("cubic", Filter::Cubic),
        ("bicubic", Filter::Cubic),
    ];
    let paddings = [
        ("zeros", Padding::Zeros),
        ("border", Padding::Border),
        ("reflection", Padding::Reflection),
    ];
    let op = Op::GridSample(GridSample {
        filter: call.attributes.choice("mode", &filters)?,
        padding: call.attributes.choice("padding_mode", &paddings)?,
        align_corners: call.attributes.flag("align_corners", false)?,
    });

    let mut pixels = graph.widen_float(x)?;
    if graph.element_type(grid) == ElementType::F64 {
        pixels = graph.cast(pixels, ElementType::F64)?;
    }
    let real = graph.element_type(pixels);
    let inputs = [pixels, graph.cast(grid, real)?];
    let y = graph.emit(op, &inputs, real, [&shape[..2], &given[1..=axes]].concat())?;
    Ok(vec![graph.cast(y, graph.element_type(x))?])
}

fn align(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, boxes, images) = (call.input(0)?, call.input(1)?, call.input(2)?);
    let (shape, count) = (graph.shape(x), graph.elements(images));
    ensure!(
        shape.len() == 4,
        InvalidShape,
        "it takes images of 4 axes, not shape {shape:?}"
    );
    ensure!(
        graph.same_shape(&graph.shape(boxes), &shape![&count, 4]),
        InvalidShape,
        "its boxes have shape {:?}, and must have [{count}, 4], as its batch_indices say",
        graph.shape(boxes)
    );

    let attributes = call.attributes;
    let number = |name, default| length(attributes.int_or(name, default)?, name);
    let sampling_ratio = number("sampling_ratio", 0)?;
    ensure!(
        sampling_ratio <= MAX_SAMPLING_RATIO,
        Unsupported,
        "its sampling_ratio is {sampling_ratio}, and at most {MAX_SAMPLING_RATIO} is supported"
    );
    let mut modes = [("half_pixel", true), ("output_half_pixel", false)];
    if call.opset < 16 {
        modes.reverse();
    }
    let op = Op::RoiAlign(RoiAlign {
        takes_max: attributes.choice("mode", &[("avg", false), ("max", true)])?,
        sampling_ratio,
        spatial_scale: attributes.float_or("spatial_scale", 1.0)?,
        half_pixel: attributes.choice("coordinate_transformation_mode", &modes)?,
    });

    let (rows, columns) = (number("output_height", 1)?, number("output_width", 1)?);
    let inputs = [
        graph.widen_float(x)?,
        graph.cast(boxes, ElementType::F32)?,
        graph.as_bits(images)?,
    ];
    let shape = shape![count, &shape[1], rows, columns];
    let y = graph.emit(op, &inputs, graph.element_type(inputs[0]), shape.into())?;
    Ok(vec![graph.cast(y, graph.element_type(x))?])
}
