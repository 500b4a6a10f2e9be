//! Depthwise convolutions and pools, by `slide.cuh`.

use microtome_compiler::ir::{Node, Op, PoolKind};

use super::{Head, Start};
use crate::kernels::Kernel;
use crate::lower::maps::{Epilogue, kernel_source, type_name};
use crate::lower::windows::Geometry;
use crate::lower::{Lowering, Result, spread};
use crate::schedule::Tensor;
use crate::variants::{Family, SlideSize};

/// With wider packs, a strip of a large filter would not fit the registers.
const MAX_WIDTH: usize = 4;

/// Of a strip along its axis.
const MAX_STRIP_TAPS: usize = 9;

pub(in crate::lower) struct Slide {
    geometry: Geometry,
    /// With its first element, and the distance between its pixels.
    input: (Tensor, usize, usize),
    /// Absent in a pool.
    weights: Tensor,
    pool: Option<PoolKind>,
    /// What lies outside the image.
    padding: f32,
}

impl Slide {
    pub(super) fn weighted(
        geometry: Geometry,
        input: (Tensor, usize, usize),
        weights: Tensor,
        padding: f32,
    ) -> Self {
        Self {
            geometry,
            input,
            weights,
            pool: None,
            padding,
        }
    }

    /// What the width of a pack must divide.
    pub(super) fn run(&self) -> usize {
        self.geometry.input_channels | MAX_WIDTH
    }
}

impl Lowering<'_> {
    pub(super) fn start_slide(&mut self, node: &Node) -> Result<Start> {
        let (slide, bias) = match &node.op {
            Op::Convolution(layer) => {
                let geometry = self.geometry(node, &layer.windows, layer.groups)?;
                let input = self.pixels(node.inputs[0], self.layer_type(), geometry.input_shape());
                let weights = self.depthwise_filters(&layer.weights);
                let bias = self.bias(layer.bias.as_ref(), layer.groups);
                (Slide::weighted(geometry, input, weights, 0.0), bias)
            }
            Op::Pool(pool) => {
                let geometry = self.geometry(node, &pool.windows, 1)?;
                let element_type = self.stored_type(node.inputs[0]);
                let slide = Slide {
                    geometry,
                    input: self.pixels(node.inputs[0], element_type, geometry.input_shape()),
                    weights: Tensor::ABSENT,
                    pool: Some(pool.kind),
                    padding: if pool.kind == PoolKind::Max {
                        f32::NEG_INFINITY
                    } else {
                        0.0
                    },
                };
                (slide, None)
            }
            _ => return self.start_integer_slide(node),
        };
        Ok(self.start_layer(
            slide.geometry.output_shape(),
            Head::Slide(slide.into()),
            bias,
        ))
    }

    pub(super) fn launch_slide(&mut self, label: &str, slide: &Slide, maps: Epilogue) {
        let (geometry, (input, offset, pixel_stride)) = (slide.geometry, slide.input);
        let [_, down, across] = geometry.axes;
        let mut arguments = (maps.arguments.tensors([input, slide.weights]))
            .counts([offset, pixel_stride, geometry.images])
            .value(slide.padding)
            .divisor(geometry.input_channels)
            .slides([down, across]);
        for axis in [down, across] {
            arguments = arguments.counts(match slide.pool {
                Some(PoolKind::AverageWithPadding) => [
                    axis.pad_before,
                    axis.pad_before + axis.input + axis.pad_after,
                ],
                _ => [0, axis.input],
            });
        }

        let size = SlideSize {
            lines: maps.elements / maps.width / across.output,
            columns: across.output,
            height: down.kernel,
            shares_loads: across.dilation == 1
                && across.stride < across.kernel
                && across.kernel <= MAX_STRIP_TAPS,
        };
        let kind = match slide.pool {
            None => "WEIGHTED_SUM",
            Some(PoolKind::Max) => "MAXIMUM",
            Some(_) => "MEAN",
        };
        let [element, weight] = [input, slide.weights].map(|it| type_name(it.element_type));
        let (rows, columns) = (down.kernel, across.kernel);
        let stride = if size.shares_loads { across.stride } else { 0 };
        let source = kernel_source(
            &maps.source,
            &["Maps maps", "Sliding sliding", "Divisor strips"],
            &format!(
                "slide<Variant, {kind}, {element}, {weight}, {rows}, {columns}, {stride}>(\
                 p.sliding, p.strips, p.maps, block)"
            ),
        );

        let call = spread(
            Kernel::Generated,
            arguments.end_struct(),
            maps.elements / maps.width,
            1,
        );
        let work = (maps.steps + 2 * geometry.taps()) * maps.elements;
        let launch = self.generate(label, source, call, work);
        (launch.family, launch.writes) = (Family::Slide(size), Some(vec![maps.target.place]));
    }
}
