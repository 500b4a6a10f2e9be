//! Kernels that look along one axis.

use super::number::{Float, Number};
use super::{Run, typed};
use crate::ir::{Accumulation, Reduction, Scan, Unary};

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

pub(super) fn scan<T: Number>(run: &Run, scan: &Scan, output: &mut [u8]) {
    let layout @ [_, size, inner] = run.output.around(scan.axis);
    let (source, output) = (run.input::<T>(0), typed::<T>(output));
    let (neutral, combine): (f64, fn(T, T) -> T) = match scan.accumulation {
        Accumulation::Sum => (0.0, T::plus),
        Accumulation::Product => (1.0, T::times),
        Accumulation::LogSumExp => (f64::NEG_INFINITY, |a, b| {
            let distance = if a == b {
                0.0
            } else {
                a.minus(b).to_f64().abs()
            };
            T::from_f64(a.greatest(b).to_f64() + (-distance).exp().ln_1p())
        }),
    };
    for start in line_starts(layout) {
        let mut total = T::from_f64(neutral);
        for step in 0..size {
            let at = start + inner * if scan.reverse { size - 1 - step } else { step };
            let next = combine(total, source[at]);
            output[at] = if scan.exclusive { total } else { next };
            total = next;
        }
    }
}

/// `positions` has room for those of one line.
pub(super) fn top<T: Number>(
    run: &Run,
    axis: usize,
    largest: bool,
    output: &mut [u8],
    positions: &mut [usize],
) {
    let (from, to @ [_, count, inner]) = (run.inputs[0].around(axis), run.output.around(axis));
    let (source, output) = (run.input::<T>(0), typed::<i64>(output));
    for (start, target) in line_starts(from).zip(line_starts(to)) {
        let key = |position: usize| match source[start + position * inner] {
            key if key.is_nan() => T::from_f64(f64::INFINITY),
            key => key,
        };
        let order = |&a: &usize, &b: &usize| {
            let order = key(a).partial_cmp(&key(b)).expect("no key is NaN");
            if largest { order.reverse() } else { order }.then(a.cmp(&b))
        };

        (0..)
            .zip(&mut *positions)
            .for_each(|(position, slot)| *slot = position);
        positions.select_nth_unstable_by(count - 1, order);
        positions[..count].sort_unstable_by(order);
        for (rank, &position) in positions[..count].iter().enumerate() {
            output[target + rank * inner] = position as i64;
        }
    }
}
