//! The operations whose generated kernels end in the maps that follow them.
//!
//! Each kind *starts* a [`Program`], in the order in which its kernel makes its results. The group's
//! maps are added to that, and then the kind launches it.

mod integers;
mod norm;
mod product;
mod slide;

use microtome_compiler::Graph;
use microtome_compiler::ir::{Constant, Node, Op, View, Window};
use microtome_convert::ElementType::{F16, F32};

use self::norm::Norm;
pub(super) use self::product::{Factor, Product};
use self::slide::Slide;
use super::layer::PADDED_CHANNELS;
use super::maps::{ANY_ORDER, Maps, Program, Variable};
use super::patterns::Finder;
use super::tensors::ChannelsLast;
use super::views::{stored, walk};
use super::windows::Geometry;
use super::{Lowering, Result};
use crate::Precision;
use crate::schedule::{Arguments, Axis, Tensor};

/// Of a depthwise convolution or a pool along one axis. A thread holds a line of them in registers.
const MAX_SLIDING_TAPS: usize = 31;

/// So many products of two bytes have a sum that `float32` holds exactly.
const MAX_INTEGER_TAPS: usize = 256;

/// The least that a product's kernel copies at once.
const MIN_COPY_BYTES: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum HeadKind {
    Product,
    Slide,
    Norm,
}

pub(super) enum Head {
    /// The kernel has only maps.
    None,
    Product(Box<Product>),
    Slide(Box<Slide>),
    Norm(Norm),
}

/// A kernel whose maps may go on.
pub(super) struct Start {
    pub program: Program,
    /// Of the last step so far.
    pub result: Variable,
    /// In which the kernel makes its results.
    pub order: Option<ChannelsLast>,
    pub head: Head,
}

impl Finder<'_> {
    pub(super) fn head_kind(&self, node: &Node) -> Option<HeadKind> {
        head_kind(self.graph, node, self.precision)
    }
}

/// Which kind of generated kernel computes `node`, if any does.
pub(super) fn head_kind(graph: &Graph, node: &Node, precision: Precision) -> Option<HeadKind> {
    let (input, output) = (
        graph.tensor_type(*node.inputs.first()?),
        graph.tensor_type(node.output),
    );
    let is_half = precision == Precision::F16;
    let slides = |windows: &[Window]| {
        windows.len() <= 2 && windows.iter().all(|it| it.kernel <= MAX_SLIDING_TAPS)
    };
    let is_depthwise = |windows: &[Window], groups: usize| {
        groups > 1 && [input.shape[1], output.shape[1]] == [groups; 2] && slides(windows)
    };
    let copies_well = |depth: usize, size: usize| (depth * size).is_multiple_of(MIN_COPY_BYTES);
    let gathers = |windows: &[Window], groups: usize, size: usize| {
        let is_padded = groups == 1 && input.shape[1] < PADDED_CHANNELS;
        windows.len() <= 2 && (is_padded || copies_well(input.shape[1] / groups, size))
    };
    let are_zeros = |constant: &Constant| constant.bytes().iter().all(|&byte| byte == 0);
    let last = input.shape.last().copied().unwrap_or(1);

    let (kind, fits) = match &node.op {
        _ if input.elements() == 0 => return None,
        Op::Dense(_) | Op::BlockDense(_) => (HeadKind::Product, is_half && copies_well(last, 2)),
        Op::Convolution(it) if is_depthwise(&it.windows, it.groups) => (HeadKind::Slide, true),
        Op::Convolution(it) => (
            HeadKind::Product,
            is_half && gathers(&it.windows, it.groups, 2),
        ),
        Op::TransposedConvolution(it) => {
            let has_phases = |it: &Window| it.dilation == 1 && it.stride <= it.kernel;
            let is_simple = it.groups == 1 && it.windows.iter().all(has_phases);
            let fits = it.windows.len() <= 2 && copies_well(input.shape[1], 2);
            (HeadKind::Product, is_half && is_simple && fits)
        }
        Op::QuantizedDense(it) => (
            HeadKind::Product,
            are_zeros(&it.zero_points) && copies_well(last, 1),
        ),
        Op::QuantizedConvolution {
            weights,
            windows,
            groups,
        } => {
            // Padding holds the input's zero point, which the kernel must know in advance.
            let is_padded = windows.iter().any(|it| it.pad_before + it.pad_after > 0);
            let knows_padding = node.inputs.len() == 1 || !is_padded;
            if is_depthwise(windows, *groups) {
                let taps: usize = windows.iter().map(|it| it.kernel).product();
                (HeadKind::Slide, knows_padding && taps <= MAX_INTEGER_TAPS)
            } else {
                let fits = are_zeros(&weights.zero_points) && gathers(windows, *groups, 1);
                (HeadKind::Product, knows_padding && fits)
            }
        }
        Op::Pool(it) => (HeadKind::Slide, slides(&it.windows)),
        Op::Standardize { .. } | Op::RmsNorm { .. } => (HeadKind::Norm, input.element_type == F32),
        &Op::Softmax { axis, log: false } => (
            HeadKind::Norm,
            input.element_type == F32 && norm::fits_registers(input.shape[axis]),
        ),
        _ => return None,
    };
    fits.then_some(kind)
}

