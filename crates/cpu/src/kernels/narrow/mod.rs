//! Dense layers whose weights stay narrower than floats in memory: 16-bit floats, or blocks of
//! integers of 4 or 8 bits.
//!
//! A few rows wait for memory, so their weights are widened in registers. For many rows a strip of
//! weights is widened into the cache, and multiplied as any other. Both ways give the same bits.
// Indexed loops over the constant bounds unroll fully, which keeps the sums in registers.
#![allow(clippy::needless_range_loop)]

mod blocks;
mod halves;
mod quantized;
mod strips;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use zerocopy::IntoBytes;

pub use self::blocks::{Blocks, BlocksSource};
pub use self::halves::Half;
use self::strips::Strips;
use super::gemm::{
    Addend, Epilogue, Float, FloatOutput, PANEL, Panels, Patches, Product, STRIP, WORD, spill,
};
use crate::buffer::view_mut;
use crate::simd::{InstructionSet, LANES, Vectors, Word, dispatch_vectors};

/// Vectors of columns that are widened together.
const WIDTH: usize = 4;

/// With more rows it pays to widen each weight only once.
const MAX_FEW_ROWS: usize = 8;

/// A matrix of weights. The columns are padded to whole strips.
pub struct NarrowWeights {
    depth: usize,
    encoding: Encoding,
}

enum Encoding {
    Halves(Half, Strips<u16>),
    Blocks(Box<Blocks>),
}

impl NarrowWeights {
    /// Elements in a row of the input.
    pub fn depth(&self) -> usize {
        self.depth
    }

    fn columns(&self) -> usize {
        match &self.encoding {
            Encoding::Halves(_, halves) => halves.columns(),
            Encoding::Blocks(blocks) => blocks.codes.columns(),
        }
    }

    /// The blocks, if the input is rounded to bytes in the same blocks.
    fn integer_blocks(&self) -> Option<&Blocks> {
        match &self.encoding {
            Encoding::Blocks(blocks) if blocks.quantizes_input => Some(blocks),
            _ => None,
        }
    }

    /// What a product of at most so many rows needs.
    pub fn scratch_bytes(&self, rows: usize) -> usize {
        match self.integer_blocks() {
            Some(blocks) => rows * blocks.quantized_row_bytes(),
            None if rows > MAX_FEW_ROWS => self.depth * STRIP * WORD,
            None => 0,
        }
    }

    /// Readies the scratch for any number of calls of [`Self::multiply`] on these rows.
    pub fn prepare(&self, set: InstructionSet, input: &[f32], scratch: &mut [u8]) {
        if let Some(blocks) = self.integer_blocks() {
            blocks.quantize(set, input.chunks(self.depth), scratch);
        }
    }

    /// Computes `columns`, which must start a strip, as the first columns of `output`.
    pub fn multiply(
        &self,
        set: InstructionSet,
        (input, scratch): (&[f32], &mut [u8]),
        columns: Range<usize>,
        output: &mut FloatOutput,
        cancelled: &AtomicBool,
    ) {
        let rows = input.len() / self.depth;
        assert!(columns.start.is_multiple_of(STRIP) && columns.end <= self.columns());
        assert!(rows > 0 && output.holds(rows, columns.len()));

        for first in columns.clone().step_by(STRIP) {
            if cancelled.load(Ordering::Relaxed) {
                return;
            }
            let (strip, skipped) = (first..columns.end.min(first + STRIP), first - columns.start);
            let mut output = FloatOutput {
                // SAFETY: `output` is borrowed exclusively.
                values: unsafe { output.values.tail(skipped) },
                bias: &output.bias[skipped..],
                addend: match output.addend {
                    Addend::Matrix(addend, stride) => Addend::Matrix(&addend[skipped..], stride),
                    other => other,
                },
                ..*output
            };

            // SAFETY: as asserted, the weights have the strip and the output holds it.
            unsafe {
                if let Some(blocks) = self.integer_blocks() {
                    blocks.multiply(set, (scratch, rows), strip, &output);
                } else if rows <= MAX_FEW_ROWS {
                    dispatch_vectors!(set, |vectors| self.few_rows(vectors, input, strip, &output));
                } else {
                    let widened = &mut view_mut(scratch)[..self.depth * STRIP];
                    dispatch_vectors!(set, |vectors| self.widen(vectors, first, widened));
                    let product = Product {
                        input: input.as_bytes(),
                        patches: &Patches::matrix(self.depth * WORD, self.depth),
                        rows,
                        weights: Panels::cached(widened, STRIP, self.depth).part(0..strip.len()),
                        cancelled,
                    };
                    product.run_whole::<Float, _>(set, &mut output);
                }
            }
        }
    }

