//! The campaign among elastic VFs. The neighbour borrows whenever the victim is idle, and lends
//! between its own ops.

use std::time::{Duration, Instant};

use microtome_host::CoreList;
use microtome_os::topology::process_cores;
use rustix::process::Signal;

use super::guest::{self, Guest, Job};
use super::stage::{NEIGHBOUR, Stage, VICTIM};
use super::workload::Habit;
use super::{campaign, is_on_gpu, seed, setting};
use crate::support::{eventually, has_ended, signal};

/// What the victim is when its fault comes.
#[derive(Clone, Copy, Debug)]
enum Role {
    Borrower,
    /// It wakes now and then, and so takes its share back in the middle of the neighbour's work.
    Owner,
}

type Fault = (&'static str, fn(&mut Stage, Guest));

const FAULTS: [Fault; 4] = [
    ("tenant is killed", |_, victim| drop(victim)),
    ("tenant is stopped", |stage, victim| {
        stop(victim.pid(), stage, victim)
    }),
    ("worker is killed", kill_worker),
    ("worker is stopped", |stage, victim| {
        stop(stage.daemon.worker(VICTIM), stage, victim)
    }),
];

/// The neighbour goes on meanwhile, and the victim afterwards.
fn stop(pid: u32, stage: &mut Stage, mut victim: Guest) {
    signal(pid, Signal::STOP);
    // The VFs of a GPU have one worker.
    if pid != stage.daemon.worker(NEIGHBOUR) {
        stage.assert_neighbour_is_served();
    }
    stage.dawdle(20);
    signal(pid, Signal::CONT);
    assert!(victim.is_served());
    stage.dismiss_victim(victim);
}

fn kill_worker(stage: &mut Stage, mut victim: Guest) {
    let worker = stage.daemon.worker(VICTIM);
    signal(worker, Signal::KILL);
    eventually("the worker has ended", || has_ended(worker));
    eventually("the tenant is told", || !victim.is_served());
    stage.dismiss_victim(victim);
    if is_on_gpu() {
        stage.replace_neighbour(|_| {});
    }
}

#[test]
fn no_borrower_or_owner_that_is_killed_or_stopped_harms_the_other() {
    guest::play_if_asked();
    let cores = CoreList(process_cores().unwrap());
    let config = format!(
        "cores = \"{cores}\"\n{}[default]\nelastic = true\n",
        super::config(&[1, 1])
    );
    let (mut stage, start) = (
        Stage::with_config(&config, Habit::Borrows, seed()),
        Instant::now(),
    );

    let rounds = setting("LENDING_ROUNDS", 2);
    for round in 1..=rounds {
        let each = [Role::Borrower, Role::Owner].map(|role| FAULTS.map(|fault| (role, fault)));
        let mut faults = each.concat();
        stage.random.shuffle(&mut faults);
        for (role, (name, fault)) in faults {
            eprintln!("seed {}, round {round}: the {role:?}'s {name}", seed());
            let seed = stage.random.u64(..);
            let mut victim = Guest::start(&match role {
                Role::Borrower => Job::on(&stage.daemon, VICTIM, Habit::Borrows, seed),
                Role::Owner => Job::on(&stage.daemon, VICTIM, Habit::Bursts, seed)
                    .pausing(Some(Duration::from_millis(2))),
            });
            assert!(victim.is_served());
            stage.dawdle(30);
            fault(&mut stage, victim);
            stage.assert_recovered();
        }
    }

    if cores.0.len() > 1 {
        eventually("the neighbour has borrowed", || {
            stage.daemon.vf(NEIGHBOUR).borrowed_ns > 0
        });
    }
    let faults = rounds * 2 * FAULTS.len();
    println!(
        "\nelastic, seed {}: {faults} faults in {:.0?}",
        seed(),
        start.elapsed()
    );
    campaign::report(stage.finish());
}
