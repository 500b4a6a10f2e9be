//! Dense layers and convolutions, in floats or integers, with the nodes that follow them fused in.

mod filters;
mod geometry;
mod pass;
mod run;
mod stage;
mod tail;
mod transposed;
pub mod winograd;

use microtome_compiler::Error;
use microtome_compiler::ir::{Convolution, Dense, Node, Op, QuantizedOutput, ValueId, Window};
use microtome_convert::ElementType;

use self::filters::{Filters, Kind, Places, Weights};
use self::geometry::Geometry;
use self::pass::{Finish, Pass};
use self::run::{ImageBytes, Layer, PlainLayer, ZeroPoint};
use self::stage::Form;
use self::tail::{Tail, Takes};
use super::Lowered;
use crate::buffer::LINE;
use crate::kernels::gemm::IntegerTarget;
use crate::lower::{Draft, Layout, Lowering, Order};

/// Before a pool, small images are taken together until they have this many pixels, to reuse the weights.
const PIXELS_AT_ONCE: usize = 384;

/// A row-major input with more channels and elements is transposed by a step of its own, in vectors.
const MAX_PLANAR: [usize; 2] = [15, 8 << 10];

pub(super) fn lower(lowering: &mut Lowering, node: &Node) -> Result<Lowered, Error> {
    if let Lowered::Done = winograd::lower(lowering, node)? {
        return Ok(Lowered::Done);
    }
    let (weights, sliding) = match &node.op {
        Op::Dense(Dense { weights, bias }) => (
            Weights::Float {
                weights,
                bias: bias.as_ref(),
            },
            None,
        ),
        Op::BlockDense(weights) => (Weights::Blocks(weights), None),
        Op::QuantizedDense(weights) => (Weights::Quantized(weights), None),
        Op::Convolution(Convolution {
            weights,
            bias,
            windows,
            groups,
        }) => (
            Weights::Float {
                weights,
                bias: bias.as_ref(),
            },
            Some((&windows[..], *groups)),
        ),
        Op::QuantizedConvolution {
            weights,
            windows,
            groups,
        } => (Weights::Quantized(weights), Some((&windows[..], *groups))),
        Op::TransposedConvolution(layer) => return transposed::lower(lowering, node, layer),
        _ => return Ok(Lowered::Declined),
    };
    let reading = match sliding {
        Some(sliding) => Reading::convolution(lowering, node, sliding),
        None => Reading::dense(lowering, node, weights),
    };
    let Some(reading) = reading else {
        return Ok(Lowered::Declined);
    };
    lower_layer(lowering, node, weights, reading)?;
    Ok(Lowered::Done)
}

/// How a layer reads its input and its weights.
struct Reading {
    geometry: Geometry,
    order: Order,
    places: Places,
}

impl Reading {
    /// It reads a flattened image as that lies, through weights that are permuted to match.
    fn dense(lowering: &Lowering, node: &Node, weights: Weights) -> Option<Self> {
        let (&depth, &columns) = (
            lowering.shape(node.inputs[0]).last()?,
            lowering.shape(node.output).last()?,
        );
        let order = match lowering.order(node.inputs[0]) {
            _ if matches!(weights, Weights::Blocks(_)) => Order::Standard,
            order @ Order::ChannelsLast {
                channels,
                positions,
            } if depth.is_multiple_of(channels * positions) => order,
            _ => Order::Standard,
        };
        Some(Self {
            geometry: Geometry::dense(lowering.elements(node.inputs[0]) / depth, depth, columns),
            order,
            places: Places {
                filters: Layout::new(0, [(columns, depth.cast_signed())]),
                elements: order.layout(depth).in_memory_order(),
                kind: Kind::Dense,
            },
        })
    }

    fn convolution(
        lowering: &Lowering,
        node: &Node,
        (windows, groups): (&[Window], usize),
    ) -> Option<Self> {
        let shapes = [node.inputs[0], node.output].map(|value| lowering.shape(value));
        let geometry = Geometry::sliding(windows, groups, shapes)?;
        let (pixels, channels) = (geometry.kernel_pixels(), geometry.channels / groups);
        let is_large =
            geometry.channels > MAX_PLANAR[0] && lowering.elements(node.inputs[0]) > MAX_PLANAR[1];
        Some(Self {
            geometry,
            order: match is_large {
                true => Order::channels_last(shapes[0]),
                false => lowering.strided_order(node.inputs[0]),
            },
            places: Places {
                filters: Layout::new(0, [(geometry.filters, (channels * pixels).cast_signed())]),
                elements: Layout::new(0, [(pixels, 1), (channels, pixels.cast_signed())]),
                kind: Kind::Convolution,
            },
        })
    }
}

