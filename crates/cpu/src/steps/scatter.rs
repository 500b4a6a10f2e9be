//! Writes updates to some rows of a copy of a matrix.

use std::marker::PhantomData;

use microtome_compiler::Fault;
use microtome_compiler::ir::{Binary, Node};
use microtome_convert::ElementType::{F32, I32, I64};

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::{Plain, view_mut};
use crate::lower::{Draft, Lowering, Order};
use crate::simd::block::{greatest, least};

pub(super) fn lower(lowering: &mut Lowering, node: &Node, combine: Option<Binary>) -> Lowered {
    let element_type = lowering.element_type(node.output);
    match (combine, element_type) {
        (None, _) => match element_type.size() {
            8 => add(lowering, node, |_, new: u64| new),
            4 => add(lowering, node, |_, new: u32| new),
            _ => add(lowering, node, |_, new: u8| new),
        },
        (Some(Binary::Add), F32) => add(lowering, node, |old: f32, new| old + new),
        (Some(Binary::Mul), F32) => add(lowering, node, |old: f32, new| old * new),
        (Some(Binary::Min), F32) => add(lowering, node, least),
        (Some(Binary::Max), F32) => add(lowering, node, greatest),
        (Some(Binary::Add), I32) => add(lowering, node, i32::wrapping_add),
        (Some(Binary::Add), I64) => add(lowering, node, i64::wrapping_add),
        _ => return Lowered::Declined,
    }
    Lowered::Done
}

fn add<T: Plain + Send + Sync + 'static>(
    lowering: &mut Lowering,
    node: &Node,
    combine: impl Fn(T, T) -> T + Send + Sync + 'static,
) {
    let tensor = lowering.graph.tensor_type(node.output);
    let step = Scatter {
        entries: tensor.shape[0],
        width: tensor.bytes() / tensor.shape[0] / size_of::<T>(),
        combine,
        elements: PhantomData,
    };
    let draft = Draft::new(step, "scatter", lowering.read_inputs(node));
    lowering.write(draft, node.output, Order::Standard);
}

struct Scatter<T, F> {
    entries: usize,
    /// Elements in an entry.
    width: usize,
    /// From the old element and the new.
    combine: F,
    elements: PhantomData<T>,
}

impl<T: Plain + Send + Sync, F: Fn(T, T) -> T + Send + Sync> Step for Scatter<T, F> {
    fn run(&self, batch: Batch<'_>) {
        let (inputs, size, width) = (batch.inputs, self.entries, self.width);
        let outputs = view_mut::<T>(batch.output).chunks_mut(size * width);
        for (row, output) in outputs.enumerate() {
            let (positions, updates) = (inputs.row::<i64>(1, row), inputs.row::<T>(2, row));
            let entry = |position: i64| usize::try_from(position).unwrap_or(usize::MAX);
            if let Some(&index) = positions.iter().find(|&&position| entry(position) >= size) {
                batch
                    .faults
                    .report(row, Fault::IndexOutOfRange { index, size });
                continue;
            }

            // Each part looks through all the positions for its own, so that updates keep their order.
            // That pays only while the positions are few beside the bytes.
            let bytes = size_of_val(output) + size_of_val(updates);
            let cycles = (bytes / 8).saturating_sub(16 * positions.len());
            batch.team.pieces(output, width, cycles, |range, output| {
                output.copy_from_slice(&inputs.row(0, row)[range.clone()]);
                let starts =
                    (positions.iter()).map(|&it| (entry(it) * width).wrapping_sub(range.start));
                if width == 1 {
                    for (start, &new) in starts.zip(updates) {
                        if let Some(old) = output.get_mut(start) {
                            *old = (self.combine)(*old, new);
                        }
                    }
                    return;
                }
                for (start, update) in starts.zip(updates.chunks_exact(width)) {
                    let own = output.get_mut(start..).unwrap_or_default();
                    for (old, &new) in own.iter_mut().zip(update) {
                        *old = (self.combine)(*old, new);
                    }
                }
            });
        }
    }
}
