//! Lets an engine thread share one kernel launch with the idle threads of its VF.
//!
//! The thread that splits a launch offers its parts, and takes them too, so it never depends on a
//! helper that has not started. Nothing here allocates, or waits for a lock.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};
use std::thread::{self, Thread};

use microtome_os::wait::Backoff;

use crate::lock;

/// Does one part of a launch, given the part and the seat of the thread that runs it.
pub type Task<'a> = &'a (dyn Fn(usize, usize) + Sync);

thread_local! {
    /// The crew that this thread serves in, and its seat.
    static MEMBER: Cell<Option<(*const Crew, usize)>> = const { Cell::new(None) };
}

/// The threads of one VF.
pub struct Crew {
    /// The launch on offer, which lives on the stack of its owner. There is one at a time.
    job: AtomicPtr<Job<'static>>,
    has_owner: AtomicBool,
    /// Helpers that may have seen the job. Its owner waits for them to leave.
    visitors: AtomicUsize,
    members: Box<[Mutex<Option<Thread>>]>,
}

struct Job<'a> {
    task: Task<'a>,
    parts: usize,
    seats: usize,
    /// The parts are cut into so many runs, and each run counts those that were taken from it.
    runs: usize,
    taken: [AtomicUsize; MOST_RUNS],
    has_panicked: AtomicBool,
}

/// Beyond so many threads, some share a run.
const MOST_RUNS: usize = 16;

impl Job<'_> {
    /// A thread ends its own run before it turns to the others'. So it meets the rows that it wrote in
    /// the last launch, and the weights that its last part fetched ahead, in its own cache.
    fn take(&self, seat: usize) -> Option<usize> {
        let start = |run: usize| self.parts * run / self.runs;
        (seat..seat + self.runs).find_map(|run| {
            let run = run % self.runs;
            let part = start(run) + self.taken[run].fetch_add(1, Ordering::Relaxed);
            (part < start(run + 1)).then_some(part)
        })
    }
}

impl Crew {
    /// A crew with room for `seats` threads.
    pub fn new(seats: usize) -> Self {
        Self {
            job: AtomicPtr::default(),
            has_owner: AtomicBool::new(false),
            visitors: AtomicUsize::new(0),
            members: (0..seats).map(|_| Mutex::default()).collect(),
        }
    }

    /// Runs `work` on this thread as a member. No two threads may have one seat at a time.
    pub fn serve<R>(&self, seat: usize, work: impl FnOnce() -> R) -> R {
        struct Leave<'a>(&'a Mutex<Option<Thread>>);

        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                MEMBER.set(None);
                *lock(self.0) = None;
            }
        }

        let member = &self.members[seat];
        let before = lock(member).replace(thread::current());
        assert!(before.is_none(), "seat {seat} is taken");
        let _leave = Leave(member);
        MEMBER.set(Some((self, seat)));
        work()
    }

    fn share(&self, job: &Job, seat: usize) {
        // Also when a part panics, the job must outlast its visitors.
        struct Withdraw<'a>(&'a Crew);

        impl Drop for Withdraw<'_> {
            fn drop(&mut self) {
                // Sequentially consistent, as in `help`: a visitor is counted or finds no job.
                self.0.job.store(ptr::null_mut(), Ordering::SeqCst);
                let mut backoff = Backoff::default();
                while self.0.visitors.load(Ordering::SeqCst) > 0 {
                    backoff.pause_awake();
                }
                self.0.has_owner.store(false, Ordering::Release);
            }
        }

        let withdraw = Withdraw(self);
        self.job
            .store(ptr::from_ref(job).cast_mut().cast(), Ordering::SeqCst);

        // This is a system call only for a thread that sleeps.
        let others = (self.members.iter().enumerate()).filter(|&(other, _)| other != seat);
        for (_, member) in others.take(job.parts - 1) {
            if let Ok(Some(thread)) = member.try_lock().as_deref() {
                thread.unpark();
            }
        }

        while let Some(part) = job.take(seat) {
            (job.task)(part, seat);
        }
        drop(withdraw);
        assert!(
            !job.has_panicked.load(Ordering::Relaxed),
            "a helper panicked"
        );
    }
}

