//! The axes along which an op treats each entry apart from the others, and all alike.

use super::Op;

impl Op {
    /// The axis of input `index` that becomes `axis` of the output, if the op is independent along it.
    ///
    /// `None` is always safe: it only keeps a batch from being run as separate rows.
    pub(crate) fn independent_axis(
        &self,
        axis: usize,
        output_rank: usize,
        index: usize,
        input_ranks: &[usize],
    ) -> Option<usize> {
        let same_unless = |excluded: usize| (axis != excluded).then_some(axis);
        match *self {
            Self::Reinterpret
            | Self::Lookup { .. }
            | Self::Cast
            | Self::Unary(_)
            | Self::Function(_)
            | Self::Bits(_)
            | Self::Binary(_)
            | Self::Compare(_)
            | Self::Select
            | Self::Quantize(_)
            | Self::Dequantize(_) => (axis + input_ranks[index]).checked_sub(output_rank),
            Self::Concat { axis: own }
            | Self::Reduce { axis: own, .. }
            | Self::Softmax { axis: own, .. } => same_unless(own),
            Self::Standardize { .. }
            | Self::RmsNorm { .. }
            | Self::Dense(_)
            | Self::BlockDense(_)
            | Self::QuantizedDense(_) => same_unless(output_rank - 1),
            Self::Attention(_) => (axis + 2 < output_rank).then_some(axis),
            Self::MatMul => same_unless(output_rank - 1 - index),
            Self::Gather { axis: own } => match (index, axis.checked_sub(own)) {
                (0, None) => Some(axis),
                (0, Some(past)) => Some(own + 1 + past.checked_sub(input_ranks[1])?),
                (_, past) => past.filter(|&past| past < input_ranks[1]),
            },
            Self::GatherElements { axis: own } if index == 0 => same_unless(own),
            Self::GatherElements { .. } => Some(axis),
            Self::TopK { axis: own, .. } => same_unless(own),
            Self::Scan(scan) => same_unless(scan.axis),
            Self::Fourier(_) => (axis + 2 < output_rank).then_some(axis),
            Self::Resize(resize) => same_unless(resize.axis).filter(|_| index == 0),
            Self::GridSample(_) => (axis == 0).then_some(0),
            Self::Convolution(_)
            | Self::TransposedConvolution(_)
            | Self::QuantizedConvolution { .. }
            | Self::Forest(_)
            | Self::Couple => (axis == 0).then_some(0),
            Self::Pool(_) => (axis < 2).then_some(axis),
            Self::Recurrent(_) => (axis == 1).then_some(usize::from(index < 2)),
            _ => None,
        }
    }
}
