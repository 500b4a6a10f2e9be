//! Transposes words in squares that fit the vector registers.

use super::{BAND, Matrix, STRIP};
use crate::simd::Simd;

/// The lines and the columns of a square.
pub const SIDE: usize = if cfg!(target_arch = "x86_64") { 8 } else { 4 };

/// An instruction set that has a kernel for one square.
pub trait Squares: Simd {
    /// # Safety
    /// As for [`transpose`], for one square.
    unsafe fn square(self, from: Matrix, to: Matrix);
}

/// # Safety
/// As for [`super::copy`], with at least [`SIDE`] lines and columns. The source's lines and the
/// target's columns must be adjacent words.
pub unsafe fn transpose(
    simd: impl Squares,
    from: Matrix,
    to: Matrix,
    [lines, columns]: [usize; 2],
) {
    simd.vectorize(
        #[inline(always)]
        || {
            for left in (0..columns).step_by(STRIP) {
                for top in (0..lines).step_by(BAND) {
                    for column in (left..columns.min(left + STRIP)).step_by(SIDE) {
                        for line in (top..lines.min(top + BAND)).step_by(SIDE) {
                            // A square that would overhang goes over its neighbour again.
                            let line = line.min(lines - SIDE);
                            let column = column.min(columns - SIDE);
                            // SAFETY: the square lies in both matrices.
                            unsafe { simd.square(from.at(line, column), to.at(line, column)) };
                        }
                    }
                }
            }
        },
    );
}

#[cfg(target_arch = "x86_64")]
impl Squares for crate::simd::Avx2 {
    /// Loads put the halves in place, which leaves two rounds of shuffles.
    #[inline(always)]
    unsafe fn square(self, from: Matrix, to: Matrix) {
        use std::arch::x86_64::*;

        // SAFETY: the CPU has AVX2, and the caller vouches for both squares.
        unsafe {
            for line in [0, 4] {
                let mut pairs = [_mm256_setzero_ps(); 4];
                for (column, pair) in pairs.iter_mut().enumerate() {
                    let (low, high) = (from.at(line, column), from.at(line, column + 4));
                    *pair = _mm256_loadu2_m128(high.start.cast(), low.start.cast());
                }
                let [a, b, c, d] = pairs;
                let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                let results = [
                    _mm256_shuffle_ps::<0x44>(ab_low, cd_low),
                    _mm256_shuffle_ps::<0xee>(ab_low, cd_low),
                    _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
                    _mm256_shuffle_ps::<0xee>(ab_high, cd_high),
                ];
                for (index, result) in results.into_iter().enumerate() {
                    _mm256_storeu_ps(to.at(line + index, 0).start.cast(), result);
                }
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
impl Squares for crate::simd::neon::Neon {
    #[inline(always)]
    unsafe fn square(self, from: Matrix, to: Matrix) {
        use std::arch::aarch64::*;

        // SAFETY: the CPU has NEON, and the caller vouches for both squares.
        unsafe {
            let column = |index| vld1q_u32(from.at(0, index).start.cast());
            let (even, odd) = (
                vzipq_u32(column(0), column(2)),
                vzipq_u32(column(1), column(3)),
            );
            let (upper, lower) = (vzipq_u32(even.0, odd.0), vzipq_u32(even.1, odd.1));
            for (line, words) in [upper.0, upper.1, lower.0, lower.1].into_iter().enumerate() {
                vst1q_u32(to.at(line, 0).start.cast(), words);
            }
        }
    }
}
