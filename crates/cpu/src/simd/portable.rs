//! Plain arrays, which the compiler maps to whatever vectors the target always has.

use rten_simd::ops::BitOps as _;
use rten_simd::{Isa as _, SimdOp, SimdUnaryOp};
use zerocopy::transmute;

use super::{LANES, ROUNDER, Simd};

#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn baseline() -> impl rten_simd::Isa {
    rten_simd::isa::ArmNeonIsa::new().expect("every AArch64 CPU has Neon")
}

#[cfg(not(target_arch = "aarch64"))]
#[inline(always)]
fn baseline() -> impl rten_simd::Isa {
    rten_simd::isa::GenericIsa::new()
}

/// The instructions that every CPU of the target has.
#[derive(Clone, Copy)]
pub struct Portable;

type Floats = [f32; LANES];
type Integers = [i32; LANES];

/// Builds a vector lane by lane. Unlike a call of `from_fn`, it is certain to be inlined.
macro_rules! lanes {
    (|$lane:ident| $value:expr) => {{
        let mut vector = [Default::default(); LANES];
        for ($lane, slot) in vector.iter_mut().enumerate() {
            *slot = $value;
        }
        vector
    }};
}

impl Simd for Portable {
    type Floats = Floats;
    type Integers = Integers;

    #[inline(never)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn prefetch<T>(self, _: *const T) {}

    #[inline(always)]
    fn floats(self, lanes: [f32; LANES]) -> Floats {
        lanes
    }

    #[inline(always)]
    fn float_lanes(self, vector: Floats) -> [f32; LANES] {
        vector
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Floats {
        [value; LANES]
    }

    #[inline(always)]
    fn load_partial(self, values: &[f32]) -> Floats {
        lanes!(|lane| values.get(lane).copied().unwrap_or(0.0))
    }

    #[inline(always)]
    fn store_partial(self, vector: Floats, values: &mut [f32]) {
        for (value, lane) in values.iter_mut().zip(vector) {
            *value = lane;
        }
    }

    #[inline(always)]
    fn add(self, left: Floats, right: Floats) -> Floats {
        lanes!(|lane| left[lane] + right[lane])
    }

    #[inline(always)]
    fn subtract(self, left: Floats, right: Floats) -> Floats {
        lanes!(|lane| left[lane] - right[lane])
    }

    #[inline(always)]
    fn multiply(self, left: Floats, right: Floats) -> Floats {
        lanes!(|lane| left[lane] * right[lane])
    }

    #[inline(always)]
    fn divide(self, left: Floats, right: Floats) -> Floats {
        lanes!(|lane| left[lane] / right[lane])
    }

    #[inline(always)]
    fn multiply_add(self, left: Floats, right: Floats, sum: Floats) -> Floats {
        // Without the instruction, `mul_add` is a slow library call.
        if cfg!(target_arch = "aarch64") {
            lanes!(|lane| left[lane].mul_add(right[lane], sum[lane]))
        } else {
            self.add(self.multiply(left, right), sum)
        }
    }

    #[inline(always)]
    fn at_least(self, value: Floats, low: Floats) -> Floats {
        lanes!(|lane| if low[lane] > value[lane] {
            low[lane]
        } else {
            value[lane]
        })
    }

    #[inline(always)]
    fn at_most(self, value: Floats, high: Floats) -> Floats {
        lanes!(|lane| if high[lane] < value[lane] {
            high[lane]
        } else {
            value[lane]
        })
    }

    #[inline(always)]
    fn apply(self, function: &impl SimdUnaryOp<f32>, vector: Floats) -> Floats {
        let isa = baseline();
        let mut lanes = vector;
        for part in lanes.chunks_exact_mut(isa.f32().len()) {
            isa.f32()
                .store(function.eval(isa, isa.f32().load(part)), part);
        }
        lanes
    }

    #[inline(always)]
    fn evaluate<O: SimdOp>(self, operation: O) -> O::Output {
        operation.eval(baseline())
    }

    #[inline(always)]
    fn integers(self, lanes: [i32; LANES]) -> Integers {
        lanes
    }

    #[inline(always)]
    fn splat_integer(self, value: i32) -> Integers {
        [value; LANES]
    }

    #[inline(always)]
    fn add_integers(self, left: Integers, right: Integers) -> Integers {
        lanes!(|lane| left[lane].wrapping_add(right[lane]))
    }

    #[inline(always)]
    fn multiply_integers(self, left: Integers, right: Integers) -> Integers {
        lanes!(|lane| left[lane].wrapping_mul(right[lane]))
    }

    #[inline(always)]
    fn and(self, vector: Integers, mask: u32) -> Integers {
        lanes!(|lane| vector[lane] & mask.cast_signed())
    }

    #[inline(always)]
    fn shift_left(self, vector: Integers, bits: u32) -> Integers {
        lanes!(|lane| vector[lane] << bits)
    }

    #[inline(always)]
    fn shift_right(self, vector: Integers, bits: u32) -> Integers {
        lanes!(|lane| (vector[lane].cast_unsigned() >> bits).cast_signed())
    }

    #[inline(always)]
    fn bits(self, vector: Floats) -> Integers {
        transmute!(vector)
    }

    #[inline(always)]
    fn reinterpret(self, bits: Integers) -> Floats {
        transmute!(bits)
    }

    #[inline(always)]
    fn widen_u8(self, lanes: [u8; LANES]) -> Integers {
        lanes!(|lane| i32::from(lanes[lane]))
    }

    #[inline(always)]
    fn widen_u16(self, lanes: [u16; LANES]) -> Integers {
        lanes!(|lane| i32::from(lanes[lane]))
    }

    #[inline(always)]
    fn widen_f16(self, bits: [u16; LANES]) -> Floats {
        lanes!(|lane| microtome_convert::f16::from_bits(bits[lane]).to_f32())
    }

    #[inline(always)]
    fn dot_pairs(self, left: Integers, right: Integers) -> Integers {
        let left: [i16; 2 * LANES] = transmute!(left);
        let right: [i16; 2 * LANES] = transmute!(right);
        let product = |index: usize| i32::from(left[index]) * i32::from(right[index]);
        lanes!(|lane| product(2 * lane).wrapping_add(product(2 * lane + 1)))
    }

    #[inline(always)]
    fn dot_quads(self, unsigned: Integers, signed: Integers) -> Integers {
        let unsigned: [[u8; 4]; LANES] = transmute!(unsigned);
        let signed: [[i8; 4]; LANES] = transmute!(signed);
        let product = |lane: usize, byte: usize| {
            i32::from(unsigned[lane][byte]) * i32::from(signed[lane][byte])
        };
        lanes!(|lane| product(lane, 0) + product(lane, 1) + product(lane, 2) + product(lane, 3))
    }

    #[inline(always)]
    fn nonzero_lanes(self, vector: Integers) -> u8 {
        vector
            .iter()
            .rfold(0, |bits, &lane| bits << 1 | u8::from(lane != 0))
    }

    #[inline(always)]
    fn to_floats(self, vector: Integers) -> Floats {
        lanes!(|lane| vector[lane] as f32)
    }

    #[inline(always)]
    fn round(self, vector: Floats) -> Integers {
        lanes!(|lane| (vector[lane] + ROUNDER)
            .to_bits()
            .wrapping_sub(ROUNDER.to_bits())
            .cast_signed())
    }

    #[inline(always)]
    fn low_bytes(self, vector: Integers) -> [u8; LANES] {
        lanes!(|lane| vector[lane].to_le_bytes()[0])
    }
}
