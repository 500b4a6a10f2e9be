//! From a model's raw scores `[rows, classes]` to its probabilities and labels.

use crate::operators::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transform {
    None,
    Softmax,
    Logistic,
    SoftmaxZero,
    Probit,
}

impl Transform {
    /// In the order in which `TreeEnsemble` numbers them.
    pub const NAMED: [(&str, Self); 5] = [
        ("NONE", Self::None),
        ("SOFTMAX", Self::Softmax),
        ("LOGISTIC", Self::Logistic),
        ("SOFTMAX_ZERO", Self::SoftmaxZero),
        ("PROBIT", Self::Probit),
    ];

    pub fn of(call: &Call) -> Result<Self> {
        call.attributes.choice("post_transform", &Self::NAMED)
    }

    pub fn apply(self, graph: &mut Emitter, scores: ValueId) -> Result<ValueId> {
        // ONNX Runtime skips these on a single score and the standard does not, so no answer is safe.
        let disputed = graph.shape(scores)[1].is(1) && !matches!(self, Self::None | Self::Probit);
        ensure!(
            !disputed,
            Unsupported,
            "post_transform {self:?} of a single score is not supported"
        );
        match self {
            Self::None => Ok(scores),
            Self::Softmax => graph.on_floats(
                Op::Softmax {
                    axis: 1,
                    log: false,
                },
                scores,
            ),
            Self::Logistic => graph.unary(Unary::Sigmoid, scores),
            Self::SoftmaxZero => softmax_of_nonzero(graph, scores),
            Self::Probit => probit(graph, scores),
        }
    }

    /// The two columns of a binary classifier that computes only the second class's `score`.
    pub fn apply_to_pair(
        self,
        graph: &mut Emitter,
        score: ValueId,
        is_probability: bool,
    ) -> Result<ValueId> {
        let other = match self {
            Self::None if is_probability => graph.number_with(Binary::Sub, 1.0, score)?,
            Self::None | Self::Logistic => graph.unary(Unary::Neg, score)?,
            _ => bail!(
                Unsupported,
                "post_transform {self:?} of a single score is not supported"
            ),
        };
        let pair = graph.concat(&[other, score], 1)?;
        self.apply(graph, pair)
    }
}

fn softmax_of_nonzero(graph: &mut Emitter, scores: ValueId) -> Result<ValueId> {
    let sizes = graph.unary(Unary::Abs, scores)?;
    let least = graph.scalar(1e-7, graph.element_type(scores))?;
    let is_zero = graph.compare(Comparison::LessOrEqual, sizes, least)?;
    let never = graph.scalar(f32::NEG_INFINITY, graph.element_type(scores))?;
    let masked = graph.select(is_zero, never, scores)?;
    Transform::Softmax.apply(graph, masked)
}

/// The normal quantile, by Winitzki's approximation of the inverse error function, on which ONNX's
/// reference and ONNX Runtime agree.
fn probit(graph: &mut Emitter, probabilities: ValueId) -> Result<ValueId> {
    const A: f64 = 0.147;
    let doubled = graph.with_number(Binary::Mul, probabilities, 2)?;
    let x = graph.with_number(Binary::Sub, doubled, 1)?;
    let (below, above) = (
        graph.number_with(Binary::Sub, 1.0, x)?,
        graph.with_number(Binary::Add, x, 1)?,
    );
    let product = graph.binary(Binary::Mul, below, above)?;
    let logarithm = graph.unary(Unary::Log, product)?;

    let half = graph.with_number(Binary::Mul, logarithm, 0.5)?;
    let centre = graph.with_number(Binary::Add, half, 2.0 / (std::f64::consts::PI * A))?;
    let square = graph.binary(Binary::Mul, centre, centre)?;
    let offset = graph.with_number(Binary::Div, logarithm, A)?;
    let inner = graph.binary(Binary::Sub, square, offset)?;
    let root = graph.unary(Unary::Sqrt, inner)?;
    let outer = graph.binary(Binary::Sub, root, centre)?;
    let outer = graph.with_number(Binary::Mul, outer, 2)?;
    let size = graph.unary(Unary::Sqrt, outer)?;
    let sign = graph.unary(Unary::Sign, x)?;
    graph.binary(Binary::Mul, sign, size)
}

/// The label of each row's first greatest score.
pub fn best_label(graph: &mut Emitter, scores: ValueId, labels: &[i64]) -> Result<ValueId> {
    let best = graph.reduce(Reduction::ArgMax, scores, &[1])?;
    let best = graph.reshape(best, &graph.shape(scores)[..1])?;
    if labels.iter().copied().eq((0..).take(labels.len())) {
        return Ok(best);
    }
    let labels = graph.vector(labels)?;
    graph.gather(labels, best, 0)
}

/// The second label for each row whose one score exceeds `threshold`, and the first for the others.
pub fn binary_label(
    graph: &mut Emitter,
    score: ValueId,
    threshold: f32,
    [first, second]: [i64; 2],
) -> Result<ValueId> {
    let score = graph.reshape(score, &graph.shape(score)[..1])?;
    let passes = graph.exceeds(score, threshold)?;
    let (first, second) = (graph.vector(&[first])?, graph.vector(&[second])?);
    graph.select(passes, second, first)
}
