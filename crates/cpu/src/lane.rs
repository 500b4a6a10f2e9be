//! The arena that plans run in.

use std::any::Any;
use std::sync::atomic::AtomicBool;

use microtome_compiler::{Budget, Error, Fault};
use microtome_engine::backend::{Lane, Outcome, Plan};
use microtome_engine::probe::{Observer, Probe};
use microtome_os::clock::{self, to_nanoseconds};

use crate::batch::Faults;
use crate::buffer::Buffer;
use crate::plan::CpuPlan;

/// Does all of a batch's work inside `submit`.
pub struct CpuLane {
    arena: Buffer<u8>,
    faults: Faults,
    outcome: Outcome,
}

impl CpuLane {
    pub fn new(bytes: usize, budget: &Budget) -> Result<Self, Error> {
        Ok(Self {
            arena: Buffer::zeroed(bytes, budget, "working memory")?,
            faults: Faults::new(),
            outcome: Outcome::Cancelled,
        })
    }
}

fn own(plan: &dyn Plan) -> &CpuPlan {
    let plan: &dyn Any = plan;
    plan.downcast_ref()
        .expect("a CPU lane is given only CPU plans")
}

impl Lane for CpuLane {
    fn input(&mut self, plan: &dyn Plan, index: usize) -> &mut [u8] {
        &mut self.arena[own(plan).input(index)]
    }

    fn submit(&mut self, plan: &dyn Plan, rows: usize, cancelled: &AtomicBool) {
        let (plan, arena, faults) = (own(plan), &mut self.arena, &mut self.faults);
        self.outcome = match &plan.lone_row {
            Some(lone_row) if rows == 1 => {
                faults.clear();
                lone_row.run(
                    plan.set,
                    arena,
                    plan.inputs[0].offset,
                    plan.outputs[0].offset,
                );
                Outcome::Done
            }
            _ => plan.run(arena, rows, faults, cancelled, |_, _| {}),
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
            Probe::Values => observer.values(layer, plan.output_types[layer], output),
            Probe::Counters(_) => {}
        };
        self.outcome = plan.run(&mut self.arena, rows, &mut self.faults, cancelled, after);
    }

    fn poll(&mut self) -> Option<Outcome> {
        Some(self.outcome)
    }

    /// No batch is ever running when this can be called.
    fn cancel(&mut self) {}

    fn output(&self, plan: &dyn Plan, index: usize) -> &[u8] {
        &self.arena[own(plan).output(index)]
    }

    fn fault(&self, row: usize) -> Option<Fault> {
        self.faults.get(row)
    }
}
