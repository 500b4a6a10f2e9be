//! Descriptors on a queue pair and on lists, and graphs of them, between commands that change the device.

use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use microtome_abi::Iova;
use microtome_abi::admin::{Command, Instantiate, Reply};
use microtome_abi::list::{DEVICE_SPACE, Instruction, Mark, Operation};
use microtome_abi::metrics;
use microtome_abi::ring::{Descriptor, Segment, Status};
use microtome_conformance::models;
use microtome_conformance::recording::RecordingBackend;
use microtome_cpu::CpuBackend;
use prost::{Message, Oneof};
use zerocopy::IntoBytes;

use crate::tenant::{
    DATA, DEPTH, Neighbour, PATIENCE, Queue, READ_ONLY, Tenant, encode, names_rings, segment,
};

/// Where a graph is written. The script's own memory comes before it.
const GRAPH: u64 = 3 * DATA;

/// A command that has not completed by then may be waiting for a later one.
const MOMENT: Duration = Duration::from_millis(2);

#[derive(Message)]
struct Script {
    /// Whether the back end records graphs, as a GPU's does.
    #[prost(bool, tag = "1")]
    records: bool,
    /// The words of the tenant's memory, from [`DATA`] on.
    #[prost(uint64, repeated, packed = "false", tag = "2")]
    memory: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    steps: Vec<Step>,
}

#[derive(Message)]
struct Step {
    #[prost(oneof = "Action", tags = "1, 2, 3, 4, 5")]
    action: Option<Action>,
}

#[derive(Oneof)]
enum Action {
    #[prost(message, tag = "1")]
    OnPair(Burst),
    #[prost(message, tag = "2")]
    OnFirstList(Burst),
    #[prost(message, tag = "3")]
    OnSecondList(Burst),
    #[prost(message, tag = "4")]
    Instantiate(Burst),
    #[prost(bytes, tag = "5")]
    Admin(Vec<u8>),
}

#[derive(Message)]
struct Burst {
    #[prost(message, repeated, tag = "1")]
    descriptors: Vec<Fields>,
    /// For a graph: the positions of two commands for each edge.
    #[prost(uint32, repeated, packed = "false", tag = "2")]
    edges: Vec<u32>,
}

/// Every bit of a descriptor, in fields that are mutated apart.
#[derive(Message)]
struct Fields {
    #[prost(uint32, repeated, packed = "false", tag = "1")]
    head: Vec<u32>,
    #[prost(uint64, repeated, packed = "false", tag = "2")]
    words: Vec<u64>,
}

impl Fields {
    fn of(descriptor: &Descriptor) -> Self {
        let Descriptor {
            input,
            output,
            trailer,
            ..
        } = *descriptor;
        let buffers: [u64; 4] = zerocopy::transmute!([input, output]);
        let trailer: [u64; 2] = zerocopy::transmute!(trailer);
        let kind = [descriptor.opcode.into(), descriptor.flags.into()];
        let rest = [descriptor.rows, descriptor.model, descriptor.plan];
        Self {
            head: [&kind[..], &rest, &[descriptor.control.into()]].concat(),
            words: [&buffers[..], &trailer].concat(),
        }
    }

    #[expect(clippy::cast_possible_truncation, reason = "any bits will do")]
    fn descriptor(&self) -> Descriptor {
        let head = |index: usize| self.head.get(index).copied().unwrap_or_default();
        let word = |index: usize| self.words.get(index).copied().unwrap_or_default();
        Descriptor {
            opcode: head(0) as u8,
            flags: head(1) as u16,
            rows: head(2),
            model: head(3),
            plan: head(4),
            control: head(5) as u8,
            input: segment(word(0), word(1)),
            output: segment(word(2), word(3)),
            trailer: zerocopy::transmute!([word(4), word(5)]),
        }
    }
}

pub fn run(input: &[u8]) -> bool {
    static NEIGHBOURS: LazyLock<Mutex<[Neighbour; 2]>> = LazyLock::new(|| {
        let recording = Neighbour::new(RecordingBackend::default());
        [Neighbour::new(CpuBackend::new()), recording].into()
    });

    let Some(script) = Script::decode(input).ok().filter(|_| !names_rings(input)) else {
        return false;
    };
    let neighbour = &mut NEIGHBOURS.lock().unwrap()[usize::from(script.records)];
    let mut tenant = Tenant::start(&neighbour.engine);
    tenant.serve(&models::affine(1.0), &[1, 4]);
    tenant.serve(&models::lookup(), &[1]);
    tenant.order(Command::Allocate(4096));
    tenant.write(DATA, script.memory.as_bytes());

    let is_accepted = perform(&script, &mut tenant);
    tenant.leave();
    neighbour.check();
    is_accepted
}

fn perform(script: &Script, tenant: &mut Tenant) -> bool {
    let (mut is_accepted, mut room, mut has_queues) = (true, DEPTH, true);
    for action in script.steps.iter().take(DEPTH).flat_map(|it| &it.action) {
        let (queue, burst) = match action {
            Action::OnPair(burst) => (Queue::Pair, burst),
            Action::OnFirstList(burst) => (Queue::FirstList, burst),
            Action::OnSecondList(burst) => (Queue::SecondList, burst),
            Action::Instantiate(burst) => {
                is_accepted &= instantiate(burst, tenant);
                continue;
            }
            Action::Admin(request) => {
                is_accepted &= !matches!(tenant.send(request), Reply::Failure(_));
                has_queues &= !abandons_ops(request);
                continue;
            }
        };
        for fields in burst.descriptors.iter().take(room) {
            tenant.submit(queue, fields.descriptor());
            room -= 1;
        }
        let completions = tenant.collect(queue, MOMENT);
        is_accepted &= completions.iter().all(|it| it.status == Status::SUCCESS);
    }

    tenant.order(Command::Stop(()));
    for queue in [Queue::Pair, Queue::FirstList, Queue::SecondList] {
        if has_queues {
            tenant.collect(queue, PATIENCE);
            assert!(tenant.is_empty(queue), "an op never completed on {queue:?}");
        }
    }
    is_accepted
}

