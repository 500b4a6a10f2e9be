//! A slice's memory. It is carved and kept, because freeing waits for every neighbour.
//!
//! Pinned memory that is kept while no block uses it is charged to nobody. So only a share of the
//! quota is kept, and a block beyond that has an allocation of its own, which ends with it.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use microtome_compiler::{Budget, Charge, OverBudget};

use crate::error::Result;
use crate::lock;
use crate::nvidia::driver::{Context, Memory, MemoryKind};
use crate::nvidia::stream::Stream;
use crate::ranges::Ranges;
use crate::schedule::ALIGNMENT;

/// Pinning takes time and the host's memory, so it is done as it is needed, at least this much.
const MIN_PINNED_CHUNK: usize = 1 << 20;

/// The most pinned memory that a slice keeps.
fn kept_limit(quota: usize) -> usize {
    quota / 4
}

/// The most of its tenant's memory that a slice locks.
pub(crate) fn locked_limit(quota: usize) -> usize {
    quota / 4
}

/// The most of the host's memory that a slice takes: all that is charged to its `quota` may lie
/// there, and beside that it keeps some pinned and locks some of its tenant's.
pub fn host_bytes(quota: usize) -> usize {
    quota.saturating_add(kept_limit(quota) + locked_limit(quota))
}

/// The size of a new chunk for a block of `bytes`, if the arena may grow by enough.
fn chunk_for(bytes: usize, room: usize) -> Option<usize> {
    (bytes <= room).then(|| bytes.next_power_of_two().max(MIN_PINNED_CHUNK).min(room))
}

pub(crate) struct Arena {
    context: Arc<Context>,
    kind: MemoryKind,
    /// The most that it keeps.
    limit: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    free: Ranges,
    chunks: Vec<Memory>,
}

impl State {
    fn kept_bytes(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.range.len()).sum()
    }
}

/// A part of an arena.
pub(crate) struct Block {
    arena: Arc<Arena>,
    pub range: Range<usize>,
    /// Present if the block lies in no chunk.
    own: Option<Memory>,
    _charge: Charge,
}

impl Arena {
    /// Device memory, all reserved now and zeroed, so that it holds nothing of an earlier slice.
    pub(crate) fn device(
        context: &Arc<Context>,
        bytes: usize,
        stream: &Stream,
    ) -> Result<Arc<Self>> {
        let arena = Self::empty(context, MemoryKind::Device, bytes);
        arena.grow(&mut lock(&arena.state), bytes, Some(stream))?;
        Ok(arena)
    }

    /// Pinned host memory, which grows as it is needed.
    pub(crate) fn pinned(context: &Arc<Context>, quota: usize) -> Arc<Self> {
        Self::empty(context, MemoryKind::Pinned, kept_limit(quota))
    }

    /// Follows a new quota. Device memory grows at once, by a chunk, and never shrinks.
    pub(crate) fn set_quota(&self, quota: usize, stream: &Stream) -> Result<()> {
        let limit = match self.kind {
            MemoryKind::Pinned => kept_limit(quota),
            MemoryKind::Device => quota,
        };
        let missing = limit.saturating_sub(self.kept_bytes());
        let is_short = self.kind == MemoryKind::Device && missing > 0;
        // Zeroing takes long, and a stage that allocates must not wait for it.
        let chunk = is_short.then(|| self.allocate(missing, Some(stream)));

        let (chunk, mut state) = (chunk.transpose()?, lock(&self.state));
        if let Some(chunk) = chunk {
            state.free.add(chunk.range.clone());
            state.chunks.push(chunk);
        }
        self.limit.store(limit, Ordering::Relaxed);
        Ok(())
    }

