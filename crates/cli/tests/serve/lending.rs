//! Elastic VFs, each on one of two processors.

use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;

use microtome::{Config, Device, Session, Tensor};
use microtome_conformance::{models, rig};
use microtome_os::topology::process_cores;

use crate::support::{Daemon, eventually, status, thread_named};
use crate::tenant::Tenant;

/// A daemon of two VFs with these keys, unless the machine has only one processor.
fn two_vfs(keys: [&str; 2]) -> Option<Daemon> {
    let cores = process_cores().unwrap();
    if cores.len() < 2 {
        eprintln!("skipped: lending needs two processors");
        return None;
    }
    let mut text = "share_cores = true\nmetrics = \"127.0.0.1:0\"\n".to_owned();
    for (core, keys) in cores.iter().zip(keys) {
        text += &format!("[[vf]]\ncores = [{core}]\nmemory = \"256MiB\"\n{keys}\n");
    }
    Some(Daemon::with_config(&text))
}

/// Each call runs a model whose launches are worth sharing, and checks its answer.
fn large_runs(daemon: &Daemon, id: u32) -> impl FnMut() + use<> {
    let session: Session = rig::session(&daemon.options(id), models::slow());
    move || {
        let outputs = session.run(&[Tensor::new(&[2, 1, 1], &[1.0_f32, 6.0]).unwrap()]);
        assert_eq!(outputs.unwrap()[0].as_slice::<f32>().unwrap(), [2.0, 7.0]);
    }
}

#[test]
fn a_busy_vf_computes_on_its_idle_neighbours_core_and_that_time_is_counted_apart() {
    let Some(daemon) = two_vfs(["elastic = true"; 2]) else {
        return;
    };
    let mut owner = Tenant::attach(&daemon.options(2));
    owner.check_a_burst(0);
    let mut run = large_runs(&daemon, 1);

    eventually("it has borrowed", || {
        run();
        daemon.vf(1).borrowed_ns > 0
    });

    let (borrower, lender) = (daemon.vf(1), daemon.vf(2));
    assert!(borrower.active_ns <= borrower.sampled_ns);
    assert_eq!(lender.borrowed_ns, 0);
    let listed: serde_json::Value = serde_json::from_str(&daemon.run("vf list --json")).unwrap();
    assert!(listed[0]["borrowed_ns"].as_u64().unwrap() >= borrower.borrowed_ns);
    let mut scrape = TcpStream::connect(daemon.metrics.unwrap()).unwrap();
    scrape.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
    let scraped = io::read_to_string(scrape).unwrap();
    let seconds = |vf: u32| {
        let series = format!("microtome_vf_borrowed_seconds_total{{vf=\"{vf}\"}} ");
        let value = scraped.lines().find_map(|line| line.strip_prefix(&series));
        value.unwrap().parse::<f64>().unwrap()
    };
    assert!(seconds(1) >= borrower.borrowed_ns as f64 / 1e9 && seconds(2) == 0.0);
    owner.check_a_burst(1);
}

#[test]
fn a_thread_on_a_borrowed_core_is_in_the_idle_class() {
    const SCHED_IDLE: &str = "5";
    const POLICY_FIELD: usize = 40;

    let Some(daemon) = two_vfs(["elastic = true"; 2]) else {
        return;
    };
    let (mut run, lent) = (large_runs(&daemon, 1), daemon.vf(2).cores[0].to_string());
    let thread = thread_named(daemon.worker(1), "microtome-lent");

    eventually("the thread is on the neighbour's core", || {
        run();
        status(&thread, "Cpus_allowed_list") == Some(lent.clone())
    });

    let fields = fs::read_to_string(thread.join("stat")).unwrap();
    assert_eq!(fields.split(' ').nth(POLICY_FIELD), Some(SCHED_IDLE));
}

#[test]
fn a_queue_pair_that_has_to_wait_is_served_on_a_borrowed_core_in_order() {
    let Some(daemon) = two_vfs(["elastic = true"; 2]) else {
        return;
    };
    let device = Device::open(&daemon.options(1)).unwrap();
    device.configure(Config::default().queue_pairs(2)).unwrap();
    let mut queues = [0, 1].map(|id| device.setup_queue_pair(id, 256).unwrap());
    device.start().unwrap();
    // No launch of this model is large enough to share.
    let (_model, plan) = rig::serve(&device, models::affine(1.0));
    let mut bursts = [0, 1].map(|_| rig::affine_ops(&plan, 256, 64));

    let mut rounds_since = 0;
    eventually("it has borrowed, and gone on", || {
        for (queue, ops) in queues.iter_mut().zip(&mut bursts) {
            rig::enqueue(queue, std::mem::take(ops));
        }
        // Any change takes the queues back first.
        drop(rig::load(&device, models::affine(2.0)));
        for (queue, ops) in queues.iter_mut().zip(&mut bursts) {
            *ops = rig::collect(queue, 256);
            assert_eq!(rig::numbers(ops), Vec::from_iter(0..256));
            ops.iter().for_each(|op| rig::check_affine(op, 1.0));
        }
        rounds_since += usize::from(daemon.vf(1).borrowed_ns > 0);
        rounds_since == 3
    });
}

#[test]
fn nothing_is_borrowed_by_a_fixed_vf_or_from_one_or_from_an_owner_that_is_awake() {
    for keys in [
        ["elastic = true", ""],
        ["", "elastic = true"],
        ["elastic = true", "elastic = true\nnever_sleep = true"],
    ] {
        let Some(daemon) = two_vfs(keys) else { return };
        let mut owner = Tenant::attach(&daemon.options(2));
        owner.check_a_burst(0);
        let mut run = large_runs(&daemon, 1);

        (0..20).for_each(|_| run());

        assert_eq!(daemon.vf(1).borrowed_ns, 0, "{keys:?}");
    }
}
