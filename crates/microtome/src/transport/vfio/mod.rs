//! A VF that this machine has been given as a PCI device, reached through Linux's VFIO.

mod function;
mod kernel;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::thread::JoinHandle;

use microtome_abi::doorbell::PAGE_BYTES;
use microtome_abi::registers::{CONTROL_ENABLE, DOORBELLS, Register, State};
use microtome_abi::{Iova, QueueId};
use microtome_os::SharedMemory;
use microtome_pci::PciAddress;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::Resource;
use vfio_bindings::bindings::vfio::{VFIO_PCI_MSIX_IRQ_INDEX, VFIO_PCI_REQ_IRQ_INDEX};

use self::function::Function;
use super::{RESET_OR_MIGRATED, Transport, mapping_limit};
use crate::driver::Interrupts;
use crate::{Error, ErrorKind, Result, lock};

/// A device that has died sends no interrupt, so its status is read this often.
const WATCH_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

const CLOSED: &str = "it has been closed";

pub(super) struct Vfio {
    shared: Arc<Shared>,
    doorbells: Arc<SharedMemory>,
    watcher: Option<JoinHandle<()>>,
}

/// What the driver's threads share with the watcher.
struct Shared {
    /// Empty once the function has been given back.
    function: RwLock<Option<Function>>,
    /// Whether the driver has enabled the function. Held while that is changed or checked.
    enabled: Mutex<bool>,
    /// Ends the watch. Closing signals it, and so does a kernel that wants the device back.
    release: OwnedFd,
    interrupts: Arc<Interrupts>,
}

impl Vfio {
    pub(super) fn open(address: PciAddress, interrupts: Arc<Interrupts>) -> Result<Self> {
        let function = Function::open(address)?;
        let doorbells =
            SharedMemory::map(function.device.file(), function.bar + DOORBELLS, PAGE_BYTES)
                .map_err(Error::io("map the doorbell page"))?;

        let release = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(Error::io("create an eventfd"))?;
        (function.device)
            .route(VFIO_PCI_REQ_IRQ_INDEX, 0, &[Some(release.as_fd())])
            .map_err(Error::io("set up an interrupt"))?;

        let shared = Arc::new(Shared {
            function: RwLock::new(Some(function)),
            enabled: Mutex::new(false),
            release,
            interrupts,
        });
        let watched = shared.clone();
        let watcher = microtome_os::thread::spawn("microtome-watch", move || watched.watch())
            .map_err(Error::io("start a thread"))?;

        Ok(Self {
            shared,
            doorbells: Arc::new(doorbells),
            watcher: Some(watcher),
        })
    }

    /// A mapping keeps the device open, and other threads may still look at this one. So it is
    /// replaced, in one step, by plain memory.
    fn detach_doorbells(&self) {
        let page = self.doorbells.as_ptr().as_ptr().cast();
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::PRIVATE | MapFlags::FIXED;
        // SAFETY: the range is exactly the doorbell page, whose bytes may change at any moment.
        let _ = unsafe { rustix::mm::mmap_anonymous(page, PAGE_BYTES, protection, flags) };
    }
}

impl Shared {
    /// The outer error says that the function has been given back.
    fn with_function<R>(&self, action: impl FnOnce(&Function) -> R) -> Result<R> {
        let function = self.function.read().unwrap_or_else(PoisonError::into_inner);
        function
            .as_ref()
            .map(action)
            .ok_or_else(|| self.interrupts.lose(CLOSED))
    }

    fn watch(&self) {
        let reason = loop {
            let release = &mut [PollFd::new(&self.release, PollFlags::IN)];
            if rustix::event::poll(release, Some(&WATCH_INTERVAL)) == Ok(1) {
                break "the kernel has asked for it back, to unbind or unplug it";
            }
            if let Some(fault) = self.fault() {
                break fault;
            }
        };

        // Ops go back to their owners once the device counts as lost, so it must stop first.
        let _ = self.with_function(|function| function.write(Register::Control, 0));
        self.interrupts.lose(reason);
    }

