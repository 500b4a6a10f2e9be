//! `x * cos + concat(-second_half, first_half) * sin`, without its copies.

use crate::emit::strides_of;
use crate::error::Result;
use crate::ir::{Length, MAX_RANK, Op, Unary, ValueId};
use crate::rewrite::pattern::{Match, Variable, node, unary};
use crate::rewrite::rewriter::{self, Rewriter, Rule};
use crate::rewrite::views::view_of;

const X: Variable = Variable(0);
const COSINES: Variable = Variable(1);
const SINES: Variable = Variable(2);
const FIRST: Variable = Variable(3);
const SECOND: Variable = Variable(4);
const SWAPPED: Variable = Variable(5);

pub fn rule() -> Rule {
    let half = |name| node!(Op::View(_), X).named(name);
    let swapped = node!(
        Op::Concat { .. },
        unary(Unary::Neg, half(SECOND)),
        half(FIRST)
    );
    rewriter::rule(X * COSINES + swapped.named(SWAPPED) * SINES, rotate)
}

fn rotate(graph: &mut Rewriter, found: Match, root: ValueId) -> Result<Option<ValueId>> {
    let shape = graph.shape(found[X]);
    let Some((depth, leading)) = shape.split_last() else {
        return Ok(None);
    };
    let half = depth.floor_div(2);
    let is_half = |variable, offset: &Length| {
        view_of(graph, found[variable]).is_some_and(|(own, view)| {
            own.split_last() == Some((&half, leading))
                && (view.offset == *offset && view.strides == strides_of(&shape))
        })
    };
    let is_whole = |variable| graph.shape(found[variable]).last() == Some(depth);
    let fits = shape.len() < MAX_RANK
        && graph.element_type(root).is_float()
        && &half * 2 == *depth
        && (is_half(FIRST, &0.into()) && is_half(SECOND, &half))
        && [root, found[SWAPPED]].map(|it| graph.shape(it)) == [&shape[..]; 2]
        && [COSINES, SINES].into_iter().all(is_whole);
    if !fits {
        return Ok(None);
    }

    let [pairs, cosines, sines] = [X, COSINES, SINES].map(|variable| {
        let mut shape = graph.shape(found[variable]);
        shape.splice(shape.len() - 1.., [2.into(), half.clone()]);
        graph.reshape(found[variable], &shape)
    });
    let turned = graph.turn_pairs(pairs?, [cosines?, sines?], leading.len())?;
    Ok(Some(turned))
}
