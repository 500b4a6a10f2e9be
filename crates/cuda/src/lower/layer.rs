//! The dense layers and convolutions that are no [heads](super::heads): all in `float32`, and odd ones
//! in `float16`. A library computes each with its residual, or else a plain kernel of ours.

use microtome_compiler::ir::{self, Binary, Constant, Node, Op, Unary, ValueId};
use microtome_convert::ElementType;

use super::maps::name_of;
use super::patterns::{Finder, Match};
use super::weights::{encode, key};
use super::windows::Geometry;
use super::{Lowering, Result, require_small, spread};

use crate::kernels::Kernel;
use crate::schedule::{
    Activation, Arguments, Axis, Convolution, LibraryCall, Operands, Problem, Product, Tensor,
};

/// A layer of fewer operations for each row takes no longer than a launch, so ours serves, and
/// no library has to be started and timed.
pub(super) const LIBRARY_WORK: usize = 1 << 16;
const CUDNN_WORK: usize = 1 << 19;

/// `WIDTH` in `interleave`.
pub(super) const PADDED_CHANNELS: usize = 4;

pub(super) struct Layer<'a> {
    node: &'a Node,
    residual: Option<ValueId>,
    activation: Option<Unary>,
    output: ValueId,
}

impl<'a> Finder<'a> {
    pub(super) fn layer(&self, node: &'a Node) -> Match<'a, Layer<'a>> {
        let is_layer = matches!(
            node.op,
            Op::Dense(_) | Op::BlockDense(_) | Op::Convolution(_) | Op::TransposedConvolution(_)
        );
        if !is_layer || self.head_kind(node).is_some() {
            return None;
        }
        let mut nodes = vec![node];

        let residual = self.next(node.output).and_then(|sum| {
            let other = self.partner(sum, Binary::Add, node.output)?;
            let is_whole = self.shape(other) == self.shape(node.output);
            (is_whole && self.graph.constant(other).is_none()).then(|| {
                nodes.push(sum);
                other
            })
        });

        let activation = self
            .next(nodes[nodes.len() - 1].output)
            .and_then(|next| match next.op {
                Op::Unary(function @ Unary::Relu) => {
                    nodes.push(next);
                    Some(function)
                }
                _ => None,
            });

        let layer = Layer {
            node,
            residual,
            activation,
            output: nodes[nodes.len() - 1].output,
        };
        Some((layer, nodes))
    }
}

