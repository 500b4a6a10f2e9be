//! The functions of one float that are rare in models.

use super::prelude::*;
use crate::ir::Function::{self, *};

pub const OPERATORS: &[Operator] = &[
    Operator::new("Acos", 1, |graph, call| apply(graph, call, Acos)),
    Operator::new("Acosh", 1, |graph, call| apply(graph, call, Acosh)),
    Operator::new("Asin", 1, |graph, call| apply(graph, call, Asin)),
    Operator::new("Asinh", 1, |graph, call| apply(graph, call, Asinh)),
    Operator::new("Atan", 1, |graph, call| apply(graph, call, Atan)),
    Operator::new("Atanh", 1, |graph, call| apply(graph, call, Atanh)),
    Operator::new("Cosh", 1, |graph, call| apply(graph, call, Cosh)),
    Operator::new("Expm1", 1, |graph, call| apply(graph, call, Expm1)),
    Operator::new("Log1p", 1, |graph, call| apply(graph, call, Log1p)),
    Operator::new("Sinh", 1, |graph, call| apply(graph, call, Sinh)),
    Operator::new("Tan", 1, |graph, call| apply(graph, call, Tan)),
];

fn apply(graph: &mut Emitter, call: &Call, function: Function) -> Result<Vec<ValueId>> {
    let y = graph.on_floats(Op::Function(function), call.input(0)?)?;
    Ok(vec![y])
}
