//! Maximum and average pooling of channels-last images.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use microtome_compiler::ir::{PoolKind, Window};
use microtome_compiler::{Budget, Error};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::buffer::Buffer;
use crate::simd::{InstructionSet, LANES, Simd, dispatch};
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
        Ok(Self {
            kind,
            spans: [spans(down, line)?, spans(across, channels)?],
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
        let line = self.spans[1].len() * self.channels;
        team.pieces(output, line, input.len() / 2, |range, output| {
            let lines = (range.start / line..).zip(output.chunks_mut(line));
            match self.kind {
                PoolKind::Max => dispatch!(set, |simd| self
                    .lines::<_, true>(simd, input, lines, cancelled)),
                _ => dispatch!(set, |simd| self
                    .lines::<_, false>(simd, input, lines, cancelled)),
            }
        });
    }

    /// Writes lines of the output, which are counted through all its images.
    #[inline(always)]
    fn lines<'a, S: Simd, const MAX: bool>(
        &self,
        simd: S,
        input: &[f32],
        lines: impl Iterator<Item = (usize, &'a mut [f32])>,
        cancelled: &AtomicBool,
    ) {
        let height = self.spans[0].len();
        for (line, output) in lines {
            let image = &input[line / height * self.input_length..][..self.input_length];
            let down = &self.spans[0][line % height];
            for (across, pixel) in self.spans[1].iter().zip(output.chunks_mut(self.channels)) {
                if cancelled.load(Ordering::Relaxed) {
                    return;
                }
                let mut channel = 0;
                while channel + 2 * LANES <= pixel.len() {
                    self.window::<S, MAX, 2>(
                        simd,
                        &image[channel..],
                        down,
                        across,
                        &mut pixel[channel..][..2 * LANES],
                    );
                    channel += 2 * LANES;
                }
                while channel < pixel.len() {
                    self.window::<S, MAX, 1>(
                        simd,
                        &image[channel..],
                        down,
                        across,
                        &mut pixel[channel..],
                    );
                    channel += LANES;
                }
            }
        }
    }

    /// Pools `WIDTH` vectors of channels. A lone vector may overhang the last channel.
    #[inline(always)]
    fn window<S: Simd, const MAX: bool, const WIDTH: usize>(
        &self,
        simd: S,
        image: &[f32],
        down: &Span,
        across: &Span,
        output: &mut [f32],
    ) {
        let mut totals = [simd.splat(if MAX { f32::NEG_INFINITY } else { 0.0 }); WIDTH];
        for line in 0..down.taps {
            let first = down.offset + line * self.steps[0] + across.offset;
            for tap in 0..across.taps {
                let values = &image[first + tap * self.steps[1]..];
                let values = if WIDTH == 1 {
                    values
                } else {
                    &values[..WIDTH * LANES]
                };
                for (vector, total) in totals.iter_mut().enumerate() {
                    let values = simd.load(&values[vector * LANES..]);
                    *total = if MAX {
                        simd.greatest(*total, values)
                    } else {
                        simd.add(*total, values)
                    };
                }
            }
        }
        for (vector, total) in totals.into_iter().enumerate() {
            let count = simd.splat(down.counted as f32 * across.counted as f32);
            simd.store(
                if MAX {
                    total
                } else {
                    simd.divide(total, count)
                },
                &mut output[vector * LANES..],
            );
        }
    }
}
