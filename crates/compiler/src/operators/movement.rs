//! Operators that pick, join or pad elements.

use super::ANY;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    Operator::new("Concat", ANY, concat).with(&["axis"]),
    Operator::new("Gather", 2, gather)
        .with(&["axis"])
        .on_stored_types(),
    Operator::new("OneHot", 3, one_hot).with(&["axis"]),
    Operator::new("Pad", 4, pad).with(&["mode pads value"]),
    Operator::new("Slice", 5, slice).with(&["axes starts ends"]),
    Operator::new("Split", 2, split).with(&["axis split num_outputs"]),
];

fn concat(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let parts = call.all_inputs()?;
    let rank = graph.rank(parts[0]);
    let axis = axis_among(call.attributes.required_int("axis")?, rank)?;
    Ok(vec![graph.concat(&parts, axis)?])
}

fn split(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let axis = call.axis(0, graph.rank(x))?;
    let (total, count) = (graph.shape(x).swap_remove(axis), call.step.outputs.len());
    call.attributes.only("num_outputs", count as i64)?;

    let sizes: Vec<Length> = match call.lengths(graph, "split", 1)? {
        Some(sizes) if !sizes.is_empty() => {
            let sizes = sizes.into_iter().map(|size| graph.extent(size, "a length"));
            sizes.collect::<Result<_>>()?
        }
        _ if graph.same(total.remainder(count), 0) || call.opset < 18 => {
            vec![total.floor_div(count); count]
        }
        _ => {
            let each = total.ceil_div(count);
            let size = |index: usize| (&total - &each * index).maximum(0).minimum(&each);
            (0..count).map(size).collect()
        }
    };
    ensure!(
        sizes.len() == count && graph.same(sizes.iter().sum::<Length>(), &total),
        InvalidShape,
        "cannot split a length of {total} into these {count} outputs"
    );

    let (mut outputs, mut start) = (Vec::new(), Length::from(0));
    for size in sizes {
        outputs.push(graph.narrow(x, axis, &start, &size)?);
        start = start + size;
    }
    Ok(outputs)
}

fn slice(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let mut shape = graph.shape(x);
    let starts = call.lengths(graph, "starts", 1)?.unwrap_or_default();
    let ends = call.lengths(graph, "ends", 2)?.unwrap_or_default();
    let axes = call
        .list(graph, "axes", 3)?
        .unwrap_or_else(|| (0..).take(starts.len()).collect());
    let axes = Call::distinct_axes(&axes, shape.len())?;
    let steps = call
        .list(graph, "steps", 4)?
        .unwrap_or_else(|| vec![1; starts.len()]);
    let agree = [ends.len(), axes.len(), steps.len()] == [starts.len(); 3];
    ensure!(
        agree,
        InvalidModel,
        "its starts, ends, axes and steps differ in length"
    );

    let (mut strides, mut offset) = (strides_of(&shape), Length::from(0));
    for (index, &axis) in axes.iter().enumerate() {
        ensure!(steps[index] != 0, InvalidModel, "a step is zero");
        let step = steps[index].clamp(-FAR, FAR);
        let (start, distance) = span(
            graph,
            &shape[axis],
            [&starts[index], &ends[index]],
            step > 0,
        );
        shape[axis] = distance.maximum(0).ceil_div(step.abs());
        offset = offset + start * &strides[axis];
        if !shape[axis].is(1) {
            strides[axis] = &strides[axis] * step;
        }
    }
    Ok(vec![graph.view(x, offset, &shape, &strides)?])
}

/// Exporters write "to the end" as the greatest integer of either width.
const FAR: i64 = i32::MAX as i64;

/// Where a slice starts along an axis of `size`, and how far it goes from there.
fn span(
    graph: &Emitter,
    size: &Length,
    [start, end]: [&Length; 2],
    is_forwards: bool,
) -> (Length, Length) {
    let clamp = |at: &Length, least: i64, greatest: &Length| match at.number() {
        Some(FAR..) if size.fixed().is_none_or(|size| size as i64 <= FAR) => greatest.clone(),
        Some(far) if far <= -FAR => Length::from(least).minimum(greatest),
        _ if graph.at_most(0, at) => at.minimum(greatest),
        _ => (at + size).maximum(least).minimum(greatest),
    };
    if is_forwards {
        let start = clamp(start, 0, size);
        return (start.clone(), clamp(end, 0, size) - start);
    }
    let last = size - 1;
    let start = clamp(start, 0, &last);
    let end = match end.number() {
        Some(FAR | i64::MAX) => (-1).into(),
        _ => clamp(end, -1, &last),
    };
    (start.maximum(0), start - end)
}

fn gather(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (data, indices) = (call.input(0)?, call.input(1)?);
    let axis = call.axis(0, graph.rank(data))?;
    Ok(vec![graph.gather(data, indices, axis)?])
}

