//! A driver that sends raw bytes, and a neighbour on the same engine that must not notice.

use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use microtome_abi::admin::{
    Command, Configure, CreateList, CreateQueue, FailureKind, LoadModel, MAX_MESSAGE_BYTES,
    Payload, PreparePlan, Reply, Request, Response, Shape,
};
use microtome_abi::doorbell::{SleepFlag, sleep_unless};
use microtome_abi::registers::{CONTROL_ENABLE, Register, Version};
use microtome_abi::ring::{Completion, Cursor, Descriptor, Layout, Segment, Status};
use microtome_abi::{Iova, QueueId, to_usize};
use microtome_conformance::models;
use microtome_engine::backend::Backend;
use microtome_engine::counters::Counters;
use microtome_engine::{Access, Drivers, Engine, Function, Mapping, Settings, Signals};
use microtome_os::topology;
use microtome_os::{SharedMemory, Window};
use prost::Message;
use zerocopy::IntoBytes;

/// A wait this long is a hang.
pub const PATIENCE: Duration = Duration::from_secs(60);

const PAGE: usize = 4096;
pub const DEPTH: usize = 32;

/// Four pages that an input may name. The last is mapped for reading alone.
pub const DATA: u64 = 0x1000;
pub const READ_ONLY: u64 = 0x4000;

/// A page of rings for each queue, and then a message. See [`names_rings`].
const RINGS: u64 = 0x5a3c_9e70_0000;
const MESSAGE: u64 = RINGS + 4 * PAGE as u64;

/// What lies beside the data, and in its last page.
const UNTOUCHED: [u8; PAGE] = [0x40; PAGE];

/// The queues of [`Tenant::start`], in the order of their pages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Queue {
    Admin,
    Pair,
    FirstList,
    SecondList,
}

impl Queue {
    fn id(self) -> QueueId {
        QueueId::new([0, 1, 63, 62][self as usize]).unwrap()
    }

    fn rings(self) -> u64 {
        RINGS + (self as usize * PAGE) as u64
    }
}

/// Whether an input may hold an address in the rings. A tenant that overwrites them only hangs itself.
pub fn names_rings(input: &[u8]) -> bool {
    let mut varint = Vec::new();
    prost::encoding::encode_varint(RINGS, &mut varint);
    let holds = |part: &[u8]| input.windows(part.len()).any(|window| window == part);
    holds(&RINGS.to_le_bytes()[3..6]) || holds(&varint[4..])
}

pub fn engine(backend: impl Backend + 'static) -> Arc<Engine> {
    let settings = Settings {
        cores: topology::process_cores().unwrap(),
        threads: 1,
        numa_node: None,
        memory_bytes: 16 << 20,
        dma_bytes: 16 << 20,
        never_sleep: false,
        drivers: Drivers::Remote,
        lending: None,
    };
    Engine::new(Arc::new(backend), settings, Counters::create(1).unwrap().0)
}

pub fn segment(address: u64, length: u64) -> Segment {
    Segment { address, length }
}

pub fn encode(command: Command) -> Vec<u8> {
    let command = Some(command);
    Request { command }.encode_to_vec()
}

/// Every input runs on one thread.
struct Waker(Thread);

impl Signals for Waker {
    fn interrupt(&self, _: QueueId) {
        self.0.unpark();
    }

    fn fail(&self, _: &str) {
        panic!("the function has failed");
    }
}

pub struct Tenant {
    function: Function,
    rings: Arc<SharedMemory>,
    /// It has an unmapped page at each end.
    data: Arc<SharedMemory>,
    /// Each queue's next descriptor, its next completion, and the ops between them.
    cursors: [(Cursor, Cursor, usize); 4],
}

