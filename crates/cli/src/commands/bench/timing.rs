//! The timed loop.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use microtome::{Op, QueuePair};

use super::workload::Workload;
use crate::terminal::Progress;

const SIGNIFICANT_DIGITS: u8 = 3;
const MAX_LATENCY_NS: u64 = 3600 * 1_000_000_000;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// One burst of ops, which is enqueued again each time that it has completed.
pub struct Load {
    pub queue: QueuePair,
    pub ops: Vec<Op>,
    pub workload: Workload,
}

pub struct Measurement {
    /// For each op, nanoseconds from before its burst's inputs were written until it was dequeued.
    pub latencies: Histogram<u64>,
    pub elapsed: Duration,
}

impl Load {
    /// Runs bursts for `duration`, and at least one.
    pub fn measure(&mut self, duration: Duration) -> Result<Measurement> {
        let mut latencies = Histogram::new_with_max(MAX_LATENCY_NS, SIGNIFICANT_DIGITS)?;
        let mut progress = Progress::new("measuring");
        let mut elapsed = Duration::ZERO;
        let milliseconds = |time: Duration| usize::try_from(time.as_millis()).unwrap_or(usize::MAX);

        // The progress bar is drawn between timed intervals, so that it is not measured.
        loop {
            let start = Instant::now();
            let deadline = start + PROGRESS_INTERVAL.min(duration - elapsed);

            // Reading the clock costs a tenth of the smallest op, so the reading that ends one
            // burst also starts the next.
            let mut now = self.burst(start, &mut latencies)?;
            while now < deadline {
                now = self.burst(now, &mut latencies)?;
            }

            elapsed += now - start;
            if elapsed >= duration {
                return Ok(Measurement { latencies, elapsed });
            }

            progress.set(milliseconds(elapsed), milliseconds(duration));
        }
    }

    /// Runs one burst, and returns the time at which its last op was dequeued.
    #[inline]
    fn burst(&mut self, start: Instant, latencies: &mut Histogram<u64>) -> Result<Instant> {
        let burst = self.ops.len();
        let mut now = start;

        for op in &mut self.ops {
            self.workload.fill(op)?;
        }
        self.queue.enqueue_burst(&mut self.ops)?;

        while self.ops.len() < burst {
            let count = self.queue.dequeue_burst(&mut self.ops, burst)?;

            if count == 0 {
                self.queue.wait(None)?;
            } else {
                now = Instant::now();
                let nanoseconds = u64::try_from((now - start).as_nanos()).unwrap_or(u64::MAX);
                latencies.saturating_record_n(nanoseconds, count as u64);
            }
        }

        for op in &self.ops {
            op.result().context("an op failed")?;
        }

        Ok(now)
    }
}
