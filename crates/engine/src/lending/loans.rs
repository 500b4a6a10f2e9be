//! What one of an elastic VF's own threads does for lending: it says when it sleeps, and hands the
//! queues that have to wait behind another to borrowing threads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use microtome_compiler::Budget;

use super::borrower::NAP;
use super::thread::{Loan, Place, Slot};
use super::{Borrower, MICROSECOND, MILLISECOND, now};
use crate::backend::{Backend, Lane};
use crate::counters::Meter;
use crate::crew::{self, Reserve};
use crate::data::Runner;
use crate::quiescence::Quiescence;

/// A thread that has slept within this time has time for all its queues.
const BUSY_SPELL: u64 = MILLISECOND;
/// How long a thread that has a queue is watched before it is taken to have stalled.
const PATIENCE: u64 = 300 * MICROSECOND;
/// How often a thread with nothing else to do looks at those that have its queues.
const WATCH_INTERVAL: Duration = Duration::from_micros(500);
/// The lanes of loans are made only while the VF's memory stays below this part of its quota.
const QUOTA_DIVISOR: usize = 2;

pub(crate) struct Loans {
    borrower: Arc<Borrower>,
    /// The thread's position among the VF's own.
    thread: usize,
    backend: Arc<dyn Backend>,
    budget: Budget,
    /// Each with the time when it got its queue.
    out: Vec<(Arc<Slot>, u64)>,
    /// From loans that have ended.
    spare_lanes: Vec<Box<dyn Lane>>,
    /// Present while the thread counts as busy.
    awake_since: Option<u64>,
    /// Whether it has had no work since it last watched its loans.
    is_unused: bool,
    /// Working memory.
    waiting: Vec<usize>,
}

impl Loans {
    pub(crate) fn new(
        borrower: Arc<Borrower>,
        thread: usize,
        backend: Arc<dyn Backend>,
        budget: Budget,
    ) -> Self {
        Self {
            borrower,
            thread,
            backend,
            budget,
            out: Vec::new(),
            spare_lanes: Vec::new(),
            awake_since: None,
            is_unused: false,
            waiting: Vec::new(),
        }
    }

    /// Of each thread that may get one of these queues.
    pub(crate) fn quiescence(&self) -> impl Iterator<Item = Arc<Quiescence>> {
        (self.borrower.slots.iter()).map(|slot| slot.quiescence.clone())
    }

    /// Takes the thread's core back from its borrower.
    pub(crate) fn wake(&mut self) {
        self.borrower.words.set_awake(self.thread);
        if self.awake_since.is_none() {
            self.awake_since = Some(now());
            self.borrower.busy_threads.fetch_add(1, Relaxed);
        }
    }

    fn rest(&mut self) {
        let (
            Borrower {
                words,
                busy_threads,
                ..
            },
            now,
        ) = (&*self.borrower, now());
        words.set_asleep(self.thread, now);
        if self.awake_since.take().is_some() && busy_threads.fetch_sub(1, Relaxed) == 1 {
            words.withdraw_bid(now);
        }
    }

    /// Lends the thread's core while it sleeps. With queues out on loan it watches those instead,
    /// and takes one back if it stays without work.
    pub(crate) fn sleep(&mut self) {
        if let Some((slot, _)) = self.out.last() {
            if std::mem::replace(&mut self.is_unused, true) {
                slot.recall();
            }
            return std::thread::park_timeout(WATCH_INTERVAL);
        }
        self.rest();
        crew::sleep();
        self.wake();
    }

    /// Call it after each step of the thread's runner.
    #[inline]
    pub(crate) fn tend(&mut self, runner: &mut Runner, has_progressed: bool) {
        if !self.out.is_empty() {
            self.collect(runner);
        }
        if has_progressed {
            self.is_unused = false;
            runner.find_waiting_queues(&mut self.waiting);
            if !self.waiting.is_empty() {
                self.lend(runner);
                self.waiting.clear();
            }
        }
    }

    /// Waits until the runner has all its queues again, and frees the lanes that they had.
    pub(crate) fn recall(&mut self, runner: &mut Runner) {
        self.out.iter().for_each(|(slot, _)| slot.recall());
        self.collect(runner);
        while !self.out.is_empty() {
            runner.quiescent(|| std::thread::park_timeout(NAP));
            self.collect(runner);
        }
        if !self.spare_lanes.is_empty() {
            self.spare_lanes.clear();
            self.borrower.counters.publish_memory_use(&self.budget);
        }
    }

    fn lend(&mut self, runner: &mut Runner) {
        let now = now();
        if self
            .awake_since
            .is_none_or(|since| now < since + BUSY_SPELL)
            || !self.has_lane(runner)
        {
            return;
        }
        let lent = self.borrower.slots.iter().filter(|slot| slot.has_loan());
        (self.borrower.for_queues).raise(lent.count() + self.waiting.len(), now);
        self.borrower.review(now);

        // From the last slot, since launches fill the seats from the first.
        for index in (0..self.borrower.available()).rev() {
            if self.borrower.slots[index].has_loan() {
                continue;
            }
            if self.waiting.is_empty() || !self.has_lane(runner) {
                break;
            }
            let slot = &self.borrower.slots[index];
            if let Some(position) = self.waiting.pop_if(|_| slot.reserve()) {
                slot.lend(Loan {
                    queue: runner.take_queue(position),
                    lane: self.spare_lanes.pop(),
                });
                self.out.push((slot.clone(), now));
            }
        }
    }

    /// Whether a loan would have the working memory that it needs.
    fn has_lane(&mut self, runner: &Runner) -> bool {
        let Some(bytes) = runner.lane_bytes().filter(|_| self.spare_lanes.is_empty()) else {
            return true;
        };
        if self.budget.used().saturating_add(bytes) > self.budget.limit() / QUOTA_DIVISOR {
            return false;
        }
        self.spare_lanes
            .extend(self.backend.lane(bytes, &self.budget));
        self.borrower.counters.publish_memory_use(&self.budget);
        !self.spare_lanes.is_empty()
    }

    /// Takes back the queues that have returned. A thread that has stalled gets this one's core
    /// for the rest of its batch, as if the queue had been served here.
    fn collect(&mut self, runner: &mut Runner) {
        let borrower = &*self.borrower;
        borrower.review(now());
        self.out.retain(|(slot, since)| {
            if !slot.has_returned() && slot.has_stalled(*since, PATIENCE) {
                slot.recall();
                borrower.bring_home(slot, now());
            }
            while !slot.has_returned() && slot.place() == Place::Home {
                runner.quiescent(|| std::thread::park_timeout(NAP));
            }
            if !slot.has_returned() {
                return true;
            }
            if let Some(Loan { queue, lane }) = slot.take_back() {
                runner.add(queue);
                self.spare_lanes.extend(lane);
            }
            false
        });
    }
}

impl Drop for Loans {
    fn drop(&mut self) {
        // Only a panic leaves queues out. Their drivers are told as the runner is dropped.
        if !self.out.is_empty() {
            self.recall(&mut Runner::new(Meter::new(
                self.borrower.counters.clone(),
                self.thread,
            )));
        }
        self.rest();
    }
}
