//! Products of two matrices of floats that are both computed, so that neither is packed beforehand.
//!
//! Every sum runs through the depth in order, so its bits do not depend on how a product is cut.

use std::mem::MaybeUninit;

use rten_simd::ops::{BitOps as _, NumOps as _};
use rten_simd::{Isa, SimdOp};

use super::{copy, walk};
use crate::simd::InstructionSet;
use crate::simd::block::WIDTH;
use crate::team::Shared;

/// Lines in the tallest tile of registers.
pub const TILE_LINES: usize = 6;

/// A matrix that starts with its first element. Distances are in elements.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T = f32> {
    pub values: &'a [T],
    pub down: usize,
    pub across: usize,
}

impl<'a, T> Matrix<'a, T> {
    pub fn dense(values: &'a [T], pitch: usize) -> Self {
        Self {
            values,
            down: pitch,
            across: 1,
        }
    }

    /// The part that starts at this element.
    #[inline(always)]
    pub fn at(self, line: usize, column: usize) -> Self {
        Self {
            values: &self.values[line * self.down + column * self.across..],
            ..self
        }
    }

    pub fn transposed(self) -> Self {
        Self {
            values: self.values,
            down: self.across,
            across: self.down,
        }
    }

    #[inline(always)]
    pub fn holds(&self, [lines, columns]: [usize; 2]) -> bool {
        (lines - 1) * self.down + (columns - 1) * self.across < self.values.len()
    }
}

impl Matrix<'_> {
    /// Whether it can be the right factor of a [`Product`] without being staged.
    pub fn has_whole_vectors(&self, columns: usize) -> bool {
        self.across == 1 && columns.is_multiple_of(WIDTH)
    }

    /// Copies it to lines that are `pitch` apart, and fills each one's last vector with zeros.
    pub fn stage(
        self,
        set: InstructionSet,
        shape @ [lines, columns]: [usize; 2],
        target: &mut [f32],
        pitch: usize,
    ) {
        const SIZE: usize = size_of::<f32>();
        assert!(self.holds(shape) && columns <= pitch && lines * pitch <= target.len());
        if !columns.is_multiple_of(WIDTH) {
            for line in target.chunks_mut(pitch).take(lines) {
                line[columns - columns % WIDTH..][..WIDTH].fill(0.0);
            }
        }
        let from = walk::Matrix {
            across: (self.across * SIZE).cast_signed(),
            ..walk::Matrix::dense(self.values.as_ptr().cast(), self.down, SIZE)
        };
        let to = walk::Matrix::dense(target.as_mut_ptr().cast(), pitch, SIZE);
        // SAFETY: both slices hold the matrix, and the target is borrowed exclusively.
        unsafe { copy::copy(set, SIZE, from, to, shape) };
    }
}

/// The floats in a vector of `I`.
pub const fn lanes<I: Isa>() -> usize {
    size_of::<I::F32>() / size_of::<f32>()
}

/// `left * right`. Each line of `right` is read to the end of its last [`WIDTH`] columns.
pub struct Product<'a> {
    pub left: Matrix<'a>,
    pub right: Matrix<'a>,
    pub lines: usize,
    pub depth: usize,
    pub columns: usize,
    pub output: Shared<'a, f32>,
    /// The distance between the output's lines.
    pub pitch: usize,
    /// Whether the sums go on from what the output holds.
    pub continues: bool,
}

impl SimdOp for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let padded = self.columns.next_multiple_of(WIDTH);
        assert!(self.left.holds([self.lines, self.depth]));
        assert!(self.right.across == 1 && self.right.holds([self.depth, padded]));
        assert!((self.lines - 1) * self.pitch + self.columns <= self.output.len());

        // AVX2 and older sets have sixteen registers, and the others have thirty-two.
        let is_roomy = const { lanes::<I>() == WIDTH || cfg!(target_arch = "aarch64") };
        let mut column = 0;
        while column < self.columns {
            // SAFETY: the product is checked, and each strip's last vector starts inside it.
            column += unsafe {
                match (self.columns - column).div_ceil(lanes::<I>()) {
                    1 => self.strip::<I, 1>(isa, column),
                    3 if is_roomy => self.strip::<I, 3>(isa, column),
                    4.. if is_roomy => self.strip::<I, 4>(isa, column),
                    _ => self.strip::<I, 2>(isa, column),
                }
            };
        }
    }
}

