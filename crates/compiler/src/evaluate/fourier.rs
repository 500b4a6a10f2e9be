//! Fourier transforms in `f64`. Any length becomes a convolution whose length is a power of two.

use std::f64::consts::PI;

use super::number::Float;
use super::{Run, Stop, typed};
use crate::ir::{Fourier, FourierLine};

type Complex = [f64; 2];

/// The length of the convolution for a signal of `length`.
fn padded(length: usize) -> usize {
    (2 * length - 1).next_power_of_two()
}

pub(super) fn scratch_bytes(line: FourierLine) -> usize {
    (3 * padded(line.length) + line.length) * size_of::<Complex>()
}

fn times([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a * c - b * d, a * d + b * c]
}

fn conjugate([real, imaginary]: Complex) -> Complex {
    [real, -imaginary]
}

/// The unit number at an angle of `numerator / denominator` half turns, clockwise.
fn rotation(numerator: u128, denominator: usize) -> Complex {
    let half_turns = (numerator % (2 * denominator as u128)) as f64 / denominator as f64;
    let (sine, cosine) = (-PI * half_turns).sin_cos();
    [cosine, sine]
}

/// The forward transform in place, for a length that is a power of two and has these `roots`.
fn butterflies(values: &mut [Complex], roots: &[Complex]) {
    let length = values.len();
    for index in 0..length {
        let mirrored = index
            .reverse_bits()
            .unbounded_shr(usize::BITS - length.ilog2());
        if index < mirrored {
            values.swap(index, mirrored);
        }
    }
    for half in (0..length.ilog2()).map(|level| 1 << level) {
        for block in values.chunks_exact_mut(2 * half) {
            let (low, high) = block.split_at_mut(half);
            let roots = roots.iter().step_by(length / (2 * half));
            for ((low, high), &root) in low.iter_mut().zip(high).zip(roots) {
                let ([a, b], [c, d]) = (*low, times(*high, root));
                (*low, *high) = ([a + c, b + d], [a - c, b - d]);
            }
        }
    }
}

pub(super) fn transform<T: Float>(
    run: &Run,
    fourier: Fourier,
    output: &mut [u8],
    scratch: &mut [u8],
) -> Result<(), Stop> {
    let line = FourierLine::new(&run.inputs[0].shape, &run.output.shape);
    let (length, [given, parts], [wanted, result_parts]) = (line.length, line.input, line.output);
    let is_direct = length.is_power_of_two();
    let size = if is_direct { length } else { padded(length) };
    let (values, scratch) = typed::<Complex>(scratch).split_at_mut(size);
    let (roots, scratch) = scratch.split_at_mut(size);
    let (filter, scratch) = scratch.split_at_mut(size);
    let chirp = &mut scratch[..length];

    for (index, root) in (0..).zip(&mut *roots) {
        *root = rotation(2 * index, size);
    }
    // Bluestein's identity: j * k = (j^2 + k^2 - (k - j)^2) / 2.
    if !is_direct {
        filter.fill([0.0; 2]);
        for (index, entry) in chirp.iter_mut().enumerate() {
            *entry = rotation((index as u128).pow(2), length);
            filter[index] = conjugate(*entry).map(|part| part / size as f64);
            filter[(size - index) % size] = filter[index];
        }
        butterflies(filter, roots);
    }

    // The inverse is the conjugate of the transform of the conjugate.
    let flip = |number| {
        if fourier.inverse {
            conjugate(number)
        } else {
            number
        }
    };
    let scale = if fourier.inverse { length as f64 } else { 1.0 };
    let lines = run.input::<T>(0).chunks_exact(given * parts);
    for (output, input) in (typed::<T>(output).chunks_exact_mut(wanted * result_parts)).zip(lines) {
        run.proceed()?;
        let entry = |index: usize| {
            let number = &input[index * parts..][..parts];
            [0, 1].map(|part| number.get(part).map_or(0.0, |it| it.to_f64()))
        };
        for (index, value) in values.iter_mut().enumerate() {
            *value = match index {
                _ if index < given => flip(entry(index)),
                _ if index < length => flip(conjugate(entry(length - index))),
                _ => [0.0; 2],
            };
        }

        let multiply =
            |values: &mut [Complex], factors: &[Complex], then: fn(Complex) -> Complex| {
                for (value, &factor) in values.iter_mut().zip(factors) {
                    *value = then(times(*value, factor));
                }
            };
        if is_direct {
            butterflies(values, roots);
        } else {
            multiply(values, chirp, |it| it);
            butterflies(values, roots);
            multiply(values, filter, conjugate);
            butterflies(values, roots);
            values.iter_mut().for_each(|it| *it = conjugate(*it));
            multiply(values, chirp, |it| it);
        }

        for (number, &value) in output.chunks_exact_mut(result_parts).zip(&*values) {
            for (y, part) in number.iter_mut().zip(flip(value)) {
                *y = T::from_f64(part / scale);
            }
        }
    }
    Ok(())
}
