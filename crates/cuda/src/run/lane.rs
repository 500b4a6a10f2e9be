//! A stream and its memory, which run one batch at a time.
//!
//! A batch ends when its last kernel writes a word of host memory, so waiting calls no driver.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use microtome_compiler::{Error, Fault};
use microtome_engine::backend::{Extents, Lane, Memory, Outcome, Plan};
use microtome_engine::probe::{Observer, Probe};

use super::allocation::Allocation;
use super::batch_memory::BatchMemory;
use super::pieces::{Job, Run, Start};
use super::plan::GpuPlan;
use super::ports::{PortSet, Side};
use super::probe::Probed;
use super::resident::{LaneRefs, ResidentKernel};
use super::watchdog::{Watchdog, fail_card};
use crate::error::Result;
use crate::lending::InUse;
use crate::nvidia::stream::Stream;
use crate::{Slice, lock};

pub(super) struct GpuLane {
    /// Dropped first, which waits until no kernel uses the batch memory.
    stream: Stream,
    memory: Arc<BatchMemory>,
    slice: Arc<Slice>,
    resident: ResidentKernel,
    state: State,
    /// Present while a batch of an elastic slice runs.
    in_use: Option<InUse>,
    /// Present while a batch has pieces that are not over.
    pieces: Option<Run>,
    watchdog: Watchdog,
    has_faults: bool,
    /// Of the last batch.
    rows: usize,
    /// The inputs of the next batch that are on the card already.
    loaded: PortSet,
    /// The outputs of the last batch that have been copied to staging on demand.
    staged: Cell<PortSet>,
}

#[derive(Clone, Copy)]
enum State {
    Graph,
    Resident,
    Over(Outcome),
}

impl GpuLane {
    pub(super) fn new(slice: Arc<Slice>, memory: Arc<BatchMemory>) -> Result<Self> {
        Ok(Self {
            stream: Stream::new(&slice.context())?,
            memory,
            slice,
            resident: ResidentKernel::default(),
            state: State::Over(Outcome::Done),
            in_use: None,
            pieces: None,
            watchdog: Watchdog::default(),
            has_faults: false,
            rows: 0,
            loaded: PortSet::default(),
            staged: Cell::default(),
        })
    }

    /// Starts a batch with `start`, unless it cannot or need not run.
    fn begin(
        &mut self,
        rows: usize,
        cancelled: &AtomicBool,
        start: impl FnOnce(&mut Self) -> Result<State>,
    ) {
        (self.watchdog, self.rows, self.staged) = (Watchdog::default(), rows, Cell::default());
        if std::mem::take(&mut self.has_faults) {
            // SAFETY: the last batch is over.
            unsafe { self.memory.forget_faults() };
        }

        self.state = if self.slice.card().has_failed() {
            State::Over(Outcome::DeviceFailed)
        } else if cancelled.load(Ordering::Relaxed) {
            State::Over(Outcome::Cancelled)
        } else {
            start(self).unwrap_or_else(|error| State::Over(fail_card(self.slice.card(), &error)))
        };
        self.loaded = PortSet::default();
    }

    /// Takes a stream in the context of `plan`, which differs from the lane's only after a recut.
    fn follow(&mut self, plan: &GpuPlan) -> Result<()> {
        if !Arc::ptr_eq(self.stream.context(), plan.stream.context()) {
            self.resident.stop(&self.memory);
            self.stream = Stream::new(plan.stream.context())?;
        }
        Ok(())
    }

    fn start(&mut self, plan: &GpuPlan) -> Result<State> {
        let may_borrow = self.slice.begin_batch();
        self.in_use = self.slice.mark_in_use();
        self.follow(plan)?;
        let (slice, memory, stream) = (&*self.slice, &self.memory, &self.stream);
        if let (Some(network), Ok(rows)) = (&plan.resident, u16::try_from(self.rows))
            && plan.is_resident_for(self.rows)
        {
            let ports = [Side::Input, Side::Output].map(|side| {
                let port = plan.port(side, 0, self.rows, memory);
                let start = port.staging - memory.staging.range.start;
                start..start + port.bytes
            });
            let lane = LaneRefs {
                slice,
                memory,
                stream,
            };
            // SAFETY: the engine keeps the plan until the batch is over.
            unsafe { self.resident.submit(lane, network, ports, rows) }?;
            return Ok(State::Resident);
        }

        self.prepare_for_graph(plan)?;
        if may_borrow {
            let job = Job {
                slice: &self.slice,
                stream: &self.stream,
                memory: &self.memory,
                plan,
                rows: self.rows,
            };
            // SAFETY: as below.
            match unsafe { job.start() }? {
                Start::Declined => {}
                Start::Whole => return Ok(State::Graph),
                Start::InPieces(run) => {
                    self.pieces = Some(run);
                    return Ok(State::Graph);
                }
            }
        }
        // SAFETY: as above, and it touches no buffer until then.
        unsafe { plan.replay(&self.memory, &self.stream, self.rows) }?;
        Ok(State::Graph)
    }

