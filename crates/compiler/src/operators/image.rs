//! Operators that rearrange the pixels of an image.

use super::movement::pad_axis;
use super::prelude::*;
use super::shape::target_shape;

pub const OPERATORS: &[Operator] = &[
    Operator::new("CenterCropPad", 2, crop_or_pad).with(&["axes"]),
    Operator::new("DepthToSpace", 1, depth_to_space).with(&["blocksize mode"]),
    Operator::new("SpaceToDepth", 1, space_to_depth).with(&["blocksize mode"]),
];

/// The image's shape, the side of a block, and whether a channel's block is kept together.
fn blocks(graph: &Emitter, call: &Call) -> Result<([Length; 4], usize, bool)> {
    let side = length(call.attributes.required_int("blocksize")?, "blocksize")?;
    ensure!(
        (1..=1 << 10).contains(&side),
        InvalidModel,
        "blocksize cannot be {side}"
    );
    let by_channel = call
        .attributes
        .choice("mode", &[("DCR", false), ("CRD", true)])?;
    match graph.shape(call.input(0)?).try_into() {
        Ok(shape) => Ok((shape, side, by_channel)),
        Err(shape) => bail!(InvalidShape, "it takes 4 axes, not shape {shape:?}"),
    }
}

fn shuffle(
    graph: &mut Emitter,
    call: &Call,
    apart: [Length; 6],
    order: [usize; 6],
    shape: [Length; 4],
) -> Result<Vec<ValueId>> {
    let x = graph.reshape(call.input(0)?, &apart)?;
    let y = graph.transpose(x, &order)?;
    Ok(vec![graph.reshape(y, &shape)?])
}

fn depth_to_space(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let ([batch, depth, height, width], side, by_channel) = blocks(graph, call)?;
    let channels = depth.floor_div(side * side);
    let (apart, order) = match by_channel {
        true => (
            shape![&batch, &channels, side, side, &height, &width],
            [0, 1, 4, 2, 5, 3],
        ),
        false => (
            shape![&batch, side, side, &channels, &height, &width],
            [0, 3, 4, 1, 5, 2],
        ),
    };
    shuffle(
        graph,
        call,
        apart,
        order,
        [batch, channels, height * side, width * side],
    )
}

fn space_to_depth(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let ([batch, channels, height, width], side, by_channel) = blocks(graph, call)?;
    let (height, width) = (height.floor_div(side), width.floor_div(side));
    let order = match by_channel {
        true => [0, 1, 3, 5, 2, 4],
        false => [0, 3, 5, 1, 2, 4],
    };
    let apart = shape![&batch, &channels, &height, side, &width, side];
    shuffle(
        graph,
        call,
        apart,
        order,
        [batch, channels * side * side, height, width],
    )
}

fn crop_or_pad(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let mut y = call.input(0)?;
    let (shape, sizes) = (graph.shape(y), target_shape(graph, call.input(1)?)?);
    let axes = call.axes(graph, 2, shape.len())?;
    let axes = axes.unwrap_or_else(|| (0..shape.len()).collect());
    ensure!(
        axes.len() == sizes.len(),
        InvalidShape,
        "it has {} sizes for {} axes",
        sizes.len(),
        axes.len()
    );

    let zero = graph.scalar(0, graph.element_type(y))?;
    for (&axis, size) in axes.iter().zip(sizes) {
        let growth = size - &shape[axis];
        let before = match graph.at_most(0, &growth) {
            true => growth.floor_div(2),
            false => growth.ceil_div(2),
        };
        y = pad_axis(graph, y, axis, [&before, &(growth - &before)], None, zero)?;
    }
    Ok(vec![y])
}
