//! Operations that move elements without looking at them. They keep the layout of their input.

use std::sync::atomic::{AtomicBool, Ordering};

use microtome_compiler::Fault;
use microtome_compiler::ir::{Node, View};
use microtome_convert::ElementType;

use super::Lowered;
use crate::batch::{Batch, Inputs, Step};
use crate::buffer::{LINE, Plain, view, view_mut};
use crate::kernels::copy::{FETCH_CYCLES, StridedCopy};
use crate::lower::{Around, Draft, Layout, Lowering, Order, Placement};
use crate::team::Shared;

/// Adds no step: whoever reads the result goes to the input's bytes.
pub(super) fn copy(lowering: &mut Lowering, node: &Node, view: &View) -> Lowered {
    if lowering.elements(node.output) == 0 {
        return Lowered::Declined;
    }
    let Placement { source, layout } = lowering.view(node.inputs[0], &Layout::of(view));
    lowering.place(node.output, source, layout);
    Lowered::Done
}

pub(super) fn concat(lowering: &mut Lowering, node: &Node, axis: usize) -> Lowered {
    let graph = lowering.graph;
    let sizes @ [_, length, _] = graph.tensor_type(node.output).around(axis);
    let around = (node.inputs.iter())
        .find_map(|&input| {
            let layout = lowering.transposed_layout(input)?;
            layout.around(graph.tensor_type(input).around(axis))
        })
        .unwrap_or_else(|| Around::dense(sizes));

    let (row, mut first) = (lowering.elements(node.output), 0);
    let piece = |&input| {
        let tensor = graph.tensor_type(input);
        let target = around.part(length, first, (tensor.shape[axis], 1));
        first += tensor.shape[axis];
        let from = lowering.placement_near(input, &target.packed());
        lowering.strided_copy(from, tensor, &target, row)
    };
    let (inputs, copies) = node.inputs.iter().map(piece).unzip();
    let draft = Draft::new(Copies(copies), "concat", inputs);
    lowering.write_as(draft, node.output, around.resized(length));
    Lowered::Done
}

/// Copies each operand to its own elements of the output.
pub struct Copies(pub Vec<StridedCopy>);

impl Step for Copies {
    fn run(&self, batch: Batch<'_>) {
        let (set, rows, inputs) = (batch.set, batch.rows, &batch.inputs);
        let cycles: usize = self.0.iter().map(|copy| copy.cycles).sum();
        let parts = batch.team.parts(rows * cycles);
        if parts == 1 {
            for (index, copy) in self.0.iter().enumerate() {
                copy.run_whole(set, inputs.all(index), batch.output, rows);
            }
            return;
        }

        let output = Shared::from(batch.output);
        batch.team.each(parts, |part| {
            for (index, copy) in self.0.iter().enumerate() {
                // SAFETY: no two copies, and no two parts of one, write the same element.
                unsafe { copy.run(set, (inputs.all(index), &output), rows, (part, parts)) };
            }
        });
    }
}

pub(super) fn gather(lowering: &mut Lowering, node: &Node, axis: usize) -> Lowered {
    let (data, indices) = (node.inputs[0], node.inputs[1]);
    let tensor = lowering.graph.tensor_type(data);
    let around = lowering.around(data, tensor.around(axis));
    let [tables, entries, inner] = around.sizes;
    let step = Gather {
        tables,
        entries,
        count: lowering.elements(indices),
        entry_bytes: inner * tensor.element_type.size(),
        wide_indices: lowering.element_type(indices) == ElementType::I64,
    };

    let inputs = vec![
        lowering.read_as(data, &around.resized(entries)),
        lowering.read(indices, Order::Standard),
    ];
    let layout = around.resized(step.count);
    lowering.write_as(Draft::new(step, "gather", inputs), node.output, layout);
    Lowered::Done
}

/// Takes `count` entries from each of a row's tables.
struct Gather {
    tables: usize,
    entries: usize,
    count: usize,
    entry_bytes: usize,
    wide_indices: bool,
}