fn one_hot(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let indices = graph.cast(call.input(0)?, ElementType::I64)?;
    let depth = graph.cast(call.input(1)?, ElementType::I64)?;
    let depth = graph.one_length(depth, "depth")?;
    let depth = graph.extent(depth, "the depth")?;
    let values = graph.reshape(call.input(2)?, &[2])?;
    let mut shape = graph.shape(indices);
    let rank = shape.len() + 1;
    let axis = call.axis(-1, rank)?;
    shape.insert(axis, 1.into());

    let indices = graph.reshape(indices, &shape)?;
    let size = graph.scalar_of(depth.clone(), ElementType::I64)?;
    let from_end = graph.binary(Binary::Add, indices, size)?;
    let from_start = graph.exceeds(indices, -1)?;
    let indices = graph.select(from_start, indices, from_end)?;
    let positions = graph.positions(depth, axis, rank)?;
    let hot = graph.compare(Comparison::Equal, indices, positions)?;
    let (off, on) = (
        graph.narrow(values, 0, 0, 1)?,
        graph.narrow(values, 0, 1, 1)?,
    );
    Ok(vec![graph.select(hot, on, off)?])
}

/// Where a position outside an axis reads.
#[derive(Clone, Copy)]
pub enum Border {
    Reflect,
    Edge,
    Wrap,
}

impl Border {
    /// The positions inside an axis of `size` that the `I64` positions `at` read.
    fn apply(self, graph: &mut Emitter, at: ValueId, size: &Length) -> Result<ValueId> {
        let mut scalar = |length: Length| graph.scalar_of(length, ElementType::I64);
        let (last, period) = match self {
            Self::Reflect => (scalar(size - 1)?, scalar((size * 2 - 2).maximum(1))?),
            _ => (scalar(size - 1)?, scalar(size.clone())?),
        };
        if let Self::Edge = self {
            let at = graph.with_number(Binary::Max, at, 0)?;
            return graph.binary(Binary::Min, at, last);
        }
        let signed = graph.binary(Binary::Rem, at, period)?;
        let positive = graph.binary(Binary::Add, signed, period)?;
        let phase = graph.binary(Binary::Rem, positive, period)?;
        if let Self::Wrap = self {
            return Ok(phase);
        }
        let mirrored = graph.binary(Binary::Sub, period, phase)?;
        graph.binary(Binary::Min, phase, mirrored)
    }
}

fn pad(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let borders = [
        ("constant", None),
        ("reflect", Some(Border::Reflect)),
        ("edge", Some(Border::Edge)),
        ("wrap", Some(Border::Wrap)),
    ];
    let border = call.attributes.choice("mode", &borders)?;

    let mut y = call.input(0)?;
    let rank = graph.rank(y);
    let pads = call.lengths(graph, "pads", 1)?.unwrap_or_default();
    let axes = call
        .axes(graph, 3, rank)?
        .unwrap_or_else(|| (0..rank).collect());
    ensure!(
        pads.len() == 2 * axes.len(),
        InvalidShape,
        "it has {} pads for {} axes",
        pads.len(),
        axes.len()
    );
    let filler = match call.optional(2).filter(|&value| !graph.is_empty(value)) {
        Some(value) => graph.as_scalar(value)?,
        None => graph.scalar(
            call.attributes.float_or("value", 0.0)?,
            graph.element_type(y),
        )?,
    };

    for (index, &axis) in axes.iter().enumerate() {
        let ends = [&pads[index], &pads[index + axes.len()]];
        if !ends.iter().all(|pad| pad.is(0)) {
            y = pad_axis(graph, y, axis, ends, border, filler)?;
        }
    }
    Ok(vec![y])
}

pub fn pad_axis(
    graph: &mut Emitter,
    x: ValueId,
    axis: usize,
    ends: [&Length; 2],
    border: Option<Border>,
    filler: ValueId,
) -> Result<ValueId> {
    let mut shape = graph.shape(x);
    // A negative pad crops.
    let [(before, cut_before), (after, cut_after)] = ends.map(|pad| match graph.at_most(0, pad) {
        true => (pad.clone(), 0.into()),
        false => (0.into(), -pad),
    });
    let (before, after) = (
        graph.extent(before, "a pad")?,
        graph.extent(after, "a pad")?,
    );
    let size = &shape[axis] - &cut_before - cut_after;
    // One end may crop into the padding of the other.
    if border.is_none() && !graph.at_most(0, &size) {
        shape[axis] = graph.extent(size + before + after, "a padded length")?;
        return graph.expand(filler, &shape);
    }
    ensure!(
        graph.at_most(0, &size),
        InvalidShape,
        "pads {ends:?} crop more than axis {axis} of {shape:?} holds"
    );
    let x = graph.narrow(x, axis, cut_before, &size)?;

    if let Some(border) = border {
        ensure!(
            graph.at_most(1, &size),
            InvalidShape,
            "an empty axis has no border to pad with"
        );
        let positions = graph.iota(&[&before + &size + after])?;
        let lead = graph.scalar_of(before, ElementType::I64)?;
        let positions = graph.binary(Binary::Sub, positions, lead)?;
        let positions = border.apply(graph, positions, &size)?;
        return graph.gather(x, positions, axis);
    }
    let mut filled = |size: Length| {
        shape[axis] = size;
        graph.expand(filler, &shape)
    };
    let parts = [filled(before)?, x, filled(after)?];
    graph.concat(&parts, axis)
}
