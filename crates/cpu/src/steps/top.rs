//! The positions of the best few elements of each line.

use std::marker::PhantomData;
use std::sync::atomic::Ordering;

use microtome_compiler::ir::Node;
use microtome_convert::ElementType;

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::view_mut;
use crate::kernels::top::{Ranked, room, select};
use crate::lower::{Draft, Lowering};
use crate::simd::dispatch;
use crate::team::{Shared, cut};

pub(super) fn lower(lowering: &mut Lowering, node: &Node, axis: usize, largest: bool) -> Lowered {
    match lowering.element_type(node.inputs[0]) {
        _ if u32::try_from(lowering.shape(node.inputs[0])[axis]).is_err() => {
            return Lowered::Declined;
        }
        ElementType::F32 => add::<f32>(lowering, node, axis, largest),
        ElementType::F64 => add::<f64>(lowering, node, axis, largest),
        ElementType::I32 => add::<i32>(lowering, node, axis, largest),
        _ => add::<i64>(lowering, node, axis, largest),
    }
    Lowered::Done
}

fn add<T: Ranked + 'static>(lowering: &mut Lowering, node: &Node, axis: usize, largest: bool) {
    let sizes = lowering.graph.tensor_type(node.inputs[0]).around(axis);
    let around = lowering.around(node.inputs[0], sizes);
    let ([_, length, inner], count) = (around.sizes, lowering.shape(node.output)[axis]);
    let step = Top::<T> {
        length,
        count,
        inner,
        largest,
        elements: PhantomData,
    };
    let copied = if inner == 1 { 0 } else { length };
    let bytes = step.key_bytes() + copied * size_of::<T>();
    let input = lowering.read_as(node.inputs[0], &around.resized(length));
    let draft = Draft::new(step, "top k", vec![input]);
    let draft = draft.with_scratch(lowering.options.team.scratch_bytes(bytes));
    lowering.write_as(draft, node.output, around.resized(count));
}

struct Top<T> {
    length: usize,
    count: usize,
    /// The distance between the elements of a line.
    inner: usize,
    largest: bool,
    elements: PhantomData<T>,
}

impl<T: Ranked> Top<T> {
    fn key_bytes(&self) -> usize {
        room(self.length, self.count) * size_of::<T::Key>()
    }
}

impl<T: Ranked> Step for Top<T> {
    fn run(&self, batch: Batch<'_>) {
        let Self {
            length,
            count,
            inner,
            ..
        } = *self;
        let (input, output) = (batch.inputs.all::<T>(0), view_mut::<i64>(batch.output));
        let (set, cancelled, lines) = (batch.set, batch.cancelled, input.len() / length);
        let parts = batch.team.parts(input.len() + 40 * output.len()).min(lines);
        let output = Shared::from(output);

        batch.team.each_with(parts, batch.scratch, |part, scratch| {
            let (keys, copy) = scratch.split_at_mut(self.key_bytes());
            let (keys, copy) = (view_mut::<T::Key>(keys), view_mut::<T>(copy));
            dispatch!(set, |_simd| for line in cut(lines, 1, parts, part) {
                if cancelled.load(Ordering::Relaxed) {
                    return;
                }
                let (block, column) = if inner == 1 {
                    (line, 0)
                } else {
                    (line / inner, line % inner)
                };
                let mut values = &input[block * length * inner + column..];
                if inner > 1 {
                    for (position, value) in copy[..length].iter_mut().enumerate() {
                        *value = values[position * inner];
                    }
                    values = copy;
                }

                select(&values[..length], count, self.largest, keys);
                for (rank, &key) in keys[..count].iter().enumerate() {
                    let at = (block * count + rank) * inner + column;
                    // SAFETY: each line belongs to one part, and has its own elements of the output.
                    let target = unsafe { output.part(at..at + 1) };
                    target[0] = T::parts(key).1;
                }
            });
        });
    }
}
