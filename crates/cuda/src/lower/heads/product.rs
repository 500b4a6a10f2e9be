//! Dense layers, convolutions and matrix products on the tensor cores, by `multiply.cuh`.

use microtome_compiler::ir::{self, Binary, Constant, Node, Op, Unary, ValueId};
use microtome_convert::ElementType::{self, F16};

use super::{Head, Start};
use crate::kernels::Kernel;
use crate::lower::layer::{PADDED_CHANNELS, as_convolution, as_product};
use crate::lower::maps::{Epilogue, Maps, kernel_source, type_name};
use crate::lower::tensors::ChannelsLast;
use crate::lower::views::{stored, walk};
use crate::lower::weights::{encode, key};
use crate::lower::windows::Geometry;
use crate::lower::{Lowering, Result, require_small};
use crate::schedule::{Activation, Axis, Call, LibraryCall, Operands, Problem, Tensor, narrow};
use crate::variants::{Family, ProductSize};

/// What the worst-case estimate counts for one step of the smallest tile.
const TURNS_IN_A_STEP: usize = 64;

/// `Factor` in `multiply.cuh`.
#[derive(Clone, Copy)]
pub(in crate::lower) struct Factor {
    pub tensor: Tensor,
    pub offset: usize,
    pub line_stride: usize,
    pub group_stride: usize,
}

impl Factor {
    /// Of a tensor `[groups, lines, depth]`.
    pub(in crate::lower) fn dense(tensor: Tensor, lines: usize, depth: usize) -> Self {
        Self {
            tensor,
            offset: 0,
            line_stride: depth,
            group_stride: lines * depth,
        }
    }

    /// Has a set bit as low as any address at which a line starts has, counted in elements.
    pub(in crate::lower) fn starts(self) -> usize {
        self.offset | self.line_stride | self.group_stride | self.tensor.row_elements
    }
}

pub(in crate::lower) struct Product {
    /// For a transposed convolution, that of the ordinary one which computes all its phases.
    geometry: Geometry,
    input: Factor,
    weights: Factor,
    /// As a library takes it, if one may compute the layer.
    bias: Option<Tensor>,
    /// Whether each group's results lie together, as matrices do, and not within each pixel.
    are_groups_outer: bool,
    /// What lies outside an image of bytes.
    pub(super) padding: u8,
    /// The layer's own axes, if it is transposed.
    spread: Option<[Axis; 2]>,
}

impl Product {
    pub(super) fn new(geometry: Geometry, input: Factor, weights: Tensor) -> Self {
        let depth = geometry.taps() * geometry.input_channels / geometry.groups;
        Self {
            geometry,
            input,
            weights: Factor::dense(weights, geometry.output_channels / geometry.groups, depth),
            bias: None,
            are_groups_outer: false,
            padding: 0,
            spread: None,
        }
    }

    /// The results of one pixel that lie side by side.
    pub(super) fn run(&self) -> usize {
        let phases = self
            .spread
            .map_or(1, |[down, across]| down.stride * across.stride);
        self.geometry.output_channels / self.geometry.groups / phases
    }
}

