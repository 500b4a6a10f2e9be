//! Short ops that pass a long one on another queue pair of the same thread.

use std::sync::Arc;

use microtome::{DeviceOptions, OpError};

use crate::late::LateBackend;
use crate::models;
use crate::rig::*;

/// For a back end that computes on the engine's thread.
pub fn short_ops_run_between_the_launches_of_an_endless_one(options: &DeviceOptions) {
    let (device, [mut busy, mut other]) = start(&options.clone().threads(1), 8);
    let (short, plan) = serve(&device, models::affine(1.0));
    let (_long, long_plan) = serve(&device, models::slow_loop());
    let mut endless = ops(&long_plan, 1, 1);
    endless[0].input_mut(0).unwrap()[0] = i64::MAX;
    enqueue(&mut busy, endless);

    // The queue pairs take turns, so the endless op has begun after the first of these.
    for _ in 0..5 {
        check_serves(&mut other, &plan, 1.0);
    }

    device.stop().unwrap();
    assert_eq!(
        results(&collect(&mut busy, 1)),
        [Err(OpError::NotProcessed)]
    );
    assert_eq!(short.xstat("ops").unwrap(), 25);
}

/// For a back end that offloads.
pub fn short_batches_complete_while_long_ones_are_in_flight(options: &DeviceOptions) {
    let backend = LateBackend::default();
    let options = (options.clone().threads(1)).internal_backend(Arc::new(backend.clone()));
    let (device, [mut busy, mut other]) = start(&options, 8);
    let (_short, plan) = serve(&device, models::affine(1.0));
    let (_long, long_plan) = serve(&device, models::slow());
    backend.hold_several_rows();
    enqueue(&mut busy, ops(&long_plan, 1, 1000));
    wait_until(|| backend.in_flight() >= LateBackend::LANES - 1);

    for op in affine_ops(&plan, 5, 1) {
        check_affine(&run(&mut other, vec![op])[0], 1.0);
    }

    assert_eq!(backend.in_flight(), LateBackend::LANES - 1);
    device.stop().unwrap();
}
