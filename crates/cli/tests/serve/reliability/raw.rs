//! A tenant without the library, so that nothing keeps it from breaking the rules.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use microtome_abi::admin::{
    Command, Configure, CreateList, CreateQueue, LoadModel, MAX_MESSAGE_BYTES, Payload,
    PreparePlan, Reply, Request, Response, Shape,
};
use microtome_abi::doorbell::PAGE_BYTES;
use microtome_abi::registers::{CONTROL_ENABLE, DOORBELLS, MAGIC, Register, Version};
use microtome_abi::ring::{Completion, Cursor, Descriptor, Layout, Segment, Status};
use microtome_abi::vfio_user::{
    self as wire, DmaMap, DmaUnmap, Message, RegionAccess, RegionInfo, command,
};
use microtome_abi::{Iova, to_usize};
use microtome_os::{SharedMemory, Window};
use prost::Message as _;
use rustix::fs::MemfdFlags;
use rustix::io::Errno;
use zerocopy::IntoBytes;

use crate::protocol::{ask, connect, exchange};
use crate::support::{Daemon, eventually};

pub const DEPTH: usize = 16;
pub const FILE_BYTES: usize = 1 << 20;

/// Each ring has a page at the start of the control file, and these follow.
const MESSAGE: usize = 16 << 10;
const MODEL: usize = MESSAGE + MAX_MESSAGE_BYTES;

/// So odd that no spoilt address leads into the rings, where an op would wipe out its successors.
pub const CONTROL: Iova = Iova(0x5a5a_0000);
pub const DATA: Iova = Iova(0x7a5a_6000_0000);

/// Memory that is mapped for DMA.
pub struct Shared {
    pub memory: SharedMemory,
    pub file: OwnedFd,
}

impl Shared {
    pub fn sealed() -> Self {
        let (memory, file) = SharedMemory::create("raw", FILE_BYTES).unwrap();
        Self { memory, file }
    }

    pub fn shrinkable() -> Self {
        let file = rustix::fs::memfd_create("raw", MemfdFlags::CLOEXEC).unwrap();
        rustix::fs::ftruncate(&file, FILE_BYTES as u64).unwrap();
        let memory = SharedMemory::map(&file, 0, FILE_BYTES).unwrap();
        Self { memory, file }
    }
}

#[derive(Clone, Copy)]
pub enum Ring {
    Admin,
    Ops,
    List,
}

pub struct RawTenant {
    pub socket: UnixStream,
    pub control: Shared,
    pub data: Shared,
    pub doorbells: SharedMemory,
    pub model: u32,
    pub plan: u32,
    /// Each ring's queue number, and where its next descriptor goes.
    rings: [(u32, Cursor); 3],
}

fn layout() -> Layout {
    Layout::new(DEPTH).unwrap()
}

pub fn register(register: Register) -> RegionAccess {
    RegionAccess {
        offset: register.offset(),
        region: wire::BAR0_REGION,
        count: 4,
    }
}

impl RawTenant {
    /// Attaches to VF 1, and maps both files.
    pub fn attach(daemon: &Daemon, memory: fn() -> Shared) -> Self {
        let socket = connect(daemon);
        assert_eq!(
            ask(
                &socket,
                command::VERSION,
                wire::Version::CURRENT.as_bytes(),
                &[]
            ),
            None
        );
        let query = RegionInfo {
            argsz: 4096,
            ..RegionInfo::default()
        };
        let bar = exchange(
            &socket,
            command::DEVICE_GET_REGION_INFO,
            query.as_bytes(),
            &[],
        )
        .unwrap();

        let tenant = Self {
            doorbells: SharedMemory::map(&bar.files[0], DOORBELLS, PAGE_BYTES).unwrap(),
            socket,
            control: memory(),
            data: memory(),
            model: 0,
            plan: 0,
            rings: [(0, Cursor::START); 3],
        };
        assert_eq!(tenant.map(CONTROL, &tenant.control), None);
        assert_eq!(tenant.map(DATA, &tenant.data), None);
        tenant
    }

    /// Resets the function, and sets up a queue pair, a list, and a model for rows of `shape`.
    pub fn start(&mut self, file: &[u8], shape: &[usize]) {
        self.write(Register::Control, 0).unwrap();
        self.rings = [0, 1, 0].map(|number| (number, Cursor::START));
        self.control.memory.window().write(&[0; MESSAGE]);
        for (register, value) in [
            (Register::DriverVersion, Version::CURRENT.0),
            (Register::AdminRingLow, CONTROL.0.try_into().unwrap()),
            (Register::AdminDepth, DEPTH.try_into().unwrap()),
            (Register::Control, CONTROL_ENABLE),
        ] {
            self.write(register, value).unwrap();
        }

        let (address, depth) = (|ring| CONTROL.offset(Self::offset(ring)).0, DEPTH as u64);
        self.order(Command::Configure(Configure {
            queue_pairs: 1,
            models: 4,
        }));
        self.order(Command::CreateQueue(CreateQueue {
            queue: 1,
            address: address(Ring::Ops),
            depth,
            inline: false,
        }));
        let address = address(Ring::List);
        self.rings[Ring::List as usize].0 =
            self.order(Command::CreateList(CreateList { address, depth }));
        self.order(Command::Start(()));

        self.control
            .memory
            .window()
            .part(MODEL, file.len())
            .write(file);
        self.model = self.order(Command::LoadModel(LoadModel {
            file: Payload {
                address: CONTROL.offset(MODEL).0,
                length: file.len() as u64,
            },
            ..LoadModel::default()
        }));
        self.plan = self.order(Command::PreparePlan(PreparePlan {
            model: self.model,
            inputs: vec![Shape::from(shape)],
            ..Default::default()
        }));
        self.order(Command::StartModel(self.model));
    }

