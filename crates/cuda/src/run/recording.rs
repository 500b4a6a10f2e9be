//! A part of a library graph as one CUDA graph, with a stream and working memory of its own.

use std::sync::Arc;
use std::time::Duration;

use microtome_compiler::{Budget, Charge, Error, Fault};
use microtome_engine::backend::{Operation, Outcome, Recording, Step};

use super::batch_memory::BatchMemory;
use super::capture::Capture;
use super::estimate::{MAX_RUN_TIME, longest_copy};
use super::plan::{GpuPlan, NODE_BYTES};
use super::sizing::{FAULT_TABLE_BYTES, HEADER_BYTES};
use super::slots::Slots;
use super::watchdog::{Watchdog, fail_card};
use crate::lending::InUse;
use crate::nvidia::stream::{Graph, Stream};
use crate::schedule::ALIGNMENT;
use crate::{Slice, lock};

pub(super) struct GpuRecording {
    /// Dropped first, which waits until no kernel uses the rest.
    stream: Stream,
    graph: Graph,
    memory: BatchMemory,
    /// They keep the plans and the memory that the graph names.
    _steps: Vec<(Step, usize)>,
    _charge: Charge,
    slice: Arc<Slice>,
    staging_bytes: usize,
    /// The most that any launch has.
    rows: usize,
    outcome: Option<Outcome>,
    /// Present while it runs in an elastic slice.
    in_use: Option<InUse>,
    watchdog: Watchdog,
}

/// What an operation takes, at most.
struct Cost {
    time: Duration,
    nodes: usize,
    rows: usize,
    working_bytes: Option<usize>,
}

impl Cost {
    fn of(operation: &Operation) -> Self {
        let moving = |bytes| Self {
            time: longest_copy(bytes),
            nodes: 1,
            rows: 1,
            working_bytes: None,
        };
        match *operation {
            Operation::Nothing => moving(0),
            Operation::Copy { bytes, .. } | Operation::Fill { bytes, .. } => moving(bytes),
            Operation::Convert { count, .. } => moving(count.saturating_mul(size_of::<f32>())),
            Operation::Launch {
                ref plan,
                rows,
                ref inputs,
                ref outputs,
            } => {
                let plan = GpuPlan::of(&**plan);
                Self {
                    time: plan.longest_time(rows),
                    nodes: plan.launches.len() + inputs.len() + outputs.len(),
                    rows,
                    working_bytes: Some(plan.bucket(rows).device_bytes.next_multiple_of(ALIGNMENT)),
                }
            }
        }
    }
}

impl GpuRecording {
    pub(super) fn new(
        slice: &Arc<Slice>,
        steps: &[Step],
        staging_bytes: usize,
        budget: &Budget,
    ) -> Result<Self, Error> {
        slice.check_abandoned()?;
        let sms = slice.sm_count();
        let costs: Vec<_> = steps.iter().map(|step| Cost::of(&step.operation)).collect();
        let time = (costs.iter()).fold(Duration::ZERO, |all, cost| all.saturating_add(cost.time));
        if time > MAX_RUN_TIME {
            return Err(Error::unsupported(format!(
                "one replay might take {time:.0?} on {sms} SMs, and the GPU back end allows \
                 {MAX_RUN_TIME:?}: split the graph, or use more SMs"
            )));
        }
        let nodes = 1 + costs.iter().map(|cost| cost.nodes).sum::<usize>();
        let charge = budget.charge(nodes * NODE_BYTES, "a CUDA graph")?;
        let rows = costs.iter().map(|cost| cost.rows).max().unwrap_or(1);

        let mut slots = Slots::default();
        let place = |(step, cost): (&Step, &Cost)| {
            let mut step = step.clone();
            let slot = slots.add(&mut step.after, cost.working_bytes);
            (step, slot.unwrap_or(0))
        };
        let steps: Vec<_> = steps.iter().zip(&costs).map(place).collect();
        let offset = |slot: usize| FAULT_TABLE_BYTES + slots.bytes[..slot].iter().sum::<usize>();

        let builder = lock(&slice.builder);
        let sizes = [
            HEADER_BYTES.saturating_add(staging_bytes),
            offset(slots.bytes.len()),
        ];
        let memory = BatchMemory::new(slice, sizes, budget, &builder.stream)?;
        let locate = |(step, slot)| (step, memory.device.range.start + offset(slot));
        let steps: Vec<_> = steps.into_iter().map(locate).collect();

        // During a recut, plans may be for different SMs. Each can run on more than its own.
        let plans = steps.iter().filter_map(|(step, _)| match &step.operation {
            Operation::Launch { plan, .. } => Some(GpuPlan::of(&**plan)),
            _ => None,
        });
        let widest = plans.max_by_key(|plan| plan.sm_count);
        let stream = widest.map_or(&builder.stream, |plan| &plan.stream).clone();
        let capture = Capture {
            slice,
            stream: &stream,
            memory: &memory,
        };
        // SAFETY: the recording keeps the batch memory and the steps for as long as the graph.
        let graph = stream.capture(|| unsafe { capture.enqueue(&steps, rows) })?;
        builder.stream.synchronize()?;
        stream.synchronize()?;
        Ok(Self {
            stream: Stream::new(stream.context())?,
            graph,
            memory,
            _steps: steps,
            _charge: charge,
            slice: slice.clone(),
            staging_bytes,
            rows,
            outcome: Some(Outcome::Done),
            in_use: None,
            watchdog: Watchdog::default(),
        })
    }
}

impl Recording for GpuRecording {
    fn staging(&mut self) -> &mut [u8] {
        // SAFETY: it lies in the batch memory, and kernels touch it only during a run.
        unsafe {
            &mut *self
                .memory
                .host(HEADER_BYTES..HEADER_BYTES + self.staging_bytes)
        }
    }

    fn submit(&mut self) {
        let card = self.slice.card();
        if self.outcome == Some(Outcome::RowsFaulted) {
            // SAFETY: the last run is over.
            unsafe { self.memory.forget_faults() };
        }
        if card.has_failed() {
            self.outcome = Some(Outcome::DeviceFailed);
            return;
        }

        self.in_use = self.slice.mark_in_use();
        self.watchdog = Watchdog::default();
        self.memory.begin();
        // SAFETY: all that the graph names is kept, and the engine leaves the staging alone.
        let started = unsafe { self.stream.replay(&self.graph) };
        self.outcome = started.err().map(|error| fail_card(card, &error));
    }

    fn poll(&mut self) -> Option<Outcome> {
        let card = self.slice.card();
        self.outcome = self.outcome.or_else(|| match self.memory.finished() {
            Some(false) => Some(Outcome::Done),
            Some(true) => Some(Outcome::RowsFaulted),
            None => {
                (self.watchdog.check(card, &self.stream).err()).map(|error| fail_card(card, &error))
            }
        });
        self.in_use.take_if(|_| self.outcome.is_some());
        self.outcome
    }

    /// A graph cannot be stopped. Its time is bounded instead.
    fn cancel(&mut self) {}

    fn fault(&self) -> Option<Fault> {
        self.outcome
            .filter(|&outcome| outcome == Outcome::RowsFaulted)?;
        // SAFETY: the run is over.
        (0..self.rows).find_map(|row| unsafe { self.memory.fault(row) })
    }
}
