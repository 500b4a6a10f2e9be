//! Device memory that a tenant asks for by itself.

use std::any::Any;
use std::sync::Arc;

use microtome_compiler::{Budget, Error};
use microtome_engine::backend::{DeviceFailed, Memory};

use crate::Slice;
use crate::memory::Block;

pub(super) struct Allocation {
    block: Block,
    slice: Arc<Slice>,
}

impl Allocation {
    pub(super) fn new(slice: &Arc<Slice>, bytes: usize, budget: &Budget) -> Result<Self, Error> {
        let block = slice.device_memory.carve(bytes, budget, "an allocation")?;
        // SAFETY: the block is ours alone, and outlives the wait.
        unsafe { slice.copy_stream.fill(block.range.clone(), 0) }?;
        slice.copy_stream.synchronize()?;
        let slice = slice.clone();
        Ok(Self { block, slice })
    }

    pub(super) fn of(memory: &dyn Memory) -> &Self {
        let memory: &dyn Any = memory;
        memory
            .downcast_ref()
            .expect("a back end is given only its own memory")
    }

    /// The address of `bytes` bytes at `offset`.
    pub(super) fn address(&self, offset: usize, bytes: usize) -> usize {
        // A stray address could be a neighbour's, so the engine's check is repeated.
        assert!(offset.saturating_add(bytes) <= self.block.range.len());
        self.block.range.start + offset
    }

    /// Makes copies of a source, a target and a length, and waits for them all.
    ///
    /// # Safety
    /// Every range is valid for the call.
    unsafe fn copy(&self, copies: &[[usize; 3]]) -> Result<(), DeviceFailed> {
        let (card, stream) = (self.slice.card(), &self.slice.copy_stream);
        if card.has_failed() {
            return Err(DeviceFailed);
        }
        let started = copies.iter().try_for_each(|&[source, target, bytes]| {
            // SAFETY: the caller's promise.
            unsafe { stream.copy(source, target, bytes) }
        });
        let copied = started.and(stream.synchronize());
        copied.map_err(|error| {
            card.fail(error);
            DeviceFailed
        })
    }
}

impl Memory for Allocation {
    fn read(&self, offset: usize, target: &mut [u8]) -> Result<(), DeviceFailed> {
        let source = self.address(offset, target.len());
        // SAFETY: one range is in the block, and the other is borrowed.
        unsafe { self.copy(&[[source, target.as_mut_ptr() as usize, target.len()]]) }
    }

    fn write(&self, offset: usize, source: &[u8]) -> Result<(), DeviceFailed> {
        let target = self.address(offset, source.len());
        // SAFETY: as above.
        unsafe { self.copy(&[[source.as_ptr() as usize, target, source.len()]]) }
    }

    fn write_all(&self, pieces: &[(usize, &[u8])]) -> Result<(), DeviceFailed> {
        let copy = |&(offset, source): &(usize, &[u8])| {
            let target = self.address(offset, source.len());
            [source.as_ptr() as usize, target, source.len()]
        };
        // SAFETY: as above.
        unsafe { self.copy(&Vec::from_iter(pieces.iter().map(copy))) }
    }
}
