//! What the operator sees of a VF's ops, and what its tenant may measure.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream};
use std::time::Instant;

use microtome::ElementType::{F32, I64};
use microtome::operator::VfActivity;
use microtome::{Device, ModelSource};
use microtome_compiler::builder::ModelBuilder;
use microtome_conformance::{models, rig};

use crate::support::{Daemon, TWO_VFS};
use crate::tenant::{BURST, Tenant};

fn activity(daemon: &Daemon) -> Vec<VfActivity> {
    let mut operator = daemon.operator();
    operator.activity().unwrap()
}

#[test]
fn ops_are_counted_by_model_across_tenants_and_only_for_their_own_vf() {
    let daemon = Daemon::start(TWO_VFS);
    std::fs::write(daemon.path("ranker.onnx"), models::lookup()).unwrap();
    Tenant::attach(&daemon.options(1)).check_a_burst(0);
    daemon.wait_until_free(1);

    let (device, [mut queue]) = rig::start(&daemon.options(1), 8);
    let source = ModelSource::from_file(daemon.path("ranker.onnx")).unwrap();
    let model = device.load(&source).unwrap();
    model.start().unwrap();
    let mut ops = rig::ops(&model.prepare_one_row().unwrap(), 3, 2);
    ops[1].input_mut::<i64>(0).unwrap().fill(99);
    rig::run(&mut queue, ops);

    let [first, second] = &activity(&daemon)[..] else {
        panic!("there are two VFs");
    };
    let ranker = &first.models["ranker"];
    assert_eq!((ranker.ops, ranker.failed_ops, ranker.rows), (3, 1, 6));
    assert_eq!(
        (first.models.len(), first.work.ops),
        (2, u64::from(BURST) + 3)
    );
    assert_eq!(first.vf.tenants[0].pid, Some(std::process::id()));
    assert!(second.models.is_empty() && second.vf.tenants.is_empty());
}

/// `y = x * factor`, in a graph that is called `model`.
fn scaling(factor: f32) -> Vec<u8> {
    let model = ModelBuilder::new(17)
        .input("x", F32, &[-1])
        .initializer("factor", &[], &[factor])
        .node("Mul", &["x", "factor"], &["y"], &[]);
    model.output("y", F32).build()
}

#[test]
fn models_that_are_all_called_model_are_counted_apart() {
    let daemon = Daemon::start(TWO_VFS);
    for folder in ["ranker/1", "encoder/onnx"] {
        std::fs::create_dir_all(daemon.path(folder)).unwrap();
        std::fs::write(daemon.path(folder).join("model.onnx"), scaling(2.0)).unwrap();
        daemon.run(&format!("bench {folder}/model.onnx --vf 1 --seconds 0.01"));
        daemon.wait_until_free(1);
    }
    for factor in [2.0, 3.0, 2.0] {
        let (device, [mut queue]) = rig::start(&daemon.options(2), 1);
        let (_model, plan) = rig::serve(&device, scaling(factor));
        rig::run(&mut queue, rig::ops(&plan, 1, 1));
    }

    let [files, bytes] = &activity(&daemon)[..] else {
        panic!("there are two VFs");
    };
    let names = Vec::from_iter(files.models.keys());
    assert_eq!(names, ["encoder/model", "ranker/1/model"]);

    let mut ops = Vec::from_iter(bytes.models.values().map(|work| work.ops));
    ops.sort_unstable();
    assert_eq!(ops, [1, 2]);
}

