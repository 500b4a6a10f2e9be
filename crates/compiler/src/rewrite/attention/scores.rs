//! Follows the input of a softmax back to the product of queries and keys.

use std::sync::LazyLock;

use super::rounded;
use crate::ir::{Binary, Length, Op, ScoreEdit, Unary, ValueId};
use crate::rewrite::pattern::{
    Match, Pattern, Variable, binary, either, node, number, reshaped, unary,
};
use crate::rewrite::rewriter::Rewriter;

/// The most nodes between the product and the softmax.
const MAX_STEPS: usize = 8;

/// A factor beyond these could overflow, or lose precision, if it were applied elsewhere.
const ORDINARY: std::ops::RangeInclusive<f64> = 1e-4..=1e4;

const INNER: Variable = Variable(0);
const OPERAND: Variable = Variable(1);
const NUMBER: Variable = Variable(2);
const DIVISOR: Variable = Variable(3);

#[derive(Clone, Copy)]
enum Step {
    Round,
    Scale,
    Add(f64),
    Mask { hides: bool },
    Tanh,
}

static SCALING: LazyLock<Pattern> = LazyLock::new(|| {
    let quotient = binary(Binary::Div, INNER, number(DIVISOR));
    reshaped(either([INNER * number(NUMBER), quotient]))
});

static STEPS: LazyLock<[(Pattern, Step); 7]> = LazyLock::new(|| {
    let (hidden, kept) = (Step::Mask { hides: true }, Step::Mask { hides: false });
    [
        (rounded(INNER.into()), Step::Round),
        (SCALING.clone(), Step::Scale),
        (INNER + OPERAND, Step::Add(1.0)),
        (INNER - OPERAND, Step::Add(-1.0)),
        (node!(Op::Select, OPERAND, number(NUMBER), INNER), hidden),
        (node!(Op::Select, OPERAND, INNER, number(NUMBER)), kept),
        (unary(Unary::Tanh, INNER), Step::Tanh),
    ]
});

pub struct Scores {
    /// The inputs of the product.
    pub factors: [ValueId; 2],
    /// The axes of the product before its matrices.
    pub leading: Vec<Length>,
    pub scale: f64,
    pub edits: Vec<Edit>,
}

pub struct Edit {
    pub kind: ScoreEdit,
    pub operand: Option<ValueId>,
    /// What a bias must be multiplied by, since the scores are scaled before it and not after.
    pub factor: f64,
    /// What the operand broadcasts to.
    pub shape: Vec<Length>,
}

impl Scores {
    /// The scores must be stacks of `matrix` all the way, and nothing else may read them.
    pub fn trace(graph: &Rewriter, value: ValueId, matrix: &[Length]) -> Option<Self> {
        Self::scaled(graph, value, matrix, 1.0, MAX_STEPS)
    }

    /// Traces `value * scale`.
    fn scaled(
        graph: &Rewriter,
        value: ValueId,
        matrix: &[Length],
        scale: f64,
        steps: usize,
    ) -> Option<Self> {
        let node = graph.writer(value).filter(|_| graph.readers(value) == 1)?;
        let shape = graph.shape(node.output);
        if let Op::MatMul = node.op {
            return Some(Self {
                factors: [node.inputs[0], node.inputs[1]],
                leading: shape.strip_suffix(matrix)?.to_vec(),
                scale,
                edits: Vec::new(),
            });
        }

        let follow = |found: Match, step: Step| {
            let inner =
                Some(found[INNER]).filter(|&it| graph.elements(it) == graph.elements(value))?;
            let trace = |scale| Self::scaled(graph, inner, matrix, scale, steps.checked_sub(1)?);
            #[allow(clippy::cast_possible_truncation, reason = "a product of floats")]
            let single = scale as f32;
            let (kind, factor) = match step {
                Step::Round => return trace(scale),
                Step::Scale => return trace(scale * factor_of(graph, found)?),
                Step::Add(sign) => (ScoreEdit::Add, sign * scale),
                Step::Mask { hides } => {
                    let fill = graph.float(found[NUMBER])? * single;
                    (ScoreEdit::Mask { hides, fill }, 1.0)
                }
                Step::Tanh => (ScoreEdit::Cap(single), 1.0),
            };
            let mut scores = trace(scale).filter(|_| shape.ends_with(matrix))?;
            scores.edits.push(Edit {
                kind,
                operand: found.get(OPERAND),
                factor,
                shape: shape.clone(),
            });
            Some(scores)
        };
        STEPS.iter().find_map(|(pattern, step)| {
            let mut found = pattern.matches(graph, node.output).into_iter();
            found.find_map(|found| follow(found, *step))
        })
    }
}

fn factor_of(graph: &Rewriter, found: Match) -> Option<f64> {
    let float = |variable| graph.float(found.get(variable)?).map(f64::from);
    let factor = float(NUMBER).or_else(|| float(DIVISOR).map(f64::recip))?;
    ORDINARY.contains(&factor.abs()).then_some(factor)
}

/// What `value` was before a number scaled it, under some shape, and that number.
pub fn unscaled(graph: &Rewriter, value: ValueId) -> (ValueId, f64) {
    let mut found = SCALING.matches(graph, value).into_iter();
    let scaling = found.find_map(|found| Some((found[INNER], factor_of(graph, found)?)));
    scaling.unwrap_or((value, 1.0))
}
