//! AVX2 with fused multiply-add.

use std::arch::x86_64::*;

use rten_simd::isa::Avx2Isa;
use rten_simd::ops::BitOps as _;
use rten_simd::{Isa as _, Simd as _, SimdOp, SimdUnaryOp};
use zerocopy::transmute;

use super::{LANES, Simd};

/// Proof that this CPU has AVX2, FMA, F16C and the bit instructions that came with them.
#[derive(Clone, Copy)]
pub struct Avx2(Avx2Isa);

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let isa = Avx2Isa::new()?;
        let counts_bits = is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt");
        counts_bits.then_some(Self(isa))
    }

    /// All ones in the first `count` lanes.
    #[inline(always)]
    fn mask(self, count: usize) -> __m256i {
        const WINDOW: [i32; 2 * LANES] = [-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0];
        let window = &WINDOW[LANES - count.min(LANES)..];
        self.integers(*window.first_chunk().expect("half of the window is left"))
    }
}

/// Calls intrinsics that touch no memory, from a method of the type that proves the CPU has them.
macro_rules! registers {
    ($call:expr) => {
        // SAFETY: `self` exists, so the CPU has the instructions.
        unsafe { $call }
    };
}
pub(super) use registers;

impl Simd for Avx2 {
    type Floats = __m256;
    type Integers = __m256i;

    #[inline(always)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,popcnt")]
        #[inline(never)]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }

