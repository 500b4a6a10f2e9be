//! Operators that read or write single elements by position.

use super::prelude::*;
use crate::ir::Node;

pub const OPERATORS: &[Operator] = &[
    Operator::new("GatherElements", 2, gather_elements).with(&["axis"]),
    Operator::new("GatherND", 2, gather_slices).with(&["batch_dims"]),
    Operator::new("ReverseSequence", 2, reverse_sequences).with(&["batch_axis time_axis"]),
    Operator::new("Scatter", 3, scatter_elements).with(&["axis"]),
    Operator::new("ScatterElements", 3, scatter_elements).with(&["axis reduction"]),
    Operator::new("ScatterND", 3, scatter_slices).with(&["reduction"]),
    Operator::new("Trilu", 2, triangle).with(&["upper"]),
];

/// `count` multiples of `stride`, from zero.
fn multiples(graph: &mut Emitter, count: &Length, stride: &Length) -> Result<ValueId> {
    let positions = graph.iota(&[count])?;
    if stride.is(1) {
        return Ok(positions);
    }
    let stride = graph.scalar_of(stride.clone(), ElementType::I64)?;
    graph.binary(Binary::Mul, positions, stride)
}

/// Where `indices` lead along an axis. Looking them up checks their range, and wraps the negative ones.
fn offsets(
    graph: &mut Emitter,
    indices: ValueId,
    size: &Length,
    stride: &Length,
) -> Result<ValueId> {
    let table = multiples(graph, size, stride)?;
    graph.gather(table, indices, 0)
}

/// For each element of a tensor of `shape`, the sum of its coordinates times the leading `strides`.
fn origins(graph: &mut Emitter, shape: &[Length], strides: &[Length]) -> Result<ValueId> {
    let mut sum = graph.zeros(ElementType::I64, shape)?;
    for (axis, stride) in strides.iter().enumerate() {
        let steps = multiples(graph, &shape[axis], stride)?;
        let steps = graph.along(steps, axis, shape.len())?;
        sum = graph.binary(Binary::Add, sum, steps)?;
    }
    Ok(sum)
}

/// Fails unless `indices` are no longer than a tensor of shape `from`, except along `axis`.
fn check_fit(graph: &Emitter, from: &[Length], indices: ValueId, axis: usize) -> Result<()> {
    let shape = graph.shape(indices);
    let fits = from.len() == shape.len()
        && (0..from.len()).all(|other| other == axis || graph.at_most(&shape[other], &from[other]));
    ensure!(
        fits,
        InvalidShape,
        "indices of shape {shape:?} do not fit a tensor of {from:?}"
    );
    Ok(())
}

/// `indices` without the axes after `axis`, if they only repeat along those.
///
/// PyTorch's `gather` and `scatter` take an index for each element, so a model that moves whole rows
/// expands its indices.
fn unexpanded(graph: &mut Emitter, indices: ValueId, axis: usize) -> Result<Option<ValueId>> {
    let Some(Node {
        op: Op::View(view),
        inputs,
        ..
    }) = graph.producer(indices).cloned()
    else {
        return Ok(None);
    };
    let (strides, later) = view.strides.split_at(axis + 1);
    if later.is_empty() || !later.iter().all(|stride| stride.is(0)) {
        return Ok(None);
    }
    let shape = graph.shape(indices);
    (graph.view(inputs[0], view.offset.clone(), &shape[..=axis], strides)).map(Some)
}

/// For each of `indices`, where in a tensor of shape `from` the element lies that has its coordinates,
/// except along `axis`.
fn locate(graph: &mut Emitter, from: &[Length], indices: ValueId, axis: usize) -> Result<ValueId> {
    let mut strides = strides_of(from);
    let along = offsets(graph, indices, &from[axis], &strides[axis])?;
    strides[axis] = 0.into();
    let across = origins(graph, &graph.shape(indices), &strides)?;
    graph.binary(Binary::Add, along, across)
}

/// The elements that [`locate`] finds.
pub fn take_along(
    graph: &mut Emitter,
    data: ValueId,
    mut indices: ValueId,
    axis: usize,
) -> Result<ValueId> {
    let (from, mut reached) = (graph.shape(data), graph.shape(indices));
    check_fit(graph, &from, indices, axis)?;
    reached[axis] = from[axis].clone();
    let data = graph.view(data, 0, &reached, &strides_of(&from))?;
    if let Some(rows) = unexpanded(graph, indices, axis)? {
        let mut shape = graph.shape(rows);
        shape.resize(from.len(), 1.into());
        indices = graph.reshape(rows, &shape)?;
    }
    gather_along(graph, data, indices, axis)
}

