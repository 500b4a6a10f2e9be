//! Operators that find the best elements along an axis.

use super::indexing::take_along;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    Operator::new("Hardmax", 1, hardmax).with(&["axis"]),
    // An unsorted result may have any order, so the sorted one serves.
    Operator::new("TopK", 2, top).with(&["axis k largest sorted"]),
];

fn hardmax(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let shape = graph.shape(x);
    // Before opset 13 a line runs through all the axes from `axis` on.
    let flattens = call.opset < 13;
    let axis = call.axis(if flattens { 1 } else { -1 }, shape.len())?;
    let end = if flattens { shape.len() } else { axis + 1 };
    let lengths = [&shape[..axis], &shape[axis..end], &shape[end..]];
    let lengths = lengths.map(|part| part.iter().product::<Length>());
    let lines = graph.reshape(x, &lengths)?;

    let best = graph.reduce(Reduction::ArgMax, lines, &[1])?;
    let positions = graph.positions(&lengths[1], 1, lengths.len())?;
    let mask = graph.compare(Comparison::Equal, best, positions)?;
    let y = graph.cast(mask, graph.element_type(x))?;
    Ok(vec![graph.reshape(y, &shape)?])
}

fn top(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let mut shape = graph.shape(x);
    let axis = call.axis(-1, shape.len())?;
    let count = match call.optional(1) {
        Some(count) => graph.one_length(count, "k")?,
        None => call.attributes.required_int("k")?.into(),
    };
    let count = graph.extent(count, "k")?;
    ensure!(
        graph.at_most(&count, &shape[axis]),
        InvalidShape,
        "it cannot pick {count} of {} elements",
        shape[axis]
    );

    shape[axis] = count;
    let largest = call.attributes.flag("largest", true)?;
    let keys = graph.ordered(x)?;
    let indices = graph.emit(Op::TopK { axis, largest }, &[keys], ElementType::I64, shape)?;
    Ok(vec![take_along(graph, x, indices, axis)?, indices])
}
