//! Loops along one axis of floats, wherever that axis lies in memory.
//!
//! Along the innermost axis, the lanes of a vector share one line. Along any other, each lane has a
//! line of its own. The order of the additions follows from the sizes alone, so a result does not
//! depend on how threads share the work.

use std::ops::Range;

use rten_vecmath::{Exp, Ln1p};

use crate::simd::InstructionSet;
use crate::simd::block::{Blocks, Lanes, WIDTH, dispatch_blocks, each_lane};
use crate::team::{Shared, Team, cut};

/// Vectors of partial results, so that their additions overlap.
const CHAINS: usize = 4;

/// A tensor as `[outer, length, inner]`, whose lines run along the middle axis.
#[derive(Clone, Copy)]
pub struct Lines {
    pub length: usize,
    pub inner: usize,
    /// Each line is cut into segments of this length, which give a result each.
    segment: usize,
}

/// How the elements of a line become one. NaN wins.
#[derive(Clone, Copy)]
pub enum Fold {
    Sum { divisor: f32 },
    Min,
    Max,
}

/// One segment of up to [`WIDTH`] neighbouring lines.
#[derive(Clone, Copy)]
struct Strip<'a> {
    /// From its first element to its last.
    values: &'a [f32],
    length: usize,
    pitch: usize,
    width: usize,
    /// Where its first element is in the tensor.
    start: usize,
    /// Where its first result is among those of all segments.
    result: usize,
}

impl Lines {
    pub fn whole(length: usize, inner: usize) -> Self {
        Self {
            length,
            inner,
            segment: length,
        }
    }

    /// In segments that stay in the cache. Short sums keep their precision, and threads can share a line.
    pub fn segmented(length: usize, inner: usize) -> Self {
        let least = if inner == 1 { 4096 } else { 64 };
        let segments = length.div_ceil(length.isqrt().max(least));
        Self {
            length,
            inner,
            segment: length.div_ceil(segments),
        }
    }

    pub fn segments(self) -> usize {
        self.length.div_ceil(self.segment)
    }

    pub fn segment_length(self, segment: usize) -> usize {
        self.segment.min(self.length - segment * self.segment)
    }

    /// Shares the strips of `input` among the team, as ranges for [`Self::strips`].
    fn share(self, team: Team, input: &[f32], cycles: usize, task: impl Fn(Range<usize>) + Sync) {
        let count =
            input.len() / (self.length * self.inner) * self.segments() * self.inner.div_ceil(WIDTH);
        match team
            .parts(input.len() * cycles / WIDTH + 16 * count)
            .min(count)
        {
            1 => task(0..count),
            parts => team.each(parts, |part| task(cut(count, 1, parts, part))),
        }
    }

    #[inline(always)]
    fn strips(self, input: &[f32], range: Range<usize>) -> impl Iterator<Item = Strip<'_>> {
        let (across, segments) = (self.inner.div_ceil(WIDTH), self.segments());
        let (mut line, mut column) = (range.start / across, range.start % across * WIDTH);
        let (mut block, mut segment) = (line / segments, line % segments);

