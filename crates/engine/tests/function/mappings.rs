//! The DMA table, also while it changes under running work.

use microtome_abi::Iova;
use microtome_abi::ring::Descriptor;
use microtome_engine::{Access, MapError};

use crate::driver::*;

#[test]
fn a_buffer_may_straddle_adjacent_mappings() {
    let mut driver = Driver::started(&engine(1).0);
    let op = driver.serve_affine(1.0);
    driver.map(END, PAGE, Access::READ_WRITE);
    driver.map(END + PAGE, PAGE, Access::READ_WRITE);
    driver.at(END - 7).write(&input()[..7]);
    driver.at(END).write(&input()[7..]);
    let (input, to) = (segment(END - 7, 16), segment(END + PAGE - 5, 12));

    assert_eq!(
        driver.run(
            1,
            Descriptor {
                input,
                output: to,
                ..op
            }
        ),
        SUCCESS
    );

    let halves = [driver.read(END + PAGE - 5, 5), driver.read(END + PAGE, 7)];
    assert_eq!(halves.concat(), output(1.0));
}

#[test]
fn a_mapping_allows_only_its_access() {
    let mut driver = Driver::started(&engine(1).0);
    let op = driver.serve_affine(1.0);
    let (readable, writable) = (segment(ELSEWHERE, 16), segment(ELSEWHERE + PAGE, 16));
    driver.map(readable.address, PAGE, Access::READ);
    driver.map(writable.address, PAGE, Access::WRITE);
    driver.at(readable.address).write(&input());
    let between = |input, output| Descriptor {
        input,
        output,
        ..op
    };

    assert_eq!(
        driver.run(1, between(readable, readable)),
        bad_address(readable.address)
    );
    assert_eq!(
        driver.run(1, between(writable, writable)),
        bad_address(writable.address)
    );
    assert_eq!(driver.run(1, between(readable, writable)), SUCCESS);

    assert_eq!(driver.read(readable.address, 16), input());
    assert_eq!(driver.read(writable.address, 12), output(1.0));
}

#[test]
fn unmapping_fails_the_rest_of_a_long_op() {
    let (engine, backend) = engine(1);
    let mut driver = Driver::started(&engine);
    let endless = driver.serve_endless();
    driver.submit(1, endless);
    wait(|| (backend.in_flight() > 0).then_some(()));

    driver.function.unmap(Iova(ELSEWHERE), 1 << 30).unwrap();

    let completion = wait(|| driver.poll(1));
    assert_eq!(completion, bad_address(completion.value));
    assert!((ELSEWHERE..ELSEWHERE + endless.input.length).contains(&completion.value));
}

#[test]
fn rings_that_are_unmapped_serve_again_when_they_are_mapped_again() {
    let mut driver = Driver::started(&engine(1).0);
    let op = driver.serve_affine(1.0);
    driver.check_serves(1, op, 1.0);

    driver.function.unmap(Iova(0), usize::MAX).unwrap();
    driver.function.map(driver.mappings[0].clone()).unwrap();

    driver.check_serves(1, op, 1.0);
}

#[test]
fn attachments_share_one_limit_on_mapped_memory() {
    let (engine, _) = engine(1);
    let (first, second) = (Driver::attach(&engine), Driver::attach(&engine));
    let half = || mapping(ELSEWHERE, DMA_LIMIT / 2, Access::READ);
    let overlapping = mapping(RINGS, DMA_LIMIT / 2, Access::READ);

    assert_eq!(first.function.map(overlapping), Err(MapError::Overlap));
    assert_eq!(first.function.map(half()), Ok(()));
    assert_eq!(second.function.map(half()), Err(MapError::Full));
    drop(first);
    assert_eq!(second.function.map(half()), Ok(()));
}
