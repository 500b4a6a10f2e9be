//! The closed set of operations.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::{
    Attention, BlockWeights, Constant, Convolution, Dense, Forest, Fourier, GridSample, Length,
    Pool, QuantizedWeights, Recurrent, Resize, RoiAlign, Scales, Scan, Window,
};

/// What a node computes. The output's type and shape are those of the node's output value.
///
/// *Numeric* means `F32`, `F64`, `I32` or `I64`; integers wrap. *Broadcast* is NumPy's rule: shapes
/// are aligned at their last axis, and an axis that is missing or of length 1 repeats.
#[derive(Clone, Debug)]
pub enum Op {
    /// `[x]`: the same bytes under another shape. It is an alias and needs no kernel.
    Reshape,
    /// `[x]`, any type: the elements that the view selects. A transpose, slice, expand or tile.
    Copy(View),
    /// `[x]`: what a [`Self::Copy`] is until its graph is bound.
    View(Arc<Strides>),
    /// `[]`, `I64`: these numbers. Binding makes a constant of it.
    Lengths(Arc<[Length]>),
    /// `[]`, `I64`: each element's own position. Binding makes a constant of it.
    Iota,
    /// `[a, b, ...]`, any type: joined along `axis`.
    Concat {
        /// The axis along which the inputs' lengths may differ.
        axis: usize,
    },
    /// `[past [B, H, P, D], new [B, H, S, D], starts I64 [B, 1, 1, 1]]`, any type, to `[B, H, L, D]`: each
    /// sequence's past up to its start, then its new entries, and then zeros, as far as `L` goes.
    ///
    /// A start outside `0..=P` counts as the nearer end.
    Append,
    /// `[data, indices]`: `data`'s `axis` is replaced by the axes of `indices` (`I32` or `I64`).
    ///
    /// A negative index counts from the end, and one out of range is a fault.
    Gather {
        /// The axis of `data` that the indices select from.
        axis: usize,
    },
    /// `[data, indices]`, of one rank: each element is the one of `data` that has its coordinates,
    /// except for its index along `axis`. Indices are as in [`Self::Gather`].
    ///
    /// The output has the other lengths of `data`. So has `indices`, or else 1 for all after `axis`.
    GatherElements {
        /// The axis of `data` that the indices select from.
        axis: usize,
    },
    /// `[data [R, C], positions I64 [P], updates [P, C]]`: `data`, with each row of `updates` in turn
    /// written to the row that its position names. A position outside `0..R` is a fault.
    Scatter {
        /// `Add`, `Mul`, `Min` or `Max` of the old element and the new, both numeric. With `None` the
        /// new one replaces the old, and they may have any type.
        combine: Option<Binary>,
    },
    /// `[x]`: a copy of its bytes, as another type of the same size.
    Reinterpret,
    /// `[x]`, `F64` or `I64`: the `I64` position of each element among `keys`.
    Lookup {
        /// Of the input's type, distinct and ascending, with any NaN last. NaN matches NaN.
        keys: Constant,
        /// Whether an element that is no key is a fault. If not, its position is the key count.
        strict: bool,
    },
    /// `[x]`, any type to any other. Floats truncate and saturate to integers; integers wrap.
    Cast,
    /// `[x]`: a function of each element.
    Unary(Unary),
    /// `[x]`, `F32` or `F64`: a rarer function of each element.
    Function(Function),
    /// `[a, b]`, `I64`, broadcast.
    Bits(Bits),
    /// `[a, b]`, of one numeric type, broadcast.
    Binary(Binary),
    /// `[a, b]`, of one numeric type, broadcast, to `Bool`.
    Compare(Comparison),
    /// `[condition, a, b]`, broadcast: `a` where the `Bool` condition holds, else `b`. Any type.
    Select,
    /// `[x]`, numeric: `axis` shrinks to length 1.
    Reduce {
        /// How the elements along the axis combine.
        reduction: Reduction,
        /// The axis.
        axis: usize,
    },
    /// `[x]`, `F32` or `F64`.
    Softmax {
        /// The axis that sums to 1.
        axis: usize,
        /// Whether the result is the softmax's logarithm.
        log: bool,
    },
    /// `[x]`, `F32` or `F64`: `(x - mean) / sqrt(variance + epsilon)` over the last axis.
    Standardize {
        /// Added to the (biased) variance.
        epsilon: f32,
    },
    /// `[x]`, `F32` or `F64`: `x / sqrt(mean(x * x) + epsilon)` over the last axis.
    RmsNorm {
        /// Added to the mean of the squares.
        epsilon: f32,
    },
    /// See [`Attention`] for its inputs and output.
    Attention(Attention),
    /// `[x]`, numeric: the `I64` positions of the best elements of each line, from the best on.
    ///
    /// The output's length says how many. Of equal elements the earlier wins, and NaN is infinity.
    TopK {
        /// The axis of the lines.
        axis: usize,
        /// Whether the greatest is the best, rather than the least.
        largest: bool,
    },
    /// `[x]`, numeric: running totals, each made from the one before it in the type of `x`.
    Scan(Scan),
    /// `[x]`, `F32` or `F64`: the discrete Fourier transform of each line `[length, parts]`, which
    /// are the last two axes. A real number has one part, and a complex number two.
    Fourier(Fourier),
    /// `[x, parameters]`: `x`, `F32` or `F64`, with another length along one axis. The parameters
    /// are three `F32`: the scale, and the start and end of a crop as fractions of the axis.
    Resize(Resize),
    /// `[x [B, C, spatial..], grid [B, places.., axes]]`, both `F32` or `F64`, to `[B, C, places..]`.
    /// A point of the grid lists its coordinates from the last spatial axis to the first.
    GridSample(GridSample),
    /// `[x [B, C, H, W], boxes F32 [R, 4], images I64 [R]]` to `[R, C, rows, columns]`, with `x` `F32`
    /// or `F64`. A box is its left, top, right and bottom. An image outside `0..B` is a fault.
    RoiAlign(RoiAlign),
    /// `[a, b]`, numeric: `[.., M, K]` times `[.., K, N]`. Ranks are equal; leading axes broadcast.
    MatMul,
    /// `[x]`, `F32`: `[.., K]` to `[.., N]`.
    Dense(Dense),
    /// `[x]`, `F32`: `[.., K]` to `[.., N]`, with weights of 4 or 8 bits.
    BlockDense(BlockWeights),
    /// `[x]`, `F32`: `[B, C, spatial..]` to `[B, M, spatial..]`.
    Convolution(Convolution),
    /// `[x]`, `F32`: `[B, C, spatial..]` to `[B, M, spatial..]`, with weights `[C, M / groups,
    /// kernel..]`. Input position `i` and tap `k` add to [`Window::position`]`(i, k)` of the output.
    TransposedConvolution(Convolution),
    /// `[x]`, `F32`: `[B, C, spatial..]` to `[B, C, spatial..]`.
    Pool(Pool),
    /// One direction of one recurrent layer, `F32`. See [`Recurrent`] for its inputs and output.
    Recurrent(Recurrent),
    /// `[x]`, `F32` or `F64`: `[R, features]` to scores `[R, targets]` of the same type.
    Forest(Arc<Forest>),
    /// `[x]`, `F32`: from the probability that the first class of each pair beats the second, `[R, K (K -
    /// 1) / 2]`, to that of each class, `[R, K]`, as libsvm estimates it. Pairs go by their first class.
    Couple,
    /// `[x]`, `F32` to `I8`, `U8`, `I16` or `U16`: `saturate(round_ties_even(x / scale) + zero_point)`.
    /// NaN gives the type's least value.
    Quantize(Scales),
    /// `[x]`, an integer of 8 or 16 bits or `I32`, to `F32`: `(x - zero_point) as f32 * scale`.
    Dequantize(Scales),
    /// `[x]`, `F32` to `F32 [2]`: the scale and the zero point that spread the range of `x` and zero
    /// over `U8`, as [`dynamic_scale`](crate::evaluate::dynamic_scale) says.
    DynamicScale,
    /// `[x, parameters]`, `F32` to `U8`: as [`Op::Quantize`], by the result of an [`Op::DynamicScale`].
    DynamicQuantize,
    /// `[x]` or `[x, zero_point]`, `I8` or `U8`: `[.., K]` to `[.., N]`, with weights `[N, K]`.
    QuantizedDense(QuantizedWeights),
    /// `[x]` or `[x, zero_point]`, `I8` or `U8`: as [`Op::Convolution`]. Padding holds the input's zero point.
    QuantizedConvolution {
        /// Weights `[M, C / groups, kernel..]`, and how sums become outputs.
        weights: QuantizedWeights,
        /// One for each spatial axis.
        windows: Vec<Window>,
        /// As [`Convolution::groups`].
        groups: usize,
    },
}

