//! An unmap or a reset returns while long work goes on, which then leaves the memory alone.

use std::sync::Arc;

use microtome_abi::admin::{Command, PreparePlan, Shape};
use microtome_abi::registers::{Register, State, Version};
use microtome_abi::ring::{Descriptor, Status};
use microtome_abi::{Iova, to_usize};
use microtome_conformance::late::LateBackend;
use microtome_conformance::models;
use microtome_engine::Access;
use zerocopy::IntoBytes;

use crate::driver::*;
use crate::lists::{self, add_lists, serve_launch};

/// An op of [`models::affine`] whose output is alone in a mapping.
fn serve_to_elsewhere(driver: &mut Driver) -> Descriptor {
    driver.map(ELSEWHERE, PAGE, Access::READ_WRITE);
    Descriptor {
        output: segment(ELSEWHERE, 12),
        ..driver.serve_affine(1.0)
    }
}

fn unmap_elsewhere(driver: &Driver) {
    driver.function.unmap(Iova(ELSEWHERE), 1 << 30).unwrap();
}

/// Returns once the back end keeps the thread that has taken the descriptor.
fn stall_on(backend: &LateBackend, driver: &mut Driver, queue: u32, descriptor: Descriptor) {
    backend.stall(true);
    driver.submit(queue, descriptor);
    wait(|| (backend.stalled() == 1).then_some(()));
}

#[test]
fn an_unmap_overtakes_the_batch_that_a_thread_computes() {
    let (engine, backend) = engine(1);
    let mut driver = Driver::started(&engine);
    let op = serve_to_elsewhere(&mut driver);
    stall_on(&backend, &mut driver, 1, op);

    unmap_elsewhere(&driver);
    assert_eq!(backend.stalled(), 1);
    backend.stall(false);

    assert_eq!(wait(|| driver.poll(1)), bad_address(ELSEWHERE));
    assert_eq!(driver.read(ELSEWHERE, 12), [0; 12]);
    driver.function.release_unmapped();
    assert_eq!(Arc::strong_count(&driver.mappings[1].memory), 1);
}

#[test]
fn an_unmap_overtakes_the_launch_of_a_list() {
    let (engine, backend) = engine(1);
    let mut driver = add_lists(Driver::started(&engine));
    driver.map(ELSEWHERE, PAGE, Access::READ_WRITE);
    let launch = serve_launch(&mut driver);
    (driver.at(LIST + 16)).write(segment(ELSEWHERE, 12).as_bytes());
    stall_on(&backend, &mut driver, lists::FIRST, launch);

    unmap_elsewhere(&driver);
    backend.stall(false);

    assert_eq!(wait(|| driver.poll(lists::FIRST)), bad_address(ELSEWHERE));
    assert_eq!(driver.read(ELSEWHERE, 12), [0; 12]);
}

#[test]
fn work_that_an_unmap_of_other_memory_overtakes_gives_its_answer() {
    let (engine, backend) = engine(1);
    let mut driver = add_lists(Driver::started(&engine));
    let (op, launch) = (driver.serve_affine(1.0), serve_launch(&mut driver));

    for (queue, descriptor) in [(1, op), (lists::FIRST, launch)] {
        driver.map(ELSEWHERE, PAGE, Access::READ_WRITE);
        driver.at(OUTPUT).write(&[0; 12]);
        stall_on(&backend, &mut driver, queue, descriptor);
        unmap_elsewhere(&driver);
        backend.stall(false);

        assert_eq!(wait(|| driver.poll(queue)), SUCCESS);
        assert_eq!(driver.read(OUTPUT, 12), output(1.0));
    }
}

#[test]
fn an_unmap_overtakes_batches_that_complete_late() {
    let (engine, backend) = engine(1);
    let mut driver = Driver::started(&engine);
    let op = serve_to_elsewhere(&mut driver);
    backend.hold(true);
    for in_flight in 1..=LateBackend::LANES {
        driver.submit(1, op);
        wait(|| (backend.in_flight() == in_flight).then_some(()));
    }

    unmap_elsewhere(&driver);
    assert_eq!(backend.in_flight(), LateBackend::LANES);
    backend.hold(false);

    for _ in 0..LateBackend::LANES {
        assert_eq!(wait(|| driver.poll(1)), bad_address(ELSEWHERE));
    }
    assert_eq!(driver.read(ELSEWHERE, 12), [0; 12]);
}

const COLUMNS: usize = 16 << 10;
const LARGE_INPUT: u64 = ELSEWHERE;
const LARGE_OUTPUT: u64 = ELSEWHERE + LARGE_BYTES;
const LARGE_BYTES: u64 = 4 * COLUMNS as u64;

/// A guest, and an op that negates ones by the back end's own DMA. Each side is alone in a mapping.
fn guest_with_large_op() -> (LateBackend, Driver, Descriptor) {
    let (engine, backend) = engine(1);
    backend.use_dma();
    let mut driver = Driver::attach(&engine);
    driver.function.answer_in_time();
    driver.start();
    for address in [LARGE_INPUT, LARGE_OUTPUT] {
        driver.map(address, LARGE_BYTES, Access::READ_WRITE);
    }
    driver.at(LARGE_INPUT).write([1.0_f32; COLUMNS].as_bytes());
    let op = Descriptor {
        input: segment(LARGE_INPUT, LARGE_BYTES),
        output: segment(LARGE_OUTPUT, LARGE_BYTES),
        ..driver.serve(&models::negate(), &[1, COLUMNS])
    };
    (backend, driver, op)
}