/// Emits an [`Op::GatherElements`].
fn gather_along(
    graph: &mut Emitter,
    data: ValueId,
    indices: ValueId,
    axis: usize,
) -> Result<ValueId> {
    let index_type = graph.element_type(indices);
    ensure!(
        matches!(index_type, ElementType::I32 | ElementType::I64),
        InvalidModel,
        "indices must be int32 or int64, not {index_type}"
    );
    let mut shape = graph.shape(data);
    shape[axis] = graph.shape(indices).swap_remove(axis);
    graph.emit(
        Op::GatherElements { axis },
        &[data, indices],
        graph.element_type(data),
        shape,
    )
}

fn gather_elements(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (data, indices) = (call.input(0)?, call.input(1)?);
    let rank = graph.rank(data);
    let axis = call.axis(0, rank)?;
    Ok(vec![take_along(graph, data, indices, axis)?])
}

/// `data` with the axes that `indices` address merged into one, and the positions along that.
///
/// The last axis of `indices` holds coordinates, and its first `batch_axes` are those of `data`.
fn address(
    graph: &mut Emitter,
    data: ValueId,
    indices: ValueId,
    batch_axes: usize,
) -> Result<[ValueId; 2]> {
    let (from, given) = (graph.shape(data), graph.shape(indices));
    let depth = given.last().map_or(Ok(0), |depth| graph.fixed(depth))?;
    let shape = &given[..given.len().saturating_sub(1)];
    let fits = depth > 0
        && batch_axes + depth <= from.len()
        && (shape.get(..batch_axes)).is_some_and(|own| graph.same_shape(own, &from[..batch_axes]));
    ensure!(
        fits,
        InvalidShape,
        "indices of shape {given:?} do not fit a tensor of {from:?}"
    );

    let (batch, rest) = from.split_at(batch_axes);
    let (addressed, slice) = rest.split_at(depth);
    let slices = graph.reshape(
        data,
        &[batch, &[addressed.iter().product()], slice].concat(),
    )?;
    let mut positions = graph.scalar(0, ElementType::I64)?;
    for (column, (size, stride)) in addressed.iter().zip(strides_of(addressed)).enumerate() {
        let coordinates = graph.narrow(indices, shape.len(), column, 1)?;
        let coordinates = graph.reshape(coordinates, shape)?;
        if depth == 1 {
            return Ok([slices, coordinates]);
        }
        let along = offsets(graph, coordinates, size, &stride)?;
        positions = graph.binary(Binary::Add, positions, along)?;
    }
    Ok([slices, positions])
}

fn gather_slices(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let batch_axes = length(call.attributes.int_or("batch_dims", 0)?, "batch_dims")?;
    let [slices, positions] = address(graph, call.input(0)?, call.input(1)?, batch_axes)?;
    if batch_axes == 0 {
        return Ok(vec![graph.gather(slices, positions, 0)?]);
    }

    let (from, given) = (graph.shape(slices), graph.shape(positions));
    let mut shape = from[..batch_axes].to_vec();
    shape.push(given[batch_axes..].iter().product());
    shape.resize(from.len(), 1.into());
    let positions = graph.reshape(positions, &shape)?;
    let y = gather_along(graph, slices, positions, batch_axes)?;
    Ok(vec![
        graph.reshape(y, &[&given, &from[batch_axes + 1..]].concat())?,
    ])
}

/// How an update meets the element that it is written to.
fn combination(call: &Call) -> Result<Option<Binary>> {
    let reductions = [
        ("none", None),
        ("add", Some(Binary::Add)),
        ("mul", Some(Binary::Mul)),
        ("min", Some(Binary::Min)),
        ("max", Some(Binary::Max)),
    ];
    call.attributes.choice("reduction", &reductions)
}

/// `table`, with `updates` written to the entries of its first axis that `positions` name.
pub fn scatter(
    graph: &mut Emitter,
    [table, positions, updates]: [ValueId; 3],
    combine: Option<Binary>,
) -> Result<ValueId> {
    let element_type = graph.same_type(table, updates)?;
    let (shape, given) = (graph.shape(table), graph.shape(updates));
    let needed = [&graph.shape(positions), &shape[1..]].concat();
    ensure!(
        graph.same_shape(&given, &needed),
        InvalidShape,
        "its updates have shape {given:?}, and must have {needed:?}"
    );
    if graph.is_empty(updates) {
        return Ok(table);
    }
    let (count, width) = (
        graph.elements(positions),
        shape[1..].iter().product::<Length>(),
    );
    let mut table = graph.reshape(table, &[&shape[0], &width])?;
    let mut updates = graph.reshape(updates, &[&count, &width])?;
    let positions = graph.reshape(positions, &[&count])?;

    let y = if combine.is_none() && !graph.depends_on_data(positions) {
        // Each row comes from the table or from the updates after it, which any back end can gather.
        let rows = graph.iota(&shape![&shape[0], 1])?;
        let both = graph.iota(&shape![&shape[0] + &count, 1])?;
        let appended = graph.narrow(both, 0, &shape[0], count)?;
        let inputs = [rows, positions, appended];
        let sources = graph.emit(
            Op::Scatter { combine },
            &inputs,
            ElementType::I64,
            graph.shape(rows),
        )?;
        let both = graph.concat(&[table, updates], 0)?;
        graph.gather(both, sources, 0)?
    } else {
        if combine.is_some() {
            (table, updates) = (graph.widen(table)?, graph.widen(updates)?);
        }
        let inputs = [table, positions, updates];
        graph.emit(
            Op::Scatter { combine },
            &inputs,
            graph.element_type(table),
            graph.shape(table),
        )?
    };
    let y = graph.reshape(y, &shape)?;
    graph.cast(y, element_type)
}

