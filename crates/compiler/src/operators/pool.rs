//! Pooling.

use super::indexing::{scatter, take_along};
use super::prelude::*;
use super::shape::target_shape;
use super::window;
use crate::ir::{Pool, PoolKind, Window};

pub const OPERATORS: &[Operator] = &[
    Operator::new("AveragePool", 1, average)
        .with(&[window::ATTRIBUTES, "ceil_mode count_include_pad"]),
    Operator::new("GlobalAveragePool", 1, |graph, call| {
        global(graph, call, Reduction::Mean)
    }),
    Operator::new("GlobalLpPool", 1, global_norm).with(&["p"]),
    Operator::new("GlobalMaxPool", 1, |graph, call| {
        global(graph, call, Reduction::Max)
    }),
    Operator::new("LpPool", 1, norm).with(&[window::ATTRIBUTES, "ceil_mode p"]),
    Operator::new("MaxPool", 1, maximum).with(&[window::ATTRIBUTES, "ceil_mode storage_order"]),
    Operator::new("MaxUnpool", 3, unpool).with(&["kernel_shape pads strides"]),
];

fn average(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let with_padding = call.attributes.flag("count_include_pad", false)?;
    pool(
        graph,
        call,
        if with_padding {
            PoolKind::AverageWithPadding
        } else {
            PoolKind::Average
        },
    )
}

fn kernel(call: &Call, axes: usize) -> Result<Vec<usize>> {
    ensure!(
        call.attributes.has("kernel_shape"),
        InvalidModel,
        "attribute kernel_shape is missing"
    );
    window::per_axis(call, "kernel_shape", axes, 1)
}

/// The windows, and the number of positions of each.
fn slide(graph: &Emitter, call: &Call, kind: PoolKind) -> Result<(Vec<Window>, Vec<Length>)> {
    let lengths = window::spatial_shape(graph, call.input(0)?)?;
    let kernel = kernel(call, lengths.len())?;
    let (windows, positions) = window::slide(graph, call, &kernel, &lengths)?;
    let pads_itself = window::Padding::of(call)?.is_same();
    for ((window, length), steps) in windows.iter().zip(lengths).zip(&positions) {
        // ONNX Runtime places these windows elsewhere than the standard does, so no answer is safe.
        let disputed = pads_itself
            && (window.dilation > 1 && window.kernel > 1
                || window::last_stride(graph, &length, window.stride)? - 1 > window.kernel);
        ensure!(
            !disputed,
            Unsupported,
            "auto_pad is not supported with dilations, or with strides that skip input; give pads instead"
        );
        let (pad, extent) = (
            window.pad_before.max(window.pad_after),
            window::extent(window),
        );
        ensure!(
            pad < extent,
            InvalidModel,
            "a pad of {pad} is not smaller than its window of {extent}"
        );
        // Here the two disagree on the divisor.
        let reach = (steps - 1) * window.stride + extent;
        let padded = length + window.pad_before + window.pad_after;
        ensure!(
            window.dilation == 1
                || kind != PoolKind::AverageWithPadding
                || graph.at_most(reach, padded),
            Unsupported,
            "ceil_mode, count_include_pad and dilations are not supported together"
        );
    }
    let taps = kernel.iter().copied().fold(1, usize::saturating_mul);
    ensure!(
        taps <= 1 << 24,
        Unsupported,
        "a window of {kernel:?} is too large"
    );
    Ok((windows, positions))
}

fn pool(graph: &mut Emitter, call: &Call, kind: PoolKind) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let (windows, positions) = slide(graph, call, kind)?;
    let element_type = graph.element_type(x);
    let input = match element_type {
        ElementType::I8 | ElementType::U8 if kind == PoolKind::Max => {
            graph.cast(x, ElementType::F32)?
        }
        _ => graph.single(x)?,
    };
    let shape = [&graph.shape(x)[..2], &positions].concat();
    let y = graph.emit(
        Op::Pool(Pool { kind, windows }),
        &[input],
        ElementType::F32,
        shape,
    )?;
    Ok(vec![graph.cast(y, element_type)?])
}

fn global(graph: &mut Emitter, call: &Call, reduction: Reduction) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let axes = spatial_axes(graph, x)?;
    Ok(vec![graph.reduce(reduction, x, &axes)?])
}

/// `x` with `axis` replaced by two: the window's positions and its taps. `outside` says which
/// element a tap reads in the padding, given the first that its window has inside.
fn unfold(
    graph: &mut Emitter,
    x: ValueId,
    axis: usize,
    (window, steps): (&Window, Length),
    length: usize,
    outside: impl Fn(usize) -> usize,
) -> Result<ValueId> {
    let source = |index: usize| {
        let (step, tap) = (index / window.kernel, index % window.kernel);
        let lead = window.pad_before.saturating_sub(step * window.stride);
        let first = window.position(step, lead.div_ceil(window.dilation), length);
        let position = window.position(step, tap, length);
        position.unwrap_or_else(|| outside(first.unwrap_or(length))) as i64
    };
    let sources = graph.literal(&[graph.fixed(&steps)?, window.kernel], (0..).map(source))?;
    graph.gather(x, sources, axis)
}