    /// Does all that comes before a batch's graph.
    fn prepare_for_graph(&mut self, plan: &GpuPlan) -> Result<()> {
        self.resident.stop(&self.memory);
        self.memory.begin();

        let ports = plan.ports(Side::Input, self.rows, &self.memory);
        for (_, port) in (0..)
            .zip(ports)
            .filter(|(index, port)| port.is_large && !self.loaded.has(*index))
        {
            // SAFETY: both ends are the lane's, and the engine leaves them alone during a batch.
            unsafe { port.stage(&self.stream) }?;
        }
        Ok(())
    }

    fn has_outputs(&self) -> bool {
        matches!(
            self.state,
            State::Over(Outcome::Done | Outcome::RowsFaulted)
        )
    }

    /// Copies one tensor between the card and tenant memory, if that is the better way.
    fn move_directly(
        &mut self,
        plan: &GpuPlan,
        (side, index): (Side, usize),
        rows: usize,
        extents: Extents,
    ) -> bool {
        let port = plan.port(side, index, rows, &self.memory);
        if !port.is_large || plan.is_resident_for(rows) || self.slice.card().has_failed() {
            return false;
        }

        self.resident.stop(&self.memory);
        // SAFETY: no batch is running.
        let moved = unsafe { port.move_directly(&self.slice, &self.stream, extents) };
        moved.inspect_err(|error| self.slice.card().fail(error)) == Ok(true)
    }

    /// Copies one row of a large tensor within the card, to or from the start of an allocation.
    fn move_within(
        &mut self,
        plan: &GpuPlan,
        (side, index): (Side, usize),
        memory: &dyn Memory,
    ) -> bool {
        let port = plan.port(side, index, 1, &self.memory);
        if !port.is_large || plan.is_resident_for(1) || self.slice.card().has_failed() {
            return false;
        }

        self.resident.stop(&self.memory);
        let outside = Allocation::of(memory).address(0, port.bytes);
        let copy = side.segment(port.device, outside, port.bytes);
        // SAFETY: no batch is running, and the allocation is borrowed until after the wait.
        let moved = unsafe { self.stream.copy(copy.source, copy.target, copy.bytes) };
        let moved = moved.and_then(|()| self.stream.synchronize());
        moved
            .inspect_err(|error| self.slice.card().fail(error))
            .is_ok()
    }

    fn outcome(&mut self) -> Result<Option<Outcome>> {
        let (slice, memory, stream) = (&*self.slice, &*self.memory, &self.stream);
        // SAFETY: the batch that `start` began is not over.
        let advance = |run: &mut Run| unsafe { run.advance(slice, stream) };
        if self.pieces.as_mut().map(advance).transpose()? == Some(true) {
            self.pieces = None;
        }
        let outcome = match self.state {
            State::Graph if self.pieces.is_some() => None,
            State::Over(outcome) => Some(outcome),
            State::Resident => {
                // SAFETY: the batch that `start` submitted is not over.
                let is_done = unsafe {
                    self.resident.poll(LaneRefs {
                        slice,
                        memory,
                        stream,
                    })
                }?;
                is_done.then_some(Outcome::Done)
            }
            State::Graph => memory.finished().map(|has_faults| {
                // A bucket's spare rows hold old data, and their faults are nobody's.
                self.has_faults = has_faults;
                // SAFETY: the batch is over.
                let faulted = |row| unsafe { memory.fault(row) }.is_some();
                match has_faults && (0..self.rows).any(faulted) {
                    true => Outcome::RowsFaulted,
                    false => Outcome::Done,
                }
            }),
        };
        if outcome.is_none() {
            self.watchdog.check(slice.card(), stream)?;
        }
        Ok(outcome)
    }
}

