//! What follows a missed deadline or a CUDA fault.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use microtome::{Device, DeviceOptions, ErrorKind, ModelSource, OpError, QueuePair};
use microtome_conformance::{models, rig};
use microtome_convert::ElementType::F32;
use microtome_cuda::testing::Overrides;
use microtome_cuda::{Card, Precision};
use microtome_engine::backend::Outcome;

use crate::bench::{Bench, random_rows};
use crate::{Gpu, SMALL_ARENA, zoo};

fn late_after(deadline: Duration) -> Arc<Card> {
    let overrides = Overrides {
        deadline: Some(deadline),
        ..Overrides::default()
    };
    overrides.open(0).unwrap()
}

/// An embedded device in a slice of its own.
fn tenant(card: &Arc<Card>) -> (Device, QueuePair<usize>) {
    let slice = card.slice(card.group_sms(), SMALL_ARENA).unwrap();
    let options = DeviceOptions::embedded().memory(SMALL_ARENA as u64);
    let (device, [queue]) = rig::start(&options.internal_backend(slice.backend(Precision::F32)), 4);
    (device, queue)
}

fn wait_until_lost(device: &Device, cause: &str) {
    rig::wait_until(|| device.info().is_err());
    rig::check_refused(device.info(), ErrorKind::DeviceLost, cause);
}

pub fn a_missed_deadline_fails_every_slice_of_the_card(_: &Gpu) {
    static ALARM: OnceLock<String> = OnceLock::new();
    let card = late_after(Duration::from_micros(100));
    card.on_failure(|reason| ALARM.set(reason.to_owned()).unwrap());
    let slow: zoo::Recipe = |net| {
        let x = net.input(&[1, 1, 300, 300]);
        (
            net.node("MaxPool", &[&x], &[("kernel_shape", [100_i64; 2].into())]),
            F32,
        )
    };
    let benches = [slow, zoo::named("tiny_mlp")].map(|recipe| {
        let (slice, graph) = (
            card.slice(card.group_sms(), SMALL_ARENA).unwrap(),
            zoo::graph(recipe),
        );
        let rows = random_rows(&graph, 1);
        (
            Bench::within(
                &*slice.backend(Precision::F32),
                SMALL_ARENA,
                Precision::F32,
                graph,
            ),
            rows,
        )
    });

    for (mut bench, rows) in benches {
        bench.submit(&rows);
        assert_eq!(bench.wait(), Outcome::DeviceFailed);
        assert_eq!(ALARM.get(), card.fault().as_ref());
    }
    assert_eq!(card.fault().unwrap(), "a batch was not done after 100µs");
}

pub fn a_tenant_is_told_that_the_card_has_failed(_: &Gpu) {
    let (device, mut queue) = tenant(&late_after(Duration::ZERO));
    let (_model, plan) = rig::serve(&device, models::slow());

    let returned = rig::run(&mut queue, rig::ops(&plan, 1, 64));
    assert_eq!(rig::results(&returned), [Err(OpError::DeviceLost)]);
    wait_until_lost(&device, "the GPU has failed: a batch was not done");
}

/// No test can follow it in the same process.
pub fn a_cuda_fault_fails_every_embedded_device_and_spares_their_process(_: &Gpu) {
    const ROWS: usize = 1024;

    let overrides = Overrides {
        trapping_rows: Some(ROWS),
        ..Overrides::default()
    };
    let card = overrides.open(0).unwrap();
    let tenants = [ROWS, 1].map(|rows| {
        let (device, mut queue) = tenant(&card);
        let (model, plan) = rig::serve(&device, models::affine(1.0));
        rig::check_serves(&mut queue, &plan, 1.0);
        (device, queue, model, plan, rows)
    });
    // This one does not share the others' record of the card's health.
    let (stranger, _queue) = tenant(&Card::open(0).unwrap());

    for (device, mut queue, _model, plan, rows) in tenants {
        let returned = rig::run(&mut queue, rig::affine_ops(&plan, 1, rows));
        assert_eq!(rig::results(&returned), [Err(OpError::DeviceLost)]);
        wait_until_lost(&device, "CUDA_ERROR_LAUNCH_FAILED");
    }
    let fault = card.fault().unwrap();
    assert!(fault.contains("CUDA_ERROR_LAUNCH_FAILED"), "{fault}");

    let loaded = stranger.load(&ModelSource::from_bytes(models::affine(2.0)));
    let prepared = loaded.and_then(|model| {
        model.start()?;
        model.prepare_one_row()
    });
    rig::check_refused(prepared, ErrorKind::DeviceLost, "the GPU has failed");
    let error = Device::open(&DeviceOptions::cuda(0)).err().unwrap();
    assert!(
        error.to_string().contains("CUDA_ERROR_LAUNCH_FAILED"),
        "{error}"
    );
}
