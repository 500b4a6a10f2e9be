//! Joins tensors in the order in which they lie, many in one launch.

use microtome_compiler::ir::{Node, ValueId};
use microtome_convert::ElementType;

use super::tensors::ChannelsLast;
use super::{Lowering, spread};
use crate::kernels::Kernel;
use crate::schedule::{Arguments, Tensor};

/// As in `concat.cu`.
const MAX_PIECES: usize = 16;
const MAX_WORD_BYTES: usize = 16;

impl Lowering<'_> {
    pub(super) fn concat(&mut self, node: &Node, axis: usize) {
        let (shape, demand) = (self.shape(node.output), self.demand(node.output));
        let element_type = match demand.is_half {
            true => ElementType::F16,
            false => self.result_type(node.output, &node.inputs),
        };
        let order = ChannelsLast::of(shape).filter(|&order| {
            let is_channels_last = |&input: &ValueId| {
                let own = self.form(input).order;
                own.is_some() && own == ChannelsLast::of(self.shape(input))
            };
            demand.order == Some(Some(order)) || node.inputs.iter().any(is_channels_last)
        });
        let lines: usize = match (order, axis) {
            (Some(ChannelsLast([images, _, pixels])), 1) => images * pixels,
            (Some(_), 2..) => shape[..axis].iter().product::<usize>() / shape[1],
            _ => shape[..axis].iter().product(),
        };

        let mut pieces = Vec::new();
        for &input in &node.inputs {
            let own_order = order.and(ChannelsLast::of(self.shape(input)));
            let tensor = self.fetch(input, element_type, own_order);
            pieces.push((tensor, self.elements(input) / lines * element_type.size()));
        }
        let output = self.define(node.output, element_type, order);

        let all_bits = (pieces.iter()).fold(MAX_WORD_BYTES, |bits, (_, bytes)| bits | bytes);
        let word_bytes = 1 << all_bits.trailing_zeros();
        let in_words = |tensor: Tensor| Tensor {
            row_elements: tensor.bytes(1) / word_bytes,
            ..tensor
        };
        let (output, mut start) = (in_words(output), 0);
        for pieces in pieces.chunks(MAX_PIECES) {
            let (mut arguments, mut span) = (Arguments::default().tensors([output]), 0);
            for position in 0..MAX_PIECES {
                let &(tensor, bytes) = pieces.get(position).unwrap_or(&(Tensor::ABSENT, 0));
                let length = bytes / word_bytes;
                arguments = arguments.tensors([in_words(tensor)]).counts([span, length]);
                span += length;
            }

            let (words, line_length) = (lines * span, output.row_elements / lines);
            let arguments =
                (arguments.divisor(span)).counts([start, line_length, words, word_bytes]);
            self.launch("concat", spread(Kernel::Concat, arguments, words, 1), words);
            start += span;
        }
    }
}
