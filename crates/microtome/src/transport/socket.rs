//! A VF in another process, reached by vfio-user over its socket.

use std::io;
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use microtome_abi::doorbell::PAGE_BYTES;
use microtome_abi::registers::{DOORBELLS, Register};
use microtome_abi::vfio_user::{
    self, BAR0_REGION, DmaMap, DmaUnmap, Header, MSIX_IRQ, Message, NO_TIMEOUT_KEY, RegionAccess,
    RegionInfo, SetIrqs, SparseMmap, Version, argsz, command,
};
use microtome_abi::{Iova, QueueId};
use microtome_os::{SharedMemory, paths, socket};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use zerocopy::{FromBytes, IntoBytes};

use super::{Transport, mapping_limit};
use crate::driver::Interrupts;
use crate::{Error, ErrorKind, Result, lock};

const HUNG_UP: &str = "its worker has ended, or the VF was reset";

pub(super) struct Socket {
    connection: Connection,
    doorbells: Arc<SharedMemory>,
    watcher: Option<JoinHandle<()>>,
}

struct Connection {
    stream: Arc<UnixStream>,
    interrupts: Arc<Interrupts>,
    /// The last message id. Held from a request to its reply.
    exchange: Mutex<u16>,
    /// Held only while writing, so that a kick does not wait for another thread's reply.
    sending: Mutex<()>,
}

/// The run directory, unless it is the one in `/tmp` and somebody else made it.
pub(crate) fn trusted_run_directory() -> Result<PathBuf> {
    let folder = paths::run_directory();
    let is_foreign =
        |metadata: std::fs::Metadata| metadata.uid() != rustix::process::geteuid().as_raw();
    if folder == paths::shared_fallback() && folder.symlink_metadata().is_ok_and(is_foreign) {
        let message = format!(
            "{} belongs to another user: set MICROTOME_RUN_DIR",
            folder.display()
        );
        return Err(Error::new(ErrorKind::PermissionDenied, message));
    }
    Ok(folder)
}

/// Connects to a socket of `microtome serve`, which is described as `what`. It exists while the
/// daemon runs, `provided` that something more holds.
pub(crate) fn connect(path: &Path, what: &str, provided: &str) -> Result<UnixStream> {
    socket::with_short_path(path, |path| UnixStream::connect(path)).map_err(|error| {
        let path = path.display();
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => Error::new(
                ErrorKind::NotFound,
                format!("there is no {what} at {path}: is `microtome serve` running, with the same MICROTOME_RUN_DIR{provided}?"),
            ),
            io::ErrorKind::PermissionDenied => Error::new(
                ErrorKind::PermissionDenied,
                format!("this user may not reach the {what} at {path}"),
            ),
            _ => Error::new(ErrorKind::Io, format!("cannot connect to {path}: {error}")),
        }
    })
}

impl Socket {
    pub(super) fn connect(path: &Path, interrupts: Arc<Interrupts>) -> Result<Self> {
        let stream = Arc::new(connect(path, "VF", " and that VF enabled")?);
        let connection = Connection {
            stream,
            interrupts,
            exchange: Mutex::default(),
            sending: Mutex::default(),
        };
        connection.negotiate(path)?;
        let doorbells = Arc::new(connection.map_doorbells()?);

        let (stream, interrupts) = (connection.stream.clone(), connection.interrupts.clone());
        let watcher = microtome_os::thread::spawn("microtome-watch", move || {
            let socket = &mut [PollFd::new(&*stream, PollFlags::RDHUP)];
            let _ = rustix::io::retry_on_intr(|| rustix::event::poll(socket, None));
            interrupts.lose(HUNG_UP);
        });
        let watcher = Some(watcher.map_err(Error::io("start a thread"))?);
        Ok(Self {
            connection,
            doorbells,
            watcher,
        })
    }
}