fn with_crew<R>(action: impl FnOnce(&Crew, usize) -> R) -> Option<R> {
    // SAFETY: `serve` borrows the crew for as long as it is named here.
    MEMBER
        .get()
        .map(|(crew, seat)| action(unsafe { &*crew }, seat))
}

/// How many threads could share a launch of this one. It is 1 on the thread of an inline queue pair.
pub fn size() -> usize {
    with_crew(|crew, _| crew.members.len()).unwrap_or(1)
}

/// Runs `task` once for each of `parts`, and returns when all have ended.
///
/// Parts that run at the same time are given different seats, each below `seats`.
pub fn split(parts: usize, seats: usize, task: Task) {
    let shared = with_crew(|crew, seat| {
        let can_offer = parts > 1 && seat < seats && !crew.has_owner.swap(true, Ordering::Acquire);
        if can_offer {
            let job = Job {
                task,
                parts,
                seats,
                runs: seats.min(crew.members.len()).min(parts).min(MOST_RUNS),
                taken: Default::default(),
                has_panicked: AtomicBool::new(false),
            };
            crew.share(&job, seat);
        }
        can_offer
    });
    if shared != Some(true) {
        (0..parts).for_each(|part| task(part, 0));
    }
}

/// Takes one part of the launch on offer, and has `around` call it. Returns whether there was one.
pub fn help(around: impl FnOnce(&dyn Fn())) -> bool {
    let helped = with_crew(|crew, seat| {
        if crew.job.load(Ordering::Relaxed).is_null() {
            return false;
        }

        crew.visitors.fetch_add(1, Ordering::SeqCst);
        // SAFETY: the owner withdraws its job, and then keeps it until no visitor is counted.
        let job = unsafe { crew.job.load(Ordering::SeqCst).as_ref() };
        let taken =
            (job.filter(|job| seat < job.seats)).and_then(|job| Some((job, job.take(seat)?)));
        if let Some((job, part)) = taken {
            let run = AssertUnwindSafe(|| around(&|| (job.task)(part, seat)));
            if catch_unwind(run).is_err() {
                job.has_panicked.store(true, Ordering::Relaxed);
            }
        }
        crew.visitors.fetch_sub(1, Ordering::SeqCst);
        taken.is_some()
    });
    helped == Some(true)
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    /// Runs `work` in seat 0, beside a helper that sleeps unless it is woken.
    fn with_helper(work: impl FnOnce()) {
        let (crew, seated, done) = (Crew::new(2), Barrier::new(2), AtomicBool::new(false));
        thread::scope(|scope| {
            let helper = scope.spawn(|| {
                crew.serve(1, || {
                    seated.wait();
                    while !done.load(Ordering::SeqCst) {
                        if !help(|part| part()) {
                            thread::park();
                        }
                    }
                });
            });
            seated.wait();
            let result = catch_unwind(AssertUnwindSafe(|| crew.serve(0, work)));
            done.store(true, Ordering::SeqCst);
            helper.thread().unpark();
            result.unwrap();
        });
    }

    #[test]
    fn every_part_runs_once_and_no_seat_is_used_twice_at_a_time() {
        with_helper(|| {
            let (runs, seats) = (Mutex::new([0; 7]), [Mutex::new(()), Mutex::new(())]);
            for round in 1..2000 {
                split(7, 2, &|part, seat| {
                    let _seat = seats[seat].try_lock().unwrap();
                    lock(&runs)[part] += 1;
                });
                assert_eq!(*lock(&runs), [round; 7]);
            }
        });
    }

    #[test]
    fn a_sleeping_helper_is_woken_and_its_panic_reaches_the_owner() {
        with_helper(|| {
            let both = Barrier::new(2);
            let task = |_, seat| {
                both.wait();
                assert_eq!(seat, 0);
            };
            assert!(catch_unwind(|| split(2, 2, &task)).is_err());
            split(2, 2, &|_, _| _ = both.wait());
        });
    }

    #[test]
    fn a_thread_outside_the_crew_works_alone() {
        let caller = thread::current().id();
        assert_eq!(size(), 1);
        split(5, 4, &|_, seat| {
            assert_eq!((thread::current().id(), seat), (caller, 0));
        });
    }
}
