//! Lets memory be unmapped while an engine thread is in the middle of a long batch.
//!
//! QEMU waits 5 s for the reply to an unmap, and one row may take minutes. But a kernel never sees
//! tenant memory, so the thread is *quiescent* while it computes, as an RCU reader is between its
//! critical sections. An unmap that finds it so need not wait: it marks the thread's DMA tables as stale,
//! and the thread replaces them before it touches tenant memory again.
//!
//! Each side stores its own flag and then loads the other's, all `SeqCst`. So either the unmap sees
//! that the thread is no longer quiescent, and waits, or the thread sees that its tables are stale.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Release, SeqCst};

/// One engine thread's flags, on a cache line that stays with its core.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Quiescence {
    is_quiescent: AtomicBool,
    is_stale: AtomicBool,
}

/// Ends a quiescent period when dropped, by a panic too.
pub(crate) struct Period<'a>(&'a Quiescence);

impl Quiescence {
    /// Nothing may touch tenant memory from now until [`Self::is_stale`] has been checked after the period.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Period<'_> {
        // Orders the thread's earlier accesses to tenant memory before the reply to an unmap.
        self.is_quiescent.store(true, Release);
        Period(self)
    }

    #[inline(always)]
    pub(crate) fn is_stale(&self) -> bool {
        self.is_stale.load(SeqCst)
    }

    /// The thread calls this before it takes the newest tables.
    pub(crate) fn clear_stale(&self) {
        self.is_stale.swap(false, SeqCst);
    }

    /// Call it after publishing a new table. Returns whether the thread is sure to use no older one.
    pub(crate) fn invalidate(&self) -> bool {
        self.is_stale.swap(true, SeqCst);
        self.is_quiescent.load(SeqCst)
    }
}

impl Drop for Period<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.is_quiescent.store(false, SeqCst);
    }
}
