//! Applies masks and biases to a block of scores, and finds the blocks that they hide whole.

use std::ops::Range;

use microtome_compiler::ir::ScoreEdit;
use rten_simd::ops::{BitOps as _, NumOps as _};
use rten_simd::{Isa, SimdUnaryOp as _};

use super::{BLOCK_KEYS, Group, PEAK, PITCH, Run};
use crate::kernels::math::Tanh;
use crate::kernels::matmul::{Matrix, lanes};
use crate::simd::block::{WIDTH, each_lane};
use crate::simd::{Simd as _, dispatch};

/// A score this low has a weight of zero beside one above [`ORDINARY`].
const HIDDEN: f32 = -1e30;
const ORDINARY: f32 = HIDDEN / 10.0;

impl Group<'_> {
    /// The keys among `keys` that a window leaves to one query.
    #[inline(always)]
    fn window(edit: ScoreEdit, start: i64, query: usize, keys: &Range<usize>) -> Range<usize> {
        let [first, last] = edit.reach(start.wrapping_add(query as i64));
        let within = |key: i64| {
            usize::try_from(key)
                .unwrap_or(0)
                .clamp(keys.start, keys.end)
        };
        within(first)..within(last.saturating_add(1))
    }

    /// The part of a block of keys that the windows leave to any of `lines`. It starts with a vector.
    pub(super) fn keys_in_reach(
        &self,
        lines: Range<usize>,
        mut keys: Range<usize>,
    ) -> Range<usize> {
        for &(edit, input) in &self.attention.edits {
            if let ScoreEdit::Window { .. } = edit {
                let (mut first, mut end) = (keys.end, keys.start);
                for run in self.runs(lines.clone()) {
                    let start = self.matrix(input, run.head).values[0];
                    first = first.min(Self::window(edit, start, run.queries.start, &keys).start);
                    end = end.max(Self::window(edit, start, run.queries.end - 1, &keys).end);
                }
                if first >= end {
                    return 0..0;
                }
                keys = first - first % WIDTH..end;
            }
        }
        keys
    }

    /// Whether the only mask gives every one of these scores a weight of zero.
    ///
    /// A line that it hides from every key weighs them alike, so each must be known to see some key:
    /// an earlier one, or the one at its own position.
    pub(super) fn is_hidden(
        &self,
        lines: Range<usize>,
        keys: Range<usize>,
        states: &[f32],
    ) -> bool {
        let attention = self.attention;
        let ([(edit, input)] | [(ScoreEdit::Cap(_), _), (edit, input)]) = attention.edits[..]
        else {
            return false;
        };
        // Whether the mask passes a test at each of some keys of a query.
        let all = |run: &Run, query, keys: Range<usize>, is_hidden: bool| match edit {
            ScoreEdit::Add => {
                let bias = self.matrix::<f32>(input, run.head).at(query, keys.start);
                match is_hidden {
                    true => all_in_line(bias, keys.len(), |bias| bias <= HIDDEN),
                    false => all_in_line(bias, keys.len(), |bias| bias > ORDINARY),
                }
            }
            ScoreEdit::Mask { hides, fill } if fill <= HIDDEN => {
                let flags = self.matrix::<u8>(input, run.head).at(query, keys.start);
                all_in_line(flags, keys.len(), |flag| {
                    (flag != 0) == (hides == is_hidden)
                })
            }
            _ => false,
        };
        let sees_a_key = |run: &Run, query: usize| {
            let line = run.place + query - run.queries.start;
            let own = (query + attention.keys).saturating_sub(attention.queries);
            states[(line + 1) * attention.state_length() - WIDTH + PEAK] > ORDINARY
                || all(run, query, own..own + 1, false)
        };
        self.runs(lines).all(|run| {
            (run.queries.clone().rev())
                .all(|query| all(&run, query, keys.clone(), true) && sees_a_key(&run, query))
        })
    }

    /// Asks for the biases of a block, whose short lines the processor would not fetch in time.
    pub(super) fn prefetch_biases(&self, lines: Range<usize>, keys: Range<usize>) {
        let edits = self.attention.edits.iter();
        for &(_, input) in edits.filter(|(edit, _)| *edit == ScoreEdit::Add) {
            let stack = &self.attention.stacks[input];
            if stack.across != 1 || stack.down <= BLOCK_KEYS {
                continue;
            }
            dispatch!(self.set, |simd| for run in self.runs(lines.clone()) {
                let bias = self.matrix::<f32>(input, run.head);
                for query in run.queries {
                    for vector in bias.at(query, keys.start).values[..keys.len()].chunks(WIDTH) {
                        simd.prefetch_far(vector.as_ptr());
                    }
                }
            });
        }
    }

    /// Whether these keys and their values hold only finite numbers.
    pub(super) fn is_finite(&self, keys: Range<usize>) -> bool {
        let lengths = [self.attention.depth, self.attention.width];
        self.entries().iter().zip(lengths).all(|(entries, length)| {
            entries.parts(keys.clone()).all(|(keys, matrix)| {
                dispatch!(self.set, |_simd| {
                    let mut is_finite = true;
                    for key in 0..keys.len() {
                        is_finite &= all_in_line(matrix.at(key, 0), length, f32::is_finite);
                    }
                    is_finite
                })
            })
        })
    }

    /// Edits the scores of `lines` and `keys`.
    #[inline(always)]
    pub(super) fn edit<I: Isa>(
        &self,
        isa: I,
        lines: Range<usize>,
        keys: Range<usize>,
        scores: &mut [f32],
    ) {
        let (ops, count) = (isa.f32(), keys.len());
        let (scores, padded) = (
            &mut scores[..lines.len() * PITCH],
            count.next_multiple_of(WIDTH),
        );
        for &(edit, input) in &self.attention.edits {
            for run in self.runs(lines.clone()) {
                let own = scores[run.place * PITCH..]
                    .chunks_exact_mut(PITCH)
                    .zip(run.queries);
                match edit {
                    ScoreEdit::Cap(cap) => {
                        let (shrink, grow) = (ops.splat(cap.recip()), ops.splat(cap));
                        for (line, _) in own {
                            for vector in line[..padded].chunks_exact_mut(lanes::<I>()) {
                                let bounded = Tanh.eval(isa, ops.mul(ops.load(vector), shrink));
                                ops.store(ops.mul(bounded, grow), vector);
                            }
                        }
                    }
                    ScoreEdit::Add => {
                        let bias = self.matrix::<f32>(input, run.head);
                        for (line, query) in own {
                            combine(
                                &mut line[..count],
                                bias.at(query, keys.start),
                                |score, bias| score + bias,
                            );
                        }
                    }
                    ScoreEdit::Mask { hides, fill } => {
                        let flags = self.matrix::<u8>(input, run.head);
                        let mask = |score, flag| if (flag != 0) == hides { fill } else { score };
                        for (line, query) in own {
                            combine(&mut line[..count], flags.at(query, keys.start), mask);
                        }
                    }
                    ScoreEdit::Window { .. } => {
                        let start = self.matrix(input, run.head).values[0];
                        for (line, query) in own {
                            let seen = Self::window(edit, start, query, &keys);
                            line[..seen.start - keys.start].fill(f32::NEG_INFINITY);
                            line[seen.end - keys.start..count].fill(f32::NEG_INFINITY);
                        }
                    }
                }
            }
        }
    }
}

