//! The `queue` and `latency` groups, which are views of the counters that are always on.

use microtome_abi::metrics::Unit::{Count, Nanoseconds};
use microtome_os::clock::to_nanoseconds;

use super::Definition;
use crate::counters::Tally;

const ELAPSED: Definition = ("elapsed_ns", Nanoseconds, "The length of the span measured");
const OPS: Definition = ("ops", Count, "Ops that completed");

pub(super) const QUEUE: &[Definition] = &[
    ELAPSED,
    (
        "busy_ns",
        Nanoseconds,
        "Time copying or computing, summed over threads",
    ),
    OPS,
    ("failed_ops", Count, "Ops that completed with an error"),
    ("rows", Count, "Rows that ran"),
    ("batches", Count, "Batches that the rows ran in"),
];

pub(super) const LATENCY: &[Definition] = &[
    ELAPSED,
    OPS,
    (
        "latency_ns",
        Nanoseconds,
        "From enqueue to completion, summed over the ops",
    ),
    (
        "waiting_ns",
        Nanoseconds,
        "The part in the ring or behind other work",
    ),
    ("copying_ns", Nanoseconds, "The part moving rows in and out"),
    ("computing_ns", Nanoseconds, "The part in the back end"),
];

/// What happened in a span of time. Every metric is a sum, so spans can be added.
#[derive(Default)]
pub(crate) struct Totals {
    pub elapsed_ticks: u64,
    pub busy_ticks: u64,
    pub tally: Tally,
}

impl Totals {
    pub(crate) fn queue(&self) -> Vec<f64> {
        let values = [
            to_nanoseconds(self.elapsed_ticks),
            to_nanoseconds(self.busy_ticks),
            self.tally.ops,
            self.tally.failed_ops,
            self.tally.rows,
            self.tally.batches,
        ];
        values.map(|value| value as f64).into()
    }

    pub(crate) fn latency(&self) -> Vec<f64> {
        let nanoseconds = |ticks| to_nanoseconds(ticks) as f64;
        let waiting = nanoseconds(self.tally.waiting_ticks);
        let copying = nanoseconds(self.tally.copying_ticks);
        let computing = nanoseconds(self.tally.computing_ticks);
        vec![
            nanoseconds(self.elapsed_ticks),
            self.tally.ops as f64,
            waiting + copying + computing,
            waiting,
            copying,
            computing,
        ]
    }
}

/// The running totals that streams subtract. Unlike the counters underneath, they never wrap round.
#[derive(Default)]
pub(crate) struct RunningTotals {
    last: Totals,
    pub queue: [f64; QUEUE.len()],
    pub latency: [f64; LATENCY.len()],
}

impl RunningTotals {
    pub(crate) fn advance(&mut self, mut now: Totals) {
        // A reading that raced with a running timer may have been a little ahead.
        now.busy_ticks = now.busy_ticks.max(self.last.busy_ticks);
        let span = Totals {
            elapsed_ticks: now.elapsed_ticks.saturating_sub(self.last.elapsed_ticks),
            busy_ticks: now.busy_ticks - self.last.busy_ticks,
            tally: now.tally.zip(self.last.tally, u64::wrapping_sub),
        };
        self.last = now;

        let totals = self.queue.iter_mut().chain(&mut self.latency);
        for (total, more) in totals.zip(span.queue().into_iter().chain(span.latency())) {
            *total += more;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_goes_on_rising_when_its_counter_wraps_round() {
        const STEP: u64 = 1 << 62;

        let mut running = RunningTotals::default();
        for steps in 1..=10 {
            let mut now = Totals::default();
            now.tally.waiting_ticks = STEP.wrapping_mul(steps);
            running.advance(now);
        }
        let [.., waiting_ns, _, _] = running.latency;
        assert!((waiting_ns / to_nanoseconds(STEP) as f64 - 10.0).abs() < 1e-9);
    }
}
