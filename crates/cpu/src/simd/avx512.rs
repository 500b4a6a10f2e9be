//! AVX-512. Only products and the dearest functions use it; the rest of a plan runs AVX2.

use std::arch::x86_64::*;

use rten_simd::isa::Avx512Isa;
use rten_simd::ops::BitOps as _;
use rten_simd::{Isa as _, Simd as _, SimdUnaryOp};
use zerocopy::transmute;

use super::avx2::registers;
use super::{Avx2, Vectors, Word};

const WIDE_LANES: usize = 16;

/// Proof that this CPU has all that [`Avx2`] needs, AVX-512 F, VL, BW and DQ, and perhaps VNNI
/// and then BF16.
#[derive(Clone, Copy)]
pub struct Avx512<const VNNI: bool = false, const BF16: bool = false> {
    avx2: Avx2,
    isa: Avx512Isa,
    offers_vnni: bool,
    offers_bf16: bool,
    offers_amx: bool,
}

/// Proof that this process may use the tile registers of AMX, and all that VNNI needs.
#[derive(Clone, Copy)]
pub struct Amx(Avx512<true>);

impl Amx {
    #[inline(always)]
    pub fn vectors(self) -> Avx512<true> {
        self.0
    }
}

impl Avx512 {
    pub fn detect(avx2: Avx2) -> Option<Self> {
        let has_all = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq");
        has_all.then_some(Self {
            avx2,
            isa: Avx512Isa::new()?,
            offers_vnni: is_x86_feature_detected!("avx512vnni"),
            offers_bf16: is_x86_feature_detected!("avx512bf16"),
            offers_amx: has_all && microtome_os::request_amx(),
        })
    }

    /// For products of integers.
    #[inline(always)]
    pub fn vnni(self) -> Option<Avx512<true>> {
        self.offers_vnni.then(|| self.extended())
    }

    /// For products of `bfloat16`.
    #[inline(always)]
    pub fn bf16(self) -> Option<Avx512<true, true>> {
        (self.offers_vnni && self.offers_bf16).then(|| self.extended())
    }

    #[inline(always)]
    fn extended<const BF16: bool>(self) -> Avx512<true, BF16> {
        Avx512 {
            avx2: self.avx2,
            isa: self.isa,
            offers_vnni: self.offers_vnni,
            offers_bf16: self.offers_bf16,
            offers_amx: self.offers_amx,
        }
    }

    #[inline(always)]
    pub fn amx(self) -> Option<Amx> {
        self.vnni().filter(|_| self.offers_amx).map(Amx)
    }

    /// Itself without its newest extension, if it has any.
    pub fn lesser(self) -> Option<Self> {
        self.offers_vnni.then_some(Self {
            offers_vnni: self.offers_amx,
            offers_amx: false,
            ..self
        })
    }
}

impl<const VNNI: bool, const BF16: bool> Avx512<VNNI, BF16> {
    /// As [`super::Simd::vectorize`].
    #[inline(always)]
    pub fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,popcnt")]
        #[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq")]
        #[inline(never)]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }

        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,popcnt")]
        #[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,avx512vnni")]
        #[inline(never)]
        fn enabled_with_vnni<R>(work: impl FnOnce() -> R) -> R {
            work()
        }

        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,popcnt")]
        #[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,avx512vnni,avx512bf16")]
        #[inline(never)]
        fn enabled_with_bf16<R>(work: impl FnOnce() -> R) -> R {
            work()
        }

        // SAFETY: `detect` found each of these features.
        unsafe {
            if const { BF16 } {
                enabled_with_bf16(work)
            } else if const { VNNI } {
                enabled_with_vnni(work)
            } else {
                enabled(work)
            }
        }
    }

    /// As [`super::Simd::apply`], with the same bits in each lane.
    #[inline(always)]
    pub fn apply(
        self,
        function: &impl SimdUnaryOp<f32>,
        lanes: [f32; WIDE_LANES],
    ) -> [f32; WIDE_LANES] {
        function
            .eval(self.isa, self.isa.f32().load(&lanes))
            .to_array()
    }

    /// As [`super::Simd::evaluate`].
    #[inline(always)]
    pub fn evaluate<O: rten_simd::SimdOp>(self, operation: O) -> O::Output {
        operation.eval(self.isa)
    }
}

/// Applies an intrinsic on integers to the bits of vectors.
macro_rules! on_integers {
    ($intrinsic:ident($($vector:expr),*)) => {
        registers!(_mm512_castsi512_ps($intrinsic($(_mm512_castps_si512($vector)),*)))
    };
}

/// A bit for each of the first lanes.
#[inline(always)]
#[allow(clippy::cast_possible_truncation, reason = "there are at most 16")]
fn mask(lanes: usize) -> u16 {
    !(u32::MAX << lanes) as u16
}

impl<const VNNI: bool, const BF16: bool> Vectors for Avx512<VNNI, BF16> {
    type Simd = Avx2;
    type Vector = __m512;

    const LANES: usize = WIDE_LANES;
    const HAS_VNNI: bool = VNNI;

