//! Lets a thread share one kernel launch with idle threads: those of its VF or, for the caller of an
//! inline queue pair, those of a pool.
//!
//! The thread that splits a launch offers its parts, and takes them too, so it never depends on a
//! helper that has not started. Sharing a launch neither allocates nor waits for a lock.

mod board;
mod copy;
mod pool;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, PoisonError, RwLock, RwLockWriteGuard};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use microtome_os::wait::Backoff;

use self::board::{Board, Launch, NO_TICKET, Padded};
pub(crate) use self::copy::{copy, read, write};
pub(crate) use self::pool::Pool;

/// How long a helper keeps spinning after a launch, so that it is there for the next call.
const SPIN_AFTER_RUN: Duration = Duration::from_micros(500);
/// The same while the run goes on. Beside a longer step on one thread, a wake-up costs little.
const SPIN_WITHIN_RUN: Duration = Duration::from_millis(5);
/// Waking takes a system call for each thread, so each wakes only a few, which wake the rest.
const WAKES_PER_THREAD: usize = 3;
/// How long a helper with no share of its own lets those who have one go first.
const HEAD_START_SPINS: usize = 32;

/// How often a thread looks whether the last occupant of its seat has left.
const SEAT_POLL: Duration = Duration::from_micros(50);

/// Does one part of a launch, given the part and the seat of the thread that runs it.
pub type Task<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// Threads that a crew has only at times, which sit in the seats after its members'.
pub(crate) trait Reserve: Send + Sync {
    /// Comes before each large launch, with how many of these threads it could use.
    fn request(&self, threads: usize);

    /// How many of them a launch can use now.
    fn available(&self) -> usize;

    /// Waits for the parts that other threads have taken, of which these may be held up.
    fn wait_until(&self, is_over: &dyn Fn() -> bool);
}

/// The threads that can work on one launch. Each has a numbered seat.
pub struct Crew {
    board: Board,
    /// How many seats, from the first, belong to threads that are always there.
    members: AtomicUsize,
    reserve: OnceLock<Arc<dyn Reserve>>,
    threads: Box<[RwLock<Option<Thread>>]>,
    asleep: Box<[AtomicBool]>,
    /// How many threads are in a run that has had a launch worth sharing.
    runs: Padded<AtomicUsize>,
}

/// A thread's place in a crew.
struct Member {
    crew: Cell<Option<NonNull<Crew>>>,
    seat: Cell<usize>,
    /// Set while the thread runs an inline queue pair. It joins a crew at its first large launch.
    pool: Cell<Option<NonNull<Pool>>>,
    /// Whether it is counted in [`Crew::runs`].
    is_running: Cell<bool>,
    /// The first ticket of the latest launch that has nothing left for it.
    seen: Cell<u64>,
    /// When it finished with the last launch that had a share for it, while that is recent.
    last_needed: Cell<Option<Instant>>,
}

thread_local! {
    static MEMBER: Member = const {
        Member {
            crew: Cell::new(None),
            seat: Cell::new(0),
            pool: Cell::new(None),
            is_running: Cell::new(false),
            seen: Cell::new(NO_TICKET),
            last_needed: Cell::new(None),
        }
    };
}

impl Crew {
    /// A crew with room for `seats` threads.
    pub fn new(seats: usize) -> Self {
        Self::with_room(seats, seats)
    }

    /// A crew of `members` threads, with room for `seats` in all.
    pub(crate) fn with_room(members: usize, seats: usize) -> Self {
        Self {
            board: Board::new(seats),
            members: AtomicUsize::new(members),
            reserve: OnceLock::new(),
            threads: (0..seats).map(|_| RwLock::default()).collect(),
            asleep: (0..seats).map(|_| AtomicBool::new(false)).collect(),
            runs: Padded::default(),
        }
    }

    pub(crate) fn members(&self) -> usize {
        self.members.load(Relaxed)
    }

    pub(crate) fn set_members(&self, members: usize) {
        self.members.store(members, Relaxed);
    }

    pub(crate) fn room(&self) -> usize {
        self.threads.len()
    }

    pub(crate) fn set_reserve(&self, reserve: Arc<dyn Reserve>) {
        self.reserve.get_or_init(|| reserve);
    }

