//! The softmax of rows of floats. `rten_vecmath`'s is not inlined, and so calls each intrinsic.

use rten_vecmath::Exp;

use crate::simd::{LANES, Simd, Vectors};

type Pair = [[f32; LANES]; 2];

/// Each pass over a row waits for the one before, so this many rows go through each pass together.
const GROUP: usize = 8;

/// Replaces each row of `length` values with its softmax.
#[inline(always)]
pub fn softmax<S: Simd>(simd: S, values: &mut [f32], length: usize) {
    softmax_by(
        simd,
        values,
        length,
        None::<fn(Pair, f32) -> [S::Floats; 2]>,
    );
}

/// The same bits, sooner.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn wide_softmax(wide: crate::simd::Avx512, values: &mut [f32], length: usize) {
    use zerocopy::transmute;

    softmax_by(
        wide.avx2(),
        values,
        length,
        Some(
            #[inline(always)]
            |pair: Pair, peak: f32| {
                let below = Vectors::add(wide, transmute!(pair), wide.splat_float(-peak));
                wide.halves(transmute!(wide.apply(&Exp {}, transmute!(below))))
            },
        ),
    );
}

#[inline(always)]
fn softmax_by<S: Simd>(
    simd: S,
    values: &mut [f32],
    length: usize,
    exponentials: Option<impl Fn(Pair, f32) -> [S::Floats; 2] + Copy>,
) {
    // The lanes past a row's end add nothing to its sum.
    let mut padding = [0.0; LANES];
    padding[length % LANES..].fill(f32::NEG_INFINITY);
    let padding = simd.floats(padding);

    for group in values.chunks_mut(GROUP * length) {
        let (mut peaks, mut sums) = ([0.0; GROUP], [0.0; GROUP]);
        for (row, peak) in group.chunks(length).zip(&mut peaks) {
            *peak = greatest(simd, row, padding);
        }
        for ((row, peak), sum) in group.chunks_mut(length).zip(peaks).zip(&mut sums) {
            *sum = exponentiate(simd, row, peak, padding, exponentials);
        }
        for (row, sum) in group.chunks_mut(length).zip(sums) {
            scale(simd, row, sum.recip());
        }
    }
}

#[inline(always)]
fn greatest<S: Simd>(simd: S, row: &[f32], padding: S::Floats) -> f32 {
    let (vectors, rest) = row.as_chunks::<LANES>();
    let mut peaks = simd.add(simd.load_partial(rest), padding);
    for &vector in vectors {
        peaks = simd.at_least(peaks, simd.floats(vector));
    }

    let greater = |peak: f32, lane: f32| if lane > peak { lane } else { peak };
    (simd.float_lanes(peaks).into_iter()).fold(f32::NEG_INFINITY, greater)
}

/// Replaces each value with the exponential of what it lies below `peak`, and returns their sum.
#[inline(always)]
fn exponentiate<S: Simd>(
    simd: S,
    row: &mut [f32],
    peak: f32,
    padding: S::Floats,
    exponentials: Option<impl Fn(Pair, f32) -> [S::Floats; 2] + Copy>,
) -> f32 {
    let (mut vectors, rest) = row.as_chunks_mut::<LANES>();
    let (peaks, mut sums) = (simd.splat(peak), simd.splat(0.0));

    if let Some(exponentials) = exponentials {
        let pairs;
        (pairs, vectors) = vectors.as_chunks_mut();
        for pair in pairs {
            let [low, high] = exponentials(*pair, peak);
            *pair = [simd.float_lanes(low), simd.float_lanes(high)];
            sums = simd.add(simd.add(sums, low), high);
        }
    }
    for vector in vectors {
        let powers = simd.apply(&Exp {}, simd.subtract(simd.floats(*vector), peaks));
        sums = simd.add(sums, powers);
        *vector = simd.float_lanes(powers);
    }
    if !rest.is_empty() {
        let last = simd.add(simd.load_partial(rest), padding);
        let powers = simd.apply(&Exp {}, simd.subtract(last, peaks));
        sums = simd.add(sums, powers);
        simd.store_partial(powers, rest);
    }
    simd.float_lanes(sums).into_iter().sum()
}

#[inline(always)]
fn scale<S: Simd>(simd: S, row: &mut [f32], factor: f32) {
    let (vectors, rest) = row.as_chunks_mut::<LANES>();
    let factors = simd.splat(factor);
    for vector in vectors {
        *vector = simd.float_lanes(simd.multiply(simd.floats(*vector), factors));
    }
    if !rest.is_empty() {
        simd.store_partial(simd.multiply(simd.load_partial(rest), factors), rest);
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use microtome_compiler::ir::Unary;
    use zerocopy::IntoBytes;

    use super::*;
    use crate::kernels::maps::apply_in_place;
    use crate::simd::InstructionSet;

    #[test]
    fn functions_have_the_same_bits_in_long_vectors() {
        let set @ InstructionSet::Avx2(simd, Some(wide)) = InstructionSet::best() else {
            return eprintln!("skipped: this processor has no AVX-512");
        };
        let mut random = fastrand::Rng::with_seed(1);

        for length in 1..100 {
            let mut short: Vec<f32> = (0..length * 11)
                .map(|_| random.f32() * 20.0 - 10.0)
                .collect();
            let mut long = short.clone();
            apply_in_place(InstructionSet::Avx2(simd, None), Unary::Gelu, &mut short);
            apply_in_place(set, Unary::Gelu, &mut long);
            assert_eq!(short.as_bytes(), long.as_bytes());

            short
                .chunks_mut(length)
                .for_each(|row| softmax(simd, row, length));
            wide_softmax(wide, &mut long, length);
            assert_eq!(short.as_bytes(), long.as_bytes());
        }
    }
}
