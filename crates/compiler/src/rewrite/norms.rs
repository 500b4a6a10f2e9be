//! Layer and RMS norms that a file spells out. A group or instance norm is a layer norm over
//! several axes.

use super::pattern::{Match, Pattern, Variable, binary, either, node, number, reshaped, unary};
use super::rewriter::{Rewriter, Rule, rule};
use crate::error::Result;
use crate::ir::{Binary, Length, Op, Reduction, Unary, ValueId};

const X: Variable = Variable(0);
const EPSILON: Variable = Variable(1);
const GAIN: Variable = Variable(2);
const SHIFT: Variable = Variable(3);
const CENTRED: Variable = Variable(4);
const MEAN: Variable = Variable(5);
const MEAN_SQUARE: Variable = Variable(6);
const SECOND_MEAN: Variable = Variable(7);

pub fn rules() -> Vec<Rule> {
    let centred = (X - mean(X, MEAN)).named(CENTRED);
    let by_moments = |x: Variable| {
        let difference = mean(x * x, MEAN_SQUARE) - mean(x, SECOND_MEAN) * SECOND_MEAN;
        either([binary(Binary::Max, &difference, 0.0), difference])
    };
    let variance = either([
        mean(&centred * CENTRED, MEAN_SQUARE),
        by_moments(X),
        by_moments(CENTRED),
    ]);

    let mut rules = Vec::new();
    for (x, spread) in [(centred, &variance), (X.into(), &mean(X * X, MEAN_SQUARE))] {
        let padded = spread + number(EPSILON);
        let deviation = unary(Unary::Sqrt, &padded);
        let plain = [&x / &deviation, &x * binary(Binary::Pow, padded, -0.5)];
        rules.push(rule(either(plain), normalize));
        rules.push(rule(x / deviation * GAIN, normalize));
    }

    // TensorFlow folds the mean into the shift.
    let deviation = unary(Unary::Sqrt, variance + number(EPSILON));
    let folded = X / &deviation * GAIN + (SHIFT - mean(X, MEAN) / deviation * GAIN);
    rules.push(rule(folded, normalize));
    rules
}

/// The mean over the last axes of `x`, which then has the name `result`.
fn mean(x: impl Into<Pattern>, result: Variable) -> Pattern {
    let reduction = node!(
        Op::Reduce {
            reduction: Reduction::Mean,
            axis: 1
        },
        reshaped(x)
    );
    let is_of_lines = |graph: &Rewriter, value| matches!(&graph.graph.tensor_type(value).shape[..], [_, _, inner] if inner.is(1));
    reshaped(reduction.such_that(is_of_lines)).named(result)
}

fn normalize(graph: &mut Rewriter, found: Match, _: ValueId) -> Result<Option<ValueId>> {
    // Every mean must broadcast back over the lines that it was taken of.
    let [shape, means] = [X, MEAN_SQUARE].map(|variable| graph.shape(found[variable]));
    let axis = shape.iter().zip(&means).take_while(|(a, b)| a == b).count();
    let is_alike = |&mean: &Variable| found.get(mean).is_none_or(|it| graph.shape(it) == means);
    let fits = shape.len() == means.len()
        && axis < shape.len()
        && means[axis..].iter().all(|it: &Length| it.is(1))
        && [MEAN, SECOND_MEAN].iter().all(is_alike);
    let Some(epsilon) = graph.float(found[EPSILON]).filter(|_| fits) else {
        return Ok(None);
    };

    let op = match found.get(MEAN) {
        Some(_) => Op::Standardize { epsilon },
        None => Op::RmsNorm { epsilon },
    };
    let mut y = graph.normalize(op, found[X], axis)?;
    for (function, operand) in [(Binary::Mul, GAIN), (Binary::Add, SHIFT)] {
        if let Some(operand) = found.get(operand) {
            y = graph.binary(function, y, operand)?;
        }
    }
    Ok(Some(y))
}
