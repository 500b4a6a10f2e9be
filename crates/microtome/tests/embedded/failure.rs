//! A back end that panics or fails costs its device, and nothing else.

use std::sync::Arc;
use std::time::Duration;

use microtome::{ErrorKind, ModelSource, OpError};
use microtome_conformance::late::LateBackend;
use microtome_conformance::rig::*;
use microtome_conformance::{models, watchdog};

use crate::both_ways;

#[test]
fn ops_come_back_as_lost_when_the_back_end_panics() {
    watchdog(|| {
        for options in both_ways() {
            let backend = LateBackend::default();
            let options = options.internal_backend(Arc::new(backend.clone()));
            let (device, [mut queue]) = start(&options, 4);
            let (model, plan) = serve(&device, models::affine(1.0));
            check_serves(&mut queue, &plan, 1.0);
            backend.hold(true);
            enqueue(&mut queue, affine_ops(&plan, 4, 1));

            backend.break_once();

            let mut returned = collect(&mut queue, 4);
            assert_eq!(numbers(&returned), [0, 1, 2, 3]);
            assert_eq!(results(&returned), [Err(OpError::DeviceLost); 4]);
            check_refused(queue.wait(None), ErrorKind::DeviceLost, "lost");
            check_refused(
                queue.enqueue_burst(&mut returned),
                ErrorKind::DeviceLost,
                "lost",
            );
            check_refused(model.stop(), ErrorKind::DeviceLost, "thread has crashed");
        }
    });
}

#[test]
fn a_flush_returns_the_ops_of_a_back_end_that_panics() {
    watchdog(|| {
        for options in both_ways() {
            let backend = LateBackend::default();
            let options = options.internal_backend(Arc::new(backend.clone()));
            let (device, [mut queue]) = start(&options, 4);
            let (_model, plan) = serve(&device, models::affine(1.0));
            backend.hold(true);
            enqueue(&mut queue, affine_ops(&plan, 1, 1));
            wait_until(|| !queue.wait(Some(Duration::ZERO)).unwrap() && backend.in_flight() == 1);
            let mut flushed = Vec::new();

            backend.break_once();
            // Whether the stop itself fails depends on which thread meets the panic.
            let _ = device.stop_and_flush([&mut queue], |_, op| flushed.push(op));

            assert_eq!(results(&flushed), [Err(OpError::DeviceLost)]);
        }
    });
}

#[test]
fn a_load_on_hardware_that_has_failed_loses_the_device() {
    watchdog(|| {
        for options in both_ways() {
            let backend = LateBackend::default();
            let options = options.internal_backend(Arc::new(backend.clone()));
            let (device, [mut queue]) = start(&options, 4);
            let (_model, plan) = serve(&device, models::affine(1.0));
            backend.hold(true);
            enqueue(&mut queue, affine_ops(&plan, 1, 1));

            backend.fail();

            let loaded = device.load(&ModelSource::from_bytes(models::affine(2.0)));
            check_refused(loaded, ErrorKind::DeviceLost, LateBackend::FAILURE);
            assert_eq!(results(&collect(&mut queue, 1)), [Err(OpError::DeviceLost)]);
        }
    });
}
