//! The scheduler of one thread: it serves its queues and lists in turn, a batch at a time.

mod overtaking;

use std::sync::Arc;

use microtome_abi::QueueId;
use microtome_abi::doorbell::{SleepFlag, sleep_unless};
use microtome_os::wait::Backoff;

use self::overtaking::Spare;
use super::Queue;
use super::batch::Batch;
use crate::backend::{Lane, Outcome};
use crate::counters::{Activity, Meter};
use crate::list::{List, Turn};
use crate::quiescence::Quiescence;

pub(crate) struct Runner {
    /// Its thread polls idle queues for ever.
    pub never_sleep: bool,
    queues: Vec<Queue>,
    /// Their positions follow those of the queues.
    lists: Vec<List>,
    /// Whose turn is next.
    turn: usize,
    /// A circle of batches, in which those of one queue finish in the order they started.
    batches: Vec<Batch>,
    /// Present if short ops can run while a long batch is stopped.
    spare: Option<Spare>,
    /// The size of their lanes, if they have any.
    lane_bytes: Option<usize>,
    oldest: usize,
    in_flight: usize,
    /// Whether some client's unmaps have a deadline. The back end then writes no tenant memory itself,
    /// because a card's copy can neither be called back nor be relied on to end in time.
    has_deadline: bool,
    quiescence: Arc<Quiescence>,
    meter: Meter,
}

impl Runner {
    pub(crate) fn new(meter: Meter) -> Self {
        Self::with_quiescence(meter, Arc::default())
    }

    pub(crate) fn with_quiescence(meter: Meter, quiescence: Arc<Quiescence>) -> Self {
        Self {
            never_sleep: false,
            queues: Vec::new(),
            lists: Vec::new(),
            turn: 0,
            batches: vec![Batch::new()],
            spare: None,
            lane_bytes: None,
            oldest: 0,
            in_flight: 0,
            has_deadline: false,
            quiescence,
            meter,
        }
    }

    pub(crate) fn quiescence(&self) -> &Arc<Quiescence> {
        &self.quiescence
    }

    /// Gives each queue and list one turn. Returns whether any work started or finished.
    pub(crate) fn step(&mut self) -> bool {
        let mut progressed = self.finish_ready();
        let positions = self.queues.len() + self.lists.len();
        for _ in 0..positions {
            if self.in_flight == self.batches.len() {
                break;
            }
            let position = self.turn;
            self.turn = wrap(position + 1, positions);
            match self.queues.get_mut(position).map(Queue::has_work) {
                Some(true) if self.in_flight > 0 && self.must_leave_lane(position) => {}
                Some(true) => {
                    self.start(position);
                    self.finish_ready();
                    progressed = true;
                }
                Some(false) => {}
                None => progressed |= self.serve_list(position),
            }
        }
        progressed
    }

    /// Lends a list the next free lane, which stays in the circle if its work completes late.
    #[inline(never)]
    fn serve_list(&mut self, position: usize) -> bool {
        let list = &mut self.lists[position - self.queues.len()];
        if !list.has_work() {
            return false;
        }

        let slot = wrap(self.oldest + self.in_flight, self.batches.len());
        let batch = &mut self.batches[slot];
        batch.owner = position;
        let quiescence = Some(&*self.quiescence);
        if list.run(&mut batch.lanes, &mut self.meter, quiescence) == Turn::InFlight {
            self.in_flight += 1;
        }
        self.follow_unmaps();
        self.rest();
        true
    }

    /// Returns whether the oldest work, which is a list's, has ended.
    #[inline(never)]
    fn finish_list(&mut self) -> bool {
        let batch = &mut self.batches[self.oldest];
        let list = &mut self.lists[batch.owner - self.queues.len()];
        if list.poll(&mut batch.lanes, &mut self.meter) == Turn::InFlight {
            return false;
        }
        self.in_flight -= 1;
        self.oldest = wrap(self.oldest + 1, self.batches.len());
        self.rest();
        true
    }

    /// Does a part of another thread's launch. Returns whether there was one.
    pub(crate) fn assist(&mut self) -> bool {
        crate::crew::help(|part| {
            self.meter.switch(Some(Activity::Compute));
            self.quiescent(part);
            self.rest();
        })
    }

    /// Runs `work`, which touches no tenant memory, without holding up an unmap.
    pub(crate) fn quiescent(&mut self, work: impl FnOnce()) {
        let period = self.quiescence.enter();
        work();
        drop(period);
        self.follow_unmaps();
    }

    /// Lets go of the memory that was unmapped during a quiescent period.
    #[inline(always)]
    fn follow_unmaps(&mut self) {
        if self.quiescence.is_stale() {
            self.refresh_dma();
        }
    }

