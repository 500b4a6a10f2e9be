//! Kernels in which each output element comes from one element of each input.

use microtome_convert::Element;

use super::number::Number;
use super::{Run, typed};
use crate::Fault;
use crate::ir::{Binary, Bits, Comparison, Function, Unary};

pub(super) fn unary<T: Number>(run: &Run, function: Unary, output: &mut [u8]) {
    for (y, &x) in typed::<T>(output).iter_mut().zip(run.input::<T>(0)) {
        *y = x.apply(function);
    }
}

pub(super) fn rare<T: Number>(run: &Run, function: Function, output: &mut [u8]) {
    let function: fn(f64) -> f64 = match function {
        Function::Acos => libm::acos,
        // `libm` gives numbers for some that are far below the domain.
        Function::Acosh => |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        Function::Asin => libm::asin,
        Function::Asinh => libm::asinh,
        Function::Atan => libm::atan,
        Function::Atanh => libm::atanh,
        Function::Cosh => libm::cosh,
        Function::Expm1 => libm::expm1,
        Function::Log1p => libm::log1p,
        Function::Sinh => libm::sinh,
        Function::Tan => libm::tan,
    };
    for (y, &x) in typed::<T>(output).iter_mut().zip(run.input::<T>(0)) {
        *y = T::from_f64(function(x.to_f64()));
    }
}

pub(super) fn bits(run: &Run, function: Bits, output: &mut [i64]) -> Result<(), Fault> {
    let divides = matches!(function, Bits::UnsignedDiv | Bits::UnsignedRem);
    if divides && run.input::<i64>(1).contains(&0) {
        return Err(Fault::InvalidValue { value: 0 });
    }
    pairs(run, output, |a: i64, b| {
        let count = u32::try_from(b).unwrap_or(u32::MAX);
        match function {
            Bits::And => a & b,
            Bits::Or => a | b,
            Bits::Xor => a ^ b,
            Bits::ShiftLeft => a.unbounded_shl(count),
            Bits::ShiftRight => a.unbounded_shr(count),
            Bits::UnsignedShiftRight => a.cast_unsigned().unbounded_shr(count).cast_signed(),
            Bits::UnsignedDiv => (a.cast_unsigned() / b.cast_unsigned()).cast_signed(),
            Bits::UnsignedRem => (a.cast_unsigned() % b.cast_unsigned()).cast_signed(),
        }
    });
    Ok(())
}

pub(super) fn binary<T: Number>(
    run: &Run,
    function: Binary,
    output: &mut [u8],
) -> Result<(), Fault> {
    let divides = matches!(function, Binary::Div | Binary::Rem);
    if divides && !T::TYPE.is_float() && run.input::<T>(1).contains(&T::ZERO) {
        return Err(Fault::InvalidValue { value: 0 });
    }
    let output = typed::<T>(output);
    match function {
        Binary::Add => pairs(run, output, T::plus),
        Binary::Sub => pairs(run, output, T::minus),
        Binary::Mul => pairs(run, output, T::times),
        Binary::Div => pairs(run, output, T::over),
        Binary::Rem => pairs(run, output, T::remainder),
        Binary::Pow => pairs(run, output, |a: T, b| {
            T::from_f64(a.to_f64().powf(b.to_f64()))
        }),
        Binary::Min => pairs(run, output, T::least),
        Binary::Max => pairs(run, output, T::greatest),
    }
    Ok(())
}

pub(super) fn compare<T: Number>(run: &Run, test: Comparison, output: &mut [u8]) {
    match test {
        Comparison::Equal => pairs(run, output, |a: T, b| u8::from(a == b)),
        Comparison::Less => pairs(run, output, |a: T, b| u8::from(a < b)),
        Comparison::LessOrEqual => pairs(run, output, |a: T, b| u8::from(a <= b)),
    }
}

fn pairs<T: Number, U>(run: &Run, output: &mut [U], function: impl Fn(T, T) -> U) {
    let (left, right) = (run.input::<T>(0), run.input::<T>(1));
    let strides = run.walk.innermost().strides;
    run.walk
        .for_each_run(output, |output, [i, j, _]| match strides {
            [0, ..] => {
                for (y, &b) in output.iter_mut().zip(&right[j..]) {
                    *y = function(left[i], b);
                }
            }
            [_, 0, _] => {
                for (y, &a) in output.iter_mut().zip(&left[i..]) {
                    *y = function(a, right[j]);
                }
            }
            _ => {
                for ((y, &a), &b) in output.iter_mut().zip(&left[i..]).zip(&right[j..]) {
                    *y = function(a, b);
                }
            }
        });
}

pub(super) fn select<T: Element>(run: &Run, output: &mut [u8]) {
    let (condition, left, right) = (run.input::<u8>(0), run.input::<T>(1), run.input::<T>(2));
    let strides = run.walk.innermost().strides.map(isize::cast_unsigned);
    run.walk.for_each_run(typed::<T>(output), |output, starts| {
        for (step, y) in output.iter_mut().enumerate() {
            let at = |operand: usize| starts[operand] + step * strides[operand];
            *y = if condition[at(0)] != 0 {
                left[at(1)]
            } else {
                right[at(2)]
            };
        }
    });
}