impl Lowering<'_> {
    pub(super) fn start_product(&mut self, node: &Node) -> Result<Start> {
        let (weights, bias, windows, groups) = match &node.op {
            Op::Dense(dense) => (&dense.weights, &dense.bias, &[][..], 1),
            Op::BlockDense(dense) => (&dense.codes, &dense.bias, &[][..], 1),
            Op::Convolution(it) => (&it.weights, &it.bias, &it.windows[..], it.groups),
            Op::TransposedConvolution(layer) => return self.start_transposed(node, layer),
            _ => return self.start_integer_product(node),
        };
        let mut geometry = self.geometry(node, windows, groups)?;
        let input = self.left_factor(node, F16, &mut geometry)?;
        let weights = match &node.op {
            Op::BlockDense(layer) => self.block_filters(layer, geometry.input_channels),
            _ => self.filters(&[weights], geometry.input_channels / groups),
        };
        let biases = [(bias.as_ref(), geometry.output_channels)];
        Ok(self.start_float_layer(Product::new(geometry, input, weights), &biases))
    }

    fn start_float_layer(
        &mut self,
        mut product: Product,
        biases: &[(Option<&Constant>, usize)],
    ) -> Start {
        let (bias, shape) = (self.biases(biases), product.geometry.output_shape());
        product.bias = Some(bias);
        let has_bias = biases.iter().any(|(bias, _)| bias.is_some());
        self.start_layer(
            shape,
            Head::Product(product.into()),
            has_bias.then_some(bias),
        )
    }

    /// The input of a layer, whose `geometry` gains any channels of zeros that are added to it.
    pub(super) fn left_factor(
        &mut self,
        node: &Node,
        element_type: ElementType,
        geometry: &mut Geometry,
    ) -> Result<Factor> {
        let is_convolution = matches!(
            node.op,
            Op::Convolution(_) | Op::QuantizedConvolution { .. }
        );
        let depth = geometry.input_channels / geometry.groups;
        if is_convolution && geometry.groups == 1 && depth < PADDED_CHANNELS {
            let padded = self.interleave(node.inputs[0], element_type, geometry)?;
            return Ok(Factor::dense(padded, 0, PADDED_CHANNELS));
        }
        let (tensor, offset, line_stride) =
            self.pixels(node.inputs[0], element_type, geometry.input_shape());
        Ok(Factor {
            tensor,
            offset,
            line_stride,
            group_stride: depth,
        })
    }

    /// Dense layers of one input, as one product. Each result is some of its columns.
    pub(in crate::lower) fn siblings(&mut self, nodes: &[&Node]) -> Result {
        let layers = Vec::from_iter(nodes.iter().filter_map(|node| match &node.op {
            Op::Dense(dense) => Some((dense, dense.weights.shape()[0])),
            _ => None,
        }));
        let mut geometry = self.geometry(nodes[0], &[], 1)?;
        geometry.output_channels = layers.iter().map(|&(_, width)| width).sum();
        let [height, width, _] = geometry.output_shape();

        let input = self.left_factor(nodes[0], F16, &mut geometry)?;
        let filters = Vec::from_iter(layers.iter().map(|(layer, _)| &layer.weights));
        let weights = self.filters(&filters, geometry.input_channels);
        let biases = Vec::from_iter(
            layers
                .iter()
                .map(|(layer, width)| (layer.bias.as_ref(), *width)),
        );
        let start = self.start_float_layer(Product::new(geometry, input, weights), &biases);
        let joined = self.buffer(F16, height * width);
        let label = format!("{} dense", nodes.len());
        self.finish(&label, start, (joined, stored(None, height * width)), None);

        let mut offset = 0;
        for (node, (_, own)) in nodes.iter().zip(layers) {
            let view = ir::View {
                offset,
                ..walk(&[height, own], &[width, 1])
            };
            self.bind_view(node.output, joined, view);
            offset += own;
        }
        Ok(())
    }

    /// Starts `[groups, height, depth]` times `[groups, width, depth]`, transposed.
    pub(in crate::lower) fn start_matrices(
        &mut self,
        [groups, height, depth, width]: [usize; 4],
        [input, weights]: [Factor; 2],
    ) -> Start {
        let geometry = Geometry {
            groups,
            ..Geometry::dense(height, groups * depth, groups * width)
        };
        let product = Product {
            weights,
            are_groups_outer: true,
            ..Product::new(geometry, input, weights.tensor)
        };
        self.start_layer(
            [groups * height, width, 1],
            Head::Product(product.into()),
            None,
        )
    }

    /// Each phase of the stride is an ordinary convolution with some of the taps, and all of them
    /// read the same pixels. So they are one convolution with that many times the filters.
    fn start_transposed(&mut self, node: &Node, layer: &ir::Convolution) -> Result<Start> {
        let own = self.geometry(node, &layer.windows, 1)?;
        let [_, down, across] = own.axes;
        let axes = own.axes.map(|axis| Axis {
            input: axis.input,
            output: (axis.output + axis.pad_before).div_ceil(axis.stride),
            kernel: axis.kernel.div_ceil(axis.stride),
            pad_before: axis.kernel.div_ceil(axis.stride) - 1,
            ..Axis::POINT
        });
        let (depth, filters) = (own.input_channels, own.output_channels);
        let mut geometry = Geometry {
            axes,
            output_channels: down.stride * across.stride * filters,
            ..own
        };
        let (taps, elements) = (
            geometry.taps(),
            geometry.output_channels * geometry.taps() * depth,
        );
        let pixels = (axes.iter()).fold(own.images, |it, axis| it.saturating_mul(axis.output));
        require_small(elements.max(pixels), "a transposed convolution")?;

        let source = layer.weights.clone();
        let recipe = [
            down.stride,
            across.stride,
            down.kernel,
            across.kernel,
            filters,
        ];
        let key = key("filters by phase", [&source], recipe);
        let weights = self.weight(key, (F16, elements), move || {
            let value = |index: usize| {
                let (channel, tap, column) =
                    (index % depth, index / depth % taps, index / depth / taps);
                let (filter, phase) = (column % filters, column / filters);
                let y = (axes[1].pad_before - tap / axes[2].kernel) * down.stride
                    + phase / across.stride;
                let x = (axes[2].pad_before - tap % axes[2].kernel) * across.stride
                    + phase % across.stride;
                let line = (channel * filters + filter) * down.kernel + y;
                match y < down.kernel && x < across.kernel {
                    true => source.elements()[line * across.kernel + x],
                    false => 0.0,
                }
            };
            encode([&source], F16, (0..elements).map(value))
        });

        let input = self.left_factor(node, F16, &mut geometry)?;
        let product = Product {
            spread: Some([down, across]),
            ..Product::new(geometry, input, weights)
        };
        let bias = self.bias(layer.bias.as_ref(), filters);
        Ok(self.start_layer(own.output_shape(), Head::Product(product.into()), bias))
    }

    /// How a library may compute the layer. `target` is present if the library could write it.
    pub(super) fn library_call(
        &mut self,
        product: &Product,
        target: Option<Tensor>,
        group: Option<&Maps>,
    ) -> Option<LibraryCall> {
        let (geometry, input, bias) = (&product.geometry, product.input, product.bias?);
        let (as_product, convolution) = (as_product(geometry), as_convolution(geometry));
        let is_dense = input.tensor.row_elements == geometry.input_shape().iter().product()
            && input.line_stride == geometry.input_channels;
        if !is_dense || as_product.is_none() && convolution.is_none() {
            return None;
        }

        let shape = geometry.output_shape();
        let offered = match group {
            Some(group) => self.library_epilogue(group, ChannelsLast::of(&shape)),
            None => Some((Tensor::ABSENT, Activation::None)),
        };
        // cuDNN has no GELU but in engines that it compiles.
        let offered = offered
            .filter(|it| target.is_some() && (it.1 != Activation::Gelu || as_product.is_some()));
        let (residual, activation) = offered.unwrap_or((Tensor::ABSENT, Activation::None));
        Some(LibraryCall {
            problem: Problem {
                element_type: F16,
                residual: residual != Tensor::ABSENT,
                activation,
                product: as_product,
                convolution: convolution.filter(|_| activation != Activation::Gelu),
            },
            operands: Operands {
                input: input.tensor,
                weights: product.weights.tensor,
                // The tail adds the bias.
                bias: offered.map_or_else(|| self.biases(&[(None, shape[1])]), |_| bias),
                residual,
                output: target.unwrap_or_else(|| self.buffer(F16, shape.iter().product())),
            },
            needs_tail: offered.is_none(),
        })
    }

    /// The residual and the activation, if those are all the maps of `group`.
    fn library_epilogue(
        &mut self,
        group: &Maps,
        order: Option<ChannelsLast>,
    ) -> Option<(Tensor, Activation)> {
        let sums = group.head?.output;
        let (residual, rest) = match group.maps.split_first() {
            Some((add, rest)) if matches!(add.op, Op::Binary(Binary::Add)) => {
                let is_other = |&it: &ValueId| self.graph.storage(it) != sums;
                let other = add.inputs.iter().copied().find(is_other)?;
                let (tensor, view) = self.whole(other);
                let is_alike = tensor.element_type == F16
                    && tensor.row_elements == self.elements(sums)
                    && view == stored(order, tensor.row_elements);
                (is_alike.then_some(tensor)?, rest)
            }
            _ => (Tensor::ABSENT, &group.maps[..]),
        };
        let activation = match rest {
            [] => Activation::None,
            [node] if matches!(node.op, Op::Unary(Unary::Relu)) => Activation::Relu,
            [node] if matches!(node.op, Op::Unary(Unary::Gelu)) => Activation::Gelu,
            _ => return None,
        };
        Some((residual, activation))
    }

    pub(super) fn launch_product(
        &mut self,
        label: &str,
        product: &Product,
        maps: Epilogue,
        library: Option<LibraryCall>,
    ) {
        let Product {
            geometry,
            input,
            weights,
            ..
        } = *product;
        let ([_, down, across], groups) = (geometry.axes, geometry.groups);
        let (channels, width) = (
            geometry.input_channels / groups,
            geometry.output_channels / groups,
        );
        let (depth, pixels) = (geometry.taps() * channels, geometry.output_pixels());
        let element_type = input.tensor.element_type;
        let starts = (channels | input.starts() | weights.starts()) * element_type.size();
        let copied_bytes = 1 << (starts | 16).trailing_zeros();

        let tail = library.as_ref().filter(|call| call.needs_tail);
        let library_sums = tail.map_or(Tensor::ABSENT, |call| call.operands.output);
        let mut arguments = maps.arguments;
        for factor in [input, weights] {
            arguments = (arguments.tensors([factor.tensor])).counts([
                factor.offset,
                factor.line_stride,
                factor.group_stride,
            ]);
        }
        let output_strides = match product.are_groups_outer {
            true => [width, pixels * width],
            false => [groups * width, width],
        };
        arguments = (arguments.tensors([library_sums]).counts([depth, width]))
            .counts(output_strides)
            .value(u32::from_ne_bytes([product.padding; 4]))
            .divisor(pixels)
            .divisor(channels)
            .divisor(across.kernel)
            .slides([down, across])
            .divisor(product.run());
        for axis in product.spread.unwrap_or([Axis::POINT; 2]) {
            arguments = arguments
                .divisor(axis.stride)
                .counts([axis.pad_before, axis.output]);
        }

        let kind = match product.spread {
            Some(_) => "TRANSPOSED",
            None if geometry.is_pointwise() => "POINTWISE",
            None => "WINDOWED",
        };
        let name = type_name(element_type);
        let source = kernel_source(
            &maps.source,
            &["Maps maps", "Product product", "Tiling tiling"],
            &format!(
                "multiply<Variant, {name}, {kind}, {copied_bytes}>(p.product, p.tiling, p.maps, block)"
            ),
        );
        let size = ProductSize {
            pixels,
            depth_bytes: depth * element_type.size(),
            width,
            groups,
            shares_weights: weights.tensor.row_elements == 0,
            packs: maps.elements / maps.width,
        };
        // As the estimates count it. The variant decides the grid.
        let call = Call {
            kernel: Kernel::Generated,
            arguments: arguments.end_struct(),
            blocks: narrow(size.max_blocks()),
            threads: 128,
            live_threads: size.max_blocks() * 128,
            shared_bytes: 0,
        };
        let launch = self.generate(label, source, call, geometry.work());
        launch.turns = size.steps() * TURNS_IN_A_STEP + 16 * maps.steps;
        launch.family = Family::Product(size);
        launch.writes = Some(vec![maps.target.place, library_sums.place]);
        launch.library = library;
    }
}
