//! A view of a view is one view.

use super::pattern::{Match, Variable, node, reshaped};
use super::rewriter::{Rewriter, Rule, rule};
use crate::emit::strides_of;
use crate::error::Result;
use crate::ir::{Length, Op, Strides, ValueId};

const X: Variable = Variable(0);
const BETWEEN: Variable = Variable(1);

pub fn rules() -> Vec<Rule> {
    let inner = reshaped(node!(Op::View(_), X)).named(BETWEEN);
    vec![rule(node!(Op::View(_), inner), compose)]
}

/// The shape and the strides of a value that a view writes.
pub fn view_of(graph: &Rewriter, value: ValueId) -> Option<(Vec<Length>, Strides)> {
    let node = graph.writer(value)?;
    let Op::View(view) = &node.op else {
        return None;
    };
    Some((graph.shape(node.output), Strides::clone(view)))
}

fn compose(graph: &mut Rewriter, found: Match, root: ValueId) -> Result<Option<ValueId>> {
    let composed = || {
        let (written, inner) = view_of(graph, found[BETWEEN])?;
        let between = graph.shape(found[BETWEEN]);
        let strides = split_axes(&written, &inner.strides, &between)?;
        let (shape, outer) = view_of(graph, root)?;
        let view = follow(&outer, &shape, &between, &strides)?;
        Some((inner.offset + view.offset, shape, view.strides))
    };
    let Some((offset, shape, strides)) = composed() else {
        return Ok(None);
    };
    graph.view(found[X], offset, &shape, &strides).map(Some)
}

/// The strides of a view of `shape` under the shape `finer`, if that only splits its axes.
fn split_axes(shape: &[Length], strides: &[Length], finer: &[Length]) -> Option<Vec<Length>> {
    let mut axes = shape.iter().zip(strides).rev();
    let (mut left, mut stride) = (Length::from(1), Length::from(0));
    let mut result = vec![Length::from(0); finer.len()];
    for (own, length) in result.iter_mut().zip(finer).rev() {
        if length.is(1) {
            continue;
        }
        while left.is(1) {
            (left, stride) = axes.next().map(|(a, b)| (a.clone(), b.clone()))?;
        }
        left = left.exact_div(length)?;
        *own = stride.clone();
        stride = stride * length;
    }
    Some(result)
}

/// `view`, which has `shape`, over a tensor of shape `source` that lies at `strides` and is not dense.
///
/// It may reorder and repeat the source's axes, and take a part of one.
fn follow(
    view: &Strides,
    shape: &[Length],
    source: &[Length],
    strides: &[Length],
) -> Option<Strides> {
    let dense = strides_of(source);
    let mut taken = vec![Length::from(1); source.len()];
    let mut follow_axis = |(length, stride): (&Length, &Length)| {
        if length.is(1) || stride.is(0) {
            return Some(0.into());
        }
        let is_it = |&axis: &usize| dense[axis] == *stride && !source[axis].is(1);
        let axis = (0..source.len()).find(is_it)?;
        let earlier = std::mem::replace(&mut taken[axis], length.clone());
        // A view that has been bound may have merged this axis with the next.
        let wraps = (length - &source[axis]).is_at_least(1);
        (earlier.is(1) && !wraps).then(|| strides[axis].clone())
    };
    let axes = shape.iter().zip(&view.strides);
    let new_strides = axes.map(&mut follow_axis).collect::<Option<_>>()?;

    let cut = Vec::from_iter((0..source.len()).filter(|&axis| taken[axis] != source[axis]));
    let offset = match cut[..] {
        _ if view.offset.is(0) => 0.into(),
        [axis] => view.offset.exact_div(&dense[axis])? * &strides[axis],
        _ => return None,
    };
    Some(Strides {
        offset,
        strides: new_strides,
    })
}
