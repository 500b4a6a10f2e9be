//! Layer and RMS norms of lines that stay in the cache between their passes.

use rten_simd::ops::{BitOps as _, NumOps as _};
use rten_simd::{Isa, SimdOp};

use super::matmul::lanes;

/// Short sums in `f32`, added up in `f64`, keep their precision in a line of any length.
const MAX_SUM_LENGTH: usize = 2048;

/// Each pass over a line waits for the one before, so this many lines go through each together.
const TOGETHER: usize = 4;

pub struct Normalize<'a> {
    pub input: &'a [f32],
    pub output: &'a mut [f32],
    pub length: usize,
    pub epsilon: f32,
    /// Whether the mean is taken off, as it is not in an RMS norm.
    pub centres: bool,
    pub gain: Option<&'a [f32]>,
    pub shift: Option<&'a [f32]>,
}

/// A mean, in two parts. Differences from one of the values are exact where the mean dwarfs the spread.
#[derive(Clone, Copy, Default)]
struct Centre {
    origin: f32,
    rest: f32,
}

impl Centre {
    #[inline(always)]
    fn distance<I: Isa>(self, isa: I, x: I::F32) -> I::F32 {
        let ops = isa.f32();
        ops.sub(ops.sub(x, ops.splat(self.origin)), ops.splat(self.rest))
    }

    /// The mean of the distances of `line`, or of their squares.
    #[inline(always)]
    #[allow(clippy::cast_possible_truncation, reason = "a mean of floats")]
    fn moment<I: Isa, const SQUARES: bool>(self, isa: I, line: &[f32]) -> f32 {
        let (ops, lanes) = (isa.f32(), lanes::<I>());
        let mut total = 0.0;
        for block in line.chunks(MAX_SUM_LENGTH) {
            let mut sums = [ops.zero(); 2];
            let mut pairs = block.chunks_exact(2 * lanes);
            for pair in &mut pairs {
                for (index, sum) in sums.iter_mut().enumerate() {
                    let term = self.distance(isa, ops.load(&pair[index * lanes..]));
                    *sum = ops.mul_add(term, if SQUARES { term } else { ops.one() }, *sum);
                }
            }
            for rest in pairs.remainder().chunks(lanes) {
                let (x, exists) = ops.load_pad(rest);
                let term = ops.select(self.distance(isa, x), ops.zero(), exists);
                sums[0] = ops.mul_add(term, if SQUARES { term } else { ops.one() }, sums[0]);
            }
            total += f64::from(ops.sum(ops.add(sums[0], sums[1])));
        }
        (total / line.len() as f64) as f32
    }
}

impl SimdOp for Normalize<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, lanes, length) = (isa.f32(), lanes::<I>(), self.length);
        let inputs = self.input.chunks(TOGETHER * length);
        for (input, output) in inputs.zip(self.output.chunks_mut(TOGETHER * length)) {
            let (mut centres, mut scales) = ([Centre::default(); TOGETHER], [0.0; TOGETHER]);
            if self.centres {
                for (centre, line) in centres.iter_mut().zip(input.chunks(length)) {
                    centre.origin = line[0];
                    centre.rest = centre.moment::<I, false>(isa, line);
                }
            }
            for (index, line) in input.chunks(length).enumerate() {
                let variance = centres[index].moment::<I, true>(isa, line);
                scales[index] = (variance + self.epsilon).sqrt().recip();
            }

            for (index, (line, output)) in input
                .chunks(length)
                .zip(output.chunks_mut(length))
                .enumerate()
            {
                macro_rules! result {
                    (|$values:ident| $load:expr) => {{
                        let $values = line;
                        let mut y = ops.mul(
                            centres[index].distance(isa, $load),
                            ops.splat(scales[index]),
                        );
                        if let Some($values) = self.gain {
                            y = ops.mul(y, $load);
                        }
                        if let Some($values) = self.shift {
                            y = ops.add(y, $load);
                        }
                        y
                    }};
                }
                let whole = length - length % lanes;
                for first in (0..whole).step_by(lanes) {
                    ops.store(
                        result!(|values| ops.load(&values[first..])),
                        &mut output[first..],
                    );
                }
                if whole < length {
                    let (y, rest) = (
                        result!(|values| ops.load_pad(&values[whole..]).0),
                        &mut output[whole..],
                    );
                    // SAFETY: the mask keeps to the slice.
                    unsafe {
                        ops.store_ptr_mask(y, rest.as_mut_ptr(), ops.first_n_mask(rest.len()))
                    };
                }
            }
        }
    }
}