impl Connection {
    fn send(&self, header: Header, parts: &[&[u8]], files: &[BorrowedFd<'_>]) -> io::Result<()> {
        let _sending = lock(&self.sending);
        vfio_user::send(&*self.stream, header, parts, files)
    }

    /// The reply to a request, or the errno that refused it.
    fn exchange(
        &self,
        command: u16,
        parts: &[&[u8]],
        files: &[BorrowedFd<'_>],
    ) -> Result<Result<Message, Errno>> {
        let mut id = lock(&self.exchange);
        *id = id.wrapping_add(1);
        let request = Header {
            id: *id,
            command,
            ..Header::default()
        };

        let reply = self
            .send(request, parts, files)
            .and_then(|()| Message::receive(&*self.stream));
        match reply {
            Ok(reply) if (reply.header.id, reply.header.command) != (request.id, command) => {
                Err(self.give_up("it answered out of turn"))
            }
            Ok(reply) if reply.header.flags & Header::ERROR == 0 => Ok(Ok(reply)),
            Ok(reply) => Ok(Err(Errno::from_raw_os_error(
                reply.header.error.clamp(1, 4095).cast_signed(),
            ))),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(self.give_up("it does not speak vfio-user"))
            }
            Err(_) => Err(self.give_up(HUNG_UP)),
        }
    }

    fn give_up(&self, reason: &'static str) -> Error {
        let error = self.interrupts.lose(reason);
        let _ = self.stream.shutdown(Shutdown::Both);
        error
    }

    fn request(&self, action: &str, command: u16, parts: &[&[u8]]) -> Result<Message> {
        self.exchange(command, parts, &[])?
            .map_err(Error::io(action))
    }

    fn negotiate(&self, path: &Path) -> Result<()> {
        let json = format!("{{\"capabilities\":{{}},\"{NO_TIMEOUT_KEY}\":true}}\0");
        let parts = [Version::CURRENT.as_bytes(), json.as_bytes()];
        let reply = self
            .exchange(command::VERSION, &parts, &[])
            .map_err(|error| {
                let message = format!(
                    "the VF at {} did not answer ({error}): see the log of `microtome serve`",
                    path.display()
                );
                Error::new(error.kind(), message)
            })?;
        let (kind, problem) = match reply {
            Ok(_) => return Ok(()),
            Err(Errno::BUSY) => (
                ErrorKind::Busy,
                "is busy: another tenant has it, or it has all its clients. See `microtome vf list`, \
                 and `microtome vf set --max-clients` for several processes of one user"
                    .to_owned(),
            ),
            Err(Errno::ACCESS) => (
                ErrorKind::PermissionDenied,
                format!(
                    "does not admit user {}: its operator can add you to its `users`",
                    rustix::process::geteuid().as_raw()
                ),
            ),
            Err(Errno::IO) => (
                ErrorKind::DeviceLost,
                "has failed: see the log of `microtome serve`".to_owned(),
            ),
            Err(errno) => (ErrorKind::Io, format!("refused the connection: {errno}")),
        };
        Err(Error::new(
            kind,
            format!("the VF at {} {problem}", path.display()),
        ))
    }

    fn map_doorbells(&self) -> Result<SharedMemory> {
        let argsz = argsz::<RegionInfo>() + argsz::<SparseMmap>();
        let query = RegionInfo {
            argsz,
            index: BAR0_REGION,
            ..RegionInfo::default()
        };
        let reply = self.request(
            "describe BAR0",
            command::DEVICE_GET_REGION_INFO,
            &[query.as_bytes()],
        )?;
        let (Ok((region, _)), Some(file)) = (
            RegionInfo::read_from_prefix(&reply.body),
            reply.files.first(),
        ) else {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the device is not a Microtome VF: it has no doorbell page",
            ));
        };
        SharedMemory::map(file, region.offset.saturating_add(DOORBELLS), PAGE_BYTES)
            .map_err(Error::io("map the doorbell page"))
    }
}

fn access(register: Register) -> RegionAccess {
    RegionAccess {
        offset: register.offset(),
        region: BAR0_REGION,
        count: 4,
    }
}

impl Transport for Socket {
    fn read(&self, register: Register) -> Result<u32> {
        let reply = self.connection.request(
            "read a register",
            command::REGION_READ,
            &[access(register).as_bytes()],
        )?;
        let value = reply
            .body
            .get(size_of::<RegionAccess>()..)
            .and_then(|data| u32::read_from_bytes(data).ok());
        value.ok_or_else(|| self.connection.give_up("it sent a short reply"))
    }

    fn write(&self, register: Register, value: u32) -> Result<()> {
        let access = access(register);
        let parts = [access.as_bytes(), value.as_bytes()];
        self.connection
            .request("write a register", command::REGION_WRITE, &parts)
            .map(drop)
    }

    fn kick(&self, queue: QueueId) {
        let header = Header {
            command: command::REGION_WRITE,
            flags: Header::NO_REPLY,
            ..Header::default()
        };
        // If the socket has closed, the watcher says so.
        let _ = self.connection.send(
            header,
            &[access(Register::Kick).as_bytes(), queue.number().as_bytes()],
            &[],
        );
    }

    fn doorbells(&self) -> Arc<SharedMemory> {
        self.doorbells.clone()
    }

    fn map(
        &self,
        address: Iova,
        memory: &Arc<SharedMemory>,
        file: BorrowedFd<'_>,
        offset: u64,
    ) -> Result<()> {
        let length = memory.window().size();
        let map = DmaMap {
            argsz: argsz::<DmaMap>(),
            flags: DmaMap::READ | DmaMap::WRITE,
            offset,
            address: address.0,
            size: length as u64,
        };
        match self
            .connection
            .exchange(command::DMA_MAP, &[map.as_bytes()], &[file])?
        {
            Err(Errno::NOSPC) => Err(mapping_limit(length)),
            Err(Errno::PERM) => Err(Error::new(
                ErrorKind::Unsupported,
                "a VF of a GPU maps only huge pages, and memory that is sealed against shrinking",
            )),
            reply => reply.map(drop).map_err(Error::io("map a buffer")),
        }
    }

    fn unmap(&self, address: Iova, length: usize) -> Result<()> {
        let unmap = DmaUnmap {
            argsz: argsz::<DmaUnmap>(),
            flags: 0,
            address: address.0,
            size: length as u64,
        };
        self.connection
            .request("unmap a buffer", command::DMA_UNMAP, &[unmap.as_bytes()])
            .map(drop)
    }

    fn route_interrupt(&self, queue: QueueId, event: BorrowedFd<'_>) -> Result<()> {
        let set = SetIrqs {
            argsz: argsz::<SetIrqs>(),
            flags: SetIrqs::DATA_EVENTFD | SetIrqs::ACTION_TRIGGER,
            index: MSIX_IRQ,
            start: queue.number(),
            count: 1,
        };
        let reply =
            self.connection
                .exchange(command::DEVICE_SET_IRQS, &[set.as_bytes()], &[event])?;
        reply.map(drop).map_err(Error::io("set up an interrupt"))
    }

    fn close(&self) {
        let _ = self.connection.stream.shutdown(Shutdown::Both);
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.close();
        if let Some(watcher) = self.watcher.take() {
            let _ = watcher.join();
        }
    }
}
