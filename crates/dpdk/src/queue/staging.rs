//! Memory that the device can reach, for the inputs or the outputs of ops whose own it cannot.
//!
//! Ops complete in order, so it is a ring. A large ring would sweep the caches, so there are several
//! sizes: a queue pair starts on the smallest, and moves to a larger one when that is full. The pages of
//! a size that it never needs are never touched.

use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use microtome::{Buffer, Device};

use crate::chain::Run;

const CACHE_LINE: usize = 64;

/// The smallest ring has 2 to this power of bytes.
const SMALLEST_ORDER: usize = 16;

/// Beyond this, a queue pair takes fewer large ops than it has descriptors.
const MAX_WAITING_BYTES: usize = 16 << 20;

/// The memory for each size of ring. Entry `n` has 2^n bytes. Entries are added while the queue pair
/// runs, and never taken away.
pub struct RingSizes([OnceLock<RingMemory>; usize::BITS as usize]);

struct RingMemory {
    start: NonNull<u8>,
    _memory: Buffer,
}

// SAFETY: `start` is the buffer's, and the ring gives each of its bytes to one op at a time.
unsafe impl Send for RingMemory {}
// SAFETY: as above.
unsafe impl Sync for RingMemory {}

impl RingSizes {
    pub fn new(device: &Device) -> microtome::Result<Arc<Self>> {
        let sizes = Self([const { OnceLock::new() }; _]);
        sizes.add(device, SMALLEST_ORDER)?;
        Ok(Arc::new(sizes))
    }

    /// Makes room for `depth` ops of up to `bytes` bytes.
    pub fn reserve(&self, device: &Device, depth: usize, bytes: usize) -> microtome::Result<()> {
        // An op does not wrap round the end, which can waste the room of one.
        let wanted = bytes.next_multiple_of(CACHE_LINE).saturating_mul(depth + 1);
        let top = wanted.min(MAX_WAITING_BYTES).max(bytes).next_power_of_two();

        let top = top.ilog2() as usize;
        let mut orders = (SMALLEST_ORDER..=top).rev().step_by(2);
        orders.try_for_each(|order| self.add(device, order))
    }

    fn add(&self, device: &Device, order: usize) -> microtome::Result<()> {
        if self.0[order].get().is_none() {
            let mut memory = device.allocate(1 << order)?;
            let start = NonNull::from(&mut *memory).cast();
            self.0[order].get_or_init(|| RingMemory {
                start,
                _memory: memory,
            });
        }
        Ok(())
    }
}

/// A position in a ring, which only rises while any op is in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(usize);

/// The ring that the enqueuer fills at present.
pub struct Ring {
    sizes: Arc<RingSizes>,
    start: NonNull<u8>,
    /// A power of two.
    size: usize,
    /// The bytes from `tail` to `head` are in use.
    head: usize,
    tail: usize,
}

impl Ring {
    pub fn new(sizes: Arc<RingSizes>) -> Self {
        let smallest = sizes.0[SMALLEST_ORDER]
            .get()
            .expect("there is always a smallest ring");
        Self {
            start: smallest.start,
            size: 1 << SMALLEST_ORDER,
            head: 0,
            tail: 0,
            sizes,
        }
    }

    /// Two bursts never share a cache line. An empty ring starts again, on lines that are warm.
    #[inline]
    pub fn begin_burst(&mut self, is_empty: bool) {
        if is_empty {
            (self.head, self.tail) = (0, 0);
        }
        self.head = self.head.next_multiple_of(CACHE_LINE);
    }

    #[inline(always)]
    pub fn take(&mut self, bytes: usize) -> Option<Run> {
        let mut offset = self.head & (self.size - 1);
        let mut skipped = 0;
        if offset + bytes > self.size {
            (skipped, offset) = (self.size - offset, 0);
        }

        let head = self.head + skipped + bytes;
        if head - self.tail > self.size {
            return self.grow(bytes);
        }
        self.head = head;
        // SAFETY: the bytes from `offset` lie within the ring.
        Some(Run::slice_from_raw_parts(
            unsafe { self.start.add(offset) },
            bytes,
        ))
    }

    /// Moves to a larger ring. The ops that are in this one finish there.
    #[cold]
    fn grow(&mut self, bytes: usize) -> Option<Run> {
        let least = bytes.max(self.size + 1).next_power_of_two().ilog2() as usize;
        let mut larger = self.sizes.0.iter().enumerate().skip(least);
        (self.start, self.size) =
            larger.find_map(|(order, memory)| Some((memory.get()?.start, 1 << order)))?;

        self.tail = self.head.next_multiple_of(self.size);
        self.head = self.tail + bytes;
        Some(Run::slice_from_raw_parts(self.start, bytes))
    }

    /// Undoes the last `take`.
    pub fn give_back(&mut self, run: Run) {
        self.head -= run.len();
    }

    /// The end of all that has been taken.
    #[inline]
    pub fn mark(&self) -> Mark {
        Mark(self.head)
    }

    /// Frees everything up to `mark`.
    #[inline]
    pub fn release(&mut self, mark: Mark) {
        self.tail = self.tail.max(mark.0);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use microtome::DeviceOptions;

    use super::*;

    #[test]
    fn a_ring_holds_its_depth_of_ops_and_no_two_share_a_byte() {
        const DEPTH: usize = 20;
        const LARGEST: usize = 50_000;

        let device = Device::open(&DeviceOptions::embedded()).unwrap();
        let sizes = RingSizes::new(&device).unwrap();
        sizes.reserve(&device, DEPTH, LARGEST).unwrap();
        let mut ring = Ring::new(sizes);

        let mut random = fastrand::Rng::with_seed(1);
        let mut waiting = VecDeque::<(Run, Mark)>::new();
        for step in 0..20_000 {
            if waiting.len() == DEPTH || random.u8(..5) < 2 {
                waiting.pop_front().inspect(|&(_, mark)| ring.release(mark));
                continue;
            }

            // The ops grow, so that each ring goes round before the next is needed.
            ring.begin_burst(waiting.is_empty());
            let run = ring
                .take(random.usize(1..=LARGEST.min(3 * step + 1)))
                .unwrap();
            let bounds = |run: Run| (run.addr().get(), run.addr().get() + run.len());
            let (start, end) = bounds(run);
            assert!(end <= ring.start.addr().get() + ring.size);
            for (other_start, other_end) in waiting.iter().map(|&(other, _)| bounds(other)) {
                assert!(end <= other_start || other_end <= start, "step {step}");
            }
            waiting.push_back((run, ring.mark()));
        }
        assert!(ring.size > 1 << SMALLEST_ORDER);
    }
}
