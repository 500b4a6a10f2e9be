//! Functions that go through `f64`, so that results such as `2³` and `cos 0` are exact.
//!
//! Each is a Taylor series on a reduced range. The few lanes that it does not cover ask the standard
//! library, so a lane's result never depends on its neighbours.
#![allow(clippy::cast_possible_truncation, reason = "results are floats")]

use std::f64::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LN_2, LOG2_E, PI};

use crate::simd::block::{Lanes, each_lane};

/// Doubles near 1.5 * 2⁵² are one apart, so adding it rounds to an integer in the low bits.
pub const SHIFT: f64 = 6_755_399_441_055_744.0;

const MANTISSA_BITS: u32 = f64::MANTISSA_DIGITS - 1;

/// Beyond this, the error in pi would show.
pub const MAX_ANGLE: f32 = 1e6;

/// `sin(x)`, within a right angle of zero.
#[inline(always)]
pub fn sine_series(x: f64) -> f64 {
    const TERMS: [f64; 7] = {
        let (mut terms, mut index) = ([1.0; 7], 1);
        while index < terms.len() {
            terms[index] = -terms[index - 1] / (2 * index * (2 * index + 1)) as f64;
            index += 1;
        }
        terms
    };
    x * polynomial(x * x, TERMS)
}

/// `sin(x + phase * pi)`, where the phase is 0 or one half.
#[inline(always)]
pub fn sine(x: Lanes<f32>, phase: f32) -> Lanes<f32> {
    let mut results: Lanes<f32> = each_lane!(|lane| {
        let (x, phase) = (f64::from(x[lane]), f64::from(phase));
        let half_turns = x * FRAC_1_PI + phase + SHIFT;
        let rest = x - (half_turns - SHIFT - phase) * PI;
        let sine = sine_series(rest);
        f64::from_bits(sine.to_bits() ^ half_turns.to_bits() << 63) as f32
    });
    let misses = each_lane!(|lane| u32::from(x[lane].abs() >= MAX_ANGLE));
    if any(misses) {
        results = patched(results, misses, &move |lane| match phase {
            0.0 => x[lane].sin(),
            _ => x[lane].cos(),
        });
    }
    results
}

/// `x` to the power of `y`.
#[inline(always)]
pub fn power(x: Lanes<f32>, y: Lanes<f32>) -> Lanes<f32> {
    // The compiler vectorises only short loops over lanes.
    let exponents: Lanes<f64> = each_lane!(|lane| f64::from(y[lane]) * log2(x[lane].into()));
    let powers: Lanes<f32> = each_lane!(|lane| exp2(exponents[lane]) as f32);
    let mut results: Lanes<f32> =
        each_lane!(|lane| if x[lane] == 0.0 { 0.0 } else { powers[lane] });
    let misses = each_lane!(|lane| {
        // Positive zero has the least bits, and negative numbers have more than infinity.
        let (base, y) = (x[lane].to_bits(), y[lane]);
        let is_plain = (base < f32::INFINITY.to_bits()) & (y.abs() < f32::INFINITY);
        u32::from(!is_plain) | u32::from(base == 0) & u32::from(y <= 0.0)
    });
    if any(misses) {
        results = patched(results, misses, &move |lane| x[lane].powf(y[lane]));
    }
    results
}

#[inline(always)]
pub fn any(flags: Lanes<u32>) -> bool {
    flags.iter().fold(0, |any, flag| any | flag) != 0
}

#[cold]
#[inline(never)]
pub fn patched(lanes: Lanes<f32>, misses: Lanes<u32>, right: &dyn Fn(usize) -> f32) -> Lanes<f32> {
    each_lane!(|lane| if misses[lane] == 0 {
        lanes[lane]
    } else {
        right(lane)
    })
}

/// For a positive, normal `x`.
#[inline(always)]
pub fn log2(x: f64) -> f64 {
    const TERMS: [f64; 7] = [1.0, 1. / 3., 1. / 5., 1. / 7., 1. / 9., 1. / 11., 1. / 13.];
    const BIAS: u64 = 1023;

    // The exponent that leaves a mantissa between the roots of one half and of two.
    let moved = (x.to_bits()).wrapping_add(1.0_f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let biased = moved >> MANTISSA_BITS;
    let scaling = biased.wrapping_sub(BIAS) << MANTISSA_BITS;
    let mantissa = f64::from_bits(x.to_bits().wrapping_sub(scaling));
    let exponent = f64::from_bits(SHIFT.to_bits() | biased) - (SHIFT + BIAS as f64);

    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    exponent + 2.0 * LOG2_E * ratio * polynomial(ratio * ratio, TERMS)
}

/// Right wherever the result matters to an `f32`.
#[inline(always)]
pub fn exp2(x: f64) -> f64 {
    const LIMIT: f64 = 200.0;
    const TERMS: [f64; 10] = {
        let (mut terms, mut index) = ([1.0; 10], 1);
        while index < terms.len() {
            terms[index] = terms[index - 1] * LN_2 / index as f64;
            index += 1;
        }
        terms
    };

    let x = if x > -LIMIT { x } else { -LIMIT };
    let x = if x < LIMIT { x } else { LIMIT };
    let whole = x + SHIFT;
    let fraction = polynomial(x - (whole - SHIFT), TERMS);
    f64::from_bits((fraction.to_bits()).wrapping_add(whole.to_bits() << MANTISSA_BITS))
}

/// The even and the odd terms are summed apart, which halves the wait for the result.
#[inline(always)]
pub fn polynomial<const COUNT: usize>(x: f64, terms: [f64; COUNT]) -> f64 {
    let mut sums = [0.0; 2];
    for index in (0..COUNT).rev() {
        let sum = &mut sums[index % 2];
        *sum = if index + 2 < COUNT {
            *sum * (x * x) + terms[index]
        } else {
            terms[index]
        };
    }
    sums[0] + sums[1] * x
}