#[test]
fn made_up_inputs_leave_no_failed_op_in_a_vf() {
    // An index with a limit, a divisor that must not be 0, and a pair of which some are refused.
    let model = ModelBuilder::new(17)
        .input("a", I64, &[-1, 2])
        .input("b", I64, &[-1, 2])
        .initializer("table", &[3], &[1.0_f32, 2.0, 3.0])
        .node("Add", &["a", "b"], &["sum"], &[])
        .node("Gather", &["table", "sum"], &["y"], &[])
        .node("Div", &["a", "b"], &["quotient"], &[])
        .output("y", F32)
        .output("quotient", I64);
    let daemon = Daemon::start(TWO_VFS);
    std::fs::write(daemon.path("picky.onnx"), model.build()).unwrap();

    for command in ["bench --seconds 0.01", "profile --groups queue"] {
        daemon.run(&format!("{command} picky.onnx --vf 1 --batch 64"));
        daemon.wait_until_free(1);
    }

    let work = activity(&daemon).swap_remove(0).work;
    assert!(work.ops > 0);
    assert_eq!(work.failed_ops, 0);
}

#[test]
fn a_bare_port_is_served_over_ipv4_and_ipv6() {
    let daemon = Daemon::start("--metrics :0");
    let port = daemon.metrics.unwrap().port();

    for host in [
        IpAddr::from(Ipv4Addr::LOCALHOST),
        Ipv6Addr::LOCALHOST.into(),
    ] {
        if std::net::TcpListener::bind((host, 0)).is_err() {
            eprintln!("skipped: this machine has no interface with the address {host}");
            continue;
        }
        let mut stream = TcpStream::connect((host, port)).unwrap();
        stream.write_all(b"GET /healthz HTTP/1.1\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        assert!(response.starts_with("HTTP/1.1 200"), "{host}: {response}");
    }
}

#[test]
fn latency_includes_the_wait_in_the_ring_and_is_within_what_the_tenant_saw() {
    let daemon = Daemon::start(TWO_VFS);
    let (device, [mut queue]) = rig::start(&daemon.options(1), 8);
    let (_slow, slow_plan) = rig::serve(&device, models::slow());
    let (_quick, quick_plan) = rig::serve(&device, models::affine(1.0));

    // The engine reads one op ahead, so the last quick one lies in the ring all the while.
    let mut ops = rig::ops(&slow_plan, 1, 20);
    ops.extend(rig::ops(&quick_plan, 4, 1));
    let start = Instant::now();
    rig::run(&mut queue, ops);
    let seen = start.elapsed();

    let models = activity(&daemon).swap_remove(0).models;
    let slow = models["slow"].latency(1.0).unwrap();
    assert!(models["affine"].latency(0.0).unwrap() >= slow);
    assert!(slow <= seen.mul_f64(1.07));
}

#[test]
fn names_are_bounded_however_many_tenants_bring_new_ones() {
    let daemon = Daemon::start(TWO_VFS);
    for tenancy in 0..3 {
        let (device, [mut queue]) = rig::start(&daemon.options(1), 1);
        for number in 0..20 {
            let file = ModelBuilder::new(17)
                .name(&format!("{tenancy}\u{1b}[2J{number}{}", "x".repeat(5000)))
                .input("x", F32, &[-1])
                .node("Neg", &["x"], &["y"], &[])
                .output("y", F32);
            let (_model, plan) = rig::serve(&device, file.build());
            rig::run(&mut queue, rig::ops(&plan, 1, 1));
        }
        drop((device, queue));
        daemon.wait_until_free(1);
    }

    let models = activity(&daemon).swap_remove(0).models;
    assert_eq!((models.len(), models["(other)"].ops), (17, 60 - 16));
    assert!(
        models
            .keys()
            .all(|name| name.len() < 70 && !name.contains('\u{1b}'))
    );
}

#[test]
fn a_tenant_is_never_offered_the_counters_of_a_whole_card() {
    let daemon = Daemon::start(TWO_VFS);
    let metrics = Device::open(&daemon.options(1)).unwrap().metrics().unwrap();
    let of_the_card = metrics
        .groups()
        .iter()
        .filter(|it| it.name.starts_with("gpu-"));

    let reasons = Vec::from_iter(of_the_card.filter_map(|it| it.unavailable.as_ref()));
    assert_eq!(reasons.len(), 4);
    assert!(reasons.iter().all(|reason| reason.contains("operator's")));
}
