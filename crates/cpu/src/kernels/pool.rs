//! Maximum and average pooling of channels-last images.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use microtome_compiler::ir::{PoolKind, Window};
use microtome_compiler::{Budget, Error};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::copy::FETCH_CYCLES;
use crate::buffer::Buffer;
use crate::simd::InstructionSet;
use crate::simd::block::{Blocks, Lanes, WIDTH, dispatch_blocks, each_lane, greatest};
use crate::team::Team;

/// Vectors that are pooled together, so that they share the loops and their instructions overlap.
const TOGETHER: usize = 4;

/// About how many elements are written between two looks for cancellation.
const MAX_RUN: usize = 4096;

/// The most elements that are pooled at once where only some of them are wanted.
const SPARSE_RUN: usize = 256;

/// How a window slides along one axis of an image.
#[derive(Clone, Copy)]
pub struct Slide {
    pub window: Window,
    pub input: usize,
    pub output: usize,
}

impl Slide {
    /// An axis of length 1, which makes a line an image.
    pub const FLAT: Self = Self {
        window: Window {
            kernel: 1,
            stride: 1,
            dilation: 1,
            pad_before: 0,
            pad_after: 0,
        },
        input: 1,
        output: 1,
    };

    /// Down and across, from one `[B, C, spatial..]` to another. `None` beyond two spatial axes.
    pub fn both(windows: &[Window], input: &[usize], output: &[usize]) -> Option<[Self; 2]> {
        let along = |axis: usize| Self {
            window: windows[axis],
            input: input[2 + axis],
            output: output[2 + axis],
        };
        match windows.len() {
            1 => Some([Self::FLAT, along(0)]),
            2 => Some([along(0), along(1)]),
            _ => None,
        }
    }

    pub fn padded(&self) -> usize {
        self.window.pad_before + self.input + self.window.pad_after
    }

    /// The taps of the window at `position` that fall within `bounds` of the padded axis.
    fn taps_within(&self, position: usize, bounds: Range<usize>) -> Range<usize> {
        let Window {
            kernel,
            stride,
            dilation,
            ..
        } = self.window;
        let first_from = |bound: usize| {
            bound
                .saturating_sub(position * stride)
                .div_ceil(dilation)
                .min(kernel)
        };
        first_from(bounds.start)..first_from(bounds.end)
    }
}

/// The part of one window, along one axis, that lies on the image.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Span {
    /// In elements.
    offset: usize,
    taps: usize,
    /// The taps that an average divides by.
    counted: usize,
}

/// A pooling of images of one size.
pub struct Pool {
    kind: PoolKind,
    spans: [Buffer<Span>; 2],
    /// Elements from one tap to the next.
    steps: [usize; 2],
    channels: usize,
    input_length: usize,
    /// From one window to the next across, in pixels.
    stride: usize,
    /// The columns whose windows lie wholly on the image, and so can be pooled together.
    run: Range<usize>,
    /// The most taps under one window.
    taps: usize,
}

impl Pool {
    pub fn new(
        kind: PoolKind,
        [down, across]: [Slide; 2],
        channels: usize,
        budget: &Budget,
    ) -> Result<Self, Error> {
        let spans = |slide: Slide, unit: usize| {
            let Window {
                stride,
                dilation,
                pad_before,
                ..
            } = slide.window;
            Buffer::from_fn(slide.output, budget, "pooling windows", |position| {
                let taps = slide.taps_within(position, pad_before..pad_before + slide.input);
                let first = position * stride + taps.start * dilation;
                let counted = match kind {
                    PoolKind::AverageWithPadding => slide.taps_within(position, 0..slide.padded()),
                    PoolKind::Max | PoolKind::Average => taps.clone(),
                };
                Span {
                    offset: first.saturating_sub(pad_before).min(slide.input) * unit,
                    taps: taps.len(),
                    counted: counted.len().max(1),
                }
            })
        };
        let line = across.input * channels;
        let spans = [spans(down, line)?, spans(across, channels)?];

        let Window { kernel, stride, .. } = across.window;
        let is_whole = |span: &Span| span.taps == kernel;
        let first = spans[1].iter().position(is_whole);
        let count = spans[1].iter().filter(|span| is_whole(span)).count();
        Ok(Self {
            kind,
            spans,
            stride,
            run: first.map_or(0..0, |first| first..first + count),
            taps: kernel.min(across.input) * down.window.kernel.min(down.input),
            steps: [
                down.window.dilation.saturating_mul(line),
                across.window.dilation.saturating_mul(channels),
            ],
            channels,
            input_length: down.input * line,
        })
    }