    /// Runs `work` on this thread as a member. A thread that has the seat is woken, and must leave it.
    pub fn serve<R>(&self, seat: usize, work: impl FnOnce() -> R) -> R {
        while !self.take_seat(seat) {
            self.wake(seat);
            thread::sleep(SEAT_POLL);
        }
        self.sit(seat, work)
    }

    /// As [`Self::serve`], unless there is no such seat or another thread has it.
    pub(crate) fn try_serve<R>(&self, seat: usize, work: impl FnOnce() -> R) -> Option<R> {
        (seat < self.room() && self.take_seat(seat)).then(|| self.sit(seat, work))
    }

    fn take_seat(&self, seat: usize) -> bool {
        let mut occupant = self.occupant(seat);
        occupant.is_none() && occupant.replace(thread::current()).is_none()
    }

    fn sit<R>(&self, seat: usize, work: impl FnOnce() -> R) -> R {
        struct Vacate<'a>(&'a Crew, usize);

        impl Drop for Vacate<'_> {
            fn drop(&mut self) {
                MEMBER.with(Member::leave);
                *self.0.occupant(self.1) = None;
            }
        }

        let _vacate = Vacate(self, seat);
        MEMBER.with(|member| {
            member.crew.set(Some(self.into()));
            member.seat.set(seat);
            member.seen.set(NO_TICKET);
        });
        work()
    }

    fn occupant(&self, seat: usize) -> RwLockWriteGuard<'_, Option<Thread>> {
        (self.threads[seat].write()).unwrap_or_else(PoisonError::into_inner)
    }

    fn wake(&self, seat: usize) {
        // This fails only while the thread is leaving its seat.
        if let Ok(Some(thread)) = self.threads[seat].try_read().as_deref() {
            thread.unpark();
        }
    }

    /// Waits for the parts that other threads have taken.
    fn wait_until(&self, is_over: &dyn Fn() -> bool) {
        if let Some(reserve) = self.reserve.get() {
            return reserve.wait_until(is_over);
        }
        let mut backoff = Backoff::default();
        while !is_over() {
            backoff.pause_awake();
        }
    }

    /// Wakes a few of the sleeping threads for which a launch has a share.
    fn wake_helpers(&self, launch: &Launch) {
        let seats = (1..launch.shares).map(|share| launch.seat_of(share));
        let sleepers = seats.filter(|&seat| {
            self.asleep[seat].load(SeqCst) && self.asleep[seat].swap(false, Relaxed)
        });
        sleepers
            .take(WAKES_PER_THREAD)
            .for_each(|seat| self.wake(seat));
    }
}

impl Member {
    #[inline]
    fn crew(&self) -> Option<&Crew> {
        // SAFETY: `Crew::serve` or `Pool::visit` borrows the crew for as long as it is named here.
        self.crew.get().map(|crew| unsafe { crew.as_ref() })
    }

    /// Counts this thread as running. Returns its crew, and how many seats a launch may use.
    fn join_run(&self) -> Option<(&Crew, usize)> {
        // SAFETY: `Pool::visit` borrows the pool for as long as it is named here.
        let pool = self.pool.get().map(|pool| unsafe { pool.as_ref() });
        if self.crew.get().is_none() {
            self.crew.set(Some(pool?.least_busy_crew().into()));
        }
        let crew = self.crew()?;
        let members = crew.members();
        // A thread of the reserve can lose its core at any time, so no other may depend on it.
        if self.seat.get() >= members {
            return None;
        }
        if !self.is_running.replace(true) {
            crew.runs.0.fetch_add(1, Relaxed);
        }

        // The other callers of a pool bring threads of their own, and each needs a core.
        let other_callers = pool.map_or(0, |_| crew.runs.0.load(Relaxed) - 1);
        let seats = members + crew.reserve.get().map_or(0, |it| it.available());
        Some((
            crew,
            seats.saturating_sub(other_callers).clamp(1, crew.room()),
        ))
    }

    #[inline]
    fn end_run(&self) {
        if self.is_running.replace(false)
            && let Some(crew) = self.crew()
        {
            crew.runs.0.fetch_sub(1, Relaxed);
        }
    }