    fn fault(&self) -> Option<&'static str> {
        let is_reset = |status| [State::Disabled as u32, State::Resetting as u32].contains(&status);
        let enabled = lock(&self.enabled);
        match self.with_function(|function| function.read(Register::Status)) {
            Err(_) => Some(CLOSED),
            Ok(Err(_) | Ok(u32::MAX)) => Some(
                "it does not answer: its worker has ended, the host has reset the VF, \
                     or this guest has been migrated or restored",
            ),
            Ok(Ok(status)) if status == State::Failed as u32 => Some("its engine has failed"),
            Ok(Ok(status)) if *enabled && is_reset(status) => Some(RESET_OR_MIGRATED),
            Ok(Ok(_)) => None,
        }
    }
}

impl Transport for Vfio {
    fn read(&self, register: Register) -> Result<u32> {
        let value = self
            .shared
            .with_function(|function| function.read(register))?;
        value.map_err(Error::io("read a register"))
    }

    fn write(&self, register: Register, value: u32) -> Result<()> {
        let mut enabled = lock(&self.shared.enabled);
        if register == Register::Control {
            *enabled = value & CONTROL_ENABLE != 0;
        }

        let written = self
            .shared
            .with_function(|function| function.write(register, value))?;
        written.map_err(Error::io("write a register"))
    }

    fn kick(&self, queue: QueueId) {
        // If the device has gone, the watcher says so.
        let _ = self
            .shared
            .with_function(|function| function.post(Register::Kick, queue.number()));
    }

    fn doorbells(&self) -> Arc<SharedMemory> {
        self.doorbells.clone()
    }

    fn map(
        &self,
        address: Iova,
        memory: &Arc<SharedMemory>,
        _: BorrowedFd<'_>,
        _: u64,
    ) -> Result<()> {
        let mapped = self
            .shared
            .with_function(|function| function.container.map(address, memory))?;
        mapped.map_err(|error| map_error(error, address, memory.window().size()))
    }

    fn unmap(&self, address: Iova, length: usize) -> Result<()> {
        let unmapped = self
            .shared
            .with_function(|function| function.container.unmap(address, length))?;
        unmapped.map_err(Error::io("unmap a buffer"))
    }

    fn route_interrupt(&self, queue: QueueId, event: BorrowedFd<'_>) -> Result<()> {
        let routed = self.shared.with_function(|function| {
            (function.device).route(VFIO_PCI_MSIX_IRQ_INDEX, queue.number(), &[Some(event)])
        })?;
        routed.map_err(Error::io("set up an interrupt"))
    }

    fn close(&self) {
        self.shared.interrupts.lose(CLOSED);
        let mut function = self
            .shared
            .function
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(function) = function.take() {
            self.detach_doorbells();
            let _ = rustix::io::write(&self.shared.release, &1_u64.to_ne_bytes());
            function.give_back();
        }
    }
}

impl Drop for Vfio {
    fn drop(&mut self) {
        self.close();
        if let Some(watcher) = self.watcher.take() {
            let _ = watcher.join();
        }
    }
}

fn map_error(error: io::Error, address: Iova, length: usize) -> Error {
    let locked_limit = rustix::process::getrlimit(Resource::Memlock).current;
    match (error.raw_os_error(), locked_limit) {
        (Some(libc::ENOMEM), Some(limit)) => {
            let message = format!(
                "cannot pin {length} more bytes for DMA: RLIMIT_MEMLOCK is {limit} bytes; \
                 raise it with `ulimit -l`, or with LimitMEMLOCK= in a service"
            );
            Error::new(ErrorKind::OutOfMemory, message)
        }
        (Some(libc::ENOMEM | libc::ENOSPC), _) => mapping_limit(length),
        (Some(libc::EINVAL), _) => {
            let message = format!(
                "the IOMMU cannot map address {:#x}: the guest's intel-iommu needs `aw-bits=48`",
                address.0
            );
            Error::new(ErrorKind::Unsupported, message)
        }
        _ => Error::io("map a buffer")(error),
    }
}
