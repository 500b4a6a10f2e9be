//! Recuts and reloads, with processes killed or stopped in the middle.

use std::fs;
use std::thread;

use microtome::operator::VfChange;
use microtome_os::topology::process_cores;
use rustix::process::Signal;

use super::guest::Guest;
use super::is_on_gpu;
use super::stage::{NEIGHBOUR, Stage, VICTIM};
use super::workload::Habit;
use crate::support::signal;

/// Runs `fault` at some moment of a few recuts and reloads. The last reload puts all back as it was.
fn amid_changes<T>(stage: &mut Stage, recut: u32, fault: impl FnOnce(&mut Stage) -> T) -> T {
    let (path, mut operator) = (stage.daemon.path("config.toml"), stage.daemon.operator());
    let (original, mut random) = (fs::read_to_string(&path).unwrap(), stage.random.fork());
    let cores = process_cores().unwrap().len();

    let changes = thread::spawn(move || {
        // With one VF more, equal shares shrink.
        fs::write(&path, original.clone() + "[[vf]]\nmemory = \"16MiB\"\n").unwrap();
        operator.reload().unwrap();
        for _ in 0..4 {
            let change = VfChange::default().memory(random.u64(128..384) << 20);
            let change = match is_on_gpu() {
                true => change.sms(8 * random.usize(1..=2)),
                false => change.core_count(random.usize(1..=cores.min(4))),
            };
            operator.change_vf(recut, &change).unwrap();
        }
        fs::write(&path, original).unwrap();
        operator.reload().unwrap();
    });
    stage.dawdle(40);
    let result = fault(stage);
    stage.time("a recut ends after a fault", |_| changes.join().unwrap());
    result
}

fn served_victim(stage: &mut Stage) -> Guest {
    let mut victim = stage.start_victim(Habit::Mixed);
    assert!(victim.is_served());
    victim
}

pub fn recut_neighbour(stage: &mut Stage) {
    amid_changes(stage, NEIGHBOUR, Stage::assert_neighbour_is_served);
}

pub fn kill_tenant(stage: &mut Stage) {
    let victim = served_victim(stage);
    amid_changes(stage, VICTIM, |_| drop(victim));
}

/// The changes do not wait for it, and it goes on afterwards.
pub fn stop_tenant(stage: &mut Stage) {
    let mut victim = served_victim(stage);
    amid_changes(stage, VICTIM, |_| signal(victim.pid(), Signal::STOP));
    signal(victim.pid(), Signal::CONT);
    assert!(victim.is_served());
    stage.dismiss_victim(victim);
}

pub fn reset_tenant(stage: &mut Stage) {
    let mut victim = served_victim(stage);
    amid_changes(stage, VICTIM, Stage::reset_victim);
    assert!(!victim.is_served());
    stage.dismiss_victim(victim);
}

pub fn kill_worker(stage: &mut Stage) {
    let (mut victim, worker) = (served_victim(stage), stage.daemon.worker(VICTIM));
    amid_changes(stage, VICTIM, |_| signal(worker, Signal::KILL));
    assert!(!victim.is_served());
    stage.dismiss_victim(victim);
    if is_on_gpu() {
        stage.replace_neighbour(|_| {});
    }
}
