//! The driver beneath the public types: it enables a function and speaks to its admin queue.

mod admin;
mod interrupts;
mod port;
mod process;
mod region;
pub(crate) mod releases;
mod staging;
mod tensors;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use microtome_abi::admin::{Command, Payload, Reply};

use self::admin::AdminQueue;
pub(crate) use self::interrupts::{Interrupts, sleep_on};
pub(crate) use self::port::Port;
pub(crate) use self::process::Process;
pub(crate) use self::region::Region;
pub(crate) use self::staging::PIECE_BYTES;
pub(crate) use self::tensors::TensorId;
use self::tensors::TensorIds;
use crate::graphs::Hub;
use crate::stats::QueueRegistry;
use crate::{Buffer, DeviceOptions, Error, ErrorKind, Result, lock};

/// An enabled function. Every handle of a device shares one, and the last to go detaches it.
pub(crate) struct Driver {
    pub port: Arc<Port>,
    pub inline: bool,
    /// Whether the device is in this process, with no other client.
    pub is_embedded: bool,
    /// Only for telling callers early. The device has its own record.
    pub started: AtomicBool,
    pub queues: Mutex<QueueRegistry>,
    pub hub: Arc<Hub>,
    admin: Mutex<AdminQueue>,
    /// The device collects the pieces of one payload at a time.
    staging: Mutex<()>,
    tensor_ids: Mutex<TensorIds>,
    /// What tensors are read through, once one has been.
    read_buffer: Mutex<Option<Buffer>>,
}

impl Driver {
    pub(crate) fn open(options: &DeviceOptions) -> Result<Self> {
        let port = Arc::new(Port::open(options)?);
        Ok(Self {
            admin: Mutex::new(AdminQueue::enable(&port)?),
            hub: Hub::new(port.clone()),
            port,
            inline: options.inline,
            is_embedded: options.vf.is_none(),
            started: AtomicBool::new(false),
            queues: Mutex::default(),
            staging: Mutex::default(),
            tensor_ids: Mutex::default(),
            read_buffer: Mutex::default(),
        })
    }

    /// Runs an admin command. A refusal is an error.
    pub(crate) fn command(&self, command: Command) -> Result<Reply> {
        self.release_tensors()?;
        self.exchange(command)
    }

    fn exchange(&self, command: Command) -> Result<Reply> {
        // Before the lock, which a thread that did not survive a fork may hold.
        self.port.check()?;
        match lock(&self.admin).exchange(&self.port, command)? {
            Reply::Failure(failure) => Err(Error::from_device(failure)),
            reply => Ok(reply),
        }
    }

    /// Runs an admin command that has nothing to report.
    pub(crate) fn order(&self, command: Command) -> Result<()> {
        self.command(command).map(drop)
    }

    /// Runs an admin command that makes something, and returns what names that.
    pub(crate) fn create(&self, command: Command) -> Result<u64> {
        match self.command(command)? {
            Reply::Id(id) => Ok(id),
            _ => Err(unexpected_reply()),
        }
    }

    /// Runs an admin command that reads `bytes` from our memory.
    pub(crate) fn command_with(
        &self,
        bytes: &[u8],
        command: impl FnOnce(Payload) -> Command,
    ) -> Result<Reply> {
        let region = Region::new(&self.port, bytes.len())?;
        region.window().write(bytes);
        self.command(command(Payload {
            address: region.address().0,
            length: bytes.len() as u64,
        }))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.port.close();
        self.hub.end_host_calls();
    }
}

/// The error for a reply that does not answer its command.
pub(crate) fn unexpected_reply() -> Error {
    Error::new(
        ErrorKind::Internal,
        "the device gave a reply that does not fit the command",
    )
}
