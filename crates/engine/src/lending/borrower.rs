//! Puts a VF's borrowing threads on the cores that it is dealt, and brings home those that stall.
//!
//! Only the VF's own threads do either, since a borrowing thread may not run for a long time.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use microtome_os::scheduling::ThreadId;

use super::deal::Bid;
use super::thread::{self, Place, Shared, Slot};
use super::words::MAX_BID_LIFE;
use super::{MICROSECOND, MILLISECOND, Neighbourhood, Words, now};
use crate::counters::Counters;
use crate::crew::{Crew, Reserve};
use crate::lock;

/// How often a busy VF deals the cores anew.
const REVIEW_INTERVAL: u64 = 100 * MICROSECOND;
/// How long a VF keeps cores for a launch as large as its last, or for a queue that had to wait.
const DEMAND_LIFE: u64 = 20 * MILLISECOND;
/// How long the thread of a launch watches a borrowing thread before it takes it to have stalled.
const PART_PATIENCE: u64 = 20 * MICROSECOND;
/// How long a core is avoided after something other than its owner has taken it.
const AVOIDANCE: u64 = 5 * MILLISECOND;
/// How long a thread that has given up its core sleeps, unless it is woken.
pub(super) const NAP: Duration = Duration::from_micros(200);

pub(crate) struct Borrower {
    pub(super) words: Arc<Words>,
    pub(super) counters: Arc<Counters>,
    pub(super) shared: Arc<Shared>,
    pub(super) slots: Box<[Arc<Slot>]>,
    /// How many slots, from the first, have a core.
    granted: AtomicUsize,
    pub(super) for_launches: Demand,
    pub(super) for_queues: Demand,
    /// How many of the VF's own threads are awake, or have a queue out on loan.
    pub(super) busy_threads: AtomicUsize,
    next_review: AtomicU64,
    /// Held to move a thread.
    review: Mutex<Review>,
}

#[derive(Default)]
struct Review {
    neighbourhood: Arc<Neighbourhood>,
    /// Processors, each until a time.
    avoided: Vec<(usize, u64)>,
    /// Working memory, as is the next.
    bids: Vec<Bid>,
    dealt: Vec<usize>,
}

/// The most cores that have been asked for lately.
#[derive(Default)]
pub(super) struct Demand {
    cores: AtomicUsize,
    until: AtomicU64,
}

impl Demand {
    pub(super) fn raise(&self, cores: usize, now: u64) {
        if cores >= self.get(now) {
            self.cores.store(cores, Relaxed);
            self.until.store(now + DEMAND_LIFE, Relaxed);
        }
    }

    fn get(&self, now: u64) -> usize {
        match now < self.until.load(Relaxed) {
            true => self.cores.load(Relaxed),
            false => 0,
        }
    }
}

impl Borrower {
    /// Starts a thread for each seat that `crew` has beyond one, and makes them its reserve.
    pub(crate) fn start(
        words: Arc<Words>,
        crew: &Arc<Crew>,
        counters: &Arc<Counters>,
    ) -> Arc<Self> {
        let shared = Arc::new(Shared::default());
        // With fewer threads than seats, the VF borrows fewer cores.
        let start =
            |index| thread::start(index, crew.clone(), counters.clone(), shared.clone()).ok();
        let borrower = Arc::new(Self {
            slots: (0..crew.room() - 1).map_while(start).collect(),
            words,
            counters: counters.clone(),
            shared,
            granted: AtomicUsize::new(0),
            for_launches: Demand::default(),
            for_queues: Demand::default(),
            busy_threads: AtomicUsize::new(0),
            next_review: AtomicU64::new(0),
            review: Mutex::default(),
        });
        crew.set_reserve(borrower.clone());
        borrower
    }

    /// Has the threads end. Nothing may be run from now on.
    pub(crate) fn close(&self) {
        self.shared.is_closing.store(true, Release);
        self.slots.iter().for_each(|slot| slot.wake());
    }

    pub(crate) fn thread_ids(&self) -> Vec<ThreadId> {
        self.slots.iter().map(|slot| slot.id).collect()
    }

    pub(crate) fn set_neighbourhood(&self, neighbourhood: Neighbourhood) {
        let neighbourhood = Arc::new(neighbourhood);
        lock(&self.review).neighbourhood = neighbourhood.clone();
        self.shared.publish(neighbourhood);
        self.next_review.store(0, Relaxed);
    }

    /// Renews the VF's bid, and follows the deal, if it is time to.
    pub(super) fn review(&self, now: u64) {
        if now < self.next_review.load(Relaxed) {
            return;
        }
        let Ok(mut review) = self.review.try_lock() else {
            return;
        };
        self.next_review.store(now + REVIEW_INTERVAL, Relaxed);

        let lent = self.slots.iter().filter(|slot| slot.has_loan()).count();
        let wanted = self.for_launches.get(now) + lent.max(self.for_queues.get(now));
        self.words
            .bid(wanted.min(self.slots.len()), now + MAX_BID_LIFE);

        let Review {
            neighbourhood,
            avoided,
            bids,
            dealt,
        } = &mut *review;
        avoided.retain(|&(_, until)| now < until);
        dealt.clear();
        neighbourhood.deal(now, bids, |processor| dealt.push(processor));
        dealt.retain(|processor| avoided.iter().all(|(other, _)| other != processor));
        self.assign(dealt);
    }

    /// Gives the first slots a processor each, and moves as few threads as it can.
    fn assign(&self, dealt: &mut Vec<usize>) {
        let (granted, others) = self.slots.split_at(dealt.len().min(self.slots.len()));
        for slot in others {
            slot.revoke();
        }
        for slot in granted {
            match dealt.iter().position(|&it| slot.place() == Place::On(it)) {
                Some(position) => _ = dealt.swap_remove(position),
                None => slot.revoke(),
            }
        }
        let without = granted
            .iter()
            .filter(|slot| !matches!(slot.place(), Place::On(_)));
        for (slot, &processor) in without.zip(&*dealt) {
            slot.grant(processor);
        }
        self.granted.store(granted.len(), Relaxed);
    }

    /// Moves a thread that has stalled to the caller's core. The caller must then sleep.
    pub(super) fn bring_home(&self, slot: &Slot, now: u64) {
        let mut review = lock(&self.review);
        if let Place::On(processor) = slot.place()
            && review.neighbourhood.is_free(processor, now)
        {
            review.avoided.push((processor, now + AVOIDANCE));
        }
        slot.bring_home();
        self.next_review.store(0, Relaxed);
    }
}

impl Reserve for Borrower {
    fn request(&self, threads: usize) {
        // A borrowing thread's launch is a piece of work, which it must not start on a busy core.
        if !thread::pause_if_borrowing() {
            let now = now();
            self.for_launches.raise(threads, now);
            self.review(now);
        }
    }

    fn available(&self) -> usize {
        self.granted.load(Relaxed)
    }

    fn wait_until(&self, is_over: &dyn Fn() -> bool) {
        let start = now();
        let mut next_look = start + PART_PATIENCE;
        while !is_over() {
            let now = now();
            if now < next_look {
                std::hint::spin_loop();
                continue;
            }

            let mut is_core_needed = false;
            for slot in self.slots.iter().filter(|slot| slot.is_helping()) {
                if slot.has_stalled(start, PART_PATIENCE) {
                    self.bring_home(slot, now);
                }
                is_core_needed |= slot.place() == Place::Home;
            }
            if is_core_needed && !is_over() {
                std::thread::park_timeout(NAP);
            }
            next_look = now + PART_PATIENCE;
        }
    }
}
