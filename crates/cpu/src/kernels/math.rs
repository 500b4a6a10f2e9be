//! The functions that networks spend the most time in, in fewer instructions than `rten_vecmath`'s.
//!
//! The coefficients are minimax fits of the relative error. With rounding, that stays below 5e-7.
//! NaN stays NaN.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use rten_simd::ops::{BitOps as _, FloatOps as _, IntOps as _, NumOps as _};
use rten_simd::{Isa, Simd as _, SimdUnaryOp};

/// The coefficients start with the constant one.
#[inline(always)]
fn polynomial<I: Isa, const COUNT: usize>(isa: I, x: I::F32, terms: [f32; COUNT]) -> I::F32 {
    let mut sum = isa.f32().splat(terms[COUNT - 1]);
    for index in (0..COUNT - 1).rev() {
        sum = isa.f32().mul_add(sum, x, isa.f32().splat(terms[index]));
    }
    sum
}

/// Two factors of `exp(x)`. The second is a power of two, which is zero at -88 and infinite at 89.
#[inline(always)]
fn exp_factors<I: Isa>(isa: I, x: I::F32) -> [I::F32; 2] {
    /// Floats near 1.5 * 2²³ are one apart, so adding this rounds, and leaves a biased exponent.
    const SHIFT: f32 = 12_582_912.0 + 127.0;
    /// The logarithm of 2 is split, so that its first part times an exponent is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    const TERMS: [f32; 6] = [
        1.0,
        0.999_999_7,
        0.499_991_45,
        0.166_676_4,
        0.041_898_392,
        0.008_290_229,
    ];

    let ops = isa.f32();
    let shifted = ops.mul_add(x, ops.splat(LOG2_E), ops.splat(SHIFT));
    let exponent = ops.sub(shifted, ops.splat(SHIFT));
    let rest = ops.mul_add(exponent, ops.splat(-LN_2_HIGH), x);
    let rest = ops.mul_add(exponent, ops.splat(-LN_2_LOW), rest);
    let power = isa.i32().shift_left::<23>(shifted.reinterpret_cast());
    [polynomial(isa, rest, TERMS), power.reinterpret_cast()]
}

/// `exp(x)` where `x` is at most zero, as in a softmax. A result that would be subnormal is zero.
pub struct Decay;

impl SimdUnaryOp<f32> for Decay {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        let (ops, [fraction, power]) = (isa.f32(), exp_factors(isa, x));
        let vanishes = ops.lt(x, ops.splat(-126.0 * LN_2));
        ops.select(ops.zero(), ops.mul(fraction, power), vanishes)
    }
}

pub struct Sigmoid;

impl SimdUnaryOp<f32> for Sigmoid {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        let ops = isa.f32();
        let (x, low, high) = (ops.neg(x), ops.splat(-88.0), ops.splat(89.0));
        let x = ops.select(low, x, ops.gt(low, x));
        let x = ops.select(high, x, ops.lt(high, x));
        let [fraction, power] = exp_factors(isa, x);
        ops.div(ops.one(), ops.mul_add(fraction, power, ops.one()))
    }
}

/// An odd function that is ±1 from `limit` on, as `x` times a ratio of polynomials in its square.
#[inline(always)]
fn saturating<I: Isa, const COUNT: usize>(
    isa: I,
    x: I::F32,
    limit: f32,
    [above, below]: [[f32; COUNT]; 2],
) -> I::F32 {
    let ops = isa.f32();
    let (size, square) = (ops.abs(x), ops.mul(x, x));
    let ratio = ops.div(
        ops.mul(size, polynomial(isa, square, above)),
        polynomial(isa, square, below),
    );
    let ratio = ops.select(ops.one(), ratio, ops.lt(ops.one(), ratio));
    let ratio = ops.select(ops.one(), ratio, ops.ge(size, ops.splat(limit)));
    ops.or(ratio, ops.and(x, ops.splat(-0.0)))
}

pub struct Tanh;

impl SimdUnaryOp<f32> for Tanh {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        const TERMS: [[f32; 5]; 2] = [
            [
                1.0,
                0.133_839_8,
                0.003_498_995_4,
                2.066_125_3e-5,
                1.341_980_8e-8,
            ],
            [
                1.0,
                0.467_173,
                0.025_890_203,
                3.291_037_3e-4,
                7.804_723_6e-7,
            ],
        ];
        saturating(isa, x, 9.0, TERMS)
    }
}

pub struct Erf;

impl SimdUnaryOp<f32> for Erf {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        const TERMS: [[f32; 6]; 2] = [
            [
                FRAC_2_SQRT_PI,
                0.189_160_51,
                0.052_601_825,
                0.003_716_580_6,
                2.845_642_2e-4,
                2.070_408e-6,
            ],
            [
                1.0,
                0.500_972_1,
                0.113_610_156,
                0.014_871_058,
                0.001_152_061_3,
                3.828_439_7e-5,
            ],
        ];
        saturating(isa, x, 3.9, TERMS)
    }
}

/// Below zero, where one plus the error function cancels, the error is relative to `x` instead.
pub struct Gelu;

impl SimdUnaryOp<f32> for Gelu {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        let ops = isa.f32();
        let (half, erf) = (
            ops.splat(0.5),
            Erf.eval(isa, ops.mul(x, ops.splat(FRAC_1_SQRT_2))),
        );
        ops.mul(x, ops.mul_add(erf, half, half))
    }
}

#[cfg(test)]
mod tests {
    use microtome_compiler::ir::Unary;

    use crate::kernels::maps::apply_in_place;
    use crate::simd::InstructionSet;

    /// Simpson's rule, since the standard library has no error function.
    fn erf(x: f64) -> f64 {
        let step = x.clamp(-6.0, 6.0) / 1000.0;
        let bell = |at: i32| (-(f64::from(at) * step).powi(2)).exp();
        let panels = (0..500).map(|it| bell(2 * it) + 4.0 * bell(2 * it + 1) + bell(2 * it + 2));
        panels.sum::<f64>() * step / 3.0 * std::f64::consts::FRAC_2_SQRT_PI
    }

    #[test]
    fn each_function_has_the_stated_relative_error_and_never_passes_one() {
        let sizes = (-2000..440).map(|step| (step as f32 / 100.0).exp());
        let inputs: Vec<f32> = sizes.flat_map(|size| [size, -size]).collect();
        let sigmoid: fn(f64) -> f64 = |x| 1.0 / (1.0 + (-x).exp());

        for (function, exact) in [
            (Unary::Sigmoid, sigmoid),
            (Unary::Tanh, f64::tanh),
            (Unary::Erf, erf),
        ] {
            let expected: Vec<f64> = inputs.iter().map(|&x| exact(x.into())).collect();
            for set in InstructionSet::all() {
                let mut results = inputs.clone();
                apply_in_place(set, function, &mut results);
                for ((x, y), expected) in inputs.iter().zip(results).zip(&expected) {
                    let error = (f64::from(y) / expected - 1.0).abs();
                    assert!(
                        error < 5e-7 && y.abs() <= 1.0,
                        "{function:?} of {x} is {y}, not {expected}"
                    );
                }
            }
        }
    }
}
