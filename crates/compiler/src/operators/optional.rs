//! Optional tensors within a model. One that is present is just its tensor.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    Operator::new("Optional", 1, element).on_stored_types(),
    Operator::new("OptionalGetElement", 1, element).on_stored_types(),
    Operator::new("OptionalHasElement", 1, |graph, call| {
        let is_present = u8::from(call.optional(0).is_some());
        Ok(vec![graph.scalar(is_present, ElementType::Bool)?])
    }),
];

fn element(_: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    Ok(vec![call.input(0)?])
}
