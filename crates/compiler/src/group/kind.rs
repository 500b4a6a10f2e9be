//! The classes of operations that decide what fuses.

use crate::ir::Op;

/// How an operation's output depends on its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The same bytes under another shape.
    Alias,
    /// Each element is a function of the element in the same place of each input, after broadcasting.
    Map,
    /// Elements change places, unchanged.
    Move,
    /// Each element depends on a whole line of the input.
    Reduction,
    /// Anything else, such as a product. It decides the loops of its kernel.
    Anchor,
}

impl Kind {
    /// The class of `op`.
    pub fn of(op: &Op) -> Self {
        match op {
            Op::Reshape => Self::Alias,
            Op::Cast
            | Op::Reinterpret
            | Op::Lookup { .. }
            | Op::Unary(_)
            | Op::Function(_)
            | Op::Bits(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Select
            | Op::Quantize(_)
            | Op::Dequantize(_) => Self::Map,
            Op::Copy(_)
            | Op::View(_)
            | Op::Concat { .. }
            | Op::Append
            | Op::Gather { .. }
            | Op::GatherElements { .. }
            | Op::Scatter { .. } => Self::Move,
            Op::Reduce { .. }
            | Op::Softmax { .. }
            | Op::Standardize { .. }
            | Op::RmsNorm { .. }
            | Op::TopK { .. }
            | Op::Scan(_)
            | Op::Fourier(_) => Self::Reduction,
            _ => Self::Anchor,
        }
    }
}
