//! The vfio-user server, against an independent client and against bad messages.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use microtome_abi::QueueId;
use microtome_abi::doorbell::{PAGE_BYTES, SleepFlag};
use microtome_abi::registers::{DOORBELLS, Register};
use microtome_abi::ring::{Completion, Cursor, Descriptor, Status};
use microtome_abi::vfio_user::{
    self as wire, DmaMap, Header, Message, RegionAccess, SetIrqs, command,
};
use microtome_os::SharedMemory;
use rustix::event::EventfdFlags;
use rustix::fs::MemfdFlags;
use rustix::io::Errno;
use zerocopy::IntoBytes;

use crate::support::{Daemon, TWO_VFS, WATCHDOG, eventually};
use crate::tenant::{Neighbour, Tenant};

const RING: u32 = 0x10_0000;

/// A driver on the `vfio_user` crate, with an admin ring of one entry in a file that it can shrink.
struct Driver {
    client: vfio_user::Client,
    file: OwnedFd,
    ring: SharedMemory,
    doorbells: SharedMemory,
}

impl Driver {
    fn enable(daemon: &Daemon) -> Self {
        let mut client = vfio_user::Client::new(&daemon.socket(1)).unwrap();
        let file = rustix::fs::memfd_create("ring", MemfdFlags::CLOEXEC).unwrap();
        rustix::fs::ftruncate(&file, 4096).unwrap();
        client
            .dma_map(0, RING.into(), 4096, file.as_raw_fd())
            .unwrap();

        let bar = client.region(0).unwrap().file_offset.as_ref().unwrap();
        let doorbells = SharedMemory::map(bar.file(), bar.start() + DOORBELLS, PAGE_BYTES).unwrap();
        let mut driver = Self {
            ring: SharedMemory::map(&file, 0, 4096).unwrap(),
            client,
            file,
            doorbells,
        };
        driver.write(Register::DriverVersion, 0x0001_0000);
        driver.write(Register::AdminRingLow, RING);
        driver.write(Register::AdminDepth, 1);
        driver.write(Register::Control, 1);
        assert_eq!(driver.read(0, Register::Status.offset()), 1);
        driver
    }

    fn read(&mut self, region: u32, offset: u64) -> u32 {
        let mut value = 0;
        self.client
            .region_read(region, offset, u32::as_mut_bytes(&mut value))
            .unwrap();
        value
    }

    fn write(&mut self, register: Register, value: u32) {
        self.client
            .region_write(0, register.offset(), value.as_bytes())
            .unwrap();
    }

    /// Sends a descriptor with no opcode, asks for an interrupt, and waits for the completion.
    fn complete_one_with_interrupt(&mut self, event: &OwnedFd) {
        let flags = SetIrqs::DATA_EVENTFD | SetIrqs::ACTION_TRIGGER;
        self.client
            .set_irqs(2, flags, 0, 1, &[event.as_raw_fd()])
            .unwrap();
        SleepFlag::of_driver(&self.doorbells, QueueId::ADMIN).raise();
        Descriptor::default().publish(self.ring.window().words(), Cursor::START);
        self.write(Register::Kick, 0);

        let completion =
            || Completion::fetch(self.ring.window().part(64, 16).words(), Cursor::START);
        eventually("the descriptor is answered", || completion().is_some());
        assert_eq!(completion().unwrap().status, Status::INVALID_DESCRIPTOR);
    }
}

#[test]
fn an_independent_client_finds_a_pci_function_and_drives_it() {
    let daemon = Daemon::with_config("[pci]\nvendor = 0x1234\nvf_device = 0x5678");
    let mut driver = Driver::enable(&daemon);

    assert_eq!(driver.read(7, 0), 0x5678_1234);
    assert_eq!(driver.read(0, 0).to_le_bytes(), *b"MTOM");
    assert_eq!(driver.client.get_irq_info(2).unwrap().count, 64);
    let areas = &driver.client.region(0).unwrap().sparse_areas;
    assert_eq!(
        areas
            .iter()
            .map(|area| (area.offset, area.size))
            .collect::<Vec<_>>(),
        [(0x2000, 0x1000)]
    );

    let event = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).unwrap();
    driver.complete_one_with_interrupt(&event);
    eventually("the vector fires", || {
        rustix::io::read(&event, &mut [0; 8]).is_ok()
    });

    driver.client.reset().unwrap();
    assert_eq!(driver.read(0, Register::Status.offset()), 0);
}

#[test]
fn a_full_eventfd_blocks_no_reset() {
    let daemon = Daemon::start(TWO_VFS);
    let mut driver = Driver::enable(&daemon);
    let event = rustix::event::eventfd(0, EventfdFlags::CLOEXEC).unwrap();
    rustix::io::write(&event, &(u64::MAX - 1).to_ne_bytes()).unwrap();
    driver.complete_one_with_interrupt(&event);

    driver.client.reset().unwrap();
    assert_eq!(driver.read(0, Register::Status.offset()), 0);
    daemon.run("vf reset 1");
    Tenant::attach(&daemon.options(1)).check_a_burst(0);
}

