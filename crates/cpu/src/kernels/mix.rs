//! Weighted sums of the pixels of a channels-last image.

use crate::simd::{LANES, Simd};

/// Adds the channels of each tap's pixel, times its weight, to `sums`.
#[inline(always)]
pub fn add_pixels<S: Simd>(simd: S, image: &[f32], taps: &[(usize, f32)], sums: &mut [f32]) {
    const VECTORS: usize = 4;
    let channels = sums.len();
    let (blocks, rest) = sums.as_chunks_mut::<{ VECTORS * LANES }>();
    let mut first = 0;

    for block in blocks {
        let mut totals = [simd.splat(0.0); VECTORS];
        for (total, sums) in totals.iter_mut().zip(block.as_chunks().0) {
            *total = simd.floats(*sums);
        }
        for &(pixel, weight) in taps {
            let values = image[pixel * channels + first..][..block.len()]
                .as_chunks()
                .0;
            for (total, values) in totals.iter_mut().zip(values) {
                *total = simd.multiply_add(simd.floats(*values), simd.splat(weight), *total);
            }
        }
        for (sums, total) in block.as_chunks_mut().0.iter_mut().zip(totals) {
            *sums = simd.float_lanes(total);
        }
        first += block.len();
    }

    for sums in rest.chunks_mut(LANES) {
        let mut total = simd.load(sums);
        for &(pixel, weight) in taps {
            let values = simd.load(&image[pixel * channels + first..]);
            total = simd.multiply_add(values, simd.splat(weight), total);
        }
        simd.store(total, sums);
        first += LANES;
    }
}
