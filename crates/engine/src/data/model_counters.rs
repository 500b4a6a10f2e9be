//! What each model has done.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use microtome_abi::QueueId;

use crate::counters::{Slot, Tally};

/// Counts over some span of a model's work. Latency runs from an op's enqueue to its completion.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub ops: u64,
    pub failed_ops: u64,
    pub rows: u64,
    pub batches: u64,
    pub latency_ticks: u64,
    /// Zero when there has been no op.
    pub min_ticks: u64,
    pub max_ticks: u64,
}

impl Totals {
    /// Adds `ops` ops that each took `ticks`.
    #[inline]
    pub(crate) fn add_ops(&mut self, ops: u64, failed_ops: u64, ticks: u64) {
        self.ops += ops;
        self.failed_ops += failed_ops;
        self.latency_ticks += ops * ticks;
        self.min_ticks = least(self.min_ticks, ticks);
        self.max_ticks = self.max_ticks.max(ticks);
    }

    /// The same ops, with whatever of their latency was neither copying nor computing as waiting.
    #[inline]
    pub(crate) fn split(&self, [copying, computing]: [u64; 2]) -> Tally {
        // The slices of one op can overlap in two lanes.
        let copying_ticks = copying.min(self.latency_ticks);
        let computing_ticks = computing.min(self.latency_ticks - copying_ticks);
        Tally {
            ops: self.ops,
            failed_ops: self.failed_ops,
            rows: self.rows,
            batches: self.batches,
            waiting_ticks: self.latency_ticks - copying_ticks - computing_ticks,
            copying_ticks,
            computing_ticks,
        }
    }
}

/// The smaller of two minima, where zero means none.
#[inline]
fn least(first: u64, second: u64) -> u64 {
    first
        .wrapping_sub(1)
        .min(second.wrapping_sub(1))
        .wrapping_add(1)
}

pub(crate) struct ModelCounters {
    /// Where the operator sees the same ops.
    pub slot: Slot,
    /// One cache line for each queue, so that each has one writer and needs no locked instruction.
    lines: [Line; QueueId::COUNT],
}

#[derive(Default)]
#[repr(align(64))]
struct Line {
    ops: AtomicU64,
    failed_ops: AtomicU64,
    rows: AtomicU64,
    batches: AtomicU64,
    latency_ticks: AtomicU64,
    min_ticks: AtomicU64,
    max_ticks: AtomicU64,
}

impl ModelCounters {
    pub(crate) fn new(slot: Slot) -> Self {
        let lines = std::array::from_fn(|_| Line::default());
        Self { slot, lines }
    }

    #[inline]
    pub(crate) fn add(&self, queue: QueueId, batch: &Totals) {
        let line = &self.lines[queue.index()];
        let add = |counter: &AtomicU64, amount: u64| {
            counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
        };
        add(&line.ops, batch.ops);
        add(&line.failed_ops, batch.failed_ops);
        add(&line.rows, batch.rows);
        add(&line.batches, batch.batches);
        add(&line.latency_ticks, batch.latency_ticks);

        // Storing only a new extreme leaves a concurrent reset in force.
        let least_before = line.min_ticks.load(Relaxed);
        if least(least_before, batch.min_ticks) != least_before {
            line.min_ticks.store(batch.min_ticks, Relaxed);
        }
        if batch.max_ticks > line.max_ticks.load(Relaxed) {
            line.max_ticks.store(batch.max_ticks, Relaxed);
        }
    }

    pub(crate) fn totals(&self) -> Totals {
        self.lines
            .iter()
            .fold(Totals::default(), |sum, line| Totals {
                ops: sum.ops + line.ops.load(Relaxed),
                failed_ops: sum.failed_ops + line.failed_ops.load(Relaxed),
                rows: sum.rows + line.rows.load(Relaxed),
                batches: sum.batches + line.batches.load(Relaxed),
                latency_ticks: sum
                    .latency_ticks
                    .wrapping_add(line.latency_ticks.load(Relaxed)),
                min_ticks: least(sum.min_ticks, line.min_ticks.load(Relaxed)),
                max_ticks: sum.max_ticks.max(line.max_ticks.load(Relaxed)),
            })
    }

    pub(crate) fn reset_min(&self) {
        self.lines
            .iter()
            .for_each(|line| line.min_ticks.store(0, Relaxed));
    }

    pub(crate) fn reset_max(&self) {
        self.lines
            .iter()
            .for_each(|line| line.max_ticks.store(0, Relaxed));
    }
}
