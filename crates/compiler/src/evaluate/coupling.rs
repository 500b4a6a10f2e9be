//! The probabilities of classes from those of their pairs, by the second method of Wu, Lin and Weng.
//!
//! It stops well short of the exact solution. So it takes libsvm's steps and stops where that does.

use super::{Run, Stop};

pub(super) const MAX_ROUNDS: usize = 100;

pub(super) fn scratch_floats(classes: usize) -> usize {
    classes * (classes + 1)
}

pub(super) fn couple(run: &Run, output: &mut [f32], scratch: &mut [f32]) -> Result<(), Stop> {
    let (classes, pairs) = (run.output.shape[1], run.inputs[0].shape[1]);
    let (matrix, gradient) = scratch.split_at_mut(classes * classes);
    for (estimates, wins) in output
        .chunks_exact_mut(classes)
        .zip(run.input::<f32>(0).chunks_exact(pairs))
    {
        fill_matrix(matrix, classes, wins);
        estimates.fill(1.0 / classes as f32);
        for _ in 0..MAX_ROUNDS {
            run.proceed()?;
            if !improve(matrix, estimates, gradient) {
                break;
            }
        }
    }
    Ok(())
}

/// The quadratic form that the estimates minimise, while they add up to 1.
fn fill_matrix(matrix: &mut [f32], classes: usize, wins: &[f32]) {
    matrix.fill(0.0);
    let pairs =
        (0..classes).flat_map(|first| (first + 1..classes).map(move |second| (first, second)));
    for ((first, second), &win) in pairs.zip(wins) {
        let loss = 1.0 - win;
        matrix[first * classes + first] += loss * loss;
        matrix[second * classes + second] += win * win;
        matrix[first * classes + second] = -win * loss;
        matrix[second * classes + first] = -win * loss;
    }
}

/// Adjusts each estimate in turn, unless they are good enough. Says whether it did.
fn improve(matrix: &[f32], estimates: &mut [f32], gradient: &mut [f32]) -> bool {
    let classes = estimates.len();
    let dot = |left: &[f32], right: &[f32]| left.iter().zip(right).map(|(a, b)| a * b).sum::<f32>();
    for (slope, line) in gradient.iter_mut().zip(matrix.chunks_exact(classes)) {
        *slope = dot(line, estimates);
    }
    let (mut value, tolerance) = (dot(estimates, gradient), 0.005 / classes as f32);
    if gradient
        .iter()
        .all(|slope| (slope - value).abs() < tolerance)
    {
        return false;
    }

    for (class, line) in matrix.chunks_exact(classes).enumerate() {
        let step = (value - gradient[class]) / line[class];
        let total = 1.0 + step;
        estimates[class] += step;
        value = (value + step * (step * line[class] + 2.0 * gradient[class])) / total / total;
        for ((slope, estimate), entry) in gradient.iter_mut().zip(&mut *estimates).zip(line) {
            *slope = (*slope + step * entry) / total;
            *estimate /= total;
        }
    }
    true
}