fn lower_layer(
    lowering: &mut Lowering,
    node: &Node,
    weights: Weights,
    reading: Reading,
) -> Result<(), Error> {
    let (geometry, is_dense) = (reading.geometry, reading.places.kind == Kind::Dense);
    let graph = lowering.graph;
    let [input, sums] = [node.inputs[0], node.output].map(|value| graph.tensor_type(value));
    let order_of = |value: ValueId| match is_dense {
        true => Order::Standard,
        false => Order::channels_last(&graph.tensor_type(value).shape),
    };

    let is_float = !matches!(weights, Weights::Quantized(_));
    let takes = Takes {
        order: order_of(node.output),
        columns: geometry.filters,
        residual: is_float,
        bounds: is_float,
        other_sizes: true,
        pool: !is_dense,
    };
    let tail = Tail::fuse(lowering, node.output, takes)?;
    let (output, pixels) = (graph.tensor_type(tail.output), geometry.output_pixels());

    let images_per_row = input.elements() / (geometry.input_pixels() * geometry.channels);
    let images_at_once = match tail.pool {
        Some(_) => (PIXELS_AT_ONCE / pixels).clamp(1, images_per_row * lowering.max_rows),
        None => images_per_row * lowering.max_rows,
    };
    let form = Form {
        is_planar: !is_dense && reading.order != order_of(node.inputs[0]),
        flip: u8::from(input.element_type == ElementType::I8) << 7,
    };
    let filters = Filters::shared(lowering, weights, geometry, reading.places)?;
    let finish = finish(weights, sums.element_type, tail.bounds)?;
    let pass = Pass::new(geometry, form, filters, finish, images_at_once);

    let description = tail.describe(node.op.name());
    let mut inputs = vec![lowering.read(node.inputs[0], reading.order)];
    let zero_point = match (weights, node.inputs.get(1)) {
        (_, Some(&zero_point)) => {
            inputs.push(lowering.read(zero_point, Order::Standard));
            ZeroPoint::Operand(form.flip)
        }
        (Weights::Quantized(weights), _) => {
            ZeroPoint::Fixed(weights.input_zero_point.to_le_bytes()[0] ^ form.flip)
        }
        _ => ZeroPoint::Fixed(0),
    };
    inputs.extend(tail.operands);

    let is_alone = inputs.len() == 1 && tail.epilogue.is_none() && tail.pool.is_none();
    let draft = if let Some(filters) = pass.plain().filter(|_| is_alone) {
        let step = PlainLayer {
            filters,
            bounds: tail.bounds,
            pixels_per_row: images_per_row * pixels,
        };
        Draft::new(step, description, inputs)
    } else {
        let sizes = [sums, output].map(|tensor| tensor.element_type.size());
        let bytes = ImageBytes {
            input: input.bytes() / images_per_row,
            unpooled: sums.bytes() / images_per_row,
            output: output.bytes() / images_per_row,
        };
        let unpooled_bytes = (tail.pool.as_ref()).map_or(0, |_| {
            (images_at_once * bytes.unpooled).next_multiple_of(LINE)
        });
        let pass_bytes = lowering
            .options
            .team
            .scratch_bytes(pass.scratch_bytes(sizes[0] != sizes[1]));
        let step = Layer {
            pass,
            zero_point,
            has_residual: tail.has_residual,
            epilogue: tail.epilogue,
            pool: tail.pool,
            images_per_row,
            images_at_once,
            bytes,
            sizes,
            unpooled_bytes,
        };
        Draft::new(step, description, inputs)
            .with_scratch(pass_bytes.saturating_add(unpooled_bytes))
    };
    lowering.write(draft, tail.output, order_of(tail.output));
    Ok(())
}

fn finish(
    weights: Weights,
    sums: ElementType,
    bounds: Option<(f32, f32)>,
) -> Result<Finish, Error> {
    let Weights::Quantized(weights) = weights else {
        return Ok(Finish::Float { bounds });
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
        None if sums == ElementType::I32 => IntegerTarget::Sums,
        None => IntegerTarget::Floats,
    };
    Ok(Finish::Integer {
        scales: weights.scales.settle()?,
        target,
    })
}
