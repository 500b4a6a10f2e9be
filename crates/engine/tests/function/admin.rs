//! Admin descriptors and requests that the library would never send.

use microtome_abi::admin::FailureKind::{InvalidArgument, OutOfMemory, Unsupported};
use microtome_abi::admin::{
    Command, CreateQueue, LoadModel, MAX_MESSAGE_BYTES, Payload, ReleasePlan, Reply, Stage,
};
use microtome_abi::ring::{Completion, Descriptor, Status};

use crate::driver::*;

#[test]
fn a_corrupt_or_unknown_request_is_answered_with_a_failure() {
    let mut driver = Driver::started(&engine(1).0);
    let requests: [(&[u8], _); 4] = [
        (&[0xff; 20], InvalidArgument),
        (&[0x12, 0x7f, 0x08], InvalidArgument),
        (&[], Unsupported),
        // An empty message in field 1000.
        (&[0xc2, 0x3e, 0x00], Unsupported),
    ];

    for (request, kind) in requests {
        assert_eq!(driver.send(request).unwrap_err().kind(), kind);
    }
    // An empty message in field 1, and then the same field 1000, which a newer driver may add.
    let identify = driver.send(&[0x0a, 0x00, 0xc2, 0x3e, 0x00]);
    assert!(matches!(identify, Ok(Reply::Device(_))));
}

#[test]
fn a_command_in_a_bad_descriptor_has_no_effect() {
    const ROOM: u64 = MAX_MESSAGE_BYTES as u64;
    let mut driver = Driver::started(&engine(1).0);
    let op = driver.serve_affine(1.0);
    let stop = driver.request(&encode(Command::Stop(())));
    let with_input = |input| Descriptor { input, ..stop };
    let with_output = |output| Descriptor { output, ..stop };
    let invalid = Completion::new(Status::INVALID_DESCRIPTOR, 0);
    let too_short = Completion::new(Status::OUTPUT_TOO_SHORT, ROOM);

    for (descriptor, expected) in [
        (op, invalid),
        (Descriptor { flags: 1, ..stop }, invalid),
        (Descriptor { rows: 1, ..stop }, invalid),
        (with_input(segment(MESSAGE, ROOM + 1)), invalid),
        (with_input(segment(ELSEWHERE, 2)), bad_address(ELSEWHERE)),
        (with_output(segment(MESSAGE, ROOM - 1)), too_short),
        (
            with_output(segment(ELSEWHERE, ROOM)),
            bad_address(ELSEWHERE),
        ),
    ] {
        assert_eq!(driver.run(0, descriptor), expected);
        driver.check_serves(1, op, 1.0);
    }
}

#[test]
fn a_queue_that_cannot_be_created_leaves_the_old_one() {
    let mut driver = Driver::started(&engine(1).0);
    let op = driver.serve_affine(1.0);
    driver.order(Command::Stop(()));

    for (queue, address, depth, inline, kind) in [
        (0, LIST, 1, false, InvalidArgument),
        (3, LIST, 1, false, InvalidArgument),
        (u32::MAX, LIST, 1, false, InvalidArgument),
        (1, LIST + 1, 1, false, InvalidArgument),
        (1, END - 64, 1, false, InvalidArgument),
        (1, LIST, 0, false, InvalidArgument),
        (1, LIST, u64::MAX, false, InvalidArgument),
        (1, LIST, 1, true, Unsupported),
    ] {
        let create = CreateQueue {
            queue,
            address,
            depth,
            inline,
        };
        assert_eq!(driver.refusal(Command::CreateQueue(create)).kind(), kind);
    }
    assert_eq!(
        driver.refusal(Command::DeleteQueue(0)).kind(),
        InvalidArgument
    );

    driver.order(Command::Start(()));
    driver.check_serves(1, op, 1.0);
}

#[test]
fn a_file_that_is_unmapped_or_beyond_the_quota_is_not_copied() {
    let mut driver = Driver::started(&engine(1).0);

    for (address, length, kind) in [
        (ELSEWHERE, 1, InvalidArgument),
        (END - 1, 2, InvalidArgument),
        (u64::MAX, 2, InvalidArgument),
        (RINGS, 32 << 30, OutOfMemory),
        (RINGS, u64::MAX, Unsupported),
    ] {
        let load = LoadModel {
            label: String::new(),
            path: String::new(),
            file: Payload { address, length },
            quantized_io: false,
        };
        assert_eq!(driver.refusal(Command::LoadModel(load)).kind(), kind);
    }
    assert_eq!(driver.memory_used(), 0);
}

#[test]
fn pieces_that_do_not_make_a_whole_are_refused_and_dropped() {
    let mut driver = Driver::started(&engine(1).0);
    let piece = |address, length| Payload { address, length };
    let stage = |total, offset, piece| {
        Command::Stage(Stage {
            total,
            offset,
            piece,
        })
    };
    let load = |file| {
        Command::LoadModel(LoadModel {
            file,
            ..LoadModel::default()
        })
    };

    for (command, kind, words) in [
        (stage(100, 11, piece(INPUT, 1)), InvalidArgument, "follow"),
        (stage(99, 10, piece(INPUT, 1)), InvalidArgument, "follow"),
        (
            stage(100, 10, piece(INPUT, 91)),
            InvalidArgument,
            "overruns",
        ),
        (stage(100, 10, piece(END, 1)), InvalidArgument, "not mapped"),
        (stage(32 << 30, 0, piece(INPUT, 1)), OutOfMemory, "quota"),
        (
            stage((32 << 30) + 1, 0, piece(INPUT, 1)),
            Unsupported,
            "the most is 34359738368",
        ),
        (load(piece(INPUT, 89)), InvalidArgument, "99 of its 100"),
        (load(piece(INPUT, u64::MAX)), InvalidArgument, "overruns"),
    ] {
        driver.order(stage(100, 0, piece(INPUT, 10)));
        assert!(driver.memory_used() >= 100);

        let refusal = driver.refusal(command);

        assert_eq!(refusal.kind(), kind);
        assert!(refusal.message.contains(words), "{}", refusal.message);
        assert_eq!(driver.memory_used(), 0);
    }
    let op = driver.serve_affine(1.0);
    driver.check_serves(1, op, 1.0);
}

#[test]
fn a_released_plan_is_unknown_from_then_on() {
    let mut driver = Driver::started(&engine(1).0);
    let op @ Descriptor { model, plan, .. } = driver.serve_affine(1.0);
    driver.check_serves(1, op, 1.0);
    let release = Command::ReleasePlan(ReleasePlan { model, plan });

    driver.order(release.clone());

    assert_eq!(
        driver.run(1, op),
        Completion::new(Status::UNKNOWN_PLAN, plan.into())
    );
    assert_eq!(driver.refusal(release).kind(), InvalidArgument);
}

#[test]
fn a_stopped_device_completes_ops_as_not_processed() {
    let mut driver = Driver::started(&engine(1).0);
    let op = driver.serve_affine(1.0);

    driver.order(Command::Stop(()));

    assert_eq!(driver.run(1, op).status, Status::NOT_PROCESSED);
    assert_eq!(driver.read(OUTPUT, 12), [0; 12]);
}
