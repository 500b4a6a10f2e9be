//! Writes updates to some rows of a copy of a matrix.

use microtome_compiler::Fault;
use microtome_compiler::ir::{Binary, Node};
use microtome_convert::ElementType;

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::{view, view_mut};
use crate::lower::{Draft, Lowering, Order};

pub(super) fn lower(lowering: &mut Lowering, node: &Node, combine: Option<Binary>) -> Lowered {
    let tensor = lowering.graph.tensor_type(node.output);
    let update: Update = match (combine, tensor.element_type) {
        (None, _) => <[u8]>::copy_from_slice,
        (Some(Binary::Add), ElementType::F32) => add,
        _ => return Lowered::Declined,
    };
    let step = Scatter {
        entries: tensor.shape[0],
        entry_bytes: tensor.bytes() / tensor.shape[0],
        update,
    };
    let draft = Draft::new(step, "scatter", lowering.read_inputs(node));
    lowering.write(draft, node.output, Order::Standard);
    Lowered::Done
}

/// Changes an entry, given its update.
type Update = fn(&mut [u8], &[u8]);

fn add(entry: &mut [u8], update: &[u8]) {
    for (sum, term) in view_mut::<f32>(entry).iter_mut().zip(view::<f32>(update)) {
        *sum += term;
    }
}

struct Scatter {
    entries: usize,
    entry_bytes: usize,
    update: Update,
}

impl Step for Scatter {
    fn run(&self, batch: Batch<'_>) {
        let (inputs, size, bytes) = (batch.inputs, self.entries, self.entry_bytes);
        for (row, output) in batch.output.chunks_mut(size * bytes).enumerate() {
            let (positions, updates) = (inputs.row::<i64>(1, row), inputs.row::<u8>(2, row));
            let entry = |position: i64| usize::try_from(position).unwrap_or(usize::MAX);
            if let Some(&index) = positions.iter().find(|&&position| entry(position) >= size) {
                batch
                    .faults
                    .report(row, Fault::IndexOutOfRange { index, size });
                continue;
            }

            // Each part looks through all the positions for its own, so that updates keep their order.
            // That pays only while the positions are few beside the bytes.
            let cycles = ((output.len() + updates.len()) / 8).saturating_sub(16 * positions.len());
            batch.team.pieces(output, bytes, cycles, |range, output| {
                output.copy_from_slice(&inputs.row(0, row)[range.clone()]);
                for (&position, update) in positions.iter().zip(updates.chunks(bytes)) {
                    let start = entry(position) * bytes;
                    if range.contains(&start) {
                        (self.update)(&mut output[start - range.start..][..bytes], update);
                    }
                }
            });
        }
    }
}