    pub fn name(&self) -> &'static str {
        match self.kind {
            PoolKind::Max => "max pool",
            PoolKind::Average | PoolKind::AverageWithPadding => "average pool",
        }
    }

    /// Pools every image of `input`.
    pub fn run(
        &self,
        set: InstructionSet,
        team: Team,
        input: &[f32],
        output: &mut [f32],
        cancelled: &AtomicBool,
    ) {
        let cycles = (output.len() / WIDTH).saturating_mul(2 * self.taps + FETCH_CYCLES);
        let cycles = cycles.saturating_add(input.len() / WIDTH * FETCH_CYCLES);
        team.pieces(output, self.channels, cycles, |range, output| {
            let first = range.start / self.channels;
            dispatch_blocks!(set, |simd| match self.kind {
                PoolKind::Max => self.pixels::<true>(simd, input, first, output, cancelled),
                _ => self.pixels::<false>(simd, input, first, output, cancelled),
            });
        });
    }

    /// Writes the output from pixel `first` on, counting through all its images.
    #[inline(always)]
    fn pixels<const MAX: bool>(
        &self,
        simd: impl Blocks,
        input: &[f32],
        first: usize,
        mut output: &mut [f32],
        cancelled: &AtomicBool,
    ) {
        let ([height, width], channels) = (self.spans.each_ref().map(|it| it.len()), self.channels);
        let (mut image, mut line, mut column) = (
            first / width / height,
            first / width % height,
            first % width,
        );
        let (mut left, pitch) = (
            output.len() / channels,
            self.stride.saturating_mul(channels),
        );
        let is_sparse = self.stride > 1 && pitch <= WIDTH / 2;
        let longest = if is_sparse {
            SPARSE_RUN / pitch
        } else {
            MAX_RUN.div_ceil(channels)
        };

        while left > 0 && !cancelled.load(Ordering::Relaxed) {
            let count = match self.run.contains(&column) {
                true => (self.run.end - column).min(longest).min(left),
                false => 1,
            };
            let targets;
            (targets, output) = output.split_at_mut(count * channels);
            let windows = Windows::<MAX> {
                image: &input[image * self.input_length..][..self.input_length],
                spans: [self.spans[0][line], self.spans[1][column]],
                steps: self.steps,
            };

            if self.stride == 1 || count == 1 {
                windows.adjacent(simd, targets);
            } else if is_sparse {
                // With few channels, it is quicker to pool at every pixel and then to leave some out.
                let mut all = [0.0; SPARSE_RUN];
                windows.adjacent(simd, &mut all[..(count - 1) * pitch + channels]);
                for channel in 0..channels {
                    for pixel in 0..count {
                        targets[pixel * channels + channel] = all[pixel * pitch + channel];
                    }
                }
            } else {
                windows.strided(simd, [count, channels], pitch, targets);
            }

            (left, column) = (left - count, column + count);
            if column == width {
                (line, column) = (line + 1, 0);
            }
            if line == height {
                (image, line) = (image + 1, 0);
            }
        }
    }
}

/// Windows of one shape, from the one that the spans give onward.
struct Windows<'a, const MAX: bool> {
    image: &'a [f32],
    spans: [Span; 2],
    steps: [usize; 2],
}

impl<const MAX: bool> Windows<'_, MAX> {
    /// Fills `output` from windows that are one element apart.
    #[inline(always)]
    fn adjacent(&self, simd: impl Blocks, output: &mut [f32]) {
        let (blocks, rest) = output.as_chunks_mut::<{ TOGETHER * WIDTH }>();
        let mut first = 0;
        for block in blocks {
            let results = self.vectors::<TOGETHER>(simd, first, WIDTH);
            block.copy_from_slice(results.as_flattened());
            first += block.len();
        }
        for vector in rest.chunks_mut(WIDTH) {
            simd.write(self.vectors::<1>(simd, first, 0)[0], vector);
            first += WIDTH;
        }
    }

    /// Fills the channels of some pixels, whose windows are `pitch` elements apart.
    #[inline(always)]
    fn strided(
        &self,
        simd: impl Blocks,
        [pixels, channels]: [usize; 2],
        pitch: usize,
        output: &mut [f32],
    ) {
        let mut pixel = 0;
        while pixel < pixels {
            let is_full = pixel + TOGETHER <= pixels;
            for channel in (0..channels).step_by(WIDTH) {
                let (first, lanes) = (pixel * pitch + channel, WIDTH.min(channels - channel));
                let output = &mut output[pixel * channels + channel..];
                if is_full {
                    for (index, &results) in self
                        .vectors::<TOGETHER>(simd, first, pitch)
                        .iter()
                        .enumerate()
                    {
                        simd.write(results, &mut output[index * channels..][..lanes]);
                    }
                } else {
                    simd.write(self.vectors::<1>(simd, first, 0)[0], &mut output[..lanes]);
                }
            }
            pixel += if is_full { TOGETHER } else { 1 };
        }
    }

    /// Pools vectors that lie `pitch` elements apart, from `first` on. They may overhang the image.
    #[inline(always)]
    fn vectors<const COUNT: usize>(
        &self,
        simd: impl Blocks,
        first: usize,
        pitch: usize,
    ) -> [Lanes<f32>; COUNT] {
        let [down, across] = self.spans;
        let mut totals = [[if MAX { f32::NEG_INFINITY } else { 0.0 }; WIDTH]; COUNT];
        for line in 0..down.taps {
            let first = first + down.offset + line * self.steps[0] + across.offset;
            for tap in 0..across.taps {
                let values = &self.image[first + tap * self.steps[1]..];
                for (vector, total) in totals.iter_mut().enumerate() {
                    let values = simd.read(&values[vector * pitch..], 0.0);
                    *total = each_lane!(|lane| match MAX {
                        true => greatest(total[lane], values[lane]),
                        false => total[lane] + values[lane],
                    });
                }
            }
        }
        if !MAX {
            let count = down.counted as f32 * across.counted as f32;
            for total in &mut totals {
                *total = each_lane!(|lane| total[lane] / count);
            }
        }
        totals
    }
}
