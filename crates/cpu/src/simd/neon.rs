//! Arm's NEON, with two registers for each vector.
//!
//! Rust has no stable intrinsics for its dot products of bytes, or for `f16`.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use rten_simd::{SimdOp, SimdUnaryOp};

use super::block::{Blocks, Lanes, by_halves};
use super::{LANES, Portable, Simd};

/// The ways to multiply bytes, from the slowest.
pub mod dots {
    /// By widening them, which every processor can.
    pub const WIDENED: u8 = 0;
    /// `sdot`, of signed bytes with signed bytes.
    pub const SIGNED: u8 = 1;
    /// `usdot`, of unsigned bytes with signed ones.
    pub const MIXED: u8 = 2;
}

/// Proof that this CPU has NEON, and can multiply bytes in the way `DOTS`.
#[derive(Clone, Copy)]
pub struct Neon<const DOTS: u8 = { dots::WIDENED }> {
    /// The fastest way that may be used.
    offers: u8,
}

impl Neon {
    pub fn detect() -> Self {
        let offers = match is_aarch64_feature_detected!("dotprod") {
            true if is_aarch64_feature_detected!("i8mm") => dots::MIXED,
            true => dots::SIGNED,
            false => dots::WIDENED,
        };
        Self { offers }
    }

    /// For products of bytes, if that is the fastest way on offer.
    #[inline(always)]
    pub fn with<const DOTS: u8>(self) -> Option<Neon<DOTS>> {
        (self.offers == DOTS).then_some(Neon { offers: DOTS })
    }

    /// Itself without its newest extension, if it has any.
    pub fn lesser(self) -> Option<Self> {
        self.offers.checked_sub(1).map(|offers| Self { offers })
    }

    pub fn name(self) -> &'static str {
        match self.offers {
            dots::MIXED => "i8mm",
            dots::SIGNED => "dotprod",
            _ => "neon",
        }
    }
}

type Floats = [float32x4_t; 2];
type Integers = [int32x4_t; 2];

/// Calls intrinsics that touch no memory.
macro_rules! registers {
    ($call:expr) => {
        // SAFETY: every AArch64 processor that runs Linux has NEON.
        unsafe { $call }
    };
}

/// Evaluates an expression for each half of some vectors.
macro_rules! halves {
    (|$($vector:ident),*| $body:expr) => {
        registers!([
            { $(let $vector = $vector[0];)* $body },
            { $(let $vector = $vector[1];)* $body },
        ])
    };
}

/// The same bits as another type of vector.
macro_rules! bits {
    ($value:expr, $from:ty => $to:ty) => {
        // SAFETY: the sizes are equal, and any bits are valid numbers.
        unsafe { transmute::<$from, $to>($value) }
    };
}

/// Adds the dot product of each four bytes to a lane of the sums.
macro_rules! dot {
    ($extension:literal, $instruction:literal, $sums:expr, $left:expr, $right:expr) => {{
        let mut sums: int32x4_t = $sums;
        asm!(
            concat!(".arch_extension ", $extension),
            concat!($instruction, " {0:v}.4s, {1:v}.16b, {2:v}.16b"),
            inout(vreg) sums, in(vreg) $left, in(vreg) $right,
            options(pure, nomem, nostack, preserves_flags),
        );
        sums
    }};
}

impl<const DOTS: u8> Simd for Neon<DOTS> {
    type Floats = Floats;
    type Integers = Integers;

    const HAS_EXACT_QUADS: bool = true;

    #[inline(never)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn prefetch<T>(self, address: *const T) {
        // SAFETY: a prefetch never faults.
        unsafe {
            asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
    }

