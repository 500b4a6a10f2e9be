//! Running totals along an axis.

use super::prelude::*;
use crate::ir::{Accumulation, Scan};

pub const OPERATORS: &[Operator] = &[
    Operator::new("CumProd", 2, |graph, call| {
        running(graph, call, Accumulation::Product)
    })
    .with(&["exclusive reverse"]),
    Operator::new("CumSum", 2, |graph, call| {
        running(graph, call, Accumulation::Sum)
    })
    .with(&["exclusive reverse"]),
    Operator::new("LogCumSumExp", 1, logarithmic).with(&["axis"]),
];

fn running(graph: &mut Emitter, call: &Call, accumulation: Accumulation) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let axis = axis_among(graph.number(call.input(1)?, "axis")?, graph.rank(x))?;
    let wide = match graph.element_type(x) {
        ElementType::U64 => graph.as_bits(x)?,
        _ => graph.widen(x)?,
    };
    scan(graph, call, wide, axis, accumulation)
}

fn logarithmic(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let wide = graph.widen_float(call.input(0)?)?;
    let axis = call.axis(0, graph.rank(wide))?;
    scan(graph, call, wide, axis, Accumulation::LogSumExp)
}

fn scan(
    graph: &mut Emitter,
    call: &Call,
    wide: ValueId,
    axis: usize,
    accumulation: Accumulation,
) -> Result<Vec<ValueId>> {
    let op = Op::Scan(Scan {
        accumulation,
        axis,
        reverse: call.attributes.flag("reverse", false)?,
        exclusive: call.attributes.flag("exclusive", false)?,
    });
    let y = graph.emit(op, &[wide], graph.element_type(wide), graph.shape(wide))?;
    Ok(vec![graph.cast(y, graph.element_type(call.input(0)?))?])
}
