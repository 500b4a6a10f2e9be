//! The least driver that works. It checks nothing, and every wait has a watchdog.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use microtome_abi::admin::{
    Command, Configure, CreateQueue, Failure, LoadModel, MAX_MESSAGE_BYTES, Payload, PreparePlan,
    Reply, Request, Response, Shape,
};
use microtome_abi::doorbell::SleepFlag;
use microtome_abi::registers::{CONTROL_ENABLE, Register, State, Version};
use microtome_abi::ring::{Completion, Cursor, Descriptor, Layout, Segment, Status};
use microtome_abi::{Iova, QueueId, to_usize};
use microtome_conformance::late::LateBackend;
use microtome_conformance::models::{self, affine_input, affine_output};
use microtome_engine::counters::Counters;
use microtome_engine::{Access, Drivers, Engine, Function, Mapping, Settings, Signals};
use microtome_os::topology;
use microtome_os::{SharedMemory, Window};
use prost::Message;
use zerocopy::IntoBytes;

pub const PAGE: u64 = 4096;
pub const DEPTH: u32 = 16;
pub const DMA_LIMIT: u64 = 64 << 20;

// The driver's memory is one mapping, with a page for the rings of each queue.
pub const RINGS: u64 = 0x10_0000;
pub const MESSAGE: u64 = 0x11_0000;
pub const INPUT: u64 = 0x16_0000;
pub const OUTPUT: u64 = 0x17_0000;
pub const LIST: u64 = 0x18_0000;
const FILE: u64 = 0x19_0000;
pub const END: u64 = 0x20_0000;
/// Nothing is mapped here until a test maps it.
pub const ELSEWHERE: u64 = 0x4000_0000;

pub const SUCCESS: Completion = Completion::new(Status::SUCCESS, 0);

pub fn bad_address(address: u64) -> Completion {
    Completion::new(Status::BAD_ADDRESS, address)
}

pub fn segment(address: u64, length: u64) -> Segment {
    Segment { address, length }
}

/// Polls until `poll` finds something.
pub fn wait<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = poll() {
            return found;
        }
        assert!(start.elapsed().as_secs() < 120, "the device hangs");
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// An engine of `threads` threads, and the controls of its back end.
pub fn engine(threads: usize) -> (Arc<Engine>, LateBackend) {
    let backend = LateBackend::default();
    let settings = Settings {
        cores: topology::process_cores().unwrap(),
        threads,
        numa_node: None,
        memory_bytes: 256 << 20,
        dma_bytes: DMA_LIMIT,
        never_sleep: false,
        drivers: Drivers::Remote,
        lending: None,
    };
    let (counters, _) = Counters::create(threads).unwrap();
    (
        Engine::new(Arc::new(backend.clone()), settings, counters),
        backend,
    )
}

#[derive(Default)]
pub struct Heard {
    /// One bit for each vector that has fired.
    pub vectors: AtomicU64,
    pub failures: AtomicU64,
}

impl Signals for Heard {
    fn interrupt(&self, queue: QueueId) {
        self.vectors.fetch_or(1 << queue.index(), SeqCst);
    }

    fn fail(&self, _: &str) {
        self.failures.fetch_add(1, SeqCst);
    }
}

pub fn mapping(address: u64, bytes: u64, access: Access) -> Mapping {
    let length = to_usize(bytes);
    Mapping {
        address: Iova(address),
        length,
        memory: Arc::new(SharedMemory::create("test", length).unwrap().0),
        offset: 0,
        access,
    }
}

pub struct Driver {
    pub function: Function,
    pub heard: Arc<Heard>,
    pub mappings: Vec<Mapping>,
    /// The next descriptor and the next completion of each queue.
    cursors: [[Cursor; 2]; QueueId::COUNT],
}

impl Driver {
    /// A disabled function, with the driver's memory mapped.
    pub fn attach(engine: &Arc<Engine>) -> Self {
        let heard = Arc::new(Heard::default());
        let mut driver = Self {
            function: Function::new(engine.clone(), heard.clone()).unwrap().0,
            heard,
            mappings: Vec::new(),
            cursors: [[Cursor::START; 2]; QueueId::COUNT],
        };
        driver.map(RINGS, END - RINGS, Access::READ_WRITE);
        driver
    }

