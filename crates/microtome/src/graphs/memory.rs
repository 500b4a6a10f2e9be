//! Memory that commands read and write.

use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::ptr::NonNull;
use std::sync::Arc;

use microtome_abi::Iova;
use microtome_abi::admin::Command;
use microtome_abi::ring::Segment;
use microtome_os::Window;
use zerocopy::IntoBytes;

use crate::driver::{Driver, Region};
use crate::{Device, Element, Error, Result};

/// A range of an allocation, on the device or on the host.
///
/// Clones and [slices](Self::slice) share the allocation. It is freed with the last of them, and
/// with the last command or graph that names one.
#[derive(Clone)]
pub struct Memory {
    allocation: Arc<Allocation>,
    offset: usize,
    length: usize,
}

struct Allocation {
    address: Iova,
    /// Absent for device memory.
    region: Option<Region>,
    driver: Arc<Driver>,
}

impl Device {
    /// Zeroed memory that only commands can reach. It counts against the quota.
    pub fn allocate_device(&self, bytes: usize) -> Result<Memory> {
        self.driver.hub.release_finished()?;
        let address = self.driver.create(Command::Allocate(bytes as u64))?;
        Ok(Memory::new(&self.driver, Iova(address), None, bytes))
    }

    /// Zeroed pages that both this process and commands can reach. They do not count against the quota.
    pub fn allocate_host(&self, bytes: usize) -> Result<Memory> {
        self.driver.hub.release_finished()?;
        let region = Region::new(&self.driver.port, bytes)?;
        let address = region.address();
        Ok(Memory::new(&self.driver, address, Some(region), bytes))
    }
}

impl Memory {
    fn new(driver: &Arc<Driver>, address: Iova, region: Option<Region>, length: usize) -> Self {
        let allocation = Allocation {
            address,
            region,
            driver: driver.clone(),
        };
        Self {
            allocation: Arc::new(allocation),
            offset: 0,
            length,
        }
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Some of its bytes. Commands take any alignment.
    pub fn slice(&self, bytes: impl RangeBounds<usize>) -> Result<Self> {
        let start = match bytes.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match bytes.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.length,
        };
        if start > end || end > self.length {
            let length = self.length;
            return Err(Error::invalid(format!(
                "bytes {start}..{end} are not within the memory's {length}"
            )));
        }
        Ok(Self {
            allocation: self.allocation.clone(),
            offset: self.offset + start,
            length: end - start,
        })
    }

    /// Its address as the device and drawings name it. That of host memory is its pointer, and
    /// those of device memory start at 2⁶³ and are never used twice.
    pub fn address(&self) -> u64 {
        self.allocation.address.offset(self.offset).0
    }

    /// The first byte of host memory. Commands change it while they run, so make no reference to it then.
    pub fn as_ptr(&self) -> Option<NonNull<u8>> {
        let base = self.allocation.region.as_ref()?.as_ptr();
        NonNull::new(base.as_ptr().wrapping_add(self.offset))
    }

    /// Copies values to the start of host memory.
    pub fn write<T: Element>(&self, values: &[T]) -> Result<()> {
        self.start(size_of_val(values))?.write(values.as_bytes());
        Ok(())
    }

    /// Fills `values` from the start of host memory.
    pub fn read_into<T: Element>(&self, values: &mut [T]) -> Result<()> {
        self.start(size_of_val(values))?.read(values.as_mut_bytes());
        Ok(())
    }

    /// A copy of all the whole values in host memory.
    pub fn read<T: Element>(&self) -> Result<Vec<T>> {
        self.start(0)?;
        let mut values = vec![T::default(); self.length / size_of::<T>()];
        self.read_into(&mut values).map(|()| values)
    }

    fn start(&self, bytes: usize) -> Result<Window<'_>> {
        self.allocation.driver.port.check_process()?;
        let region = self.allocation.region.as_ref().ok_or_else(|| {
            Error::invalid("only commands can reach device memory: copy through host memory")
        })?;
        if bytes > self.length {
            let length = self.length;
            return Err(Error::invalid(format!(
                "the values take {bytes} bytes, and the memory has {length}"
            )));
        }
        Ok(region.window().part(self.offset, bytes))
    }

    pub(super) fn driver(&self) -> &Arc<Driver> {
        &self.allocation.driver
    }

    pub(super) fn segment(&self) -> Segment {
        Segment::new(Iova(self.address()), self.length)
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let end = |memory: &Self| memory.offset + memory.length;
        Arc::ptr_eq(&self.allocation, &other.allocation)
            && self.offset.max(other.offset) < end(self).min(end(other))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.region.is_none() {
            // It fails only if the device has gone, and the memory with it.
            let _ = self.driver.order(Command::Free(self.address.0));
        }
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = self.as_ptr().map_or("device", |_| "host");
        let (bytes, address) = (self.length, self.address());
        write!(formatter, "{side} {address:#x}, {bytes} bytes")
    }
}
