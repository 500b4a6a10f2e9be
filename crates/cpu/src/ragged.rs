//! Runs rows of different lengths as one batch, with no padding.
//!
//! Each tensor between segments holds the rows of all the members, one after another. So their tokens
//! lie side by side and share each product, and only the segments that see a sequence take turns.

use std::ops::{Deref, Range};
use std::sync::atomic::AtomicBool;

use microtome_compiler::Fault;
use microtome_compiler::segment::{Segment, Tensor};
use microtome_engine::backend::Outcome;

use crate::batch::{FaultSink, Faults, Frame, Ports};
use crate::plan::CpuPlan;
use crate::segmented::SegmentedPlan;
use crate::team::{Shared, cut};

/// The rows of one plan in a batch. All the members' plans are of one family.
pub struct Member<P> {
    pub plan: P,
    pub rows: usize,
    /// How many rows the arena is laid out for.
    pub room: usize,
}

/// An input that lies outside the arena.
#[derive(Clone, Copy)]
pub struct Lent(pub *const [u8]);

// SAFETY: whoever lent the bytes has promised that they are there, and unchanged, while a batch runs.
unsafe impl Send for Lent {}
// SAFETY: the same.
unsafe impl Sync for Lent {}

pub struct Ragged<'a, P> {
    pub members: &'a [Member<P>],
    /// For each member, an entry for each input. It may end after the last that is lent.
    pub lent: &'a [Option<Lent>],
}

impl<P: Deref<Target = SegmentedPlan> + Sync> Ragged<'_, P> {
    fn slot_start(&self, slot: usize) -> usize {
        let start = |member: &Member<P>| member.room * member.plan.slot_starts[slot];
        self.members.iter().map(start).sum()
    }

    /// Where the rows of one member lie in the arena.
    pub fn range(&self, tensor: Tensor, member: usize) -> Range<usize> {
        assert!(!tensor.is_lent(), "a lent input has no room in the lane");
        let bytes = |member: &Member<P>| member.room * member.plan.bytes(tensor);
        let earlier: usize = self.members[..member].iter().map(bytes).sum();
        let start = self.slot_start(tensor.slot) + earlier;
        start..start + bytes(&self.members[member])
    }

    /// Calls `after` with the position and the output of each launch, once for each run of its segment.
    pub fn run(
        &self,
        arena: &mut [u8],
        faults: &mut Faults,
        cancelled: &AtomicBool,
        mut after: impl FnMut(usize, &[u8]),
    ) -> Outcome {
        faults.clear();
        let first = &*self.members[0].plan;
        let (slots, work) = arena.split_at_mut(self.slot_start(first.slot_starts.len() - 1));
        let mut run = Run {
            batch: self,
            slots: Shared::from(slots),
            work,
            faults,
            cancelled,
        };

        let mut first_layer = 0;
        for segment in first.family.partition.segments() {
            let mut after = |layer: usize, output: &[u8]| after(first_layer + layer, output);
            let (body, tokens) = first.body(segment.body);
            let is_done = match tokens {
                Some(_) => run.tokens(segment, body, &mut after),
                None => (0..self.members.len()).all(|it| run.sequences(segment, it, &mut after)),
            };
            if !is_done {
                return Outcome::Cancelled;
            }
            first_layer += body.launches.len();
        }
        faults.outcome()
    }

    /// The row of the batch that a token of a segment belongs to.
    fn row_of_token(&self, segment: &Segment, mut token: usize) -> usize {
        let mut first_row = 0;
        for member in self.members {
            let count = member.plan.body(segment.body).1.unwrap_or(1);
            match token.checked_sub(member.rows * count) {
                Some(later) => (token, first_row) = (later, first_row + member.rows),
                None => return first_row + token / count,
            }
        }
        unreachable!("every token has a row")
    }

    fn lent(&self, member: usize, input: usize) -> &[u8] {
        let inputs = self.members[member].plan.family.partition.inputs().len();
        let entry = self.lent.get(member * inputs + input).copied().flatten();
        // SAFETY: `Lane::lend` has the promise that they last until the batch has run.
        unsafe { &*entry.expect("an input that a plan borrows has been lent").0 }
    }
}

