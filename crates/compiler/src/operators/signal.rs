//! Fourier transforms, and the windows that go with them.

use std::f64::consts::TAU;

use super::prelude::*;
use crate::ir::Fourier;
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
    let size = graph.one_length(call.input(0)?, "size")?;
    let size = graph.extent(size, "the size")?;
    let period = &size - i64::from(!call.attributes.flag("periodic", true)?);
    let period = graph.scalar_of(period, ElementType::F64)?;
    let positions = graph.iota(&[size])?;
    let positions = graph.cast(positions, ElementType::F64)?;
    let turns = graph.binary(Binary::Div, positions, period)?;

    let mut y = graph.scalar(constant, ElementType::F64)?;
    for (frequency, weight) in [(TAU, -first), (2.0 * TAU, second)] {
        let angles = graph.with_number(Binary::Mul, turns, frequency)?;
        let wave = graph.unary(Unary::Cos, angles)?;
        let wave = graph.with_number(Binary::Mul, wave, weight)?;
        y = graph.binary(Binary::Add, y, wave)?;
    }
    let to = tensor::element_type(call.attributes.int_or("output_datatype", 1)?)?;
    Ok(vec![graph.cast(y, to)?])
}

/// Transforms `x [.., samples, 1 or 2]`, whose samples are cut or padded for a signal of `size`.
fn transform(graph: &mut Emitter, x: ValueId, size: &Length, fourier: Fourier) -> Result<ValueId> {
    let Fourier { inverse, onesided } = fourier;
    let mut shape = graph.shape(x);
    let axis = shape.len() - 2;
    let parts = graph.fixed(&shape[axis + 1])?;
    ensure!(
        (1..=2).contains(&parts) && !(onesided && parts != 1 + usize::from(inverse)),
        InvalidShape,
        "the last axis of its input cannot have length {parts}"
    );
    ensure!(
        graph.at_most(1, size),
        InvalidShape,
        "its length cannot be {size}"
    );
    let half = size.floor_div(2) + 1;
    let (taken, results) = match (onesided, inverse) {
        (true, true) => (&half, shape![size, 1]),
        (true, false) => (size, shape![&half, 2]),
        (false, _) => (size, shape![size, 2]),
    };

    let wide = graph.widen_float(x)?;
    let real = graph.element_type(wide);
    let lines = if graph.at_most(taken, &shape[axis]) {
        graph.narrow(wide, axis, 0, taken)?
    } else {
        shape[axis] = taken - &shape[axis];
        let zeros = graph.zeros(real, &shape)?;
        graph.concat(&[wide, zeros], axis)?
    };
    shape.splice(axis.., results);
    let y = graph.emit(Op::Fourier(fourier), &[lines], real, shape)?;
    graph.cast(y, graph.element_type(x))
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
    let samples = graph.shape(x).swap_remove(axis);
    let size = match call.optional(1) {
        Some(size) => graph.one_length(size, "dft_length")?,
        None if inverse && onesided => (samples - 1) * 2,
        None => samples,
    };
    let size = graph.extent(size, "dft_length")?;

    let mut order: Vec<_> = (0..rank).collect();
    order.swap(axis, rank - 2);
    let lines = graph.transpose(x, &order)?;
    let y = transform(graph, lines, &size, Fourier { inverse, onesided })?;
    Ok(vec![graph.transpose(y, &order)?])
}

fn short_time(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, window) = (call.input(0)?, call.optional(2));
    let shape = graph.shape(x);
    let [batch, samples, parts] = match &shape[..] {
        // PyTorch leaves out the last axis of a real signal, which ONNX Runtime allows.
        [batch, samples] => shape![batch, samples, 1],
        [batch, samples, parts] => shape![batch, samples, parts],
        _ => bail!(InvalidShape, "it takes 2 or 3 axes, not shape {shape:?}"),
    };
    let step = graph.one_length(call.input(1)?, "frame_step")?;
    let step = graph.extent(step, "frame_step")?;
    let size = match call.optional(3) {
        Some(size) => graph.one_length(size, "frame_length")?,
        None => window.map_or(samples.clone(), |window| graph.elements(window)),
    };
    let size = graph.extent(size, "frame_length")?;
    ensure!(
        graph.at_most(1, &step) && graph.at_most(&size, &samples),
        InvalidShape,
        "frames of {size} every {step} do not fit {samples} samples"
    );

    let count = (&samples - &size).floor_div(&step) + 1;
    let strides = shape![&samples * &parts, step * &parts, &parts, 1];
    let mut frames = graph.view(x, 0, &shape![batch, count, &size, parts], &strides)?;
    if let Some(window) = window {
        let window = graph.reshape(window, &shape![&size, 1])?;
        frames = graph.binary(Binary::Mul, frames, window)?;
    }
    let fourier = Fourier {
        inverse: false,
        onesided: call.attributes.flag("onesided", true)?,
    };
    Ok(vec![transform(graph, frames, &size, fourier)?])
}