/// Hashes alike for ops that compute the same.
pub(crate) struct Identity<'a>(&'a Op);

impl Hash for Identity<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self.0).hash(state);
        match self.0 {
            // These are the most common.
            Op::Reshape | Op::Cast | Op::Select => {}
            Op::Copy(view) => view.hash(state),
            Op::View(view) => view.hash(state),
            Op::Lengths(lengths) => lengths.hash(state),
            Op::Concat { axis } | Op::Gather { axis } => axis.hash(state),
            Op::Binary(function) => function.hash(state),
            // The debug form spells out all parameters, and the ids of any weights.
            op => format!("{op:?}").hash(state),
        }
    }
}

impl Op {
    /// The expressions among its parameters.
    pub(crate) fn lengths(&self) -> impl Iterator<Item = &Length> {
        let (list, offset): (&[Length], _) = match self {
            Self::Lengths(lengths) => (lengths, None),
            Self::View(view) => (&view.strides, Some(&view.offset)),
            _ => (&[], None),
        };
        list.iter().chain(offset)
    }

    pub(crate) fn identity(&self) -> Identity<'_> {
        Identity(self)
    }

    /// A short name, for people to read.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Reshape => "reshape",
            Self::Copy(_) | Self::View(_) => "copy",
            Self::Lengths(_) => "lengths",
            Self::Iota => "positions",
            Self::Concat { .. } => "concat",
            Self::Append => "append",
            Self::Gather { .. } => "gather",
            Self::GatherElements { .. } => "gather elements",
            Self::Scatter { .. } => "scatter",
            Self::Reinterpret => "bit cast",
            Self::Function(_) => "rare function",
            Self::Bits(_) => "bit operation",
            Self::Lookup { .. } => "lookup",
            Self::Cast => "cast",
            Self::Unary(_) => "unary",
            Self::Binary(_) => "binary",
            Self::Compare(_) => "compare",
            Self::Select => "select",
            Self::Reduce { .. } => "reduce",
            Self::Softmax { .. } => "softmax",
            Self::Standardize { .. } => "standardize",
            Self::RmsNorm { .. } => "rms norm",
            Self::Attention(_) => "attention",
            Self::TopK { .. } => "top k",
            Self::Scan(_) => "scan",
            Self::Fourier(_) => "fourier",
            Self::Resize(_) => "resize",
            Self::GridSample(_) => "grid sample",
            Self::RoiAlign(_) => "roi align",
            Self::MatMul => "matmul",
            Self::Dense(_) => "dense",
            Self::BlockDense(_) => "block dense",
            Self::Convolution(_) => "convolution",
            Self::TransposedConvolution(_) => "transposed convolution",
            Self::Pool(_) => "pool",
            Self::Recurrent(_) => "recurrent",
            Self::Forest(_) => "forest",
            Self::Couple => "pairwise coupling",
            Self::Quantize(_) => "quantize",
            Self::Dequantize(_) => "dequantize",
            Self::DynamicScale => "dynamic scale",
            Self::DynamicQuantize => "dynamic quantize",
            Self::QuantizedDense(_) => "quantized dense",
            Self::QuantizedConvolution { .. } => "quantized convolution",
        }
    }
}

