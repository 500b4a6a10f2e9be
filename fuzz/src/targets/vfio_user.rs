//! A client's messages, and the files that come with them, to the vfio-user server.

use std::io::Write;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{LazyLock, Mutex};

use microtome_abi::admin::{Command, MAX_MESSAGE_BYTES};
use microtome_abi::registers::{self, DOORBELLS, MSIX_TABLE, Register};
use microtome_abi::ring::{Cursor, Descriptor};
use microtome_abi::to_usize;
use microtome_abi::vfio_user::{self as wire, *};
use microtome_cpu::CpuBackend;
use microtome_os::SharedMemory;
use prost::Message;
use rustix::event::EventfdFlags;
use zerocopy::{Immutable, IntoBytes};

use crate::tenant::{Neighbour, PATIENCE, encode, segment};

/// So few that they all fit in the socket before the server starts.
const MAX_REQUESTS: usize = 24;

const RINGS: u32 = 0x1000;
const MEMORY_BYTES: u64 = 0x1000 + MAX_MESSAGE_BYTES as u64;

#[derive(Message)]
struct Script {
    #[prost(message, repeated, tag = "1")]
    requests: Vec<Request>,
    /// Sent last, with no regard for framing.
    #[prost(bytes = "vec", tag = "2")]
    stream: Vec<u8>,
}

#[derive(Clone, Message)]
struct Request {
    #[prost(uint32, tag = "1")]
    command: u32,
    #[prost(uint32, tag = "2")]
    flags: u32,
    #[prost(bytes = "vec", tag = "3")]
    body: Vec<u8>,
    /// Positions in [`files`].
    #[prost(uint32, repeated, packed = "false", tag = "4")]
    files: Vec<u32>,
}

/// Memory with a command in its admin ring, an eventfd, an empty file and the reading end of a pipe.
fn files() -> [OwnedFd; 4] {
    let (memory, file) = SharedMemory::create("fuzz", to_usize(MEMORY_BYTES)).unwrap();
    let (request, message) = (encode(Command::Identify(())), u64::from(RINGS) + 0x1000);
    memory.window().part(0x1000, request.len()).write(&request);
    let descriptor = Descriptor {
        opcode: Descriptor::ADMIN,
        input: segment(message, request.len() as u64),
        output: segment(message, MAX_MESSAGE_BYTES as u64),
        ..Descriptor::default()
    };
    descriptor.publish(memory.window().words(), Cursor::START);

    [
        file,
        rustix::event::eventfd(0, EventfdFlags::CLOEXEC).unwrap(),
        rustix::fs::memfd_create("empty", rustix::fs::MemfdFlags::CLOEXEC).unwrap(),
        std::io::pipe().unwrap().0.into(),
    ]
}

pub fn run(input: &[u8]) -> bool {
    static NEIGHBOUR: LazyLock<Mutex<Neighbour>> =
        LazyLock::new(|| Neighbour::new(CpuBackend::new()).into());

    let Ok(script) = Script::decode(input) else {
        return false;
    };
    let (mut client, server) = UnixStream::pair().unwrap();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    let awaited = send(&script.requests, &client);
    client.write_all(&script.stream).unwrap();
    client.shutdown(Shutdown::Write).unwrap();

    let mut neighbour = NEIGHBOUR.lock().unwrap();
    let engine = neighbour.engine.clone();
    let server = std::thread::spawn(|| microtome_host::serve_client(server, engine));
    let replies = std::iter::from_fn(|| wire::Message::receive(&client).ok());
    let replies: Vec<_> = replies.map(|reply| reply.header).collect();
    server.join().unwrap().unwrap();

    let answered = replies.iter().map(|reply| (reply.id, reply.command));
    let answered: Vec<_> = answered.take(awaited.len()).collect();
    assert_eq!(answered, awaited, "each request has one reply, in order");
    for reply in &replies {
        assert_eq!(reply.flags & Header::ERROR != 0, reply.error != 0);
    }
    neighbour.check();
    replies.iter().all(|reply| reply.error == 0)
}