    #[inline(always)]
    fn prefetch_far<T>(self, address: *const T) {
        // SAFETY: a prefetch never faults.
        unsafe {
            asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
    }

    #[inline(always)]
    fn floats(self, lanes: [f32; LANES]) -> Floats {
        bits!(lanes, [f32; LANES] => Floats)
    }

    #[inline(always)]
    fn float_lanes(self, vector: Floats) -> [f32; LANES] {
        bits!(vector, Floats => [f32; LANES])
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Floats {
        [registers!(vdupq_n_f32(value)); 2]
    }

    #[inline(always)]
    fn load_partial(self, values: &[f32]) -> Floats {
        self.floats(Portable.load_partial(values))
    }

    #[inline(always)]
    fn store_partial(self, vector: Floats, values: &mut [f32]) {
        Portable.store_partial(self.float_lanes(vector), values);
    }

    #[inline(always)]
    fn add(self, left: Floats, right: Floats) -> Floats {
        halves!(|left, right| vaddq_f32(left, right))
    }

    #[inline(always)]
    fn subtract(self, left: Floats, right: Floats) -> Floats {
        halves!(|left, right| vsubq_f32(left, right))
    }

    #[inline(always)]
    fn multiply(self, left: Floats, right: Floats) -> Floats {
        halves!(|left, right| vmulq_f32(left, right))
    }

    #[inline(always)]
    fn divide(self, left: Floats, right: Floats) -> Floats {
        halves!(|left, right| vdivq_f32(left, right))
    }

    #[inline(always)]
    fn multiply_add(self, left: Floats, right: Floats, sum: Floats) -> Floats {
        halves!(|left, right, sum| vfmaq_f32(sum, right, left))
    }

    #[inline(always)]
    fn at_least(self, value: Floats, low: Floats) -> Floats {
        halves!(|value, low| vbslq_f32(vcgtq_f32(low, value), low, value))
    }

    #[inline(always)]
    fn at_most(self, value: Floats, high: Floats) -> Floats {
        halves!(|value, high| vbslq_f32(vcltq_f32(high, value), high, value))
    }

    #[inline(always)]
    fn apply(self, function: &impl SimdUnaryOp<f32>, vector: Floats) -> Floats {
        self.floats(Portable.apply(function, self.float_lanes(vector)))
    }

    #[inline(always)]
    fn evaluate<O: SimdOp>(self, operation: O) -> O::Output {
        Portable.evaluate(operation)
    }

    #[inline(always)]
    fn integers(self, lanes: [i32; LANES]) -> Integers {
        bits!(lanes, [i32; LANES] => Integers)
    }

    #[inline(always)]
    fn splat_integer(self, value: i32) -> Integers {
        [registers!(vdupq_n_s32(value)); 2]
    }

    #[inline(always)]
    fn add_integers(self, left: Integers, right: Integers) -> Integers {
        halves!(|left, right| vaddq_s32(left, right))
    }

    #[inline(always)]
    fn multiply_integers(self, left: Integers, right: Integers) -> Integers {
        halves!(|left, right| vmulq_s32(left, right))
    }

    #[inline(always)]
    fn and(self, vector: Integers, mask: u32) -> Integers {
        halves!(|vector| vandq_s32(vector, vdupq_n_s32(mask.cast_signed())))
    }

    #[inline(always)]
    fn shift_left(self, vector: Integers, bits: u32) -> Integers {
        halves!(|vector| vshlq_s32(vector, vdupq_n_s32(bits.cast_signed())))
    }

    #[inline(always)]
    fn shift_right(self, vector: Integers, bits: u32) -> Integers {
        halves!(|vector| {
            let counts = vdupq_n_s32(-bits.cast_signed());
            vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(vector), counts))
        })
    }

    #[inline(always)]
    fn bits(self, vector: Floats) -> Integers {
        bits!(vector, Floats => Integers)
    }

    #[inline(always)]
    fn reinterpret(self, bits: Integers) -> Floats {
        bits!(bits, Integers => Floats)
    }

    #[inline(always)]
    fn widen_u8(self, lanes: [u8; LANES]) -> Integers {
        let shorts = registers!(vmovl_u8(vcreate_u8(u64::from_le_bytes(lanes))));
        self.widen_u16(bits!(shorts, uint16x8_t => [u16; LANES]))
    }

    #[inline(always)]
    fn widen_u16(self, lanes: [u16; LANES]) -> Integers {
        let shorts = bits!(lanes, [u16; LANES] => uint16x8_t);
        let words = registers!([vmovl_u16(vget_low_u16(shorts)), vmovl_high_u16(shorts)]);
        bits!(words, [uint32x4_t; 2] => Integers)
    }

    #[inline(always)]
    fn widen_f16(self, bits: [u16; LANES]) -> Floats {
        let halves = bits!(bits, [u16; LANES] => uint16x8_t);
        let (low, high);
        registers!(asm!(
            "fcvtl {0:v}.4s, {2:v}.4h",
            "fcvtl2 {1:v}.4s, {2:v}.8h",
            out(vreg) low, lateout(vreg) high, in(vreg) halves,
            options(pure, nomem, nostack, preserves_flags),
        ));
        [low, high]
    }

