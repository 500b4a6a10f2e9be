//! Attention. It reads its heads where the projections left them, and writes them joined.

use std::ops::Range;

use microtome_compiler::ir::{self, Node, Op, ScoreEdit};

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::view_mut;
use crate::kernels::attention::{
    Appended, Attention, BLOCK_KEYS, BLOCK_LINES, Group, MAX_LINES, merge,
};
use crate::kernels::gemm::WORDS_PER_CYCLE;
use crate::kernels::stack::Stack;
use crate::lower::{Draft, Lowering};
use crate::simd::block::dispatch_blocks;
use crate::team::{Shared, Team, cut};

/// A group with no more lines, as when a decoder takes one step, is shared out by its keys instead.
const MAX_DECODING_LINES: usize = 16;
const MIN_SEGMENT_KEYS: usize = 2 * BLOCK_KEYS;
const MAX_SEGMENTS: usize = 16;

/// Fetching and staging a key takes about as long as using it for this many lines.
const FETCH_LINES: usize = 4;

/// Whether `join` makes keys or values that only an attention reads. That then reads the two parts
/// where they lie, and the join needs no step.
pub(super) fn reads_apart(lowering: &Lowering, join: &Node) -> bool {
    let shape = lowering.shape(join.output);
    let is_along_keys = match join.op {
        Op::Concat { axis } => axis + 2 == shape.len() && join.inputs.len() == 2,
        Op::Append => true,
        _ => false,
    };
    is_along_keys
        && lowering
            .follower(join.output)
            .is_some_and(|(reader, read)| {
                matches!(reader.op, Op::Attention(_))
                    && reader.inputs[1..3].contains(&read)
                    && lowering.shape(read) == shape
            })
}

pub(super) fn lower(lowering: &mut Lowering, node: &Node, op: &ir::Attention) -> Lowered {
    let shape = lowering.shape(node.output);
    let last_axes = |shape: &[usize]| *shape.last_chunk().expect("it has three axes");
    let [heads, queries, width] = last_axes(shape);
    let [groups, keys, depth] = last_axes(lowering.shape(node.inputs[1]));

    let leading = &shape[..shape.len() - 2];
    let mut shapes = Vec::from_iter(
        node.inputs[..3]
            .iter()
            .map(|&it| lowering.shape(it).to_vec()),
    );
    shapes.extend(op.edits.iter().filter_map(|edit| match edit {
        ScoreEdit::Cap(_) => None,
        ScoreEdit::Window { .. } => Some([leading, &[1, 1]].concat()),
        _ => Some([leading, &[queries, keys]].concat()),
    }));
    let mut operands = Vec::from_iter(node.inputs.iter().copied().zip(shapes));
    let appended = [1, 2].map(|input| {
        let join = lowering
            .writer(node.inputs[input])
            .filter(|join| reads_apart(lowering, join))?;
        lowering.fuse(join);
        let parts = [0, 1].map(|part| {
            (
                join.inputs[part],
                lowering.shape(join.inputs[part]).to_vec(),
            )
        });
        let appended = Appended {
            input: operands.len(),
            lengths: parts.each_ref().map(|(_, shape)| last_axes(shape)[1]),
            starts: (join.inputs.len() > 2).then_some(operands.len() + 1),
        };
        let [past, new] = parts;
        operands[input] = past;
        operands.push(new);
        let for_each_group = [&leading[..leading.len() - 1], &[groups, 1, 1]].concat();
        operands.extend(join.inputs.get(2).map(|&starts| (starts, for_each_group)));
        Some(appended)
    });
    let read = |(input, shape): &(_, Vec<_>)| lowering.read_stack(*input, shape);
    let (inputs, stacks) = operands.iter().map(read).unzip();

    #[allow(clippy::cast_possible_truncation, reason = "the scores are `f32`")]
    let attention = Attention {
        group_size: heads / groups,
        queries,
        keys,
        depth,
        width,
        scale: op.scale as f32,
        guard: op.guard,
        appended,
        stacks,
        edits: op.edits().collect(),
    };
    let (layout, target) = lowering.target_stack(node.output);
    let step = Attend {
        groups: leading.iter().product::<usize>() / attention.group_size,
        // Merging segments rounds, so their number must not depend on the threads.
        segments: match attention.lines() {
            ..=MAX_DECODING_LINES => (keys / MIN_SEGMENT_KEYS).clamp(1, MAX_SEGMENTS),
            _ => 1,
        },
        attention,
        target,
    };
    let own = step.attention.scratch_length() + step.states_length();
    let scratch_bytes = lowering.options.team.scratch_bytes(own * size_of::<f32>())
        + step.segment_bytes(lowering.max_rows);
    let draft = Draft::new(step, "attention", inputs).with_scratch(scratch_bytes);
    lowering.write_as(draft, node.output, layout);
    Lowered::Done
}

