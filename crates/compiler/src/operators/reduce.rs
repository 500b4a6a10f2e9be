//! Reductions along axes.

use super::prelude::*;

const AXES: &[&str] = &["axes keepdims noop_with_empty_axes"];
const POSITION: &[&str] = &["axis keepdims select_last_index"];

pub const OPERATORS: &[Operator] = &[
    Operator::new("ArgMax", 1, |graph, call| {
        position(graph, call, Reduction::ArgMax)
    })
    .with(POSITION),
    Operator::new("ArgMin", 1, |graph, call| {
        position(graph, call, Reduction::ArgMin)
    })
    .with(POSITION),
    Operator::new("ReduceL1", 2, |graph, call| reduce(graph, call, l1_norm)).with(AXES),
    Operator::new("ReduceL2", 2, |graph, call| reduce(graph, call, l2_norm)).with(AXES),
    Operator::new("ReduceLogSum", 2, |graph, call| {
        reduce(graph, call, log_sum)
    })
    .with(AXES),
    Operator::new("ReduceLogSumExp", 2, |graph, call| {
        reduce(graph, call, log_sum_exp)
    })
    .with(AXES),
    Operator::new("ReduceMax", 2, |graph, call| {
        plain(graph, call, Reduction::Max)
    })
    .with(AXES),
    Operator::new("ReduceMean", 2, |graph, call| {
        plain(graph, call, Reduction::Mean)
    })
    .with(AXES),
    Operator::new("ReduceMin", 2, |graph, call| {
        plain(graph, call, Reduction::Min)
    })
    .with(AXES),
    Operator::new("ReduceProd", 2, |graph, call| {
        plain(graph, call, Reduction::Product)
    })
    .with(AXES),
    Operator::new("ReduceSum", 2, |graph, call| {
        plain(graph, call, Reduction::Sum)
    })
    .with(AXES),
    Operator::new("ReduceSumSquare", 2, |graph, call| {
        reduce(graph, call, sum_of_squares)
    })
    .with(AXES),
];

fn plain(graph: &mut Emitter, call: &Call, reduction: Reduction) -> Result<Vec<ValueId>> {
    reduce(graph, call, |graph, x, axes| {
        graph.reduce(reduction, x, axes)
    })
}

fn reduce(
    graph: &mut Emitter,
    call: &Call,
    combine: impl FnOnce(&mut Emitter, ValueId, &[usize]) -> Result<ValueId>,
) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let rank = graph.rank(x);
    let mut axes = call.axes(graph, 1, rank)?.unwrap_or_default();
    if axes.is_empty() && !call.attributes.flag("noop_with_empty_axes", false)? {
        axes = (0..rank).collect();
    }
    // The least and the greatest of no elements depend on their own type.
    let wide = if !graph.is_empty(x) {
        graph.widen(x)?
    } else {
        x
    };
    let y = combine(graph, wide, &axes)?;
    let y = graph.cast(y, graph.element_type(x))?;
    finish(graph, call, y, &axes)
}

/// Drops the reduced axes, unless the node keeps them.
fn finish(graph: &mut Emitter, call: &Call, y: ValueId, axes: &[usize]) -> Result<Vec<ValueId>> {
    let from = graph.shape(y);
    let kept = (0..from.len()).filter(|axis| !axes.contains(axis));
    if call.attributes.flag("keepdims", true)? {
        return Ok(vec![y]);
    }
    let shape: Vec<_> = kept.map(|axis| &from[axis]).collect();
    Ok(vec![graph.reshape(y, &shape)?])
}

pub fn l1_norm(graph: &mut Emitter, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    let sizes = graph.unary(Unary::Abs, x)?;
    graph.reduce(Reduction::Sum, sizes, axes)
}

pub fn sum_of_squares(graph: &mut Emitter, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    let squares = graph.binary(Binary::Mul, x, x)?;
    graph.reduce(Reduction::Sum, squares, axes)
}

pub fn l2_norm(graph: &mut Emitter, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    let x = as_float(graph, x)?;
    let sum = sum_of_squares(graph, x, axes)?;
    graph.unary(Unary::Sqrt, sum)
}

fn log_sum(graph: &mut Emitter, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    let x = as_float(graph, x)?;
    let sum = graph.reduce(Reduction::Sum, x, axes)?;
    graph.unary(Unary::Log, sum)
}

pub fn log_sum_exp(graph: &mut Emitter, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    let x = as_float(graph, x)?;
    let peak = graph.reduce(Reduction::Max, x, axes)?;
    // An infinite peak is left out, as subtracting it from itself would give NaN.
    let spread = graph.binary(Binary::Sub, peak, peak)?;
    let is_finite = graph.equals(spread, 0)?;
    let zero = graph.scalar(0, graph.element_type(x))?;
    let peak = graph.select(is_finite, peak, zero)?;

    let shifted = graph.binary(Binary::Sub, x, peak)?;
    let terms = graph.unary(Unary::Exp, shifted)?;
    let logarithm = log_sum(graph, terms, axes)?;
    graph.binary(Binary::Add, logarithm, peak)
}

pub fn as_float(graph: &mut Emitter, x: ValueId) -> Result<ValueId> {
    if graph.element_type(x).is_float() {
        Ok(x)
    } else {
        graph.cast(x, ElementType::F64)
    }
}

fn position(graph: &mut Emitter, call: &Call, reduction: Reduction) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let axis = call.axis(0, graph.rank(x))?;
    let y = if call.attributes.flag("select_last_index", false)? {
        let reversed = graph.reverse(x, axis)?;
        let from_end = graph.reduce(reduction, reversed, &[axis])?;
        let last = graph.scalar_of(&graph.shape(x)[axis] - 1, ElementType::I64)?;
        graph.binary(Binary::Sub, last, from_end)?
    } else {
        graph.reduce(reduction, x, &[axis])?
    };
    finish(graph, call, y, &[axis])
}
