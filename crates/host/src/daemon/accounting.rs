//! A VF's active time and its ops, summed over all the workers that it has had.

use std::time::{Duration, Instant};

use microtome_engine::counters::{Counters, Usage};
use microtome_os::clock;

use super::model_stats::ModelStats;

/// A worker counts an op just after completing it, and a reading waits for that. This limits the
/// sum of those waits over a worker's life, so that no worker can hold up the daemon.
const WAIT_BUDGET: Duration = Duration::from_millis(100);

/// More cores or SMs than any device has to lend.
const MAX_BORROWED: u64 = 1024;

/// Times in ticks, averaged over the VF's threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Times {
    pub compute: u64,
    pub copy: u64,
    pub sampled: u64,
    /// Summed over the borrowed cores or SMs, and not averaged.
    pub borrowed: u64,
}

pub(super) struct Accounting {
    enabled_at: u64,
    /// The counters that the current worker writes, and how many threads it has.
    current: Option<(Counters, u64)>,
    /// What the current worker has left of [`WAIT_BUDGET`].
    wait_budget: Duration,
    /// The times of the earlier workers, and of this one until its last recut.
    carried: Times,
    /// What the current worker had used at that recut.
    origin: Usage,
    /// The times at the last reading.
    last: Times,
    model_stats: ModelStats,
}

impl Accounting {
    pub(super) fn new() -> Self {
        Self {
            enabled_at: clock::now(),
            current: None,
            wait_budget: Duration::ZERO,
            carried: Times::default(),
            origin: Usage::default(),
            last: Times::default(),
            model_stats: ModelStats::default(),
        }
    }

    pub(super) fn begin(&mut self, counters: Counters, threads: usize) {
        counters.ask_for_detail();
        self.current = Some((counters, threads as u64));
        self.wait_budget = WAIT_BUDGET;
        self.origin = Usage::default();
    }

    /// Averages the time from now on over another number of threads.
    pub(super) fn set_threads(&mut self, count: usize) {
        (self.origin, self.carried) = self.read();
        if let Some((_, threads)) = &mut self.current {
            *threads = count as u64;
        }
    }

    /// Keeps what the current worker has used. A worker that died at work is charged until now.
    pub(super) fn end(&mut self) {
        self.wait_budget = Duration::ZERO;
        self.carried = self.read().1;
        self.update_model_stats();
        self.model_stats.forget_worker();
        self.current = None;
    }

    pub(super) fn model_stats(&mut self) -> &ModelStats {
        self.update_model_stats();
        &self.model_stats
    }

    fn settle(&mut self) {
        if let Some((counters, _)) = &self.current {
            self.wait_budget = counters.settle(self.wait_budget);
        }
    }

    fn update_model_stats(&mut self) {
        self.settle();
        if let Some((counters, _)) = &self.current {
            self.model_stats
                .update(counters.read_slots(), Instant::now());
        }
    }

    pub(super) fn read(&mut self) -> (Usage, Times) {
        self.settle();
        let (usage, threads) = self
            .current
            .as_ref()
            .map_or((Usage::default(), 1), |(counters, threads)| {
                (counters.read(), *threads)
            });
        let reported = Times {
            compute: self.carried.compute.saturating_add(
                usage
                    .compute_ticks
                    .saturating_sub(self.origin.compute_ticks)
                    / threads,
            ),
            copy: self
                .carried
                .copy
                .saturating_add(usage.copy_ticks.saturating_sub(self.origin.copy_ticks) / threads),
            sampled: clock::now().saturating_sub(self.enabled_at),
            borrowed: self.carried.borrowed.saturating_add(usage.borrowed_ticks),
        };
        self.last = clamp(self.last, reported);
        (usage, self.last)
    }
}

/// Limits a reading so that no time falls, and active time rises no faster than the clock. A reading
/// races with the worker, which is also not trusted. Time that is cut off shows in the next reading.
fn clamp(last: Times, reported: Times) -> Times {
    let elapsed = reported.sampled.saturating_sub(last.sampled);
    let copied = reported.copy.saturating_sub(last.copy).min(elapsed);
    let computed = reported
        .compute
        .saturating_sub(last.compute)
        .min(elapsed - copied);
    let borrowed =
        (reported.borrowed.saturating_sub(last.borrowed)).min(elapsed.saturating_mul(MAX_BORROWED));
    Times {
        borrowed: last.borrowed.saturating_add(borrowed),
        compute: last.compute + computed,
        copy: last.copy + copied,
        sampled: last.sampled + elapsed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_never_fall_and_never_pass_the_time_sampled() {
        let times = |compute, copy, sampled| Times {
            compute,
            copy,
            sampled,
            borrowed: 0,
        };
        let last = times(50, 10, 100);

        assert_eq!(clamp(last, times(80, 20, 200)), times(80, 20, 200));
        assert_eq!(clamp(last, times(0, 0, 200)), times(50, 10, 200));
        assert_eq!(clamp(last, times(u64::MAX, 40, 200)), times(120, 40, 200));
    }
}
