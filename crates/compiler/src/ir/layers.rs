//! The parameters of the operations that hold weights or slide a window.

use super::{Constant, Unary};

/// `y[n] = bias[n] + sum over k of x[k] * weights[n, k]`.
#[derive(Clone, Debug)]
pub struct Dense {
    /// `F32 [N, K]`.
    pub weights: Constant,
    /// `F32 [N]`.
    pub bias: Option<Constant>,
}

/// A [`Dense`] whose weights are small integers, with a scale for each block along `K`:
/// `weights[n, k] = (codes[n, k] - zero_points[n, k / block]) * scales[n, k / block]`.
///
/// `K` is a multiple of 8, and the last block may overhang it. Of two 4-bit integers, the first is the
/// low half of their byte.
#[derive(Clone, Debug)]
pub struct BlockWeights {
    /// `U8 [N, blocks, block * bits / 8]`.
    pub codes: Constant,
    /// `F32 [N, blocks]`.
    pub scales: Constant,
    /// `U8 [N, bytes]`: integers like the codes. Without it each is `2^(bits - 1)`.
    pub zero_points: Option<Constant>,
    /// `F32 [N]`.
    pub bias: Option<Constant>,
    /// 4 or 8.
    pub bits: usize,
    /// A multiple of 16, up to 256.
    pub block: usize,
    /// Whether a back end may round each block of `x` to signed bytes, as
    /// [`block_scale`](crate::evaluate::block_scale) says. The evaluator does.
    pub quantizes_input: bool,
}

/// How a kernel slides along one spatial axis. The number of positions is in the output's shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The number of taps.
    pub kernel: usize,
    /// The distance between positions.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// Padding ahead of the first element.
    pub pad_before: usize,
    /// Padding after the last element. A pool's last window may reach beyond even this.
    pub pad_after: usize,
}

impl Window {
    /// The element that `tap` touches at `step`, or `None` outside an axis of `length` elements.
    #[inline]
    pub fn position(&self, step: usize, tap: usize, length: usize) -> Option<usize> {
        (step * self.stride + tap * self.dilation)
            .checked_sub(self.pad_before)
            .filter(|&position| position < length)
    }
}

/// A cross-correlation over zero padding.
#[derive(Clone, Debug)]
pub struct Convolution {
    /// `F32 [M, C / groups, kernel..]`.
    pub weights: Constant,
    /// `F32 [M]`.
    pub bias: Option<Constant>,
    /// One for each spatial axis; at least one.
    pub windows: Vec<Window>,
    /// Input and output channels are cut into this many runs, and each sees only its own.
    pub groups: usize,
}

/// A sliding maximum or mean of each channel.
#[derive(Clone, Debug)]
pub struct Pool {
    /// What is taken of each window.
    pub kind: PoolKind,
    /// One for each spatial axis; at least one.
    pub windows: Vec<Window>,
}

/// What a [`Pool`] takes of each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolKind {
    /// The greatest tap inside the input, or minus infinity if there is none. It is NaN if any tap is.
    Max,
    /// The sum divided by the number of taps inside the input, or 0 if there is none.
    Average,
    /// The sum divided by the number of taps inside the input and its padding.
    AverageWithPadding,
}

