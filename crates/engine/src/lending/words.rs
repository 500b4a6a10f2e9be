//! What an elastic VF tells its neighbours.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use microtome_abi::to_usize;
use microtome_os::SharedMemory;

use super::{MICROSECOND, MILLISECOND};

/// As many as a process can be pinned to.
const MAX_THREADS: usize = 1024;
const BID_BYTES: usize = 128;
const BYTES: usize = BID_BYTES + MAX_THREADS * size_of::<u64>();

/// A bid lasts no longer than this, so that a borrower which stops or dies keeps no core.
pub(super) const MAX_BID_LIFE: u64 = 50 * MILLISECOND;

/// How long a thread sleeps before its core is lent. A busy tenant's next op comes sooner.
const GRACE: u64 = 200 * MICROSECOND;

/// Shared memory that one VF writes, and that its neighbours read without trusting it.
///
/// It holds the VF's bid for cores, and for each of its threads the time from which that one's core
/// may be borrowed. Zeros are a VF that does nothing.
#[derive(Debug)]
pub struct Words(SharedMemory);

impl Words {
    /// The file of new words.
    pub fn create() -> io::Result<OwnedFd> {
        Ok(SharedMemory::create("microtome-lending", BYTES)?.1)
    }

    /// The VF's own.
    pub fn open(file: impl AsFd) -> io::Result<Self> {
        SharedMemory::map(file, 0, BYTES).map(Self)
    }

    /// A neighbour's.
    pub fn open_read_only(file: impl AsFd) -> io::Result<Self> {
        SharedMemory::map_read_only(file, BYTES).map(Self)
    }

    fn thread(&self, index: usize) -> &AtomicU64 {
        let offset = BID_BYTES + index.min(MAX_THREADS - 1) * size_of::<u64>();
        &self.0.window().part(offset, size_of::<u64>()).words::<1>()[0]
    }

    pub(super) fn set_awake(&self, thread: usize) {
        self.thread(thread).store(u64::MAX, Relaxed);
    }

    pub(super) fn set_asleep(&self, thread: usize, now: u64) {
        self.thread(thread).store(now + GRACE, Relaxed);
    }

    pub(super) fn is_idle(&self, thread: usize, now: u64) -> bool {
        self.thread(thread).load(Relaxed) <= now
    }

    pub(super) fn bid(&self, cores: usize, until: u64) {
        let [wanted, expiry] = self.0.window().words();
        wanted.store(cores as u64, Relaxed);
        expiry.store(until, Relaxed);
    }

    /// Ends the bid once the VF's cores can be lent themselves.
    pub(super) fn withdraw_bid(&self, now: u64) {
        let [_, expiry] = self.0.window().words();
        expiry.fetch_min(now + GRACE, Relaxed);
    }

    /// How many cores the VF could use.
    pub(super) fn wanted(&self, now: u64) -> usize {
        let [wanted, expiry] = self.0.window().words();
        // The bid may be a little younger than `now`.
        match expiry.load(Relaxed).wrapping_sub(now) <= 2 * MAX_BID_LIFE {
            true => to_usize(wanted.load(Relaxed)),
            false => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bid_that_is_not_renewed_lapses_whatever_end_it_states() {
        let file = Words::create().unwrap();
        let (own, seen) = (
            Words::open(&file).unwrap(),
            Words::open_read_only(&file).unwrap(),
        );
        let now = 1000 * MILLISECOND;

        own.bid(3, now + MAX_BID_LIFE);
        assert_eq!(
            [now, now + MAX_BID_LIFE + 1].map(|it| seen.wanted(it)),
            [3, 0]
        );
        own.bid(3, u64::MAX);
        assert_eq!(seen.wanted(now), 0);
    }
}
