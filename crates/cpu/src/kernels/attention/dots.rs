//! The scores of a few lines, as one step of a decoder has, which need no transpose of the keys.
//!
//! Such a step waits for memory. So while this computes, it fetches what comes next.
// Indexed loops over the constant bounds unroll fully, which keeps the sums in registers.
#![allow(clippy::needless_range_loop)]

use rten_simd::ops::{BitOps as _, NumOps as _};
use rten_simd::{Isa, SimdOp};

use super::PITCH;
use crate::kernels::matmul::{Matrix, lanes};
use crate::simd::block::WIDTH;

/// Keys whose sums are in registers together.
const KEYS: usize = 4;

pub(super) struct Dots<'a> {
    /// Lines of `depth` floats, which is whole vectors.
    pub queries: &'a [f32],
    pub depth: usize,
    pub keys: Matrix<'a>,
    pub count: usize,
    /// A line of [`PITCH`] for each query.
    pub scores: &'a mut [f32],
    /// Two matrices that are needed next, with the floats in their lines. They need not have `count` lines.
    pub ahead: [(Matrix<'a>, usize); 2],
}

impl SimdOp for Dots<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        let (depth, count, lines) = (self.depth, self.count, self.queries.len() / self.depth);
        assert!(self.keys.has_whole_vectors(depth) && self.keys.holds([count, depth]));
        assert!(count.next_multiple_of(KEYS) <= PITCH && lines * PITCH <= self.scores.len());

        for first in (0..count).step_by(KEYS) {
            for (matrix, length) in self.ahead {
                for key in first..first + KEYS {
                    let line = matrix.values.as_ptr().wrapping_add(key * matrix.down);
                    (0..length)
                        .step_by(WIDTH)
                        .for_each(|at| fetch(line.wrapping_add(at)));
                }
            }
            let mut line = 0;
            while line < lines {
                // SAFETY: the sizes are checked, and the lines exist.
                line += unsafe {
                    match lines - line {
                        1 => self.tile::<I, 1>(isa, line, first),
                        2 | 4 => self.tile::<I, 2>(isa, line, first),
                        _ => self.tile::<I, 3>(isa, line, first),
                    }
                };
            }
        }
    }
}

impl Dots<'_> {
    /// Returns its number of lines.
    ///
    /// # Safety
    /// The sizes must be checked, and the lines and the first key must exist.
    #[inline(always)]
    unsafe fn tile<I: Isa, const LINES: usize>(
        &mut self,
        isa: I,
        first_line: usize,
        first_key: usize,
    ) -> usize {
        let ops = isa.f32();
        let mut keys = [self.keys.values.as_ptr(); KEYS];
        for key in 0..KEYS {
            // The last tile repeats the last key.
            keys[key] =
                keys[key].wrapping_add((first_key + key).min(self.count - 1) * self.keys.down);
        }
        let queries = self.queries.as_ptr().wrapping_add(first_line * self.depth);

        let mut sums = [[ops.zero(); KEYS]; LINES];
        // SAFETY: the caller's promises.
        unsafe {
            for at in (0..self.depth).step_by(lanes::<I>()) {
                for key in 0..KEYS {
                    let own = ops.load_ptr(keys[key].add(at));
                    for line in 0..LINES {
                        let query = ops.load_ptr(queries.add(line * self.depth + at));
                        sums[line][key] = ops.mul_add(query, own, sums[line][key]);
                    }
                }
            }
            for line in 0..LINES {
                let scores = self
                    .scores
                    .as_mut_ptr()
                    .add((first_line + line) * PITCH + first_key);
                for key in 0..KEYS {
                    scores.add(key).write(ops.sum(sums[line][key]));
                }
            }
        }
        LINES
    }
}

/// Asks for a cache line to be brought into the L2 cache. The address need not be valid.
#[inline(always)]
fn fetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has the instruction, and it never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
