//! Aligned bytes that are paid for.

use std::ops::Range;

use microtome_os::Allocation;

use crate::error::Result;
use crate::{Budget, Charge};

/// Aligned bytes, charged to a budget for as long as they live.
pub struct Buffer {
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
        let charge = budget.charge(length.saturating_add(Self::OVERHEAD), purpose)?;
        let Some(bytes) = Allocation::zeroed(length) else {
            drop(charge);
            return Err(budget.refused(length, purpose).into());
        };
        Ok(Self { bytes, charge })
    }

    /// All of it.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    /// A part that is about to be written.
    pub fn part_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        self.bytes.resident(range)
    }

    pub(crate) fn budget(&self) -> &Budget {
        self.charge.budget()
    }

    /// Keeps at most `length` bytes, and pays back what that frees.
    pub(crate) fn truncate(&mut self, length: usize) {
        self.charge.shrink(self.bytes.truncate(length));
    }
}