    #[cold]
    fn refresh_dma(&mut self) {
        self.quiescence.clear_stale();
        self.queues.iter_mut().for_each(Queue::refresh_dma);
        self.lists.iter_mut().for_each(List::refresh_dma);
    }

    fn rest(&mut self) {
        let activity = (self.in_flight > 0).then_some(Activity::Compute);
        self.meter.switch(activity);
    }

    fn start(&mut self, position: usize) {
        let slot = wrap(self.oldest + self.in_flight, self.batches.len());
        let (batch, queue) = (&mut self.batches[slot], &mut self.queues[position]);
        batch.owner = position;

        let now = self.meter.switch(Some(Activity::Copy));
        batch.fill(queue, now);
        let loaded = if batch.is_large() { self.load(slot) } else { 0 };

        let (batch, queue) = (&mut self.batches[slot], &mut self.queues[position]);
        batch.gather(queue, loaded);
        batch.prefetch_results(queue);
        batch.began = now;
        batch.submitted = self.meter.switch(Some(Activity::Compute));
        if self.spare.is_some() && batch.is_long() {
            self.submit_long(slot);
        } else {
            // An inline queue's unmaps come from its own process, which sets them no time limit.
            let _period = (!queue.inline).then(|| self.quiescence.enter());
            batch.submit(queue.link.cancelled(queue.id));
        }
        self.in_flight += 1;
        self.follow_unmaps();
    }

    /// Lets a batch's lane fetch its large inputs, without holding up an unmap. What it read is
    /// thrown away if one came meanwhile, since the memory may have been somebody else's by then.
    #[inline(never)]
    fn load(&mut self, slot: usize) -> u64 {
        let batch = &mut self.batches[slot];
        let period = self.quiescence.enter();
        let loaded = batch.load(&self.queues[batch.owner]);
        drop(period);
        if self.quiescence.is_stale() {
            self.refresh_dma();
            return 0;
        }
        loaded
    }

    /// Polls the oldest batch and fetches its outputs, without holding up an unmap.
    #[inline(never)]
    fn poll_quiescently(&mut self) -> Option<Outcome> {
        let batch = &mut self.batches[self.oldest];
        let period = self.quiescence.enter();
        let outcome = batch.poll_and_fetch(&self.queues[batch.owner]);
        drop(period);
        self.follow_unmaps();
        outcome
    }

    fn finish_ready(&mut self) -> bool {
        let before = self.in_flight;
        while self.in_flight > 0 && self.finish_oldest() {}
        if self.in_flight > 1 {
            self.finish_out_of_turn();
        }
        self.in_flight < before
    }

    /// Returns whether the oldest batch had ended.
    #[inline(always)]
    fn finish_oldest(&mut self) -> bool {
        let batch = &mut self.batches[self.oldest];
        let Some(queue) = self.queues.get_mut(batch.owner) else {
            return self.finish_list();
        };
        let outcome = match self.has_deadline {
            true => self.poll_quiescently(),
            false => batch.poll(queue),
        };
        let Some(outcome) = outcome else { return false };
        self.in_flight -= 1;

        let batch = &mut self.batches[self.oldest];
        let queue = &mut self.queues[batch.owner];
        let computed = self.meter.switch(Some(Activity::Copy));
        batch.scatter(queue, outcome, !self.has_deadline);

        // The counting is done while the completions travel to the driver's core.
        self.meter.fall_behind();
        batch.complete(queue);
        let next = (self.in_flight > 0).then_some(Activity::Compute);
        let now = self.meter.switch(next);
        batch.count(queue, &self.meter, computed, now);
        self.meter.catch_up();

        batch.notify(queue);
        self.oldest = wrap(self.oldest + 1, self.batches.len());
        true
    }

    pub(crate) fn is_waiting_for_backend(&self) -> bool {
        self.in_flight > 0
    }

    pub(crate) fn has_queues(&self) -> bool {
        !(self.queues.is_empty() && self.lists.is_empty())
    }

    /// Finishes the batches in flight. Every change starts with this, so none pulls memory from
    /// under work that completes late.
    pub(crate) fn drain(&mut self) {
        let mut backoff = Backoff::default();
        while self.is_waiting_for_backend() {
            if !self.finish_ready() {
                self.quiescent(|| backoff.pause_awake());
            }
        }
    }

    /// Asks every driver for a kick, and calls `sleep` unless work arrived meanwhile.
    pub(crate) fn sleep(&mut self, sleep: impl FnOnce()) {
        self.lists.iter().for_each(List::prepare_to_sleep);
        sleep_unless(
            self,
            |runner, apply| runner.sleep_flags().for_each(apply),
            |runner| runner.has_work().then_some(()),
            sleep,
        );
    }

