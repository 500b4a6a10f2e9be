//! Layers that work on an image's patches as the columns of a matrix. A convolution whose weights
//! are computed from data takes this form.

use super::indexing::scatter;
use super::movement::pad_axis;
use super::prelude::*;
use super::shape::target_shape;
use super::window;
use crate::ir::Window;

pub const OPERATORS: &[Operator] = &[
    Operator::new("Col2Im", 3, columns_to_image).with(&["dilations pads strides"]),
    Operator::new("DeformConv", 5, deformable)
        .with(&["dilations group kernel_shape offset_group pads strides"]),
];

/// What each tap of `windows` reads at each of their `positions`, as `[B, C, taps.., positions..]`.
/// `x` has had its padding.
fn patches(
    graph: &mut Emitter,
    x: ValueId,
    windows: &[Window],
    positions: &[Length],
) -> Result<ValueId> {
    let own = graph.shape(x);
    let own_strides = strides_of(&own);
    let (mut shape, mut strides) = (own[..2].to_vec(), own_strides[..2].to_vec());
    let axes = || windows.iter().zip(&own_strides[2..]);
    shape.extend(windows.iter().map(|window| window.kernel.into()));
    shape.extend_from_slice(positions);
    strides.extend(axes().map(|(window, stride)| stride * window.dilation));
    strides.extend(axes().map(|(window, stride)| stride * window.stride));
    graph.view(x, 0, &shape, &strides)
}

/// `weights [M, C / groups, taps..]` times `patches` of `[batch, C, taps.., positions..]` elements.
fn filter(
    graph: &mut Emitter,
    weights: ValueId,
    patches: ValueId,
    groups: usize,
    result: &[Length],
) -> Result<ValueId> {
    let [_, filters, depth] = graph.around(weights, 0);
    let count: Length = result[2..].iter().product();
    let rows = graph.reshape(weights, &shape![groups, filters.floor_div(groups), &depth])?;
    let columns = graph.reshape(patches, &shape![&result[0], groups, depth, count])?;
    let y = super::matmul::matmul(graph, rows, columns)?;
    graph.reshape(y, result)
}

/// `x` with zeros before and after an axis. A negative number of them crops it.
fn pad_with_zeros(
    graph: &mut Emitter,
    x: ValueId,
    axis: usize,
    ends: [Length; 2],
) -> Result<ValueId> {
    let zero = graph.scalar(0, graph.element_type(x))?;
    pad_axis(graph, x, axis, ends.each_ref(), None, zero)
}

/// A convolution whose output has the shape `result`.
pub fn convolve(
    graph: &mut Emitter,
    [mut x, weights]: [ValueId; 2],
    windows: &[Window],
    groups: usize,
    result: &[Length],
) -> Result<ValueId> {
    for (axis, window) in (2..).zip(windows) {
        x = pad_with_zeros(graph, x, axis, shape![window.pad_before, window.pad_after])?;
    }
    let patches = patches(graph, x, windows, &result[2..])?;
    filter(graph, weights, patches, groups, result)
}

/// A transposed convolution is a plain one, by mirrored weights, of an input with zeros between its elements.
pub fn convolve_transposed(
    graph: &mut Emitter,
    [mut x, mut weights]: [ValueId; 2],
    windows: &[Window],
    groups: usize,
    result: &[Length],
) -> Result<ValueId> {
    let mut plain = Vec::new();
    for (axis, window) in (2..).zip(windows) {
        let (mut shape, [outer, size, inner]) = (graph.shape(x), graph.around(x, axis));
        shape[axis] = &size * window.stride;
        x = graph.reshape(x, &shape![outer, size, 1, inner])?;
        x = pad_with_zeros(graph, x, 2, shape![0, window.stride - 1])?;
        x = graph.reshape(x, &shape)?;
        let reach = Length::from(window::extent(window) - 1);
        let after = &result[axis] + window.pad_before - &shape[axis];
        x = pad_with_zeros(graph, x, axis, [reach - window.pad_before, after])?;
        weights = graph.reverse(weights, axis)?;
        plain.push(Window {
            stride: 1,
            pad_before: 0,
            pad_after: 0,
            ..*window
        });
    }
    let mut shape = graph.shape(weights);
    let ([channels, filters, taps], each) = (graph.around(weights, 1), shape[0].floor_div(groups));
    (shape[0], shape[1]) = (&filters * groups, channels.floor_div(groups));
    weights = graph.reshape(weights, &shape![groups, each, filters, taps])?;
    weights = graph.transpose(weights, &[0, 2, 1, 3])?;
    weights = graph.reshape(weights, &shape)?;
    convolve(graph, [x, weights], &plain, groups, result)
}

