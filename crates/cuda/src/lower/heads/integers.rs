//! Layers of bytes as heads. Their results are exact at every precision.
//!
//! The kernel sums `x * (w - zw)` with the input's zero point `zx` for padding. The maps then take off
//! `zx` times each filter's sum of `w - zw`, add the bias, and scale and round.

use microtome_compiler::ir::{Node, Op, QuantizedWeights, Window};
use microtome_convert::ElementType::{F16, F32, I8, I32};
use zerocopy::IntoBytes;

use super::slide::Slide;
use super::{Head, Product, Start, by_filter};
use crate::lower::maps::{Program, type_name};
use crate::lower::tensors::{ChannelsLast, Read};
use crate::lower::views::{stored, walk};
use crate::lower::weights::{encode, key, taps_first};
use crate::lower::{Lowering, Result};
use crate::schedule::Tensor;

fn parts(node: &Node) -> (&QuantizedWeights, &[Window], usize) {
    match &node.op {
        Op::QuantizedDense(weights) => (weights, &[], 1),
        Op::QuantizedConvolution {
            weights,
            windows,
            groups,
        } => (weights, windows, *groups),
        _ => unreachable!("no other node is a layer of bytes"),
    }
}

/// `w - zw` for each weight, one filter after another.
fn centred(layer: &QuantizedWeights) -> impl Fn(usize, usize) -> i16 {
    let size = layer.weights.tensor_type().elements() / layer.weights.shape()[0];
    let (weights, zero_points) = (
        layer.weights.elements::<i8>(),
        layer.zero_points.elements::<i32>(),
    );
    move |filter, at| {
        let difference = i32::from(weights[filter * size + at]) - zero_points[filter];
        i16::try_from(difference).expect("a zero point is within the range of a byte")
    }
}

impl Lowering<'_> {
    pub(super) fn start_integer_product(&mut self, node: &Node) -> Result<Start> {
        let (layer, windows, groups) = parts(node);
        let mut geometry = self.geometry(node, windows, groups)?;
        let input = self.left_factor(node, self.declared(node.inputs[0]), &mut geometry)?;
        let weights = self.integer_filters(layer, geometry.input_channels / groups);
        let mut product = Product::new(geometry, input, weights);
        product.padding = layer.input_zero_point.to_le_bytes()[0];
        Ok(self.start_integers(node, geometry.output_shape(), Head::Product(product.into())))
    }

    /// Filters as `[outputs, taps, padded_depth]`.
    pub(in crate::lower) fn integer_filters(
        &mut self,
        layer: &QuantizedWeights,
        padded_depth: usize,
    ) -> Tensor {
        let filters = layer.weights.clone();
        let [outputs, depth, taps] = filters.tensor_type().around(1);
        let key = key("integer filters", [&filters], [depth, taps, padded_depth]);
        self.weight(key, (I8, outputs * taps * padded_depth), move || {
            Ok(taps_first(&filters, padded_depth)
                .map(i8::cast_unsigned)
                .collect())
        })
    }

    /// Its sums are small enough to be exact in `float32`, and its weights in `float16`.
    pub(super) fn start_integer_slide(&mut self, node: &Node) -> Result<Start> {
        let (layer, windows, channels) = parts(node);
        let geometry = self.geometry(node, windows, channels)?;
        let (taps, own) = (geometry.taps(), layer.clone());
        let key = key(
            "integer depthwise filters",
            [&own.weights, &own.zero_points],
            [taps],
        );
        let weights = self.weight(key, (F16, taps * channels), move || {
            let weight = centred(&own);
            let value = |index: usize| f32::from(weight(index % channels, index / channels));
            encode([], F16, (0..taps * channels).map(value))
        });

        let input = self.pixels(
            node.inputs[0],
            self.declared(node.inputs[0]),
            geometry.input_shape(),
        );
        let slide = Slide::weighted(geometry, input, weights, layer.input_zero_point as f32);
        Ok(self.start_integers(node, geometry.output_shape(), Head::Slide(slide.into())))
    }

    fn start_integers(&mut self, node: &Node, shape: [usize; 3], head: Head) -> Start {
        let (layer, order, elements) = (
            parts(node).0,
            ChannelsLast::of(&shape),
            self.elements(node.output),
        );
        let mut program = Program::new(stored(order, elements));
        let sum = program.head(I32);

        // A zero point that is known in advance joins the bias.
        let given = node.inputs.get(1).copied();
        let known = if given.is_some() {
            0
        } else {
            layer.input_zero_point
        };
        let bias = (self.corrections(layer, true, known), by_filter(shape));
        let bias = self.read_view(&mut program, bias, I32);
        let mut result = program.compute(I32, &format!("plus({sum}, {bias})"));
        if let Some(value) = given {
            let view = walk(&[elements], &[0]);
            let zero_point = self.read(&mut program, &Read { value, view });
            let each = (self.corrections(layer, false, 1), by_filter(shape));
            let each = self.read_view(&mut program, each, I32);
            result = program.compute(
                I32,
                &format!("plus({result}, times(int({zero_point}), {each}))"),
            );
        }

        let declared = self.declared(node.output);
        if declared != I32 {
            let scales = (self.constant(&layer.scales), by_filter(shape));
            let scale = self.read_view(&mut program, scales, F32);
            result = program.compute(F32, &format!("times(float({result}), {scale})"));
        }
        if let Some(to) = layer.output {
            let [zero_point, min, max] = [to.zero_point, to.min, to.max]
                .map(|it| program.number(F32, (it as f32).as_bytes()));
            let level = format!("fminf(fmaxf(rintf({result}) + {zero_point}, {min}), {max})");
            let name = type_name(declared);
            result = program.compute(declared, &format!("static_cast<{name}>(int({level}))"));
        }
        Start {
            program,
            result,
            order,
            head,
        }
    }

    /// For each filter, its bias if that is wanted, less `zero_point` times its sum of `w - zw`.
    fn corrections(&mut self, layer: &QuantizedWeights, has_bias: bool, zero_point: i32) -> Tensor {
        let sources = [&layer.weights, &layer.zero_points, &layer.bias];
        let recipe = [has_bias.into(), zero_point.cast_unsigned() as usize];
        let (key, layer) = (key("integer corrections", sources, recipe), layer.clone());
        let filters = layer.weights.shape()[0];
        self.weight(key, (I32, filters), move || {
            let (weight, size) = (
                centred(&layer),
                layer.weights.tensor_type().elements() / filters,
            );
            let correction = |filter: usize| {
                let weights = (0..size).map(|at| i32::from(weight(filter, at)));
                let bias = if has_bias {
                    layer.bias.elements()[filter]
                } else {
                    0_i32
                };
                bias.wrapping_sub(zero_point.wrapping_mul(weights.fold(0, i32::wrapping_add)))
            };
            Ok((0..filters)
                .map(correction)
                .flat_map(i32::to_le_bytes)
                .collect())
        })
    }
}