/// Returns the id and command of each request that asks for a reply.
fn send(requests: &[Request], socket: &UnixStream) -> Vec<(u16, u16)> {
    let (files, mut awaited) = (files(), Vec::new());
    for (id, request) in (0..).zip(requests.iter().take(MAX_REQUESTS)) {
        let header = Header {
            id,
            command: request.command.try_into().unwrap_or(u16::MAX),
            flags: request.flags,
            ..Header::default()
        };
        let attached = request.files.iter().take(8);
        let attached = Vec::from_iter(attached.map(|&it| files[it as usize % files.len()].as_fd()));
        let body = &request.body[..request.body.len().min(MAX_BODY_BYTES)];
        wire::send(socket, header, &[body], &attached).unwrap();

        if header.flags & (Header::TYPE_MASK | Header::NO_REPLY) == 0 {
            awaited.push((id, header.command));
        }
    }
    awaited
}

fn request(command: u16, body: impl IntoBytes + Immutable, files: &[u32]) -> Request {
    Request {
        command: command.into(),
        flags: 0,
        body: body.as_bytes().to_vec(),
        files: files.to_vec(),
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let access = |region, offset| RegionAccess {
        offset,
        region,
        count: 4,
    };
    let read = |region, offset| request(command::REGION_READ, access(region, offset), &[]);
    let write = |region, offset, value: u32| {
        let mut write = request(command::REGION_WRITE, access(region, offset), &[]);
        write.body.extend(value.to_le_bytes());
        write
    };
    let set = |register: Register, value| write(BAR0_REGION, register.offset(), value);
    let describe = |index| {
        let info = RegionInfo {
            argsz: 64,
            index,
            ..RegionInfo::default()
        };
        request(command::DEVICE_GET_REGION_INFO, info, &[])
    };
    let route = |data, count, files| {
        let irqs = SetIrqs {
            argsz: argsz::<SetIrqs>(),
            flags: SetIrqs::ACTION_TRIGGER | data,
            index: MSIX_IRQ,
            start: 0,
            count,
        };
        request(command::DEVICE_SET_IRQS, irqs, files)
    };
    let map = DmaMap {
        argsz: argsz::<DmaMap>(),
        flags: DmaMap::READ | DmaMap::WRITE,
        offset: 0,
        address: RINGS.into(),
        size: MEMORY_BYTES,
    };
    let unmap = DmaUnmap {
        argsz: argsz::<DmaUnmap>(),
        flags: 0,
        address: map.address,
        size: map.size,
    };
    let vectors = IrqInfo {
        index: MSIX_IRQ,
        ..IrqInfo::default()
    };

    let scripts = [
        vec![
            request(command::DEVICE_GET_INFO, DeviceInfo::default(), &[]),
            describe(BAR0_REGION),
            describe(CONFIG_REGION),
            request(command::DEVICE_GET_IRQ_INFO, vectors, &[]),
        ],
        vec![
            read(CONFIG_REGION, 0),
            write(CONFIG_REGION, 4, 6),
            write(BAR0_REGION, MSIX_TABLE, 0xfee0_0000),
            read(BAR0_REGION, MSIX_TABLE),
            read(BAR0_REGION, DOORBELLS),
        ],
        vec![
            request(command::DMA_MAP, map, &[0]),
            route(SetIrqs::DATA_EVENTFD, 1, &[1]),
            write(BAR0_REGION, DOORBELLS + 4, 1),
            set(Register::DriverVersion, registers::Version::CURRENT.0),
            set(Register::AdminRingLow, RINGS),
            set(Register::AdminDepth, 1),
            set(Register::Control, registers::CONTROL_ENABLE),
            set(Register::Kick, 0),
            read(BAR0_REGION, Register::Status.offset()),
            request(command::DMA_UNMAP, unmap, &[]),
            route(SetIrqs::DATA_NONE, 0, &[]),
            request(command::DEVICE_RESET, (), &[]),
        ],
    ];
    let last = Header {
        command: command::DEVICE_RESET,
        size: argsz::<Header>(),
        ..Header::default()
    };
    let script = |mut requests: Vec<Request>| {
        requests.insert(0, request(command::VERSION, Version::CURRENT, &[]));
        let stream = last.as_bytes().to_vec();
        Script { requests, stream }.encode_to_vec()
    };
    scripts.map(script).into()
}