/// A walk over a tensor: step `[i, j, ..]` reads element `offset + i * strides[0] + j * strides[1] ..`.
///
/// The steps, in row-major order, are the output's elements. Axes are merged where they can be,
/// so `shape` need not be the output's. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// The first element read.
    pub offset: usize,
    /// The number of steps along each axis.
    pub shape: Vec<usize>,
    /// The distance in elements between steps; zero repeats and a negative one reverses.
    pub strides: Vec<isize>,
}

impl View {
    /// The walk over an output of `shape`, with its axes merged where they can be.
    pub fn merged(offset: usize, shape: &[usize], strides: &[isize]) -> Self {
        let mut view = Self {
            offset,
            shape: Vec::new(),
            strides: Vec::new(),
        };
        for (&length, &stride) in shape.iter().zip(strides).filter(|(length, _)| **length > 1) {
            match (view.shape.last_mut(), view.strides.last_mut()) {
                (Some(outer), Some(outer_stride))
                    if Some(*outer_stride) == stride.checked_mul(length.cast_signed()) =>
                {
                    *outer *= length;
                    *outer_stride = stride;
                }
                _ => {
                    view.shape.push(length);
                    view.strides.push(stride);
                }
            }
        }
        if view.shape.is_empty() {
            (view.shape, view.strides) = (vec![1], vec![1]);
        }
        view
    }
}