struct Run<'a, P> {
    batch: &'a Ragged<'a, P>,
    slots: Shared<'a, u8>,
    work: &'a mut [u8],
    faults: &'a mut Faults,
    cancelled: &'a AtomicBool,
}

type After<'a> = &'a mut dyn FnMut(usize, &[u8]);

impl<P: Deref<Target = SegmentedPlan> + Sync> Run<'_, P> {
    /// Runs the tokens of all the members. Returns `false` if it was cancelled.
    fn tokens(&mut self, segment: &Segment, body: &CpuPlan, after: After) -> bool {
        let batch = self.batch;
        let count = |it: &Member<P>| it.rows * it.plan.body(segment.body).1.unwrap_or(1);
        let tokens = batch.members.iter().map(count).sum();
        let row_of = |token| batch.row_of_token(segment, token);
        self.body((segment, 0), body, tokens, &row_of, after)
    }

    /// The same for the rows of one member.
    fn sequences(&mut self, segment: &Segment, member: usize, after: After) -> bool {
        let members = self.batch.members;
        let first_row: usize = members[..member].iter().map(|it| it.rows).sum();
        let Member { plan, rows, .. } = &members[member];
        let body = plan.body(segment.body).0;
        self.body((segment, member), body, *rows, &|it| first_row + it, after)
    }

    /// Runs `count` rows of a body, whose ports start at those of one member.
    fn body(
        &mut self,
        (segment, member): (&Segment, usize),
        body: &CpuPlan,
        count: usize,
        row_of: &dyn Fn(usize) -> usize,
        after: After,
    ) -> bool {
        let (batch, slots) = (self.batch, &self.slots);
        let runs = count.div_ceil(body.max_rows);
        (0..runs).all(|run| {
            let rows = cut(count, 1, runs, run);
            let frame = Frame {
                rows: rows.len(),
                spacing: rows.len(),
                ports: &RunPorts {
                    batch,
                    slots,
                    tensors: &segment.ports,
                    member,
                    rows: rows.clone(),
                },
            };
            let faults = &mut Renumbered {
                faults: self.faults,
                row_of: &|row| row_of(rows.start + row),
            };
            body.launch(self.work, frame, faults, self.cancelled, &mut *after)
        })
    }
}

/// Some rows of a segment's ports, counted from the first of one member.
struct RunPorts<'a, P> {
    batch: &'a Ragged<'a, P>,
    slots: &'a Shared<'a, u8>,
    tensors: &'a [Tensor],
    member: usize,
    rows: Range<usize>,
}

impl<P: Deref<Target = SegmentedPlan> + Sync> RunPorts<'_, P> {
    fn range(&self, port: usize, row_bytes: usize) -> Range<usize> {
        let start = self.batch.range(self.tensors[port], self.member).start;
        start + self.rows.start * row_bytes..start + self.rows.end * row_bytes
    }
}

impl<P: Deref<Target = SegmentedPlan> + Sync> Ports for RunPorts<'_, P> {
    fn read(&self, port: usize, row_bytes: usize) -> &[u8] {
        match self.tensors[port].lent {
            Some(input) => &self.batch.lent(self.member, input)[..row_bytes],
            // SAFETY: only `write` changes a slot, and its caller does not read the port meanwhile.
            None => unsafe { self.slots.read(self.range(port, row_bytes)) },
        }
    }

    unsafe fn write(&self, port: usize, row_bytes: usize) -> &mut [u8] {
        // SAFETY: the caller has the port to itself, and an output has a slot to itself.
        unsafe { self.slots.part(self.range(port, row_bytes)) }
    }
}

/// The faults of a batch, by the rows of one run of a body.
struct Renumbered<'a> {
    faults: &'a mut Faults,
    row_of: &'a dyn Fn(usize) -> usize,
}

impl FaultSink for Renumbered<'_> {
    fn report(&mut self, row: usize, fault: Fault) {
        self.faults.report((self.row_of)(row), fault);
    }

    fn get(&self, row: usize) -> Option<Fault> {
        (self.any()).then(|| self.faults.get((self.row_of)(row)))?
    }

    fn any(&self) -> bool {
        self.faults.any()
    }
}
