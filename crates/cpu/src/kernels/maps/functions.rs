//! The functions that compute each map.
#![allow(
    clippy::cast_possible_truncation,
    reason = "quantizing keeps the low bits of a value that is in range"
)]

use microtome_compiler::ir::{Binary, Bits, Comparison, Op, Unary};
use microtome_convert::ElementType::{self, F32, F64, I8, I16, I32, I64, U8, U16};

use super::pass::{Function, scalars, vectors};
use super::{casts, precise, rare};
use crate::kernels::math;
use crate::simd::block::Blocks;

/// One pass of a map.
#[derive(Clone, Copy)]
pub struct Stage {
    pub function: Function,
    pub parameters: [f32; 2],
    pub output: ElementType,
    /// For sixteen elements, roughly.
    pub cycles: usize,
}

impl Stage {
    pub(super) fn new(function: Function, output: ElementType) -> Self {
        Self {
            function,
            parameters: [0.0; 2],
            output,
            cycles: 2,
        }
    }

    pub(super) fn costing(self, cycles: usize) -> Self {
        Self { cycles, ..self }
    }
}

/// The passes that compute `op`, or `None` if it has no kernel. The first takes the op's inputs, and
/// each other takes the result of the one before.
///
/// `from` is the type of the first input, and `number` is the last if that is one constant float.
/// Quantizing and dequantizing take the scale and the zero point as further inputs. No function
/// faults: an integer divided by zero gives zero.
pub fn stages(op: &Op, [from, to]: [ElementType; 2], number: Option<f32>) -> Option<Vec<Stage>> {
    let stage = match *op {
        Op::Cast => return casts::stages(from, to),
        Op::Unary(function) if from == F32 => unary(function),
        Op::Unary(function) if from == F64 => of_doubles(function)?,
        Op::Unary(function) => Stage::new(signs(function, from)?, to),
        Op::Function(function) if from == F32 => rare::stage(function),
        Op::Binary(Binary::Pow) if from == F32 => power(number),
        Op::Binary(Binary::Div) if from == F32 => {
            Stage::new(arithmetic(Binary::Div, F32)?, to).costing(10)
        }
        Op::Binary(function) => Stage::new(arithmetic(function, from)?, to),
        Op::Bits(function) => Stage::new(bits(function)?, to),
        Op::Compare(test) => Stage::new(compare(test, from), to),
        Op::Select => Stage::new(select(to.size()), to),
        Op::Quantize(_) => quantize(to)?,
        Op::Dequantize(_) => Stage::new(dequantize(from), to),
        _ => return None,
    };
    Some(vec![stage])
}

pub fn unary(function: Unary) -> Stage {
    macro_rules! plain {
        (|$x:ident, $parameters:pat_param| $body:expr) => {
            (scalars!(|$parameters| ($x: f32) -> f32 { $body }), 2)
        };
    }
    macro_rules! library {
        (|$parameters:pat_param| $function:expr) => {
            (vectors!(|simd, $parameters| (x: f32) -> f32 { simd.function(&$function, x) }), 16)
        };
    }

    let parameters = match function {
        Unary::Relu => [0.0, f32::INFINITY],
        Unary::Clip { min, max } => [min, max],
        Unary::LeakyRelu { alpha } | Unary::Elu { alpha } => [alpha, 0.0],
        Unary::HardSigmoid { alpha, beta } => [alpha, beta],
        Unary::Cos => [0.5, 0.0],
        _ => [0.0; 2],
    };
    let (function, cycles) = match function {
        Unary::Abs => plain!(|x, _| x.abs()),
        Unary::Neg => plain!(|x, _| -x),
        Unary::Sign => plain!(|x, _| if x == 0.0 { 0.0 } else { x.signum() }),
        Unary::Floor => plain!(|x, _| x.floor()),
        Unary::Ceil => plain!(|x, _| x.ceil()),
        Unary::Round => plain!(|x, _| x.round_ties_even()),
        Unary::Sqrt => plain!(|x, _| x.sqrt()),
        Unary::Relu | Unary::Clip { .. } => plain!(|x, [low, high]| clamp(x, low, high)),
        Unary::LeakyRelu { .. } => plain!(|x, [alpha, _]| if x < 0.0 { alpha * x } else { x }),
        Unary::HardSigmoid { .. } => plain!(|x, [alpha, beta]| clamp(alpha * x + beta, 0.0, 1.0)),
        Unary::Exp => library!(|_| rten_vecmath::Exp {}),
        Unary::Log => library!(|_| rten_vecmath::Ln {}),
        Unary::Erf => library!(|_| math::Erf),
        Unary::Tanh => library!(|_| math::Tanh),
        Unary::Sigmoid => library!(|_| math::Sigmoid),
        Unary::Elu { .. } => library!(|[alpha, _]| rten_vecmath::Elu { alpha }),
        Unary::Softplus => library!(|_| rten_vecmath::Softplus {}),
        Unary::Gelu => library!(|_| math::Gelu),
        Unary::Sin | Unary::Cos => (
            vectors!(|simd, [phase, _]| (x: f32) -> f32 { precise::sine(x, phase) }),
            32,
        ),
    };
    Stage {
        function,
        parameters,
        output: F32,
        cycles,
    }
}