    pub fn map(&self, Iova(address): Iova, shared: &Shared) -> Option<Errno> {
        let request = DmaMap {
            argsz: wire::argsz::<DmaMap>(),
            flags: DmaMap::READ | DmaMap::WRITE,
            offset: 0,
            address,
            size: FILE_BYTES as u64,
        };
        ask(
            &self.socket,
            command::DMA_MAP,
            request.as_bytes(),
            &[shared.file.as_fd()],
        )
    }

    pub fn unmap(&self, Iova(address): Iova) {
        let request = DmaUnmap {
            argsz: wire::argsz::<DmaUnmap>(),
            flags: 0,
            address,
            size: FILE_BYTES as u64,
        };
        assert_eq!(
            ask(&self.socket, command::DMA_UNMAP, request.as_bytes(), &[]),
            None
        );
    }

    pub fn write(&self, to: Register, value: u32) -> io::Result<Message> {
        let body = [register(to).as_bytes(), value.as_bytes()].concat();
        exchange(&self.socket, command::REGION_WRITE, &body, &[])
    }

    pub fn kick(&self, ring: Ring) -> io::Result<Message> {
        self.write(Register::Kick, self.rings[ring as usize].0)
    }

    pub fn assert_attached(&self) {
        let magic = register(Register::Magic);
        let reply = exchange(&self.socket, command::REGION_READ, magic.as_bytes(), &[]);
        assert!(reply.unwrap().body.ends_with(MAGIC.as_bytes()));
    }

    /// Reads whatever is left on the socket, until the device hangs up.
    pub fn assert_told_of_loss(&self) {
        if let Err(error) = (&self.socket).read_to_end(&mut Vec::new()) {
            assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
        }
    }

    /// An op that reads the first half of the data and writes the second.
    pub fn op(&self, rows: u32) -> Descriptor {
        let half = FILE_BYTES / 2;
        Descriptor {
            opcode: Descriptor::INFER,
            rows,
            model: self.model,
            plan: self.plan,
            input: Segment::new(DATA, half),
            output: Segment::new(DATA.offset(half), half),
            ..Descriptor::default()
        }
    }

    /// Puts a command where the device looks for it, and returns its descriptor.
    pub fn request(&self, command: Command) -> Descriptor {
        let command = Some(command);
        let request = Request { command }.encode_to_vec();
        self.message().write(&request);
        Descriptor {
            opcode: Descriptor::ADMIN,
            input: Segment::new(CONTROL.offset(MESSAGE), request.len()),
            output: Segment::new(CONTROL.offset(MESSAGE), MAX_MESSAGE_BYTES),
            ..Descriptor::default()
        }
    }

    pub fn message(&self) -> Window<'_> {
        self.control
            .memory
            .window()
            .part(MESSAGE, MAX_MESSAGE_BYTES)
    }

    fn offset(ring: Ring) -> usize {
        ring as usize * 4096
    }

    /// Its descriptors and then its completions.
    pub fn ring(&self, ring: Ring) -> Window<'_> {
        self.control
            .memory
            .window()
            .part(Self::offset(ring), layout().bytes())
    }

    pub fn descriptor(&self, ring: Ring, cursor: Cursor) -> Window<'_> {
        self.ring(ring)
            .part(layout().descriptor(cursor), Descriptor::BYTES)
    }

    /// Writes the ring's next descriptor, without a kick, and says where.
    pub fn publish(&mut self, ring: Ring, descriptor: Descriptor) -> Cursor {
        let cursor = self.rings[ring as usize].1;
        self.rings[ring as usize].1.advance(layout());
        descriptor.publish(self.descriptor(ring, cursor).words(), cursor);
        cursor
    }

    pub fn completion(&self, ring: Ring, cursor: Cursor) -> Option<Completion> {
        let entry = self
            .ring(ring)
            .part(layout().completion(cursor), Completion::BYTES);
        Completion::fetch(entry.words(), cursor)
    }

    /// Whether the device has completed more than it was given.
    pub fn has_surplus_completion(&self, ring: Ring) -> bool {
        self.completion(ring, self.rings[ring as usize].1).is_some()
    }

    pub fn await_completion(&self, ring: Ring, cursor: Cursor) -> Completion {
        let op = Descriptor::fetch(self.descriptor(ring, cursor).words(), cursor);
        eventually(&format!("there is an answer to {op:x?}"), || {
            self.completion(ring, cursor).is_some()
        });
        self.completion(ring, cursor).unwrap()
    }

    /// Returns the id of what the command has made, or zero.
    fn order(&mut self, command: Command) -> u32 {
        let cursor = self.publish(Ring::Admin, self.request(command));
        self.kick(Ring::Admin).unwrap();
        let completion = self.await_completion(Ring::Admin, cursor);
        assert_eq!(completion.status, Status::SUCCESS);

        let mut response = vec![0; to_usize(completion.value)];
        self.message().read(&mut response);
        match Response::decode(&response[..]).unwrap().reply.unwrap() {
            Reply::Failure(failure) => panic!("{}", failure.message),
            Reply::Model(model) => model.id,
            Reply::Plan(plan) => plan.id,
            Reply::Id(id) => id.try_into().unwrap(),
            _ => 0,
        }
    }
}
