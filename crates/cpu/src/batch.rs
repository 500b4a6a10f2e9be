//! What a step sees while it runs.

use std::ops::Range;
use std::sync::atomic::AtomicBool;

use microtome_compiler::Fault;
use microtome_compiler::ir::Constant;
use microtome_engine::backend::Outcome;

use crate::buffer::{Plain, view};
use crate::simd::InstructionSet;
use crate::team::Team;

/// The most rows in a batch, though a row may have many tokens. More would save nothing, and keep other queues waiting.
pub const MAX_ROWS: usize = 64;

/// One kernel launch of a plan.
pub trait Step: Send + Sync {
    /// Writes the output of every row that has no fault.
    ///
    /// The output and the scratch start with arbitrary bytes, as do the inputs of a faulted row.
    fn run(&self, batch: Batch<'_>);
}

/// A step's share of the arena. The scratch starts on a cache line.
pub struct Batch<'a> {
    pub set: InstructionSet,
    pub team: Team,
    pub rows: usize,
    pub inputs: Inputs<'a>,
    /// Exactly the rows of this batch.
    pub output: &'a mut [u8],
    pub scratch: &'a mut [u8],
    pub faults: &'a mut dyn FaultSink,
    /// Once it is set, a step may return with its output unfinished.
    pub cancelled: &'a AtomicBool,
}

/// Where a tensor lies, row after row.
#[derive(Clone, Copy)]
pub struct Region {
    pub place: Place,
    pub row_bytes: usize,
}

#[derive(Clone, Copy)]
pub enum Place {
    /// At this offset in the arena, times [`Frame::spacing`].
    Arena(usize),
    /// Wherever a segment has this input, or an output, counting on from the inputs.
    Port(usize),
}

/// What differs from one run of a plan to the next.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub rows: usize,
    /// A whole graph is laid out for its most rows, and this is 1. A segment is laid out for one row
    /// and spreads out with their number, so that a short text needs little memory.
    pub spacing: usize,
    pub ports: &'a dyn Ports,
}

/// Finds the inputs and outputs of a segment, given the size of one row.
pub trait Ports: Sync {
    fn read(&self, port: usize, row_bytes: usize) -> &[u8];

    /// # Safety
    /// The port must not be read, or written elsewhere, while the result lives.
    #[allow(clippy::mut_from_ref)]
    unsafe fn write(&self, port: usize, row_bytes: usize) -> &mut [u8];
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
    frame: Frame<'a>,
    /// The parts of the arena that the step does not write, each with its offset.
    readable: [(usize, &'a [u8]); 3],
}

impl<'a> Inputs<'a> {
    /// Cuts the arena into a step's inputs, output and scratch, which must not overlap.
    #[inline(always)]
    pub fn split(
        arena: &'a mut [u8],
        operands: &'a [Operand],
        frame: Frame<'a>,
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
            frame,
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
        self.frame.rows
    }

    /// Every row of an operand, or a constant once.
    #[inline(always)]
    pub fn all<T: Plain>(&self, index: usize) -> &'a [T] {
        self.rows(index, 0, self.frame.rows)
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
            &Operand::Rows(Region { place, row_bytes }) => {
                let bytes = match place {
                    Place::Arena(offset) => self.arena_from(offset * self.frame.spacing),
                    Place::Port(port) => self.frame.ports.read(port, row_bytes),
                };
                &bytes[first * row_bytes..][..count * row_bytes]
            }
        })
    }

    #[inline(always)]
    fn arena_from(&self, offset: usize) -> &'a [u8] {
        let [before, between, after] = self.readable;
        let (start, part) = match offset {
            offset if offset >= after.0 => after,
            offset if offset >= between.0 => between,
            _ => before,
        };
        &part[offset - start..]
    }
}

/// Where a step says what went wrong in its rows.
pub trait FaultSink {
    /// Only the first fault of a row counts.
    fn report(&mut self, row: usize, fault: Fault);

    fn get(&self, row: usize) -> Option<Fault>;

    fn any(&self) -> bool;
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

    /// How a batch that ran to its end has ended.
    pub fn outcome(&self) -> Outcome {
        match self.any {
            true => Outcome::RowsFaulted,
            false => Outcome::Done,
        }
    }
}

impl FaultSink for Faults {
    fn report(&mut self, row: usize, fault: Fault) {
        self.rows[row].get_or_insert(fault);
        self.any = true;
    }

    fn get(&self, row: usize) -> Option<Fault> {
        self.rows.get(row).copied().flatten()
    }

    fn any(&self) -> bool {
        self.any
    }
}
