//! Attention that never holds more than one block of scores.
//!
//! The queries of the heads that share their keys are one list of *lines*. A line passes over the keys
//! a block at a time, and keeps a *state*: its sum of weighted values, the greatest score so far, and
//! the total of its weights. A greater score fades what was summed before it.

mod dots;
mod edits;
mod entries;
mod softmax;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use microtome_compiler::ir::{NanGuard, ScoreEdit};

use self::dots::Dots;
pub use self::entries::Appended;
use self::softmax::Weigh;
use super::matmul::{Matrix, Product};
use super::stack::Stack;
use crate::buffer::{Plain, view};
use crate::simd::InstructionSet;
use crate::simd::block::{WIDTH, dispatch_blocks};

/// Lines that pass through both products together.
pub const BLOCK_LINES: usize = 48;

pub const BLOCK_KEYS: usize = 128;

/// The most lines that share one staged block of keys, and keep their states in the L2 cache.
pub const MAX_LINES: usize = 8 * BLOCK_LINES;

/// For so few lines, dot products cost less than transposing the keys.
const MAX_DOT_LINES: usize = 6;

/// The distance between lines of scores, which spreads them over the sets of the cache.
const PITCH: usize = BLOCK_KEYS + WIDTH;

/// The places in a state after its sums.
const PEAK: usize = 0;
const TOTAL: usize = 1;

/// The sizes and layouts of an attention.
pub struct Attention {
    /// The heads that share their keys and values.
    pub group_size: usize,
    pub queries: usize,
    pub keys: usize,
    pub depth: usize,
    pub width: usize,
    pub scale: f32,
    pub guard: NanGuard,
    /// For the keys and for the values, any that lie apart from the rest.
    pub appended: [Option<Appended>; 2],
    /// One for each operand.
    pub stacks: Vec<Stack>,
    /// Each with the position of its operand.
    pub edits: Vec<(ScoreEdit, usize)>,
}

/// The work on one group of heads.
pub struct Group<'a> {
    pub attention: &'a Attention,
    pub set: InstructionSet,
    /// The bytes of each input.
    pub inputs: &'a dyn Fn(usize) -> &'a [u8],
    pub index: usize,
    pub cancelled: &'a AtomicBool,
}

/// Lines that are consecutive queries of one head.
pub struct Run {
    pub head: usize,
    pub queries: Range<usize>,
    /// Its first line's place among those that were asked for.
    pub place: usize,
}

impl Attention {
    /// The lines of a group.
    pub fn lines(&self) -> usize {
        self.group_size * self.queries
    }

    /// The floats in the state of a line.
    pub fn state_length(&self) -> usize {
        self.width.next_multiple_of(WIDTH) + WIDTH
    }

    /// The floats of staged queries, keys and values, of scores, and of a block of keys and of values
    /// that is put together from two parts.
    fn scratch_parts(&self) -> [usize; 6] {
        let joined = |index: usize, length: usize| {
            self.appended[index].map_or(0, |_| {
                self.keys.min(BLOCK_KEYS) * length.next_multiple_of(WIDTH)
            })
        };
        [
            self.lines().min(MAX_LINES) * self.depth.next_multiple_of(WIDTH),
            self.depth * PITCH,
            self.keys.min(BLOCK_KEYS) * self.width.next_multiple_of(WIDTH),
            self.lines().min(BLOCK_LINES) * PITCH,
            joined(0, self.depth),
            joined(1, self.width),
        ]
    }

    /// The floats that [`Group::attend`] needs.
    pub fn scratch_length(&self) -> usize {
        self.scratch_parts().iter().sum()
    }
}