    #[inline]
    fn leave(&self) {
        self.end_run();
        self.crew.set(None);
        self.pool.set(None);
        self.seat.set(0);
    }

    fn help(&self, crew: &Crew, launch: &Launch, around: impl FnOnce(&dyn Fn())) -> bool {
        let seat = self.seat.get();
        if seat < launch.seats {
            let has_share = launch.share_of(seat) < launch.shares;
            match has_share {
                true => crew.wake_helpers(launch),
                false => (0..HEAD_START_SPINS).for_each(|_| std::hint::spin_loop()),
            }
            if let Some(part) = crew.board.claim(launch, seat) {
                crew.board.run(part, seat, around);
                return true;
            }
            if has_share {
                self.last_needed.set(Some(Instant::now()));
            }
        }
        self.seen.set(launch.first);
        false
    }
}

/// How many threads could share a launch of this one, which has work for `wanted`.
pub fn size(wanted: usize) -> usize {
    MEMBER.with(|member| {
        if let Some(crew) = member.crew()
            && let Some(reserve) = crew.reserve.get()
        {
            reserve.request(wanted.saturating_sub(crew.members()));
        }
        member.join_run().map_or(1, |(_, seats)| seats).min(wanted)
    })
}

/// Runs `task` once for each of `parts`, and returns when all have ended.
///
/// Parts that run at the same time are given different seats, each below `seats`.
pub fn split(parts: usize, seats: usize, task: Task) {
    let share = |member: &Member| {
        let Some((crew, usable)) = member.join_run() else {
            return false;
        };
        let (seats, owner) = (seats.min(usable), member.seat.get());
        let announce = |launch: &Launch| {
            member.seen.set(launch.first);
            crew.wake_helpers(launch);
        };
        let wait = |is_over: &dyn Fn() -> bool| crew.wait_until(is_over);
        seats > 1
            && owner < seats
            && (crew.board).share((parts, seats, owner), task, announce, wait)
    };
    if parts < 2 || seats < 2 || !MEMBER.with(share) {
        (0..parts).for_each(|part| task(part, 0));
    }
}

/// Takes one part of the launch on offer, and has `around` call it. Returns whether there was one.
#[inline]
pub fn help(around: impl FnOnce(&dyn Fn())) -> bool {
    MEMBER.with(|member| {
        member.crew().is_some_and(|crew| {
            let launch = crew.board.latest(member.seen.get());
            launch.is_some_and(|launch| member.help(crew, &launch, around))
        })
    })
}

/// Parks this thread until it is unparked, as it is for a launch that has a share for it.
pub fn sleep() {
    MEMBER.with(|member| {
        let Some(crew) = member.crew() else {
            return thread::park();
        };
        let asleep = &crew.asleep[member.seat.get()];
        asleep.store(true, SeqCst);
        if crew.board.latest(member.seen.get()).is_none() {
            thread::park();
        }
        asleep.store(false, Relaxed);
    });
}

/// Leaves the launch on offer to the other threads, and [sleeps](sleep) until the next.
pub(crate) fn skip_and_sleep() {
    MEMBER.with(|member| {
        let latest = member.crew().and_then(|it| it.board.latest(NO_TICKET));
        latest
            .iter()
            .for_each(|launch| member.seen.set(launch.first));
    });
    sleep();
}

/// Says that this thread's batch is over, so that its helpers need not expect another launch.
#[inline]
pub(crate) fn end_run() {
    MEMBER.with(Member::end_run);
}

/// Whether this thread has helped so lately that it should spin, and not sleep.
#[inline]
pub(crate) fn expects_launch() -> bool {
    MEMBER.with(|member| {
        let is_recent = |since: &Instant| {
            let is_run_on = || member.crew().is_some_and(|it| it.runs.0.load(Relaxed) > 0);
            let idle = since.elapsed();
            idle < SPIN_AFTER_RUN || (idle < SPIN_WITHIN_RUN && is_run_on())
        };
        let since = member.last_needed.get().filter(is_recent);
        member.last_needed.set(since);
        since.is_some()
    })
}
