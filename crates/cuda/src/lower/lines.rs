//! Nodes that look along one axis.

use microtome_compiler::ir::{Node, Op, Reduction};
use microtome_convert::ElementType;

use super::maps::name_of;

use super::sums::{Lines, Moments};
use super::tensors::ChannelsLast;
use super::{Lowering, WARP, spread, team_for};
use crate::kernels::Kernel;
use crate::schedule::{Arguments, Tensor};

/// A team takes the least or the greatest of about so many elements. A longer line is cut into parts.
const MAX_PART: usize = 256;

impl Lowering<'_> {
    pub(super) fn reduce(&mut self, node: &Node, reduction: Reduction, axis: usize) {
        let mut around = self.graph.tensor_type(node.inputs[0]).around(axis);
        let form = self.form(node.inputs[0]);
        let mut input = match form.order {
            // Global pooling can read a convolution's result as it lies.
            Some(ChannelsLast([images, channels, pixels])) if around[1..] == [pixels, 1] => {
                around = [images, pixels, channels];
                form.tensor
            }
            Some(ChannelsLast(own @ [images, channels, pixels])) if around == own => {
                around = [images * pixels, channels, 1];
                form.tensor
            }
            _ => self.plain_as_stored(node.inputs[0]),
        };

        let stored = match reduction {
            Reduction::Sum | Reduction::Product => self.graph.tensor_type(node.output).element_type,
            _ => self.result_type(node.output, &node.inputs),
        };
        let output = self.define(node.output, stored, None);
        if matches!(reduction, Reduction::Sum | Reduction::Mean)
            && input.element_type.is_float()
            && around[1] >= WARP
        {
            let to = Moments {
                mean: output,
                factor: Tensor::ABSENT,
                divisor: if reduction == Reduction::Mean {
                    around[1]
                } else {
                    1
                },
                epsilon: 0.0,
            };
            let inputs = [input, Tensor::ABSENT];
            return self.sums(&name_of(reduction), inputs, Lines::around(around), to);
        }

        let kernel = match input.element_type.is_float() {
            true => Kernel::ReduceFloat,
            false => Kernel::ReduceInteger,
        };
        let mode = match reduction {
            Reduction::Sum => 0,
            Reduction::Mean => 1,
            Reduction::Product => 2,
            Reduction::Min => 3,
            Reduction::Max => 4,
            Reduction::ArgMin => 5,
            Reduction::ArgMax => 6,
        };
        let label = name_of(reduction);
        while let (Reduction::Min | Reduction::Max, [outer, size, 1]) = (reduction, around)
            && size > 4 * MAX_PART
            && let Some(part) = (8..=MAX_PART).rev().find(|&it| size.is_multiple_of(it))
        {
            let (count, parts) = (outer * size / part, size / part);
            let partial = self.buffer(input.element_type, count);
            self.lines(
                &label,
                kernel,
                [input, partial],
                [count, part, 1],
                (mode, 0.0),
            );
            (input, around) = (partial, [outer, parts, 1]);
        }
        self.lines(&label, kernel, [input, output], around, (mode, 0.0));
    }

    pub(super) fn softmax(&mut self, node: &Node, axis: usize, log: bool) {
        let tensors = self.same_shaped(node);
        let kernel = match tensors[0].element_type {
            ElementType::F64 => Kernel::SoftmaxF64,
            _ => Kernel::SoftmaxF32,
        };
        let around = self.graph.tensor_type(node.output).around(axis);
        self.lines("softmax", kernel, tensors, around, (log.into(), 0.0));
    }

    pub(super) fn standardize(&mut self, node: &Node, epsilon: f32) {
        let tensors = self.same_shaped(node);
        let size = self.shape(node.output).last().copied().unwrap_or(1);
        let around = [self.elements(node.output) / size, size, 1];
        self.lines(
            node.op.name(),
            Kernel::Standardize,
            tensors,
            around,
            (matches!(node.op, Op::Standardize { .. }).into(), epsilon),
        );
    }

    fn same_shaped(&mut self, node: &Node) -> [Tensor; 2] {
        let input = self.plain_as_stored(node.inputs[0]);
        [input, self.define(node.output, input.element_type, None)]
    }

    fn lines(
        &mut self,
        label: &str,
        kernel: Kernel,
        tensors: [Tensor; 2],
        [outer, size, inner]: [usize; 3],
        (mode, epsilon): (usize, f32),
    ) {
        let (count, team) = (outer * inner, team_for(size));
        let arguments = Arguments::default()
            .tensors(tensors)
            .counts([count, size, inner, team, mode])
            .value(epsilon);
        self.launch(
            label,
            spread(kernel, arguments, count, team),
            4 * count * size,
        );
    }
}