    fn empty(context: &Arc<Context>, kind: MemoryKind, limit: usize) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            kind,
            limit: limit.into(),
            state: Mutex::default(),
        })
    }

    fn allocate(&self, bytes: usize, stream: Option<&Stream>) -> Result<Memory> {
        let memory = Memory::new(&self.context, self.kind, bytes)?;
        // SAFETY: nothing else knows of it yet.
        unsafe { zero([memory.range.clone()].into_iter(), stream) }?;
        Ok(memory)
    }

    fn grow(&self, state: &mut State, bytes: usize, stream: Option<&Stream>) -> Result<()> {
        let chunk = self.allocate(bytes, stream)?;
        state.free.add(chunk.range.clone());
        state.chunks.push(chunk);
        Ok(())
    }

    pub(crate) fn carve(
        self: &Arc<Self>,
        bytes: usize,
        budget: &Budget,
        purpose: &str,
    ) -> Result<Block, microtome_compiler::Error> {
        let bytes = bytes
            .max(1)
            .checked_next_multiple_of(ALIGNMENT)
            .unwrap_or(usize::MAX);
        let charge = budget.charge(bytes, purpose)?;
        let mut state = lock(&self.state);

        let limit = self.limit.load(Ordering::Relaxed);
        let room = limit.saturating_sub(state.kept_bytes());
        if state.free.largest_gap() < bytes
            && let Some(chunk) = chunk_for(bytes, room)
        {
            self.grow(&mut state, chunk, None)?;
        }

        let (range, own) = match (state.free.take(bytes), self.kind) {
            (Some(range), _) => (range, None),
            (None, MemoryKind::Pinned) => {
                let own = self.allocate(bytes, None)?;
                (own.range.clone(), Some(own))
            }
            (None, MemoryKind::Device) => {
                let shortage = OverBudget {
                    purpose: format!("{purpose}, in one piece,"),
                    needed: bytes,
                    free: state.free.largest_gap(),
                    limit,
                };
                return Err(shortage.into());
            }
        };
        Ok(Block {
            arena: self.clone(),
            range,
            own,
            _charge: charge,
        })
    }

    pub(crate) fn kept_bytes(&self) -> usize {
        lock(&self.state).kept_bytes()
    }

    #[cfg(feature = "internal-testing")]
    pub(crate) fn leftover_bytes(&self, stream: &Stream) -> Result<usize> {
        let (state, mut count) = (lock(&self.state), 0);
        for range in state.free.stale() {
            let mut copy = vec![0_u8; range.len()];
            // SAFETY: the lock keeps the range free, and the copy outlives the wait.
            unsafe { stream.copy(range.start, copy.as_mut_ptr() as usize, copy.len()) }?;
            stream.synchronize()?;
            count += copy.iter().filter(|&&byte| byte != 0).count();
        }
        Ok(count)
    }

    /// Zeroes every byte that has been used and is in no block now.
    pub(crate) fn clear(&self, stream: &Stream) -> Result<()> {
        let state = lock(&self.state);
        let stream = (self.kind == MemoryKind::Device).then_some(stream);
        // SAFETY: the ranges are free, and the lock keeps them so.
        unsafe { zero(state.free.stale(), stream) }
    }
}

/// Zeroes device memory on `stream`, or with no stream host memory.
///
/// # Safety
/// The ranges are allocated and unused.
unsafe fn zero(ranges: impl Iterator<Item = Range<usize>>, stream: Option<&Stream>) -> Result<()> {
    for range in ranges {
        // SAFETY: the caller's promise.
        unsafe {
            match stream {
                Some(stream) => stream.fill(range, 0)?,
                None => (range.start as *mut u8).write_bytes(0, range.len()),
            }
        }
    }
    stream.map_or(Ok(()), Stream::synchronize)
}

impl Drop for Block {
    fn drop(&mut self) {
        match self.own {
            // SAFETY: it is pinned memory of this block's alone, and is freed only after this.
            Some(_) => unsafe { (self.range.start as *mut u8).write_bytes(0, self.range.len()) },
            None => lock(&self.arena.state).free.give_back(self.range.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_hold_their_blocks_and_never_pass_the_share_that_is_kept() {
        const QUOTA: usize = 64 << 20;
        let (mut kept, mut declined) = (0, 0);
        // No block fits in an earlier one's chunk.
        for bytes in (16..26).map(|power| (1 << power) + ALIGNMENT) {
            match chunk_for(bytes, kept_limit(QUOTA) - kept) {
                Some(chunk) => {
                    assert!(chunk >= bytes);
                    kept += chunk;
                }
                None => declined += 1,
            }
        }

        assert!((1..=QUOTA / 4).contains(&kept) && declined > 0);
        assert!(QUOTA + kept + locked_limit(QUOTA) <= host_bytes(QUOTA));
    }
}
