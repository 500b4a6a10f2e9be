//! A cast is up to four passes: to a numeric type that holds the source, to another, and down again.
#![allow(
    clippy::cast_possible_truncation,
    reason = "narrowing is what a cast is for"
)]

use microtome_convert::ElementType::{self, Bf16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16};

use super::functions::Stage;
use super::pass::{Function, scalars, vectors};
use crate::simd::block::Blocks;

macro_rules! cast {
    ($from:ty => $to:ty $(, $rare:ident)?) => {
        scalars!($($rare)? |_| (x: $from) -> $to { x as $to })
    };
}

/// `None` for the unsigned types of 32 and 64 bits, which models hardly use.
pub fn stages(from: ElementType, to: ElementType) -> Option<Vec<Stage>> {
    let wide = numeric(from)?;
    let near = if to == Bool { wide } else { numeric(to)? };

    let mut stages = Vec::new();
    if from != wide {
        stages.push(Stage::new(widen(from), wide));
    }
    if wide != near {
        stages.push(Stage::new(between(wide, near), near));
    }
    if let Some(parameters) = range(to).filter(|_| from.is_float()) {
        let saturate =
            scalars!(|[low, high]| (x: i32) -> i32 { x.max(low as i32).min(high as i32) });
        stages.push(Stage {
            parameters,
            ..Stage::new(saturate, I32)
        });
    }
    if near != to {
        stages.push(Stage::new(narrow(near, to), to));
    }
    (!stages.is_empty()).then_some(stages)
}

/// The least and the greatest value of an integer type of 8 or 16 bits.
pub fn range(element_type: ElementType) -> Option<[f32; 2]> {
    Some(match element_type {
        I8 => [i8::MIN.into(), i8::MAX.into()],
        U8 => [0.0, u8::MAX.into()],
        I16 => [i16::MIN.into(), i16::MAX.into()],
        U16 => [0.0, u16::MAX.into()],
        _ => return None,
    })
}

/// The least numeric type that holds every value of this one.
fn numeric(element_type: ElementType) -> Option<ElementType> {
    match element_type {
        F16 | Bf16 => Some(F32),
        Bool | I8 | U8 | I16 | U16 => Some(I32),
        F32 | F64 | I32 | I64 => Some(element_type),
        _ => None,
    }
}

fn widen(from: ElementType) -> Function {
    match from {
        F16 => vectors!(|simd, _| (x: u16) -> f32 { simd.widen_halves(x) }),
        Bf16 => scalars!(|_| (x: u16) -> u32 { u32::from(x) << 16 }),
        Bool => scalars!(|_| (x: u8) -> i32 { i32::from(x != 0) }),
        I8 => cast!(i8 => i32),
        U8 => cast!(u8 => i32),
        I16 => cast!(i16 => i32, rare),
        _ => cast!(u16 => i32, rare),
    }
}

fn between(from: ElementType, to: ElementType) -> Function {
    match (from, to) {
        (F32, F64) => cast!(f32 => f64),
        (F32, I32) => scalars!(|_| (x: f32) -> i32 { truncate(x) }),
        (F32, _) => cast!(f32 => i64, rare),
        (F64, F32) => cast!(f64 => f32),
        (F64, I32) => cast!(f64 => i32, rare),
        (F64, _) => cast!(f64 => i64, rare),
        (I32, F32) => cast!(i32 => f32),
        (I32, F64) => cast!(i32 => f64, rare),
        (I32, _) => cast!(i32 => i64, rare),
        (_, F32) => cast!(i64 => f32),
        (_, F64) => cast!(i64 => f64, rare),
        _ => cast!(i64 => i32, rare),
    }
}

fn narrow(from: ElementType, to: ElementType) -> Function {
    match (from, to) {
        (F32, Bool) => scalars!(|_| (x: f32) -> u8 { u8::from(x != 0.0) }),
        (I32, Bool) => scalars!(|_| (x: i32) -> u8 { u8::from(x != 0) }),
        (F64, Bool) => scalars!(rare |_| (x: f64) -> u8 { u8::from(x != 0.0) }),
        (_, Bool) => scalars!(rare |_| (x: i64) -> u8 { u8::from(x != 0) }),
        (_, F16) => vectors!(|simd, _| (x: f32) -> u16 { simd.narrow_to_halves(x) }),
        (_, Bf16) => scalars!(|_| (x: f32) -> u16 { brain_float(x) }),
        (_, I8 | U8) => cast!(i32 => u8),
        _ => cast!(i32 => u16, rare),
    }
}

/// `value as i32`, in a form that the compiler can vectorise.
#[inline(always)]
fn truncate(value: f32) -> i32 {
    const LIMIT: f32 = -(i32::MIN as f32);
    let inside = if value.abs() < LIMIT { value } else { 0.0 };
    // SAFETY: the value is finite and in range.
    let inside = unsafe { inside.to_int_unchecked() };
    let bounded = if value >= LIMIT { i32::MAX } else { inside };
    if value <= -LIMIT { i32::MIN } else { bounded }
}

/// The bits of the nearest `bf16`, with ties to even.
#[inline(always)]
pub fn brain_float(value: f32) -> u16 {
    const QUIET: u32 = 1 << 22;
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if value.is_nan() {
        bits | QUIET
    } else {
        rounded
    } >> 16) as u16
}