        // SAFETY: `detect` found each of these features.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn prefetch<T>(self, address: *const T) {
        // SAFETY: the CPU has the instruction, and it never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    #[inline(always)]
    fn prefetch_far<T>(self, address: *const T) {
        // SAFETY: the CPU has the instruction, and it never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[inline(always)]
    fn floats(self, lanes: [f32; LANES]) -> __m256 {
        transmute!(lanes)
    }

    #[inline(always)]
    fn float_lanes(self, vector: __m256) -> [f32; LANES] {
        transmute!(vector)
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m256 {
        registers!(_mm256_set1_ps(value))
    }

    #[inline(always)]
    fn load_partial(self, values: &[f32]) -> __m256 {
        // SAFETY: the CPU has AVX2, and the mask keeps the access within the slice.
        unsafe { _mm256_maskload_ps(values.as_ptr(), self.mask(values.len())) }
    }

    #[inline(always)]
    fn store_partial(self, vector: __m256, values: &mut [f32]) {
        // SAFETY: the CPU has AVX2, and the mask keeps the access within the slice.
        unsafe { _mm256_maskstore_ps(values.as_mut_ptr(), self.mask(values.len()), vector) }
    }

    #[inline(always)]
    fn add(self, left: __m256, right: __m256) -> __m256 {
        registers!(_mm256_add_ps(left, right))
    }

    #[inline(always)]
    fn subtract(self, left: __m256, right: __m256) -> __m256 {
        registers!(_mm256_sub_ps(left, right))
    }

    #[inline(always)]
    fn multiply(self, left: __m256, right: __m256) -> __m256 {
        registers!(_mm256_mul_ps(left, right))
    }

    #[inline(always)]
    fn divide(self, left: __m256, right: __m256) -> __m256 {
        registers!(_mm256_div_ps(left, right))
    }

    #[inline(always)]
    fn multiply_add(self, left: __m256, right: __m256, sum: __m256) -> __m256 {
        registers!(_mm256_fmadd_ps(left, right, sum))
    }

    #[inline(always)]
    fn at_least(self, value: __m256, low: __m256) -> __m256 {
        registers!(_mm256_max_ps(low, value))
    }

    #[inline(always)]
    fn at_most(self, value: __m256, high: __m256) -> __m256 {
        registers!(_mm256_min_ps(high, value))
    }

    #[inline(always)]
    fn apply(self, function: &impl SimdUnaryOp<f32>, vector: __m256) -> __m256 {
        let vector = self.0.f32().load(&self.float_lanes(vector));
        self.floats(function.eval(self.0, vector).to_array())
    }

    #[inline(always)]
    fn evaluate<O: SimdOp>(self, operation: O) -> O::Output {
        operation.eval(self.0)
    }

    #[inline(always)]
    fn integers(self, lanes: [i32; LANES]) -> __m256i {
        transmute!(lanes)
    }

    #[inline(always)]
    fn splat_integer(self, value: i32) -> __m256i {
        registers!(_mm256_set1_epi32(value))
    }

    #[inline(always)]
    fn add_integers(self, left: __m256i, right: __m256i) -> __m256i {
        registers!(_mm256_add_epi32(left, right))
    }

    #[inline(always)]
    fn multiply_integers(self, left: __m256i, right: __m256i) -> __m256i {
        registers!(_mm256_mullo_epi32(left, right))
    }

    #[inline(always)]
    fn and(self, vector: __m256i, mask: u32) -> __m256i {
        registers!(_mm256_and_si256(
            vector,
            self.splat_integer(mask.cast_signed())
        ))
    }

    #[inline(always)]
    fn shift_left(self, vector: __m256i, bits: u32) -> __m256i {
        registers!(_mm256_sllv_epi32(
            vector,
            self.splat_integer(bits.cast_signed())
        ))
    }

    #[inline(always)]
    fn shift_right(self, vector: __m256i, bits: u32) -> __m256i {
        registers!(_mm256_srlv_epi32(
            vector,
            self.splat_integer(bits.cast_signed())
        ))
    }

    #[inline(always)]
    fn bits(self, vector: __m256) -> __m256i {
        transmute!(vector)
    }

    #[inline(always)]
    fn reinterpret(self, bits: __m256i) -> __m256 {
        transmute!(bits)
    }

    #[inline(always)]
    fn widen_u8(self, lanes: [u8; LANES]) -> __m256i {
        registers!(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(i64::from_ne_bytes(
            lanes
        ))))
    }

    #[inline(always)]
    fn widen_u16(self, lanes: [u16; LANES]) -> __m256i {
        registers!(_mm256_cvtepu16_epi32(transmute!(lanes)))
    }

    #[inline(always)]
    fn widen_f16(self, bits: [u16; LANES]) -> __m256 {
        registers!(_mm256_cvtph_ps(transmute!(bits)))
    }

    #[inline(always)]
    fn dot_pairs(self, left: __m256i, right: __m256i) -> __m256i {
        registers!(_mm256_madd_epi16(left, right))
    }

    #[inline(always)]
    fn dot_quads(self, unsigned: __m256i, signed: __m256i) -> __m256i {
        let halves = registers!(_mm256_maddubs_epi16(unsigned, signed));
        registers!(_mm256_madd_epi16(halves, _mm256_set1_epi16(1)))
    }

    #[inline(always)]
    fn nonzero_lanes(self, vector: __m256i) -> u8 {
        let zeros = registers!(_mm256_cmpeq_epi32(vector, _mm256_setzero_si256()));
        !registers!(_mm256_movemask_ps(_mm256_castsi256_ps(zeros))).to_le_bytes()[0]
    }

    #[inline(always)]
    fn to_floats(self, vector: __m256i) -> __m256 {
        registers!(_mm256_cvtepi32_ps(vector))
    }

    #[inline(always)]
    fn round(self, vector: __m256) -> __m256i {
        registers!(_mm256_cvtps_epi32(vector))
    }

    #[inline(always)]
    fn low_bytes(self, vector: __m256i) -> [u8; LANES] {
        let every_fourth = self.splat_integer(i32::from_le_bytes([0, 4, 8, 12]));
        let halves = registers!(_mm256_shuffle_epi8(vector, every_fourth));
        let low = registers!(_mm256_castsi256_si128(halves));
        let high = registers!(_mm256_extracti128_si256::<1>(halves));
        registers!(_mm_cvtsi128_si64(_mm_unpacklo_epi32(low, high))).to_le_bytes()
    }
}
