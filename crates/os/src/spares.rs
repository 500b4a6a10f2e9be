//! Keeps large blocks of memory for their next use. The kernel clears every page of a new block,
//! which takes longer than filling it.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

/// The allocator reuses smaller blocks by itself.
pub const MIN_SPARE_BYTES: usize = 64 << 10;

/// Every loan looks through the idle blocks.
const MAX_IDLE_BLOCKS: usize = 256;

/// Blocks that their borrowers are done with. With those that are lent, they never take more memory
/// than was lent at one time.
pub struct Spares<T> {
    /// With their sizes, the oldest first. Nobody waits for the lock, which a fork may have left held.
    idle: Mutex<Vec<(usize, T)>>,
    max_idle_bytes: usize,
    lent_bytes: AtomicUsize,
    peak_bytes: AtomicUsize,
}

/// A block that goes back to its [`Spares`], if it has any, when it is dropped.
pub struct Lent<T> {
    block: ManuallyDrop<T>,
    bytes: usize,
    home: Weak<Spares<T>>,
}

impl<T> Spares<T> {
    /// One that keeps at most so many bytes.
    pub fn new(max_idle_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            idle: Mutex::default(),
            max_idle_bytes,
            lent_bytes: AtomicUsize::new(0),
            peak_bytes: AtomicUsize::new(0),
        })
    }

    /// A used block of at least `bytes`, or else the one of that size that `make` gives.
    pub fn lend<E>(
        self: &Arc<Self>,
        bytes: usize,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<Lent<T>, E> {
        if bytes < MIN_SPARE_BYTES {
            return make().map(Lent::from);
        }
        let (bytes, block) = match self.take(bytes) {
            Some(spare) => spare,
            None => (bytes, make()?),
        };
        let lent = self.lent_bytes.fetch_add(bytes, Relaxed) + bytes;
        self.peak_bytes.fetch_max(lent, Relaxed);
        Ok(Lent {
            block: ManuallyDrop::new(block),
            bytes,
            home: Arc::downgrade(self),
        })
    }

    /// Frees the idle blocks.
    pub fn clear(&self) {
        if let Ok(mut idle) = self.idle.try_lock() {
            idle.clear();
        }
    }

    /// The smallest block that fits with at most a third to spare. Without one, it makes room for one.
    fn take(&self, bytes: usize) -> Option<(usize, T)> {
        let mut idle = self.idle.try_lock().ok()?;
        let fits = |&at: &usize| (bytes..=bytes.saturating_add(bytes / 2)).contains(&idle[at].0);
        if let Some(best) = (0..idle.len()).filter(fits).min_by_key(|&at| idle[at].0) {
            return Some(idle.remove(best));
        }
        let lent = self.lent_bytes.load(Relaxed).saturating_add(bytes);
        shrink(
            &mut idle,
            self.peak_bytes.load(Relaxed).saturating_sub(lent),
        );
        None
    }

    fn keep(&self, bytes: usize, block: T) {
        self.lent_bytes.fetch_sub(bytes, Relaxed);
        if let Ok(mut idle) = self.idle.try_lock() {
            idle.push((bytes, block));
            shrink(&mut idle, self.max_idle_bytes);
        }
    }
}

/// Frees the oldest blocks until the others have at most `max_bytes`.
fn shrink<T>(idle: &mut Vec<(usize, T)>, max_bytes: usize) {
    let mut total: usize = idle.iter().map(|(bytes, _)| bytes).sum();
    while total > max_bytes || idle.len() > MAX_IDLE_BLOCKS {
        total -= idle.remove(0).0;
    }
}

impl<T> From<T> for Lent<T> {
    /// One that is simply freed.
    #[inline]
    fn from(block: T) -> Self {
        Self {
            block: ManuallyDrop::new(block),
            bytes: 0,
            home: Weak::new(),
        }
    }
}

impl<T> Deref for Lent<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.block
    }
}

impl<T> DerefMut for Lent<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.block
    }
}

impl<T> Drop for Lent<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the field is never used again.
        let block = unsafe { ManuallyDrop::take(&mut self.block) };
        if let Some(home) = self.home.upgrade() {
            home.keep(self.bytes, block);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNIT: usize = MIN_SPARE_BYTES;

    /// Each block that exists holds one reference to `census`.
    fn lend(spares: &Arc<Spares<Arc<()>>>, census: &Arc<()>, units: usize) -> Lent<Arc<()>> {
        let make = || Ok::<_, ()>(census.clone());
        spares.lend(units * UNIT, make).unwrap()
    }

    #[test]
    fn a_block_is_lent_again_only_for_a_size_that_it_suits() {
        let spares = Spares::new(usize::MAX);
        let lend = |units, name| *spares.lend(units * UNIT, || Ok::<_, ()>(name)).unwrap();
        assert_eq!(lend(10, "first"), "first");
        assert_eq!(lend(10, "second"), "first");
        assert_eq!(lend(8, "second"), "first");
        assert_eq!(lend(11, "larger"), "larger");
        assert_eq!(lend(2, "small"), "small");
    }

    #[test]
    fn a_tensor_that_keeps_growing_leaves_no_blocks_behind() {
        let (spares, census) = (Spares::new(usize::MAX), Arc::new(()));
        for units in 1..50 {
            drop(lend(&spares, &census, units));
            assert_eq!(Arc::strong_count(&census) - 1, 1);
        }
    }

    #[test]
    fn blocks_beyond_the_limit_are_freed_as_they_return() {
        let (spares, census) = (Spares::new(3 * UNIT), Arc::new(()));
        drop(Vec::from_iter((0..10).map(|_| lend(&spares, &census, 1))));
        assert_eq!(Arc::strong_count(&census) - 1, 3);
        spares.clear();
        assert_eq!(Arc::strong_count(&census) - 1, 0);
    }
}
