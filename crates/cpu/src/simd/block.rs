//! Sixteen elements of any type at a time, as plain arrays that the compiler turns into vectors.
//!
//! A loop over the lanes of such an array is written once for every type and instruction set, and
//! gives each lane the same bits wherever it lies.

use rten_simd::SimdUnaryOp;
use zerocopy::transmute;

use super::{LANES, Portable, Simd};
use crate::buffer::Plain;

/// Elements in a [`Lanes`], on every instruction set.
pub const WIDTH: usize = 16;

pub type Lanes<T> = [T; WIDTH];

/// Builds a [`Lanes`] lane by lane. Unlike a call of `from_fn`, it is certain to be inlined.
macro_rules! each_lane {
    (|$lane:ident| $value:expr) => {{
        let mut lanes = [Default::default(); $crate::simd::block::WIDTH];
        #[allow(clippy::needless_range_loop)]
        for $lane in 0..$crate::simd::block::WIDTH {
            lanes[$lane] = $value;
        }
        lanes
    }};
}
pub(crate) use each_lane;

/// What the compiler cannot derive from a loop over lanes.
pub trait Blocks: Copy {
    /// Applies one of `rten_vecmath`'s functions.
    fn function(self, function: &impl SimdUnaryOp<f32>, lanes: Lanes<f32>) -> Lanes<f32>;

    /// The first `count` lanes from `address`, and zero in the others.
    ///
    /// # Safety
    /// `count` must be below [`WIDTH`], and that many elements must be readable.
    #[inline(always)]
    unsafe fn read_first<T: Plain>(self, address: *const T, count: usize) -> Lanes<T> {
        let mut lanes = [T::new_zeroed(); WIDTH];
        // SAFETY: the caller's promises.
        unsafe { address.copy_to_nonoverlapping(lanes.as_mut_ptr(), count) };
        lanes
    }

    /// # Safety
    /// `count` must be below [`WIDTH`], and that many elements must be writable.
    #[inline(always)]
    unsafe fn write_first<T: Plain>(self, lanes: Lanes<T>, address: *mut T, count: usize) {
        // SAFETY: the caller's promises.
        unsafe { address.copy_from_nonoverlapping(lanes.as_ptr(), count) };
    }

    /// Exchanges each lane with the one that is `distance` away, a power of two.
    #[inline(always)]
    fn exchange(self, lanes: Lanes<f32>, distance: usize) -> Lanes<f32> {
        each_lane!(|lane| lanes[(lane ^ distance) % WIDTH])
    }

    /// The first [`WIDTH`] values, or all of them and then `padding`.
    #[inline(always)]
    fn read(self, values: &[f32], padding: f32) -> Lanes<f32> {
        if let Some(&whole) = values.first_chunk() {
            return whole;
        }
        // SAFETY: the slice is shorter than a vector.
        let lanes = unsafe { self.read_first(values.as_ptr(), values.len()) };
        let masks = masks(values.len());
        each_lane!(|lane| f32::from_bits(lanes[lane].to_bits() | padding.to_bits() & !masks[lane]))
    }

    /// Writes as many lanes as `values` has room for.
    #[inline(always)]
    fn write(self, lanes: Lanes<f32>, values: &mut [f32]) {
        match values.first_chunk_mut() {
            Some(whole) => *whole = lanes,
            // SAFETY: the slice is shorter than a vector.
            None => unsafe { self.write_first(lanes, values.as_mut_ptr(), values.len()) },
        }
    }

    /// From the bits of `f16`.
    #[inline(always)]
    fn widen_halves(self, bits: Lanes<u16>) -> Lanes<f32> {
        each_lane!(|lane| microtome_convert::f16::from_bits(bits[lane]).to_f32())
    }

    /// To the bits of `f16`, with ties to even.
    #[inline(always)]
    fn narrow_to_halves(self, lanes: Lanes<f32>) -> Lanes<u16> {
        each_lane!(|lane| microtome_convert::f16::from_f32(lanes[lane]).to_bits())
    }
}

