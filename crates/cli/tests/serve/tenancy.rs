//! Who gets a VF, and what they find in it.

use std::fs;
use std::path::Path;

use microtome::operator::VfState;
use microtome::{Device, ErrorKind, OpError};
use rustix::process::Signal;

use crate::support::{Daemon, TWO_VFS, eventually, has_ended, signal, status, thread_named};
use crate::tenant::{BURST, Tenant, busy_process};

#[test]
fn a_vf_gives_the_embedded_devices_answers_however_it_is_named() {
    let daemon = Daemon::start(TWO_VFS);
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/digits");
    for name in ["digits.onnx", "digits.csv"] {
        fs::copy(examples.join(name), daemon.path(name)).unwrap();
    }

    let run = "run digits.onnx --input digits.csv";
    let embedded = daemon.run(run);
    for name in ["2", "run/vf2", "run/vf2/vf.sock"] {
        assert_eq!(daemon.run(&format!("{run} --vf {name}")), embedded);
    }

    assert_eq!(daemon.vf(1).active_ns, 0);
    let output = daemon
        .command(run)
        .env("MICROTOME_VF", "1")
        .output()
        .unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), embedded);
    assert_ne!(daemon.vf(1).active_ns, 0);
    daemon.assert_refuses(&format!("{run} --vf 3"), "there is no VF at");
}

#[test]
fn a_second_tenant_is_told_that_the_vf_is_busy() {
    let daemon = Daemon::start(TWO_VFS);
    let mut first = Tenant::attach(&daemon.options(1));

    assert_eq!(
        Device::open(&daemon.options(1)).unwrap_err().kind(),
        ErrorKind::Busy
    );
    daemon.assert_refuses("selftest --vf 1", "is busy");
    daemon.assert_refuses("selftest --vf 1", "--max-clients");
    first.check_a_burst(0);
}

#[test]
fn a_tenant_that_comes_during_a_reset_waits_for_it() {
    let daemon = Daemon::start(TWO_VFS);
    for seed in 0..40 {
        Tenant::attach(&daemon.options(1)).check_a_burst(seed);
    }
}

#[test]
fn the_next_tenant_gets_a_new_process_with_nothing_of_the_last() {
    let daemon = Daemon::start(TWO_VFS);
    let idle = daemon.vf(1);
    let mut last = busy_process(&daemon, 1);
    let used = daemon.vf(1);
    assert!(
        used.memory_used_bytes > 0 && used.host_memory_used_bytes > idle.host_memory_used_bytes
    );

    last.0.kill().unwrap();
    daemon.wait_until_free(1);
    eventually("the worker ends", || has_ended(used.worker_pid.unwrap()));
    assert_eq!(
        daemon.vf(1).host_memory_used_bytes,
        idle.host_memory_used_bytes
    );

    let next = Device::open(&daemon.options(1)).unwrap();
    assert_eq!(next.info().unwrap().memory_used_bytes, 0);
    assert_eq!(next.xstat("compute_ns").unwrap(), 0);
    assert!(!next.dump().unwrap().contains("model"));
}

#[test]
fn a_reset_takes_the_vf_and_gives_the_tenant_its_ops_back() {
    let daemon = Daemon::start(TWO_VFS);
    let mut tenant = Tenant::attach(&daemon.options(1));
    let worker = daemon.worker(1);
    freeze(worker);
    tenant.send(0);

    daemon.run("vf reset 1");
    assert_eq!(daemon.vf(1).state, VfState::Free);
    assert!(
        tenant
            .receive(BURST.into())
            .iter()
            .all(|op| op.result() == Err(OpError::DeviceLost))
    );
    assert_eq!(
        tenant.model.stop().unwrap_err().kind(),
        ErrorKind::DeviceLost
    );
    Tenant::attach(&daemon.options(1)).check_a_burst(0);
}