    #[inline(always)]
    fn dot_pairs(self, left: Integers, right: Integers) -> Integers {
        halves!(|left, right| {
            let (left, right) = (vreinterpretq_s16_s32(left), vreinterpretq_s16_s32(right));
            let low = vmull_s16(vget_low_s16(left), vget_low_s16(right));
            vpaddq_s32(low, vmull_high_s16(left, right))
        })
    }

    #[inline(always)]
    fn dot_quads(self, unsigned: Integers, signed: Integers) -> Integers {
        halves!(|unsigned, signed| {
            // The product of two bytes fits 16 bits.
            let (left, right) = (vreinterpretq_u8_s32(unsigned), vreinterpretq_s8_s32(signed));
            let low = vreinterpretq_s16_u16(vmovl_u8(vget_low_u8(left)));
            let high = vreinterpretq_s16_u16(vmovl_high_u8(left));
            vpaddq_s32(
                vpaddlq_s16(vmulq_s16(low, vmovl_s8(vget_low_s8(right)))),
                vpaddlq_s16(vmulq_s16(high, vmovl_high_s8(right))),
            )
        })
    }

    #[inline(always)]
    fn add_dot_quads(self, unsigned: Integers, signed: Integers, sums: Integers) -> Integers {
        match DOTS {
            dots::MIXED => {
                halves!(|unsigned, signed, sums| dot!("i8mm", "usdot", sums, unsigned, signed))
            }
            // Flipping the top bit takes 128 off each byte. All rows share the term that undoes that.
            dots::SIGNED => halves!(|unsigned, signed, sums| {
                let tops = vreinterpretq_s32_s8(vdupq_n_s8(i8::MIN));
                let excess = dot!("dotprod", "sdot", vdupq_n_s32(0), tops, signed);
                let centred = veorq_s32(unsigned, tops);
                vsubq_s32(dot!("dotprod", "sdot", sums, centred, signed), excess)
            }),
            _ => self.add_integers(sums, self.dot_quads(unsigned, signed)),
        }
    }

    #[inline(always)]
    fn nonzero_lanes(self, vector: Integers) -> u8 {
        const BITS: u64 = u64::from_le_bytes([1, 2, 4, 8, 16, 32, 64, 128]);
        let masks = halves!(|vector| vreinterpretq_s32_u32(vtstq_s32(vector, vector)));
        let masks = u64::from_le_bytes(self.low_bytes(masks));
        registers!(vaddv_u8(vcreate_u8(masks & BITS)))
    }

    #[inline(always)]
    fn to_floats(self, vector: Integers) -> Floats {
        halves!(|vector| vcvtq_f32_s32(vector))
    }

    #[inline(always)]
    fn round(self, vector: Floats) -> Integers {
        halves!(|vector| vcvtnq_s32_f32(vector))
    }

    #[inline(always)]
    fn low_bytes(self, [low, high]: Integers) -> [u8; LANES] {
        let bytes = registers!(vmovn_s16(vmovn_high_s32(vmovn_s32(low), high)));
        bits!(bytes, int8x8_t => [u8; LANES])
    }
}

impl Blocks for Neon {
    #[inline(always)]
    fn function(self, function: &impl SimdUnaryOp<f32>, lanes: Lanes<f32>) -> Lanes<f32> {
        by_halves(self, function, lanes)
    }

    #[inline(always)]
    fn widen_halves(self, bits: Lanes<u16>) -> Lanes<f32> {
        let bits = bits!(bits, Lanes<u16> => [[u16; LANES]; 2]);
        let floats = [self.widen_f16(bits[0]), self.widen_f16(bits[1])];
        bits!(floats, [Floats; 2] => Lanes<f32>)
    }

    #[inline(always)]
    fn narrow_to_halves(self, lanes: Lanes<f32>) -> Lanes<u16> {
        let [low, high] = bits!(lanes, Lanes<f32> => [Floats; 2]);
        let (low, high) = ([low[0], high[0]], [low[1], high[1]]);
        let narrowed = halves!(|low, high| {
            let halves: uint16x8_t;
            asm!(
                "fcvtn {0:v}.4h, {1:v}.4s",
                "fcvtn2 {0:v}.8h, {2:v}.4s",
                out(vreg) halves, in(vreg) low, in(vreg) high,
                options(pure, nomem, nostack, preserves_flags),
            );
            halves
        });
        bits!(narrowed, [uint16x8_t; 2] => Lanes<u16>)
    }
}
