//! Ops over memory that the caller has mapped itself.

use std::ptr::NonNull;

use microtome::{Buffer, Buffers, DeviceOptions, ErrorKind, Op, OpError};
use microtome_conformance::models::{affine, affine_input, affine_output};
use microtome_conformance::rig::*;
use microtome_os::SharedMemory;
use zerocopy::IntoBytes;

use crate::both_ways;

const PAGE: usize = 4096;

fn pages(memory: &SharedMemory, first: usize, count: usize) -> NonNull<[u8]> {
    let start = memory.as_ptr().as_ptr().wrapping_add(first * PAGE);
    NonNull::slice_from_raw_parts(NonNull::new(start).unwrap(), count * PAGE)
}

#[test]
fn an_op_reaches_the_callers_memory_until_the_mapping_is_dropped() {
    for options in both_ways() {
        let (device, [mut queue]) = start(&options, 4);
        let (_model, plan) = serve(&device, affine(1.0));
        let (memory, file) = SharedMemory::create("test", 3 * PAGE).unwrap();
        let mapping = device
            .map(pages(&memory, 1, 2), &file, PAGE as u64)
            .unwrap();

        // SAFETY: the memory outlives the op, and is touched only while that is out of the queue.
        let page = |index| unsafe { Buffer::from_raw_parts(pages(&memory, index, 1).cast(), PAGE) };
        let unfit = Buffers::split([[page(0)], [page(0)]]);
        let mut op = Op::new(&plan, 5, unfit, Buffers::packed([page(2)]), 0);
        op.inputs_mut().repack([page(1)]);
        memory
            .window()
            .part(PAGE, PAGE)
            .write(affine_input(0, 5).as_bytes());
        let ops = run(&mut queue, vec![op]);

        let mut output = [0.0_f32; 15];
        memory
            .window()
            .part(2 * PAGE, PAGE)
            .read(output.as_mut_bytes());
        assert_eq!(output[..], affine_output(1.0, 0, 5));

        drop(mapping);
        let address = pages(&memory, 1, 1).addr().get() as u64;
        assert_eq!(
            results(&run(&mut queue, ops)),
            [Err(OpError::BadAddress { address })]
        );
    }
}

#[test]
fn a_range_that_cannot_be_mapped_is_refused() {
    let device = open(&DeviceOptions::embedded());
    let (memory, file) = SharedMemory::create("test", 2 * PAGE).unwrap();
    let _first = device.map(pages(&memory, 0, 1), &file, 0).unwrap();

    for (range, offset, cause) in [
        (pages(&memory, 1, 0), 4096, "not whole pages"),
        (pages(&memory, 1, 1), 100, "not whole pages"),
        (pages(&memory, 1, 2), 4096, "the file has 8192 bytes"),
        (pages(&memory, 0, 2), 0, "overlaps"),
    ] {
        check_refused(
            device.map(range, &file, offset),
            ErrorKind::InvalidArgument,
            cause,
        );
    }
}
