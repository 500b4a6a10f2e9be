//! Loops along one axis of floats, wherever that axis lies in memory.
//!
//! Along the innermost axis, the lanes of a vector share one line. Along any other, each lane has a
//! line of its own, and many short lines are transposed to make that so. The order of the additions
//! follows from one row's sizes alone, so a result depends neither on its batch nor on the threads.

mod strip;

use std::ops::Range;

use self::strip::Strip;
use super::copy::{FETCH_CYCLES, transpose};
use crate::buffer::Plain;
use crate::simd::InstructionSet;
use crate::simd::block::{Blocks, Lanes, WIDTH, dispatch_blocks, each_lane, greatest, least};
use crate::team::{Shared, Team, cut};

/// From this length on, combining the lanes of a line costs less than transposing it.
const MIN_ADJACENT: usize = 48;

/// Elements of short lines that are transposed at a time.
const TRANSPOSED: usize = 2048;

type Cores = (InstructionSet, Team);

/// A tensor as `[outer, length, inner]`, whose lines run along the middle axis.
#[derive(Clone, Copy)]
pub struct Lines {
    pub length: usize,
    pub inner: usize,
    /// Each line is cut into segments of this length, which give a result each.
    segment: usize,
    method: Method,
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// Vectors run along each line.
    Along,
    /// Vectors run across neighbouring lines.
    Across,
    /// The same, after a transpose.
    Transposed,
}

/// How the elements of a line become one. NaN wins.
#[derive(Clone, Copy)]
pub enum Fold {
    Sum { divisor: f32 },
    Min,
    Max,
}

/// Where a strip is.
struct Place {
    /// Of its first element, in the tensor.
    start: usize,
    /// Among those of all segments.
    results: Range<usize>,
}

impl Lines {
    /// The longest line whose positions a float holds exactly.
    pub const MAX_POSITIONS: usize = 1 << f32::MANTISSA_DIGITS;

    /// `outer` is that of one row of the batch.
    pub fn whole([outer, length, inner]: [usize; 3]) -> Self {
        let method = match inner {
            1 if length < MIN_ADJACENT && outer >= WIDTH => Method::Transposed,
            1 => Method::Along,
            _ => Method::Across,
        };
        Self {
            length,
            inner,
            segment: length,
            method,
        }
    }

    /// In segments that stay in the cache. Short sums keep their precision, and threads can share a line.
    pub fn segmented(sizes @ [_, length, inner]: [usize; 3]) -> Self {
        let least = if inner == 1 { 4096 } else { 64 };
        let segments = length.div_ceil(length.isqrt().max(least));
        Self {
            segment: length.div_ceil(segments),
            ..Self::whole(sizes)
        }
    }

    pub fn segments(self) -> usize {
        self.length.div_ceil(self.segment)
    }

    pub fn segment_length(self, segment: usize) -> usize {
        self.segment.min(self.length - segment * self.segment)
    }

    /// Writes a result for each segment.
    pub fn fold(self, cores @ (set, team): Cores, fold: Fold, input: &[f32], output: &mut [f32]) {
        if self.method == Method::Transposed {
            return self.by_transposes(cores, input, output, 1, |lines, input, output| {
                lines.fold((set, Team::ALONE), fold, input, output);
            });
        }
        let output = Shared::from(output);
        self.share(team, input, 1, &|range| {
            dispatch_blocks!(
                set,
                |simd| for (strip, place) in self.strips(input, range) {
                    let results = match fold {
                        Fold::Sum { divisor } => {
                            let sums = strip.sum(simd, [0.0; WIDTH], |x| x);
                            each_lane!(|lane| sums[lane] / divisor)
                        }
                        Fold::Min => strip.extreme(simd, f32::INFINITY, least),
                        Fold::Max => strip.extreme(simd, f32::NEG_INFINITY, greatest),
                    };
                    // SAFETY: each strip has results of its own.
                    simd.write(results, unsafe { output.part(place.results) });
                }
            );
        });
    }

    /// Writes each segment's mean, and the sum of its squared distances from that mean.
    pub fn moments(self, (set, team): Cores, input: &[f32], outputs: [&mut [f32]; 2]) {
        let [means, squares] = outputs.map(Shared::from);
        self.share(team, input, 3, &|range| {
            dispatch_blocks!(
                set,
                |simd| for (strip, place) in self.strips(input, range) {
                    // Differences from one of the values are exact where the mean dwarfs the spread.
                    let first = strip.first(simd);
                    let sums = strip.sum(simd, first, |x| x);
                    let mean: Lanes<f32> =
                        each_lane!(|lane| first[lane] + sums[lane] / strip.length as f32);
                    let sums = strip.sum(simd, mean, |x| x * x);
                    // SAFETY: each strip has results of its own.
                    unsafe {
                        simd.write(mean, means.part(place.results.clone()));
                        simd.write(sums, squares.part(place.results));
                    }
                }
            );
        });
    }

