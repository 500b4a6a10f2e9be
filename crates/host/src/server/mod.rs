//! The vfio-user server: one client's socket in front of one [`Function`].
//!
//! A bad request is refused with an errno and the conversation goes on. Only a message whose length
//! cannot be believed ends it.

mod bus_errors;
mod dma;
mod interrupts;
mod regions;

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use microtome_abi::vfio_user::{
    self, DeviceInfo, Header, IRQ_COUNT, MAX_MAPPINGS, MAX_TRANSFER_BYTES, Message, NO_TIMEOUT_KEY,
    REGION_COUNT, Version, argsz, command,
};
use microtome_engine::{Engine, Function};
use microtome_pci::{Description, MsixTable, View, VirtualFunction};
use rustix::io::Errno;
use zerocopy::{FromBytes, IntoBytes};

use self::bus_errors::OnFault;
use self::dma::MappedFiles;
use self::interrupts::Interrupts;
use crate::config::PciConfig;

/// QEMU refuses a server that offers more than 16.
const FILES_PER_MESSAGE: usize = 8;

/// The body of a reply.
#[derive(Default)]
struct Reply {
    body: Vec<u8>,
    with_doorbells: bool,
}

impl Reply {
    fn of(parts: &[&[u8]]) -> Self {
        Self {
            body: parts.concat(),
            with_doorbells: false,
        }
    }
}

/// The fixed part at the start of a request's body, and what follows it.
fn parse<T: FromBytes>(body: &[u8]) -> Result<(T, &[u8]), Errno> {
    T::read_from_prefix(body).map_err(|_| Errno::INVAL)
}

/// Shuts the socket when dropped. Closing would not do, because the daemon holds it too.
struct Socket(UnixStream);

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

/// What a VF offers each client.
#[derive(Clone)]
pub(crate) struct Terms {
    pub description: Description,
    /// Whether other tenants would suffer if the client crashed this process.
    pub shares_process: bool,
}

impl Terms {
    /// What to do when the function of the client on `socket` has failed.
    fn on_failure(&self, socket: UnixStream) -> impl Fn() + Send + Sync + use<> {
        let shares_process = self.shares_process;
        move || match shares_process {
            // That ends its session alone. Had the card failed, the process would have ended already.
            true => drop(socket.shutdown(Shutdown::Read)),
            // The daemon tells every client of this worker, and starts a sound one.
            false => exit_now(),
        }
    }
}

/// Runs no exit handler, since those of a GPU's libraries would wait for a card that hangs.
pub(crate) fn exit_now() -> ! {
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(1) }
}

pub(crate) struct Session {
    function: Function,
    doorbell_file: OwnedFd,
    config: VirtualFunction,
    msix: MsixTable,
    interrupts: Interrupts,
    files: MappedFiles,
    negotiated: bool,
    // Last, so that the client hears of the end only when nothing touches its memory any more.
    socket: Socket,
}

impl Session {
    pub(crate) fn new(socket: UnixStream, engine: Arc<Engine>, terms: Terms) -> io::Result<Self> {
        let socket = Socket(socket);
        let on_failure: OnFault = Arc::new(terms.on_failure(socket.0.try_clone()?));
        let files = MappedFiles::new(terms.clone(), on_failure.clone());
        let interrupts = Interrupts::start(move || on_failure())?;
        let (function, doorbell_file) = Function::new(engine, interrupts.signals())?;
        Ok(Self {
            function,
            doorbell_file,
            config: VirtualFunction::new(terms.description, View::Assigned),
            msix: MsixTable::new(terms.description),
            interrupts,
            files,
            negotiated: false,
            socket,
        })
    }

    /// Answers the client until it leaves, and then drops all that it had.
    pub(crate) fn serve(mut self) {
        while Message::receive(&self.socket.0)
            .and_then(|request| self.answer(request))
            .is_ok()
        {}
    }

