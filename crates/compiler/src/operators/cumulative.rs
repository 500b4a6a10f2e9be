//! Running totals along an axis.

use super::prelude::*;
use super::reduce::log_sum_exp;

pub const OPERATORS: &[Operator] = &[
    Operator::new("CumProd", 2, |graph, call| {
        running(graph, call, Binary::Mul, 1.0)
    })
    .with(&["exclusive reverse"]),
    Operator::new("CumSum", 2, |graph, call| {
        running(graph, call, Binary::Add, 0.0)
    })
    .with(&["exclusive reverse"]),
    Operator::new("LogCumSumExp", 1, logarithmic).with(&["axis"]),
];

fn running(
    graph: &mut Emitter,
    call: &Call,
    function: Binary,
    neutral: f64,
) -> Result<Vec<ValueId>> {
    let rank = graph.rank(call.input(0)?);
    let axis = axis_among(graph.number(call.input(1)?, "axis")?, rank)?;
    accumulate(graph, call, axis, neutral, |graph, a, b| {
        graph.binary(function, a, b)
    })
}

fn logarithmic(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = graph.widen_float(call.input(0)?)?;
    let axis = call.axis(0, graph.rank(x))?;
    accumulate(graph, call, axis, f64::NEG_INFINITY, |graph, a, b| {
        let flat = [1, graph.fixed_elements(a)?];
        let rows = [graph.reshape(a, &flat)?, graph.reshape(b, &flat)?];
        let both = graph.concat(&rows, 0)?;
        let y = log_sum_exp(graph, both, &[0])?;
        graph.reshape(y, &graph.fixed_shape(a)?)
    })
}

fn accumulate(
    graph: &mut Emitter,
    call: &Call,
    axis: usize,
    neutral: f64,
    combine: impl Fn(&mut Emitter, ValueId, ValueId) -> Result<ValueId>,
) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let shape = graph.fixed_shape(x)?;
    let (size, reverse) = (shape[axis], call.attributes.flag("reverse", false)?);
    let shifted = |graph: &mut Emitter, x: ValueId, distance: usize| {
        let mut gap = shape.clone();
        gap[axis] = distance;
        let filler = graph.filled(neutral, graph.element_type(x), &gap)?;
        let rest = graph.narrow(x, axis, if reverse { distance } else { 0 }, size - distance)?;
        let parts = if reverse {
            [rest, filler]
        } else {
            [filler, rest]
        };
        graph.concat(&parts, axis)
    };

    let mut y = match graph.element_type(x).is_float() {
        true => graph.widen(x)?,
        false => x,
    };
    if call.attributes.flag("exclusive", false)? {
        y = shifted(graph, y, size.min(1))?;
    }
    // Each round doubles the number of elements that every total covers.
    let mut covered = 1;
    while covered < size {
        let earlier = shifted(graph, y, covered)?;
        y = combine(graph, y, earlier)?;
        covered *= 2;
    }
    Ok(vec![graph.cast(y, graph.element_type(x))?])
}
