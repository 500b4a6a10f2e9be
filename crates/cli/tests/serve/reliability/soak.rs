//! Tenants of every habit side by side, while no process grows.

use std::time::{Duration, Instant};

use super::floods::get;
use super::footprint::Footprint;
use super::guest::{self, Guest, Job};
use super::workload::Habit;
use super::{config, device, seed, setting};
use crate::support::Daemon;

/// Each tenant's VF, habit and milliseconds between rounds. VF 3 has a client that comes and goes
/// beside one that stays, and VF 4 has a new tenant each time.
const TENANTS: [(u32, Habit, u64); 5] = [
    (1, Habit::Bursts, 20),
    (2, Habit::Graphs, 50),
    (3, Habit::Loads, 100),
    (3, Habit::Visits, 500),
    (4, Habit::Visits, 500),
];
/// Its tenants are killed.
const DOOMED_VF: u32 = 5;

/// The run is cut into this many spells. The first is for warming up.
const SPELLS: u32 = 10;

#[test]
fn mixed_tenants_keep_memory_flat() {
    guest::play_if_asked();
    let length = Duration::from_secs(setting("SECONDS", 4));
    let daemon = Daemon::with_config(&config(&[1, 1, 2, 1, 1]));
    let start = |id, habit, pause| {
        let job = Job::on(&daemon, id, habit, seed() + u64::from(id));
        let pause = Duration::from_millis(pause) / setting("HASTE", 1);
        let mut tenant = Guest::start(&job.pausing(Some(pause)));
        assert!(tenant.is_served());
        tenant
    };
    let mut tenants = TENANTS.map(|(id, habit, pause)| start(id, habit, pause));

    let mut watched = vec![("daemon".to_owned(), daemon.pid())];
    watched.extend((1..=3).map(|id| (format!("worker of VF {id}"), daemon.worker(id))));
    // The VFs of a GPU have one.
    watched.dedup_by_key(|&mut (_, pid)| pid);
    for ((id, habit, _), tenant) in TENANTS.iter().zip(&tenants) {
        watched.push((format!("{habit:?} on VF {id}"), tenant.pid()));
    }

    let mut kills = 0;
    let mut spell = || {
        let (begun, mut samples) = (Instant::now(), vec![Vec::new(); watched.len()]);
        while begun.elapsed() < length / SPELLS {
            drop(start(DOOMED_VF, Habit::Mixed, 0));
            kills += 1;
            assert!(get(&daemon, "/metrics").contains("microtome_"));
            for _ in 0..10 {
                std::thread::sleep((length / 200).min(Duration::from_millis(200)));
                for (samples, &(_, pid)) in samples.iter_mut().zip(&watched) {
                    samples.push(Footprint::of(pid));
                }
            }
            assert!(tenants.iter_mut().all(Guest::is_served));
        }
        samples
    };
    let spells = Vec::from_iter((0..SPELLS).map(|_| spell()));

    let answers: u64 = tenants.map(|tenant| tenant.leave().answered).iter().sum();
    println!(
        "\n{}, {length:?}: {answers} right answers, {kills} tenants killed",
        device()
    );
    let mut have_grown = Vec::new();
    for (index, (name, _)) in watched.iter().enumerate() {
        let least = |spell: &Vec<Vec<_>>| Footprint::least(spell[index].clone());
        let history = Vec::from_iter(spells.iter().map(least));
        // A leak raises even the least that a process holds, and work in hand does not.
        let early = Footprint::usual(spells[1][index].clone());
        let late = Footprint::least(history[history.len() - 3..].to_vec());
        let memory = Vec::from_iter(history.iter().map(|it| it.kib));
        println!("{name}: from {early} to {late}; KiB in each spell: {memory:?}");
        have_grown.extend((!late.is_back_at(early)).then_some(name));
    }
    assert!(have_grown.is_empty(), "these have grown: {have_grown:?}");
}
