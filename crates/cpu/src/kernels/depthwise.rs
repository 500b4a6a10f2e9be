//! Convolution in which each channel has a filter of its own, with a channel in each lane.
#![allow(clippy::needless_range_loop)]

use std::sync::atomic::Ordering;

use super::gemm::{Arithmetic, Epilogue, Product, WIDE_COLUMNS, WORD};
use crate::simd::{InstructionSet, Vectors, dispatch_vectors};

/// Positions that are summed together, so that their multiply-adds overlap.
const POSITIONS: usize = 8;

/// Computes `output[row][channel]` as the sum of `input[row][tap][channel] * weights[channel][tap]`.
///
/// A channel of the input is a float or, for integers, a byte. The runs of the patches and the panels
/// of the weights must have a multiple of [`WIDE_COLUMNS`] channels. A row may be stored twice.
pub fn depthwise<A: Arithmetic, E: Epilogue>(
    set: InstructionSet,
    product: Product,
    epilogue: &mut E,
) {
    let Product {
        input,
        patches,
        rows,
        weights,
        ..
    } = product;
    assert_eq!(patches.taps().len(), weights.depth());
    let channels = weights.columns().next_multiple_of(WIDE_COLUMNS);
    assert!(patches.run() * WORD >= channels * channel_bytes::<A>() && patches.mask().is_none());
    assert!(weights.pitch().is_multiple_of(WIDE_COLUMNS));
    assert!(patches.extent(rows) <= input.len());
    assert!(epilogue.holds(rows, weights.columns()));

    // SAFETY: the assertions above.
    unsafe {
        if const { A::ELEMENTS > 1 } {
            dispatch_vectors!(integers, set, |vectors| all::<_, A, E>(
                vectors, product, epilogue
            ));
        } else {
            dispatch_vectors!(set, |vectors| all::<_, A, E>(vectors, product, epilogue));
        }
    }
}

const fn channel_bytes<A: Arithmetic>() -> usize {
    if A::ELEMENTS == 1 { WORD } else { 1 }
}

/// # Safety
/// What [`depthwise`] asserts must hold.
#[inline(always)]
unsafe fn all<V: Vectors, A: Arithmetic, E: Epilogue>(vectors: V, product: Product, epilogue: &E) {
    let mut row = 0;
    while row < product.rows && !product.cancelled.load(Ordering::Relaxed) {
        // SAFETY: these are rows of the product.
        unsafe {
            if let Some(last) = product.rows.checked_sub(POSITIONS) {
                positions::<V, A, E, POSITIONS>(vectors, product, epilogue, row.min(last));
                row += POSITIONS;
            } else {
                positions::<V, A, E, 1>(vectors, product, epilogue, row);
                row += 1;
            }
        }
    }
}

/// # Safety
/// What [`depthwise`] asserts must hold for `HEIGHT` rows from `row`.
#[inline(always)]
unsafe fn positions<V: Vectors, A: Arithmetic, E: Epilogue, const HEIGHT: usize>(
    vectors: V,
    product: Product,
    epilogue: &E,
    row: usize,
) {
    let Product {
        input,
        patches,
        weights,
        ..
    } = product;
    let starts = patches.starts::<HEIGHT>(row);

    let mut channel = 0;
    while channel < weights.columns() {
        let mut sums = [[vectors.zero()]; HEIGHT];
        let mut line = weights
            .words()
            .as_ptr()
            .wrapping_add(weights.offset(channel));
        for &tap in patches.taps() {
            let words = input
                .as_ptr()
                .wrapping_add(tap + channel * channel_bytes::<A>());
            // SAFETY: the panel has a line for each tap, and the runs lie within the rows' extent.
            unsafe {
                let factors = vectors.load(line);
                for row in 0..HEIGHT {
                    let values = match A::ELEMENTS {
                        1 => vectors.load(words.add(starts[row])),
                        _ => vectors.load_bytes(words.add(starts[row])),
                    };
                    sums[row][0] = A::multiply_add(vectors, values, factors, sums[row][0]);
                }
            }
            line = line.wrapping_add(weights.pitch());
        }
        // SAFETY: the epilogue holds these rows and all columns.
        unsafe { epilogue.store(vectors, sums, row, channel..weights.columns()) };
        channel += V::LANES;
    }
}
