//! Commands and graphs that no library would write. Each fails alone.

use microtome_abi::admin::{
    Command, CreateList, Failure, FailureKind, Instantiate, Payload, ReleasePlan, Reply,
};
use microtome_abi::list::{DEVICE_SPACE, Edge, Instruction, Mark, Operation};
use microtome_abi::ring::{Completion, Descriptor, Status};
use microtome_abi::{Iova, QueueId};
use zerocopy::{FromBytes, IntoBytes};

use crate::driver::*;

/// The numbers that the first two lists get.
pub const FIRST: u32 = 63;
const SECOND: u32 = 62;

const WORD: u64 = LIST + PAGE;
const GRAPH: u64 = LIST + 2 * PAGE;
const INVALID: Completion = Completion::new(Status::INVALID_DESCRIPTOR, 0);

fn with_lists() -> Driver {
    add_lists(Driver::started(&engine(1).0))
}

pub fn add_lists(mut driver: Driver) -> Driver {
    for queue in [FIRST, SECOND] {
        let list = CreateList {
            address: rings(QueueId::new(queue).unwrap()),
            depth: DEPTH.into(),
        };
        assert_eq!(create(&mut driver, Command::CreateList(list)), queue.into());
    }
    driver
}

fn create(driver: &mut Driver, command: Command) -> u64 {
    match driver.order(command) {
        Reply::Id(id) => id,
        _ => panic!("the reply is not an id"),
    }
}

fn plain(operation: Operation) -> Descriptor {
    let signal = None;
    Instruction { operation, signal }.encode()
}

fn mark(address: u64, value: u64) -> Mark {
    Mark { address, value }
}

fn copy(from: u64, to: u64, length: u64) -> Descriptor {
    plain(Operation::Copy {
        from: segment(from, length),
        to: segment(to, length),
    })
}

/// Starts [`models::affine`], and returns a launch of it from [`INPUT`] to [`OUTPUT`].
pub fn serve_launch(driver: &mut Driver) -> Descriptor {
    let op = driver.serve_affine(1.0);
    driver.at(LIST).write([op.input, op.output].as_bytes());
    plain(Operation::Launch {
        model: op.model,
        plan: op.plan,
        rows: 1,
        inputs: segment(LIST, 1),
        outputs: segment(LIST + 16, 1),
    })
}

/// Returns a replay of the graph.
fn instantiate(
    driver: &mut Driver,
    commands: &[Descriptor],
    edges: &[[u32; 2]],
) -> Result<Descriptor, Failure> {
    let edges: Vec<_> = (edges.iter())
        .map(|&[before, after]| Edge { before, after })
        .collect();
    let mut address = GRAPH;
    let [commands, edges] = [commands.as_bytes(), edges.as_bytes()].map(|bytes| {
        driver.at(address).write(bytes);
        let length = bytes.len() as u64;
        address += length;
        Payload {
            address: address - length,
            length,
        }
    });

    match driver.send(&encode(Command::Instantiate(Instantiate {
        commands,
        edges,
    })))? {
        Reply::Id(id) => Ok(plain(Operation::Replay {
            graph: id.try_into().unwrap(),
            arguments: segment(0, 0),
        })),
        _ => panic!("the reply is not an id"),
    }
}

#[test]
fn each_bad_command_has_its_status_and_is_refused_in_a_graph() {
    let mut driver = with_lists();
    let launch = serve_launch(&mut driver);
    let memory = create(&mut driver, Command::Allocate(100));
    let freed = create(&mut driver, Command::Allocate(100));
    driver.order(Command::Free(freed));
    let convert = |to_bytes, types, scale| {
        plain(Operation::Convert {
            from: segment(INPUT, 8),
            to: segment(OUTPUT, to_bytes),
            types,
            scale,
            zero_point: 0,
        })
    };
    let status = |status, value| Completion::new(status, value);
    let (input, uneven) = (segment(LIST, 2), segment(OUTPUT, 9));
    let opcode = Descriptor::INFER;

    for (command, expected) in [
        (Descriptor { opcode, ..launch }, INVALID),
        (Descriptor { input, ..launch }, INVALID),
        (
            Descriptor {
                model: 77,
                ..launch
            },
            status(Status::UNKNOWN_MODEL, 77),
        ),
        (
            Descriptor { plan: 78, ..launch },
            status(Status::UNKNOWN_PLAN, 78),
        ),
        (
            Descriptor { rows: 0, ..launch },
            status(Status::INVALID_ROWS, 0),
        ),
        (
            Descriptor { rows: 2, ..launch },
            status(Status::INPUT_TOO_SHORT, 32),
        ),
        (
            Descriptor {
                output: uneven,
                ..copy(INPUT, OUTPUT, 8)
            },
            INVALID,
        ),
        (copy(INPUT, INPUT + 7, 8), INVALID),
        (copy(INPUT, END - 4, 8), bad_address(END)),
        (copy(memory + 93, OUTPUT, 8), bad_address(memory + 93)),
        (copy(INPUT, freed, 8), bad_address(freed)),
        (copy(u64::MAX, OUTPUT, u64::MAX), bad_address(u64::MAX)),
        (
            copy(DEVICE_SPACE.0 - 4, OUTPUT, 8),
            bad_address(DEVICE_SPACE.0 - 4),
        ),
        (convert(3, [1, 3], 1.0), INVALID),
        (convert(2, [1, 3], 0.0), INVALID),
        (convert(2, [1, 999], 1.0), INVALID),
        (
            plain(Operation::Wait(mark(WORD + 4, 1))),
            bad_address(WORD + 4),
        ),
        (plain(Operation::Wait(mark(memory, 1))), bad_address(memory)),
        (plain(Operation::Wait(Mark::argument(128))), INVALID),
        (plain(Operation::Call(Iova(END))), bad_address(END)),
        (
            Descriptor {
                trailer: mark(END, 1).into(),
                ..launch
            },
            bad_address(END),
        ),
    ] {
        assert_eq!(driver.run(FIRST, command), expected, "{command:?}");
        let refusal = instantiate(&mut driver, &[launch, command], &[]).unwrap_err();
        assert!(refusal.message.starts_with("command 1 "), "{refusal:?}");
    }
    assert_eq!(driver.run(1, launch), INVALID);
    driver.check_serves(FIRST, launch, 1.0);
}