/// All ones in the first `count` lanes.
#[inline(always)]
fn masks(count: usize) -> Lanes<u32> {
    static WINDOW: [Lanes<u32>; 2] = [[u32::MAX; WIDTH], [0; WIDTH]];
    let window = &WINDOW.as_flattened()[WIDTH - count.min(WIDTH)..];
    *window.first_chunk().expect("half of the window is left")
}

/// The greater of the two, or NaN if either is.
#[inline(always)]
pub fn greatest(a: f32, b: f32) -> f32 {
    let greater = if a > b { a } else { b };
    if a.is_nan() { a } else { greater }
}

/// The lesser of the two, or NaN if either is.
#[inline(always)]
pub fn least(a: f32, b: f32) -> f32 {
    let lesser = if a < b { a } else { b };
    if a.is_nan() { a } else { lesser }
}

#[inline(always)]
pub(super) fn by_halves(
    simd: impl Simd,
    function: &impl SimdUnaryOp<f32>,
    lanes: Lanes<f32>,
) -> Lanes<f32> {
    let [low, high]: [[f32; LANES]; 2] = transmute!(lanes);
    let low = simd.float_lanes(simd.apply(function, simd.floats(low)));
    let high = simd.float_lanes(simd.apply(function, simd.floats(high)));
    transmute!([low, high])
}

impl Blocks for Portable {
    #[inline(always)]
    fn function(self, function: &impl SimdUnaryOp<f32>, lanes: Lanes<f32>) -> Lanes<f32> {
        by_halves(self, function, lanes)
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute_copy;

    use super::*;
    use crate::simd::avx2::registers;
    use crate::simd::{Avx2, Avx512};

    #[inline(always)]
    fn half_masks(count: usize) -> [__m256i; 2] {
        transmute!(masks(count))
    }

    #[inline(always)]
    #[allow(clippy::cast_possible_truncation, reason = "positions of lanes")]
    fn partners(distance: usize) -> Lanes<u32> {
        each_lane!(|lane| (lane ^ distance) as u32)
    }

    impl Blocks for Avx2 {
        #[inline(always)]
        fn exchange(self, lanes: Lanes<f32>, distance: usize) -> Lanes<f32> {
            let [low, high]: [__m256; 2] = transmute!(lanes);
            if distance == LANES {
                return transmute!([high, low]);
            }
            let [sources, _]: [__m256i; 2] = transmute!(partners(distance));
            let halves = registers!([
                _mm256_permutevar8x32_ps(low, sources),
                _mm256_permutevar8x32_ps(high, sources)
            ]);
            transmute!(halves)
        }

        #[inline(always)]
        fn function(self, function: &impl SimdUnaryOp<f32>, lanes: Lanes<f32>) -> Lanes<f32> {
            by_halves(self, function, lanes)
        }

        #[inline(always)]
        unsafe fn read_first<T: Plain>(self, address: *const T, count: usize) -> Lanes<T> {
            // SAFETY: the CPU has AVX2, and the masks keep to what the caller vouches for.
            unsafe {
                if size_of::<T>() != 4 {
                    return Portable.read_first(address, count);
                }
                let [low, high] = half_masks(count);
                transmute_copy(&[
                    _mm256_maskload_ps(address.cast(), low),
                    _mm256_maskload_ps(address.wrapping_add(LANES).cast(), high),
                ])
            }
        }

        #[inline(always)]
        unsafe fn write_first<T: Plain>(self, lanes: Lanes<T>, address: *mut T, count: usize) {
            // SAFETY: the CPU has AVX2, and the masks keep to what the caller vouches for.
            unsafe {
                if size_of::<T>() != 4 {
                    return Portable.write_first(lanes, address, count);
                }
                let ([low, high], halves) =
                    (half_masks(count), transmute_copy::<_, [__m256; 2]>(&lanes));
                _mm256_maskstore_ps(address.cast(), low, halves[0]);
                _mm256_maskstore_ps(address.wrapping_add(LANES).cast(), high, halves[1]);
            }
        }

        #[inline(always)]
        fn widen_halves(self, bits: Lanes<u16>) -> Lanes<f32> {
            let [low, high]: [__m128i; 2] = transmute!(bits);
            let floats = registers!([_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)]);
            transmute!(floats)
        }

        #[inline(always)]
        fn narrow_to_halves(self, lanes: Lanes<f32>) -> Lanes<u16> {
            let [low, high]: [__m256; 2] = transmute!(lanes);
            let bits = registers!([
                _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(low),
                _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(high)
            ]);
            transmute!(bits)
        }
    }

