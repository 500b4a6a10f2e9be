//! Lets a convolution pad its own input, where the model pads it with zeros beforehand.

use super::pattern::{Match, node};
use super::rewriter::{Rewriter, Rule, rule};
use crate::error::Result;
use crate::ir::{Op, ValueId, Window};

pub fn rules() -> Vec<Rule> {
    vec![rule(
        node!(Op::Convolution(_), node!(Op::Concat { .. })),
        absorb,
    )]
}

fn absorb(graph: &mut Rewriter, _: Match, root: ValueId) -> Result<Option<ValueId>> {
    let node = graph.producer(root).expect("it matched a node");
    let (mut op, padded) = (node.op.clone(), node.inputs[0]);
    let Op::Convolution(layer) = &mut op else {
        return Ok(None);
    };

    let mut input = padded;
    while let Some(inner) = unpad(graph, input, &mut layer.windows) {
        input = inner;
    }
    if input == padded {
        return Ok(None);
    }
    let (element_type, shape) = (graph.element_type(root), graph.shape(root));
    graph.emit(op, &[input], element_type, shape).map(Some)
}

/// If `value` is an image with zeros at the ends of one axis: that image, whose window takes the zeros.
fn unpad(graph: &Rewriter, value: ValueId, windows: &mut [Window]) -> Option<ValueId> {
    let node = graph.producer(value)?;
    let Op::Concat { axis } = node.op else {
        return None;
    };
    let window = windows.get_mut(axis.checked_sub(2)?)?;
    let image = node.inputs.iter().position(|&part| !is_zero(graph, part))?;
    let zeros = |parts: &[ValueId]| -> Option<usize> {
        let length = |&part| {
            graph.shape(part)[axis]
                .fixed()
                .filter(|_| is_zero(graph, part))
        };
        parts.iter().map(length).sum()
    };
    let before = window.pad_before + zeros(&node.inputs[..image])?;
    let after = window.pad_after + zeros(&node.inputs[image + 1..])?;

    // The kernels are made for windows that all touch the image.
    let reach = (window.kernel - 1) * window.dilation;
    if before.max(after) > reach {
        return None;
    }
    (window.pad_before, window.pad_after) = (before, after);
    Some(node.inputs[image])
}

/// Whether `value` is a constant of zeros, or a view of one.
fn is_zero(graph: &Rewriter, value: ValueId) -> bool {
    let source = match graph.producer(value) {
        Some(node) if matches!(node.op, Op::View(_)) => node.inputs[0],
        _ => value,
    };
    let constant = graph.graph.constant(source).and_then(|it| it.settle().ok());
    constant.is_some_and(|it| it.bytes().iter().all(|&byte| byte == 0))
}