fn columns_to_image(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, image) = (call.input(0)?, target_shape(graph, call.input(1)?)?);
    let kernel = graph.integers(call.input(2)?, "block_shape")?.into_iter();
    let kernel = kernel
        .map(|taps| length(taps, "block_shape"))
        .collect::<Result<Vec<_>>>()?;
    ensure!(
        graph.rank(x) == 3
            && kernel.len() == image.len()
            && kernel
                .iter()
                .all(|taps| (1..=window::LARGEST).contains(taps)),
        InvalidShape,
        "blocks of {kernel:?} from columns of {:?} do not make an image of {image:?}",
        graph.shape(x)
    );
    let (windows, positions) = window::slide(graph, call, &kernel, &image)?;
    let mut padded = shape![1, 1].to_vec();
    padded.extend(
        image
            .iter()
            .zip(&windows)
            .map(|(length, it)| length + it.pad_before + it.pad_after),
    );
    let pixels = graph.iota(&padded)?;
    let places = patches(graph, pixels, &windows, &positions)?;
    let places = graph.flatten(places)?;

    // Each pixel is a row, to which the planes of all images are added at once.
    let (batch, count) = (graph.shape(x).swap_remove(0), graph.elements(places));
    let [_, _, columns] = graph.around(x, 1);
    ensure!(
        graph.same(&columns, positions.iter().product::<Length>()),
        InvalidShape,
        "it has {columns} blocks for {positions:?} positions"
    );
    let channels = graph.shape(x)[1].floor_div(kernel.iter().product::<usize>());
    let planes = &batch * &channels;
    let updates = graph.reshape(x, &[&planes, &count])?;
    let updates = graph.transpose(updates, &[1, 0])?;
    let zeros = graph.zeros(graph.element_type(x), &[graph.elements(pixels), planes])?;
    let sums = scatter(graph, [zeros, places, updates], Some(Binary::Add))?;
    let sums = graph.transpose(sums, &[1, 0])?;
    (padded[0], padded[1]) = (batch, channels);
    let mut y = graph.reshape(sums, &padded)?;
    for (axis, (window, length)) in (2..).zip(windows.iter().zip(image)) {
        y = graph.narrow(y, axis, window.pad_before, length)?;
    }
    Ok(vec![y])
}

/// Each tap reads between the pixels, at its usual place plus an offset.
fn deformable(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, weights, offsets) = (call.input(0)?, call.input(1)?, call.input(2)?);
    let (lengths, input) = (window::spatial_shape(graph, x)?, graph.shape(x));
    let groups = super::convolution::groups(graph, call, x, weights)?;
    let kernel = graph.fixed_shape(weights)?.split_off(2);
    let (windows, positions) = window::slide(graph, call, &kernel, &lengths)?;
    let sets = length(call.attributes.int_or("offset_group", 1)?, "offset_group")?.max(1);
    let (images, channels) = (&input[0] * sets, input[1].floor_div(sets));
    let (axes, taps, count) = (
        lengths.len(),
        kernel.iter().product::<usize>(),
        positions.iter().product::<Length>(),
    );

    let real = graph.element_type(offsets);
    let offsets = graph.reshape(offsets, &shape![&images, taps, axes, &count])?;
    let (spread, rank) = (
        [&shape![&images], &to_shape(&kernel)[..], &positions].concat(),
        1 + 2 * axes,
    );
    let mut coordinates = Vec::new();
    // A grid lists the last axis first.
    for (axis, window) in windows.iter().enumerate().rev() {
        let moved = graph.narrow(offsets, 2, axis, 1)?;
        let mut place = graph.reshape(moved, &spread)?;
        for (along, distance) in [
            (1 + axis, window.dilation),
            (1 + axes + axis, window.stride),
        ] {
            let steps = graph.positions(&spread[along], along, rank)?;
            let steps = graph.cast(steps, real)?;
            let steps = graph.with_number(Binary::Mul, steps, distance as f64)?;
            place = graph.binary(Binary::Add, place, steps)?;
        }
        place = graph.with_number(Binary::Add, place, 0.5 - window.pad_before as f64)?;
        let size = graph.scalar_of(lengths[axis].clone(), real)?;
        place = graph.binary(Binary::Div, place, size)?;
        place = graph.with_number(Binary::Mul, place, 2)?;
        place = graph.with_number(Binary::Sub, place, 1)?;
        coordinates.push(graph.reshape(
            place,
            &[&shape![&images, &count * taps], &vec![1.into(); axes][..]].concat(),
        )?);
    }
    let grid = graph.concat(&coordinates, 1 + axes)?;
    let planes = graph.reshape(x, &[&shape![&images, &channels], &lengths[..]].concat())?;
    let samples = Standard::new(call, "GridSample").emit(graph, [planes, grid])?;
    let mut samples = graph.reshape(samples, &shape![&images, channels, &count * taps])?;
    if let Some(mask) = call.optional(4) {
        let mask = graph.reshape(mask, &shape![images, 1, count * taps])?;
        samples = graph.binary(Binary::Mul, samples, mask)?;
    }
    let result = [&shape![&input[0], &graph.shape(weights)[0]], &positions[..]].concat();
    let y = filter(graph, weights, samples, groups, &result)?;
    super::convolution::finish(graph, y, call.optional(3), graph.element_type(x))
}
