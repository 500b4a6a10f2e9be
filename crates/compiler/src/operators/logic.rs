//! Comparisons and truth values.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    Operator::new("And", 2, and),
    Operator::new("Equal", 2, |graph, call| {
        compare(graph, call, Comparison::Equal, [0, 1])
    }),
    Operator::new("Greater", 2, |graph, call| {
        compare(graph, call, Comparison::Less, [1, 0])
    }),
    Operator::new("GreaterOrEqual", 2, |graph, call| {
        compare(graph, call, Comparison::LessOrEqual, [1, 0])
    }),
    Operator::new("IsInf", 1, is_infinite).with(&["detect_negative detect_positive"]),
    Operator::new("IsNaN", 1, is_nan),
    Operator::new("Less", 2, |graph, call| {
        compare(graph, call, Comparison::Less, [0, 1])
    }),
    Operator::new("LessOrEqual", 2, |graph, call| {
        compare(graph, call, Comparison::LessOrEqual, [0, 1])
    }),
    Operator::new("Not", 1, not).ageless(),
    Operator::new("Or", 2, or),
    Operator::new("Where", 3, select),
    Operator::new("Xor", 2, exclusive_or),
];

fn compare(
    graph: &mut Emitter,
    call: &Call,
    test: Comparison,
    [left, right]: [usize; 2],
) -> Result<Vec<ValueId>> {
    Ok(vec![graph.compare(
        test,
        call.input(left)?,
        call.input(right)?,
    )?])
}

fn select(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    Ok(vec![graph.select(
        call.input(0)?,
        call.input(1)?,
        call.input(2)?,
    )?])
}

fn negation(graph: &mut Emitter, x: ValueId) -> Result<ValueId> {
    let (no, yes) = (
        graph.scalar(0, ElementType::Bool)?,
        graph.scalar(1, ElementType::Bool)?,
    );
    graph.select(x, no, yes)
}

fn not(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    Ok(vec![negation(graph, call.input(0)?)?])
}

fn and(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (a, b) = (call.input(0)?, call.input(1)?);
    Ok(vec![graph.select(a, b, a)?])
}

fn or(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (a, b) = (call.input(0)?, call.input(1)?);
    Ok(vec![graph.select(a, a, b)?])
}

fn exclusive_or(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (a, b) = (call.input(0)?, call.input(1)?);
    let flipped = negation(graph, b)?;
    Ok(vec![graph.select(a, flipped, b)?])
}

fn is_nan(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let is_number = graph.compare(Comparison::Equal, x, x)?;
    Ok(vec![negation(graph, is_number)?])
}

fn is_infinite(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = graph.widen_float(call.input(0)?)?;
    let negative = call.attributes.flag("detect_negative", true)?;
    let (tested, sought) = match (negative, call.attributes.flag("detect_positive", true)?) {
        (true, true) => (graph.unary(Unary::Abs, x)?, f64::INFINITY),
        (false, true) => (x, f64::INFINITY),
        (true, false) => (x, f64::NEG_INFINITY),
        (false, false) => (x, f64::NAN),
    };
    Ok(vec![graph.equals(tested, sought)?])
}