impl<'a> Group<'a> {
    fn matrix<T: Plain>(&self, input: usize, index: usize) -> Matrix<'a, T> {
        self.attention.stacks[input].matrix(view((self.inputs)(input)), index)
    }

    #[inline]
    pub fn runs(&self, lines: Range<usize>) -> impl Iterator<Item = Run> + use<> {
        let (count, first_head) = (
            self.attention.queries,
            self.index * self.attention.group_size,
        );
        (lines.start / count..lines.end.div_ceil(count)).map(move |head| {
            let (start, end) = (
                lines.start.max(head * count),
                lines.end.min((head + 1) * count),
            );
            Run {
                head: first_head + head,
                queries: start - head * count..end - head * count,
                place: start - lines.start,
            }
        })
    }

    /// Writes the states that `lines` have after seeing `keys`. Both start with a block.
    pub fn attend(
        &self,
        (lines, keys): (Range<usize>, Range<usize>),
        states: &mut [f32],
        scratch: &mut [f32],
    ) {
        let (attention, set) = (self.attention, self.set);
        let Attention { depth, width, .. } = *attention;
        let [query_pitch, value_pitch] = [depth, width].map(|it| it.next_multiple_of(WIDTH));
        let state_length = attention.state_length();
        let [
            queries,
            staged_keys,
            staged_values,
            scores,
            joined_keys,
            joined_values,
        ] = split(scratch, attention.scratch_parts());

        for run in self.runs(lines.clone()) {
            let own = self.matrix(0, run.head).at(run.queries.start, 0);
            let target = &mut queries[run.place * query_pitch..];
            own.stage(set, [run.queries.len(), depth], target, query_pitch);
        }
        let queries = &mut queries[..lines.len() * query_pitch];
        dispatch_blocks!(set, |_simd| for query in queries.iter_mut() {
            *query *= attention.scale;
        });
        let states = &mut states[..lines.len() * state_length];
        states.fill(0.0);
        for state in states.chunks_exact_mut(state_length) {
            state[value_pitch + PEAK] = f32::NEG_INFINITY;
        }

        let [all_keys, all_values] = self.entries();
        let takes_dots = attention.lines() <= MAX_DOT_LINES && all_keys.has_whole_vectors();
        let stages_values = lines.len() > BLOCK_LINES || !all_values.has_whole_vectors();
        for first_key in keys.clone().step_by(BLOCK_KEYS) {
            let block = first_key..keys.end.min(first_key + BLOCK_KEYS);
            let own_keys = all_keys.block(set, block.clone(), joined_keys);
            let values = all_values.block(set, block.clone(), joined_values);
            let (mut is_staged, mut is_finite) = (false, None);
            if self.cancelled.load(Ordering::Relaxed) {
                return;
            }

            for place in (0..lines.len()).step_by(BLOCK_LINES) {
                let count = BLOCK_LINES.min(lines.len() - place);
                let own_lines = lines.start + place..lines.start + place + count;
                let states = &mut states[place * state_length..][..count * state_length];
                let seen = self.keys_in_reach(own_lines.clone(), block.clone());
                // A weight of zero still passes on a NaN.
                if seen.is_empty()
                    || self.is_hidden(own_lines.clone(), seen.clone(), states)
                        && *is_finite.get_or_insert_with(|| self.is_finite(block.clone()))
                {
                    continue;
                }

                if !std::mem::replace(&mut is_staged, true) {
                    if !takes_dots {
                        (own_keys.transposed()).stage(
                            set,
                            [depth, block.len()],
                            staged_keys,
                            PITCH,
                        );
                    }
                    if stages_values {
                        values.stage(set, [block.len(), width], staged_values, value_pitch);
                    }
                }
                self.prefetch_biases(own_lines.clone(), seen.clone());
                let (queries, skipped) = (&queries[place * query_pitch..], seen.start - first_key);
                if takes_dots {
                    let next_keys = all_keys.parts(block.end..keys.end).next();
                    set.evaluate(Dots {
                        queries: &queries[..count * depth],
                        depth,
                        keys: own_keys.at(skipped, 0),
                        count: seen.len(),
                        scores,
                        ahead: [
                            (values.at(skipped, 0), width),
                            next_keys.map_or((own_keys, 0), |(_, keys)| (keys, depth)),
                        ],
                    });
                } else {
                    set.evaluate(Product {
                        left: Matrix::dense(queries, query_pitch),
                        right: Matrix::dense(staged_keys, PITCH).at(0, skipped),
                        lines: count,
                        depth,
                        columns: seen.len().next_multiple_of(WIDTH),
                        output: (&mut *scores).into(),
                        pitch: PITCH,
                        continues: false,
                    });
                }
                set.evaluate(Weigh {
                    group: self,
                    lines: own_lines,
                    keys: seen.clone(),
                    scores,
                    states,
                });
                let values = match stages_values {
                    true => Matrix::dense(staged_values, value_pitch),
                    false => values,
                };
                set.evaluate(Product {
                    left: Matrix::dense(scores, PITCH),
                    right: values.at(skipped, 0),
                    lines: count,
                    depth: seen.len(),
                    columns: value_pitch,
                    output: states.into(),
                    pitch: state_length,
                    continues: true,
                });
            }
        }
    }

    /// Writes the result of a line that has seen all the keys.
    #[inline(always)]
    pub fn finish(&self, state: &[f32], output: &mut [f32]) {
        let total = state[state.len() - WIDTH + TOTAL];
        let factor = match self.attention.guard {
            NanGuard::Always if total.is_nan() => return self.weigh_by_zeros(output),
            NanGuard::Always | NanGuard::NoKeys if total == 0.0 => 0.0,
            _ => total.recip(),
        };
        (output.iter_mut().zip(state)).for_each(|(output, sum)| *output = sum * factor);
    }

    /// Zeros, but where a value is not finite.
    #[cold]
    fn weigh_by_zeros(&self, output: &mut [f32]) {
        let [_, values] = self.entries();
        output.fill(0.0);
        for (keys, values) in values.parts(0..self.attention.keys) {
            for line in (0..keys.len()).map(|key| values.at(key, 0).values) {
                for (column, sum) in output.iter_mut().enumerate() {
                    *sum += 0.0 * line[column * values.across];
                }
            }
        }
    }
}

/// Adds to a line's state another that it has for other keys.
#[inline(always)]
pub fn merge(state: &mut [f32], other: &[f32]) {
    let sums = state.len() - WIDTH;
    let peak = state[sums + PEAK].max(other[sums + PEAK]);
    let [own_fade, other_fade] = [&*state, other].map(|state| match state[sums + PEAK] {
        own if own == peak => 1.0,
        own => (own - peak).exp(),
    });
    for (own, other) in state.iter_mut().zip(other) {
        *own = *own * own_fade + other * other_fade;
    }
    state[sums + PEAK] = peak;
}

fn split<const COUNT: usize>(mut all: &mut [f32], lengths: [usize; COUNT]) -> [&mut [f32]; COUNT] {
    lengths.map(|length| {
        all.split_off_mut(..length)
            .expect("the scratch has every part")
    })
}
