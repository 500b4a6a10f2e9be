//! The inverse and hyperbolic functions. Like those of [`precise`](super::precise), they go through `f64`.
#![allow(clippy::cast_possible_truncation, reason = "results are floats")]

use std::f64::consts::{FRAC_1_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, PI, SQRT_2};

use microtome_compiler::ir::Function;
use microtome_convert::ElementType;

use super::functions::Stage;
use super::pass::vectors;
use super::precise::{MAX_ANGLE, SHIFT, any, exp2, log2, patched, polynomial, sine_series};
use crate::simd::block::{Lanes, each_lane};

pub fn stage(function: Function) -> Stage {
    // The standard library takes the lanes that are outside the range.
    macro_rules! within {
        ($low:expr, $high:expr, $exact:path, |$x:ident| $body:expr) => {
            vectors!(|simd, _| (lanes: f32) -> f32 {{
                let results: Lanes<f32> = each_lane!(|lane| {
                    let $x = f64::from(lanes[lane]);
                    let result: f64 = $body;
                    result as f32
                });
                let misses = each_lane!(|lane| u32::from(!((lanes[lane] > $low) & (lanes[lane] < $high))));
                match any(misses) {
                    true => patched(results, misses, &move |lane| $exact(lanes[lane].into()) as f32),
                    false => results,
                }
            }})
        };
    }
    const MAX: f32 = f32::INFINITY;
    let function = match function {
        Function::Acos => within!(-1.0, 1.0, f64::acos, |x| {
            let acute = angle((1.0 - x * x).sqrt(), x.abs());
            if x < 0.0 { PI - acute } else { acute }
        }),
        Function::Acosh => within!(1.0, MAX, f64::acosh, |x| {
            LN_2 * log2(x + (x * x - 1.0).sqrt())
        }),
        Function::Asin => within!(-1.0, 1.0, f64::asin, |x| {
            angle(x.abs(), (1.0 - x * x).sqrt()).copysign(x)
        }),
        Function::Asinh => within!(-MAX, MAX, f64::asinh, |x| {
            log1p(x.abs() + x * x / (1.0 + (1.0 + x * x).sqrt())).copysign(x)
        }),
        Function::Atan => within!(-MAX, MAX, f64::atan, |x| angle(x.abs(), 1.0).copysign(x)),
        Function::Atanh => within!(-1.0, 1.0, f64::atanh, |x| {
            (0.5 * log1p(2.0 * x.abs() / (1.0 - x.abs()))).copysign(x)
        }),
        Function::Cosh => within!(-MAX, MAX, f64::cosh, |x| {
            let power = exp2(x * LOG2_E);
            0.5 * (power + 1.0 / power)
        }),
        Function::Expm1 => within!(-MAX, MAX, f64::exp_m1, |x| expm1(x)),
        Function::Log1p => within!(-1.0, MAX, f64::ln_1p, |x| log1p(x)),
        Function::Sinh => within!(-MAX, MAX, f64::sinh, |x| {
            let excess = expm1(x.abs());
            (0.5 * (excess + excess / (excess + 1.0))).copysign(x)
        }),
        Function::Tan => within!(-MAX_ANGLE, MAX_ANGLE, f64::tan, |x| tangent(x)),
    };
    Stage::new(function, ElementType::F32).costing(100)
}

/// Below this size, two terms of a series are more exact than a sum with 1.
const SMALL: f64 = 1e-5;

#[inline(always)]
fn expm1(x: f64) -> f64 {
    let (near, far) = (x * (1.0 + 0.5 * x), exp2(x * LOG2_E) - 1.0);
    if x.abs() < SMALL { near } else { far }
}

#[inline(always)]
fn log1p(x: f64) -> f64 {
    let (near, far) = (x * (1.0 - 0.5 * x), LN_2 * log2(1.0 + x));
    if x.abs() < SMALL { near } else { far }
}

#[inline(always)]
fn tangent(x: f64) -> f64 {
    /// What [`PI`] lacks. Near a pole it decides the result.
    const PI_LOW: f64 = 1.224_646_799_147_353_2e-16;
    /// Its multiples are exact.
    const PI_HIGH: f64 = f64::from_bits(PI.to_bits() & !0x3f_ffff);

    let turns = x * FRAC_1_PI + SHIFT - SHIFT;
    let from = |turns: f64| x - turns * PI_HIGH - turns * (PI - PI_HIGH + PI_LOW);
    let rest = if turns == 0.0 { x } else { from(turns) };
    sine_series(rest) / sine_series(from(turns + 0.5_f64.copysign(rest))) * -1_f64.copysign(rest)
}

/// The angle of the point `(x, y)`, where neither is negative.
#[inline(always)]
fn angle(y: f64, x: f64) -> f64 {
    /// The tangent of an eighth of pi.
    const REACH: f64 = SQRT_2 - 1.0;
    const TERMS: [f64; 11] = {
        let (mut terms, mut index) = ([1.0; 11], 1);
        while index < terms.len() {
            terms[index] = if index % 2 == 0 { 1.0 } else { -1.0 } / (2 * index + 1) as f64;
            index += 1;
        }
        terms
    };

    let (is_flat, is_steep) = (y < REACH * x, x < REACH * y);
    let pick = |flat: f64, between: f64, steep: f64| {
        let other = if is_steep { steep } else { between };
        if is_flat { flat } else { other }
    };
    let slope = pick(y, y - x, -x) / pick(x, y + x, y);
    pick(0.0, FRAC_PI_4, FRAC_PI_2) + slope * polynomial(slope * slope, TERMS)
}
