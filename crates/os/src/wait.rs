//! How either side waits: it spins, then yields, then sleeps.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Longer than the gap between bursts of a busy peer, which so costs no system call.
const SPIN: Duration = Duration::from_micros(25);
/// Yielding lets a peer on the same core run at once, not at the end of our time slice.
const YIELD: Duration = Duration::from_micros(500);
/// A driver that may not yield spins for this long, in which an engine wakes and answers a small op.
const SPIN_WITHOUT_YIELDING: Duration = Duration::from_micros(100);
/// Reading the clock costs as much as several polls.
const POLLS_PER_READING: u32 = 32;

static MAY_YIELD: AtomicBool = AtomicBool::new(true);

/// Says whether this process's waits may yield, or must go from spinning straight to sleep.
///
/// A yield to a thread that computes costs the rest of that one's time slice, some milliseconds.
/// A sleeper gets the processor back as soon as it is woken.
pub fn allow_yielding(may_yield: bool) {
    MAY_YIELD.store(may_yield, Relaxed);
}

/// What [`allow_yielding`] was last told.
pub fn may_yield() -> bool {
    MAY_YIELD.load(Relaxed)
}

/// The state of one wait.
#[derive(Debug, Default)]
pub struct Backoff {
    polls: u32,
    since: Option<Instant>,
}

impl Backoff {
    /// Starts again, after progress.
    #[inline]
    pub fn reset(&mut self) {
        *self = Self::default();
    }

    /// Passes a moment after a poll that found nothing. Returns true when it is time to sleep.
    #[inline]
    pub fn pause(&mut self) -> bool {
        match self.spin() {
            Some(waited) if waited >= YIELD || !may_yield() => return true,
            Some(_) => std::thread::yield_now(),
            None => {}
        }
        false
    }

    /// As [`Self::pause`] for a driver, which does not yield if its device `is_contended`. Another
    /// VF's thread may then be on its core.
    #[inline]
    pub fn pause_for_device(&mut self, is_contended: impl FnOnce() -> bool) -> bool {
        match self.spin() {
            Some(waited) if is_contended() => return waited >= SPIN_WITHOUT_YIELDING,
            Some(waited) if waited >= YIELD => return true,
            Some(_) => std::thread::yield_now(),
            None => {}
        }
        false
    }

    /// Passes a moment in a wait that never sleeps. It yields once after each spell of spinning.
    #[inline]
    pub fn pause_awake(&mut self) {
        if self.spin().is_some() {
            if may_yield() {
                std::thread::yield_now();
            }
            self.reset();
        }
    }

    /// Spins once, or returns how long the wait has lasted if the time for spinning is over.
    #[inline]
    fn spin(&mut self) -> Option<Duration> {
        if self.polls == POLLS_PER_READING {
            let waited = self.since.get_or_insert_with(Instant::now).elapsed();
            if waited >= SPIN {
                return Some(waited);
            }
            self.polls = 0;
        }
        self.polls += 1;
        std::hint::spin_loop();
        None
    }
}