        range.map(
            #[inline(always)]
            move |_| {
                let (length, width) =
                    (self.segment_length(segment), WIDTH.min(self.inner - column));
                let start = (block * self.length + segment * self.segment) * self.inner + column;
                let strip = Strip {
                    values: &input[start..][..(length - 1) * self.inner + width],
                    length,
                    pitch: self.inner,
                    width,
                    start,
                    result: line * self.inner + column,
                };
                column += WIDTH;
                if column >= self.inner {
                    (line, segment, column) = (line + 1, segment + 1, 0);
                    if segment == segments {
                        (block, segment) = (block + 1, 0);
                    }
                }
                strip
            },
        )
    }

    /// Writes a result for each segment.
    pub fn fold(
        self,
        (set, team): (InstructionSet, Team),
        fold: Fold,
        input: &[f32],
        output: &mut [f32],
    ) {
        let output = Shared::from(output);
        self.share(team, input, 3, |range| {
            dispatch_blocks!(set, |simd| for strip in self.strips(input, range) {
                let results = match fold {
                    Fold::Sum { divisor } => {
                        let sums = strip.fold(simd, 0.0, |x, _| x, |a, b| a + b);
                        each_lane!(|lane| sums[lane] / divisor)
                    }
                    Fold::Min => strip.fold(simd, f32::INFINITY, |x, _| x, least),
                    Fold::Max => strip.fold(simd, f32::NEG_INFINITY, |x, _| x, greatest),
                };
                // SAFETY: each strip has results of its own.
                unsafe { strip.write(simd, results, &output, strip.result) };
            });
        });
    }

    /// Writes each segment's mean, and the sum of its squared distances from that mean.
    pub fn moments(
        self,
        (set, team): (InstructionSet, Team),
        input: &[f32],
        outputs: [&mut [f32]; 2],
    ) {
        let [means, squares] = outputs.map(Shared::from);
        self.share(team, input, 5, |range| {
            dispatch_blocks!(set, |simd| for strip in self.strips(input, range) {
                // Differences from one of the values are exact where the mean dwarfs the spread.
                let first = match strip.pitch {
                    1 => [strip.values[0]; WIDTH],
                    _ => strip.step(simd, 0),
                };
                let sums = strip.fold(simd, 0.0, |x, lane| x - first[lane], |a, b| a + b);
                let mean: Lanes<f32> =
                    each_lane!(|lane| first[lane] + sums[lane] / strip.length as f32);
                let square = |x: f32, lane: usize| (x - mean[lane]) * (x - mean[lane]);
                let sums = strip.fold(simd, 0.0, square, |a, b| a + b);
                // SAFETY: each strip has results of its own.
                unsafe {
                    strip.write(simd, mean, &means, strip.result);
                    strip.write(simd, sums, &squares, strip.result);
                }
            });
        });
    }

    /// Writes the position of the first greatest of `sign` times each whole line, which is below 2³².
    pub fn positions(
        self,
        (set, team): (InstructionSet, Team),
        sign: f32,
        input: &[f32],
        output: &mut [i64],
    ) {
        let output = Shared::from(output);
        self.share(team, input, 4, |range| {
            dispatch_blocks!(set, |simd| for strip in self.strips(input, range) {
                // SAFETY: each strip has results of its own.
                let results = unsafe { output.part(strip.result..strip.result + strip.width) };
                if strip.pitch == 1 {
                    results[0] = position_in_line(strip.values, sign);
                    continue;
                }
                let mut best = Best::new(strip.step(simd, 0), sign);
                for (step, position) in (0..strip.length).zip(0..) {
                    best.offer(strip.step(simd, step), position);
                }
                for (result, position) in results.iter_mut().zip(best.positions) {
                    *result = position.into();
                }
            });
        });
    }

    /// Writes the softmax of each whole line, or its logarithm, where `inner` is above 1.
    pub fn softmax(
        self,
        (set, team): (InstructionSet, Team),
        log: bool,
        input: &[f32],
        output: &mut [f32],
    ) {
        assert!(self.inner > 1 && input.len() == output.len());
        let output = Shared::from(output);
        self.share(team, input, 24, |range| {
            dispatch_blocks!(set, |simd| for strip in self.strips(input, range) {
                // SAFETY: each strip has elements of its own, in the same places as the input's.
                unsafe { strip.softmax(simd, log, &output) };
            });
        });
    }
}

impl Strip<'_> {
    /// One element of each line.
    #[inline(always)]
    fn step(&self, simd: impl Blocks, step: usize) -> Lanes<f32> {
        read(simd, &self.values[step * self.pitch..][..self.width])
    }

    /// Combines a term of each element and its lane. A lone line gives its result in every lane.
    #[inline(always)]
    fn fold(
        &self,
        simd: impl Blocks,
        identity: f32,
        term: impl Fn(f32, usize) -> f32,
        combine: impl Fn(f32, f32) -> f32,
    ) -> Lanes<f32> {
        let mut chains = [[identity; WIDTH]; CHAINS];
        macro_rules! take {
            ($chain:expr, $values:expr) => {{
                let values: Lanes<f32> = $values;
                chains[$chain] =
                    each_lane!(|lane| combine(chains[$chain][lane], term(values[lane], lane)));
            }};
        }

        let (vectors, rest) = self.values.as_chunks::<WIDTH>();
        let (steps, pitch, width) = match self.pitch {
            1 => (vectors.len(), WIDTH, WIDTH),
            _ => (self.length, self.pitch, self.width),
        };
        let mut step = 0;
        while width == WIDTH && step + CHAINS <= steps {
            #[allow(clippy::needless_range_loop, reason = "it unrolls into registers")]
            for chain in 0..CHAINS {
                // SAFETY: the values reach to the end of the last step, whose lanes are all there.
                take!(chain, unsafe {
                    (self.values.as_ptr().add((step + chain) * pitch))
                        .cast::<Lanes<f32>>()
                        .read()
                });
            }
            step += CHAINS;
        }
        for step in step..steps {
            take!(0, read(simd, &self.values[step * pitch..][..width]));
        }

        let [a, b, c, d] = chains;
        let mut lanes: Lanes<f32> =
            each_lane!(|lane| combine(combine(a[lane], b[lane]), combine(c[lane], d[lane])));
        if self.pitch > 1 {
            return lanes;
        }
        let last = read(simd, rest);
        lanes = each_lane!(|lane| {
            let term = term(last[lane], lane);
            combine(lanes[lane], if lane < rest.len() { term } else { identity })
        });
        for half in [8, 4, 2, 1] {
            for lane in 0..half {
                lanes[lane] = combine(lanes[lane], lanes[lane + half]);
            }
        }
        [lanes[0]; WIDTH]
    }

    /// # Safety
    /// Nothing else may use the strip's elements of `output`.
    #[inline(always)]
    unsafe fn softmax(&self, simd: impl Blocks, log: bool, output: &Shared<f32>) {
        let peak = self.fold(simd, f32::NEG_INFINITY, |x, _| x, greatest);

        // The peak's own term is 1. Left out of the sum, it cannot swallow the small ones.
        let (mut rest, mut ties) = ([0.0; WIDTH], [-1.0; WIDTH]);
        for step in 0..self.length {
            let values = self.step(simd, step);
            let below: Lanes<f32> = each_lane!(|lane| values[lane] - peak[lane]);
            let terms = simd.function(&Exp {}, below);
            rest =
                each_lane!(|lane| rest[lane] + if below[lane] == 0.0 { 0.0 } else { terms[lane] });
            ties = each_lane!(|lane| ties[lane] + if below[lane] == 0.0 { 1.0 } else { 0.0 });
            let place = self.start + step * self.pitch;
            // SAFETY: the caller's promise.
            unsafe { self.write(simd, if log { below } else { terms }, output, place) };
        }

        let rest: Lanes<f32> = each_lane!(|lane| rest[lane] + ties[lane]);
        let (scale, offset) = match log {
            true => ([1.0; WIDTH], simd.function(&Ln1p {}, rest)),
            false => (each_lane!(|lane| (rest[lane] + 1.0).recip()), [0.0; WIDTH]),
        };
        for step in 0..self.length {
            let place = self.start + step * self.pitch;
            // SAFETY: the caller's promise.
            unsafe {
                let values = read(simd, output.part(place..place + self.width));
                let values = each_lane!(|lane| values[lane] * scale[lane] - offset[lane]);
                self.write(simd, values, output, place);
            }
        }
    }

    /// Writes a lane for each line.
    ///
    /// # Safety
    /// Nothing else may use those elements of `output`.
    #[inline(always)]
    unsafe fn write(
        &self,
        simd: impl Blocks,
        lanes: Lanes<f32>,
        output: &Shared<f32>,
        first: usize,
    ) {
        // SAFETY: the caller's promise, and the slice has as many elements as are written.
        unsafe {
            let target = output.part(first..first + self.width);
            match target.first_chunk_mut() {
                Some(whole) => *whole = lanes,
                None if self.width == 1 => target[0] = lanes[0],
                None => simd.write_first(lanes, target.as_mut_ptr(), self.width),
            }
        }
    }
}

