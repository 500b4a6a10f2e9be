//! Samples images at the points of a grid. The taps of a block of points are found with vectors, once
//! for all channels.

use std::ops::Range;

use microtome_compiler::ir::{self, Filter, Node, Padding};
use microtome_convert::ElementType;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::view_mut;
use crate::kernels::mix::add_pixels;
use crate::lower::{Draft, Lowering, Order};
use crate::simd::{LANES, Simd, dispatch};
use crate::team::{Shared, cut};

const BLOCK: usize = 64;

/// Those of a cubic filter along three axes.
const MAX_TAPS: usize = 4 * 4 * 4;

/// The pixel of a tap that reads zero. It is past the end of any image.
const OUTSIDE: u32 = u32::MAX;

/// Added to a smaller whole number, it leaves that number in the low bits.
const TWO_TO_23: f32 = 8_388_608.0;

pub(super) fn lower(lowering: &mut Lowering, node: &Node, sample: &ir::GridSample) -> Lowered {
    let (x, grid) = (node.inputs[0], node.inputs[1]);
    let (input, output) = (
        lowering.graph.tensor_type(x),
        lowering.graph.tensor_type(node.output),
    );
    let ([images, channels, pixels], [.., points]) = (input.around(1), output.around(1));
    let sizes = input.shape[2..].to_vec();
    let fits = i32::try_from(pixels).is_ok() && sizes.iter().all(|&it| (it as f32) < TWO_TO_23);
    if input.element_type != ElementType::F32 || !fits {
        return Lowered::Declined;
    }

    // Vectors across the channels repay a transpose, unless little of the image is read.
    let is_transposed = lowering.strided_order(x) != Order::Standard;
    let channels_last = channels >= LANES && (is_transposed || 8 * points >= pixels);
    let [from, to] = [input, output].map(|tensor| match channels_last {
        true => Order::channels_last(&tensor.shape),
        false => Order::Standard,
    });
    let planes = Order::transposed(points, sizes.len());
    let (grid_order, grid_strides) = match lowering.order(grid) == planes {
        true => (planes, [1, points]),
        false => (Order::Standard, [sizes.len(), 1]),
    };

    let step = GridSample {
        sample: *sample,
        taps: sizes.iter().map(|_| sample.filter.taps()).product(),
        sizes,
        images,
        channels,
        pixels,
        points,
        channels_last,
        grid_strides,
    };
    let scratch_bytes = (lowering.options.team).scratch_bytes(step.taps * size_of::<Taps>());
    let inputs = vec![lowering.read(x, from), lowering.read(grid, grid_order)];
    let draft = Draft::new(step, "grid sample", inputs).with_scratch(scratch_bytes);
    lowering.write(draft, node.output, to);
    Lowered::Done
}

struct GridSample {
    sample: ir::GridSample,
    sizes: Vec<usize>,
    /// Of one point.
    taps: usize,
    images: usize,
    channels: usize,
    pixels: usize,
    points: usize,
    channels_last: bool,
    /// From a point to the next, and from one of its coordinates to the next.
    grid_strides: [usize; 2],
}

/// One tap of each point of a block.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Taps {
    pixels: [u32; BLOCK],
    weights: [f32; BLOCK],
}

impl Step for GridSample {
    fn run(&self, batch: Batch<'_>) {
        let Self {
            images,
            channels,
            pixels,
            points,
            ..
        } = *self;
        let Batch {
            set, team, inputs, ..
        } = batch;
        let output = Shared::from(view_mut::<f32>(batch.output));
        let (blocks, coordinates) = (points.div_ceil(BLOCK), points * self.sizes.len());
        let tasks = batch.rows * images * blocks;
        let parts = team.parts(output.len() * self.taps).min(tasks);

        team.each_with(parts, batch.scratch, |part, scratch| {
            let taps = &mut view_mut::<Taps>(scratch)[..self.taps];
            for task in cut(tasks, 1, parts, part) {
                let (index, first) = (task / blocks, task % blocks * BLOCK);
                let (row, own, count) = (index / images, index % images, BLOCK.min(points - first));
                let image = &inputs.row::<f32>(0, row)[own * channels * pixels..];
                let grid = &inputs.row::<f32>(1, row)[own * coordinates..];
                dispatch!(set, |_simd| self.find_taps(
                    grid,
                    first..first + count,
                    taps
                ));

                let start = index * channels * points;
                // SAFETY: each block of points belongs to one part.
                let own = |at: usize, length: usize| unsafe {
                    output.part(start + at..start + at + length)
                };
                if self.channels_last {
                    let output = own(first * channels, count * channels);
                    dispatch!(set, |simd| self.mix_pixels(simd, image, taps, output));
                    continue;
                }
                for (channel, plane) in image.chunks_exact(pixels).take(channels).enumerate() {
                    let output = own(channel * points + first, count);
                    dispatch!(set, |_simd| mix_plane(plane, taps, output));
                }
            }
        });
    }
}

