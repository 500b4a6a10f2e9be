//! One block's turn of the online softmax.

use std::ops::Range;

use rten_simd::ops::{BitOps as _, NumOps as _};
use rten_simd::{Isa, Simd as _, SimdOp, SimdUnaryOp as _};

use super::{BLOCK_LINES, Group, PEAK, PITCH, TOTAL};
use crate::kernels::math::Decay;
use crate::kernels::matmul::lanes;
use crate::simd::block::WIDTH;

/// Turns the scores of `lines` and `keys` into weights, and readies the states for their sums.
pub(super) struct Weigh<'a, 'b> {
    pub group: &'a Group<'b>,
    pub lines: Range<usize>,
    pub keys: Range<usize>,
    pub scores: &'a mut [f32],
    pub states: &'a mut [f32],
}

impl SimdOp for Weigh<'_, '_> {
    type Output = ();

    /// Each pass over a line waits for the one before, so all the lines go through each together.
    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { scores, states, .. } = self;
        let (ops, lanes, count) = (isa.f32(), lanes::<I>(), self.keys.len());
        let state_length = self.group.attention.state_length();
        let (sums, padded) = (state_length - WIDTH, count.next_multiple_of(lanes));
        self.group.edit(isa, self.lines, self.keys, scores);

        // While every key so far is hidden there is no peak to measure from, and zero stands in.
        let (mut origins, mut fades) = ([0.0; BLOCK_LINES], [0.0; BLOCK_LINES]);
        let nothing = ops.splat(f32::NEG_INFINITY);
        let exists = ops.first_n_mask(count + lanes - padded);
        let lines = scores
            .chunks_exact_mut(PITCH)
            .zip(states.chunks_exact_mut(state_length));
        for (index, (line, state)) in lines.enumerate() {
            let (whole, last) = line[..padded].split_at_mut(padded - lanes);
            let mut peaks = ops.select(ops.load(last), nothing, exists);
            ops.store(peaks, last);
            for vector in whole.chunks_exact(lanes) {
                peaks = ops.max(peaks, ops.load(vector));
            }
            let earlier = state[sums + PEAK];
            let peak = greater(greatest::<I>(peaks), earlier);
            origins[index] = if peak == f32::NEG_INFINITY { 0.0 } else { peak };
            fades[index] = earlier - origins[index];
            state[sums + PEAK] = peak;
        }
        let line_count = states.len() / state_length;
        for vector in fades[..line_count.next_multiple_of(lanes)].chunks_exact_mut(lanes) {
            ops.store(Decay.eval(isa, ops.load(vector)), vector);
        }

        let lines = scores
            .chunks_exact_mut(PITCH)
            .zip(states.chunks_exact_mut(state_length));
        for (index, (line, state)) in lines.enumerate() {
            let (origin, mut totals) = (ops.splat(origins[index]), ops.zero());
            for vector in line[..padded].chunks_exact_mut(lanes) {
                let weights = Decay.eval(isa, ops.sub(ops.load(vector), origin));
                ops.store(weights, vector);
                totals = ops.add(totals, weights);
            }
            state[sums + TOTAL] = state[sums + TOTAL] * fades[index] + ops.sum(totals);
            for vector in state[..sums].chunks_exact_mut(lanes) {
                ops.store(ops.mul(ops.load(vector), ops.splat(fades[index])), vector);
            }
        }
    }
}

/// A NaN may be passed over, since its weight will be NaN whatever the peak is.
#[inline(always)]
fn greater(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[inline(always)]
fn greatest<I: Isa>(vector: I::F32) -> f32 {
    let mut all = [f32::NEG_INFINITY; WIDTH];
    all[..lanes::<I>()].copy_from_slice(vector.to_array().as_ref());
    let eight: [f32; 8] = std::array::from_fn(|lane| greater(all[lane], all[lane + 8]));
    let four: [f32; 4] = std::array::from_fn(|lane| greater(eight[lane], eight[lane + 4]));
    greater(greater(four[0], four[2]), greater(four[1], four[3]))
}