impl Lane for GpuLane {
    fn admit(&mut self, stage: &Arc<dyn Plan>) -> Result<(), Error> {
        let stage: Arc<dyn Any + Send + Sync> = stage.clone();
        let plan: Arc<GpuPlan> = stage
            .downcast()
            .expect("a back end is given only its own plans");
        if plan.is_resident_for(1) || plan.is_recorded(&self.memory) {
            return Ok(());
        }
        self.slice.checking_for_fault(|| {
            let builder = lock(&self.slice.builder);
            plan.record(&self.slice, &builder, &self.memory)?;
            Ok(plan.stream.synchronize()?)
        })
    }

    fn input(&mut self, plan: &dyn Plan, index: usize) -> &mut [u8] {
        self.loaded = self.loaded.without(index);
        // SAFETY: it lies in the batch memory, and kernels read it only during a batch.
        unsafe {
            &mut *self
                .memory
                .host(GpuPlan::of(plan).sizes.inputs[index].clone())
        }
    }

    fn submit(&mut self, plan: &dyn Plan, rows: usize, cancelled: &AtomicBool) {
        self.begin(rows, cancelled, |lane| lane.start(GpuPlan::of(plan)));
    }

    fn submit_probed(
        &mut self,
        plan: &dyn Plan,
        rows: usize,
        cancelled: &AtomicBool,
        probe: Probe<'_>,
        observer: &mut dyn Observer,
    ) {
        let plan = GpuPlan::of(plan);
        self.begin(rows, cancelled, |lane| {
            lane.in_use = lane.slice.mark_in_use();
            lane.follow(plan)?;
            lane.prepare_for_graph(plan)?;
            let batch = Probed {
                slice: &lane.slice,
                stream: &lane.stream,
                memory: &lane.memory,
                plan,
                rows,
                cancelled,
            };
            // SAFETY: the engine touches no buffer until the batch is over.
            unsafe { batch.run(probe, observer) }.map(|()| State::Graph)
        });
    }

    fn poll(&mut self) -> Option<Outcome> {
        let outcome = self
            .outcome()
            .unwrap_or_else(|error| Some(fail_card(self.slice.card(), &error)))?;
        (self.state, self.in_use, self.pieces) = (State::Over(outcome), None, None);
        Some(outcome)
    }

    /// A graph cannot be stopped. Its time is bounded instead.
    fn cancel(&mut self) {}

    fn output(&self, plan: &dyn Plan, index: usize) -> &[u8] {
        let plan = GpuPlan::of(plan);
        let port = plan.port(Side::Output, index, self.rows, &self.memory);
        if port.is_large
            && self.has_outputs()
            && !plan.is_resident_for(self.rows)
            && !self.staged.get().has(index)
        {
            // SAFETY: the batch is over, and this output has not been lent out since.
            let staged =
                unsafe { port.stage(&self.stream) }.and_then(|()| self.stream.synchronize());
            if let Err(error) = staged {
                // The engine answers a panic by failing the device, and old bytes would pass for a result.
                self.slice.card().fail(&error);
                panic!("the card failed while it handed over a result: {error}");
            }
            self.staged.set(self.staged.get().with(index));
        }

        // SAFETY: it lies in the batch memory, and nothing writes it before the next batch.
        unsafe { &*self.memory.host(plan.sizes.outputs[index].clone()) }
    }

    fn load(&mut self, plan: &dyn Plan, index: usize, rows: usize, from: Extents) -> bool {
        let is_loaded = self.move_directly(GpuPlan::of(plan), (Side::Input, index), rows, from);
        if is_loaded {
            self.loaded = self.loaded.with(index);
        }
        is_loaded
    }

    fn store(&mut self, plan: &dyn Plan, index: usize, to: Extents) -> bool {
        let port = (Side::Output, index);
        self.has_outputs() && self.move_directly(GpuPlan::of(plan), port, self.rows, to)
    }

    fn load_memory(&mut self, plan: &dyn Plan, index: usize, from: &dyn Memory) -> bool {
        let is_loaded = self.move_within(GpuPlan::of(plan), (Side::Input, index), from);
        if is_loaded {
            self.loaded = self.loaded.with(index);
        }
        is_loaded
    }

    fn store_memory(&mut self, plan: &dyn Plan, index: usize, to: &dyn Memory) -> bool {
        self.has_outputs() && self.move_within(GpuPlan::of(plan), (Side::Output, index), to)
    }

    fn fault(&self, row: usize) -> Option<Fault> {
        if !self.has_faults {
            return None;
        }
        // SAFETY: faults are kept only from the end of a batch to the start of the next.
        unsafe { self.memory.fault(row) }
    }
}

impl Drop for GpuLane {
    fn drop(&mut self) {
        self.resident.stop(&self.memory);
    }
}