#[test]
fn memory_that_is_shrunk_under_a_worker_costs_that_tenant_alone() {
    let daemon = Daemon::start(TWO_VFS);
    let neighbour = Neighbour::start(&daemon.options(2));
    let mut driver = Driver::enable(&daemon);
    let worker = daemon.worker(1);

    rustix::fs::ftruncate(&driver.file, 0).unwrap();
    // The worker may die before it answers.
    let _ = driver
        .client
        .region_write(0, Register::Kick.offset(), &[0; 4]);
    daemon.wait_until_free(1);

    assert_ne!(daemon.worker(1), worker);
    Tenant::attach(&daemon.options(1)).check_a_burst(0);
    neighbour.assert_unharmed();
}

/// The reply, unless the socket closes first.
pub fn exchange(
    socket: &UnixStream,
    command: u16,
    body: &[u8],
    files: &[BorrowedFd<'_>],
) -> io::Result<Message> {
    wire::send(
        socket,
        Header {
            id: 77,
            command,
            ..Header::default()
        },
        &[body],
        files,
    )?;
    let reply = Message::receive(socket)?;
    assert_eq!((reply.header.id, reply.header.command), (77, command));
    Ok(reply)
}

/// The errno of the reply.
pub fn ask(
    socket: &UnixStream,
    command: u16,
    body: &[u8],
    files: &[BorrowedFd<'_>],
) -> Option<Errno> {
    let reply = exchange(socket, command, body, files).unwrap().header;
    (reply.flags & Header::ERROR != 0).then(|| Errno::from_raw_os_error(reply.error.cast_signed()))
}

pub fn connect(daemon: &Daemon) -> UnixStream {
    let socket = UnixStream::connect(daemon.socket(1)).unwrap();
    socket.set_read_timeout(Some(WATCHDOG)).unwrap();
    socket
}

#[test]
fn a_bad_request_is_refused_and_the_conversation_goes_on() {
    let daemon = Daemon::start(TWO_VFS);
    let socket = connect(&daemon);
    let access = |region, offset, count| {
        RegionAccess {
            offset,
            region,
            count,
        }
        .as_bytes()
        .to_vec()
    };
    let write = |offset, data: &[u8]| [&access(0, offset, 4)[..], data].concat();
    let irqs = |start, count| {
        SetIrqs {
            argsz: 20,
            flags: 36,
            index: 2,
            start,
            count,
        }
        .as_bytes()
        .to_vec()
    };

    let cases = [
        (command::REGION_READ, access(0, 0, 4), Some(Errno::INVAL)),
        (command::VERSION, vec![], Some(Errno::INVAL)),
        (command::VERSION, vec![9, 0, 0, 0], Some(Errno::NOTSUP)),
        (command::VERSION, vec![0, 0, 1, 0], None),
        (999, vec![1; 100], Some(Errno::NOTSUP)),
        (
            command::REGION_READ,
            access(0, 0x3fff, 2),
            Some(Errno::INVAL),
        ),
        (
            command::REGION_READ,
            access(0, u64::MAX, 4),
            Some(Errno::INVAL),
        ),
        (
            command::REGION_READ,
            access(7, 0, u32::MAX),
            Some(Errno::INVAL),
        ),
        (command::REGION_READ, access(3, 0, 4), Some(Errno::INVAL)),
        (
            command::REGION_WRITE,
            write(0x14, &[0; 2]),
            Some(Errno::INVAL),
        ),
        (
            command::REGION_WRITE,
            write(0x15, &[0; 4]),
            Some(Errno::INVAL),
        ),
        (command::REGION_WRITE, write(0x14, &[0xff; 4]), None),
        (command::DEVICE_SET_IRQS, irqs(64, 1), Some(Errno::INVAL)),
        (
            command::DEVICE_SET_IRQS,
            irqs(u32::MAX, u32::MAX),
            Some(Errno::INVAL),
        ),
        (command::DEVICE_SET_IRQS, irqs(0, 64), None),
        (command::DMA_MAP, vec![0; 31], Some(Errno::INVAL)),
        (command::REGION_READ, access(0, 0, 4), None),
    ];
    for (number, (command, body, expected)) in cases.into_iter().enumerate() {
        assert_eq!(ask(&socket, command, &body, &[]), expected, "case {number}");
    }

    let (_memory, file) = SharedMemory::create("test", 8192).unwrap();
    let map = |address, offset, size| {
        let request = DmaMap {
            argsz: 32,
            flags: 3,
            offset,
            address,
            size,
        };
        ask(
            &socket,
            command::DMA_MAP,
            request.as_bytes(),
            &[file.as_fd()],
        )
    };
    assert_eq!(map(0x1000, 4096, 8192), Some(Errno::INVAL));
    assert_eq!(map(0x1000, 0, 8192), None);
    assert_eq!(map(0x2000, 0, 4096), Some(Errno::EXIST));
}

#[test]
fn a_message_of_an_unbelievable_length_ends_the_tenancy() {
    let daemon = Daemon::start(TWO_VFS);
    for size in [0, u32::MAX] {
        let mut socket = connect(&daemon);
        socket
            .write_all(
                Header {
                    size,
                    ..Header::default()
                }
                .as_bytes(),
            )
            .unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
        daemon.wait_until_free(1);
    }
}
