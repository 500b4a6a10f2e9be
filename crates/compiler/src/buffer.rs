//! Aligned bytes that are paid for.

use std::ops::Range;
use std::sync::Arc;

use microtome_os::{Allocation, Lent, Spares};

use crate::error::Result;
use crate::{Budget, Charge};

/// Aligned bytes, charged to a budget for as long as they live.
pub struct Buffer {
    block: Lent<Block>,
    length: usize,
}

/// The memory of a [`Buffer`], which may be longer.
pub(crate) struct Block {
    bytes: Allocation,
    charge: Charge,
}

impl Buffer {
    /// What a buffer costs beyond its bytes: its constant's fields, a shape, and the allocator's headers.
    const OVERHEAD: usize = 448;

    pub(crate) fn zeroed(length: usize, budget: &Budget, purpose: &str) -> Result<Self> {
        let mut buffer = Self::untouched(length, budget, purpose)?;
        buffer.part_mut(0..length);
        Ok(buffer)
    }

    /// Zeros that are all charged now, and take memory only as [`Self::part_mut`] reaches them.
    pub fn untouched(length: usize, budget: &Budget, purpose: &str) -> Result<Self> {
        let block = Self::block(length, budget, purpose)?.into();
        Ok(Self { block, length })
    }

    /// Arbitrary bytes, in memory that goes back to `spares`.
    pub(crate) fn recycled(
        length: usize,
        spares: &Arc<Spares<Block>>,
        budget: &Budget,
    ) -> Result<Self> {
        let block = spares.lend(length, || Self::block(length, budget, "a tensor"))?;
        Ok(Self { block, length })
    }

    fn block(length: usize, budget: &Budget, purpose: &str) -> Result<Block> {
        let charge = budget.charge(length.saturating_add(Self::OVERHEAD), purpose)?;
        let Some(bytes) = Allocation::zeroed(length) else {
            drop(charge);
            return Err(budget.refused(length, purpose).into());
        };
        Ok(Block { bytes, charge })
    }

    /// All of it.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.block.bytes[..self.length]
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.block.bytes[..self.length]
    }

    /// A part that is about to be written.
    pub fn part_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        self.block.bytes.resident(range)
    }

    pub(crate) fn budget(&self) -> &Budget {
        self.block.charge.budget()
    }

    /// Keeps at most `length` bytes, and pays back what that frees. It must not be recycled.
    pub(crate) fn truncate(&mut self, length: usize) {
        let Block { bytes, charge } = &mut *self.block;
        charge.shrink(bytes.truncate(length));
        self.length = bytes.len();
    }
}