impl Lowering<'_> {
    pub(super) fn layer(&mut self, layer: &Layer) -> Result {
        let (node, element_type) = (layer.node, self.layer_type());
        let (weights, bias, windows, groups) = match &node.op {
            Op::Dense(dense) => (&dense.weights, &dense.bias, &[][..], 1),
            Op::BlockDense(dense) => (&dense.codes, &dense.bias, &[][..], 1),
            Op::Convolution(it) | Op::TransposedConvolution(it) => {
                (&it.weights, &it.bias, &it.windows[..], it.groups)
            }
            _ => unreachable!("no other node starts a layer"),
        };
        let mut geometry = self.geometry(node, windows, groups)?;
        geometry.transposed = matches!(node.op, Op::TransposedConvolution(_));
        let [input_order, output_order] = self.orders(node, windows);

        let has_few_channels = groups == 1 && geometry.input_channels < PADDED_CHANNELS;
        let input = if has_few_channels && !windows.is_empty() && suits_cudnn(&geometry) {
            self.interleave(node.inputs[0], element_type, &mut geometry)?
        } else {
            self.fetch(node.inputs[0], element_type, input_order)
        };
        let operands = Operands {
            input,
            weights: match &node.op {
                Op::TransposedConvolution(layer) => self.transposed_filters(layer),
                Op::BlockDense(layer) => self.block_filters(layer, geometry.input_channels),
                _ => self.filters(&[weights], geometry.input_channels / groups),
            },
            bias: self.biases(&[(bias.as_ref(), geometry.output_channels)]),
            residual: (layer.residual).map_or(Tensor::ABSENT, |it| {
                self.fetch(it, element_type, output_order)
            }),
            output: self.define(layer.output, element_type, output_order),
        };

        let sum = if layer.residual.is_some() {
            " + add"
        } else {
            ""
        };
        let label = format!("{}{sum}", node.op.name());
        self.launch_layer(&label, &geometry, operands, layer.activation);
        Ok(())
    }

    fn launch_layer(
        &mut self,
        label: &str,
        geometry: &Geometry,
        tensors: Operands<Tensor>,
        activation: Option<Unary>,
    ) {
        let (product, convolution) = (as_product(geometry), as_convolution(geometry));
        let has_library = product.is_some() || convolution.is_some();

        // A library's ReLU may turn NaN into zero, and infinity into the largest `float32`.
        if has_library && let Some(function) = activation {
            self.launch_layer(label, geometry, tensors, None);
            return self.apply_in_place(function, tensors.output);
        }

        let element_type = self.layer_type();
        let kernel = match element_type {
            ElementType::F16 => Kernel::ConvolutionF16,
            _ => Kernel::ConvolutionF32,
        };
        let filters = [tensors.input, tensors.weights, tensors.bias, tensors.output];
        let call = geometry.call(kernel, filters, |filters| {
            filters.tensors([tensors.residual]).function(activation)
        });

        let problem = Problem {
            element_type,
            residual: tensors.residual != Tensor::ABSENT,
            activation: Activation::None,
            product,
            convolution,
        };
        let label = activation.map_or(label.to_owned(), |it| format!("{label} + {}", name_of(it)));
        self.launch(label, call, geometry.work()).library = has_library.then_some(LibraryCall {
            problem,
            operands: tensors,
            needs_tail: false,
        });
    }

    /// A channels-last copy of `value` with channels of zeros added, which `geometry` gains too.
    pub(super) fn interleave(
        &mut self,
        value: ValueId,
        element_type: ElementType,
        geometry: &mut Geometry,
    ) -> Result<Tensor> {
        let channels = std::mem::replace(&mut geometry.input_channels, PADDED_CHANNELS);
        let pixels = self.elements(value) / channels;
        require_small(pixels * PADDED_CHANNELS, "a padded image")?;

        let input = self.plain_as_stored(value);
        let output = self.buffer(element_type, pixels * PADDED_CHANNELS);
        let kernel = match output.element_type {
            ElementType::F16 => Kernel::InterleaveF16,
            ElementType::F32 => Kernel::InterleaveF32,
            _ => Kernel::InterleaveBytes,
        };
        let arguments = Arguments::default()
            .tensors([input, output])
            .counts([channels, pixels / geometry.images]);
        self.launch("interleave", spread(kernel, arguments, pixels, 1), pixels);
        Ok(output)
    }

    /// Filters `[inputs, outputs of a group, taps]` as `[outputs, taps, inputs of a group]`.
    fn transposed_filters(&mut self, layer: &ir::Convolution) -> Tensor {
        let (weights, groups): (Constant, _) = (layer.weights.clone(), layer.groups);
        let [inputs, width, taps] = weights.tensor_type().around(1);
        let (depth, element_type) = (inputs / groups, self.layer_type());

        let key = key("transposed filters", [&weights], [width, taps, groups]);
        self.weight(key, (element_type, inputs * width * taps), move || {
            let values = (0..inputs * width * taps).map(|index| {
                let (output, tap) = (index / depth / taps, index / depth % taps);
                let input = output / width * depth + index % depth;
                weights.elements()[(input * width + output % width) * taps + tap]
            });
            encode([&weights], element_type, values)
        })
    }
}

pub(super) fn as_product(geometry: &Geometry) -> Option<Product> {
    let is_product = geometry.groups == 1 && geometry.is_pointwise();
    (is_product && geometry.work() >= LIBRARY_WORK).then_some(Product {
        height: geometry.output_pixels(),
        depth: geometry.input_channels,
        width: geometry.output_channels,
        pairs: None,
    })
}

fn suits_cudnn(geometry: &Geometry) -> bool {
    let [depth, plane @ ..] = geometry.axes;
    let is_flat = depth == Axis::POINT && plane != [Axis::POINT; 2];
    is_flat && !geometry.transposed && geometry.work() >= CUDNN_WORK
}

pub(super) fn as_convolution(geometry: &Geometry) -> Option<Convolution> {
    suits_cudnn(geometry).then_some(Convolution {
        images: geometry.images,
        input_channels: geometry.input_channels,
        output_channels: geometry.output_channels,
        groups: geometry.groups,
        axes: [geometry.axes[1], geometry.axes[2]],
    })
}
