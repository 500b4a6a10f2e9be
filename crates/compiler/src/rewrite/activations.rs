//! GELU, as exporters spell it before opset 20. Other activations need no rule: their maps fuse.

use std::f32::consts::{FRAC_2_PI, SQRT_2};

use super::pattern::{Variable, binary, either, unary};
use super::rewriter::{Rule, rule};
use crate::ir::Binary;
use crate::ir::Unary::{Erf, Gelu, Neg, Tanh};

const X: Variable = Variable(0);

pub fn rules() -> Vec<Rule> {
    let cubic = either([
        (X + X * X * X * 0.044715) * FRAC_2_PI.sqrt(),
        X * (X * X * 0.044715 + 1.0) * FRAC_2_PI.sqrt(),
    ]);
    // Keras writes the complementary error function.
    let reflected = either([unary(Neg, X) / SQRT_2, X / -SQRT_2]);
    let gate = either([
        unary(Erf, X / SQRT_2) + 1.0,
        binary(Binary::Sub, 1.0, unary(Erf, reflected)),
    ]);
    vec![
        rule(X * 0.5 * gate, |graph, found, _| {
            graph.unary(Gelu, found[X]).map(Some)
        }),
        rule(X * 0.5 * (unary(Tanh, cubic) + 1.0), |graph, found, _| {
            graph.gelu_by_tanh(found[X]).map(Some)
        }),
    ]
}
