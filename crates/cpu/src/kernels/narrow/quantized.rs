//! Products of blocks of weights with an input that is rounded to signed bytes, in the same blocks.
//!
//! Such a block is a word with its scale, a word with the negated sum of its bytes, and the bytes.

use std::ops::Range;

use microtome_compiler::evaluate::block_scale;
use zerocopy::{IntoBytes, transmute};

use super::Blocks;
use crate::kernels::gemm::{Epilogue, FloatOutput, WORD, spill};
use crate::simd::block::{Lanes, WIDTH, each_lane};
use crate::simd::{InstructionSet, LANES, ROUNDER, Vectors, Word, dispatch_vectors};

/// Words ahead of a block's bytes.
const HEADER: usize = 2;

impl Blocks {
    fn quantized_block_bytes(&self) -> usize {
        HEADER * WORD + self.length
    }

    pub(super) fn quantized_row_bytes(&self) -> usize {
        self.count * self.quantized_block_bytes()
    }

    pub(super) fn quantize<'a>(
        &self,
        set: InstructionSet,
        rows: impl Iterator<Item = &'a [f32]>,
        quantized: &mut [u8],
    ) {
        assert!(self.length.is_multiple_of(WIDTH) && self.length <= 256);
        let mut targets = quantized.chunks_exact_mut(self.quantized_block_bytes());
        dispatch_vectors!(set, |_vectors| for row in rows {
            for values in row.chunks(self.length) {
                quantize_block(values, targets.next().expect("the scratch has room"));
            }
        });
    }

    /// # Safety
    /// `strip` must be one of the weights, and `output` must hold it for every row.
    pub(super) unsafe fn multiply(
        &self,
        set: InstructionSet,
        (quantized, rows): (&[u8], usize),
        strip: Range<usize>,
        output: &FloatOutput,
    ) {
        let (quantized, _) = quantized[..rows * self.quantized_row_bytes()].as_chunks();
        let strip = Strip {
            blocks: self,
            quantized,
            columns: strip,
            output,
        };
        // SAFETY: the caller's promises, and the input has the rows.
        dispatch_vectors!(integers, set, |vectors| unsafe { strip.run(vectors, rows) });
    }
}

#[inline(always)]
#[allow(
    clippy::cast_possible_truncation,
    reason = "the values are scaled to fit"
)]
fn quantize_block(values: &[f32], target: &mut [u8]) {
    let (whole, rest) = values.as_chunks::<WIDTH>();
    let mut last = [0.0; WIDTH];
    if !rest.is_empty() {
        last[..rest.len()].copy_from_slice(rest);
    }

    // As integers, the sizes of floats keep their order, and NaN is the greatest.
    let mut sizes: Lanes<u32> = each_lane!(|lane| last[lane].abs().to_bits());
    for lanes in whole {
        sizes = each_lane!(|lane| sizes[lane].max(lanes[lane].abs().to_bits()));
    }
    let greatest = f32::from_bits(sizes.into_iter().fold(0, u32::max));
    let (scale, inverse) = block_scale(greatest);

    let (header, bytes) = target.split_at_mut(HEADER * WORD);
    let mut sums = [0_i32; WIDTH];
    for (index, slot) in bytes.as_chunks_mut::<WIDTH>().0.iter_mut().enumerate() {
        let lanes = whole.get(index).unwrap_or(&last);
        let rounded: Lanes<i8> =
            each_lane!(|lane| (lanes[lane] * inverse + ROUNDER).to_bits() as i8);
        sums = each_lane!(|lane| sums[lane] - i32::from(rounded[lane]));
        *slot = transmute!(rounded);
    }
    header[..WORD].copy_from_slice(scale.as_bytes());
    header[WORD..].copy_from_slice([sums.into_iter().sum::<i32>() as i16, 0].as_bytes());
}

struct Strip<'a> {
    blocks: &'a Blocks,
    quantized: &'a [Word],
    columns: Range<usize>,
    output: &'a FloatOutput<'a>,
}

