//! `x * (1 + erf(x / sqrt(2))) / 2`, as exporters spell it before opset 20.

use std::f32::consts::FRAC_1_SQRT_2;

use microtome_compiler::ir::{Binary, Node, Unary, ValueId};

use super::elementwise;
use crate::lower::Lowering;

/// Claims it, given its error function.
pub(super) fn claim<'a>(lowering: &mut Lowering<'a>, erf: &'a Node) -> Option<()> {
    let shrink = lowering.sole_source(erf.inputs[0])?;
    let (x, factor) = lowering.scaling(shrink)?;
    let (add, one) = lowering.followed_by(erf.output, Binary::Add)?;
    if (factor - FRAC_1_SQRT_2).abs() > 1e-6 || lowering.number(one) != Some(1.0) {
        return None;
    }

    // The halving may come first, between or last.
    let halves = |node: &Node, value: ValueId| lowering.scaling(node) == Some((value, 0.5));
    let after = lowering.sole_reader(add.output)?;
    let [first, last] = match lowering.followed_by(add.output, Binary::Mul) {
        _ if halves(after, add.output) => {
            let product = lowering.followed_by(after.output, Binary::Mul);
            [after, product.filter(|&(_, other)| other == x)?.0]
        }
        Some((product, other)) if other == x => {
            let half = lowering.sole_reader(product.output);
            [product, half.filter(|half| halves(half, product.output))?]
        }
        Some((product, other)) => [
            lowering.sole_source(other).filter(|half| halves(half, x))?,
            product,
        ],
        None => return None,
    };

    let nodes = vec![shrink, erf, add, first, last];
    if nodes
        .iter()
        .any(|node| lowering.shape(node.output) != lowering.shape(x))
    {
        return None;
    }
    lowering.claim(nodes, move |lowering| {
        elementwise::activate(lowering, (x, last.output), Unary::Gelu);
        Ok(())
    });
    Some(())
}