    /// Writes the position of the first greatest of `sign` times each whole line.
    pub fn positions(
        self,
        cores @ (set, team): Cores,
        sign: f32,
        input: &[f32],
        output: &mut [i64],
    ) {
        assert!(self.length <= Self::MAX_POSITIONS);
        if self.method == Method::Transposed {
            return self.by_transposes(cores, input, output, 1, |lines, input, output| {
                lines.positions((set, Team::ALONE), sign, input, output);
            });
        }
        let output = Shared::from(output);
        self.share(team, input, 4, &|range| {
            dispatch_blocks!(
                set,
                |simd| for (strip, place) in self.strips(input, range) {
                    let positions = strip.positions(simd, sign);
                    // SAFETY: each strip has results of its own.
                    let results = unsafe { output.part(place.results) };
                    for (result, position) in results.iter_mut().zip(positions) {
                        *result = position.into();
                    }
                }
            );
        });
    }

    /// Writes the softmax of each whole line, or its logarithm.
    pub fn softmax(self, cores @ (set, team): Cores, log: bool, input: &[f32], output: &mut [f32]) {
        assert!(input.len() == output.len());
        if self.method == Method::Transposed {
            return self.by_transposes(
                cores,
                input,
                output,
                self.length,
                |lines, input, output| {
                    let results = &mut [0.0; TRANSPOSED][..input.len()];
                    lines.softmax((set, Team::ALONE), log, input, results);
                    transpose(set, results, lines.inner, output);
                },
            );
        }
        let output = Shared::from(output);
        self.share(team, input, 16, &|range| {
            dispatch_blocks!(
                set,
                |simd| for (strip, place) in self.strips(input, range) {
                    // SAFETY: each strip has elements of its own, in the same places as the input's.
                    unsafe { strip.softmax(simd, log, &output.tail(place.start)) };
                }
            );
        });
    }

    /// Gives `task` some lines at a time, transposed, with their `results` elements each of the output.
    fn by_transposes<T: Plain + Send>(
        self,
        (set, team): Cores,
        input: &[f32],
        output: &mut [T],
        results: usize,
        task: impl Fn(Self, &[f32], &mut [T]) + Sync,
    ) {
        let count = TRANSPOSED / self.length / WIDTH * WIDTH;
        team.pieces(output, WIDTH * results, input.len(), |range, output| {
            let mut buffer = [0.0; TRANSPOSED];
            let input =
                &input[range.start / results * self.length..range.end / results * self.length];
            for (input, output) in input
                .chunks(count * self.length)
                .zip(output.chunks_mut(count * results))
            {
                let lines = Self {
                    inner: input.len() / self.length,
                    method: Method::Across,
                    ..self
                };
                transpose(set, input, self.length, &mut buffer[..input.len()]);
                task(lines, &buffer[..input.len()], output);
            }
        });
    }

    /// Shares the strips of `input` among the team, as ranges for [`Self::strips`].
    /// The arithmetic on one vector takes about `cycles`.
    fn share(self, team: Team, input: &[f32], cycles: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
        let blocks = input.len() / (self.length * self.inner);
        let count = blocks * self.segments() * self.inner.div_ceil(WIDTH);
        match team
            .parts(input.len() * (cycles + FETCH_CYCLES) / WIDTH + 16 * count)
            .min(count)
        {
            1 => task(0..count),
            parts => team.each(parts, |part| task(cut(count, 1, parts, part))),
        }
    }

    #[inline(always)]
    fn strips(self, input: &[f32], range: Range<usize>) -> Strips<'_> {
        let (across, segments) = (self.inner.div_ceil(WIDTH), self.segments());
        let line = range.start / across;
        Strips {
            lines: self,
            input,
            left: range.len(),
            start: (line / segments * self.length + line % segments * self.segment) * self.inner,
            result: line * self.inner,
            done: line % segments * self.segment,
            column: range.start % across * WIDTH,
        }
    }
}

/// Goes through the strips of one segment, and then on to the next segment.
struct Strips<'a> {
    lines: Lines,
    input: &'a [f32],
    left: usize,
    /// The segment's first element and first result.
    start: usize,
    result: usize,
    /// The length of its lines' earlier segments.
    done: usize,
    column: usize,
}

impl<'a> Iterator for Strips<'a> {
    type Item = (Strip<'a>, Place);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let Self { lines, column, .. } = *self;
        let (length, width) = (
            lines.segment.min(lines.length - self.done),
            WIDTH.min(lines.inner - column),
        );
        let (start, result) = (self.start + column, self.result + column);
        let strip = match lines.method {
            Method::Across => Strip::across(&self.input[start..], length, lines.inner, width),
            _ => Strip::along(&self.input[start..][..length]),
        };

        self.column += WIDTH;
        if self.column >= lines.inner {
            self.column = 0;
            self.start += length * lines.inner;
            self.result += lines.inner;
            self.done = if self.done + length == lines.length {
                0
            } else {
                self.done + length
            };
        }
        let results = result..result + width;
        Some((strip, Place { start, results }))
    }
}
