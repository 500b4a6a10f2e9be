//! Dense layers and convolutions, in floats or integers, with the nodes that follow them fused in.

pub mod dynamic;
mod filters;
mod geometry;
mod run;
mod stage;
mod tail;
pub mod winograd;

use microtome_compiler::Error;
use microtome_compiler::ir::{Node, Op, QuantizedOutput};
use microtome_convert::ElementType;

use self::filters::{Filters, Format, Weights, unsigned_zero_point};
use self::geometry::Geometry;
use self::run::{Finish, ImageBytes, Layer, PlainLayer};
use self::stage::Stage;
use self::tail::{Tail, Takes};
use super::Lowered;
use crate::buffer::LINE;
use crate::kernels::gemm::IntegerTarget;
use crate::kernels::pool::Slide;
use crate::lower::{Draft, Lowering, Order};

/// Small images are taken together until they have this many output pixels, to reuse the weights.
const PIXELS_AT_ONCE: usize = 384;

pub(super) fn lower(lowering: &mut Lowering, node: &Node) -> Result<Lowered, Error> {
    if let Lowered::Done = winograd::lower(lowering, node)? {
        return Ok(Lowered::Done);
    }
    let Some((weights, geometry, is_dense)) = describe(lowering, node) else {
        return Ok(Lowered::Declined);
    };
    let [input, sums] =
        [node.inputs[0], node.output].map(|value| lowering.graph.tensor_type(value));
    let images_per_row = input.elements() / (geometry.input_pixels() * geometry.channels);
    let images_at_once =
        (PIXELS_AT_ONCE / geometry.output_pixels()).clamp(1, images_per_row * lowering.max_rows);

    // A dense layer reads a flattened image as it lies, through weights that are permuted to match.
    let input_order = match lowering.order(node.inputs[0]) {
        _ if !is_dense => lowering.strided_order(node.inputs[0]),
        order @ Order::ChannelsLast {
            channels,
            positions,
        } if geometry.channels.is_multiple_of(channels * positions) => order,
        _ => Order::Standard,
    };
    let channel_order = if is_dense {
        input_order
    } else {
        Order::Standard
    };
    let filters = Filters::shared(lowering, weights, geometry, channel_order)?;
    let format = filters.format;
    let patches = geometry.patches(images_at_once, format.element_size(), lowering.budget)?;

    let planar = !is_dense && input_order != Order::channels_last(&input.shape);
    let stage = stage(weights, geometry, format, planar);
    let group_bytes = geometry.channels / geometry.groups * format.element_size();
    let reach = patches.extent(patches.starts().len()) + (filters.groups.len() - 1) * group_bytes;
    let staged_bytes = stage.image_bytes().saturating_mul(images_at_once);
    let stage = (stage.changes_anything() || reach > staged_bytes).then_some(stage);
    let staged_bytes = if stage.is_some() {
        staged_bytes.max(reach).next_multiple_of(LINE)
    } else {
        0
    };

    let order = if is_dense {
        Order::Standard
    } else {
        Order::channels_last(&sums.shape)
    };
    let takes = Takes {
        order,
        columns: geometry.filters,
        residual: format == Format::Floats,
        bounds: format == Format::Floats,
        other_sizes: false,
        pool: !is_dense,
    };
    let tail = Tail::fuse(lowering, node.output, takes)?;
    let output = lowering.graph.tensor_type(tail.output);
    let bytes = ImageBytes {
        input: input.bytes() / images_per_row,
        unpooled: sums.bytes() / images_per_row,
        output: output.bytes() / images_per_row,
    };
    let unpooled_bytes = if tail.pool.is_some() {
        images_at_once * bytes.unpooled
    } else {
        0
    };

    let mut inputs = vec![lowering.read(node.inputs[0], input_order)];
    let has_residual = tail.has_residual;
    let description = tail.describe(node.op.name());
    inputs.extend(tail.operands);
    let layer = Layer {
        stage,
        filters,
        patches,
        depthwise: geometry.is_depthwise(),
        group_bytes,
        finish: finish(weights, tail.bounds),
        has_residual,
        epilogue: tail.epilogue,
        pool: tail.pool,
        images_per_row,
        images_at_once,
        pixels: geometry.output_pixels(),
        bytes,
        staged_bytes,
    };

    let draft = match layer {
        Layer {
            stage: None,
            finish: Finish::Float { bounds },
            epilogue: None,
            pool: None,
            filters,
            patches,
            ..
        } if geometry.groups == 1
            && inputs.len() == 1
            && images_at_once == images_per_row * lowering.max_rows =>
        {
            let pixels_per_row = images_per_row * geometry.output_pixels();
            Draft::new(
                PlainLayer {
                    filters,
                    patches,
                    bounds,
                    pixels_per_row,
                },
                description,
                inputs,
            )
        }
        _ => Draft::new(layer, description, inputs)
            .with_scratch(staged_bytes.saturating_add(unpooled_bytes)),
    };
    let order = if is_dense {
        Order::Standard
    } else {
        Order::channels_last(&output.shape)
    };
    lowering.write(draft, tail.output, order);
    Ok(Lowered::Done)
}