impl Tenant {
    /// An enabled function.
    pub fn attach(engine: &Arc<Engine>) -> Self {
        let memory = |bytes| Arc::new(SharedMemory::create("fuzz", bytes).unwrap().0);
        let tenant = Self {
            function: Function::new(engine.clone(), Arc::new(Waker(thread::current())))
                .unwrap()
                .0,
            rings: memory(4 * PAGE + MAX_MESSAGE_BYTES),
            data: memory(6 * PAGE),
            cursors: [(Cursor::START, Cursor::START, 0); 4],
        };
        tenant.guarded().for_each(|page| page.write(&UNTOUCHED));

        let (rings, data, both) = (&tenant.rings, &tenant.data, Access::READ_WRITE);
        for (address, memory, offset, length, access) in [
            (RINGS, rings, 0, rings.window().size(), both),
            (DATA, data, PAGE, PAGE, both),
            (2 * DATA, data, 2 * PAGE, 2 * PAGE, both),
            (READ_ONLY, data, 4 * PAGE, PAGE, Access::READ),
        ] {
            let mapping = Mapping {
                address: Iova(address),
                length,
                memory: memory.clone(),
                offset,
                access,
            };
            tenant.function.map(mapping).unwrap();
        }

        let [low, high]: [u32; 2] = zerocopy::transmute!(RINGS);
        for (register, value) in [
            (Register::DriverVersion, Version::CURRENT.0),
            (Register::AdminRingLow, low),
            (Register::AdminRingHigh, high),
            (Register::AdminDepth, DEPTH.try_into().unwrap()),
            (Register::Control, CONTROL_ENABLE),
        ] {
            tenant.function.write(register, value);
        }
        tenant
    }

    /// A started function with every [`Queue`].
    pub fn start(engine: &Arc<Engine>) -> Self {
        let (mut tenant, depth) = (Self::attach(engine), DEPTH as u64);
        tenant.order(Command::Configure(Configure {
            queue_pairs: 1,
            models: 4,
        }));
        tenant.order(Command::CreateQueue(CreateQueue {
            queue: 1,
            address: Queue::Pair.rings(),
            depth,
            inline: false,
        }));
        for address in [Queue::FirstList, Queue::SecondList].map(Queue::rings) {
            tenant.order(Command::CreateList(CreateList { address, depth }));
        }
        tenant.order(Command::Start(()));
        tenant
    }

    /// Starts a model, and returns an op of one row that has no buffers yet.
    pub fn serve(&mut self, file: &[u8], shape: &[usize]) -> Descriptor {
        let load = LoadModel {
            file: self.write(DATA, file),
            ..LoadModel::default()
        };
        let Reply::Model(model) = self.order(Command::LoadModel(load)) else {
            panic!("the reply is not a model");
        };
        let (model, inputs) = (model.id, vec![Shape::from(shape)]);
        let Reply::Plan(plan) = self.order(Command::PreparePlan(PreparePlan {
            model,
            inputs,
            ..Default::default()
        })) else {
            panic!("the reply is not a plan");
        };
        self.order(Command::StartModel(model));
        self.write(DATA, &vec![0; file.len()]);
        Descriptor {
            opcode: Descriptor::INFER,
            rows: 1,
            model,
            plan: plan.id,
            ..Descriptor::default()
        }
    }

