//! Descriptors and segment lists that make no sense. Each fails alone.

use microtome_abi::ring::{Completion, Descriptor, OpTrailer, Status};
use zerocopy::{FromBytes, IntoBytes};

use crate::driver::*;

#[test]
fn each_bad_field_has_its_status() {
    let mut driver = Driver::started(&engine(1).0);
    let op = driver.serve_affine(1.0);
    let with_input = |input| Descriptor { input, ..op };
    let with_output = |output| Descriptor { output, ..op };

    for (descriptor, status, value) in [
        (Descriptor::default(), Status::INVALID_DESCRIPTOR, 0),
        (
            Descriptor {
                opcode: Descriptor::ADMIN,
                ..op
            },
            Status::INVALID_DESCRIPTOR,
            0,
        ),
        (
            Descriptor {
                flags: 0x8000,
                ..op
            },
            Status::INVALID_DESCRIPTOR,
            0,
        ),
        (Descriptor { flags: 4, ..op }, Status::INVALID_DESCRIPTOR, 0),
        (
            Descriptor {
                trailer: OpTrailer {
                    reserved: 1,
                    enqueued: 0,
                }
                .into(),
                ..op
            },
            Status::INVALID_DESCRIPTOR,
            0,
        ),
        (Descriptor { model: 0, ..op }, Status::UNKNOWN_MODEL, 0),
        (Descriptor { model: 77, ..op }, Status::UNKNOWN_MODEL, 77),
        (Descriptor { plan: 78, ..op }, Status::UNKNOWN_PLAN, 78),
        (Descriptor { rows: 0, ..op }, Status::INVALID_ROWS, 0),
        (Descriptor { rows: 2, ..op }, Status::INPUT_TOO_SHORT, 32),
        (
            with_output(segment(OUTPUT, 11)),
            Status::OUTPUT_TOO_SHORT,
            12,
        ),
        (with_input(segment(0, 16)), Status::BAD_ADDRESS, 0),
        (
            with_input(segment(RINGS - 1, 16)),
            Status::BAD_ADDRESS,
            RINGS - 1,
        ),
        (with_input(segment(END - 15, 16)), Status::BAD_ADDRESS, END),
        (with_output(segment(END - 1, 12)), Status::BAD_ADDRESS, END),
        (
            with_output(segment(u64::MAX, u64::MAX)),
            Status::BAD_ADDRESS,
            u64::MAX,
        ),
    ] {
        [op, descriptor, op]
            .into_iter()
            .for_each(|each| driver.submit(1, each));
        let completions = [(); 3].map(|()| wait(|| driver.poll(1)));
        assert_eq!(
            completions,
            [SUCCESS, Completion::new(status, value), SUCCESS]
        );
    }
}

#[test]
fn a_segment_list_is_checked_entry_by_entry() {
    let mut driver = Driver::started(&engine(1).0);
    let op = driver.serve_affine(1.0);
    let listed = |address, count| Descriptor {
        flags: Descriptor::INPUT_LIST,
        input: segment(address, count),
        ..op
    };
    let (head, tail) = (segment(INPUT, 5), segment(INPUT + 5, 11));
    let too_short = Completion::new(Status::INPUT_TOO_SHORT, 16);
    let invalid = Completion::new(Status::INVALID_DESCRIPTOR, 0);

    for (list, count, expected) in [
        ([head, tail, segment(0, 9)], 3, SUCCESS),
        ([head, segment(0, 0), tail], 3, SUCCESS),
        ([head, segment(INPUT + 5, u64::MAX), head], 2, SUCCESS),
        ([head, tail, tail], 0, too_short),
        ([head, tail, tail], 1, too_short),
        ([head, head, head], 128, too_short),
        ([head, tail, tail], 129, invalid),
        (
            [head, segment(ELSEWHERE, 11), tail],
            3,
            bad_address(ELSEWHERE),
        ),
        (
            [head, segment(u64::MAX, u64::MAX), tail],
            3,
            bad_address(u64::MAX),
        ),
    ] {
        driver.at(LIST + 1).write(list.as_bytes());
        match expected {
            SUCCESS => driver.check_serves(1, listed(LIST + 1, count), 1.0),
            _ => assert_eq!(driver.run(1, listed(LIST + 1, count)), expected),
        }
    }

    driver.at(END - 16).write(head.as_bytes());
    assert_eq!(driver.run(1, listed(END - 16, 2)), bad_address(END));
    assert_eq!(driver.run(1, listed(ELSEWHERE, 1)), bad_address(ELSEWHERE));
}

#[test]
fn an_op_of_countless_rows_ends_at_its_first_bad_address() {
    let mut driver = Driver::started(&engine(1).0);
    let op = driver.serve_affine(1.0);
    let countless = Descriptor {
        rows: u32::MAX,
        input: segment(END - PAGE, u64::MAX),
        output: segment(OUTPUT, u64::MAX),
        ..op
    };

    assert_eq!(driver.run(1, countless), bad_address(END));
    driver.check_serves(1, op, 1.0);
}

#[test]
fn random_descriptors_all_complete_and_harm_no_other_op() {
    let mut driver = Driver::started(&engine(1).0);
    let op = driver.serve_affine(1.0);
    let mut random = fastrand::Rng::with_seed(7);
    let address = |random: &mut fastrand::Rng| match random.u8(0..4) {
        0 => random.u64(..),
        1 => END - random.u64(0..200),
        _ => LIST + random.u64(0..PAGE),
    };

    for _ in 0..150 {
        let entry = |_| segment(address(&mut random), random.u64(0..100));
        let list: Vec<_> = (0..128).map(entry).collect();
        driver.at(OUTPUT + PAGE).write(list.as_bytes());

        for _ in 0..DEPTH {
            let noise: [u8; 64] = std::array::from_fn(|_| random.u8(..));
            let flags = random.u16(0..4);
            let mut buffer = |list_flag| match flags & list_flag {
                0 => segment(address(&mut random), random.u64(..) >> random.u8(0..64)),
                _ => segment(OUTPUT + PAGE, random.u64(0..128)),
            };
            let (input, output) = (
                buffer(Descriptor::INPUT_LIST),
                buffer(Descriptor::OUTPUT_LIST),
            );
            let descriptor = match random.u32(0..40) {
                0..5 => Descriptor::read_from_bytes(&noise).unwrap(),
                rows => Descriptor {
                    flags,
                    rows: rows - 5,
                    input,
                    output,
                    ..op
                },
            };
            driver.submit(1, descriptor);
        }

        driver.check_serves(2, op, 1.0);
        for _ in 0..DEPTH {
            assert!(wait(|| driver.poll(1)).status.0 <= Status::BAD_ADDRESS.0);
        }
    }
    driver.check_serves(1, op, 1.0);
}