    /// Visits each line of the depth in order, with its weights in the columns from `column` on.
    ///
    /// # Safety
    /// One strip of the weights must have the columns.
    #[inline(always)]
    unsafe fn each_line<V: Vectors>(
        &self,
        vectors: V,
        column: usize,
        visit: impl FnMut(usize, [V::Vector; WIDTH]),
    ) {
        let place = (column, self.depth);
        // SAFETY: the caller's promise.
        unsafe {
            match &self.encoding {
                Encoding::Halves(Half::F16, halves) => {
                    Half::F16.each_line(vectors, halves, place, visit)
                }
                Encoding::Halves(Half::Bf16, halves) => {
                    Half::Bf16.each_line(vectors, halves, place, visit)
                }
                Encoding::Blocks(blocks) if blocks.bits == 4 => {
                    blocks.each_line::<V, 4>(vectors, place, visit)
                }
                Encoding::Blocks(blocks) => blocks.each_line::<V, 8>(vectors, place, visit),
            }
        }
    }

    /// # Safety
    /// `first` must start a strip of the weights, and `widened` must have room for one.
    #[inline(always)]
    unsafe fn widen<V: Vectors>(&self, vectors: V, first: usize, widened: &mut [Word]) {
        let (widened, depth) = (widened.as_mut_ptr(), self.depth);
        for start in (0..STRIP).step_by(WIDTH * V::LANES) {
            // SAFETY: the caller's promises.
            unsafe {
                self.each_line(
                    vectors,
                    first + start,
                    #[inline(always)]
                    |line, weights| {
                        for vector in 0..WIDTH {
                            let column = start + vector * V::LANES;
                            let place = (column / PANEL * depth + line) * PANEL + column % PANEL;
                            vectors.store(weights[vector], widened.add(place));
                        }
                    },
                );
            }
        }
    }

    /// # Safety
    /// `strip` must be one of the weights, and `output` must hold it for every row.
    #[inline(always)]
    unsafe fn few_rows<V: Vectors>(
        &self,
        vectors: V,
        input: &[f32],
        strip: Range<usize>,
        output: &FloatOutput,
    ) {
        let rows = input.len() / self.depth;
        for column in strip.clone().step_by(WIDTH * V::LANES) {
            let target = (output, column - strip.start..strip.len());
            let mut row = 0;
            while row < rows {
                let (rest, target) = ((input, row..rows), target.clone());
                // SAFETY: the caller's promises.
                row += unsafe {
                    if row + 1 == rows {
                        self.tile::<V, 1>(vectors, rest, column, target)
                    } else if const { V::LANES == LANES } {
                        self.tile::<V, 2>(vectors, rest, column, target)
                    } else {
                        self.tile::<V, 4>(vectors, rest, column, target)
                    }
                };
            }
        }
    }

    /// Computes up to `HEIGHT` of `rows`, and says how many.
    ///
    /// # Safety
    /// As for [`Self::few_rows`].
    #[inline(always)]
    unsafe fn tile<V: Vectors, const HEIGHT: usize>(
        &self,
        vectors: V,
        (input, rows): (&[f32], Range<usize>),
        column: usize,
        (output, columns): (&FloatOutput, Range<usize>),
    ) -> usize {
        let height = HEIGHT.min(rows.len());
        let mut starts = [input.as_ptr(); HEIGHT];
        for row in 0..HEIGHT {
            starts[row] = input[(rows.start + row.min(height - 1)) * self.depth..].as_ptr();
        }

        let mut sums = [[vectors.zero(); WIDTH]; HEIGHT];
        // SAFETY: the caller's promises, and each row is as long as the depth.
        unsafe {
            self.each_line(
                vectors,
                column,
                #[inline(always)]
                |line, weights| {
                    for row in 0..HEIGHT {
                        let value = vectors.splat_float(starts[row].add(line).read());
                        for vector in 0..WIDTH {
                            let sum = &mut sums[row][vector];
                            *sum = vectors.multiply_add(value, weights[vector], *sum);
                        }
                    }
                },
            );
            let finished = spill(vectors, sums);
            output.store_rows(
                vectors,
                (finished[..height].as_flattened(), WIDTH),
                rows.start,
                columns,
            );
        }
        height
    }
}