/// One direction of one recurrent layer: `T` steps, `B` sequences, `I` features, `H` hidden units
/// and `G` gates.
///
/// The inputs are `x [T, B, I]`, the initial state `[S, B, H]` and, optionally, each sequence's length
/// `I32 [B]`. `S` is 2 for an LSTM (hidden, then cell) and otherwise 1. The initial state is often a
/// constant. A length outside `0..=T` is a fault.
///
/// The output is `[T + S, B, H]`: the hidden state at each step of `x`, then the final state. Without
/// [`Self::keep_sequence`] it is the final state alone, `[S, B, H]`. Steps past a sequence's length
/// are zero, and so is the final state of a sequence of length 0.
#[derive(Clone, Debug)]
pub struct Recurrent {
    /// The equations of one step.
    pub cell: Cell,
    /// `W`: `F32 [G * H, I]`.
    pub input_weights: Constant,
    /// `R`: `F32 [G * H, H]`.
    pub hidden_weights: Constant,
    /// `Wb`: `F32 [G * H]`.
    pub input_bias: Constant,
    /// `Rb`: `F32 [G * H]`.
    pub hidden_bias: Constant,
    /// `F32 [G * H]` for `W` and for `R`, if they were quantized: each weight is a whole multiple of
    /// its row's scale. A back end may then round each vector that they multiply to 16 bits.
    pub scales: Option<[Constant; 2]>,
    /// `f`, `g` and `h` of the equations, as many as the cell uses.
    pub activations: Vec<Unary>,
    /// If given, the argument of `f` and of `g` is first clipped to `-clip..=clip`.
    pub clip: Option<f32>,
    /// Whether each sequence runs from its last step to its first.
    pub reverse: bool,
    /// Whether the output holds every step.
    pub keep_sequence: bool,
}

/// The equations of a recurrent step. For each gate, `X = W x + Wb` and `Y = R hidden + Rb`.
#[derive(Clone, Debug)]
pub enum Cell {
    /// One gate: `hidden = f(X + Y)`.
    Simple,
    /// Gates `z, r, n` in that order. `z, r = f(X + Y)`; `hidden = (1 - z) * n + z * hidden`.
    Gru {
        /// If true, `n = g(X + r * Y)`. If false, `n = g(X + R (r * hidden) + Rb)`.
        linear_before_reset: bool,
    },
    /// Gates `i, o, f, c` in that order. `i, o, f = f(X + Y)`; `cell = f * cell + i * g(X + Y)`;
    /// `hidden = o * h(cell)`.
    Lstm {
        /// `F32 [3 * H]`: multiples of the cell added to the arguments of `i`, `o` and `f`. Only
        /// `o` sees the new cell.
        peepholes: Option<Constant>,
    },
}

impl Cell {
    /// `G`, the number of gates.
    pub fn gates(&self) -> usize {
        match self {
            Self::Simple => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    /// `S`, the number of state vectors.
    pub fn states(&self) -> usize {
        match self {
            Self::Simple | Self::Gru { .. } => 1,
            Self::Lstm { .. } => 2,
        }
    }
}

/// The scale and zero point of a tensor, or of each slice along one axis.
#[derive(Clone, Debug)]
pub struct Scales {
    /// `F32`: one, or one for each slice. Each is finite and above zero.
    pub scales: Constant,
    /// `I32`: as many as there are scales.
    pub zero_points: Constant,
    /// The axis that has a scale for each slice, or `None` if there is only one scale.
    pub axis: Option<usize>,
}

/// An exact integer product. For output channel `n`, in wrapping `i32`:
///
/// `sum = bias[n] + sum over k of (x[k] - input_zero_point) * (weights[n, k] - zero_points[n])`
///
/// An `I32` output is that sum. Otherwise `y = sum as f32 * scales[n]`, which [`Self::output`] may
/// round to 8 bits. A second input, one element of the first's type, replaces `input_zero_point`.
#[derive(Clone, Debug)]
pub struct QuantizedWeights {
    /// `I8`, with the output channel first. The whole range may be in use.
    pub weights: Constant,
    /// `I32 [N]`, within the range of `i8`, and usually all zero.
    pub zero_points: Constant,
    /// `I32 [N]`.
    pub bias: Constant,
    /// `F32 [N]`.
    pub scales: Constant,
    /// Within the range of the input's type.
    pub input_zero_point: i32,
    /// How `y` becomes the `I8` or `U8` output. With `None`, the output is `F32` or `I32`.
    pub output: Option<QuantizedOutput>,
}

/// `clamp(round_ties_even(y) + zero_point, min, max)`. All three are within the output type's range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuantizedOutput {
    /// The integer that stands for zero.
    pub zero_point: i32,
    /// The least output, raised by a fused ReLU or clip.
    pub min: i32,
    /// The greatest output.
    pub max: i32,
}
