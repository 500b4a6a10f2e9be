//! Consecutive ops of one queue and one plan, run together in one lane.
//!
//! Small ops are merged and large ones are sliced, so a batch is bounded in time and memory.

use std::ops::Range;
use std::sync::Arc;

use microtome_abi::ring::Status;
use microtome_os::clock::IS_COUNTING;

use super::queue::Pending;
use super::work::{NOT_PROCESSED, Work, explain, explain_fault};
use super::{Lanes, Queue, ServedPlan, Totals};
use crate::backend::{Extent, Lane, Outcome};
use crate::counters::Meter;
use crate::dma::{Access, DmaTable};

/// The most ops in a batch. More would delay the first for little gain.
const MAX_OPS: usize = 64;

/// From this size on, a tensor is offered to the back end's own DMA.
const OFFERED_BYTES: usize = 64 << 10;

/// The rows of one op that are in a batch.
struct Slice {
    work: Work,
    /// Rows of the op.
    rows: Range<usize>,
    /// Where they start among the batch's rows.
    position: usize,
    /// Whether the op completes with this batch.
    is_last: bool,
}

impl Slice {
    /// Where one tensor's rows lie in the op's buffer, and where in the lane.
    #[inline(always)]
    fn locate(&self, earlier_tensors: usize, row_bytes: usize) -> (usize, Range<usize>) {
        let in_buffer = self.work.rows * earlier_tensors + self.rows.start * row_bytes;
        let in_lane = self.position * row_bytes..(self.position + self.rows.len()) * row_bytes;
        (in_buffer, in_lane)
    }
}

/// Where the slices have one of their inputs, or with [`Access::WRITE`] one of their outputs.
fn extents<'a>(
    slices: &'a [Slice],
    dma: &'a DmaTable,
    access: Access,
    (earlier_tensors, row_bytes): (usize, usize),
) -> impl Iterator<Item = Option<Extent<'a>>> {
    slices.iter().map(move |slice| {
        let (offset, in_lane) = slice.locate(earlier_tensors, row_bytes);
        let Work { input, output, .. } = slice.work;
        let buffer = if access.write { output } else { input };
        (buffer.extent(dma, offset, in_lane.len(), access)).filter(|_| !slice.work.has_failed())
    })
}

pub(super) struct Batch {
    pub lanes: Lanes,
    /// Kept from one batch to the next, which spares the shared reference count.
    pub plan: Option<Arc<ServedPlan>>,
    /// The position in its runner of the queue, or of the list that has borrowed the lane.
    pub owner: usize,
    /// When it began to take ops, and when it went to the back end, in ticks.
    pub began: u64,
    pub submitted: u64,
    slices: Vec<Slice>,
    rows: usize,
    /// Known once an op has named the plan.
    max_rows: Option<usize>,
    /// Whether its last op went on into a later batch. Known once it has completed.
    is_continued: bool,
}

impl Batch {
    pub(super) fn new() -> Self {
        Self {
            lanes: Lanes::default(),
            plan: None,
            owner: 0,
            began: 0,
            submitted: 0,
            slices: Vec::with_capacity(MAX_OPS),
            rows: 0,
            max_rows: None,
            is_continued: false,
        }
    }

    /// Takes waiting ops until the batch is full or one names another plan.
    #[inline(always)]
    pub(super) fn fill(&mut self, queue: &mut Queue, now: u64) {
        self.slices.clear();
        self.rows = 0;
        self.max_rows = None;

        if queue.pending.is_some()
            && let Some(Pending { work, rows_done }) = queue.resume()
            && !self.take(queue, work, rows_done)
        {
            return;
        }
        while let Some(work) = queue.fetch(now)
            && self.take(queue, work, 0)
        {}
    }

