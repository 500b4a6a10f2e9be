//! Queues and attachments that share one engine thread.

use microtome_abi::admin::{Command, FailureKind};
use microtome_abi::ring::{Completion, Descriptor, Status};
use microtome_engine::Access;

use crate::driver::*;

#[test]
fn an_attachment_cannot_name_the_models_of_another() {
    let (engine, _) = engine(1);
    let (mut first, mut second) = (Driver::started(&engine), Driver::started(&engine));
    let op = first.serve_affine(1.0);

    let unknown = Completion::new(Status::UNKNOWN_MODEL, op.model.into());
    assert_eq!(second.run(1, op), unknown);
    let refusal = second.refusal(Command::StopModel(op.model));
    assert_eq!(refusal.kind(), FailureKind::InvalidArgument);

    // The same ids and addresses then mean something else to each.
    assert_eq!(second.serve_affine(2.0), op);
    for _ in 0..3 {
        first.check_serves(1, op, 1.0);
        second.check_serves(1, op, 2.0);
    }
    assert_eq!(first.read(OUTPUT, 12), output(1.0));
}

#[test]
fn an_attachment_cannot_reach_the_memory_of_another() {
    let (engine, _) = engine(1);
    let (mut first, mut second) = (Driver::started(&engine), Driver::started(&engine));
    first.map(ELSEWHERE, PAGE, Access::READ_WRITE);
    let (op, theirs) = (second.serve_affine(1.0), segment(ELSEWHERE, 16));

    assert_eq!(
        second.run(
            1,
            Descriptor {
                input: theirs,
                ..op
            }
        ),
        bad_address(ELSEWHERE)
    );
    assert_eq!(
        second.run(
            1,
            Descriptor {
                output: theirs,
                ..op
            }
        ),
        bad_address(ELSEWHERE)
    );
    assert_eq!(first.read(ELSEWHERE, 16), [0; 16]);
}

#[test]
fn an_endless_op_leaves_every_other_queue_its_turn() {
    let (engine, _) = engine(1);
    let (mut greedy, mut other) = (Driver::started(&engine), Driver::started(&engine));
    let (own, theirs) = (greedy.serve_affine(1.0), other.serve_affine(2.0));
    let endless = greedy.serve_endless();
    greedy.submit(1, endless);

    for _ in 0..3 {
        greedy.check_serves(2, own, 1.0);
        other.check_serves(1, theirs, 2.0);
    }
    assert_eq!(greedy.poll(1), None);
}

#[test]
fn one_attachment_stops_and_leaves_while_another_goes_on() {
    let (engine, backend) = engine(1);
    let mut staying = Driver::started(&engine);
    let op = staying.serve_affine(1.0);
    let alone = staying.memory_used();

    let mut leaving = Driver::started(&engine);
    let endless = leaving.serve_endless();
    assert!(staying.memory_used() > alone);
    leaving.submit(1, endless);
    wait(|| (backend.in_flight() > 0).then_some(()));
    staying.submit(1, op);

    leaving.order(Command::Stop(()));
    assert_eq!(leaving.poll(1).unwrap().status, Status::NOT_PROCESSED);
    assert_eq!(wait(|| staying.poll(1)), SUCCESS);

    drop(leaving);
    assert_eq!(staying.memory_used(), alone);
    staying.check_serves(1, op, 1.0);
}

#[test]
fn cancelling_a_queue_ends_its_op_and_no_other_and_the_queue_serves_again() {
    let (engine, backend) = engine(1);
    let mut driver = Driver::started(&engine);
    let (op, endless) = (driver.serve_affine(1.0), driver.serve_endless());
    driver.submit(1, endless);
    driver.submit(2, endless);
    wait(|| (backend.in_flight() > 0).then_some(()));

    wait(|| driver.send(&encode(Command::CancelQueue(1))).ok());

    assert_eq!(driver.poll(1).unwrap().status, Status::NOT_PROCESSED);
    driver.check_serves(1, op, 1.0);
    assert_eq!(driver.poll(2), None);
}
