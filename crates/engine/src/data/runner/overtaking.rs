//! Lets short ops pass a long one on another queue of the same thread.
//!
//! On a CPU the long batch stops between two launches, and the short one runs in a spare lane. On a
//! GPU both are in flight at once, and whichever ends first completes first.

use std::mem::replace;

use microtome_os::clock;

use super::{Runner, wrap};
use crate::backend::Lane;
use crate::checkpoint;
use crate::counters::Activity;
use crate::data::ServedPlan;
use crate::data::batch::Batch;
use crate::data::models::LONG_TICKS;

/// How often a long batch looks at the other queues: every 20 to 50 µs.
const LOOK_TICKS: u64 = 100_000;

/// A batch for short ops to run in, and the size of its lane.
pub(super) struct Spare(Batch, usize);

impl Runner {
    /// Returns the old one.
    pub(crate) fn replace_spare(
        &mut self,
        lane: Option<(Box<dyn Lane>, usize)>,
    ) -> Option<Box<dyn Lane>> {
        let spare = lane.map(|(lane, bytes)| {
            let mut batch = Batch::new();
            batch.lanes.backend = Some(lane);
            Spare(batch, bytes)
        });
        replace(&mut self.spare, spare)?.0.lanes.backend
    }

    /// Submits a long batch, and serves the other queues at its checkpoints.
    ///
    /// An op may pass if it should take less time than the long one has had so far. The long one keeps
    /// at least half of the thread's time.
    #[inline(never)]
    pub(super) fn submit_long(&mut self, slot: usize) {
        let Spare(spare, spare_bytes) = self.spare.take().expect("the caller has checked");
        let mut long = replace(&mut self.batches[slot], spare);
        let (owner, began) = (long.owner, long.submitted);
        let (link, id) = (self.queues[owner].link.clone(), self.queues[owner].id);

        let quiescence = self.quiescence.clone();
        let mut period = Some(quiescence.enter());
        let (mut next_look, mut paused) = (began, 0);
        let mut look = || {
            let start = clock::now();
            if start < next_look {
                return;
            }
            period = None;
            self.follow_unmaps();
            let allowed = LONG_TICKS.max(start.saturating_sub(began + paused));
            let mut taken = 0;
            if self.serve_short_ops(owner, (allowed, spare_bytes)) {
                taken = (self.meter.switch(Some(Activity::Compute))).saturating_sub(start);
            }
            (next_look, paused) = (start + taken + taken.max(LOOK_TICKS), paused + taken);
            period = Some(quiescence.enter());
        };
        checkpoint::with(&mut look, || long.submit(link.cancelled(id)));
        drop(period);

        // That time has been counted for the other ops.
        (long.began, long.submitted) = (long.began + paused, long.submitted + paused);
        let mut spare = replace(&mut self.batches[slot], long);
        spare.plan = None;
        self.spare = Some(Spare(spare, spare_bytes));
    }

    /// Runs a batch of each other queue whose next op is within these ticks and bytes of a lane.
    fn serve_short_ops(&mut self, busy: usize, (ticks, bytes): (u64, usize)) -> bool {
        let mut has_served = false;
        for position in (0..self.queues.len()).filter(|&position| position != busy) {
            let is_short = |(plan, rows): (&ServedPlan, usize)| {
                plan.expected_ticks(rows) <= ticks && plan.lane_bytes() <= Some(bytes)
            };
            let queue = &mut self.queues[position];
            if queue.has_work() && queue.next_op(clock::now()).is_none_or(is_short) {
                self.start(position);
                self.drain();
                has_served = true;
            }
        }
        has_served
    }

    /// Whether a queue should leave the last free lane to the others, since it has a long batch in flight.
    #[inline(never)]
    pub(super) fn must_leave_lane(&self, position: usize) -> bool {
        let mut in_flight = (0..self.in_flight).map(|age| &self.batches[self.slot(age)]);
        self.in_flight + 1 == self.batches.len()
            && self.queues.len() > 1
            && in_flight.any(|batch| batch.owner == position && batch.is_long())
    }

    /// Finishes the batches of other queues, while the oldest is still running.
    #[inline(never)]
    pub(super) fn finish_out_of_turn(&mut self) {
        let mut age = 1;
        while age < self.in_flight {
            let owner = |age: usize| self.batches[self.slot(age)].owner;
            if (0..age).all(|earlier| owner(earlier) != owner(age)) {
                // Only the batches of one queue must keep their order.
                for later in (1..=age).rev() {
                    let (one, other) = (self.slot(later), self.slot(later - 1));
                    self.batches.swap(one, other);
                }
                if self.finish_oldest() {
                    continue;
                }
            }
            age += 1;
        }
    }

    /// The position of a batch in flight, from 0 for the oldest.
    fn slot(&self, age: usize) -> usize {
        wrap(self.oldest + age, self.batches.len())
    }
}