    /// Takes what fits of an op, and leaves the rest pending. Returns whether there is room for more.
    #[inline(always)]
    fn take(&mut self, queue: &mut Queue, work: Work, rows_done: usize) -> bool {
        if let Some(plan) = queue.plan.as_ref().filter(|_| work.has_plan) {
            if !self
                .plan
                .as_ref()
                .is_some_and(|ours| Arc::ptr_eq(ours, plan))
            {
                if self.max_rows.is_some() {
                    queue.pending = Some(Pending { work, rows_done });
                    return false;
                }
                self.plan = Some(plan.clone());
            }
            self.max_rows = Some(plan.max_rows);
        }

        let wanted = if work.has_failed() {
            0
        } else {
            work.rows - rows_done
        };
        let taken = wanted.min(self.max_rows.unwrap_or(0) - self.rows);
        let rows = rows_done..rows_done + taken;
        let is_last = taken == wanted;
        if is_last {
            queue.in_batches += 1;
        } else {
            queue.pending = Some(Pending {
                work,
                rows_done: rows.end,
            });
        }
        self.slices.push(Slice {
            work,
            rows,
            position: self.rows,
            is_last,
        });
        self.rows += taken;
        self.slices.len() < MAX_OPS && self.max_rows != Some(self.rows)
    }