/// Keeps NaN.
#[inline(always)]
fn clamp(value: f32, low: f32, high: f32) -> f32 {
    let value = if low > value { low } else { value };
    if high < value { high } else { value }
}

/// The functions of `f64` that classical models use.
fn of_doubles(function: Unary) -> Option<Stage> {
    macro_rules! plain {
        ($cycles:literal, |$x:ident| $body:expr) => {
            Stage::new(scalars!(rare |_| ($x: f64) -> f64 { $body }), F64).costing($cycles)
        };
    }
    Some(match function {
        Unary::Abs => plain!(8, |x| x.abs()),
        Unary::Neg => plain!(8, |x| -x),
        Unary::Relu => plain!(8, |x| if x < 0.0 { 0.0 } else { x }),
        Unary::Sqrt => plain!(60, |x| x.sqrt()),
        Unary::Floor => plain!(100, |x| x.floor()),
        Unary::Exp => plain!(300, |x| x.exp()),
        Unary::Log => plain!(300, |x| x.ln()),
        Unary::Tanh => plain!(600, |x| x.tanh()),
        Unary::Sigmoid => plain!(400, |x| 1.0 / (1.0 + (-x).exp())),
        _ => return None,
    })
}

/// The functions of one element that integers have.
fn signs(function: Unary, element_type: ElementType) -> Option<Function> {
    macro_rules! integers {
        ($type:ty) => {
            match function {
                Unary::Abs => scalars!(rare |_| (x: $type) -> $type { x.wrapping_abs() }),
                Unary::Neg => scalars!(rare |_| (x: $type) -> $type { x.wrapping_neg() }),
                _ => return None,
            }
        };
    }
    Some(match element_type {
        I32 => integers!(i32),
        I64 => integers!(i64),
        _ => return None,
    })
}

fn power(exponent: Option<f32>) -> Stage {
    let (function, cycles) = match exponent {
        Some(2.0) => (scalars!(|_| (x: f32) -> f32 { x * x }), 2),
        Some(3.0) => (scalars!(|_| (x: f32) -> f32 { x * x * x }), 2),
        _ => (
            vectors!(|simd, _| (x: f32, y: f32) -> f32 { precise::power(x, y) }),
            100,
        ),
    };
    Stage::new(function, F32).costing(cycles)
}

fn arithmetic(function: Binary, element_type: ElementType) -> Option<Function> {
    macro_rules! floats {
        ($type:ty $(, $rare:ident)?) => {
            match function {
                Binary::Add => scalars!($($rare)? |_| (a: $type, b: $type) -> $type { a + b }),
                Binary::Sub => scalars!($($rare)? |_| (a: $type, b: $type) -> $type { a - b }),
                Binary::Mul => scalars!($($rare)? |_| (a: $type, b: $type) -> $type { a * b }),
                Binary::Div => scalars!($($rare)? |_| (a: $type, b: $type) -> $type { a / b }),
                Binary::Rem => scalars!(rare |_| (a: $type, b: $type) -> $type { a % b }),
                Binary::Min => scalars!($($rare)? |_| (a: $type, b: $type) -> $type {
                    if (b < a) | b.is_nan() { b } else { a }
                }),
                Binary::Max => scalars!($($rare)? |_| (a: $type, b: $type) -> $type {
                    if (b > a) | b.is_nan() { b } else { a }
                }),
                Binary::Pow => return None,
            }
        };
    }
    macro_rules! integers {
        ($type:ty $(, $rare:ident)?) => {
            match function {
                Binary::Add => scalars!($($rare)? |_| (a: $type, b: $type) -> $type { a.wrapping_add(b) }),
                Binary::Sub => scalars!($($rare)? |_| (a: $type, b: $type) -> $type { a.wrapping_sub(b) }),
                Binary::Mul => scalars!($($rare)? |_| (a: $type, b: $type) -> $type { a.wrapping_mul(b) }),
                Binary::Min => scalars!($($rare)? |_| (a: $type, b: $type) -> $type { a.min(b) }),
                Binary::Max => scalars!($($rare)? |_| (a: $type, b: $type) -> $type { a.max(b) }),
                Binary::Div => scalars!(rare |_| (a: $type, b: $type) -> $type {
                    if b == 0 { 0 } else { a.wrapping_div(b) }
                }),
                Binary::Rem => scalars!(rare |_| (a: $type, b: $type) -> $type {
                    if b == 0 { 0 } else { a.wrapping_rem(b) }
                }),
                Binary::Pow => return None,
            }
        };
    }
    Some(match element_type {
        F32 => floats!(f32),
        F64 => floats!(f64, rare),
        I32 => integers!(i32),
        _ => integers!(i64, rare),
    })
}

