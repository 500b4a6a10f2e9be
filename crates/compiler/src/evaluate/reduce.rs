//! Kernels that look along one axis.

use super::number::{Float, Number};
use super::{Run, typed};
use crate::ir::{Reduction, Unary};

/// Where each line along an axis starts, given the elements before, along and after the axis.
fn line_starts([outer, size, inner]: [usize; 3]) -> impl Iterator<Item = usize> {
    (0..outer).flat_map(move |block| (0..inner).map(move |offset| block * size * inner + offset))
}

pub(super) fn reduce<T: Number>(run: &Run, reduction: Reduction, axis: usize, output: &mut [u8]) {
    let layout @ [_, size, inner] = run.inputs[0].around(axis);
    let source = run.input::<T>(0);
    let lines =
        line_starts(layout).map(|start| (0..size).map(move |step| source[start + step * inner]));

    if let Reduction::ArgMin | Reduction::ArgMax = reduction {
        let beats = |a: T, b: T| {
            if reduction == Reduction::ArgMax {
                a > b
            } else {
                a < b
            }
        };
        for (y, line) in typed::<i64>(output).iter_mut().zip(lines) {
            let best = (0..)
                .zip(line)
                .reduce(|best, next| if beats(next.1, best.1) { next } else { best });
            *y = best.map_or(0, |(position, _)| position);
        }
        return;
    }

    for (y, line) in typed::<T>(output).iter_mut().zip(lines) {
        *y = match reduction {
            // A long sum of `f32` loses too much in `f32`.
            Reduction::Sum if T::TYPE.is_float() => T::from_f64(line.map(T::to_f64).sum()),
            Reduction::Sum => line.fold(T::ZERO, T::plus),
            Reduction::Mean => T::from_f64(line.map(T::to_f64).sum::<f64>() / size as f64),
            Reduction::Product => line.reduce(T::times).unwrap_or_default(),
            Reduction::Min | Reduction::ArgMin => line.reduce(T::least).unwrap_or_default(),
            Reduction::Max | Reduction::ArgMax => line.reduce(T::greatest).unwrap_or_default(),
        };
    }
}

pub(super) fn softmax<T: Float>(run: &Run, axis: usize, log: bool, output: &mut [u8]) {
    let layout @ [_, size, inner] = run.output.around(axis);
    let (source, output) = (run.input::<T>(0), typed::<T>(output));
    for start in line_starts(layout) {
        let line = (0..size).map(|step| start + step * inner);
        let peak = line
            .clone()
            .map(|at| source[at])
            .fold(source[start], T::greatest);
        // The peak's own term is 1. Left out of the sum, it cannot swallow the small ones.
        let peak_at = line.clone().find(|&at| source[at] == peak);
        let mut rest = 0.0;
        for at in line.clone() {
            output[at] = (source[at] - peak).apply(Unary::Exp);
            rest += output[at].to_f64() - f64::from(Some(at) == peak_at);
        }

        if log {
            let offset = T::from_f64(rest.ln_1p());
            line.for_each(|at| output[at] = source[at] - peak - offset);
        } else {
            line.for_each(|at| output[at] = output[at] / T::from_f64(rest + 1.0));
        }
    }
}

pub(super) fn normalize<T: Float>(run: &Run, epsilon: f32, centres: bool, output: &mut [u8]) {
    let size = run.output.shape.last().copied().unwrap_or(1);
    let lines = run.input::<T>(0).chunks_exact(size);
    for (output, line) in typed::<T>(output).chunks_exact_mut(size).zip(lines) {
        let line = line.iter().map(|x| x.to_f64());
        let mean = match centres {
            true => line.clone().sum::<f64>() / size as f64,
            false => 0.0,
        };
        let variance = line.clone().map(|x| (x - mean) * (x - mean)).sum::<f64>() / size as f64;
        let scale = (variance + f64::from(epsilon)).sqrt().recip();
        for (y, x) in output.iter_mut().zip(line) {
            *y = T::from_f64((x - mean) * scale);
        }
    }
}
