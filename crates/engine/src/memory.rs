//! Device memory that a tenant has allocated, and the table that translates its addresses.

use std::sync::Arc;

use microtome_abi::{Iova, to_usize};
use microtome_compiler::{Budget, Charge, Error, OverBudget};
use microtome_os::{SharedMemory, Window};

use crate::backend::{DeviceFailed, Memory};
use crate::dma::Hint;

/// A constant, because a sandboxed worker may not ask the kernel.
const PAGE: usize = 4096;

/// Device memory of a back end that computes in this process.
pub(crate) struct PlainMemory {
    pages: SharedMemory,
    _charge: Charge,
}

impl PlainMemory {
    pub(crate) fn new(bytes: usize, budget: &Budget) -> Result<Self, Error> {
        let whole_pages = bytes.checked_next_multiple_of(PAGE);
        let bytes = whole_pages.unwrap_or(usize::MAX);
        let charge = budget.charge(bytes, "an allocation")?;
        let pages = SharedMemory::private(bytes).map_err(|_| OverBudget {
            purpose: "an allocation, which the system refused,".to_owned(),
            needed: bytes,
            free: budget.free() + bytes,
            limit: budget.limit(),
        })?;
        Ok(Self {
            pages,
            _charge: charge,
        })
    }
}

impl Memory for PlainMemory {
    fn read(&self, offset: usize, target: &mut [u8]) -> Result<(), DeviceFailed> {
        self.pages.window().part(offset, target.len()).read(target);
        Ok(())
    }

    fn write(&self, offset: usize, source: &[u8]) -> Result<(), DeviceFailed> {
        self.pages.window().part(offset, source.len()).write(source);
        Ok(())
    }

    fn window(&self) -> Option<Window<'_>> {
        Some(self.pages.window())
    }
}

#[derive(Clone)]
pub(crate) struct Allocation {
    pub address: Iova,
    pub length: usize,
    pub memory: Arc<dyn Memory>,
}

impl Allocation {
    /// The offset of a range that lies wholly inside.
    #[inline]
    fn offset_of(&self, address: Iova, length: usize) -> Option<usize> {
        let offset = to_usize(address.0.wrapping_sub(self.address.0));
        (offset <= self.length && length <= self.length - offset).then_some(offset)
    }
}

/// Allocations in address order.
#[derive(Clone, Default)]
pub(crate) struct MemoryTable(pub Arc<[Allocation]>);

impl MemoryTable {
    /// The allocation that holds all of a range, and the range's offset in it.
    #[inline]
    pub(crate) fn find(
        &self,
        address: Iova,
        length: usize,
        hint: &mut Hint,
    ) -> Option<(&Allocation, usize)> {
        let lookup = |index: usize| {
            let allocation = self.0.get(index)?;
            Some((allocation, allocation.offset_of(address, length)?))
        };
        lookup(hint.0).or_else(|| {
            let after = self.0.partition_point(|next| next.address <= address);
            hint.0 = after.checked_sub(1)?;
            lookup(hint.0)
        })
    }
}
