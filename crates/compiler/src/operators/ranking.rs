//! Operators that find the best elements along an axis.

use super::indexing::take_along;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    Operator::new("Hardmax", 1, hardmax).with(&["axis"]),
    // An unsorted result may have any order, so the sorted one serves.
    Operator::new("TopK", 2, top).with(&["axis k largest sorted"]),
];

/// Each pick is a pass over the axis, and several nodes of the graph.
const MAX_PICKS: usize = 1024;

/// The position of the first greatest element of each line along `axis`, and a mask of those elements.
fn first_greatest(graph: &mut Emitter, x: ValueId, axis: usize) -> Result<[ValueId; 2]> {
    let best = graph.reduce(Reduction::ArgMax, x, &[axis])?;
    let positions = graph.positions(graph.fixed_shape(x)?[axis], axis, graph.rank(x))?;
    Ok([best, graph.compare(Comparison::Equal, best, positions)?])
}

fn hardmax(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let shape = graph.fixed_shape(x)?;
    // Before opset 13 a line runs through all the axes from `axis` on.
    let flattens = call.opset < 13;
    let axis = call.axis(if flattens { 1 } else { -1 }, shape.len())?;
    let end = if flattens { shape.len() } else { axis + 1 };
    let lengths = [&shape[..axis], &shape[axis..end], &shape[end..]];
    let lines = graph.reshape(x, &lengths.map(|part| part.iter().product::<usize>()))?;

    let [_, mask] = first_greatest(graph, lines, 1)?;
    let y = graph.cast(mask, graph.element_type(x))?;
    Ok(vec![graph.reshape(y, &shape)?])
}

fn top(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let mut shape = graph.fixed_shape(x)?;
    let axis = call.axis(-1, shape.len())?;
    let count = match call.optional(1) {
        Some(count) => graph.number(count, "k")?,
        None => call.attributes.required_int("k")?,
    };
    let (count, size) = (length(count, "k")?, shape[axis]);
    ensure!(
        count <= size,
        InvalidShape,
        "it cannot pick {count} of {size} elements"
    );
    ensure!(
        count <= MAX_PICKS,
        Unsupported,
        "k is {count}, and at most {MAX_PICKS} is supported"
    );
    let (reduction, worst) = match call.attributes.flag("largest", true)? {
        true => (Reduction::Max, f64::NEG_INFINITY),
        false => (Reduction::Min, f64::INFINITY),
    };

    let mut keys = graph.ordered(x)?;
    let element_type = graph.element_type(keys);
    if element_type.is_float() {
        let is_number = graph.compare(Comparison::Equal, keys, keys)?;
        let infinity = graph.scalar(f64::INFINITY, element_type)?;
        keys = graph.select(is_number, keys, infinity)?;
    }
    let worst = graph.scalar(worst, element_type)?;

    // A picked element takes the worst key. Others may have that key too, so it is also marked.
    let picked = graph.scalar(0, ElementType::F32)?;
    let mut unpicked = graph.scalar(1, ElementType::F32)?;
    shape[axis] = 0;
    let mut picks = vec![graph.zeros(ElementType::I64, &shape)?];
    for _ in 0..count {
        let best = graph.reduce(reduction, keys, &[axis])?;
        let is_best = graph.compare(Comparison::Equal, keys, best)?;
        let candidates = graph.select(is_best, unpicked, picked)?;
        let [pick, mask] = first_greatest(graph, candidates, axis)?;
        keys = graph.select(mask, worst, keys)?;
        unpicked = graph.select(mask, picked, unpicked)?;
        picks.push(pick);
    }

    let indices = graph.concat(&picks, axis)?;
    Ok(vec![take_along(graph, x, indices, axis)?, indices])
}
