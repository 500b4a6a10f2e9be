//! The half of a queue pair that gives ops back with their results.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use microtome_abi::ring::{Cursor, Status};
use microtome_os::wait::Backoff;

use super::Rings;
use crate::op::OpInner;
use crate::{Op, OpError, Result};

/// How long an idle inline queue pair sleeps between looks. No engine is there to interrupt it.
const INLINE_NAP: Duration = Duration::from_micros(200);

/// As many ops as the engine completes at once.
const PREFETCH_COMPLETIONS: usize = 64;

/// The half of a [`QueuePair`](crate::QueuePair) that returns ops.
pub struct Dequeuer<T = ()> {
    // Before `ops`, so that the device has let go of their buffers when they are dropped.
    pub(super) rings: Arc<Rings>,
    ops: rtrb::Consumer<Op<T>>,
    cursor: Cursor,
}

impl<T> Dequeuer<T> {
    pub(super) fn new(rings: Arc<Rings>, ops: rtrb::Consumer<Op<T>>) -> Self {
        Self {
            rings,
            ops,
            cursor: Cursor::START,
        }
    }

    pub(crate) fn id(&self) -> usize {
        self.rings.id.index() - 1
    }

    /// Appends up to `max` completed ops to `ops`, oldest first, and returns how many.
    ///
    /// It does not wait, although an inline queue pair does its work here. If the device is lost,
    /// the ops that it had come back with [`OpError::DeviceLost`].
    #[inline]
    pub fn dequeue_burst(&mut self, ops: &mut Vec<Op<T>>, max: usize) -> Result<usize> {
        self.rings.driver.port.check_process()?;
        Ok(self.take(max, |op| ops.push(op)))
    }

    #[inline]
    fn take(&mut self, max: usize, mut give: impl FnMut(Op<T>)) -> usize {
        // Read first: whatever completed before the loss is then visible below.
        let lost = self.rings.driver.port.is_lost();
        let (mut count, mut failed) = (0, 0);
        while count < max {
            let completion = self.rings.completion(self.cursor);
            if completion.is_none() && !lost {
                if self.run_inline() {
                    continue;
                }
                break;
            }
            let Ok(mut op) = self.ops.pop() else { break };
            if self.rings.inline_step.is_none() {
                self.prefetch(&op, if count == 0 { max } else { 0 });
            }
            // Past an entry that was never written, the next lap would take an old one for new.
            if completion.is_some() {
                self.cursor.advance(self.rings.layout);
            }

            let result = &mut op.inner_mut().result;
            if result.is_ok()
                && completion.is_none_or(|completion| completion.status != Status::SUCCESS)
            {
                *result = Err(completion.map_or(OpError::DeviceLost, OpError::of));
            }
            failed += usize::from(result.is_err());
            count += 1;
            give(op);
        }

        if count > 0 {
            self.rings.counts.dequeued.add(count, failed);
        }
        count
    }

    /// Takes back the lines that the engine's core has: the op's outputs to be read, its inputs to
    /// be written again, and the completions of up to `ahead` more ops.
    #[inline]
    fn prefetch(&self, op: &Op<T>, ahead: usize) {
        if ahead > 1 {
            let ahead = ahead.min(self.ops.slots() + 1).min(PREFETCH_COMPLETIONS);
            self.rings
                .prefetch(self.rings.layout.completions(self.cursor, ahead), false);
        }
        let OpInner {
            plan,
            rows,
            inputs,
            outputs,
            ..
        } = op.inner();
        outputs.prefetch(plan.0.outputs.bytes.saturating_mul(*rows), false);
        inputs.prefetch(plan.0.inputs.bytes.saturating_mul(*rows), true);
    }

    #[inline]
    fn run_inline(&self) -> bool {
        self.rings
            .inline_step
            .as_ref()
            .is_some_and(|step| !self.ops.is_empty() && step())
    }

    /// Gives up every op in the queue pair of a stopped device.
    pub(crate) fn flush(&mut self, mut give: impl FnMut(Op<T>)) -> Result<()> {
        // One that another thread enqueued during the stop completes a moment after it.
        while !self.ops.is_empty() {
            self.wait(None)?;
            self.take(usize::MAX, &mut give);
        }
        Ok(())
    }

    /// Waits until an op can be dequeued, and returns false if `timeout` passes first.
    ///
    /// It spins for some microseconds, then yields, then sleeps until the device interrupts it.
    /// It fails if the device is lost and no op is left to come back.
    #[inline]
    pub fn wait(&mut self, timeout: Option<Duration>) -> Result<bool> {
        let port = &self.rings.driver.port;
        port.check_process()?;
        let waited = match self.rings.inline_step {
            Some(_) => self.wait_inline(timeout),
            None => port
                .wait(self.rings.id, timeout, || {
                    self.rings.completion(self.cursor)
                })
                .map(|found| found.is_some()),
        };
        match waited {
            Err(_) if port.is_lost() && !self.ops.is_empty() => Ok(true),
            waited => waited,
        }
    }

    #[inline]
    fn wait_inline(&self, timeout: Option<Duration>) -> Result<bool> {
        let start = timeout.map(|limit| (Instant::now(), limit));
        let mut backoff = Backoff::default();
        loop {
            let progressed = self.rings.completion(self.cursor).is_none() && self.run_inline();
            if self.rings.completion(self.cursor).is_some() {
                return Ok(true);
            }
            self.rings.driver.port.check()?;
            if start.is_some_and(|(start, limit)| start.elapsed() >= limit) {
                return Ok(false);
            }
            if !progressed && backoff.pause() {
                std::thread::sleep(INLINE_NAP);
            }
        }
    }
}

impl<T> AsMut<Self> for Dequeuer<T> {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl<T> fmt::Debug for Dequeuer<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Dequeuer({})", self.id())
    }
}
