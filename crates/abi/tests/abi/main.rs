//! The rings and the doorbells: their layout, and under loom every way that two threads can use them.

mod atomic;
mod entries;
mod interleavings;

// The product's own files, which find loom's atomics and the page below at the root of this crate.
#[allow(dead_code)]
#[path = "../../src/doorbell.rs"]
mod doorbell;
#[allow(dead_code)]
#[path = "../../src/ring.rs"]
mod ring;

use microtome_abi::{Iova, QueueId};

/// The first doorbell of the page, since loom's atomics cannot lie in a mapping.
#[derive(Debug, Default)]
struct SharedMemory([atomic::AtomicU32; 2]);

impl SharedMemory {
    fn window(&self) -> &Self {
        self
    }

    fn word32(&self, offset: usize) -> &atomic::AtomicU32 {
        &self.0[offset / 4]
    }
}
