//! The arena that plans run in.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use microtome_compiler::segment::Tensor;
use microtome_compiler::{Budget, Error, Fault};
use microtome_engine::backend::{Lane, Outcome, Plan};
use microtome_engine::probe::{Observer, Probe};
use microtome_os::clock::{self, to_nanoseconds};

use crate::batch::{FaultSink, Faults, MAX_ROWS};
use crate::buffer::Buffer;
use crate::plan::CpuPlan;
use crate::ragged::{Lent, Member, Ragged};
use crate::segmented::SegmentedPlan;

/// Does all of a batch's work inside `submit`.
pub struct CpuLane {
    arena: Buffer<u8>,
    faults: Faults,
    outcome: Outcome,
    /// Empty unless plans have joined.
    members: Vec<Member<Arc<SegmentedPlan>>>,
    selected: usize,
    lent: Vec<Option<Lent>>,
}

enum Own<'a> {
    Whole(&'a CpuPlan),
    Segmented(&'a SegmentedPlan),
}

#[inline(always)]
fn own(plan: &dyn Plan) -> Own<'_> {
    let plan: &dyn Any = plan;
    match plan.downcast_ref() {
        Some(whole) => Own::Whole(whole),
        None => Own::Segmented((plan.downcast_ref()).expect("a CPU lane is given only CPU plans")),
    }
}

/// The only member of a batch that nothing has joined. Its inputs are placed before its rows are known.
fn alone(plan: &SegmentedPlan, rows: usize) -> [Member<&SegmentedPlan>; 1] {
    let room = plan.max_rows();
    assert!(rows <= room);
    [Member { plan, rows, room }]
}

impl CpuLane {
    pub fn new(bytes: usize, budget: &Budget) -> Result<Self, Error> {
        Ok(Self {
            arena: Buffer::zeroed(bytes, budget, "working memory")?,
            faults: Faults::new(),
            outcome: Outcome::Cancelled,
            members: Vec::with_capacity(MAX_ROWS),
            selected: 0,
            lent: Vec::new(),
        })
    }

    /// Where the selected member has a tensor.
    #[inline(never)]
    fn range(&self, plan: &SegmentedPlan, tensor: Option<Tensor>) -> Range<usize> {
        let (members, lent) = (&self.members[..], &[]);
        match tensor {
            None => 0..0,
            Some(tensor) if members.is_empty() => {
                let members = &alone(plan, 0);
                Ragged { members, lent }.range(tensor, 0)
            }
            Some(tensor) => Ragged { members, lent }.range(tensor, self.selected),
        }
    }

    #[inline(never)]
    fn run_segments(
        &mut self,
        (plan, rows): (&SegmentedPlan, usize),
        cancelled: &AtomicBool,
        after: impl FnMut(usize, &[u8]),
    ) -> Outcome {
        let (arena, faults) = (&mut self.arena[..], &mut self.faults);
        let (members, lent) = (&self.members[..], &self.lent[..]);
        let outcome = if members.is_empty() {
            let members = &alone(plan, rows);
            Ragged { members, lent }.run(arena, faults, cancelled, after)
        } else {
            Ragged { members, lent }.run(arena, faults, cancelled, after)
        };
        self.lent.clear();
        outcome
    }
}

impl Lane for CpuLane {
    fn join(&mut self, plan: &Arc<dyn Plan>, rows: usize) -> bool {
        let plan: Arc<dyn Any + Send + Sync> = plan.clone();
        let Ok(plan) = plan.downcast::<SegmentedPlan>() else {
            return false;
        };
        let (mut all_rows, mut bytes, mut room) = (rows, 0, plan.batch_bytes);
        for member in &self.members {
            all_rows += member.rows;
            bytes += member.rows * member.plan.row_bytes;
            room = room.min(member.plan.batch_bytes);
        }
        let is_kin = |first: &Member<Arc<SegmentedPlan>>| {
            Arc::ptr_eq(&first.plan.family, &plan.family) && bytes + rows * plan.row_bytes <= room
        };
        let fits = (1..=plan.max_rows()).contains(&rows)
            && all_rows <= MAX_ROWS
            && plan.lane_bytes() <= self.arena.len()
            && self.members.first().is_none_or(is_kin);
        if fits {
            let room = rows;
            self.members.push(Member { plan, rows, room });
        }
        fits
    }

    fn select(&mut self, member: usize) {
        self.selected = member;
    }

    fn disband(&mut self) {
        self.members.clear();
        self.selected = 0;
    }

    fn input(&mut self, plan: &dyn Plan, index: usize) -> &mut [u8] {
        let range = match own(plan) {
            Own::Whole(plan) => plan.input(index),
            Own::Segmented(plan) => self.range(plan, Some(plan.family.partition.inputs()[index])),
        };
        &mut self.arena[range]
    }

    unsafe fn lend(&mut self, plan: &dyn Plan, index: usize, bytes: *const [u8]) {
        let Own::Segmented(plan) = own(plan) else {
            panic!("the plan borrows no input")
        };
        let place = self.selected * plan.family.partition.inputs().len() + index;
        self.lent.resize(self.lent.len().max(place + 1), None);
        self.lent[place] = Some(Lent(bytes));
    }

    fn submit(&mut self, plan: &dyn Plan, rows: usize, cancelled: &AtomicBool) {
        let (arena, faults) = (&mut self.arena, &mut self.faults);
        self.outcome = match own(plan) {
            Own::Whole(plan) => match &plan.lone_row {
                Some(lone_row) if rows == 1 => {
                    faults.clear();
                    lone_row.run(plan.set, arena, plan.input(0).start, plan.output(0).start);
                    Outcome::Done
                }
                _ => plan.run(arena, rows, faults, cancelled, |_, _| {}),
            },
            Own::Segmented(plan) => self.run_segments((plan, rows), cancelled, |_, _| {}),
        };
    }

    fn submit_probed(
        &mut self,
        plan: &dyn Plan,
        rows: usize,
        cancelled: &AtomicBool,
        probe: Probe<'_>,
        observer: &mut dyn Observer,
    ) {
        let plan = own(plan);
        let began = clock::now();
        let mut start = began;

        let after = |layer: usize, output: &[u8]| match probe {
            Probe::Time => {
                let ticks = clock::now().saturating_sub(start);
                let offset = start.saturating_sub(began);
                observer.time(layer, to_nanoseconds(offset), to_nanoseconds(ticks));
                // Read again, so that the next layer is not charged for the bookkeeping.
                start = clock::now();
            }
            Probe::Values => {
                let element_type = match plan {
                    Own::Whole(plan) => plan.output_types[layer],
                    Own::Segmented(plan) => plan.output_type(layer),
                };
                observer.values(layer, element_type, output);
            }
            Probe::Counters(_) => {}
        };
        self.outcome = match plan {
            Own::Whole(plan) => plan.run(&mut self.arena, rows, &mut self.faults, cancelled, after),
            Own::Segmented(plan) => self.run_segments((plan, rows), cancelled, after),
        };
    }

    fn poll(&mut self) -> Option<Outcome> {
        Some(self.outcome)
    }

    /// No batch is ever running when this can be called.
    fn cancel(&mut self) {}

    fn output(&self, plan: &dyn Plan, index: usize) -> &[u8] {
        &self.arena[match own(plan) {
            Own::Whole(plan) => plan.output(index),
            Own::Segmented(plan) => self.range(plan, plan.family.partition.outputs()[index]),
        }]
    }

    fn fault(&self, row: usize) -> Option<Fault> {
        let earlier = self.members[..self.selected].iter();
        self.faults
            .get(earlier.map(|it| it.rows).sum::<usize>() + row)
    }
}