/// Output element `[i, j, ..]` is input element `offset + i * strides[0] + j * strides[1] ..`.
///
/// Each output axis runs along axes of the input, or repeats. None wraps from one line of the input
/// into the next, so an axis that has an input axis's length and stride is that axis, whole.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Strides {
    /// The first element read.
    pub offset: Length,
    /// For each output axis. Zero repeats and a negative one reverses.
    pub strides: Vec<Length>,
}

impl Strides {
    /// The walk at these values of the symbols, or `None` if it leaves an input of `elements`.
    pub(crate) fn evaluate(
        &self,
        symbols: &[Option<i64>],
        shape: &[usize],
        elements: usize,
    ) -> Option<View> {
        let evaluate = |length: &Length| isize::try_from(length.evaluate(symbols)?).ok();
        let offset = evaluate(&self.offset)?;
        let strides: Vec<_> = self.strides.iter().map(evaluate).collect::<Option<_>>()?;

        let (mut first, mut last) = (offset, offset);
        for (&length, &stride) in shape.iter().zip(&strides) {
            let end = if stride < 0 { &mut first } else { &mut last };
            *end = end.checked_add(stride.checked_mul(length.cast_signed() - 1)?)?;
        }
        (first >= 0 && last.cast_unsigned() < elements)
            .then(|| View::merged(offset.cast_unsigned(), shape, &strides))
    }
}

/// A function of one element. All take `F32` and `F64`; `Abs`, `Neg` and `Sign` take any numeric type.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the usual functions go by their usual names")]
pub enum Unary {
    Abs,
    Neg,
    Sign,
    Floor,
    Ceil,
    /// To the nearest integer, ties to even.
    Round,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Erf,
    Tanh,
    Sigmoid,
    /// `max(x, 0)`. NaN stays NaN.
    Relu,
    /// `min(max(x, min), max)`, where `min <= max`. NaN stays NaN.
    Clip {
        min: f32,
        max: f32,
    },
    /// `alpha * x` below zero, else `x`.
    LeakyRelu {
        alpha: f32,
    },
    /// `alpha * (exp(x) - 1)` below zero, else `x`.
    Elu {
        alpha: f32,
    },
    /// `alpha * x + beta`, clipped to `0..=1`.
    HardSigmoid {
        alpha: f32,
        beta: f32,
    },
    /// `log(1 + exp(x))`.
    Softplus,
    /// `x * (1 + erf(x / sqrt(2))) / 2`.
    Gelu,
}

/// A function of one float that few models use, so that a back end need not have a kernel for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the usual functions go by their usual names")]
pub enum Function {
    Acos,
    Acosh,
    Asin,
    Asinh,
    Atan,
    Atanh,
    Cosh,
    Expm1,
    Log1p,
    Sinh,
    Tan,
}

/// A function of the 64 bits of two integers. A shift by a count outside `0..64` moves all bits out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the usual functions go by their usual names")]
pub enum Bits {
    And,
    Or,
    Xor,
    ShiftLeft,
    /// Copies of the sign bit come in.
    ShiftRight,
    /// Zeros come in.
    UnsignedShiftRight,
    /// A divisor of zero is a fault, here and in the remainder.
    UnsignedDiv,
    UnsignedRem,
}

/// Arithmetic on two elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the usual functions go by their usual names")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers truncate, and an integer divisor of zero is a fault.
    Div,
    /// The remainder of `Div`, with the dividend's sign.
    Rem,
    /// Floats only.
    Pow,
    /// NaN if either is.
    Min,
    /// NaN if either is.
    Max,
}

/// A test of two elements, which is false if either is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `a == b`.
    Equal,
    /// `a < b`.
    Less,
    /// `a <= b`.
    LessOrEqual,
}

/// How the elements along an axis become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the usual functions go by their usual names")]
pub enum Reduction {
    Sum,
    /// The sum divided by the count.
    Mean,
    Product,
    /// NaN if any is.
    Min,
    /// NaN if any is.
    Max,
    /// The `I64` position of the first least element.
    ArgMin,
    /// The `I64` position of the first greatest element.
    ArgMax,
}
