//! Slices that borrow SMs.

use std::sync::Arc;

use microtome::DeviceOptions;
use microtome_conformance::{models, rig};
use microtome_cuda::Precision;
use microtome_engine::counters::Counters;

use crate::{Gpu, SMALL_ARENA};

pub fn an_elastic_slice_borrows_from_no_fixed_one_and_gives_the_same_answers(gpu: &Gpu) {
    const ROWS: usize = 64;
    const OPS: usize = 16;

    let (card, counters) = (&gpu.card, Arc::new(Counters::create(1).unwrap().0));
    let slice = card.slice(card.group_sms(), 1 << 30).unwrap();
    let neighbour = card
        .slice(card.free_groups() * card.group_sms(), SMALL_ARENA)
        .unwrap();
    slice.make_elastic(0, &counters);

    let options = DeviceOptions::embedded().memory(1 << 30);
    let (device, [mut queue]) = rig::start(
        &options.internal_backend(slice.backend(Precision::F32)),
        OPS,
    );
    let (_model, plan) = rig::serve(&device, models::slow());
    let rows = Vec::from_iter((0..ROWS).map(|row| row as f32));
    let mut ops = rig::ops(&plan, OPS, ROWS);
    for op in &mut ops {
        op.input_mut(0).unwrap().copy_from_slice(&rows);
    }
    let mut borrows = || {
        let before = counters.read().borrowed_ticks;
        for op in &mut ops {
            op.outputs_mut().segments_mut()[0].fill(0);
        }
        ops = rig::run(&mut queue, std::mem::take(&mut ops));
        for op in &ops {
            let answers = op.output::<f32>(0).unwrap();
            assert!(answers.iter().zip(&rows).all(|(y, x)| *y == x + 1.0));
        }
        counters.read().borrowed_ticks > before
    };

    assert!((0..20).all(|_| !borrows()));
    neighbour.make_elastic(0, &Arc::new(Counters::create(1).unwrap().0));
    assert!((0..200).any(|_| borrows()));
    (0..20).for_each(|_| _ = borrows());
    neighbour.make_fixed();
    assert!((0..20).all(|_| !borrows()));
}
