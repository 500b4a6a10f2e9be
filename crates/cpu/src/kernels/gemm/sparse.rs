//! Rows of floats that are largely zero, as they are after a ReLU.
//!
//! A lone row uses each weight once, so it takes the time to fetch them, and those that meet a zero
//! need not be fetched. Many rows take the time to multiply, and need not multiply by their zeros.

use std::ops::{Range, RangeInclusive};
use std::sync::atomic::Ordering;

use zerocopy::transmute;

use super::layout::PANEL;
use super::{Epilogue, Product, WORD};
use crate::simd::{LANES, Narrow, Simd};

/// The deepest row whose positions are listed, on the stack.
pub(super) const MAX_DEPTH: usize = 4096;

/// Vectors in a strip.
const WIDTH: usize = 8;

/// How many positions ahead weights are fetched. The processor cannot foresee the gaps.
const AHEAD: usize = 8;

/// Computes the whole strips of a block if its zeros make that pay, and says how many columns it took.
///
/// # Safety
/// The epilogue must hold the block, whose columns must start a panel.
#[inline(always)]
pub(super) unsafe fn run<S: Simd, E: Epilogue>(
    simd: S,
    product: &Product,
    epilogue: &E,
    rows: Range<usize>,
    mut columns: Range<usize>,
) -> usize {
    columns.end -= columns.len() % (WIDTH * LANES);
    if rows == (0..1) {
        simd.vectorize(
            #[inline(always)]
            // SAFETY: the caller's promises.
            || unsafe { first_row(simd, product, epilogue, columns) },
        )
    } else if ROWS.contains(&rows.len()) {
        simd.vectorize(
            #[inline(always)]
            // SAFETY: the caller's promises.
            || unsafe { many_rows(simd, product, epilogue, rows, columns) },
        )
    } else {
        0
    }
}

/// Computes some whole strips of the first row, and returns the number of columns in them.
///
/// # Safety
/// The epilogue must hold a row.
#[inline(always)]
unsafe fn first_row<S: Simd, E: Epilogue>(
    simd: S,
    product: &Product,
    epilogue: &E,
    columns: Range<usize>,
) -> usize {
    let Product {
        input,
        patches,
        weights,
        ..
    } = *product;
    let (&[tap], depth) = (patches.taps(), weights.depth()) else {
        return 0;
    };
    let row = &input[patches.start(0) + tap..].as_chunks::<WORD>().0[..depth];

    let mut positions = [0_u16; MAX_DEPTH + AHEAD];
    let mut count = 0;
    for (position, &word) in (0..).zip(row) {
        positions[count] = position;
        count += usize::from(word != [0; WORD]);
    }

    let offsets = weights.vector_offsets(LANES);
    for column in columns.clone().step_by(WIDTH * LANES) {
        if product.cancelled.load(Ordering::Relaxed) {
            break;
        }
        let panels = weights.words()[column * depth..][..WIDTH * LANES * depth].as_ptr();
        let mut sums = [simd.splat(0.0); WIDTH];

        for (&position, &later) in positions[..count].iter().zip(&positions[AHEAD..]) {
            let [position, later] = [usize::from(position), usize::from(later)];
            prefetch(simd, offsets, panels.wrapping_add(later * PANEL));
            // SAFETY: the position is below the depth, so these panels have its line.
            unsafe {
                add_line(
                    simd,
                    offsets,
                    panels.add(position * PANEL),
                    row[position],
                    &mut sums,
                )
            };
        }
        // SAFETY: the caller vouches for the row, and the strip ends within the columns.
        unsafe { epilogue.store_whole(Narrow(simd), [sums], 0, column) };
    }
    columns.len()
}

/// Words of depth in a block. One strip of it takes half of an L1 cache, and a row's mask one `u64`.
const BLOCK: usize = 64;

/// The most rows whose masks and sums are kept, on the stack.
const MAX_ROWS: usize = 64;

/// Fewer rows would not make up for bringing each block into the L1 cache.
const ROWS: RangeInclusive<usize> = 8..=MAX_ROWS;