impl GridSample {
    #[inline(always)]
    fn find_taps(&self, grid: &[f32], points: Range<usize>, taps: &mut [Taps]) {
        let ([point_stride, axis_stride], width) = (self.grid_strides, self.sample.filter.taps());
        taps[0] = Taps {
            pixels: [0; BLOCK],
            weights: [1.0; BLOCK],
        };
        let mut found = 1;
        for (axis, &size) in self.sizes.iter().enumerate() {
            let start = points.start * point_stride + (self.sizes.len() - 1 - axis) * axis_stride;
            let mut coordinates = [0.0; BLOCK];
            for (point, coordinate) in coordinates[..points.len()].iter_mut().enumerate() {
                *coordinate = grid[start + point * point_stride];
            }

            // Each tap so far branches into those of this axis. The first branch overwrites it, last.
            let stride = u32::try_from(size).expect("larger images are declined");
            for branch in (0..width).rev() {
                let inner = self.axis_taps(&coordinates, size, branch);
                for tap in 0..found {
                    let mut both = taps[tap];
                    for point in 0..BLOCK {
                        let (outer, own) = (both.pixels[point], inner.pixels[point]);
                        let pixel = outer.wrapping_mul(stride).wrapping_add(own);
                        both.pixels[point] = if outer.max(own) == OUTSIDE {
                            OUTSIDE
                        } else {
                            pixel
                        };
                        both.weights[point] *= inner.weights[point];
                    }
                    taps[branch * found + tap] = both;
                }
            }
            found *= width;
        }
    }

    /// One of the filter's taps along an axis of `size` pixels.
    #[inline(always)]
    fn axis_taps(&self, coordinates: &[f32; BLOCK], size: usize, tap: usize) -> Taps {
        let ir::GridSample {
            filter, padding, ..
        } = self.sample;
        let ((edge, span), last) = (self.sample.extent(size), (size - 1) as f32);
        let mut taps = Taps {
            pixels: [0; BLOCK],
            weights: [1.0; BLOCK],
        };
        let mut places = [0.0; BLOCK];
        for ((place, weight), x) in places.iter_mut().zip(&mut taps.weights).zip(coordinates) {
            let at = (x + 1.0) * (span / 2.0) + edge;
            *place = match filter {
                Filter::Nearest => at.round_ties_even(),
                Filter::Linear => at.floor() + tap as f32,
                Filter::Cubic => at.floor() + (tap as f32 - 1.0),
            };
            *weight = (*place - at).abs();
        }
        // Each filter has a loop of its own, so that it becomes vector code.
        let (weights, a) = (taps.weights.iter_mut(), ir::GridSample::CUBIC_COEFFICIENT);
        match filter {
            Filter::Nearest => weights.for_each(|it| *it = 1.0),
            Filter::Linear => weights.for_each(|it| *it = Filter::Linear.weight(*it, a)),
            Filter::Cubic => weights.for_each(|it| *it = Filter::Cubic.weight(*it, a)),
        }

        if padding == Padding::Reflection && span > 0.0 {
            for place in &mut places {
                let distance = (*place - edge).abs();
                let phase = distance - (distance / (2.0 * span)).floor() * (2.0 * span);
                *place = edge + span - (phase - span).abs();
            }
        }
        for (pixel, place) in taps.pixels.iter_mut().zip(places) {
            let inside = place.max(0.0).min(last);
            *pixel = match padding == Padding::Zeros && inside != place {
                true => OUTSIDE,
                false => (inside + TWO_TO_23).to_bits() - TWO_TO_23.to_bits(),
            };
        }
        taps
    }

    #[inline(always)]
    fn mix_pixels<S: Simd>(&self, simd: S, image: &[f32], taps: &[Taps], output: &mut [f32]) {
        let mut inside = [(0, 0.0); MAX_TAPS];
        for (point, output) in (0..BLOCK).zip(output.chunks_exact_mut(self.channels)) {
            // A weight of NaN gives NaN, even outside the image.
            let (mut count, mut zero) = (0, 0.0);
            for tap in taps {
                inside[count] = (tap.pixels[point] as usize, tap.weights[point]);
                count += usize::from(tap.pixels[point] != OUTSIDE);
                zero += 0.0 * tap.weights[point];
            }
            output.fill(zero);
            add_pixels(simd, image, &inside[..count], output);
        }
    }
}

#[inline(always)]
fn mix_plane(plane: &[f32], taps: &[Taps], output: &mut [f32]) {
    let mut sums = [0.0; BLOCK];
    for tap in taps {
        let mut values = [0.0; BLOCK];
        for (value, &pixel) in values.iter_mut().zip(&tap.pixels) {
            *value = plane[(pixel as usize).min(plane.len() - 1)];
        }
        for point in 0..BLOCK {
            let value = if tap.pixels[point] == OUTSIDE {
                0.0
            } else {
                values[point]
            };
            sums[point] += value * tap.weights[point];
        }
    }
    output.copy_from_slice(&sums[..output.len()]);
}
