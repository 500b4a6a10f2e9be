//! Maximum and average pooling of channels-last images.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use microtome_compiler::ir::{PoolKind, Window};
use microtome_compiler::{Budget, Error};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::copy::FETCH_CYCLES;
use crate::buffer::Buffer;
use crate::simd::InstructionSet;
use crate::simd::block::{Blocks, WIDTH, dispatch_blocks, each_lane, greatest};
use crate::team::Team;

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
    /// The columns whose windows lie wholly on the image, if vectors should run across them.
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
        let runs = stride == 1 || stride.saturating_mul(channels) <= WIDTH;
        let first = spans[1].iter().position(is_whole).filter(|_| runs);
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
        /// The most elements in a run.
        const RUN: usize = 256;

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
        let (mut unstrided, longest) = ([0.0; RUN], (RUN / pitch).max(1));

        while left > 0 && !cancelled.load(Ordering::Relaxed) {
            let count = match self.run.contains(&column) {
                true => (self.run.end - column).min(longest).min(left),
                false => 1,
            };
            let targets;
            (targets, output) = output.split_at_mut(count * channels);

            // With few channels, it is quicker to pool at every pixel and then to leave some out.
            let is_strided = count > 1 && self.stride > 1;
            let results = match is_strided {
                true => &mut unstrided[..(count - 1) * pitch + channels],
                false => &mut *targets,
            };
            let source = &input[image * self.input_length..][..self.input_length];
            self.windows::<MAX>(
                simd,
                source,
                [self.spans[0][line], self.spans[1][column]],
                results,
            );
            for channel in (0..channels).take_while(|_| is_strided) {
                for pixel in 0..count {
                    targets[pixel * channels + channel] = unstrided[pixel * pitch + channel];
                }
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

    /// Fills `output` from one window, and from those that lie an element further each.
    #[inline(always)]
    fn windows<const MAX: bool>(
        &self,
        simd: impl Blocks,
        image: &[f32],
        spans: [Span; 2],
        output: &mut [f32],
    ) {
        let (blocks, rest) = output.as_chunks_mut::<{ 4 * WIDTH }>();
        let mut first = 0;
        for block in blocks {
            self.vectors::<MAX, 4>(simd, &image[first..], spans, block);
            first += block.len();
        }
        for vector in rest.chunks_mut(WIDTH) {
            self.vectors::<MAX, 1>(simd, &image[first..], spans, vector);
            first += WIDTH;
        }
    }

    /// Pools `COUNT` vectors together. A lone one may be short.
    #[inline(always)]
    fn vectors<const MAX: bool, const COUNT: usize>(
        &self,
        simd: impl Blocks,
        image: &[f32],
        [down, across]: [Span; 2],
        output: &mut [f32],
    ) {
        let mut totals = [[if MAX { f32::NEG_INFINITY } else { 0.0 }; WIDTH]; COUNT];
        for line in 0..down.taps {
            let first = down.offset + line * self.steps[0] + across.offset;
            for tap in 0..across.taps {
                let values = &image[first + tap * self.steps[1]..];
                let values = if COUNT == 1 {
                    values
                } else {
                    &values[..COUNT * WIDTH]
                };
                for (vector, total) in totals.iter_mut().enumerate() {
                    let values = simd.read(&values[vector * WIDTH..], 0.0);
                    *total = each_lane!(|lane| match MAX {
                        true => greatest(total[lane], values[lane]),
                        false => total[lane] + values[lane],
                    });
                }
            }
        }
        let count = if MAX {
            1.0
        } else {
            down.counted as f32 * across.counted as f32
        };
        for (vector, total) in totals.iter().enumerate() {
            simd.write(
                each_lane!(|lane| total[lane] / count),
                &mut output[vector * WIDTH..],
            );
        }
    }
}
