//! Hands out the parts of one launch at a time, and tells when all have ended.
//!
//! Parts are numbered by *tickets*, which count on from one launch to the next. So nothing is reset
//! between launches, and a thread that is late finds only tickets that are already taken.
//!
//! No word is written by every thread. The owner writes one cache line that all read, and each
//! thread claims and counts on a line of its own, so the cost of a launch hardly grows with the crew.

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};

use super::Task;

/// No launch starts at this ticket. The header holds it while it is being written.
pub(super) const NO_TICKET: u64 = 0;

/// Fractional bits in [`Launch::parts_per_share`].
const FRACTION_BITS: u32 = 16;

/// Keeps a value off the cache lines of others. Processors fetch lines in pairs.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Padded<T>(pub T);

pub(super) struct Board {
    header: Padded<Header>,
    seats: Box<[Padded<Seat>]>,
    has_owner: Padded<AtomicBool>,
    has_panicked: AtomicBool,
}

/// The latest launch, under a sequence lock whose sequence is `first`.
struct Header {
    first: AtomicU64,
    parts: AtomicUsize,
    seats: AtomicUsize,
    owner: AtomicUsize,
    task: UnsafeCell<*const (dyn Fn(usize, usize) + Sync)>,
}

// SAFETY: the task is `Sync`. Its pointer is written only while no part is unfinished, and read
// only by a thread that holds an unfinished part.
unsafe impl Sync for Header {}
// SAFETY: as above.
unsafe impl Send for Header {}

#[derive(Default)]
struct Seat {
    /// The ticket after the last that was claimed from this seat's shares, by any thread.
    next: AtomicU64,
    /// How many parts this seat's thread has ever finished.
    finished: AtomicU64,
}

/// A launch whose parts are cut into *shares*: consecutive parts, meant for one thread each.
///
/// Share 0 is the owner's, and the others follow in the order of the seats. So a thread gets the
/// same stretch of each launch, and finds the rows that it wrote last time in its own cache.
#[derive(Clone, Copy)]
pub(super) struct Launch {
    /// The ticket of part 0.
    pub first: u64,
    parts: usize,
    /// Only seats below this may take part.
    pub seats: usize,
    owner: usize,
    pub shares: usize,
    /// In fixed point, which spares a division for each share that a thread looks at.
    parts_per_share: u64,
}

impl Launch {
    fn new(first: u64, parts: usize, seats: usize, owner: usize) -> Self {
        let shares = seats.min(parts);
        Self {
            first,
            parts,
            seats,
            owner,
            shares,
            parts_per_share: ((parts as u64) << FRACTION_BITS).div_ceil(shares as u64),
        }
    }

    /// The first ticket of a share, or for `shares` the ticket after the last.
    fn start(&self, share: usize) -> u64 {
        let part = (share as u64 * self.parts_per_share) >> FRACTION_BITS;
        self.first + part.min(self.parts as u64)
    }

    /// The share that is meant for a seat. A launch of few parts may not have that share.
    pub(super) fn share_of(&self, seat: usize) -> usize {
        self.wrap(seat + self.seats - self.owner)
    }

    pub(super) fn seat_of(&self, share: usize) -> usize {
        self.wrap(share + self.owner)
    }

    fn wrap(&self, position: usize) -> usize {
        position.checked_sub(self.seats).unwrap_or(position)
    }
}

/// A part that one thread has claimed. Its launch lasts until [`Board::run`] has had it.
#[must_use]
pub(super) struct Part(usize);

impl Board {
    pub(super) fn new(seats: usize) -> Self {
        let nothing: Task = &|_, _| {};
        Self {
            header: Padded(Header {
                first: AtomicU64::new(NO_TICKET),
                parts: AtomicUsize::new(0),
                seats: AtomicUsize::new(0),
                owner: AtomicUsize::new(0),
                task: UnsafeCell::new(nothing),
            }),
            seats: (0..seats).map(|_| Padded::default()).collect(),
            has_owner: Padded::default(),
            has_panicked: AtomicBool::new(false),
        }
    }

