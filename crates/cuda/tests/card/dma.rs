//! Ops that are large enough to go straight between the tenant's memory and the card.

use std::os::fd::OwnedFd;
use std::ptr::NonNull;

use microtome::{Buffer, Buffers, DeviceOptions, Op};
use microtome_compiler::builder::ModelBuilder;
use microtome_conformance::rig;
use microtome_convert::ElementType::F32;
use microtome_cuda::Precision;
use microtome_os::SharedMemory;
use rustix::fs::MemfdFlags;
use zerocopy::IntoBytes;

use crate::Gpu;

pub fn large_ops_are_right_however_their_memory_lies(gpu: &Gpu) {
    const COLUMNS: usize = 10_000;
    const ROW_BYTES: usize = 4 * COLUMNS;

    let options = DeviceOptions::embedded().memory(1 << 30);
    let backend = gpu.slice.backend(Precision::F32);
    let (device, [mut queue]) = rig::start(&options.internal_backend(backend), 16);
    let negation = (ModelBuilder::new(17).input("x", F32, &[1, COLUMNS as i64]))
        .node("Neg", &["x"], &["y"], &[])
        .output("y", F32);
    let model = rig::load(&device, negation.build());
    model.start().unwrap();
    let plan = model.prepare_one_row().unwrap();

    // Merged, sliced, at odd addresses, and with one side or the other in two pieces.
    let layouts = [
        (1, [1, 1]),
        (5, [1, 1]),
        (300, [1, 1]),
        (7, [2, 1]),
        (7, [1, 2]),
    ];
    for (rows, pieces) in layouts {
        let values = |op: usize, sign: f32| -> Vec<f32> {
            (0..rows * COLUMNS)
                .map(|at| sign * (1 + at + op) as f32)
                .collect()
        };
        let op = |number| {
            let [mut inputs, outputs] =
                pieces.map(|count| rig::segments(&device, &vec![rows * ROW_BYTES / count; count]));
            let values = values(number, 1.0);
            let parts = values.as_bytes().chunks(inputs[0].len());
            inputs
                .iter_mut()
                .zip(parts)
                .for_each(|(segment, part)| segment.copy_from_slice(part));
            Op::new(
                &plan,
                rows,
                Buffers::packed(inputs),
                Buffers::packed(outputs),
                number,
            )
        };

        for mut op in rig::run(&mut queue, (0..9).map(op).collect()) {
            assert_eq!(op.result(), Ok(()));
            let expected = values(*op.user_data(), -1.0);
            let actual: Vec<_> = op
                .outputs_mut()
                .segments_mut()
                .iter()
                .flat_map(|it| it.to_vec())
                .collect();
            assert!(
                actual == expected.as_bytes(),
                "{rows} rows in {pieces:?} pieces"
            );
        }
    }
    assert_eq!(
        gpu.slice.locked_bytes(),
        0,
        "memory stays locked after it was freed"
    );

    let kept = rig::run(&mut queue, rig::ops(&plan, 1, 8));
    assert!(
        gpu.slice.locked_bytes() >= 2 * kept[0].rows() * ROW_BYTES,
        "the op was staged"
    );
}

/// Two huge pages and their file, as QEMU has a guest's memory, unless the machine has none.
pub fn huge_pages() -> Result<(SharedMemory, OwnedFd), String> {
    let map = || -> std::io::Result<_> {
        let file = rustix::fs::memfd_create("guest", MemfdFlags::HUGETLB)?;
        let bytes = 2 * usize::try_from(rustix::fs::fstat(&file)?.st_blksize).unwrap();
        rustix::fs::ftruncate(&file, bytes as u64)?;
        Ok((SharedMemory::map(&file, 0, bytes)?, file))
    };
    map().map_err(|error| format!("the machine has no huge pages: {error}"))
}

/// On the VF that `MICROTOME_GPU_VF` names too, if any.
pub fn large_ops_are_right_on_huge_pages(gpu: &Gpu, (memory, file): &(SharedMemory, OwnedFd)) {
    const COLUMNS: usize = 64 << 10;

    let backend = gpu.slice.backend(Precision::F32);
    let embedded = (DeviceOptions::embedded().memory(1 << 30)).internal_backend(backend);
    let vf = std::env::var("MICROTOME_GPU_VF").map(DeviceOptions::vf);
    for (round, options) in [embedded].into_iter().chain(vf).enumerate() {
        let (device, [mut queue]) = rig::start(&options, 1);
        let negation = (ModelBuilder::new(17).input("x", F32, &[1, COLUMNS as i64]))
            .node("Neg", &["x"], &["y"], &[])
            .output("y", F32);
        let (_model, plan) = rig::serve(&device, negation.build());
        let (all, page) = (memory.window(), memory.window().size() / 2);
        let range = NonNull::slice_from_raw_parts(memory.as_ptr(), all.size());
        let _mapping = device.map(range, file, 0).unwrap();

        let values = Vec::from_iter((0..COLUMNS).map(|at| (1 + round + at) as f32));
        all.write(values.as_bytes());
        // SAFETY: the memory outlives the op, and is touched only while that is out of the queue.
        let buffer = |offset| unsafe { Buffer::from_raw_parts(memory.as_ptr().add(offset), page) };
        let [input, output] = [0, page].map(|offset| Buffers::packed([buffer(offset)]));
        let ops = rig::run(&mut queue, vec![Op::new(&plan, 1, input, output, 0)]);

        assert_eq!(rig::results(&ops), [Ok(())]);
        let mut negated = vec![0.0_f32; COLUMNS];
        all.part(page, page).read(negated.as_mut_bytes());
        assert!(negated.iter().zip(&values).all(|(y, x)| *y == -x));
        if round == 0 {
            assert_eq!(gpu.slice.locked_bytes(), all.size(), "the op was staged");
        }
    }
}