#[test]
fn a_graph_must_lead_forwards_and_hold_no_replay() {
    let mut driver = with_lists();
    let barriers = [plain(Operation::Barrier); 2];
    let replay = instantiate(&mut driver, &barriers, &[[0, 1], [0, 1]]).unwrap();
    let before = driver.memory_used();

    for edges in [&[[0, 1], [1, 0]][..], &[[1, 1]], &[[0, 2]]] {
        let refusal = instantiate(&mut driver, &barriers, edges).unwrap_err();
        assert!(refusal.message.contains("a later command"), "{refusal:?}");
    }
    let refusal = instantiate(&mut driver, &[replay], &[]).unwrap_err();
    assert!(refusal.message.contains("cannot be part"), "{refusal:?}");
    assert_eq!(driver.memory_used(), before);
    assert_eq!(driver.run(FIRST, replay), SUCCESS);
}

#[test]
fn what_a_graph_uses_is_freed_only_after_it() {
    let mut driver = with_lists();
    let launch = serve_launch(&mut driver);
    let memory = create(&mut driver, Command::Allocate(12));
    let commands = [launch, copy(OUTPUT, memory, 12)];
    let replay = instantiate(&mut driver, &commands, &[[0, 1]]).unwrap();
    // The graph has its own copy of the lists of segments.
    driver.at(LIST).write(&[0xff; 32]);
    driver.check_serves(FIRST, replay, 1.0);

    let (model, plan) = (launch.model, launch.plan);
    driver.order(Command::StopModel(model));
    let frees = [
        Command::Free(memory),
        Command::ReleasePlan(ReleasePlan { model, plan }),
        Command::UnloadModel(model),
    ];
    for free in frees.clone() {
        assert_eq!(driver.refusal(free).kind(), FailureKind::WrongState);
    }
    driver.order(Command::ReleaseGraph(replay.model));
    for free in frees {
        driver.order(free);
    }
}

#[test]
fn a_graph_in_replay_is_busy_and_releasing_it_ends_the_replay() {
    let mut driver = with_lists();
    let wait_for_ever = plain(Operation::Wait(mark(WORD, 1)));
    let begun = Descriptor {
        trailer: mark(WORD + 8, 1).into(),
        ..plain(Operation::Barrier)
    };
    let replay = instantiate(&mut driver, &[begun, wait_for_ever], &[]).unwrap();
    let id = u64::from(replay.model);

    driver.submit(FIRST, replay);
    wait(|| (driver.read(WORD + 8, 1) == [1]).then_some(()));
    assert_eq!(
        driver.run(SECOND, replay),
        Completion::new(Status::GRAPH_BUSY, id)
    );
    driver.order(Command::ReleaseGraph(replay.model));
    let unknown = Completion::new(Status::UNKNOWN_GRAPH, id);
    assert_eq!(wait(|| driver.poll(FIRST)), unknown);
}

#[test]
fn a_reset_ends_a_wait_without_its_signal_and_frees_everything() {
    let mut driver = with_lists();
    create(&mut driver, Command::Allocate(1 << 20));
    let stuck = Descriptor {
        trailer: mark(WORD + 8, 1).into(),
        ..plain(Operation::Wait(mark(WORD, 1)))
    };
    let replay = instantiate(&mut driver, &[stuck], &[]).unwrap();
    driver.submit(FIRST, replay);
    driver.submit(SECOND, stuck);

    driver.function.reset();
    assert_eq!(driver.read(WORD + 8, 8), [0; 8]);
    driver.start();
    assert_eq!(driver.memory_used(), 0);
}

#[test]
fn commands_with_random_faults_each_complete() {
    let mut driver = with_lists();
    let launch = serve_launch(&mut driver);
    let memory = create(&mut driver, Command::Allocate(4096));
    let sound = [
        launch,
        copy(INPUT, memory, 64),
        instantiate(&mut driver, &[launch], &[]).unwrap(),
        plain(Operation::Timestamp(Iova(memory))),
    ];

    let (mut random, mut successes) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..2000 {
        let mut bytes = sound[random.usize(..sound.len())].as_bytes().to_vec();
        // Not the opcode, which could make it a wait, nor the target, which could be our rings.
        let places = if random.bool() { 2..32 } else { 48..64 };
        let place = random.usize(places);
        bytes[place] ^= 1 << random.u8(..8);
        let command = Descriptor::read_from_bytes(&bytes).unwrap();
        if !(RINGS..END).contains(&command.trailer.as_signal().address) {
            successes += usize::from(driver.run(FIRST, command) == SUCCESS);
        }
    }
    assert!((1..1000).contains(&successes), "{successes}");
    driver.check_serves(FIRST, launch, 1.0);
}

#[test]
fn deleting_a_list_withdraws_its_call() {
    let mut driver = with_lists();
    driver.submit(FIRST, plain(Operation::Call(Iova(WORD))));
    wait(|| (driver.read(WORD, 1) == [1]).then_some(()));
    driver.order(Command::DeleteQueue(FIRST));
    assert_eq!(driver.read(WORD, 8), [0; 8]);
}