impl Lowering<'_> {
    pub(super) fn start(&mut self, node: &Node) -> Result<Start> {
        match head_kind(self.graph, node, self.precision) {
            Some(HeadKind::Product) => self.start_product(node),
            Some(HeadKind::Slide) => self.start_slide(node),
            Some(HeadKind::Norm) => Ok(self.start_norm(node)),
            None => unreachable!("no other node has an epilogue"),
        }
    }

    /// Starts a layer whose results are `[images, filters, pixels]`, and made channels last. The
    /// first step adds the bias, if there is one.
    fn start_layer(&mut self, shape: [usize; 3], head: Head, bias: Option<Tensor>) -> Start {
        let (order, elements) = (ChannelsLast::of(&shape), shape.iter().product());
        let mut program = Program::new(stored(order, elements));
        let mut result = program.head(F32);
        if let Some(bias) = bias {
            let bias = self.read_view(&mut program, (bias, by_filter(shape)), F32);
            result = program.compute(F32, &format!("{result} + {bias}"));
        }
        Start {
            program,
            result,
            order,
            head,
        }
    }

    /// The bias of `filters` filters as the kernels read it, if there is one.
    fn bias(&mut self, bias: Option<&Constant>, filters: usize) -> Option<Tensor> {
        bias.map(|bias| self.biases(&[(Some(bias), filters)]))
    }

    /// Launches a kernel that writes its last result to `target`. `group` has its nodes, if a
    /// library might compute them instead.
    pub(super) fn finish(
        &mut self,
        label: &str,
        start: Start,
        target: (Tensor, View),
        group: Option<&Maps>,
    ) {
        let is_whole = target.1 == stored(start.order, target.0.row_elements);
        let is_for_library = is_whole && target.0.element_type == F16;
        let epilogue = |run| start.program.finish(start.result, target, run);
        match start.head {
            Head::None => self.launch_maps(label, epilogue(ANY_ORDER)),
            Head::Product(product) => {
                let maps = epilogue(product.run());
                let library =
                    self.library_call(&product, is_for_library.then_some(maps.target), group);
                self.launch_product(label, &product, maps, library);
            }
            Head::Slide(slide) => self.launch_slide(label, &slide, epilogue(slide.run())),
            Head::Norm(norm) => self.launch_norm(label, &norm, epilogue(norm.size)),
        }
    }
}

/// The walk over a number for each filter, beside results `[images, filters, pixels]`.
fn by_filter(shape: [usize; 3]) -> View {
    walk(&shape, &[0, 1, 0])
}

impl Geometry {
    /// `[images, channels, pixels]` of the input.
    fn input_shape(&self) -> [usize; 3] {
        let pixels = self.axes.iter().map(|axis| axis.input).product();
        [self.images, self.input_channels, pixels]
    }

    fn output_shape(&self) -> [usize; 3] {
        let pixels = self.axes.iter().map(|axis| axis.output).product();
        [self.images, self.output_channels, pixels]
    }
}

impl Arguments {
    /// `Slide` in `maps.cuh`, for each of the two axes.
    fn slides(self, axes: [Axis; 2]) -> Self {
        axes.into_iter().fold(self, |this, axis| {
            (this.divisor(axis.output)).counts([
                axis.input,
                axis.stride,
                axis.dilation,
                axis.pad_before,
            ])
        })
    }
}