    /// A started function with queues 1 and 2.
    pub fn started(engine: &Arc<Engine>) -> Self {
        let mut driver = Self::attach(engine);
        driver.start();
        driver
    }

    pub fn map(&mut self, address: u64, bytes: u64, access: Access) {
        let mapping = mapping(address, bytes, access);
        self.function.map(mapping.clone()).unwrap();
        self.mappings.push(mapping);
    }

    /// The driver's own view from `address` to the end of its mapping, even after it is unmapped.
    pub fn at(&self, address: u64) -> Window<'_> {
        let mut windows = self.mappings.iter().filter_map(|mapping| {
            let offset = to_usize(address.wrapping_sub(mapping.address.0));
            let window = mapping.memory.window();
            (offset < mapping.length).then(|| window.part(offset, mapping.length - offset))
        });
        windows.next().unwrap()
    }

    pub fn read(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.at(address).read(&mut bytes);
        bytes
    }

    /// Tries to enable the function, and returns its status.
    pub fn enable(&mut self, version: u32, ring: u64, depth: u32) -> u32 {
        self.cursors = [[Cursor::START; 2]; QueueId::COUNT];
        self.at(RINGS).write(&[0; 3 * 4096]);
        let [low, high]: [u32; 2] = zerocopy::transmute!(ring);
        self.function.write(Register::DriverVersion, version);
        self.function.write(Register::AdminRingLow, low);
        self.function.write(Register::AdminRingHigh, high);
        self.function.write(Register::AdminDepth, depth);
        self.function.write(Register::Control, CONTROL_ENABLE);
        self.function.read(Register::Status)
    }

    pub fn start(&mut self) {
        let status = self.enable(Version::CURRENT.0, RINGS, DEPTH);
        assert_eq!(status, State::Ready as u32);
        self.order(Command::Configure(Configure {
            queue_pairs: 2,
            models: 4,
        }));
        for queue in [1, 2] {
            self.order(Command::CreateQueue(CreateQueue {
                queue,
                address: RINGS + u64::from(queue) * PAGE,
                depth: DEPTH.into(),
                inline: false,
            }));
        }
        self.order(Command::Start(()));
    }

    fn entry(&self, queue: QueueId, offset: usize) -> Window<'_> {
        self.at(rings(queue) + offset as u64)
    }

    pub fn submit(&mut self, queue: u32, descriptor: Descriptor) {
        let (queue, layout) = (QueueId::new(queue).unwrap(), layout());
        let cursor = self.cursors[queue.index()][0];
        descriptor.publish(self.entry(queue, layout.descriptor(cursor)).words(), cursor);
        self.cursors[queue.index()][0].advance(layout);
        if SleepFlag::of_engine(self.function.doorbells(), queue).take() {
            self.function.write(Register::Kick, queue.number());
        }
    }

    pub fn poll(&mut self, queue: u32) -> Option<Completion> {
        let (queue, layout) = (QueueId::new(queue).unwrap(), layout());
        let cursor = self.cursors[queue.index()][1];
        let entry = self.entry(queue, layout.completion(cursor));
        let completion = Completion::fetch(entry.words(), cursor)?;
        self.cursors[queue.index()][1].advance(layout);
        Some(completion)
    }

    pub fn run(&mut self, queue: u32, descriptor: Descriptor) -> Completion {
        self.submit(queue, descriptor);
        wait(|| self.poll(queue))
    }

    /// Writes a request, and returns the descriptor that sends it.
    pub fn request(&self, bytes: &[u8]) -> Descriptor {
        self.at(MESSAGE).write(bytes);
        Descriptor {
            opcode: Descriptor::ADMIN,
            input: segment(MESSAGE, bytes.len() as u64),
            output: segment(MESSAGE, MAX_MESSAGE_BYTES as u64),
            ..Descriptor::default()
        }
    }

    pub fn send(&mut self, request: &[u8]) -> Result<Reply, Failure> {
        let completion = self.run(0, self.request(request));
        assert_eq!(completion.status, Status::SUCCESS);
        let response = self.read(MESSAGE, to_usize(completion.value));
        match Response::decode(&response[..]).unwrap().reply.unwrap() {
            Reply::Failure(failure) => Err(failure),
            reply => Ok(reply),
        }
    }

    /// Runs a command that must succeed.
    pub fn order(&mut self, command: Command) -> Reply {
        self.send(&encode(command)).unwrap()
    }

    /// Runs a command that must be refused.
    pub fn refusal(&mut self, command: Command) -> Failure {
        self.send(&encode(command)).unwrap_err()
    }

    pub fn memory_used(&mut self) -> u64 {
        match self.order(Command::Identify(())) {
            Reply::Device(info) => info.memory_used_bytes,
            _ => panic!("the reply is not a device"),
        }
    }

    /// Starts a model, and returns an op of one row from [`INPUT`] to [`OUTPUT`].
    pub fn serve(&mut self, file: &[u8], shape: &[usize]) -> Descriptor {
        self.at(FILE).write(file);
        let file = Payload {
            address: FILE,
            length: file.len() as u64,
        };
        let load = LoadModel {
            label: String::new(),
            path: String::new(),
            file,
            quantized_io: false,
        };
        let Reply::Model(model) = self.order(Command::LoadModel(load)) else {
            panic!("the reply is not a model");
        };
        let prepare = PreparePlan {
            model: model.id,
            inputs: vec![Shape::from(shape)],
            ..Default::default()
        };
        let Reply::Plan(plan) = self.order(Command::PreparePlan(prepare)) else {
            panic!("the reply is not a plan");
        };
        self.order(Command::StartModel(model.id));
        Descriptor {
            opcode: Descriptor::INFER,
            rows: 1,
            model: model.id,
            plan: plan.id,
            input: segment(INPUT, 16),
            output: segment(OUTPUT, 12),
            ..Descriptor::default()
        }
    }

    /// [`Self::serve`] for [`models::affine`], with the input written.
    pub fn serve_affine(&mut self, gain: f32) -> Descriptor {
        self.at(INPUT).write(&input());
        self.serve(&models::affine(gain), &[1, 4])
    }

    /// An op that ends only by being cancelled, with its buffers at [`ELSEWHERE`].
    pub fn serve_endless(&mut self) -> Descriptor {
        let everything = segment(ELSEWHERE, models::ENDLESS_ROWS as u64 * 4);
        self.map(ELSEWHERE, everything.length, Access::READ_WRITE);
        Descriptor {
            rows: u32::try_from(models::ENDLESS_ROWS).unwrap(),
            input: everything,
            output: everything,
            ..self.serve(&models::slow(), &[1, 1, 1])
        }
    }

    /// Checks that the op from [`Self::serve_affine`] gives its answer.
    #[track_caller]
    pub fn check_serves(&mut self, queue: u32, op: Descriptor, gain: f32) {
        self.at(OUTPUT).write(&[0; 12]);
        assert_eq!(self.run(queue, op), SUCCESS);
        assert_eq!(self.read(OUTPUT, 12), output(gain));
    }
}

/// Where a queue's rings are. The first and the last few queues have room of their own.
pub fn rings(queue: QueueId) -> u64 {
    RINGS + u64::from(queue.number() % 16) * PAGE
}

fn layout() -> Layout {
    Layout::new(DEPTH as usize).unwrap()
}

pub fn encode(command: Command) -> Vec<u8> {
    Request {
        command: Some(command),
    }
    .encode_to_vec()
}

/// The bytes of one row for [`models::affine`].
pub fn input() -> Vec<u8> {
    affine_input(300, 1).as_bytes().to_vec()
}

/// The bytes of the answer to [`input`].
pub fn output(gain: f32) -> Vec<u8> {
    affine_output(gain, 300, 1).as_bytes().to_vec()
}
