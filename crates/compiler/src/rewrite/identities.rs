//! Nodes that change nothing, or undo each other.

use super::pattern::{Match, Pattern, Variable, either, node, number};
use super::rewriter::{Rewriter, Rule, rule};
use crate::error::Result;
use crate::ir::{Op, ValueId};

const X: Variable = Variable(0);
const Y: Variable = Variable(1);
const CONDITION: Variable = Variable(2);
const ONE: Variable = Variable(3);

pub fn rules() -> Vec<Rule> {
    let one = number(ONE).such_that(|graph, value| graph.float(value) == Some(1.0));
    let [no, yes] = [is_flag::<0>, is_flag::<1>].map(|test| Pattern::Any.such_that(test));
    let not = node!(Op::Select, CONDITION, no, yes);
    let unchanged = [X + 0.0, X - 0.0, X * &one, X / one];
    vec![
        rule(either(unchanged), |_, found, _| Ok(Some(found[X]))),
        rule(node!(Op::Cast, node!(Op::Cast, X)), undo_widening),
        rule(node!(Op::Select, not, X, Y), |graph, found, _| {
            graph.select(found[CONDITION], found[Y], found[X]).map(Some)
        }),
    ]
}

fn is_flag<const FLAG: u8>(graph: &Rewriter, value: ValueId) -> bool {
    let constant = graph.graph.constant(value);
    constant.is_some_and(|it| it.shape().is_empty() && it.bytes() == [FLAG])
}

/// A cast back from a type that holds every value.
fn undo_widening(graph: &mut Rewriter, found: Match, root: ValueId) -> Result<Option<ValueId>> {
    use microtome_convert::ElementType::{Bf16, Bool, F16, F32, F64, I32, I64};

    let between = graph.producer(root).map_or(root, |cast| cast.inputs[0]);
    let is_undone = match [found[X], between, root].map(|value| graph.element_type(value)) {
        [Bool, _, Bool] | [I32, I64, I32] | [F32, F64, F32] => true,
        [from @ (F16 | Bf16), F32 | F64, to] => from == to,
        _ => false,
    };
    Ok(is_undone.then_some(found[X]))
}
