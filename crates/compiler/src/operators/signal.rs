//! Fourier transforms, as products with a matrix, and the windows that go with them.

use std::f64::consts::TAU;

use super::matmul::matmul;
use super::prelude::*;
use crate::onnx::tensor;

const WINDOW: &str = "output_datatype periodic";

pub const OPERATORS: &[Operator] = &[
    Operator::new("BlackmanWindow", 1, |graph, call| {
        window(graph, call, [0.42, 0.5, 0.08])
    })
    .with(&[WINDOW]),
    Operator::new("DFT", 3, discrete).with(&["axis inverse onesided"]),
    Operator::new("HammingWindow", 1, hamming).with(&[WINDOW, "alpha beta"]),
    Operator::new("HannWindow", 1, |graph, call| {
        window(graph, call, [0.5, 0.5, 0.0])
    })
    .with(&[WINDOW]),
    Operator::new("STFT", 4, short_time).with(&["onesided"]),
];

/// The matrix grows with the square of the length.
const LONGEST_TRANSFORM: usize = 1 << 12;

fn hamming(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let alpha = if call.opset >= 29 { 0.54 } else { 25.0 / 46.0 };
    let [alpha, beta] = [("alpha", alpha), ("beta", 1.0 - alpha)]
        .map(|(name, default)| call.attributes.float_or(name, default).map(f64::from));
    window(graph, call, [alpha?, beta?, 0.0])
}

fn window(
    graph: &mut Emitter,
    call: &Call,
    [constant, first, second]: [f64; 3],
) -> Result<Vec<ValueId>> {
    let size = length(graph.number(call.input(0)?, "size")?, "the size")?;
    let period = size as f64 - f64::from(!call.attributes.flag("periodic", true)?);
    let value = |index: usize| {
        let angle = TAU * index as f64 / period;
        constant - first * angle.cos() + second * (2.0 * angle).cos()
    };
    let y = graph.literal(&[size], (0..).map(value))?;
    let to = tensor::element_type(call.attributes.int_or("output_datatype", 1)?)?;
    Ok(vec![graph.cast(y, to)?])
}

#[derive(Clone, Copy)]
struct Transform {
    /// The length of the signal.
    size: usize,
    inverse: bool,
    /// Whether the signal is real, and the spectrum leaves out its mirrored half.
    onesided: bool,
}

impl Transform {
    /// Transforms `x [.., samples, 1 or 2]`, whose samples are cut or padded to those that it takes.
    fn apply(self, graph: &mut Emitter, x: ValueId) -> Result<ValueId> {
        let Self {
            size,
            inverse,
            onesided,
        } = self;
        let mut shape = graph.fixed_shape(x)?;
        let (parts, samples) = (shape.pop().unwrap_or(0), shape.pop().unwrap_or(0));
        ensure!(
            (1..=2).contains(&parts) && !(onesided && parts != 1 + usize::from(inverse)),
            InvalidShape,
            "the last axis of its input cannot have length {parts}"
        );
        ensure!(
            (1..=LONGEST_TRANSFORM).contains(&size),
            Unsupported,
            "its length is {size}, and 1 to {LONGEST_TRANSFORM} are supported"
        );
        let half = size / 2 + 1;
        let (taken, results, result_parts) = match (onesided, inverse) {
            (true, true) => (half, size, 1),
            (true, false) => (size, half, 2),
            (false, _) => (size, size, 2),
        };
        let taken = taken.min(samples);

        let (rows, columns) = (taken * parts, results * result_parts);
        let entry = |index: usize| {
            let (row, column) = (index / columns, index % columns);
            let (sample, result) = (row / parts, column / result_parts);
            let angle = TAU * (sample * result % size) as f64 / size as f64;
            let (sine, cosine) = if inverse { angle } else { -angle }.sin_cos();
            let mirrored = onesided && !(2 * sample).is_multiple_of(size);
            let scale = match inverse {
                true => (1.0 + f64::from(mirrored)) / size as f64,
                false => 1.0,
            };
            scale * [[cosine, sine], [-sine, cosine]][row % parts][column % result_parts]
        };
        let matrix = graph.literal(&[rows, columns], (0..).map(entry))?;

        let wide = graph.widen_float(x)?;
        let matrix = graph.cast(matrix, graph.element_type(wide))?;
        let lines = graph.narrow(wide, shape.len(), 0, taken)?;
        let lines = graph.reshape(lines, &[shape.iter().product(), rows])?;
        let y = matmul(graph, lines, matrix)?;
        let y = graph.reshape(y, &[&shape[..], &[results, result_parts]].concat())?;
        graph.cast(y, graph.element_type(x))
    }
}

fn discrete(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let rank = graph.rank(x);
    let axis = match call.optional(2) {
        Some(axis) => axis_among(graph.number(axis, "axis")?, rank)?,
        None => call.axis(if call.opset >= 20 { -2 } else { 1 }, rank)?,
    };
    ensure!(
        axis + 1 < rank,
        InvalidShape,
        "the last axis holds the parts of a number, and cannot be transformed"
    );
    let (inverse, onesided) = (
        call.attributes.flag("inverse", false)?,
        call.attributes.flag("onesided", false)?,
    );
    let size = match call.optional(1) {
        Some(size) => length(graph.number(size, "dft_length")?, "dft_length")?,
        None if inverse && onesided => 2 * graph.fixed_shape(x)?[axis].saturating_sub(1),
        None => graph.fixed_shape(x)?[axis],
    };

    let mut order: Vec<_> = (0..rank).collect();
    order.swap(axis, rank - 2);
    let lines = graph.transpose(x, &order)?;
    let y = Transform {
        size,
        inverse,
        onesided,
    }
    .apply(graph, lines)?;
    Ok(vec![graph.transpose(y, &order)?])
}

fn short_time(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, window) = (call.input(0)?, call.optional(2));
    let shape = graph.fixed_shape(x)?;
    let [batch, samples, parts] = shape[..] else {
        bail!(InvalidShape, "it takes 3 axes, not shape {shape:?}");
    };
    let step = length(graph.number(call.input(1)?, "frame_step")?, "frame_step")?;
    let size = match call.optional(3) {
        Some(size) => length(graph.number(size, "frame_length")?, "frame_length")?,
        None => window.map_or(Ok(samples), |window| graph.fixed_elements(window))?,
    };
    ensure!(
        step > 0 && size <= samples,
        InvalidShape,
        "frames of {size} every {step} do not fit {samples} samples"
    );

    let count = (samples - size) / step + 1;
    let strides = [samples * parts, step.min(samples) * parts, parts, 1];
    let mut frames = graph.view(x, 0, &[batch, count, size, parts], &strides)?;
    if let Some(window) = window {
        let window = graph.reshape(window, &[size, 1])?;
        frames = graph.binary(Binary::Mul, frames, window)?;
    }
    let transform = Transform {
        size,
        inverse: false,
        onesided: call.attributes.flag("onesided", true)?,
    };
    Ok(vec![transform.apply(graph, frames)?])
}
