//! What a step sees while it runs.

use std::ops::Range;
use std::sync::atomic::AtomicBool;

use microtome_compiler::Fault;
use microtome_compiler::ir::Constant;

use crate::buffer::{Plain, view};
use crate::simd::InstructionSet;
use crate::team::Team;

/// The most rows in any batch. More would save nothing, and keep other queues waiting.
pub const MAX_ROWS: usize = 64;

/// One kernel launch of a plan.
pub trait Step: Send + Sync {
    /// Writes the output of every row that has no fault.
    ///
    /// The output and the scratch start with arbitrary bytes, as do the inputs of a faulted row.
    fn run(&self, batch: Batch<'_>);
}

/// A step's share of the arena. Every slice starts on a cache line.
pub struct Batch<'a> {
    pub set: InstructionSet,
    pub team: Team,
    pub rows: usize,
    pub inputs: Inputs<'a>,
    /// Exactly the rows of this batch.
    pub output: &'a mut [u8],
    pub scratch: &'a mut [u8],
    pub faults: &'a mut Faults,
    /// Once it is set, a step may return with its output unfinished.
    pub cancelled: &'a AtomicBool,
}

/// Where a tensor lies in the arena, row after row.
#[derive(Clone, Copy)]
pub struct Region {
    pub offset: usize,
    pub row_bytes: usize,
}

impl Region {
    #[inline(always)]
    pub fn range(self, rows: usize) -> Range<usize> {
        self.offset..self.offset + rows * self.row_bytes
    }
}

/// Something that a step reads.
pub enum Operand {
    Rows(Region),
    Constant(Constant),
}

/// The operands of a step.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    operands: &'a [Operand],
    rows: usize,
    /// The parts of the arena that the step does not write, each with its offset.
    readable: [(usize, &'a [u8]); 3],
}

impl<'a> Inputs<'a> {
    /// Cuts the arena into a step's inputs, output and scratch, which must not overlap.
    #[inline(always)]
    pub fn split(
        arena: &'a mut [u8],
        operands: &'a [Operand],
        rows: usize,
        output: Range<usize>,
        scratch: Range<usize>,
    ) -> (Self, &'a mut [u8], &'a mut [u8]) {
        let output_first = output.end <= scratch.start;
        let (low, high) = if output_first {
            (output, scratch)
        } else {
            (scratch, output)
        };
        let (arena, after) = arena.split_at_mut(high.end);
        let (arena, second) = arena.split_at_mut(high.start);
        let (arena, between) = arena.split_at_mut(low.end);
        let (before, first) = arena.split_at_mut(low.start);

        let readable = [(0, &*before), (low.end, &*between), (high.end, &*after)];
        let inputs = Self {
            operands,
            rows,
            readable,
        };
        if output_first {
            (inputs, first, second)
        } else {
            (inputs, second, first)
        }
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.operands.len()
    }

    #[inline]
    pub fn batch_rows(&self) -> usize {
        self.rows
    }

    /// Every row of an operand, or a constant once.
    #[inline(always)]
    pub fn all<T: Plain>(&self, index: usize) -> &'a [T] {
        self.rows(index, 0, self.rows)
    }

    /// One row of an operand, or a constant.
    #[inline(always)]
    pub fn row<T: Plain>(&self, index: usize, row: usize) -> &'a [T] {
        self.rows(index, row, 1)
    }

    #[inline(always)]
    fn rows<T: Plain>(&self, index: usize, first: usize, count: usize) -> &'a [T] {
        view(match &self.operands[index] {
            Operand::Constant(constant) => constant.bytes(),
            Operand::Rows(Region { row_bytes: 0, .. }) => &self.readable[0].1[..0],
            Operand::Rows(region) => {
                let [before, between, after] = self.readable;
                let (start, part) = match region.offset {
                    offset if offset >= after.0 => after,
                    offset if offset >= between.0 => between,
                    _ => before,
                };
                &part[region.offset - start + first * region.row_bytes..]
                    [..count * region.row_bytes]
            }
        })
    }
}

/// The first thing that went wrong in each row of a batch.
pub struct Faults {
    rows: [Option<Fault>; MAX_ROWS],
    any: bool,
}

impl Faults {
    pub fn new() -> Self {
        Self {
            rows: [None; MAX_ROWS],
            any: false,
        }
    }

    pub fn clear(&mut self) {
        if self.any {
            *self = Self::new();
        }
    }

    pub fn report(&mut self, row: usize, fault: Fault) {
        self.rows[row].get_or_insert(fault);
        self.any = true;
    }

    pub fn get(&self, row: usize) -> Option<Fault> {
        self.rows.get(row).copied().flatten()
    }

    pub fn any(&self) -> bool {
        self.any
    }
}