    /// Offers a launch, calls `announce`, and takes parts until all have ended. Returns false, with
    /// nothing done, if another thread's launch is on offer.
    pub(super) fn share(
        &self,
        (parts, seats, owner): (usize, usize, usize),
        task: Task,
        announce: impl FnOnce(&Launch),
        wait_until: impl Fn(&dyn Fn() -> bool),
    ) -> bool {
        assert!(parts > 0 && owner < seats && seats <= self.seats.len());
        if self.has_owner.0.load(Relaxed) || self.has_owner.0.swap(true, Acquire) {
            return false;
        }

        let header = &self.header.0;
        let earlier_parts = header.first.load(Relaxed) + header.parts.load(Relaxed) as u64;
        let launch = Launch::new(earlier_parts.max(1), parts, seats, owner);
        header.first.store(NO_TICKET, Relaxed);
        // Orders the mark above before the fields, for `latest`.
        fence(Release);
        header.parts.store(parts, Relaxed);
        header.seats.store(seats, Relaxed);
        header.owner.store(owner, Relaxed);
        // SAFETY: every earlier part has finished, so nobody reads the pointer. It is followed only
        // for an unfinished part of this launch, and this call neither returns nor unwinds before
        // the last has finished.
        unsafe { *header.task.get() = std::mem::transmute::<Task, Task<'static>>(task) };
        // Sequentially consistent: a thread that goes to sleep sees this, or `announce` sees it asleep.
        header.first.store(launch.first, SeqCst);

        announce(&launch);
        while let Some(part) = self.claim(&launch, owner) {
            self.run(part, owner, |task| task());
        }

        let all = launch.start(launch.shares) - 1;
        while self.finished() < all {
            wait_until(&|| self.finished() >= all);
        }
        let has_panicked =
            self.has_panicked.load(Relaxed) && self.has_panicked.swap(false, Relaxed);
        self.has_owner.0.store(false, Release);
        assert!(!has_panicked, "a part of a launch panicked");
        true
    }

    fn finished(&self) -> u64 {
        let counts = self.seats.iter().map(|seat| seat.0.finished.load(Acquire));
        counts.sum()
    }

    /// The latest launch, unless it is the one that starts at the ticket `seen`. It may have ended.
    #[inline]
    pub(super) fn latest(&self, seen: u64) -> Option<Launch> {
        let header = &self.header.0;
        let first = header.first.load(SeqCst);
        if first == seen || first == NO_TICKET {
            return None;
        }
        let [parts, seats, owner] =
            [&header.parts, &header.seats, &header.owner].map(|field| field.load(Relaxed));
        // Orders the fields before the second look at the sequence.
        fence(Acquire);
        (header.first.load(Relaxed) == first).then(|| Launch::new(first, parts, seats, owner))
    }

    /// The next part of the seat's own share, or when that is used up, of the shares after it.
    pub(super) fn claim(&self, launch: &Launch, seat: usize) -> Option<Part> {
        let own = launch.share_of(seat).min(launch.shares);
        (own..launch.shares).chain(0..own).find_map(|share| {
            let (start, end) = (launch.start(share), launch.start(share + 1));
            let take = |next: u64| (next < end).then(|| next.max(start) + 1);
            let next = &self.seats[launch.seat_of(share)].0.next;
            let ticket = next.fetch_update(Relaxed, Relaxed, take).ok()?.max(start);
            usize::try_from(ticket - launch.first).ok().map(Part)
        })
    }

    /// Has `around` call a part, and counts that as finished. A panic is left for the owner.
    pub(super) fn run(&self, part: Part, seat: usize, around: impl FnOnce(&dyn Fn())) {
        // SAFETY: the part is unfinished, so its owner is still in `share` and keeps the task alive.
        let task = unsafe { &**self.header.0.task.get() };
        if catch_unwind(AssertUnwindSafe(|| around(&|| task(part.0, seat)))).is_err() {
            self.has_panicked.store(true, Relaxed);
        }
        let finished = &self.seats[seat].0.finished;
        finished.store(finished.load(Relaxed) + 1, Release);
    }
}