    fn has_work(&mut self) -> bool {
        self.queues.iter_mut().any(Queue::has_work) || self.lists.iter_mut().any(List::has_work)
    }

    fn sleep_flags(&self) -> impl Iterator<Item = SleepFlag<'_>> {
        let of_lists = self.lists.iter().map(List::sleep_flag);
        self.queues.iter().map(Queue::sleep_flag).chain(of_lists)
    }

    pub(crate) fn add_list(&mut self, mut list: List) {
        list.refresh();
        self.has_deadline |= list.link.has_deadline();
        self.lists.push(list);
    }

    pub(crate) fn add(&mut self, mut queue: Queue) {
        queue.refresh();
        self.has_deadline |= queue.link.has_deadline();
        self.queues.push(queue);
    }

    /// Takes out a queue or a list, with any op that it is in the middle of.
    pub(crate) fn remove(&mut self, link: u64, id: QueueId) -> (Option<Queue>, Option<List>) {
        let queue = self
            .queues
            .extract_if(.., |it| (it.link.id, it.id) == (link, id))
            .next();
        let list = self
            .lists
            .extract_if(.., |it| (it.link.id, it.id) == (link, id))
            .next();
        self.turn = 0;
        self.refresh();
        (queue, list)
    }

    pub(crate) fn lane_bytes(&self) -> Option<usize> {
        self.lane_bytes
    }

    /// Adds the positions of the queues whose ops have had to wait for another queue's or a list's.
    #[inline]
    pub(crate) fn find_waiting_queues(&mut self, positions: &mut Vec<usize>) {
        if self.queues.len() + self.lists.len() > 1 && self.in_flight == 0 {
            let served_last = self.batches[self.oldest].owner;
            let others = (0..self.queues.len()).filter(|&it| it != served_last);
            positions.extend(others.filter(|&it| self.queues[it].has_work()));
        }
    }

    /// Takes a queue out of a drained runner, for another to serve.
    pub(crate) fn take_queue(&mut self, position: usize) -> Queue {
        self.turn = 0;
        self.queues.remove(position)
    }

    /// Lets go of every old view and plan.
    pub(crate) fn refresh(&mut self) {
        self.quiescence.clear_stale();
        self.queues.iter_mut().for_each(Queue::refresh);
        self.lists.iter_mut().for_each(List::refresh);
        self.batches.iter_mut().for_each(|batch| batch.plan = None);
    }

    /// Completes what waits in a halted attachment's queues and lists.
    pub(crate) fn flush(&mut self, link: u64) {
        let lists = self.lists.iter_mut().filter(|list| list.link.id == link);
        lists.for_each(List::flush);

        self.flush_queues(|queue| queue.link.id == link);
    }

    /// Completes what waits in one cancelled queue.
    pub(crate) fn flush_queue(&mut self, link: u64, id: QueueId) {
        self.flush_queues(|queue| (queue.link.id, queue.id) == (link, id));
    }

    fn flush_queues(&mut self, is_chosen: impl Fn(&Queue) -> bool) {
        for position in 0..self.queues.len() {
            if !is_chosen(&self.queues[position]) {
                continue;
            }
            // Bounded, because a tenant can refill its ring as fast as we empty it.
            for _ in 0..self.queues[position].ring.depth() {
                if !self.queues[position].has_work() {
                    break;
                }
                self.start(position);
                self.drain();
            }
        }
    }

    /// Gives a drained runner a batch for each lane, and returns the old lanes. With no lane it keeps
    /// one batch, in which ops are refused.
    pub(crate) fn replace_lanes(
        &mut self,
        lanes: Vec<Box<dyn Lane>>,
        bytes: Option<usize>,
    ) -> Vec<Box<dyn Lane>> {
        self.lane_bytes = bytes;
        let old = self
            .batches
            .iter_mut()
            .filter_map(|it| it.lanes.backend.take())
            .collect();
        self.batches.resize_with(lanes.len().max(1), Batch::new);
        self.oldest = 0;
        for (batch, lane) in self.batches.iter_mut().zip(lanes) {
            batch.lanes.backend = Some(lane);
        }
        old
    }
}

impl Drop for Runner {
    /// A runner that still has queues is being unwound by a panic. Their drivers must not wait for ever.
    fn drop(&mut self) {
        self.follow_unmaps();
        self.meter.switch(None);
        self.meter.catch_up();
        self.queues.iter().for_each(|queue| queue.link.fail());
        self.lists.iter().for_each(|list| list.link.fail());
    }
}

/// `position` in a circle of `length`, for a position that is less than two laps in.
#[inline]
fn wrap(position: usize, length: usize) -> usize {
    if position >= length {
        position - length
    } else {
        position
    }
}
