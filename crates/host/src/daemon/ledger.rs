//! A VF's active time and its ops, carried from each worker to the next.

use std::time::{Duration, Instant};

use microtome_engine::counters::{Counters, Usage};
use microtome_os::clock;

use super::books::Books;

/// How long the daemon waits, over the whole life of a worker, for it to count what it has completed.
const PATIENCE: Duration = Duration::from_millis(100);

/// Times in ticks, averaged over the VF's threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Times {
    pub compute: u64,
    pub copy: u64,
    pub sampled: u64,
}

pub(super) struct Ledger {
    enabled_at: u64,
    /// The counters that the current worker writes, and how many threads it has.
    current: Option<(Counters, u64)>,
    /// What it has left of [`PATIENCE`].
    patience: Duration,
    /// The times when it began.
    carried: Times,
    /// The times at the last reading.
    last: Times,
    books: Books,
}

impl Ledger {
    pub(super) fn new() -> Self {
        Self {
            enabled_at: clock::now(),
            current: None,
            patience: Duration::ZERO,
            carried: Times::default(),
            last: Times::default(),
            books: Books::default(),
        }
    }

    pub(super) fn begin(&mut self, counters: Counters, threads: usize) {
        counters.ask_for_detail();
        self.current = Some((counters, threads as u64));
        self.patience = PATIENCE;
    }

    /// Keeps what the current worker has used. A worker that died at work is charged until now.
    pub(super) fn end(&mut self) {
        self.patience = Duration::ZERO;
        self.carried = self.read().1;
        self.post();
        self.books.forget_worker();
        self.current = None;
    }

    pub(super) fn books(&mut self) -> &Books {
        self.post();
        &self.books
    }

    fn settle(&mut self) {
        if let Some((counters, _)) = &self.current {
            self.patience = counters.settle(self.patience);
        }
    }

    fn post(&mut self) {
        self.settle();
        if let Some((counters, _)) = &self.current {
            self.books.post(counters.read_slots(), Instant::now());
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
        let claimed = Times {
            compute: self
                .carried
                .compute
                .saturating_add(usage.compute_ticks / threads),
            copy: self.carried.copy.saturating_add(usage.copy_ticks / threads),
            sampled: clock::now().saturating_sub(self.enabled_at),
        };
        self.last = believe(self.last, claimed);
        (usage, self.last)
    }
}

/// A reading races with the worker, which is not trusted either. So between any two readings no time
/// falls, and the VF is active for no longer than it was sampled. What is held back shows in the next.
fn believe(last: Times, claimed: Times) -> Times {
    let elapsed = claimed.sampled.saturating_sub(last.sampled);
    let copied = claimed.copy.saturating_sub(last.copy).min(elapsed);
    let computed = claimed
        .compute
        .saturating_sub(last.compute)
        .min(elapsed - copied);
    Times {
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
        };
        let last = times(50, 10, 100);

        assert_eq!(believe(last, times(80, 20, 200)), times(80, 20, 200));
        assert_eq!(believe(last, times(0, 0, 200)), times(50, 10, 200));
        assert_eq!(believe(last, times(u64::MAX, 40, 200)), times(120, 40, 200));
    }
}
