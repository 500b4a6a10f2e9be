//! The inner loop: a block of sums that stays in registers through the whole depth.

use super::layout::PANEL;
use super::{Arithmetic, Epilogue, Product, WORD};
use crate::buffer::LINE;
use crate::simd::{LANES, Simd, Vectors, Word};

/// How many words ahead a tall tile fetches its weights. It reads only half of each panel's lines.
const AHEAD: usize = 16;

/// A smaller output is taken to be in the cache already.
const MIN_PREPARED_BYTES: usize = 16 << 10;

/// A grid of tiles of one shape, which is computed one strip of columns after another.
#[derive(Clone, Copy)]
pub(super) struct Tiles<'a> {
    pub product: &'a Product<'a>,
    pub row: usize,
    pub column: usize,
    pub down: usize,
    pub across: usize,
    pub upcoming: Upcoming,
}

/// Weights that a later strip needs. The first tile to meet them would wait for main memory, so
/// the tiles of this strip each ask for a share while they compute.
#[derive(Clone, Copy)]
pub(super) struct Upcoming {
    pub address: *const u8,
    /// Bytes to go on by with each word of the depth.
    pub step: usize,
}

// Indexed loops over the constant bounds unroll fully, which keeps the sums in registers.
#[allow(clippy::needless_range_loop)]
impl Tiles<'_> {
    /// Computes and stores tiles of `HEIGHT` rows and `WIDTH` vectors.
    ///
    /// # Safety
    /// The input and the epilogue must hold the rows, and the patches must be as deep as the weights.
    /// The tile must start a panel or lie within one, and each vector must lie in a panel. No other
    /// thread may store these tiles.
    #[inline(always)]
    pub unsafe fn run<
        V: Vectors,
        A: Arithmetic,
        E: Epilogue,
        const HEIGHT: usize,
        const WIDTH: usize,
    >(
        self,
        vectors: V,
        epilogue: &E,
    ) {
        vectors.enter(
            #[inline(always)]
            move || {
                let Product {
                    input,
                    patches,
                    weights,
                    ..
                } = self.product;
                let (taps, run) = (patches.taps(), patches.run());
                let offsets = weights.vector_offsets(V::LANES);
                let pitch = if WIDTH * V::LANES >= PANEL {
                    PANEL
                } else {
                    weights.pitch()
                };
                let mut upcoming = self.upcoming;
                // Fetching ahead only slows a product that lies in the cache.
                let streams = weights.is_large();
                let output_bytes = self.product.rows * weights.columns() * WORD;
                let prepares = streams || output_bytes >= MIN_PREPARED_BYTES;

                for strip in 0..self.across {
                    let column = self.column + strip * WIDTH * V::LANES;
                    let first_line = weights
                        .words()
                        .as_ptr()
                        .wrapping_add(weights.offset(column));
                    let mut row = self.row;
                    for _ in 0..self.down {
let starts = patches.starts::<HEIGHT>(row);
                        let mut sums = [[vectors.zero(); WIDTH]; HEIGHT];
                        // The rows of a large output lie too far apart for the processor to foresee.
                        if HEIGHT > 2 && WIDTH * V::LANES > LANES && prepares {
                            for row in row..row + HEIGHT {
                                for line in 0..WIDTH * V::LANES * WORD / LINE {
                                    epilogue.prepare(
                                        vectors.simd(),
                                        row,
                                        column + line * LINE / WORD,
                                    );
                                }
                            }
                        }

                        let mut line = first_line;
                        for (index, &tap) in taps.iter().enumerate() {
                            let mut runs = [input.as_ptr().cast::<Word>(); HEIGHT];
                            for row in 0..HEIGHT {
                                runs[row] = runs[row].wrapping_byte_add(starts[row].wrapping_add(tap));
                            }
                            if const { A::ELEMENTS == 1 } && let Some(mask) = patches.mask() && !mask.apply(row, index, &mut runs) {
                                line = line.wrapping_add(run * pitch);
                                continue;
                            }
                            macro_rules! words {
                                ($streams:literal) => {
                                    for word in 0..run {
                                        // SAFETY: the runs lie within the extent of the rows. Panels
                                        // are padded to full width, and have a line for each word.
                                        unsafe {
                                            add_word::<V, A, _, _>(vectors, &mut sums, runs, word, line, offsets)
                                        };
                                        if HEIGHT > 2 && WIDTH > 1 && V::LANES == LANES {
                                            let later = line.wrapping_add(AHEAD * PANEL);
                                            vectors.simd().prefetch(later);
                                        }
                                        if $streams {
                                            let Upcoming { address, step } = upcoming;
                                            vectors.simd().prefetch_far(address);
                                            upcoming.address = address.wrapping_add(step);
                                        }
                                        line = line.wrapping_add(pitch);
                                    }
                                };
                            }
                            // The compiler would leave this choice inside the loop.
                            if HEIGHT > 2 && WIDTH > 1 && streams {
                                words!(true);
                            } else {
                                words!(false);
                            }
                        }

                        // SAFETY: the caller vouches for these rows and columns.
                        unsafe { epilogue.store(vectors, sums, row, column..weights.columns()) };
                        row += HEIGHT;
                    }
                }
            },
        );
    }
}

/// Adds the products of one word of each run with a line of weights.
///
/// # Safety
/// The runs must have the word, and the line must have a vector at each of the offsets.
#[allow(clippy::needless_range_loop)]
#[inline(always)]
unsafe fn add_word<V: Vectors, A: Arithmetic, const HEIGHT: usize, const WIDTH: usize>(
    vectors: V,
    sums: &mut [[V::Vector; WIDTH]; HEIGHT],
    runs: [*const Word; HEIGHT],
    word: usize,
    line: *const Word,
    offsets: [usize; WIDTH],
) {
    let mut factors = [sums[0][0]; WIDTH];
    for vector in 0..WIDTH {
        // SAFETY: the caller vouches for the line.
        factors[vector] = unsafe { vectors.load(line.add(offsets[vector])) };
    }
    for row in 0..HEIGHT {
        // SAFETY: the caller vouches for the run.
        let value = vectors.splat(unsafe { runs[row].add(word).read() });
        for vector in 0..WIDTH {
            sums[row][vector] = A::multiply_add(vectors, value, factors[vector], sums[row][vector]);
        }
    }
}