/// A node's weights and sizes, and whether it is dense. `None` if no kernel suits it.
fn describe<'a>(lowering: &Lowering, node: &'a Node) -> Option<(Weights<'a>, Geometry, bool)> {
    let signed_input = lowering.graph.tensor_type(node.inputs[0]).element_type == ElementType::I8;
    let (weights, sliding) = match &node.op {
        Op::Dense(dense) => (
            Weights::Float {
                weights: &dense.weights,
                bias: dense.bias.as_ref(),
            },
            None,
        ),
        Op::Convolution(layer) => (
            Weights::Float {
                weights: &layer.weights,
                bias: layer.bias.as_ref(),
            },
            Some((&layer.windows, layer.groups)),
        ),
        Op::QuantizedDense(weights) => (
            Weights::Quantized {
                weights,
                signed_input,
            },
            None,
        ),
        Op::QuantizedConvolution {
            weights,
            windows,
            groups,
        } => (
            Weights::Quantized {
                weights,
                signed_input,
            },
            Some((windows, *groups)),
        ),
        _ => return None,
    };

    let (input, output) = (lowering.shape(node.inputs[0]), lowering.shape(node.output));
    let geometry = match sliding {
        Some((windows, groups)) => Geometry {
            slides: Slide::both(windows, input, output)?,
            channels: input[1],
            filters: output[1],
            groups,
        },
        None => Geometry {
            slides: [Slide::FLAT; 2],
            channels: *input.last()?,
            filters: *output.last()?,
            groups: 1,
        },
    };
    geometry
        .is_practical()
        .then_some((weights, geometry, sliding.is_none()))
}

fn stage(weights: Weights, geometry: Geometry, format: Format, planar: bool) -> Stage {
    let (flip, zero_point) = match weights {
        Weights::Float { .. } => (0, 0),
        Weights::Quantized {
            weights,
            signed_input,
        } => (
            u8::from(signed_input) << 7,
            unsigned_zero_point(weights, signed_input),
        ),
    };
    Stage {
        geometry,
        format,
        planar,
        flip,
        zero_point,
    }
}

fn finish(weights: Weights, bounds: Option<(f32, f32)>) -> Finish {
    let Weights::Quantized { weights, .. } = weights else {
        return Finish::Float { bounds };
    };
    let target = match weights.output {
        Some(QuantizedOutput {
            zero_point,
            min,
            max,
        }) => IntegerTarget::Quantized {
            zero_point,
            low: min,
            high: max,
        },
        None => IntegerTarget::FLOATS,
    };
    Finish::Integer {
        scales: weights.scales.clone(),
        target,
    }
}
