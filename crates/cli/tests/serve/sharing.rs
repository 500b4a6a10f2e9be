//! The processes of one tenancy share the weights of a model that they all load.

use std::thread;

use microtome::ElementType::F32;
use microtome::{Device, ErrorKind, ModelSource, Session, Tensor};
use microtome_compiler::builder::ModelBuilder;

use crate::support::{Daemon, eventually};
use crate::tenant::Tenant;

const WIDTH: usize = 1024;
const WEIGHT_BYTES: u64 = 4 << 20;

/// A dense layer of ones, but for its last weight. Half precision could not hold the others.
fn model(last: f32) -> ModelSource {
    let mut weights = vec![1.0_f32; WIDTH * WIDTH];
    weights[0] = 1.000_001;
    weights[WIDTH * WIDTH - 1] = last;
    let model = (ModelBuilder::new(17).input("x", F32, &[1, 1024]))
        .initializer("w", &[WIDTH, WIDTH], &weights)
        .node("MatMul", &["x", "w"], &["y"], &[])
        .output("y", F32);
    ModelSource::from_bytes(model.build())
}

/// Each has a connection of its own, as another process would.
fn attach(daemon: &Daemon, source: &ModelSource) -> microtome::Result<Session> {
    Session::with_queue_pairs(Device::open(&daemon.options(1))?, source, 1)
}

/// The last output for a row of ones.
fn answer(session: &Session) -> f32 {
    let ones = Tensor::new(&[1, WIDTH], &[1.0_f32; WIDTH]).unwrap();
    session.run(&[ones]).unwrap()[0].as_slice::<f32>().unwrap()[WIDTH - 1]
}

fn daemon(quota: u64) -> Daemon {
    Daemon::with_config(&format!(
        "share_cores = true\n[[vf]]\ncore_count = 1\nmax_clients = 4\nmemory = {quota}"
    ))
}

#[test]
fn four_workers_that_start_together_fit_the_quota_that_info_gives_for_one() {
    let (source, idle) = (model(1.0), Daemon::not_started());
    std::fs::write(idle.path("model.onnx"), source.as_bytes().unwrap()).unwrap();
    let info: serde_json::Value =
        serde_json::from_str(&idle.run("info model.onnx --json")).unwrap();
    let quota = info["quota_bytes"].as_u64().unwrap();
    assert!((WEIGHT_BYTES..3 * WEIGHT_BYTES).contains(&quota), "{quota}");
    let refusal = attach(&daemon(WEIGHT_BYTES), &source).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::OutOfMemory);

    let daemon = daemon(quota);
    let start = || {
        let session = attach(&daemon, &source).unwrap();
        assert_eq!(answer(&session), 1024.0);
        session
    };
    let [first, others @ ..] = thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(start))
            .map(|it| it.join().unwrap())
    });
    assert!(daemon.vf(1).memory_used_bytes < 2 * WEIGHT_BYTES);

    // The weights are no one client's, and go with the last that has them.
    drop(first);
    assert_eq!(others.each_ref().map(answer), [1024.0; 3]);
    let _stays = Device::open(&daemon.options(1));
    drop(others);
    eventually("the weights are freed", || {
        daemon.vf(1).memory_used_bytes < WEIGHT_BYTES
    });
}

#[test]
fn a_file_that_differs_in_one_weight_is_not_taken_for_its_twin() {
    let daemon = daemon(64 << 20);
    let sessions = [1.0, 2.0, 1.0].map(|last| attach(&daemon, &model(last)).unwrap());
    assert_eq!(sessions.each_ref().map(answer), [1024.0, 1025.0, 1024.0]);
    assert_eq!(daemon.vf(1).memory_used_bytes / WEIGHT_BYTES, 2);
}

#[test]
fn new_parameters_change_only_the_client_that_gave_them() {
    let daemon = daemon(64 << 20);
    let kept = attach(&daemon, &model(1.0)).unwrap();
    let changer = Tenant::attach(&daemon.options(1));
    let mut changed = changer.device.load(&model(1.0)).unwrap();
    assert_eq!(daemon.vf(1).memory_used_bytes / WEIGHT_BYTES, 1);
    let parameters = model(5.0).parameters().unwrap();
    changed.update_parameters(&parameters).unwrap();

    let late = attach(&daemon, &model(1.0)).unwrap();
    assert_eq!([&kept, &late].map(answer), [1024.0; 2]);
}