impl Strip<'_> {
    /// # Safety
    /// As for [`Blocks::multiply`].
    #[inline(always)]
    unsafe fn run<V: Vectors>(&self, vectors: V, rows: usize) {
        let mut row = 0;
        while row < rows {
            // SAFETY: the caller's promises.
            row += unsafe {
                if row + 1 == rows {
                    self.tiles::<V, 1, 4>(vectors, row..rows)
                } else if const { V::LANES == LANES } {
                    self.tiles::<V, 2, 2>(vectors, row..rows)
                } else {
                    self.tiles::<V, 5, 2>(vectors, row..rows)
                }
            };
        }
    }

    /// Computes up to `HEIGHT` of `rows`, and says how many.
    ///
    /// # Safety
    /// As for [`Blocks::multiply`].
    #[inline(always)]
    unsafe fn tiles<V: Vectors, const HEIGHT: usize, const COUNT: usize>(
        &self,
        vectors: V,
        rows: Range<usize>,
    ) -> usize {
        let (height, pitch) = (
            HEIGHT.min(rows.len()),
            self.blocks.quantized_row_bytes() / WORD,
        );
        let mut starts = [self.quantized.as_ptr(); HEIGHT];
        for row in 0..HEIGHT {
            starts[row] = self.quantized[(rows.start + row.min(height - 1)) * pitch..].as_ptr();
        }

        for column in self.columns.clone().step_by(COUNT * V::LANES) {
            let columns = column - self.columns.start..self.columns.len();
            // SAFETY: the caller's promises.
            unsafe {
                let sums = match self.blocks.bits {
                    4 => self.sums::<V, 4, HEIGHT, COUNT>(vectors, starts, column),
                    _ => self.sums::<V, 8, HEIGHT, COUNT>(vectors, starts, column),
                };
                let sums = (sums[..height].as_flattened(), COUNT);
                self.output.store_rows(vectors, sums, rows.start, columns);
            }
        }
        height
    }

    /// # Safety
    /// Each of `starts` must be a row, and the weights must have the columns.
    #[inline(always)]
    unsafe fn sums<V: Vectors, const BITS: usize, const HEIGHT: usize, const COUNT: usize>(
        &self,
        vectors: V,
        starts: [*const Word; HEIGHT],
        column: usize,
    ) -> [[V::Vector; COUNT]; HEIGHT] {
        let Blocks {
            length,
            count,
            codes,
            ..
        } = self.blocks;
        let (mut word, mut line) = (0, 0);
        let mut totals = [[vectors.zero(); COUNT]; HEIGHT];

        macro_rules! each_vector {
            ($word:expr, |$input:ident, $row:ident, $vector:ident| $body:expr) => {
                for $row in 0..HEIGHT {
                    let $input = vectors.splat(starts[$row].add($word).read());
                    for $vector in 0..COUNT {
                        $body;
                    }
                }
            };
        }

        for block in 0..*count {
            // SAFETY: the rows and the weights have every block, whole.
            unsafe {
                let (header, mut sums) = (word, totals);
                let points = self
                    .blocks
                    .zero_points::<V, COUNT>(vectors, [column, block]);
                each_vector!(header + 1, |negated, row, vector| {
                    sums[row][vector] =
                        vectors.add_dot_pairs(points[vector], negated, vectors.zero());
                });
                word += HEADER;

                for _ in 0..length * BITS / 32 {
                    let integers = codes.words::<V, COUNT>(vectors, [column, line]);
                    // Without VNNI two products of whole bytes could saturate, so the top bit goes apart.
                    for half in 0..if BITS == 8 && V::HAS_VNNI { 1 } else { 2 } {
                        let mut weights = integers;
                        for weights in &mut weights {
                            *weights = match (BITS, half) {
                                (4, 0) => vectors.and(*weights, 0x0f0f_0f0f),
                                (4, _) => {
                                    vectors.and(vectors.shift_right(*weights, 4), 0x0f0f_0f0f)
                                }
                                _ if V::HAS_VNNI => *weights,
                                (_, 0) => vectors.and(*weights, 0x7f7f_7f7f),
                                _ => vectors.and(*weights, 0x8080_8080),
                            };
                        }
                        each_vector!(
                            word + if BITS == 4 { half } else { 0 },
                            |input, row, vector| {
                                sums[row][vector] = vectors.add_dot_quads(
                                    weights[vector],
                                    input,
                                    sums[row][vector],
                                );
                            }
                        );
                    }
                    (word, line) = (word + 8 / BITS, line + 1);
                }

                let scales = self.blocks.scales::<V, COUNT>(vectors, [column, block]);
                each_vector!(header, |scale, row, vector| {
                    let (sum, scale) = (
                        vectors.to_floats(sums[row][vector]),
                        vectors.multiply(scale, scales[vector]),
                    );
                    totals[row][vector] = vectors.multiply_add(sum, scale, totals[row][vector]);
                });
            }
        }
        spill(vectors, totals)
    }
}
