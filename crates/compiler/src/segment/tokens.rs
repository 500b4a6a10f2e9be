//! Finds the nodes that treat each token alone.
//!
//! The *tokens* of a tensor are the entries of its leading axes, up to the last whose length is open.
//! So `[batch, length, 384]` has `batch * length` tokens of 384 numbers, and a fixed shape has one.

use std::sync::Arc;

use crate::ir::{Graph, Length, Node, Op, Strides, TensorType};

/// How many leading axes count the tokens.
fn leading(shape: &[Length]) -> usize {
    let last_open = shape.iter().rposition(|length| length.number().is_none());
    last_open.map_or(0, |axis| axis + 1)
}

/// The positions of the open axes, unless heads or the like lie between them.
fn open_axes(shape: &[Length]) -> Option<Vec<usize>> {
    let axes = (0..leading(shape)).filter(|&axis| !shape[axis].is(1));
    axes.map(|axis| shape[axis].number().is_none().then_some(axis))
        .collect()
}

fn count(shape: &[Length]) -> Length {
    shape[..leading(shape)].iter().product()
}

/// The type of one token of a tensor.
pub fn one_token(whole: &TensorType<Length>) -> TensorType<Length> {
    let mut token = whole.clone();
    token.shape[..leading(&whole.shape)].fill(1.into());
    token
}

/// The op that does to one token what `op` does to each, given the shape of its output.
pub fn for_one_token(op: &Op, shape: &[Length]) -> Op {
    let Op::View(view) = op else {
        return op.clone();
    };
    let mut view = Strides::clone(view);
    for (axis, stride) in view.strides.iter_mut().enumerate() {
        if axis < leading(shape) || shape[axis].is(1) {
            *stride = 0.into();
        }
    }
    Op::View(Arc::new(view))
}

/// How many tokens `node` writes, if each follows from the same token of its inputs and from constants.
pub fn of(graph: &Graph<Length>, node: &Node) -> Option<Length> {
    let shape_of = |value| &graph.tensor_type(value).shape[..];
    let shape = shape_of(node.output);
    let (axes, tokens) = (open_axes(shape)?, count(shape));
    let ranks = Vec::from_iter(node.inputs.iter().map(|&input| shape_of(input).len()));

    for (index, &input) in node.inputs.iter().enumerate() {
        if graph.constant(input).is_some() {
            continue;
        }
        let own = shape_of(input);
        let own_axes = open_axes(own).filter(|_| count(own) == tokens)?;
        let keeps_tokens = match &node.op {
            Op::Reshape => true,
            Op::View(view) => stays_within_tokens(view, own, shape),
            op => {
                let carried = |&axis: &usize| {
                    (op.independent_axis(axis, shape.len(), index, &ranks))
                        .filter(|&from| own.get(from) == Some(&shape[axis]))
                };
                axes.iter().map(carried).eq(own_axes.into_iter().map(Some))
            }
        };
        keeps_tokens.then_some(())?;
    }
    Some(tokens)
}

/// Whether a view takes the tokens in order, and the same elements from each.
fn stays_within_tokens(view: &Strides, from: &[Length], to: &[Length]) -> bool {
    let width: Length = from[leading(from)..].iter().product();
    let (mut first, mut last) = (view.offset.clone(), view.offset.clone());
    for (axis, (length, stride)) in to.iter().zip(&view.strides).enumerate() {
        match (axis < leading(to), stride.number()) {
            _ if length.is(1) => {}
            (true, _) if *stride == &width * count(&to[axis + 1..]) => {}
            (false, Some(..0)) => first = first + stride * (length - 1),
            (false, Some(_)) => last = last + stride * (length - 1),
            _ => return false,
        }
    }
    first.fixed().is_some() && (width - last).number().is_some_and(|rest| rest > 0)
}
