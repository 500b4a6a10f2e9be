//! Memory that the device can reach.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;

use microtome_abi::Iova;
use microtome_os::{SharedMemory, Window};

use super::Port;
use super::releases::release;
use crate::{Error, ErrorKind, Result};

/// Pages that are mapped for DMA at their own address until dropped. New ones are zeroed.
///
/// No two regions of a process share an address, so one that is given to the wrong device fails
/// there instead of naming some other buffer.
pub(crate) struct Region {
    port: Arc<Port>,
    address: Iova,
    memory: Arc<SharedMemory>,
}

impl Region {
    pub(crate) fn new(port: &Arc<Port>, bytes: usize) -> Result<Self> {
        port.check()?;
        // The kernel would grant it, and end the process when the pages are touched.
        let system = rustix::system::sysinfo();
        let most = (system.totalram + system.totalswap).saturating_mul(system.mem_unit.into());
        if bytes as u64 > most {
            let message = format!("cannot allocate {bytes} bytes: this machine has {most}");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }

        let length = bytes
            .max(1)
            .checked_next_multiple_of(rustix::param::page_size());
        let (memory, file) = SharedMemory::create("microtome-dma", length.unwrap_or(usize::MAX))
            .map_err(|error| {
                Error::new(
                    ErrorKind::OutOfMemory,
                    format!("cannot allocate a buffer of {bytes} bytes: {error}"),
                )
            })?;

        let address = Iova(memory.as_ptr().addr().get() as u64);
        Self::offer(port, address, memory, file.as_fd(), 0)
    }

    /// The pages of `file` that the caller has mapped at `address`, which stays their DMA address.
    pub(crate) fn of_file(
        port: &Arc<Port>,
        address: Iova,
        bytes: usize,
        file: BorrowedFd<'_>,
        offset: u64,
    ) -> Result<Self> {
        port.check()?;
        let memory = SharedMemory::map(file, offset, bytes).map_err(Error::io("map the file"))?;
        Self::offer(port, address, memory, file, offset)
    }

    fn offer(
        port: &Arc<Port>,
        address: Iova,
        memory: SharedMemory,
        file: BorrowedFd<'_>,
        offset: u64,
    ) -> Result<Self> {
        let memory = Arc::new(memory);
        port.transport().map(address, &memory, file, offset)?;
        Ok(Self {
            port: port.clone(),
            address,
            memory,
        })
    }

    #[inline]
    pub(crate) fn address(&self) -> Iova {
        self.address
    }

    pub(crate) fn as_ptr(&self) -> NonNull<u8> {
        self.memory.as_ptr()
    }

    #[inline]
    pub(crate) fn window(&self) -> Window<'_> {
        self.memory.window()
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.port.check().is_ok() {
            // The pages stay until then, so that no other region gets their address.
            let (port, address, memory) = (self.port.clone(), self.address, self.memory.clone());
            // It fails only if the device has gone, and its mappings with it.
            release(move || _ = port.transport().unmap(address, memory.window().size()));
        }
    }
}