/// Computes whole strips of some rows one row at a time, if few enough words are not zero.
/// Returns the number of columns that it computed.
///
/// # Safety
/// The epilogue must hold the rows.
#[inline(always)]
unsafe fn many_rows<S: Simd, E: Epilogue>(
    simd: S,
    product: &Product,
    epilogue: &E,
    rows: Range<usize>,
    columns: Range<usize>,
) -> usize {
    let Product {
        input,
        patches,
        weights,
        cancelled,
        ..
    } = *product;
    let &[tap] = patches.taps() else {
        return 0;
    };
    let (mut starts, depth) = ([0; MAX_ROWS], weights.depth());
    let starts = &mut starts[..rows.len()];
    for (start, row) in starts.iter_mut().zip(rows.clone()) {
        *start = patches.start(row);
    }
    let starts = &*starts;
    assert!(ROWS.contains(&starts.len()) && depth <= MAX_DEPTH);
    let row = |start: usize| &input[start + tap..][..depth * WORD].as_chunks::<WORD>().0[..depth];

    let mut masks = [[0_u64; MAX_ROWS]; MAX_DEPTH / BLOCK];
    let mut count = 0;
    for (index, &start) in starts.iter().enumerate() {
        for (masks, words) in masks.iter_mut().zip(row(start).chunks(BLOCK)) {
            masks[index] = mask(simd, words);
            count += masks[index].count_ones() as usize;
        }
    }
    // Here each multiply-add needs a load of its own, so a word costs more than in a tall tile.
    if 5 * count > 3 * depth * starts.len() {
        return 0;
    }

    let offsets = weights.vector_offsets(LANES);
    let lines_per_row = BLOCK.div_ceil(starts.len());
    for column in columns.clone().step_by(WIDTH * LANES) {
        if cancelled.load(Ordering::Relaxed) {
            break;
        }
        let panels = weights.words()[column * depth..][..WIDTH * LANES * depth].as_ptr();
        let mut partial = [[simd.splat(0.0); WIDTH]; MAX_ROWS];

        for (first, masks) in (0..depth).step_by(BLOCK).zip(&masks) {
            let lines = panels.wrapping_add(first * PANEL);
            let mut next = match first + BLOCK < depth {
                true => lines.wrapping_add(BLOCK * PANEL),
                false => panels.wrapping_add(WIDTH * LANES * depth),
            };
            for ((partial, &start), &(mut mask)) in partial.iter_mut().zip(starts).zip(masks) {
                for _ in 0..lines_per_row {
                    prefetch(simd, offsets, next);
                    next = next.wrapping_add(PANEL);
                }
                let words = &row(start)[first..];
                let mut sums = *partial;
                while mask != 0 {
                    let position = mask.trailing_zeros() as usize;
                    mask &= mask - 1;
                    // SAFETY: the word is within the depth, so these panels have its line.
                    unsafe {
                        add_line(
                            simd,
                            offsets,
                            lines.add(position * PANEL),
                            words[position],
                            &mut sums,
                        )
                    };
                }
                *partial = sums;
            }
        }
        for (row, &sums) in rows.clone().zip(&partial) {
            // SAFETY: the caller vouches for the row, and the strip ends within the columns.
            unsafe { epilogue.store_whole(Narrow(simd), [sums], row, column) };
        }
    }
    columns.len()
}

/// A bit for each of up to 64 words that is not zero.
#[inline(always)]
fn mask<S: Simd>(simd: S, words: &[[u8; WORD]]) -> u64 {
    let (vectors, rest) = words.as_chunks::<LANES>();
    let mut mask = 0;
    for &word in rest.iter().rev() {
        mask = mask << 1 | u64::from(word != [0; WORD]);
    }
    for &vector in vectors.iter().rev() {
        mask = mask << LANES | u64::from(simd.nonzero_lanes(simd.integers(transmute!(vector))));
    }
    mask
}

/// Asks for one word's weights in every column of a strip.
#[inline(always)]
fn prefetch<S: Simd>(simd: S, offsets: [usize; WIDTH], line: *const [u8; WORD]) {
    for pair in 0..WIDTH / 2 {
        simd.prefetch(line.wrapping_add(offsets[2 * pair]));
    }
}

/// Adds one word's products with every column of a strip.
///
/// # Safety
/// `line` must be the word's line in the first panel of a whole strip with these offsets.
#[inline(always)]
unsafe fn add_line<S: Simd>(
    simd: S,
    offsets: [usize; WIDTH],
    line: *const [u8; WORD],
    word: [u8; WORD],
    sums: &mut [S::Floats; WIDTH],
) {
    let value = simd.splat(f32::from_ne_bytes(word));
    for (sum, offset) in sums.iter_mut().zip(offsets) {
        // SAFETY: the strip is whole, so its panels have this vector.
        let factors = unsafe { line.add(offset).cast::<[[u8; WORD]; LANES]>().read() };
        *sum = simd.multiply_add(value, simd.floats(transmute!(factors)), *sum);
    }
}