impl Step for Gather {
    fn run(&self, batch: Batch<'_>) {
        match self.wide_indices {
            true => self.run_as::<i64>(batch),
            false => self.run_as::<i32>(batch),
        }
    }
}

impl Gather {
    fn run_as<I: Plain + Into<i64>>(&self, batch: Batch<'_>) {
        let (inputs, is_faulty) = (&batch.inputs, AtomicBool::new(false));
        let cycles = batch.output.len() / LINE * 2 * FETCH_CYCLES
            + 2 * batch.rows * self.tables * self.count;
        (batch.team).pieces(batch.output, self.entry_bytes, cycles, |range, output| {
            if !self.piece::<I>(inputs, range.start / self.entry_bytes, output) {
                is_faulty.store(true, Ordering::Relaxed);
            }
        });

        for row in (0..batch.rows).filter(|_| is_faulty.load(Ordering::Relaxed)) {
            let mut indices = inputs.row::<I>(1, row).iter().map(|&index| index.into());
            if let Some(index) = indices.find(|&index| self.entry(index) >= self.entries) {
                let size = self.entries;
                batch
                    .faults
                    .report(row, Fault::IndexOutOfRange { index, size });
            }
        }
    }

    /// Writes the output from entry `first` on, and returns whether every index was in range.
    fn piece<I: Plain + Into<i64>>(
        &self,
        inputs: &Inputs,
        first: usize,
        mut output: &mut [u8],
    ) -> bool {
        let (table, mut skipped) = (first / self.count, first % self.count);
        let (mut row, mut table) = (table / self.tables, table % self.tables);
        let (bytes, mut in_range) = (self.entry_bytes, true);

        while !output.is_empty() {
            let data =
                &inputs.row::<u8>(0, row)[table * self.entries * bytes..][..self.entries * bytes];
            let indices = &inputs.row::<I>(1, row)[std::mem::take(&mut skipped)..];
            let targets;
            (targets, output) = output.split_at_mut(output.len().min(indices.len() * bytes));

            in_range &= match bytes {
                1 => self.take::<I, [u8; 1]>(data, indices, targets),
                4 => self.take::<I, [u8; 4]>(data, indices, targets),
                8 => self.take::<I, [u8; 8]>(data, indices, targets),
                _ => self.take_runs(data, indices, targets),
            };
            (row, table) = if table + 1 == self.tables {
                (row + 1, 0)
            } else {
                (row, table + 1)
            };
        }
        in_range
    }

    fn take<I: Plain + Into<i64>, T: Plain>(
        &self,
        data: &[u8],
        indices: &[I],
        targets: &mut [u8],
    ) -> bool {
        let (data, mut in_range) = (view::<T>(data), true);
        for (target, &index) in view_mut::<T>(targets).iter_mut().zip(indices) {
            match data.get(self.entry(index.into())) {
                Some(&entry) => *target = entry,
                None => in_range = false,
            }
        }
        in_range
    }

    fn take_runs<I: Plain + Into<i64>>(
        &self,
        data: &[u8],
        indices: &[I],
        targets: &mut [u8],
    ) -> bool {
        let (bytes, mut in_range) = (self.entry_bytes, true);
        for (target, &index) in targets.chunks_mut(bytes).zip(indices) {
            match self.entry(index.into()) {
                entry if entry < self.entries => {
                    target.copy_from_slice(&data[entry * bytes..][..bytes]);
                }
                _ => in_range = false,
            }
        }
        in_range
    }

    #[inline(always)]
    fn entry(&self, index: i64) -> usize {
        entry(index, self.entries)
    }
}

/// The one of `entries` that `index` names, which is past the last if the index is out of range.
#[inline(always)]
pub(super) fn entry(index: i64, entries: usize) -> usize {
    let origin = if index < 0 { entries } else { 0 };
    origin.wrapping_add_signed(isize::try_from(index).unwrap_or(isize::MAX))
}
