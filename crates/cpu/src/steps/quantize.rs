//! Quantization to `u8` by a scale and a zero point that the model computes, in any layout.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32};

use microtome_compiler::evaluate::dynamic_scale;
use microtome_compiler::ir::Node;

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::{LINE, view_mut};
use crate::lower::{Draft, Layout, Lowering, Order};
use crate::simd::{ROUNDER, dispatch_vectors};
use crate::team::cut;

/// The packed layout in which a node's first input is cheapest to read.
fn layout(lowering: &Lowering, node: &Node) -> Layout {
    let transposed = lowering.transposed_layout(node.inputs[0]);
    transposed.unwrap_or_else(|| Layout::dense(lowering.elements(node.inputs[0])))
}

pub(super) fn scale(lowering: &mut Lowering, node: &Node) -> Lowered {
    let input = lowering.read_as(node.inputs[0], &layout(lowering, node));
    lowering.write(
        Draft::new(Scale, node.op.name(), vec![input]),
        node.output,
        Order::Standard,
    );
    Lowered::Done
}

pub(super) fn quantize(lowering: &mut Lowering, node: &Node) -> Lowered {
    let layout = layout(lowering, node);
    let inputs = vec![
        lowering.read_as(node.inputs[0], &layout),
        lowering.read(node.inputs[1], Order::Standard),
    ];
    lowering.write_as(
        Draft::new(Quantize, node.op.name(), inputs),
        node.output,
        layout,
    );
    Lowered::Done
}

struct Scale;

impl Step for Scale {
    fn run(&self, batch: Batch<'_>) {
        let Batch {
            set, team, inputs, ..
        } = batch;
        for (row, output) in view_mut::<[f32; 2]>(batch.output).iter_mut().enumerate() {
            // The greatest bits are the greatest float's if they count as signed, and otherwise the
            // least float's. NaN beats any number of its sign.
            let zeros = ((-0.0_f32).to_bits(), 0);
            let (least, greatest) = (AtomicU32::new(zeros.0), AtomicI32::new(zeros.1));
            let bits = inputs.row::<u32>(0, row);
            let parts = team.threads(bits.len());

            team.each(parts, |part| {
                let (low, high) = dispatch_vectors!(set, |_vectors| {
                    let (mut low, mut high) = zeros;
                    for &bits in &bits[cut(bits.len(), LINE, parts, part)] {
                        (low, high) = (low.max(bits), high.max(bits.cast_signed()));
                    }
                    (low, high)
                });
                least.fetch_max(low, Relaxed);
                greatest.fetch_max(high, Relaxed);
            });
            let [least, greatest] =
                [least.into_inner(), greatest.into_inner().cast_unsigned()].map(f32::from_bits);
            *output = dynamic_scale(least, greatest);
        }
    }
}

/// Its operands are the floats, and their scale and zero point.
struct Quantize;

impl Step for Quantize {
    #[allow(
        clippy::cast_possible_truncation,
        reason = "the values are clamped to fit"
    )]
    fn run(&self, batch: Batch<'_>) {
        let Batch {
            set, team, inputs, ..
        } = batch;
        let length = batch.output.len() / batch.rows;

        for (row, output) in batch.output.chunks_mut(length).enumerate() {
            let [scale, zero_point] = inputs.row::<[f32; 2]>(1, row)[0];
            team.pieces(output, LINE, 2 * length, |range, output| {
                let input = &inputs.row::<f32>(0, row)[range];
                dispatch_vectors!(set, |_vectors| {
                    let (scale, low, high, shift) =
                        (scale, -zero_point, 255.0 - zero_point, zero_point as u8);
                    for (byte, value) in output.iter_mut().zip(input) {
                        // NaN fails the first test, and so becomes the least byte.
                        let scaled = value / scale;
                        let raised = if scaled > low { scaled } else { low };
                        let clamped = if raised < high { raised } else { high };
                        *byte = ((clamped + ROUNDER).to_bits() as u8).wrapping_add(shift);
                    }
                });
            });
        }
    }
}