/// `data`, with `updates` written to the elements that [`locate`] finds.
pub fn scatter_along(
    graph: &mut Emitter,
    [data, indices, updates]: [ValueId; 3],
    axis: usize,
    combine: Option<Binary>,
) -> Result<ValueId> {
    let from = graph.shape(data);
    check_fit(graph, &from, indices, axis)?;
    let (indices, addressed) = match unexpanded(graph, indices, axis)? {
        Some(rows) if graph.same_shape(&graph.shape(indices)[axis + 1..], &from[axis + 1..]) => {
            (rows, axis + 1)
        }
        _ => (indices, from.len()),
    };
    let (addressed, row) = from.split_at(addressed);
    let positions = locate(graph, addressed, indices, axis)?;
    let table = graph.reshape(data, &[&[addressed.iter().product()], row].concat())?;
    let y = scatter(graph, [table, positions, updates], combine)?;
    graph.reshape(y, &from)
}

fn scatter_elements(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let inputs = [call.input(0)?, call.input(1)?, call.input(2)?];
    let rank = graph.rank(inputs[0]);
    let axis = call.axis(0, rank)?;
    Ok(vec![scatter_along(
        graph,
        inputs,
        axis,
        combination(call)?,
    )?])
}

/// PyTorch writes an assignment to a slice this way, with indices that follow from shapes.
fn scatter_slices(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let data = call.input(0)?;
    let [slices, positions] = address(graph, data, call.input(1)?, 0)?;
    // A scatter takes no position that counts from the end.
    let positions = graph.as_bits(positions)?;
    let zero = graph.scalar(0, ElementType::I64)?;
    let size = graph.scalar_of(graph.shape(slices).swap_remove(0), ElementType::I64)?;
    let wrapped = graph.binary(Binary::Add, positions, size)?;
    let is_negative = graph.compare(Comparison::Less, positions, zero)?;
    let positions = graph.select(is_negative, wrapped, positions)?;
    let y = scatter(
        graph,
        [slices, positions, call.input(2)?],
        combination(call)?,
    )?;
    Ok(vec![graph.reshape(y, &graph.shape(data))?])
}

fn reverse_sequences(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let shape = graph.shape(x);
    let [batch, time] = [("batch_axis", 1), ("time_axis", 0)]
        .map(|(name, default)| axis_among(call.attributes.int_or(name, default)?, shape.len()));
    let (batch, time) = (batch?, time?);
    ensure!(
        batch != time,
        InvalidModel,
        "batch_axis and time_axis are the same"
    );

    // Looking the lengths up makes a fault of one that is out of range.
    let valid = graph.iota(&[&shape[time] + 1])?;
    let lookup = Op::Lookup {
        keys: graph.known(valid)?,
        strict: true,
    };
    let lengths = graph.as_bits(call.input(1)?)?;
    let lengths = graph.reshape(lengths, &[&shape[batch]])?;
    let lengths = graph.emit(lookup, &[lengths], ElementType::I64, graph.shape(lengths))?;
    let lengths = graph.along(lengths, batch, shape.len())?;

    let steps = graph.positions(&shape[time], time, shape.len())?;
    let last = graph.with_number(Binary::Sub, lengths, 1)?;
    let mirrored = graph.binary(Binary::Sub, last, steps)?;
    let is_reversed = graph.compare(Comparison::Less, steps, lengths)?;
    let sources = graph.select(is_reversed, mirrored, steps)?;
    let sources = graph.expand(sources, &shape)?;
    Ok(vec![take_along(graph, x, sources, time)?])
}

fn triangle(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let shape = graph.shape(x);
    let [.., rows, columns] = &shape[..] else {
        bail!(InvalidShape, "it takes matrices, not shape {shape:?}");
    };
    let diagonal = match call.optional(1) {
        Some(diagonal) => graph.as_scalar(diagonal)?,
        None => graph.scalar(0, ElementType::I64)?,
    };
    let diagonals = origins(graph, &shape![rows, columns], &shape![-1, 1])?;
    let kept = match call.attributes.flag("upper", true)? {
        true => graph.compare(Comparison::LessOrEqual, diagonal, diagonals)?,
        false => graph.compare(Comparison::LessOrEqual, diagonals, diagonal)?,
    };
    let zero = graph.scalar(0, graph.element_type(x))?;
    Ok(vec![graph.select(kept, x, zero)?])
}