fn bits(function: Bits) -> Option<Function> {
    fn count(bits: u64) -> u32 {
        u32::try_from(bits).unwrap_or(u32::MAX)
    }
    Some(match function {
        Bits::And => scalars!(rare |_| (a: i64, b: i64) -> i64 { a & b }),
        Bits::Or => scalars!(rare |_| (a: i64, b: i64) -> i64 { a | b }),
        Bits::Xor => scalars!(rare |_| (a: i64, b: i64) -> i64 { a ^ b }),
        Bits::ShiftLeft => scalars!(rare |_| (a: i64, b: u64) -> i64 { a.unbounded_shl(count(b)) }),
        Bits::ShiftRight => {
            scalars!(rare |_| (a: i64, b: u64) -> i64 { a.unbounded_shr(count(b)) })
        }
        Bits::UnsignedShiftRight => {
            scalars!(rare |_| (a: u64, b: u64) -> u64 { a.unbounded_shr(count(b)) })
        }
        _ => return None,
    })
}

fn compare(test: Comparison, element_type: ElementType) -> Function {
    macro_rules! tests {
        ($type:ty $(, $rare:ident)?) => {
            match test {
                Comparison::Equal => scalars!($($rare)? |_| (a: $type, b: $type) -> u8 { u8::from(a == b) }),
                Comparison::Less => scalars!($($rare)? |_| (a: $type, b: $type) -> u8 { u8::from(a < b) }),
                Comparison::LessOrEqual => scalars!($($rare)? |_| (a: $type, b: $type) -> u8 { u8::from(a <= b) }),
            }
        };
    }
    match element_type {
        F32 => tests!(f32),
        F64 => tests!(f64, rare),
        I32 => tests!(i32),
        _ => tests!(i64, rare),
    }
}

fn select(size: usize) -> Function {
    macro_rules! of {
        ($type:ty $(, $rare:ident)?) => {
            scalars!($($rare)? |_| (holds: u8, a: $type, b: $type) -> $type { if holds != 0 { a } else { b } })
        };
    }
    match size {
        1 => of!(u8, rare),
        2 => of!(u16, rare),
        4 => of!(u32),
        _ => of!(u64, rare),
    }
}

fn quantize(to: ElementType) -> Option<Stage> {
    macro_rules! to {
        ($type:ty $(, $rare:ident)?) => {
            scalars!($($rare)? |range| (x: f32, scale: f32, zero_point: i32) -> $type {
                quantize_one(x / scale, zero_point, range) as $type
            })
        };
    }
    let parameters = casts::range(to)?;
    let function = if to.size() == 1 {
        to!(u8)
    } else {
        to!(u16, rare)
    };
    Some(Stage {
        function,
        parameters,
        output: to,
        cycles: 12,
    })
}

#[inline(always)]
fn quantize_one(scaled: f32, zero_point: i32, [min, max]: [f32; 2]) -> i32 {
    // Floats near 1.5 * 2²³ are one apart, so adding it rounds ties to even into the low bits.
    const SHIFT: f32 = 12_582_912.0;
    let (low, high) = (min - zero_point as f32, max - zero_point as f32);
    // NaN fails the first test, and so becomes the least value.
    let scaled = if scaled > low { scaled } else { low };
    let scaled = if scaled < high { scaled } else { high };
    ((scaled + SHIFT).to_bits().cast_signed()).wrapping_add(zero_point)
}

fn dequantize(from: ElementType) -> Function {
    macro_rules! from {
        ($type:ty $(, $rare:ident)?) => {
            scalars!($($rare)? |_| (x: $type, scale: f32, zero_point: i32) -> f32 {
                i32::from(x).wrapping_sub(zero_point) as f32 * scale
            })
        };
    }
    match from {
        U8 => from!(u8),
        I8 => from!(i8),
        U16 => from!(u16, rare),
        I16 => from!(i16, rare),
        _ => from!(i32, rare),
    }
}
