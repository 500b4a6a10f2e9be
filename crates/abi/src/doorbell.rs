//! The handshake that lets either side sleep without losing a wake-up.
//!
//! Work is announced by the phase bit in the ring, so a side that is awake needs no signal. A side
//! that goes to sleep raises its flag, fences, and looks at the ring once more. A side that has
//! written to the ring fences and looks at the flag. The fences make at least one of them see the
//! other's store.

use crate::atomic::{AtomicU32, Ordering, fence};
use crate::{QueueId, SharedMemory};

const DOORBELL_BYTES: usize = 64;

/// Bytes in the doorbell page.
pub const PAGE_BYTES: usize = DOORBELL_BYTES * QueueId::COUNT;

/// A word that is the driver's own. The device only zeroes it, with the rest of the page, at a reset.
#[inline]
pub fn driver_word(page: &SharedMemory) -> &AtomicU32 {
    page.window().word32(8)
}

/// Not zero if other tenants may compute on the device's cores, as of the last kick. A driver that
/// yields its processor may then lose it for a whole time slice, and does better to sleep.
#[inline]
pub fn contention_word(page: &SharedMemory) -> &AtomicU32 {
    page.window().word32(12)
}

/// One side's announcement that it sleeps.
#[derive(Clone, Copy, Debug)]
pub struct SleepFlag<'a>(&'a AtomicU32);

impl<'a> SleepFlag<'a> {
    /// The flag that asks the driver for a kick.
    #[inline]
    pub fn of_engine(page: &'a SharedMemory, queue: QueueId) -> Self {
        Self(page.window().word32(queue.index() * DOORBELL_BYTES))
    }

    /// The flag that asks the engine for an interrupt.
    #[inline]
    pub fn of_driver(page: &'a SharedMemory, queue: QueueId) -> Self {
        Self(page.window().word32(queue.index() * DOORBELL_BYTES + 4))
    }

    /// Asks to be woken. Look at the ring again before sleeping.
    pub fn raise(self) {
        self.0.store(1, Ordering::Relaxed);
        // Orders the flag before the last look at the ring.
        fence(Ordering::SeqCst);
    }

    /// Withdraws the request.
    pub fn lower(self) {
        self.0.store(0, Ordering::Relaxed);
    }

    /// Call after writing to the ring: whether the other side must be woken. Says so once a sleep.
    #[inline]
    pub fn take(self) -> bool {
        // Orders the ring's entries before the look at the flag.
        fence(Ordering::SeqCst);
        self.0.load(Ordering::Relaxed) != 0 && self.0.swap(0, Ordering::Relaxed) != 0
    }
}

/// The sleeper's half: it raises its flags, and calls `sleep` unless a last `look` finds something.
///
/// `for_each_flag` applies its second argument to each flag of the sleeper.
pub fn sleep_unless<S, T>(
    sleeper: &mut S,
    for_each_flag: impl Fn(&S, fn(SleepFlag<'_>)),
    look: impl FnOnce(&mut S) -> Option<T>,
    sleep: impl FnOnce(),
) -> Option<T> {
    for_each_flag(sleeper, |flag| flag.raise());
    let found = look(sleeper);
    if found.is_none() {
        sleep();
    }
    for_each_flag(sleeper, |flag| flag.lower());
    found
}