fn abandons_ops(request: &[u8]) -> bool {
    let request = microtome_abi::admin::Request::decode(request).unwrap_or_default();
    matches!(
        request.command,
        Some(Command::Configure(_) | Command::CreateQueue(_) | Command::DeleteQueue(_))
    )
}

fn instantiate(burst: &Burst, tenant: &mut Tenant) -> bool {
    let descriptors = Vec::from_iter(burst.descriptors.iter().map(Fields::descriptor));
    let commands = tenant.write(GRAPH, descriptors.as_bytes());
    let edges = tenant.write(GRAPH + commands.length, burst.edges.as_bytes());
    let request = encode(Command::Instantiate(Instantiate { commands, edges }));
    !matches!(tenant.send(&request), Reply::Failure(_))
}

pub fn seeds() -> Vec<Vec<u8>> {
    use Operation::*;

    let (input, output, word) = (DATA + 0x800, 2 * DATA - 8, 2 * DATA + 0x800);
    let device = DEVICE_SPACE.0;
    let mark = |address, value| Mark { address, value };
    // Segments for the ops and launches below, and then a replay's argument.
    let memory = [
        input, 64, output, 48, device, 16, input, 7, READ_ONLY, 25, word, 1,
    ];
    let list = |index: u64, count| segment(DATA + index * Segment::BYTES as u64, count);

    let op = |model, rows| Descriptor {
        opcode: Descriptor::INFER,
        rows,
        model,
        plan: model + 1,
        input: segment(input, 640),
        output: segment(output, 480),
        ..Descriptor::default()
    };
    let scattered = Descriptor {
        flags: Descriptor::INPUT_LIST | Descriptor::OUTPUT_LIST,
        input: list(3, 2),
        output: list(1, 1),
        ..op(1, 2)
    };

    let signalling = |operation, signal| Instruction { operation, signal }.encode();
    let plain = |operation| signalling(operation, None);
    let launch = |model, rows, outputs| {
        plain(Launch {
            model,
            plan: model + 1,
            rows,
            inputs: list(0, 1),
            outputs,
        })
    };
    let work = [
        launch(1, 4, list(1, 1)),
        launch(3, 2, list(2, 1)),
        plain(Copy {
            from: segment(device, 16),
            to: segment(output, 16),
        }),
        plain(Fill {
            pattern: [7; 16],
            to: segment(device + 100, 50),
        }),
        plain(Convert {
            from: segment(READ_ONLY, 64),
            to: segment(device + 200, 16),
            types: [1, 3],
            scale: 0.5,
            zero_point: 1,
        }),
        plain(Timestamp(Iova(output))),
    ];
    let signal = signalling(Barrier, Some(mark(word, 1)));
    let replay = |count| {
        plain(Replay {
            graph: 5,
            arguments: list(5, count),
        })
    };

    let graph = |descriptors: &[Descriptor], edges: &[u32]| Burst {
        descriptors: descriptors.iter().map(Fields::of).collect(),
        edges: edges.to_vec(),
    };
    let burst = |descriptors: &[Descriptor]| graph(descriptors, &[]);
    let admin = |command| Action::Admin(encode(command));
    let measure = |command| {
        let command = Some(command);
        admin(Command::Metrics(metrics::Request { command }))
    };
    let measured = |group: &str| {
        let groups = vec![group.to_owned()];
        vec![
            measure(metrics::Command::Activate(metrics::Names { groups })),
            measure(metrics::Command::CreateQuery(group.to_owned())),
            Action::OnFirstList(burst(&[plain(BeginQuery(1)), work[0], plain(EndQuery(1))])),
            measure(metrics::Command::ReadQuery(metrics::ReadQuery {
                query: 1,
                first: 0,
            })),
        ]
    };

    let scripts = || {
        [
            vec![Action::OnPair(burst(&[
                op(1, 1),
                op(1, 40),
                op(3, 2),
                scattered,
            ]))],
            vec![Action::OnFirstList(burst(&work))],
            vec![
                Action::OnFirstList(burst(&[
                    plain(Wait(mark(word, 1))),
                    plain(Call(Iova(word))),
                ])),
                Action::OnSecondList(burst(&[signal])),
            ],
            vec![
                Action::Instantiate(graph(&work, &[0, 2, 1, 2, 2, 5])),
                Action::OnFirstList(burst(&[replay(0), replay(0)])),
                admin(Command::ReleaseGraph(5)),
                admin(Command::Free(device)),
            ],
            vec![
                Action::Instantiate(graph(&[plain(Wait(Mark::argument(0))), work[0]], &[0, 1])),
                Action::OnFirstList(burst(&[replay(1)])),
                Action::OnSecondList(burst(&[signal])),
                admin(Command::StopModel(1)),
            ],
            measured("layers"),
            measured("values"),
            measured("latency"),
        ]
    };
    let script = |records, actions: Vec<Action>| Script {
        records,
        memory: memory.into(),
        steps: Vec::from_iter(actions.into_iter().map(Some).map(|action| Step { action })),
    };
    let both = [false, true].map(|records| scripts().map(|it| script(records, it).encode_to_vec()));
    both.concat()
}