    #[inline(always)]
    fn simd(self) -> Avx2 {
        self.avx2
    }

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        self.vectorize(work)
    }

    #[inline(always)]
    fn splat(self, word: Word) -> __m512 {
        registers!(_mm512_set1_ps(f32::from_ne_bytes(word)))
    }

    #[inline(always)]
    fn piece(self, vector: __m512, index: usize) -> __m256 {
        // Left to itself, the compiler would move the upper half a lane at a time.
        registers!([
            _mm512_castps512_ps256(vector),
            _mm512_extractf32x8_ps::<1>(vector)
        ])[index]
    }

    #[inline(always)]
    unsafe fn load<T>(self, words: *const T) -> __m512 {
        // SAFETY: the CPU has AVX-512, and the caller vouches for the memory.
        unsafe { _mm512_loadu_ps(words.cast()) }
    }

    #[inline(always)]
    unsafe fn load_first<T>(self, words: *const T, lanes: usize) -> __m512 {
        // SAFETY: the CPU has AVX-512, and the caller vouches for the memory.
        unsafe { _mm512_maskz_loadu_ps(mask(lanes), words.cast()) }
    }

    #[inline(always)]
    unsafe fn load_halves(self, bits: *const u16) -> __m512 {
        // SAFETY: the CPU has AVX-512, and the caller vouches for the memory.
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(bits.cast())) }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, bytes: *const u8) -> __m512 {
        // SAFETY: the CPU has AVX-512, and the caller vouches for the memory.
        unsafe { _mm512_castsi512_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(bytes.cast()))) }
    }

    #[inline(always)]
    unsafe fn load_shorts(self, shorts: *const u16) -> __m512 {
        // SAFETY: the CPU has AVX-512, and the caller vouches for the memory.
        unsafe { _mm512_castsi512_ps(_mm512_cvtepu16_epi32(_mm256_loadu_si256(shorts.cast()))) }
    }

    #[inline(always)]
    unsafe fn store<T>(self, vector: __m512, words: *mut T) {
        // SAFETY: the CPU has AVX-512, and the caller vouches for the memory.
        unsafe { _mm512_storeu_ps(words.cast(), vector) }
    }

    #[inline(always)]
    unsafe fn store_first<T>(self, vector: __m512, words: *mut T, lanes: usize) {
        // SAFETY: the CPU has AVX-512, and the caller vouches for the memory.
        unsafe { _mm512_mask_storeu_ps(words.cast(), mask(lanes), vector) }
    }

    #[inline(always)]
    unsafe fn store_bytes(self, vector: __m512, bytes: *mut u8, lanes: usize) {
        // SAFETY: the CPU has AVX-512, and the caller vouches for the memory.
        unsafe {
            let low = _mm512_cvtepi32_epi8(_mm512_castps_si512(vector));
            _mm_mask_storeu_epi8(bytes.cast(), mask(lanes), low);
        }
    }

    #[inline(always)]
    fn add(self, left: __m512, right: __m512) -> __m512 {
        registers!(_mm512_add_ps(left, right))
    }

    #[inline(always)]
    fn subtract(self, left: __m512, right: __m512) -> __m512 {
        registers!(_mm512_sub_ps(left, right))
    }

    #[inline(always)]
    fn multiply(self, left: __m512, right: __m512) -> __m512 {
        registers!(_mm512_mul_ps(left, right))
    }

    #[inline(always)]
    fn multiply_add(self, left: __m512, right: __m512, sums: __m512) -> __m512 {
        registers!(_mm512_fmadd_ps(left, right, sums))
    }

    #[inline(always)]
    fn clamp(self, vector: __m512, low: f32, high: f32) -> __m512 {
        let raised = registers!(_mm512_max_ps(self.splat_float(low), vector));
        registers!(_mm512_min_ps(self.splat_float(high), raised))
    }

    #[inline(always)]
    fn round(self, floats: __m512) -> __m512 {
        registers!(_mm512_castsi512_ps(_mm512_cvtps_epi32(floats)))
    }

    #[inline(always)]
    fn to_floats(self, integers: __m512) -> __m512 {
        registers!(_mm512_cvtepi32_ps(_mm512_castps_si512(integers)))
    }

    #[inline(always)]
    fn add_integers(self, left: __m512, right: __m512) -> __m512 {
        on_integers!(_mm512_add_epi32(left, right))
    }

    #[inline(always)]
    fn multiply_integers(self, left: __m512, right: __m512) -> __m512 {
        on_integers!(_mm512_mullo_epi32(left, right))
    }

    #[inline(always)]
    fn and(self, vector: __m512, mask: u32) -> __m512 {
        on_integers!(_mm512_and_si512(vector, self.splat(mask.to_ne_bytes())))
    }

    #[inline(always)]
    fn shift_left(self, vector: __m512, bits: u32) -> __m512 {
        on_integers!(_mm512_sllv_epi32(vector, self.splat(bits.to_ne_bytes())))
    }

    #[inline(always)]
    fn shift_right(self, vector: __m512, bits: u32) -> __m512 {
        on_integers!(_mm512_srlv_epi32(vector, self.splat(bits.to_ne_bytes())))
    }

    #[inline(always)]
    fn add_dot_pairs(self, left: __m512, right: __m512, sums: __m512) -> __m512 {
        if VNNI {
            on_integers!(_mm512_dpwssd_epi32(sums, left, right))
        } else {
            self.add_integers(sums, on_integers!(_mm512_madd_epi16(left, right)))
        }
    }

    #[inline(always)]
    fn add_dot_bfloats(self, left: __m512, right: __m512, sums: __m512) -> __m512 {
        assert!(BF16);
        let pairs = std::mem::transmute::<__m512, __m512bh>;
        registers!(_mm512_dpbf16_ps(sums, pairs(left), pairs(right)))
    }

    #[inline(always)]
    fn add_dot_quads(self, unsigned: __m512, signed: __m512, sums: __m512) -> __m512 {
        if VNNI {
            on_integers!(_mm512_dpbusd_epi32(sums, unsigned, signed))
        } else {
            let halves = on_integers!(_mm512_maddubs_epi16(unsigned, signed));
            self.add_dot_pairs(halves, self.splat(transmute!([1_i16; 2])), sums)
        }
    }
}
