//! The ways to reach a function's registers, memory table and interrupts. One driver sits above them.

#[cfg(feature = "embedded")]
mod embedded;
pub(crate) mod socket;
mod vfio;

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use microtome_abi::registers::Register;
use microtome_abi::vfio_user::{MAX_MAPPED_FILES, MAX_MAPPINGS};
use microtome_abi::{Iova, QueueId};
use microtome_os::{SharedMemory, paths};

use crate::driver::Interrupts;
use crate::{DeviceOptions, Error, ErrorKind, Result};

/// Why a guest has lost a device that is no longer enabled. It cannot tell these causes apart.
pub(crate) const RESET_OR_MIGRATED: &str =
    "it has been reset, or this guest has been migrated or restored";

/// Does one step of an inline queue's work, and says whether anything happened.
pub(crate) type InlineStep = Arc<dyn Fn() -> bool + Send + Sync>;

/// A connection to one function. When the device dies or is taken away, it tells its
/// [`Interrupts`] without being asked, because the driver makes no system call while it polls.
pub(crate) trait Transport: Send + Sync {
    fn read(&self, register: Register) -> Result<u32>;

    /// When it returns, the write has taken effect.
    fn write(&self, register: Register, value: u32) -> Result<()>;

    /// Writes the kick register, without allocating or waiting for an answer.
    fn kick(&self, queue: QueueId);

    /// The doorbell page, which stays mapped until the transport is dropped.
    fn doorbells(&self) -> Arc<SharedMemory>;

    /// Maps all of `memory`, which is `file` from `offset` on, for reading and writing.
    fn map(
        &self,
        address: Iova,
        memory: &Arc<SharedMemory>,
        file: BorrowedFd<'_>,
        offset: u64,
    ) -> Result<()>;

    fn unmap(&self, address: Iova, length: usize) -> Result<()>;

    /// Makes a queue's vector signal `event`, which is [`Interrupts::event`] of that queue.
    fn route_interrupt(&self, queue: QueueId, event: BorrowedFd<'_>) -> Result<()>;

    /// Whether the device calls [`Interrupts::raise`] itself, so that no vector needs a route.
    fn raises_interrupts_directly(&self) -> bool {
        false
    }

    /// Gives the function back, after the driver has disabled it. Later calls may fail.
    fn close(&self);

    /// The work of a queue that was created inline.
    fn inline_step(&self, _queue: QueueId) -> Option<InlineStep> {
        None
    }
}

pub(crate) fn open(
    options: &DeviceOptions,
    interrupts: Arc<Interrupts>,
) -> Result<Box<dyn Transport>> {
    let Some(name) = &options.vf else {
        return open_embedded(options, interrupts);
    };
    if let Some(setting) = options.embedded_setting() {
        return Err(Error::invalid(format!(
            "`{setting}` is a setting of the embedded device, not of a VF"
        )));
    }

    if let Ok(address) = name.parse() {
        return Ok(Box::new(vfio::Vfio::open(address, interrupts)?));
    }

    let path = paths::vf_socket(name);
    if path.starts_with(paths::run_directory()) {
        socket::trusted_run_directory()?;
    }
    Ok(Box::new(socket::Socket::connect(&path, interrupts)?))
}

#[cfg(feature = "embedded")]
fn open_embedded(
    options: &DeviceOptions,
    interrupts: Arc<Interrupts>,
) -> Result<Box<dyn Transport>> {
    Ok(Box::new(embedded::Embedded::new(options, interrupts)?))
}

#[cfg(not(feature = "embedded"))]
fn open_embedded(_: &DeviceOptions, _: Arc<Interrupts>) -> Result<Box<dyn Transport>> {
    let message = "this build has no embedded device: name a VF, or turn on the `embedded` feature";
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// The error for a range that the device would not map because it has mapped too much already.
fn mapping_limit(length: usize) -> Error {
    let message = format!(
        "cannot map {length} more bytes: the device's limit on DMA memory is reached, \
         in bytes, at {MAX_MAPPINGS} ranges, or on a VF at {MAX_MAPPED_FILES} buffers and files"
    );
    Error::new(ErrorKind::OutOfMemory, message)
}
