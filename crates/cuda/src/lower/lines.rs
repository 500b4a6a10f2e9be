//! Nodes that look along one axis.

use microtome_compiler::ir::{Binary, Constant, Node, Op, Reduction, ValueId};
use microtome_convert::ElementType;

use super::maps::name_of;
use super::patterns::{Finder, Match};
use super::sums::{Lines, Moments};
use super::tensors::ChannelsLast;
use super::{Lowering, WARP, spread, team_for};
use crate::kernels::Kernel;
use crate::schedule::{Arguments, Tensor};

/// `NORM_WIDTH` and `NORM_PACKS_PER_LANE` in `layer_norm.cu`.
const NORM_WIDTH: usize = 4;
const NORM_PACKS_PER_LANE: usize = 8;

/// `standardize(input + residual) * scale + bias`.
pub(super) struct LayerNorm<'a> {
    input: ValueId,
    residual: Option<ValueId>,
    scale: &'a Constant,
    bias: Option<&'a Constant>,
    epsilon: f32,
    /// Whether the mean is taken off, as it is not in an RMS norm.
    centres: bool,
    output: ValueId,
}

fn centres(node: &Node) -> bool {
    matches!(node.op, Op::Standardize { .. })
}

impl<'a> Finder<'a> {
    pub(super) fn layer_norm(&self, node: &'a Node) -> Match<'a, LayerNorm<'a>> {
        let (Op::Standardize { epsilon } | Op::RmsNorm { epsilon }) = &node.op else {
            return None;
        };
        let size = *self.shape(node.output).last()?;
        let fits =
            size.is_multiple_of(NORM_WIDTH) && size <= NORM_WIDTH * NORM_PACKS_PER_LANE * WARP;
        if !fits || !self.is_f32(node.output) {
            return None;
        }

        let by_column = |value: ValueId, function: Binary| {
            let [node] = self.readers(value)?;
            let constant = self.graph.constant(self.partner(node, function, value)?)?;
            let elements = |value| self.graph.tensor_type(value).elements();
            // The value may have been reshaped, but the constant must not make it repeat.
            let is_line = constant.tensor_type().elements() == size
                && elements(node.output) == elements(value);
            (is_line && constant.shape().last() == Some(&size)).then_some((node, constant))
        };
        let (product, scale) = by_column(node.output, Binary::Mul)?;
        let (sum, bias) = by_column(product.output, Binary::Add).unzip();

        let addition = self.previous(node.inputs[0]).filter(|addition| {
            let is_whole = |&input: &ValueId| {
                self.shape(input) == self.shape(addition.output)
                    && self.graph.constant(input).is_none()
            };
            matches!(addition.op, Op::Binary(Binary::Add)) && addition.inputs.iter().all(is_whole)
        });

        let norm = LayerNorm {
            input: addition.unwrap_or(node).inputs[0],
            residual: addition.map(|addition| addition.inputs[1]),
            scale,
            bias,
            epsilon: *epsilon,
            centres: centres(node),
            output: sum.unwrap_or(product).output,
        };
        let nodes = [addition, Some(node), Some(product), sum];
        Some((norm, nodes.into_iter().flatten().collect()))
    }
}

impl Lowering<'_> {
    pub(super) fn layer_norm(&mut self, norm: &LayerNorm) {
        let terms: Vec<_> = [norm.input].into_iter().chain(norm.residual).collect();
        let (kernel, input_type) = match (self.stays_half(&terms), self.layer_type()) {
            (true, _) => (Kernel::LayerNormF16, ElementType::F16),
            (false, ElementType::F16) => (Kernel::LayerNormF32ToF16, ElementType::F32),
            (false, _) => (Kernel::LayerNormF32, ElementType::F32),
        };

        let size = norm.scale.tensor_type().elements();
        let input = self.plain(norm.input, input_type);
        let residual = norm
            .residual
            .map(|residual| self.plain(residual, input_type));
        let scale = self.constant(norm.scale);
        let bias = norm.bias.map(|bias| self.constant(bias));
        let [residual, bias] = [residual, bias].map(|tensor| tensor.unwrap_or(Tensor::ABSENT));
        let output = self.define(norm.output, self.layer_type(), None);

        let count = output.row_elements / size;
        let arguments = Arguments::default()
            .tensors([input, residual, scale, bias, output])
            .counts([count, size / NORM_WIDTH, norm.centres.into()])
            .value(norm.epsilon);
        let label = match (norm.residual, norm.centres) {
            (Some(_), true) => "add + layer norm",
            (Some(_), false) => "add + rms norm",
            (None, true) => "layer norm",
            (None, false) => "rms norm",
        };
        self.launch(
            label,
            spread(kernel, arguments, count, WARP),
            8 * output.row_elements,
        );
    }

    pub(super) fn reduce(&mut self, node: &Node, reduction: Reduction, axis: usize) {
        let mut around = self.graph.tensor_type(node.inputs[0]).around(axis);
        let form = self.form(node.inputs[0]);
        let input = match form.order {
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
        self.lines(
            &name_of(reduction),
            kernel,
            [input, output],
            around,
            (mode, 0.0),
        );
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
            (centres(node).into(), epsilon),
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