/// Whether the first `count` elements of a matrix's first line all pass `test`.
#[inline(always)]
fn all_in_line<T: Copy>(matrix: Matrix<T>, count: usize, test: impl Fn(T) -> bool) -> bool {
    let values = matrix.values;
    test(values[0])
        && match matrix.across {
            1 => (values[..count].iter()).fold(true, |all, &value| all & test(value)),
            across => (0..count).all(|index| test(values[index * across])),
        }
}

/// Replaces each score with a function of itself and of an element of a matrix's first line.
#[inline(always)]
fn combine<T: Copy>(scores: &mut [f32], matrix: Matrix<T>, function: impl Fn(f32, T) -> f32) {
    if matrix.across != 1 {
        for (index, score) in scores.iter_mut().enumerate() {
            *score = function(*score, matrix.values[index * matrix.across]);
        }
        return;
    }
    let (values, other_values) = matrix.values[..scores.len()].as_chunks::<WIDTH>();
    let (vectors, other_scores) = scores.as_chunks_mut::<WIDTH>();
    for (vector, values) in vectors.iter_mut().zip(values) {
        let (old, values) = (*vector, *values);
        *vector = each_lane!(|lane| function(old[lane], values[lane]));
    }
    for (score, &value) in other_scores.iter_mut().zip(other_values) {
        *score = function(*score, value);
    }
}
