//! Attention, one query at a time.

use super::linear::dot;
use super::number::Number;
use super::{Run, Stop};
use crate::ir::{Attention, NanGuard, ScoreEdit};

/// `scores` has room for those of one query.
pub(super) fn attention(
    run: &Run,
    attention: &Attention,
    output: &mut [f32],
    scores: &mut [f32],
) -> Result<(), Stop> {
    let (&width, lines) = run.output.shape.split_last().expect("it has three axes");
    let [heads, queries, depth] = last_axes(&run.inputs[0].shape);
    let [groups, keys, _] = last_axes(&run.inputs[1].shape);

    for (line, output) in output.chunks_exact_mut(width).enumerate() {
        run.proceed()?;
        let first_key = line / queries / (heads / groups) * keys;
        let query = &run.input::<f32>(0)[line * depth..][..depth];
        let own_keys = run.input::<f32>(1)[first_key * depth..].chunks_exact(depth);
        for (score, key) in scores.iter_mut().zip(own_keys) {
            *score = dot(query, key) * f32::from_f64(attention.scale);
        }

        for (edit, input) in attention.edits() {
            let shape = run.inputs.get(input).map_or(&[1][..], |it| &it.shape);
            let (&own_keys, own_lines) = shape.split_last().expect("it has three axes");
            let first = broadcast_index(line, lines, own_lines) * own_keys;
            let at = |key: usize| first + key % own_keys;
            for (key, score) in scores.iter_mut().enumerate() {
                *score = match edit {
                    ScoreEdit::Cap(cap) => cap * (*score / cap).tanh(),
                    ScoreEdit::Add => *score + run.input::<f32>(input)[at(key)],
                    ScoreEdit::Mask { hides, fill } => {
                        let is_hidden = (run.input::<u8>(input)[at(key)] != 0) == hides;
                        if is_hidden { fill } else { *score }
                    }
                    ScoreEdit::Window { .. } => {
                        let start = run.input::<i64>(input)[at(0)];
                        let [first, last] = edit.reach(start.wrapping_add((line % queries) as i64));
                        let is_seen = (first..=last).contains(&(key as i64));
                        if is_seen { *score } else { f32::NEG_INFINITY }
                    }
                };
            }
        }

        weigh(scores, attention.guard);
        output.fill(0.0);
        let values = run.input::<f32>(2)[first_key * width..].chunks_exact(width);
        for (weight, value) in scores.iter().zip(values) {
            (output.iter_mut().zip(value)).for_each(|(sum, value)| *sum += weight * value);
        }
    }
    Ok(())
}

fn last_axes(shape: &[usize]) -> [usize; 3] {
    *shape.last_chunk().expect("it has three axes")
}

/// The element of a tensor of shape `own` that broadcasting puts at `index` of the shape `whole`.
fn broadcast_index(mut index: usize, whole: &[usize], own: &[usize]) -> usize {
    let (mut result, mut stride) = (0, 1);
    for (&length, &own) in whole.iter().zip(own).rev() {
        result += index % length % own * stride;
        (index, stride) = (index / length, stride * own);
    }
    result
}

/// Replaces scores with their softmax.
fn weigh(scores: &mut [f32], guard: NanGuard) {
    let sees_no_key = scores.iter().all(|&score| score == f32::NEG_INFINITY);
    let peak = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    (scores.iter_mut()).for_each(|score| *score = (*score - peak).exp());
    let total = f32::from_f64(scores.iter().copied().map(f64::from).sum());
    match guard {
        NanGuard::NoKeys if sees_no_key => scores.fill(0.0),
        NanGuard::Always if total.is_nan() => scores.fill(0.0),
        _ => scores.iter_mut().for_each(|score| *score /= total),
    }
}