    fn answer(&mut self, request: Message) -> io::Result<()> {
        let header = request.header;
        // The server asks nothing, so a reply answers nothing.
        if header.flags & Header::TYPE_MASK != 0 {
            return Ok(());
        }

        let result = self.execute(request);
        match result {
            _ if header.flags & Header::NO_REPLY != 0 => Ok(()),
            Ok(Reply {
                body,
                with_doorbells,
            }) => {
                let file = with_doorbells.then(|| self.doorbell_file.as_fd());
                vfio_user::send(&self.socket.0, header.reply(0), &[&body], file.as_slice())
            }
            Err(errno) => {
                vfio_user::send(&self.socket.0, header.reply(errno.raw_os_error()), &[], &[])
            }
        }
    }

    fn execute(
        &mut self,
        Message {
            header,
            body,
            files,
        }: Message,
    ) -> Result<Reply, Errno> {
        match header.command {
            command::VERSION => self.negotiate(&body),
            _ if !self.negotiated => Err(Errno::INVAL),
            command::DMA_MAP => self.map(&body, files),
            command::DMA_UNMAP => self.unmap(&body),
            command::DEVICE_GET_INFO => Ok(device_info()),
            command::DEVICE_GET_REGION_INFO => regions::describe(&body),
            command::DEVICE_GET_IRQ_INFO => interrupts::describe(&body),
            command::DEVICE_SET_IRQS => self.interrupts.route(&body, files),
            command::REGION_READ => self.read_region(&body),
            command::REGION_WRITE => self.write_region(&body),
            command::DEVICE_RESET => {
                self.reset();
                Ok(Reply::default())
            }
            _ => Err(Errno::NOTSUP),
        }
    }

    /// The client's own capabilities do not matter: we send no request, and at most one file.
    fn negotiate(&mut self, body: &[u8]) -> Result<Reply, Errno> {
        let (theirs, json) = parse::<Version>(body)?;
        if theirs.major != Version::CURRENT.major {
            return Err(Errno::NOTSUP);
        }
        self.negotiated = true;
        if has_timeout(json) {
            self.function.answer_in_time();
            self.files.release_in_background();
        }

        let version = Version {
            minor: theirs.minor.min(Version::CURRENT.minor),
            ..theirs
        };
        let capabilities = serde_json::json!({ "capabilities": {
            "max_msg_fds": FILES_PER_MESSAGE,
            "max_data_xfer_size": MAX_TRANSFER_BYTES,
            "max_dma_maps": MAX_MAPPINGS,
            "pgsizes": 4096,
        }});
        Ok(Reply::of(&[
            version.as_bytes(),
            capabilities.to_string().as_bytes(),
            b"\0",
        ]))
    }

    /// A function-level reset. Mappings and eventfds stay: they are the IOMMU's and the
    /// hypervisor's, and QEMU does not send them again.
    fn reset(&mut self) {
        self.function.reset();
        self.config.reset();
        self.msix.reset();
    }
}

/// Whether the client that sent this with its version may give up on a late reply.
fn has_timeout(json: &[u8]) -> bool {
    let json = json.strip_suffix(b"\0").unwrap_or(json);
    !serde_json::from_slice::<serde_json::Value>(json).is_ok_and(|it| it[NO_TIMEOUT_KEY] == true)
}

fn device_info() -> Reply {
    let info = DeviceInfo {
        argsz: argsz::<DeviceInfo>(),
        flags: DeviceInfo::PCI | DeviceInfo::RESET,
        num_regions: REGION_COUNT,
        num_irqs: IRQ_COUNT,
    };
    Reply::of(&[info.as_bytes()])
}

/// Serves one client in this process, with no daemon and no sandbox. It is for fuzzing.
pub fn serve_client(socket: UnixStream, engine: Arc<Engine>) -> io::Result<()> {
    let terms = Terms {
        description: (PciConfig::default().description()).map_err(io::Error::other)?,
        shares_process: false,
    };
    Session::new(socket, engine, terms).map(Session::serve)
}