    fn guarded(&self) -> impl Iterator<Item = Window<'_>> {
        let page = |number| self.data.window().part(number * PAGE, PAGE);
        [0, 4, 5].into_iter().map(page)
    }

    /// Writes as much as the writable data has room for.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Payload {
        let address = address.clamp(DATA, READ_ONLY);
        let length = bytes.len().min(to_usize(READ_ONLY - address));
        let window = self.data.window().part(to_usize(address), length);
        window.write(&bytes[..length]);
        let length = length as u64;
        Payload { address, length }
    }

    fn in_rings(&self, address: u64, length: usize) -> Window<'_> {
        self.rings.window().part(to_usize(address - RINGS), length)
    }

    pub fn submit(&mut self, queue: Queue, descriptor: Descriptor) {
        let (layout, cursor) = (Layout::new(DEPTH).unwrap(), self.cursors[queue as usize].0);
        let address = queue.rings() + layout.descriptor(cursor) as u64;
        descriptor.publish(self.in_rings(address, Descriptor::BYTES).words(), cursor);

        let (next, _, outstanding) = &mut self.cursors[queue as usize];
        next.advance(layout);
        *outstanding += 1;
        if SleepFlag::of_engine(self.function.doorbells(), queue.id()).take() {
            self.function.write(Register::Kick, queue.id().number());
        }
    }

    fn poll(&mut self, queue: Queue) -> Option<Completion> {
        let (layout, cursor) = (Layout::new(DEPTH).unwrap(), self.cursors[queue as usize].1);
        let address = queue.rings() + layout.completion(cursor) as u64;
        let found = Completion::fetch(self.in_rings(address, Completion::BYTES).words(), cursor)?;

        let (_, next, outstanding) = &mut self.cursors[queue as usize];
        next.advance(layout);
        *outstanding = outstanding.checked_sub(1).expect("an op completed twice");
        Some(found)
    }

    /// The completions of a queue, once it is empty or `limit` has passed.
    pub fn collect(&mut self, queue: Queue, limit: Duration) -> Vec<Completion> {
        let (start, mut completions) = (Instant::now(), Vec::new());
        let doorbells = self.function.doorbells().clone();
        while let Some(left) = limit.checked_sub(start.elapsed())
            && !self.is_empty(queue)
        {
            completions.extend(sleep_unless(
                &mut SleepFlag::of_driver(&doorbells, queue.id()),
                |&flag, apply| apply(flag),
                |_| self.poll(queue),
                || thread::park_timeout(left),
            ));
        }
        completions
    }

    /// The completion of the only op in a queue.
    fn wait(&mut self, queue: Queue) -> Completion {
        let completion = self.collect(queue, PATIENCE).pop();
        completion.expect("the device hangs")
    }

    pub fn is_empty(&self, queue: Queue) -> bool {
        self.cursors[queue as usize].2 == 0
    }

    /// Any request must be answered, and by no fault of the device's own.
    pub fn send(&mut self, request: &[u8]) -> Reply {
        self.in_rings(MESSAGE, request.len()).write(request);
        let descriptor = Descriptor {
            opcode: Descriptor::ADMIN,
            input: segment(MESSAGE, request.len() as u64),
            output: segment(MESSAGE, MAX_MESSAGE_BYTES as u64),
            ..Descriptor::default()
        };
        self.submit(Queue::Admin, descriptor);
        let completion = self.wait(Queue::Admin);
        assert_eq!(completion.status, Status::SUCCESS);

        let mut response = vec![0; to_usize(completion.value)];
        self.in_rings(MESSAGE, response.len()).read(&mut response);
        let reply = Response::decode(&response[..]).unwrap().reply.unwrap();
        if let Reply::Failure(failure) = &reply {
            assert_ne!(failure.kind(), FailureKind::Internal, "{failure:?}");
            assert!(!failure.message.is_empty());
        }
        reply
    }

    /// Runs a command that must succeed.
    pub fn order(&mut self, command: Command) -> Reply {
        match self.send(&encode(command)) {
            Reply::Failure(failure) => panic!("{failure:?}"),
            reply => reply,
        }
    }

    /// Detaches, and checks that the device wrote only where it may.
    pub fn leave(self) {
        self.function.reset();
        for page in self.guarded() {
            let mut bytes = [0; PAGE];
            page.read(&mut bytes);
            assert!(bytes == UNTOUCHED, "the device wrote where it may not");
        }
    }
}

/// A tenant that outlives every input.
pub struct Neighbour {
    pub engine: Arc<Engine>,
    tenant: Tenant,
    op: Descriptor,
    memory_used: u64,
}

impl Neighbour {
    pub fn new(backend: impl Backend + 'static) -> Self {
        let engine = engine(backend);
        let mut tenant = Tenant::start(&engine);
        let op = Descriptor {
            input: segment(DATA, 16),
            output: segment(2 * DATA, 12),
            ..tenant.serve(&models::affine(3.0), &[1, 4])
        };
        tenant.write(DATA, models::affine_input(300, 1).as_bytes());
        Self {
            memory_used: memory_used(&mut tenant),
            engine,
            tenant,
            op,
        }
    }

    /// Call it when the other tenant has gone.
    pub fn check(&mut self) {
        let tenant = &mut self.tenant;
        tenant.write(2 * DATA, &[0; 12]);
        tenant.submit(Queue::Pair, self.op);
        assert_eq!(tenant.wait(Queue::Pair).status, Status::SUCCESS);

        let mut output = [0_f32; 3];
        let window = tenant.data.window().part(to_usize(2 * DATA), 12);
        window.read(output.as_mut_bytes());
        assert_eq!(output[..], models::affine_output(3.0, 300, 1));
        assert_eq!(memory_used(tenant), self.memory_used, "the quota leaks");
    }
}

fn memory_used(tenant: &mut Tenant) -> u64 {
    match tenant.order(Command::Identify(())) {
        Reply::Device(info) => info.memory_used_bytes,
        _ => panic!("the reply is not a device"),
    }
}
