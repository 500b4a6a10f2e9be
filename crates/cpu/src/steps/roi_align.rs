//! Pools boxes of channels-last images, with vectors across the channels.

use std::sync::atomic::{AtomicBool, Ordering};

use microtome_compiler::Fault;
use microtome_compiler::ir::{self, BoxSide, Node};
use microtome_convert::ElementType;

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::view_mut;
use crate::kernels::mix::add_pixels;
use crate::lower::{Draft, Lowering, Order};
use crate::simd::{Simd, dispatch};

/// How many taps are summed in registers.
const MAX_TAPS: usize = 32;

pub(super) fn lower(lowering: &mut Lowering, node: &Node, align: &ir::RoiAlign) -> Lowered {
    if lowering.element_type(node.output) != ElementType::F32 {
        return Lowered::Declined;
    }
    let (input, output) = (lowering.shape(node.inputs[0]), lowering.shape(node.output));
    let step = RoiAlign {
        align: *align,
        input: input.try_into().expect("images have two axes"),
        output: output.try_into().expect("images have two axes"),
    };
    let orders = [
        Order::channels_last(input),
        Order::Standard,
        Order::Standard,
    ];
    let inputs =
        (node.inputs.iter().zip(orders)).map(|(&input, order)| lowering.read(input, order));
    let draft = Draft::new(step, "roi align", inputs.collect());
    lowering.write(draft, node.output, Order::channels_last(output));
    Lowered::Done
}

struct RoiAlign {
    align: ir::RoiAlign,
    input: [usize; 4],
    output: [usize; 4],
}

impl Step for RoiAlign {
    fn run(&self, batch: Batch<'_>) {
        let ([size, channels, height, width], [boxes, _, rows, columns]) =
            (self.input, self.output);
        let Batch {
            set,
            inputs,
            cancelled,
            ..
        } = batch;
        let image_of = |index: i64| usize::try_from(index).ok().filter(|&image| image < size);
        for row in 0..batch.rows {
            if let Some(&index) = inputs
                .row(2, row)
                .iter()
                .find(|&&it| image_of(it).is_none())
            {
                batch
                    .faults
                    .report(row, Fault::IndexOutOfRange { index, size });
            }
        }

        let (output, line) = (view_mut::<f32>(batch.output), columns * channels);
        let cycles = output.len() * (2 + 100 / channels);
        batch.team.pieces(output, line, cycles, |range, output| {
            for (index, output) in (range.start / line..).zip(output.chunks_exact_mut(line)) {
                let (row, roi) = (index / rows / boxes, index / rows % boxes);
                let Some(image) = image_of(inputs.row(2, row)[roi]) else {
                    continue;
                };
                let image = &inputs.row::<f32>(0, row)[image * height * width * channels..];
                let corners = &inputs.row::<f32>(1, row)[4 * roi..];
                let sides = [
                    self.align.side([corners[1], corners[3]], rows, height),
                    self.align.side([corners[0], corners[2]], columns, width),
                ];
                dispatch!(set, |simd| {
                    for (column, output) in output.chunks_exact_mut(channels).enumerate() {
                        self.bin(
                            simd,
                            image,
                            &sides,
                            [index % rows, column],
                            output,
                            cancelled,
                        );
                    }
                });
            }
        });
    }
}

impl RoiAlign {
    #[inline(always)]
    fn bin<S: Simd>(
        &self,
        simd: S,
        image: &[f32],
        [down, across]: &[BoxSide; 2],
        [row, column]: [usize; 2],
        output: &mut [f32],
        cancelled: &AtomicBool,
    ) {
        let (takes_max, width) = (self.align.takes_max, self.input[3]);
        let samples = down.samples.saturating_mul(across.samples).max(1);
        let share = if takes_max { 1.0 } else { 1.0 / samples as f32 };
        output.fill(if takes_max { f32::NEG_INFINITY } else { 0.0 });

        let (mut taps, mut count, mut inside) = ([(0, 0.0); MAX_TAPS], 0, 0);
        for sample in down.candidates(row) {
            if cancelled.load(Ordering::Relaxed) {
                return;
            }
            let Some(ys) = down.taps(row, sample) else {
                continue;
            };
            for sample in across.candidates(column) {
                let Some(xs) = across.taps(column, sample) else {
                    continue;
                };
                if count == MAX_TAPS {
                    self.take(simd, image, &taps, output);
                    count = 0;
                }
                for corner in 0..4 {
                    let (y, x) = (ys[corner / 2], xs[corner % 2]);
                    taps[count + corner] = (y.0 * width + x.0, y.1 * x.1 * share);
                }
                (count, inside) = (count + 4, inside + 1);
            }
        }
        self.take(simd, image, &taps[..count], output);

        // A sample outside the image counts as zero.
        if takes_max && inside < samples {
            output
                .iter_mut()
                .for_each(|y| *y = y.clamp(0.0, f32::INFINITY));
        }
    }

    #[inline(always)]
    fn take<S: Simd>(&self, simd: S, image: &[f32], taps: &[(usize, f32)], output: &mut [f32]) {
        if !self.align.takes_max {
            return add_pixels(simd, image, taps, output);
        }
        for &(pixel, weight) in taps {
            let values = &image[pixel * output.len()..];
            for (peak, value) in output.iter_mut().zip(values) {
                let term = value * weight;
                *peak = if term > *peak || term.is_nan() {
                    term
                } else {
                    *peak
                };
            }
        }
    }
}
