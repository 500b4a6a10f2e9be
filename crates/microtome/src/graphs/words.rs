//! The words that signals store and waits compare, each on a cache line of its own.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use microtome_abi::Iova;
use microtome_abi::list::Mark;

use crate::driver::{Port, Region};
use crate::{Result, lock};

const LINE: usize = 64;
/// Mapping takes system calls, so words are mapped this many at a time.
const WORDS_PER_REGION: usize = 1024;

type Slot = (Arc<Region>, usize);

pub(super) struct WordPool {
    port: Arc<Port>,
    free: Mutex<Vec<Slot>>,
}

impl WordPool {
    pub(super) fn new(port: Arc<Port>) -> Arc<Self> {
        Arc::new(Self {
            port,
            free: Mutex::default(),
        })
    }

    /// A word that holds zero.
    pub(super) fn take(self: &Arc<Self>) -> Result<Arc<Word>> {
        self.port.check()?;
        let mut free = lock(&self.free);
        if free.is_empty() {
            let region = Arc::new(Region::new(&self.port, WORDS_PER_REGION * LINE)?);
            free.extend((0..WORDS_PER_REGION).map(|index| (region.clone(), index * LINE)));
        }

        let word = Word {
            slot: free.pop().expect("the pool has just been filled"),
            pool: self.clone(),
        };
        word.store(0);
        Ok(Arc::new(word))
    }
}

/// A word of shared memory. Whoever names it in a command keeps it until that command has ended.
pub(super) struct Word {
    slot: Slot,
    pool: Arc<WordPool>,
}

impl Word {
    #[inline]
    fn atomic(&self) -> &AtomicU64 {
        let (region, offset) = &self.slot;
        let [word] = region.window().part(*offset, LINE).words();
        word
    }

    pub(super) fn address(&self) -> Iova {
        self.slot.0.address().offset(self.slot.1)
    }

    pub(super) fn mark(&self, value: u64) -> Mark {
        let Iova(address) = self.address();
        Mark { address, value }
    }

    #[inline]
    pub(super) fn load(&self) -> u64 {
        // Orders the word before the results that it announces.
        self.atomic().load(Ordering::Acquire)
    }

    /// Stores `new` if it holds `old`, and says whether it did.
    pub(super) fn replace(&self, old: u64, new: u64) -> bool {
        let exchanged =
            (self.atomic()).compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire);
        exchanged.is_ok()
    }

    pub(super) fn store(&self, value: u64) {
        self.atomic().store(value, Ordering::Release);
    }
}

impl Drop for Word {
    fn drop(&mut self) {
        // A thread that did not survive a fork may hold the lock.
        if self.pool.port.check_process().is_ok() {
            lock(&self.pool.free).push(self.slot.clone());
        }
    }
}

/// The moment at which a word reaches a value, like a point on a timeline semaphore.
#[derive(Clone)]
pub(super) struct SyncPoint {
    pub word: Arc<Word>,
    pub value: u64,
}

impl SyncPoint {
    #[inline]
    pub(super) fn is_reached(&self) -> bool {
        self.word.load() >= self.value
    }

    pub(super) fn mark(&self) -> Mark {
        self.word.mark(self.value)
    }

    /// Declares it reached, when the commands that lead there will never run.
    pub(super) fn force(&self) {
        self.word.store(self.value);
    }
}
