//! Consecutive ops of one queue, run together in one lane.
//!
//! Small ops are merged and large ones are sliced, so a batch is bounded in time and memory. Its ops
//! have one plan, unless later ones can share that plan's products and join it as *guests*.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::member::{Member, OFFERED_BYTES, Slice};
use super::models::LONG_TICKS;
use super::queue::Pending;
use super::work::Work;
use super::{Lanes, Queue, ServedPlan, Totals};
use crate::backend::{Lane, Outcome};
use crate::counters::Meter;
use crate::dma::Access;

/// The most ops in a batch. More would delay the first for little gain.
const MAX_OPS: usize = 64;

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
    /// The rows of its own plan, and those of its guests.
    rows: usize,
    guest_rows: usize,
    /// The plans of the last slices, each of which is a whole op.
    guests: Vec<Arc<ServedPlan>>,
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
            guest_rows: 0,
            guests: Vec::with_capacity(MAX_OPS),
            max_rows: None,
            is_continued: false,
        }
    }

    /// Takes waiting ops until the batch is full or one cannot run with the others.
    #[inline(always)]
    pub(super) fn fill(&mut self, queue: &mut Queue, now: u64) {
        self.slices.clear();
        (self.rows, self.guest_rows, self.max_rows) = (0, 0, None);
        self.take_own(queue, now);
        if self.rows > 0 && self.plan.as_ref().is_some_and(|plan| plan.can_join) {
            self.invite(queue, now);
        }
    }

    /// Takes the ops that follow as guests, for as long as the lane accepts them.
    #[inline(never)]
    fn invite(&mut self, queue: &mut Queue, now: u64) {
        let Some((lane, host)) = Self::active(&mut self.lanes, &self.plan, self.rows) else {
            return;
        };
        let mut has_joined = false;
        while self.slices.len() < MAX_OPS && queue.next_op(now).is_some() {
            let (Some(pending), Some(plan)) = (queue.resume(), &queue.plan) else {
                unreachable!("the next op has a plan")
            };
            let Pending { work, rows_done } = pending;
            let may_join = plan.can_join && rows_done == 0 && !work.has_failed();
            has_joined = has_joined || may_join && lane.join(&host.plan, self.rows);
            if !(may_join && has_joined && lane.join(&plan.plan, work.rows)) {
                queue.pending = Some(pending);
                break;
            }

            self.guests.push(plan.clone());
            self.slices.push(Slice {
                work,
                rows: 0..work.rows,
                position: 0,
                is_last: true,
            });
            self.guest_rows += work.rows;
            queue.in_batches += 1;
        }
        if has_joined && self.guests.is_empty() {
            lane.disband();
        }
    }

    #[inline(always)]
    fn take_own(&mut self, queue: &mut Queue, now: u64) {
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

    /// Whether it is expected to keep other queues waiting for long. Data may make any staged op so.
    #[inline(always)]
    pub(super) fn is_long(&self) -> bool {
        let is_long = |plan: &ServedPlan| plan.expected_ticks(self.rows) > LONG_TICKS;
        let plan = self.plan.as_deref();
        !self.guests.is_empty() || plan.is_some_and(|plan| plan.is_staged || is_long(plan))
    }

    /// The ops of its own plan, unless every one was refused.
    #[inline(always)]
    fn host(&mut self) -> Option<Member<'_>> {
        let (lane, plan) = Self::active(&mut self.lanes, &self.plan, self.rows)?;
        let own = self.slices.len() - self.guests.len();
        Some(Member {
            lane,
            plan,
            slices: &mut self.slices[..own],
            rows: self.rows,
        })
    }

    /// Calls `visit` with each guest, which its lane has selected.
    #[inline(never)]
    fn visit_guests(&mut self, mut visit: impl FnMut(Member)) {
        let own = self.slices.len() - self.guests.len();
        let guests = self.guests.iter().zip(self.slices[own..].chunks_mut(1));
        for (earlier, (plan, slices)) in guests.enumerate() {
            let (lane, rows) = (self.lanes.of(plan), slices[0].rows.len());
            lane.select(earlier + 1);
            visit(Member {
                lane,
                plan,
                slices,
                rows,
            });
            self.lanes.of(plan).select(0);
        }
    }

    /// Offers the large inputs to the lane's own DMA. Returns a bit for each that it has fetched.
    ///
    /// This only reads tenant memory, so it can be repeated by [`Self::gather`] after an unmap.
    #[inline(never)]
    pub(super) fn load(&mut self, queue: &Queue) -> u64 {
        self.host().map_or(0, |host| host.load(queue))
    }

    /// Copies the inputs that are not `loaded` into the lane.
    #[inline(always)]
    pub(super) fn gather(&mut self, queue: &mut Queue, loaded: u64) {
        if let Some(host) = self.host() {
            host.gather(queue, loaded);
        }
        if !self.guests.is_empty() {
            self.visit_guests(|guest| guest.gather(queue, 0));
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
    pub(super) fn submit(&mut self, cancelled: &AtomicBool) {
        if let Some((lane, plan)) = Self::active(&mut self.lanes, &self.plan, self.rows) {
            lane.submit(&*plan.plan, self.rows, cancelled);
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
        let Some(host) = self.host() else { return };
        let is_staged = host.plan.is_staged;
        host.scatter(queue, outcome, may_store);
        if is_staged {
            self.lanes.staged.clear();
        }
        if !self.guests.is_empty() {
            self.visit_guests(|guest| guest.scatter(queue, outcome, may_store));
            self.lanes.of(&self.guests[0]).disband();
            self.guests.clear();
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
        let Some(plan) = self.plan.as_ref() else {
            return;
        };

        let computing = computed.saturating_sub(self.submitted);
        let copying = now.saturating_sub(self.began).saturating_sub(computing);
        if self.guest_rows == 0 {
            plan.took(self.rows, computing);
        }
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
            rows: (self.rows + self.guest_rows) as u64,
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
