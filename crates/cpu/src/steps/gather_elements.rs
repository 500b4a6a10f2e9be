//! A gather in which each line along the axis has indices of its own.

use std::sync::atomic::{AtomicBool, Ordering};

use microtome_compiler::Fault;
use microtome_compiler::ir::Node;
use microtome_convert::ElementType;

use super::Lowered;
use super::movement::entry;
use crate::batch::{Batch, Step};
use crate::buffer::{Plain, view, view_mut};
use crate::lower::{Draft, Lowering, Order};

pub(super) fn lower(lowering: &mut Lowering, node: &Node, axis: usize) -> Lowered {
    let [data, indices] = [0, 1].map(|input| lowering.graph.tensor_type(node.inputs[input]));
    let ([tables, entries, inner], [_, count, columns]) = (data.around(axis), indices.around(axis));
    let step = GatherElements {
        tables,
        entries,
        count,
        columns,
        width: inner / columns * data.element_type.size(),
        wide_indices: indices.element_type == ElementType::I64,
    };
    let draft = Draft::new(step, "gather elements", lowering.read_inputs(node));
    lowering.write(draft, node.output, Order::Standard);
    Lowered::Done
}

/// From `[tables, entries, columns]` to `[tables, count, columns]`, in pieces of `width` bytes.
struct GatherElements {
    tables: usize,
    entries: usize,
    count: usize,
    columns: usize,
    width: usize,
    wide_indices: bool,
}

impl Step for GatherElements {
    fn run(&self, batch: Batch<'_>) {
        match self.wide_indices {
            true => self.run_as::<i64>(batch),
            false => self.run_as::<i32>(batch),
        }
    }
}

impl GatherElements {
    fn run_as<I: Plain + Into<i64>>(&self, batch: Batch<'_>) {
        let (inputs, is_faulty) = (batch.inputs, AtomicBool::new(false));
        let (line_bytes, places) = (self.columns * self.width, self.count * self.columns);
        let cycles = batch.output.len() / 8 + 2 * batch.output.len() / self.width;

        (batch.team).pieces(batch.output, line_bytes, cycles, |range, mut output| {
            let first = range.start / self.width;
            let (table, mut skipped) = (first / places, first % places);
            let (mut row, mut own) = (table / self.tables, table % self.tables);
            while !output.is_empty() {
                let bytes = self.entries * line_bytes;
                let data = &inputs.row::<u8>(0, row)[own * bytes..][..bytes];
                let indices = &inputs.row::<I>(1, row)[own * places..][skipped..places];
                let targets;
                (targets, output) =
                    output.split_at_mut(output.len().min(indices.len() * self.width));

                let in_range = match self.width {
                    4 => self.take::<I, [u8; 4]>(data, indices, targets),
                    8 => self.take::<I, [u8; 8]>(data, indices, targets),
                    width => self.visit(indices, targets.chunks_exact_mut(width), |target, at| {
                        target.copy_from_slice(&data[at * width..][..width]);
                    }),
                };
                if !in_range {
                    is_faulty.store(true, Ordering::Relaxed);
                }
                (own, skipped) = (own + 1, 0);
                if own == self.tables {
                    (row, own) = (row + 1, 0);
                }
            }
        });

        let size = self.entries;
        for row in (0..batch.rows).filter(|_| is_faulty.load(Ordering::Relaxed)) {
            let mut indices = inputs.row::<I>(1, row).iter().map(|&index| index.into());
            if let Some(index) = indices.find(|&index| entry(index, size) >= size) {
                batch
                    .faults
                    .report(row, Fault::IndexOutOfRange { index, size });
            }
        }
    }

    fn take<I: Plain + Into<i64>, T: Plain>(
        &self,
        data: &[u8],
        indices: &[I],
        targets: &mut [u8],
    ) -> bool {
        let (data, targets) = (view::<T>(data), view_mut::<T>(targets).iter_mut());
        if self.columns > 1 {
            return self.visit(indices, targets, |target, at| *target = data[at]);
        }
        for (target, &index) in targets.zip(indices) {
            let Some(&element) = data.get(entry(index.into(), data.len())) else {
                return false;
            };
            *target = element;
        }
        true
    }

    /// Gives `copy` each target with its piece of the table. Returns whether every index was in range.
    #[inline(always)]
    fn visit<I: Plain + Into<i64>, T>(
        &self,
        indices: &[I],
        targets: impl Iterator<Item = T>,
        copy: impl Fn(T, usize),
    ) -> bool {
        let (entries, columns, mut column) = (self.entries, self.columns, 0);
        for (target, &index) in targets.zip(indices) {
            match entry(index.into(), entries) {
                entry if entry < entries => copy(target, entry * columns + column),
                _ => return false,
            }
            column = if column + 1 == columns { 0 } else { column + 1 };
        }
        true
    }
}