    /// The lane and the plan, unless every op was refused.
    #[inline(always)]
    fn active<'a>(
        lanes: &'a mut Lanes,
        plan: &'a Option<Arc<ServedPlan>>,
        rows: usize,
    ) -> Option<(&'a mut dyn Lane, &'a ServedPlan)> {
        let plan = plan.as_deref().filter(|_| rows > 0)?;
        Some((lanes.of(plan), plan))
    }

    /// Whether some input may be large enough for [`Self::load`].
    #[inline(always)]
    pub(super) fn is_large(&self) -> bool {
        (self.plan.as_ref()).is_some_and(|plan| self.rows * plan.input_bytes >= OFFERED_BYTES)
    }

    /// Offers the large inputs to the lane's own DMA. Returns a bit for each that it has fetched.
    ///
    /// This only reads tenant memory, so it can be repeated by [`Self::gather`] after an unmap.
    #[inline(never)]
    pub(super) fn load(&mut self, queue: &Queue) -> u64 {
        let Some((lane, plan)) = Self::active(&mut self.lanes, &self.plan, self.rows) else {
            return 0;
        };

        let (mut loaded, mut earlier_tensors) = (0, 0);
        for (index, &row_bytes) in plan.inputs.iter().enumerate().take(u64::BITS as usize) {
            if self.rows * row_bytes >= OFFERED_BYTES {
                let place = (earlier_tensors, row_bytes);
                let from = &mut extents(&self.slices, &queue.view.dma, Access::READ, place);
                loaded |= u64::from(lane.load(&*plan.plan, index, self.rows, from)) << index;
            }
            earlier_tensors += row_bytes;
        }
        loaded
    }

    /// Copies the inputs that are not `loaded` into the lane. The rows of an op that fails here run,
    /// and are thrown away.
    #[inline(always)]
    pub(super) fn gather(&mut self, queue: &mut Queue, mut loaded: u64) {
        let Some((lane, plan)) = Self::active(&mut self.lanes, &self.plan, self.rows) else {
            return;
        };

        let mut earlier_tensors = 0;
        for (index, &row_bytes) in plan.inputs.iter().enumerate() {
            let is_loaded = loaded & 1 == 1;
            loaded >>= 1;
            if is_loaded {
                earlier_tensors += row_bytes;
                continue;
            }

            let tensor = lane.input(&*plan.plan, index);
            for slice in self
                .slices
                .iter_mut()
                .filter(|slice| !slice.work.has_failed())
            {
                let (offset, in_lane) = slice.locate(earlier_tensors, row_bytes);
                let (work, hint) = (&mut slice.work, &mut queue.input_hint);
                // A staged lane that is out of memory has no room, and will say so.
                let rows = tensor.get_mut(in_lane).unwrap_or_default();
                if let Err(miss) = work.input.read(&queue.view.dma, offset, rows, hint) {
                    work.fail(explain(
                        miss,
                        Status::INPUT_TOO_SHORT,
                        work.rows * plan.input_bytes,
                    ));
                }
            }
            earlier_tensors += row_bytes;
        }
    }

    /// Asks for the lines that the results will go to, which then arrive while the batch runs.
    #[inline(always)]
    pub(super) fn prefetch_results(&self, queue: &mut Queue) {
        let Some(plan) = self.plan.as_ref().filter(|_| !queue.inline) else {
            return;
        };
        for Slice { work, .. } in self.slices.iter().filter(|slice| slice.rows.start == 0) {
            let bytes = work.rows.saturating_mul(plan.output_bytes);
            work.output.prefetch(
                &queue.view.dma,
                bytes,
                Access::WRITE,
                &mut queue.output_hint,
            );
        }
        // The driver polls the first, and would only take its line back.
        if self.slices.len() > 1 {
            queue
                .ring
                .prefetch_completions(&queue.view.dma, self.slices.len());
        }
    }

    #[inline(always)]
    pub(super) fn submit(&mut self, queue: &Queue) {
        if let Some((lane, plan)) = Self::active(&mut self.lanes, &self.plan, self.rows) {
            lane.submit(&*plan.plan, self.rows, queue.link.cancelled(queue.id));
        }
    }

    /// How the batch ended, or `None` while it runs. Cancels it if its queue has been cancelled.
    #[inline(always)]
    pub(super) fn poll(&mut self, queue: &Queue) -> Option<Outcome> {
        let Some((lane, _)) = Self::active(&mut self.lanes, &self.plan, self.rows) else {
            return Some(Outcome::Done);
        };
        let outcome = lane.poll();
        match outcome {
            None if queue.is_cancelled() => lane.cancel(),
            Some(Outcome::DeviceFailed) => queue.link.fail(),
            _ => {}
        }
        outcome
    }

    /// As [`Self::poll`], and brings the outputs of a finished batch into this process's memory.
    pub(super) fn poll_and_fetch(&mut self, queue: &Queue) -> Option<Outcome> {
        let outcome = self.poll(queue)?;
        if let Some((lane, plan)) = Self::active(&mut self.lanes, &self.plan, self.rows) {
            (0..plan.outputs.len()).for_each(|index| _ = lane.output(&*plan.plan, index));
        }
        Some(outcome)
    }

    /// Copies the outputs of every op that has not failed, by the lane's own DMA if `may_store`.
    #[inline(always)]
    pub(super) fn scatter(&mut self, queue: &mut Queue, outcome: Outcome, may_store: bool) {
        let Some((lane, plan)) = Self::active(&mut self.lanes, &self.plan, self.rows) else {
            return;
        };
        if !matches!(outcome, Outcome::Done | Outcome::OverCapacity) {
            self.slices
                .iter_mut()
                .for_each(|slice| blame(slice, lane, outcome));
        }

        let mut earlier_tensors = 0;
        for (index, &row_bytes) in plan.outputs.iter().enumerate() {
            if self.rows * row_bytes >= OFFERED_BYTES && may_store {
                let place = (earlier_tensors, row_bytes);
                let to = &mut extents(&self.slices, &queue.view.dma, Access::WRITE, place);
                if lane.store(&*plan.plan, index, to) {
                    earlier_tensors += row_bytes;
                    continue;
                }
            }

            let tensor = lane.output(&*plan.plan, index);
            for slice in self
                .slices
                .iter_mut()
                .filter(|slice| !slice.work.has_failed())
            {
                let (offset, in_lane) = slice.locate(earlier_tensors, row_bytes);
                let (work, hint) = (&mut slice.work, &mut queue.output_hint);
                // An output whose length data decides may not fill its room.
                let rows = tensor.get(in_lane).unwrap_or(tensor);
                if let Err(miss) = work.output.write(&queue.view.dma, offset, rows, hint) {
                    work.fail(explain(
                        miss,
                        Status::OUTPUT_TOO_SHORT,
                        work.rows * plan.output_bytes,
                    ));
                }
            }
            earlier_tensors += row_bytes;
        }

        if plan.is_staged {
            if outcome == Outcome::OverCapacity {
                let slices = self.slices.iter_mut();
                slices.for_each(|slice| blame(slice, lane, Outcome::RowsFaulted));
            }
            self.lanes.staged.clear();
        }
    }

    /// Writes the completions of the ops that end here.
    #[inline(always)]
    pub(super) fn complete(&mut self, queue: &mut Queue) {
        // Only a batch's first slice can continue an op, and only its last can leave one unfinished.
        if let (Some(first), Some(failure)) = (self.slices.first_mut(), queue.carried.take()) {
            first.work.result = failure;
        }
        let unfinished = self.slices.pop_if(|last| !last.is_last);
        self.is_continued = unfinished.is_some();
        queue.carried = unfinished
            .filter(|slice| slice.work.has_failed())
            .map(|slice| slice.work.result);
        queue.in_batches -= self.slices.len();

        // Work that a reset or a failure has cancelled was not stopped: it is lost with the device.
        if !queue.link.is_ending() {
            let results = self.slices.iter().map(|slice| slice.work.result);
            queue.ring.complete(&queue.view.dma, results);
        }
    }

    /// Counts the ops that have just completed.
    #[inline(always)]
    pub(super) fn count(&self, queue: &mut Queue, meter: &Meter, computed: u64, now: u64) {
        let Some(plan) = self.plan.as_ref().filter(|_| IS_COUNTING) else {
            return;
        };

        let computing = computed.saturating_sub(self.submitted);
        let copying = now.saturating_sub(self.began).saturating_sub(computing);
        let own = [copying, computing];
        let mut earlier = std::mem::take(&mut queue.carried_ticks);
        if self.is_continued {
            queue.carried_ticks = own;
            if self.slices.is_empty() {
                let earlier = std::mem::take(&mut earlier);
                queue.carried_ticks = [0, 1].map(|part| own[part] + earlier[part]);
            }
        }

        let mut totals = Totals {
            rows: self.rows as u64,
            batches: u64::from(self.rows > 0),
            ..Totals::default()
        };
        // The ops of a burst share their latency, so they are counted together.
        let key = |slice: &Slice| (slice.work.started, slice.work.has_plan);
        let bursts = self.slices.chunk_by(|a, b| key(a) == key(b));
        for burst in bursts.filter(|burst| burst[0].work.has_plan) {
            let failed = burst.iter().filter(|it| it.work.has_failed()).count() as u64;
            let ticks = now.saturating_sub(burst[0].work.started);
            totals.add_ops(burst.len() as u64, failed, ticks);
            meter.count_latency(plan.counters.slot, ticks, burst.len() as u64);
        }

        let parts = [0, 1].map(|part| totals.ops * own[part] + earlier[part]);
        meter.count(plan.counters.slot, &totals.split(parts));
        plan.counters.add(queue.id, &totals);
    }

    /// Interrupts a driver that sleeps until an op completes.
    #[inline(always)]
    pub(super) fn notify(&self, queue: &Queue) {
        if !self.slices.is_empty() && !queue.inline {
            queue.link.notify(queue.id);
        }
    }
}

/// Fails a slice's op if its rows have no outputs.
#[cold]
fn blame(slice: &mut Slice, lane: &dyn Lane, outcome: Outcome) {
    if outcome != Outcome::RowsFaulted {
        return slice.work.fail(NOT_PROCESSED);
    }
    let mut rows = slice.position..slice.position + slice.rows.len();
    if let Some(fault) = rows.find_map(|row| lane.fault(row)) {
        slice.work.fail(explain_fault(fault));
    }
}
