//! The driver's end of an I/O queue pair.

mod dequeuer;
mod enqueuer;
mod rings;

use std::fmt;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use microtome_abi::admin::Command;

pub use self::dequeuer::Dequeuer;
pub use self::enqueuer::Enqueuer;
use self::rings::Rings;
use crate::driver::Driver;
use crate::transport::InlineStep;
use crate::{ErrorKind, Op, Result};

/// Carries ops to the device, and back in the same order. Every op that goes in comes out once.
///
/// Dropping it deletes the queue pair and drops the ops that are in it.
pub struct QueuePair<T = ()> {
    enqueuer: Enqueuer<T>,
    dequeuer: Dequeuer<T>,
}

impl<T> QueuePair<T> {
    pub(crate) fn new(driver: &Arc<Driver>, id: usize, depth: usize) -> Result<Self> {
        let rings = Arc::new(Rings::create(driver, id, depth)?);
        // The ops wait here, in step with their descriptors, which hold only addresses.
        let (producer, consumer) = rtrb::RingBuffer::new(depth);
        Ok(Self {
            enqueuer: Enqueuer::new(rings.clone(), producer),
            dequeuer: Dequeuer::new(rings, consumer),
        })
    }

    /// See [`Enqueuer::enqueue_burst`].
    #[inline]
    pub fn enqueue_burst(&mut self, ops: &mut Vec<Op<T>>) -> Result<usize> {
        self.enqueuer.enqueue_burst(ops)
    }

    /// See [`Dequeuer::dequeue_burst`].
    #[inline]
    pub fn dequeue_burst(&mut self, ops: &mut Vec<Op<T>>, max: usize) -> Result<usize> {
        self.dequeuer.dequeue_burst(ops, max)
    }

    /// See [`Dequeuer::wait`].
    #[inline]
    pub fn wait(&mut self, timeout: Option<Duration>) -> Result<bool> {
        self.dequeuer.wait(timeout)
    }

    /// Does the work of an inline queue pair, on whichever thread calls it.
    pub(crate) fn inline_step(&self) -> Option<&InlineStep> {
        self.dequeuer.rings.inline_step.as_ref()
    }

    /// Ends the ops that are running or waiting. They come back as not processed.
    pub(crate) fn cancel(&self) -> Result<()> {
        let Rings { driver, id, .. } = &*self.dequeuer.rings;
        loop {
            match driver.order(Command::CancelQueue(id.number())) {
                // The pause lets other threads' commands through.
                Err(error) if error.kind() == ErrorKind::Busy => sleep(Duration::from_millis(1)),
                result => return result,
            }
        }
    }

    /// Splits the pair, so that one thread can enqueue while another dequeues.
    pub fn split(self) -> (Enqueuer<T>, Dequeuer<T>) {
        (self.enqueuer, self.dequeuer)
    }
}

impl<T> AsMut<Dequeuer<T>> for QueuePair<T> {
    fn as_mut(&mut self) -> &mut Dequeuer<T> {
        &mut self.dequeuer
    }
}

impl<T> fmt::Debug for QueuePair<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "QueuePair({})", self.dequeuer.id())
    }
}