/// The first [`WIDTH`] values, or all of them and then zeros.
#[inline(always)]
fn read(simd: impl Blocks, values: &[f32]) -> Lanes<f32> {
    match values.first_chunk() {
        Some(&whole) => whole,
        // SAFETY: the slice is shorter than a vector.
        None => unsafe { simd.read_first(values.as_ptr(), values.len()) },
    }
}

#[inline(always)]
fn least(a: f32, b: f32) -> f32 {
    if (b < a) | b.is_nan() { b } else { a }
}

#[inline(always)]
fn greatest(a: f32, b: f32) -> f32 {
    if (b > a) | b.is_nan() { b } else { a }
}

/// In each lane, the greatest of `sign` times the values so far, and where it first came.
struct Best {
    sign: f32,
    values: Lanes<f32>,
    positions: Lanes<u32>,
}

impl Best {
    #[inline(always)]
    fn new(first: Lanes<f32>, sign: f32) -> Self {
        Self {
            sign,
            values: each_lane!(|lane| first[lane] * sign),
            positions: [0; WIDTH],
        }
    }

    #[inline(always)]
    fn offer(&mut self, values: Lanes<f32>, position: u32) {
        let values: Lanes<f32> = each_lane!(|lane| values[lane] * self.sign);
        let (best, positions) = (self.values, self.positions);
        self.positions = each_lane!(|lane| if values[lane] > best[lane] {
            position
        } else {
            positions[lane]
        });
        self.values = each_lane!(|lane| if values[lane] > best[lane] {
            values[lane]
        } else {
            best[lane]
        });
    }
}

/// Each lane finds its own best, and of those that tie, the first wins.
#[inline(always)]
fn position_in_line(line: &[f32], sign: f32) -> i64 {
    let (vectors, rest) = line.as_chunks::<WIDTH>();
    let mut best = (0, line[0] * sign);
    if !vectors.is_empty() {
        let mut lanes = Best::new([line[0]; WIDTH], sign);
        for (&values, first) in vectors.iter().zip((0..).step_by(WIDTH)) {
            lanes.offer(values, first);
        }
        let peak =
            (lanes.values.iter()).fold(best.1, |peak, &it| if it > peak { it } else { peak });
        if peak > best.1 {
            let places = (lanes.values.iter().zip(lanes.positions)).zip(0..).map(
                |((&value, first), lane)| {
                    if value == peak {
                        first + lane
                    } else {
                        u32::MAX
                    }
                },
            );
            best = (places.fold(u32::MAX, u32::min).into(), peak);
        }
    }
    for (position, &value) in ((vectors.len() * WIDTH) as i64..).zip(rest) {
        best =
            std::hint::select_unpredictable(value * sign > best.1, (position, value * sign), best);
    }
    best.0
}