struct Attend {
    attention: Attention,
    /// In one row of the batch.
    groups: usize,
    /// Into how many pieces the keys are cut.
    segments: usize,
    target: Stack,
}

impl Attend {
    /// The floats in the states of one part's lines.
    fn states_length(&self) -> usize {
        self.attention.lines().min(MAX_LINES) * self.attention.state_length()
    }

    /// The states that wait to be merged.
    fn segment_bytes(&self, rows: usize) -> usize {
        match self.segments {
            1 => 0,
            count => rows * self.groups * count * self.states_length() * size_of::<f32>(),
        }
    }

    /// # Safety
    /// Nothing else may use the elements of these lines in `output`, which starts with their row.
    unsafe fn write(
        &self,
        group: &Group,
        lines: Range<usize>,
        states: &[f32],
        output: Shared<f32>,
    ) {
        let attention = &self.attention;
        dispatch_blocks!(group.set, |_simd| for run in group.runs(lines.clone()) {
            let start = self.target.start(run.head);
            let states = states
                .chunks_exact(attention.state_length())
                .skip(run.place);
            for (query, state) in run.queries.zip(states) {
                let first = start + query * self.target.down;
                // SAFETY: the caller's promise.
                group.finish(state, unsafe {
                    output.part(first..first + attention.width)
                });
            }
        });
    }
}

impl Step for Attend {
    fn run(&self, batch: Batch<'_>) {
        let Batch {
            set,
            inputs,
            cancelled,
            ..
        } = batch;
        let Self {
            ref attention,
            segments,
            ..
        } = *self;
        let output = Shared::from(view_mut::<f32>(batch.output));
        let (groups, lines) = (batch.rows * self.groups, attention.lines());
        let (waiting, scratch) = batch.scratch.split_at_mut(self.segment_bytes(batch.rows));
        let (waiting, states_length) = (view_mut::<f32>(waiting), self.states_length());

        let with_group = |index: usize, work: &mut dyn FnMut(&Group, Shared<f32>)| {
            let row = index / self.groups;
            let group = Group {
                attention,
                set,
                inputs: &|input| inputs.row(input, row),
                index: index % self.groups,
                cancelled,
            };
            // SAFETY: only `write` uses it, which asks for the same promise.
            work(&group, unsafe {
                output.tail(output.len() / batch.rows * row)
            });
        };

        let words = (groups * (lines + FETCH_LINES) * (attention.depth + attention.width))
            .saturating_mul(attention.keys);
        let parts = batch.team.parts(words / WORDS_PER_CYCLE);
        let team = if parts == 1 { Team::ALONE } else { batch.team };
        // Parts that share a group each stage its keys, so there are only as many as threads need.
        let blocks = lines.div_ceil(BLOCK_LINES);
        let down = (parts.div_ceil(2 * groups)).clamp(lines.div_ceil(MAX_LINES), blocks);

        let shared = Shared::from(&mut *waiting);
        team.each_with(groups * down * segments, scratch, |part, scratch| {
            let (states, scratch) = view_mut::<f32>(scratch).split_at_mut(states_length);
            // Under a causal mask the last queries have the most work, so they start first.
            let own_lines = cut(lines, BLOCK_LINES, down, down - 1 - part % down);
            let keys = cut(attention.keys, BLOCK_KEYS, segments, part % segments);
            with_group(part / down / segments, &mut |group, output| {
                let ranges = (own_lines.clone(), keys.clone());
                if segments == 1 {
                    group.attend(ranges, states, scratch);
                    // SAFETY: each part has its own lines.
                    unsafe { self.write(group, own_lines.clone(), states, output) };
                } else {
                    // SAFETY: each part has its own states.
                    let states =
                        unsafe { shared.part(part * states_length..(part + 1) * states_length) };
                    group.attend(ranges, states, scratch);
                }
            });
        });

        for (index, all) in waiting.chunks_mut(segments * states_length).enumerate() {
            let (states, others) = all.split_at_mut(states_length);
            let length = attention.state_length();
            dispatch_blocks!(
                set,
                |_simd| for (line, other) in others.chunks(length).enumerate() {
                    merge(&mut states[line % lines * length..][..length], other);
                }
            );
            // SAFETY: no other thread is left.
            with_group(index, &mut |group, output| unsafe {
                self.write(group, 0..lines, states, output)
            });
        }
    }
}