fn unmap_large(driver: &Driver, address: u64) {
    let unmapped = driver.function.unmap(Iova(address), to_usize(LARGE_BYTES));
    unmapped.unwrap();
}

#[test]
fn an_unmap_overtakes_a_lane_that_reads_the_memory_itself_and_what_it_read_is_not_used() {
    let (backend, mut driver, op) = guest_with_large_op();
    backend.stall_copies(true);
    driver.submit(1, op);
    wait(|| (backend.stalled() == 1).then_some(()));

    unmap_large(&driver, LARGE_INPUT);
    assert_eq!(backend.stalled(), 1);
    backend.stall_copies(false);

    assert_eq!(wait(|| driver.poll(1)), bad_address(LARGE_INPUT));
    assert_eq!(driver.read(LARGE_OUTPUT, 4), [0; 4]);
}

#[test]
fn an_unmap_overtakes_a_batch_whose_lane_has_read_the_memory_itself() {
    let (backend, mut driver, op) = guest_with_large_op();
    stall_on(&backend, &mut driver, 1, op);

    unmap_large(&driver, LARGE_INPUT);
    assert_eq!(backend.stalled(), 1);
    backend.stall(false);

    assert_eq!(wait(|| driver.poll(1)), SUCCESS);
    assert_eq!(driver.read(LARGE_OUTPUT, 4), (-1.0_f32).as_bytes());
}

/// Returns once the back end keeps the thread that asks it for the op's output.
fn stall_on_output(backend: &LateBackend, driver: &mut Driver, op: Descriptor) {
    backend.hold(true);
    driver.submit(1, op);
    wait(|| (backend.in_flight() == 1).then_some(()));
    backend.stall_copies(true);
    backend.hold(false);
    wait(|| (backend.stalled() == 1).then_some(()));
}

#[test]
fn a_guests_unmap_overtakes_a_lane_that_hands_over_an_output() {
    let (backend, mut driver, op) = guest_with_large_op();
    stall_on_output(&backend, &mut driver, op);

    unmap_large(&driver, LARGE_OUTPUT);
    assert_eq!(backend.stalled(), 1);
    backend.stall_copies(false);

    assert_eq!(wait(|| driver.poll(1)), bad_address(LARGE_OUTPUT));
    assert_eq!(driver.read(LARGE_OUTPUT, 4), [0; 4]);
}

#[test]
fn a_guests_reset_overtakes_a_lane_that_hands_over_an_output() {
    let (backend, mut driver, op) = guest_with_large_op();
    stall_on_output(&backend, &mut driver, op);

    check_reset_overtakes(&backend, &mut driver);

    assert_eq!(driver.read(LARGE_OUTPUT, 4), [0; 4]);
}

/// Resets the function under stalled work, lets that end, and checks that it wrote nothing.
fn check_reset_overtakes(backend: &LateBackend, driver: &mut Driver) {
    driver.function.write(Register::Control, 0);
    assert_eq!(backend.stalled(), 1);
    let status = driver.enable(Version::CURRENT.0, RINGS, DEPTH);
    assert_eq!(status, State::Resetting as u32);

    let memory = |driver: &Driver| driver.read(RINGS, to_usize(END - RINGS));
    let before = memory(driver);
    backend.stall(false);
    backend.stall_copies(false);
    wait(|| (driver.function.read(Register::Status) == State::Disabled as u32).then_some(()));
    assert!(memory(driver) == before);

    driver.start();
    let op = driver.serve_affine(2.0);
    driver.check_serves(1, op, 2.0);
}

#[test]
fn a_reset_overtakes_a_compilation() {
    let (engine, backend) = engine(1);
    let mut driver = Driver::started(&engine);
    let prepare = Command::PreparePlan(PreparePlan {
        model: driver.serve_affine(1.0).model,
        inputs: vec![Shape::from(&[2, 4][..])],
        ..Default::default()
    });
    let request = driver.request(&encode(prepare));
    stall_on(&backend, &mut driver, 0, request);

    check_reset_overtakes(&backend, &mut driver);
}

#[test]
fn a_reset_overtakes_a_batch_that_cannot_be_cancelled() {
    let (engine, backend) = engine(1);
    let mut driver = add_lists(Driver::started(&engine));
    let launch = serve_launch(&mut driver);
    stall_on(&backend, &mut driver, lists::FIRST, launch);

    check_reset_overtakes(&backend, &mut driver);
}

#[test]
fn a_reset_overtakes_the_batch_of_another_attachment_and_does_not_harm_it() {
    let (engine, backend) = engine(1);
    let (mut driver, mut other) = (Driver::started(&engine), Driver::started(&engine));
    let op = other.serve_affine(1.0);
    stall_on(&backend, &mut other, 1, op);

    check_reset_overtakes(&backend, &mut driver);

    assert_eq!(other.poll(1).unwrap().status, Status::SUCCESS);
    assert_eq!(other.read(OUTPUT, 12), output(1.0));
}