#[test]
fn a_reset_of_a_free_vf_is_refused_while_it_has_a_tenant() {
    let daemon = Daemon::start(TWO_VFS);
    let mut tenant = Tenant::attach(&daemon.options(1));

    let refusal = daemon.operator().reset_vf_if_free(1).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Busy);
    tenant.check_a_burst(0);

    let worker = daemon.worker(2);
    daemon.operator().reset_vf_if_free(2).unwrap();
    assert_ne!(daemon.worker(2), worker);
}

#[test]
fn several_processes_share_a_vf_under_one_quota() {
    let daemon = Daemon::with_config("[[vf]]\nmax_clients = 2\nmemory = \"256MiB\"");
    let mut staying = Tenant::attach(&daemon.options(1));
    let alone = daemon.vf(1);

    for _ in 0..3 {
        let mut passing = busy_process(&daemon, 1);
        assert!(staying.device.info().unwrap().memory_used_bytes > alone.memory_used_bytes);
        assert_eq!(
            Device::open(&daemon.options(1)).unwrap_err().kind(),
            ErrorKind::Busy
        );
        staying.check_a_burst(1);

        passing.0.kill().unwrap();
        eventually("its memory is back", || {
            let now = daemon.vf(1);
            (
                now.clients,
                now.memory_used_bytes,
                now.host_memory_used_bytes,
            ) == (1, alone.memory_used_bytes, alone.host_memory_used_bytes)
        });
        staying.check_a_burst(2);
    }

    assert_eq!(daemon.vf(1).worker_pid, alone.worker_pid);
    drop(staying);
    daemon.wait_until_free(1);
    assert_ne!(daemon.vf(1).worker_pid, alone.worker_pid);
}

#[test]
fn a_kick_wakes_a_sleeping_engine_and_an_interrupt_a_sleeping_tenant() {
    let daemon = Daemon::start(TWO_VFS);
    let mut tenant = Tenant::attach(&daemon.options(1));
    let worker = daemon.worker(1);
    let sleeps = |thread: &Path| status(thread, "State").unwrap().starts_with('S');
    let engine = thread_named(worker, "microtome-0");
    eventually("the engine sleeps", || sleeps(&engine));

    // The worker is held until the tenant has given up polling, so only an interrupt can wake it.
    freeze(worker);
    tenant.send(0);
    let this_thread = fs::canonicalize("/proc/thread-self").unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            eventually("the tenant sleeps", || sleeps(&this_thread));
            signal(worker, Signal::CONT);
        });
        tenant.check_answers();
    });
}

#[test]
fn a_worker_is_pinned_capped_and_confined() {
    let daemon = Daemon::start(TWO_VFS);
    let _tenant = Tenant::attach(&daemon.options(1));
    let vf = daemon.vf(1);
    let worker = vf.worker_pid.unwrap();

    assert_eq!(
        status(format!("/proc/{worker}"), "Name").unwrap(),
        "microtome-vf"
    );
    for thread in fs::read_dir(format!("/proc/{worker}/task")).unwrap() {
        let field = |name| status(thread.as_ref().unwrap().path(), name).unwrap();
        let allowed: microtome_host::CoreList = field("Cpus_allowed_list").parse().unwrap();
        assert!(allowed.0.iter().all(|core| vf.cores.contains(core)));
        assert_eq!(
            (field("Seccomp"), field("NoNewPrivs")),
            ("2".to_owned(), "1".to_owned())
        );
    }

    let limits = fs::read_to_string(format!("/proc/{worker}/limits")).unwrap();
    let data = limits
        .lines()
        .find_map(|line| line.strip_prefix("Max data size"))
        .unwrap();
    let cap: u64 = data.split_whitespace().next().unwrap().parse().unwrap();
    assert!((vf.memory_bytes..4 * vf.memory_bytes).contains(&cap));
}

/// Stops a worker, so that the ops sent to it stay pending.
pub fn freeze(worker: u32) {
    signal(worker, Signal::STOP);
    eventually("every thread of the worker has stopped", || {
        let mut threads = fs::read_dir(format!("/proc/{worker}/task")).unwrap();
        threads.all(|thread| {
            status(thread.unwrap().path(), "State")
                .unwrap()
                .starts_with('T')
        })
    });
}