impl Product<'_> {
    /// Computes some vectors of every line, and returns how many columns those are.
    ///
    /// # Safety
    /// As for [`Self::tile`].
    #[inline(always)]
    unsafe fn strip<I: Isa, const VECTORS: usize>(&self, isa: I, column: usize) -> usize {
        let mut line = 0;
        while line < self.lines {
            // SAFETY: the caller's promises, and the lines exist.
            line += unsafe {
                match self.lines - line {
                    1 => self.tile::<I, 1, VECTORS>(isa, line, column),
                    2 => self.tile::<I, 2, VECTORS>(isa, line, column),
                    3 | 5 => self.tile::<I, 3, VECTORS>(isa, line, column),
                    4 | 7 | 8 => self.tile::<I, 4, VECTORS>(isa, line, column),
                    _ => self.tile::<I, TILE_LINES, VECTORS>(isa, line, column),
                }
            };
        }
        VECTORS * lanes::<I>()
    }

    /// Returns its number of lines.
    ///
    /// # Safety
    /// The product must be checked, and have the tile's lines and a part of its last vector.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices make addresses")]
    unsafe fn tile<I: Isa, const LINES: usize, const VECTORS: usize>(
        &self,
        isa: I,
        first: usize,
        column: usize,
    ) -> usize {
        let (ops, lanes) = (isa.f32(), lanes::<I>());
        let width = (self.columns - column).min(VECTORS * lanes);
        let output = (self.output.as_ptr()).wrapping_add(first * self.pitch + column);

        // A tile that overhangs goes through a buffer, since a branch would keep its sums in memory.
        let mut buffer = MaybeUninit::<[[I::F32; VECTORS]; LINES]>::uninit();
        let overhangs = width < VECTORS * lanes;
        let (start, pitch) = match overhangs {
            true => (buffer.as_mut_ptr().cast::<f32>(), VECTORS * lanes),
            false => (output, self.pitch),
        };

        // SAFETY: the caller's promises, and the buffer is filled before it is read.
        unsafe {
            let mut sums = [[ops.zero(); VECTORS]; LINES];
            if self.continues {
                if overhangs {
                    start.write_bytes(0, LINES * pitch);
                    copy_lines((output, self.pitch), (start, pitch), [LINES, width]);
                }
                for line in 0..LINES {
                    for vector in 0..VECTORS {
                        sums[line][vector] = ops.load_ptr(start.add(line * pitch + vector * lanes));
                    }
                }
            }

            let mut left = self.left.values.as_ptr().add(first * self.left.down);
            let mut right = self.right.values.as_ptr().add(column);
            for _ in 0..self.depth {
                let mut factors = [ops.zero(); VECTORS];
                for vector in 0..VECTORS {
                    factors[vector] = ops.load_ptr(right.add(vector * lanes));
                }
                for line in 0..LINES {
                    let own = ops.splat(*left.add(line * self.left.down));
                    for vector in 0..VECTORS {
                        sums[line][vector] = ops.mul_add(own, factors[vector], sums[line][vector]);
                    }
                }
                left = left.wrapping_add(self.left.across);
                right = right.wrapping_add(self.right.down);
            }

            for line in 0..LINES {
                for vector in 0..VECTORS {
                    ops.store_ptr(sums[line][vector], start.add(line * pitch + vector * lanes));
                }
            }
            if overhangs {
                copy_lines((start, pitch), (output, self.pitch), [LINES, width]);
            }
        }
        LINES
    }
}

/// # Safety
/// Each start and pitch must lead to so many floats, and nothing else may use the target's.
#[inline(never)]
unsafe fn copy_lines(from: (*mut f32, usize), to: (*mut f32, usize), [lines, columns]: [usize; 2]) {
    for line in 0..lines {
        // SAFETY: the caller's promises.
        unsafe {
            let (from, to) = (from.0.add(line * from.1), to.0.add(line * to.1));
            copy::copy_bytes(from.cast(), to.cast(), columns * size_of::<f32>());
        }
    }
}