    impl Blocks for Avx512 {
        #[inline(always)]
        fn exchange(self, lanes: Lanes<f32>, distance: usize) -> Lanes<f32> {
            let lanes = registers!(_mm512_permutexvar_ps(
                transmute!(partners(distance)),
                transmute!(lanes)
            ));
            transmute!(lanes)
        }

        #[inline(always)]
        fn function(self, function: &impl SimdUnaryOp<f32>, lanes: Lanes<f32>) -> Lanes<f32> {
            Avx512::apply(self, function, lanes)
        }

        #[inline(always)]
        unsafe fn read_first<T: Plain>(self, address: *const T, count: usize) -> Lanes<T> {
            let mask = !(u16::MAX << count);
            let [low, high] = mask.to_le_bytes();
            // SAFETY: the CPU has AVX-512, and the mask keeps to what the caller vouches for.
            unsafe {
                match size_of::<T>() {
                    1 => transmute_copy(&_mm_maskz_loadu_epi8(mask, address.cast())),
                    2 => transmute_copy(&_mm256_maskz_loadu_epi16(mask, address.cast())),
                    4 => transmute_copy(&_mm512_maskz_loadu_ps(mask, address.cast())),
                    8 => transmute_copy(&[
                        _mm512_maskz_loadu_epi64(low, address.cast()),
                        _mm512_maskz_loadu_epi64(high, address.wrapping_add(LANES).cast()),
                    ]),
                    _ => Portable.read_first(address, count),
                }
            }
        }

        #[inline(always)]
        unsafe fn write_first<T: Plain>(self, lanes: Lanes<T>, address: *mut T, count: usize) {
            let mask = !(u16::MAX << count);
            // SAFETY: the CPU has AVX-512, and the mask keeps to what the caller vouches for.
            unsafe {
                match size_of::<T>() {
                    1 => _mm_mask_storeu_epi8(address.cast(), mask, transmute_copy(&lanes)),
                    2 => _mm256_mask_storeu_epi16(address.cast(), mask, transmute_copy(&lanes)),
                    4 => _mm512_mask_storeu_ps(address.cast(), mask, transmute_copy(&lanes)),
                    8 => {
                        let ([low, high], halves) = (
                            mask.to_le_bytes(),
                            transmute_copy::<_, [__m512i; 2]>(&lanes),
                        );
                        _mm512_mask_storeu_epi64(address.cast(), low, halves[0]);
                        let address = address.wrapping_add(LANES);
                        _mm512_mask_storeu_epi64(address.cast(), high, halves[1]);
                    }
                    _ => Portable.write_first(lanes, address, count),
                }
            }
        }

        #[inline(always)]
        fn widen_halves(self, bits: Lanes<u16>) -> Lanes<f32> {
            let floats = registers!(_mm512_cvtph_ps(transmute!(bits)));
            transmute!(floats)
        }

        #[inline(always)]
        fn narrow_to_halves(self, lanes: Lanes<f32>) -> Lanes<u16> {
            let bits = registers!(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(transmute!(
                lanes
            )));
            transmute!(bits)
        }
    }
}

/// As `dispatch`, for an expression over [`Blocks`], which AVX-512 runs too.
macro_rules! dispatch_blocks {
    ($set:expr, |$simd:ident| $work:expr) => {
        match $set {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::InstructionSet::Avx2(_, Some($simd)) => $simd.vectorize(
                #[inline(always)]
                || $work,
            ),
            set => $crate::simd::dispatch!(set, |$simd| $work),
        }
    };
}
pub(crate) use dispatch_blocks;
