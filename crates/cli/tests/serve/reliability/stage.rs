//! Where the campaign's faults happen: a daemon, a VF for the victim, and a neighbour in another.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::footprint::Footprint;
use super::guest::{Guest, Job};
use super::workload::{Habit, Tally};
use crate::support::{Daemon, WATCHDOG, eventually};

pub const VICTIM: u32 = 1;
pub const NEIGHBOUR: u32 = 2;

pub struct Stage {
    pub daemon: Daemon,
    pub random: Rng,
    pub record: Record,
    neighbour: Guest,
    neighbours_habit: Habit,
    /// The daemon's, while the victim's VF is free.
    baseline: Footprint,
    neighbours_worker: u32,
}

#[derive(Default)]
pub struct Record {
    pub neighbours: Tally,
    pub victims: Tally,
    pub times: BTreeMap<&'static str, Vec<Duration>>,
}

fn add(total: &mut Tally, tally: Tally) {
    total.answered += tally.answered;
    total.lost += tally.lost;
}

fn start_neighbour(daemon: &Daemon, habit: Habit, random: &mut Rng) -> Guest {
    let job = Job::on(daemon, NEIGHBOUR, habit, random.u64(..));
    let mut neighbour = Guest::start(&job.pausing(Some(Duration::from_millis(1))));
    assert!(neighbour.is_served());
    neighbour
}

impl Stage {
    pub fn new(seed: u64) -> Self {
        Self::with_config(&super::config(&[1, 1]), Habit::Mixed, seed)
    }

    pub fn with_config(config: &str, neighbours_habit: Habit, seed: u64) -> Self {
        let daemon = Daemon::with_config(config);
        let mut random = Rng::with_seed(seed);
        Self {
            neighbour: start_neighbour(&daemon, neighbours_habit, &mut random),
            neighbours_habit,
            baseline: Footprint::at_rest(daemon.pid()),
            neighbours_worker: daemon.worker(NEIGHBOUR),
            record: Record::default(),
            daemon,
            random,
        }
    }

    pub fn start_victim(&mut self, habit: Habit) -> Guest {
        Guest::start(&Job::on(&self.daemon, VICTIM, habit, self.random.u64(..)))
    }

    pub fn dismiss_victim(&mut self, victim: Guest) {
        add(&mut self.record.victims, victim.leave());
    }

    /// Lets up to so many milliseconds pass.
    pub fn dawdle(&mut self, most: u64) {
        std::thread::sleep(Duration::from_micros(self.random.u64(..most * 1000)));
    }

    pub fn time(&mut self, what: &'static str, action: impl FnOnce(&Daemon)) {
        let start = Instant::now();
        action(&self.daemon);
        let time = start.elapsed();
        assert!(time < WATCHDOG, "{what} took {time:?}");
        self.record.times.entry(what).or_default().push(time);
    }

    pub fn reset_victim(&mut self) {
        self.time("vf reset", |daemon| {
            daemon.operator().reset_vf(VICTIM).unwrap()
        });
    }

    #[track_caller]
    pub fn assert_neighbour_is_served(&mut self) {
        assert!(
            self.neighbour.is_served(),
            "the neighbour has lost its device"
        );
    }

    /// After the end of a process that the neighbour depends on. `revive` brings its VF back.
    pub fn replace_neighbour(&mut self, revive: impl FnOnce(&mut Daemon)) {
        assert!(!self.neighbour.is_served(), "the neighbour was not told");
        revive(&mut self.daemon);
        self.daemon.wait_until_free(NEIGHBOUR);

        let next = start_neighbour(&self.daemon, self.neighbours_habit, &mut self.random);
        let last = std::mem::replace(&mut self.neighbour, next);
        add(&mut self.record.neighbours, last.leave());
        self.neighbours_worker = self.daemon.worker(NEIGHBOUR);
    }

    /// Fails unless all is as it was before the fault.
    pub fn assert_recovered(&mut self) {
        self.daemon.wait_until_free(VICTIM);
        assert_eq!(self.daemon.vf(VICTIM).memory_used_bytes, 0);
        self.assert_neighbour_is_served();
        assert_eq!(self.daemon.worker(NEIGHBOUR), self.neighbours_worker);
        eventually(
            "the daemon has no more descriptors or threads than at first",
            || Footprint::of(self.daemon.pid()).has_no_more_handles_than(self.baseline),
        );
    }

    pub fn finish(mut self) -> Record {
        add(&mut self.record.neighbours, self.neighbour.leave());
        self.record
    }
}