/// `x` without an axis of length 1.
fn without(graph: &mut Emitter, x: ValueId, axis: usize) -> Result<ValueId> {
    let mut shape = graph.shape(x);
    shape.remove(axis);
    graph.reshape(x, &shape)
}

fn maximum(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let mut outputs = pool(graph, call, PoolKind::Max)?;
    if !call.wants(1) {
        return Ok(outputs);
    }

    let mut best = call.input(0)?;
    let shape = graph.fixed_shape(best)?;
    let mut strides = strides_of(&shape);
    if call.attributes.flag("storage_order", false)? {
        for axis in 2..shape.len() {
            strides[axis] = shape[2..axis].iter().product::<usize>().into();
        }
    }
    let flat = graph.iota(&[graph.elements(best)])?;
    let mut indices = graph.view(flat, 0, &shape, &strides)?;

    // The first greatest of each line, from the last axis on, is the first in row-major order.
    let (windows, positions) = slide(graph, call, PoolKind::Max)?;
    for (index, sliding) in windows.iter().zip(positions).enumerate().rev() {
        let axis = index + 2;
        let [values, places] = [best, indices]
            .map(|x| unfold(graph, x, axis, sliding.clone(), shape[axis], |first| first));
        let values = values?;
        let winners = graph.reduce(Reduction::ArgMax, values, &[axis + 1])?;
        for (result, from) in [(&mut best, values), (&mut indices, places?)] {
            let picked = take_along(graph, from, winners, axis + 1)?;
            *result = without(graph, picked, axis + 1)?;
        }
    }
    outputs.push(indices);
    Ok(outputs)
}

fn unpool(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let lengths = window::spatial_shape(graph, x)?;
    let windows = window::declared(call, &kernel(call, lengths.len())?)?;
    let mut shape = graph.shape(x)[..2].to_vec();
    for (window, length) in windows.iter().zip(lengths) {
        let full = (length - 1) * window.stride + window.kernel;
        shape.push((full - window.pad_before - window.pad_after).maximum(0));
    }
    if let Some(given) = call.optional(2) {
        shape = target_shape(graph, given)?;
    }

    let zeros = graph.zeros(graph.element_type(x), &shape)?;
    let flat = graph.flatten(zeros)?;
    let positions = graph.as_bits(call.input(1)?)?;
    let y = scatter(graph, [flat, positions, x], None)?;
    Ok(vec![graph.reshape(y, &shape)?])
}

/// The `p`-th root of what `sum` makes of the `p`-th powers of the input's sizes.
fn power_sum(
    graph: &mut Emitter,
    call: &Call,
    sum: impl FnOnce(&mut Emitter, ValueId) -> Result<ValueId>,
) -> Result<Vec<ValueId>> {
    let (x, power) = (call.input(0)?, call.attributes.int_or("p", 2)?);
    ensure!(power > 0, InvalidModel, "p cannot be {power}");
    let wide = graph.widen_float(x)?;
    let sizes = graph.unary(Unary::Abs, wide)?;
    let powers = graph.with_number(Binary::Pow, sizes, power as f64)?;
    let sums = sum(graph, powers)?;
    let y = graph.with_number(Binary::Pow, sums, (power as f64).recip())?;
    Ok(vec![graph.cast(y, graph.element_type(x))?])
}

fn norm(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (windows, positions) = slide(graph, call, PoolKind::Average)?;
    power_sum(graph, call, |graph, mut y| {
        for (axis, sliding) in (2..).zip(windows.iter().zip(positions)) {
            // Taps in the padding read one zero, put after the last element.
            let mut shape = graph.shape(y);
            let length = graph.fixed(&std::mem::replace(&mut shape[axis], 1.into()))?;
            let zero = graph.zeros(graph.element_type(y), &shape)?;
            let padded = graph.concat(&[y, zero], axis)?;
            let taps = unfold(graph, padded, axis, sliding, length, |_| length)?;
            let sums = graph.reduce(Reduction::Sum, taps, &[axis + 1])?;
            y = without(graph, sums, axis + 1)?;
        }
        Ok(y)
    })
}

fn global_norm(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let axes = spatial_axes(graph, call.input(0)?)?;
    power_sum(graph, call, |graph, x| {
        graph.reduce(Reduction::Sum, x, &axes)
    })
}

fn spatial_axes(graph: &Emitter, x: ValueId) -> Result<Vec<usize>> {
    Ok((2..).take(window::spatial_shape(graph, x)?.len()).collect())
}
