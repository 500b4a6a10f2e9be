//! `vf set` on a VF that has a tenant.

use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use microtome::operator::VfChange;
use microtome::{Config, Device, ErrorKind, ModelSource, OpPool};
use microtome_os::topology::process_cores;
use rustix::process::Signal;

use crate::support::{Daemon, TWO_VFS, WATCHDOG, eventually, signal, status, thread_named};
use crate::tenant::{Neighbour, Tenant, summing_model};

fn two_cores() -> Option<[usize; 2]> {
    let cores = process_cores().unwrap().first_chunk().copied();
    cores.or_else(|| {
        eprintln!("skipped: it needs two processors");
        None
    })
}

/// The processors that each of a worker's threads may use.
fn affinities(worker: u32, prefix: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{worker}/task")).unwrap();
    let folders = threads.map(|thread| thread.unwrap().path());
    let named =
        folders.filter(|it| status(it, "Name").is_some_and(|name| name.starts_with(prefix)));
    named
        .filter_map(|it| status(it, "Cpus_allowed_list"))
        .collect()
}

/// The nanoseconds for which one of a worker's threads has run.
fn run_time(worker: u32, name: &str) -> u64 {
    let text = fs::read_to_string(thread_named(worker, name).join("schedstat")).unwrap();
    text.split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn a_tenant_is_moved_to_another_core_and_loses_no_op() {
    let Some([first, second]) = two_cores() else {
        return;
    };
    let daemon = Daemon::with_config(&format!("share_cores = true\n[[vf]]\ncores = [{first}]"));
    let (tenant, worker) = (Neighbour::start(&daemon.options(1)), daemon.worker(1));

    let said = daemon.run(&format!("vf set 1 --cores {second}"));
    assert!(
        said.starts_with(&format!("VF 1: cores {first} -> {second}\n")),
        "{said}"
    );
    assert_eq!(
        BTreeSet::from_iter(affinities(worker, "")),
        [second.to_string()].into()
    );
    assert_eq!(daemon.worker(1), worker);
    tenant.assert_unharmed();
}

#[test]
fn a_model_that_was_prepared_for_one_core_uses_the_second_that_it_is_given() {
    const WIDTH: usize = 1024;
    let Some([first, second]) = two_cores() else {
        return;
    };
    let daemon = Daemon::with_config(&format!("share_cores = true\n[[vf]]\ncores = [{first}]"));
    let (tenant, worker) = (Tenant::attach(&daemon.options(1)), daemon.worker(1));
    let Tenant {
        device, mut queue, ..
    } = tenant;
    let model = device
        .load(&ModelSource::from_bytes(summing_model(WIDTH)))
        .unwrap();
    model.start().unwrap();
    let pool = OpPool::new(&model.prepare_one_row().unwrap(), 1, 64, || 0.0).unwrap();

    daemon.run(&format!("vf set 1 --cores {first},{second}"));
    assert_eq!(device.info().unwrap().threads, 2);
    eventually("each thread has a core", || {
        [
            affinities(worker, "microtome-0"),
            affinities(worker, "microtome-1"),
        ] == [[first.to_string()], [second.to_string()]]
    });
    // It has no queue, so it runs only to help.
    eventually("the new thread computes", || {
        let mut ops = vec![pool.take().unwrap()];
        ops[0].input_mut(0).unwrap().fill(1.0_f32);
        queue.enqueue_burst(&mut ops).unwrap();
        assert!(queue.wait(Some(WATCHDOG)).unwrap());
        queue.dequeue_burst(&mut ops, 1).unwrap();
        ops[0].result().unwrap();
        assert!(
            ops[0]
                .output::<f32>(0)
                .unwrap()
                .iter()
                .all(|&sum| sum == 1024.0)
        );
        run_time(worker, "microtome-1") > 20_000_000
    });

    daemon.run(&format!("vf set 1 --cores {second}"));
    eventually("the second thread has ended", || {
        affinities(worker, "microtome-1").is_empty()
    });
    assert_eq!(affinities(worker, "microtome-0"), [second.to_string()]);
}

#[test]
fn ops_of_many_batches_on_several_queues_survive_recuts_at_any_moment() {
    const ROWS: usize = 3000;
    let Some([first, second]) = two_cores() else {
        return;
    };
    let daemon = Daemon::start("--share-cores --vf-memory 64MiB");
    let device = Device::open(&daemon.options(1)).unwrap();
    device.configure(Config::default().queue_pairs(3)).unwrap();
    let mut queues = [0, 1, 2].map(|id| device.setup_queue_pair(id, 4).unwrap());
    device.start().unwrap();
    let model = device
        .load(&ModelSource::from_bytes(summing_model(4)))
        .unwrap();
    model.start().unwrap();
    let pool = OpPool::new(&model.prepare_one_row().unwrap(), 3, ROWS, || ()).unwrap();
    let input = Vec::from_iter((0..3000_u16).flat_map(|row| [f32::from(row); 4]));
    let expected = Vec::from_iter(input.iter().map(|value| 4.0 * value));

    let (mut operator, is_over) = (daemon.operator(), AtomicBool::new(false));
    thread::scope(|scope| {
        let tenant = scope.spawn(|| {
            while !is_over.load(Relaxed) {
                for queue in &mut queues {
                    let mut ops = vec![pool.take().unwrap()];
                    ops[0].input_mut(0).unwrap().copy_from_slice(&input);
                    assert_eq!(queue.enqueue_burst(&mut ops).unwrap(), 1);
                }
                for queue in &mut queues {
                    let mut ops = Vec::new();
                    assert!(queue.wait(Some(WATCHDOG)).unwrap(), "an op never came back");
                    queue.dequeue_burst(&mut ops, 1).unwrap();
                    ops[0].result().unwrap();
                    assert!(ops[0].output::<f32>(0).unwrap() == expected);
                }
            }
        });

        let shapes = [&[first][..], &[first, second], &[second], &[first, second]];
        let recuts = shapes.iter().cycle().take(24).try_for_each(|cores| {
            let before = daemon.vf(1).active_ns;
            let applied = operator.change_vf(1, &VfChange::default().cores(cores.iter().copied()));
            eventually("it is served", || {
                tenant.is_finished() || daemon.vf(1).active_ns > before
            });
            applied.map(drop)
        });
        is_over.store(true, Relaxed);
        recuts.unwrap();
    });
    assert_eq!(device.xstat("nb_models_loaded").unwrap(), 1);
}

#[test]
fn a_quota_grows_under_its_tenant_and_is_not_cut_below_what_is_in_use() {
    let daemon = Daemon::start("--share-cores --vf-memory 4MiB");
    let mut tenant = Tenant::attach(&daemon.options(1));
    // Far more than the limit that the kernel had for a worker of 4 MiB.
    let allocate = |tenant: &Tenant| tenant.device.allocate_device(300 << 20);
    assert_eq!(
        allocate(&tenant).unwrap_err().kind(),
        ErrorKind::OutOfMemory
    );

    daemon.run("vf set 1 --memory 400MiB");
    let memory = allocate(&tenant).unwrap();
    let used = daemon.vf(1).memory_used_bytes;
    daemon.assert_refuses(
        "vf set 1 --memory 200MiB --max-clients 3",
        &format!("({used} bytes) of device memory in use, which is more than a quota of 200 MiB"),
    );
    assert_eq!(
        (daemon.vf(1).memory_bytes, daemon.vf(1).max_clients),
        (400 << 20, 1)
    );

    drop(memory);
    eventually("it is freed", || daemon.vf(1).memory_used_bytes < 4 << 20);
    daemon.run("vf set 1 --memory 200MiB");
    assert_eq!(
        allocate(&tenant).unwrap_err().kind(),
        ErrorKind::OutOfMemory
    );
    assert_eq!(tenant.device.info().unwrap().memory_bytes, 200 << 20);
    tenant.check_a_burst(0);
}

#[test]
fn more_clients_are_let_in_beside_the_first() {
    let daemon = Daemon::start(TWO_VFS);
    let first = Neighbour::start(&daemon.options(1));
    assert_eq!(
        Device::open(&daemon.options(1)).unwrap_err().kind(),
        ErrorKind::Busy
    );

    daemon.run("vf set 1 --max-clients 40");
    let mut others = Vec::from_iter((1..40).map(|_| Tenant::attach(&daemon.options(1))));
    others.iter_mut().for_each(|tenant| tenant.check_a_burst(0));
    daemon.assert_refuses(
        "vf set 1 --max-clients 39",
        "VF 1 has 40 processes attached",
    );
    first.assert_unharmed();
}

#[test]
fn vf_set_says_when_a_restart_would_undo_it() {
    let file = |memory| format!("[[vf]]\nmemory = \"{memory}\"");
    let daemon = Daemon::with_config(&file("64MiB"));
    assert_eq!(
        daemon.run("vf set 1 --memory 96MiB"),
        "VF 1: memory 64 MiB -> 96 MiB\nnote: a restart or a reload would undo this \
         (memory 96 MiB -> 64 MiB): to keep it, write it in config.toml\n"
    );

    fs::write(daemon.path("config.toml"), file("1GiB")).unwrap();
    assert_eq!(
        daemon.run("vf set 1 --memory 1GiB"),
        "VF 1: memory 96 MiB -> 1 GiB\n"
    );
}

#[test]
fn a_worker_that_does_not_answer_leaves_every_vf_as_it_was() {
    let file =
        |memory| format!("share_cores = true\n[default]\nmemory = \"{memory}\"\n[[vf]]\n[[vf]]\n");
    let daemon = Daemon::with_config(&file("64MiB"));
    let mut tenants = [1, 2].map(|id| Tenant::attach(&daemon.options(id)));
    signal(daemon.worker(2), Signal::STOP);

    fs::write(daemon.path("config.toml"), file("32MiB") + "[[vf]]").unwrap();
    daemon.assert_refuses("reload", "VF 2 cannot be recut: its worker does not answer");
    let quotas = Vec::from_iter(daemon.vfs().iter().map(|vf| vf.memory_bytes));
    assert_eq!(quotas, [64 << 20; 2]);

    // Its orders are taken in turn, so the answer to this one shows that it has had the others.
    signal(daemon.worker(2), Signal::CONT);
    daemon.run("vf set 2 --max-clients 2");
    for tenant in &mut tenants {
        assert_eq!(tenant.device.info().unwrap().memory_bytes, 64 << 20);
        tenant.check_a_burst(0);
    }
}
