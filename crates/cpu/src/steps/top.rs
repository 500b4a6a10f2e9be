//! The best few floats of each line, by selection.

use std::sync::atomic::Ordering;

use microtome_compiler::ir::Node;
use microtome_convert::ElementType;

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::view_mut;
use crate::lower::{Draft, Lowering};
use crate::simd::dispatch;
use crate::team::{Shared, cut};

/// How many elements are tested against the threshold at once.
const BLOCK: usize = 16;

pub(super) fn lower(lowering: &mut Lowering, node: &Node, axis: usize, largest: bool) -> Lowered {
    let tensor = lowering.graph.tensor_type(node.inputs[0]);
    let (length, count) = (tensor.shape[axis], lowering.shape(node.output)[axis]);
    if tensor.element_type != ElementType::F32 || u32::try_from(length).is_err() {
        return Lowered::Declined;
    }

    let around = lowering.around(node.inputs[0], tensor.around(axis));
    let step = Top {
        length,
        count,
        inner: around.sizes[2],
        largest,
    };
    let copied = if step.inner == 1 { 0 } else { length };
    let bytes = step.room() * size_of::<u64>() + copied * size_of::<f32>();
    let input = lowering.read_as(node.inputs[0], &around.resized(length));
    let draft = Draft::new(step, "top k", vec![input]);
    let draft = draft.with_scratch(lowering.options.team.scratch_bytes(bytes));
    lowering.write_as(draft, node.output, around.resized(count));
    Lowered::Done
}

struct Top {
    length: usize,
    count: usize,
    /// The distance between the elements of a line.
    inner: usize,
    largest: bool,
}

impl Step for Top {
    fn run(&self, batch: Batch<'_>) {
        let Self {
            length,
            count,
            inner,
            ..
        } = *self;
        let (input, output) = (batch.inputs.all::<f32>(0), view_mut::<i64>(batch.output));
        let (set, cancelled, lines) = (batch.set, batch.cancelled, input.len() / length);
        let parts = batch
            .team
            .parts(input.len() + 100 * output.len())
            .min(lines);
        let output = Shared::from(output);

        batch.team.each_with(parts, batch.scratch, |part, scratch| {
            let (keys, copy) = scratch.split_at_mut(self.room() * size_of::<u64>());
            let (keys, copy) = (view_mut::<u64>(keys), view_mut::<f32>(copy));
            for line in cut(lines, 1, parts, part) {
                if cancelled.load(Ordering::Relaxed) {
                    return;
                }
                let (block, column) = (line / inner, line % inner);
                let mut values = &input[block * length * inner + column..];
                if inner > 1 {
                    let strided = values.iter().step_by(inner);
                    copy[..length]
                        .iter_mut()
                        .zip(strided)
                        .for_each(|(to, from)| *to = *from);
                    values = copy;
                }

                dispatch!(set, |_simd| self.select(&values[..length], keys));
                for (rank, key) in keys[..count].iter().enumerate() {
                    let at = (block * count + rank) * inner + column;
                    // SAFETY: each line belongs to one part, and has its own elements of the output.
                    let target = unsafe { output.part(at..at + 1) };
                    target[0] = (key & u64::from(u32::MAX)).cast_signed();
                }
            }
        });
    }
}

impl Top {
    /// How many candidates are kept before the worse ones are dropped, with a block to spare.
    fn room(&self) -> usize {
        (2 * self.count + BLOCK).min(self.length) + BLOCK
    }

    /// A number that is less for a better value, and below `u32::MAX`.
    #[inline(always)]
    fn rank(&self, value: f32) -> u32 {
        // Adding zero makes the two zeros equal.
        let bits = if value.is_nan() {
            f32::INFINITY
        } else {
            value + 0.0
        }
        .to_bits();
        let ascending = bits ^ ((bits.cast_signed() >> 31).cast_unsigned() | 1 << 31);
        ascending ^ if self.largest { u32::MAX } else { 0 }
    }

    /// Leaves the best of `values` at the start of `keys`, in order, each as its rank above its position.
    #[inline(always)]
    fn select(&self, values: &[f32], keys: &mut [u64]) {
        let (mut kept, mut threshold) = (0, u32::MAX);
        for (first, block) in (0_u64..).step_by(BLOCK).zip(values.chunks(BLOCK)) {
            let mut ranks = [u32::MAX; BLOCK];
            match block.first_chunk::<BLOCK>() {
                Some(whole) => self.rank_all(whole, &mut ranks),
                None => self.rank_all(block, &mut ranks),
            }
            if !ranks
                .iter()
                .fold(false, |any, &rank| any | (rank < threshold))
            {
                continue;
            }

            if kept + BLOCK > keys.len() {
                let (_, last, _) = keys[..kept].select_nth_unstable(self.count - 1);
                (kept, threshold) = (self.count, (*last >> 32) as u32);
            }
            for (position, rank) in (first..).zip(ranks) {
                keys[kept] = u64::from(rank) << 32 | position;
                kept += usize::from(rank < threshold);
            }
        }
        keys[..kept].select_nth_unstable(self.count - 1);
        keys[..self.count].sort_unstable();
    }

    #[inline(always)]
    fn rank_all(&self, values: &[f32], ranks: &mut [u32; BLOCK]) {
        for (rank, &value) in ranks.iter_mut().zip(values) {
            *rank = self.rank(value);
        }
    }
}
