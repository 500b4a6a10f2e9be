//! The memory of a queue pair, and its life on the device.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use microtome_abi::admin::{Command, CreateQueue};
use microtome_abi::ring::{
    Completion, Cursor, Descriptor, Layout, MAX_DEPTH, MAX_SEGMENTS, Segment,
};
use microtome_abi::{Iova, QueueId};
use microtome_os::Window;

use crate::driver::{Driver, Region};
use crate::stats::QueueCounts;
use crate::transport::InlineStep;
use crate::{Error, ErrorKind, Result, lock};

const LIST_BYTES: usize = MAX_SEGMENTS * Segment::BYTES;

/// The rings, then two segment lists for each entry. Pages of lists that no op uses are never touched.
pub(super) struct Rings {
    pub driver: Arc<Driver>,
    pub id: QueueId,
    pub layout: Layout,
    pub counts: Arc<QueueCounts>,
    pub inline_step: Option<InlineStep>,
    region: Region,
}

impl Rings {
    pub(super) fn create(driver: &Arc<Driver>, number: usize, depth: usize) -> Result<Self> {
        let layout = Layout::new(depth).ok_or_else(|| {
            Error::invalid(format!(
                "asked for a queue of {depth} ops, and one holds 1 to {MAX_DEPTH}"
            ))
        })?;
        let region = Region::new(&driver.port, layout.bytes() + depth * 2 * LIST_BYTES)?;

        // The device's queue 0 is the admin queue. It is also the device that refuses a bad number.
        let queue = u32::try_from(number).unwrap_or(u32::MAX).saturating_add(1);
        let mut registry = lock(&driver.queues);
        if registry.live.iter().any(|live| live.number() == queue) {
            let message =
                format!("queue pair {number} is in use: drop it before you set it up again");
            return Err(Error::new(ErrorKind::WrongState, message));
        }
        let (address, inline) = (region.address().0, driver.inline);
        driver.order(Command::CreateQueue(CreateQueue {
            queue,
            address,
            depth: depth as u64,
            inline,
        }))?;
        let id = QueueId::new(queue).ok_or_else(crate::driver::unexpected_reply)?;
        let counts = registry.register(id);
        drop(registry);

        let inline_step = inline
            .then(|| driver.port.transport().inline_step(id))
            .flatten();
        let rings = Self {
            driver: driver.clone(),
            id,
            layout,
            counts,
            inline_step,
            region,
        };
        driver.port.enable_interrupt_for_waits(id)?;
        Ok(rings)
    }

    #[inline]
    pub(super) fn descriptor(&self, cursor: Cursor) -> &[AtomicU64; 8] {
        self.region
            .window()
            .part(self.layout.descriptor(cursor), Descriptor::BYTES)
            .words()
    }

    #[inline]
    pub(super) fn completion(&self, cursor: Cursor) -> Option<Completion> {
        let entry = self
            .region
            .window()
            .part(self.layout.completion(cursor), Completion::BYTES);
        Completion::fetch(entry.words(), cursor).filter(|_| self.driver.port.confirm().is_ok())
    }

    /// Starts the cache misses on some entries, so that they overlap.
    #[inline]
    pub(super) fn prefetch(&self, parts: [Range<usize>; 2], exclusive: bool) {
        for part in parts {
            self.region
                .window()
                .part(part.start, part.len())
                .prefetch(exclusive);
        }
    }

    /// Room for an entry's list of input segments, or of output segments.
    pub(super) fn segment_list(&self, cursor: Cursor, is_output: bool) -> (Iova, Window<'_>) {
        let offset =
            self.layout.bytes() + (cursor.slot() * 2 + usize::from(is_output)) * LIST_BYTES;
        (
            self.region.address().offset(offset),
            self.region.window().part(offset, LIST_BYTES),
        )
    }
}

impl Drop for Rings {
    fn drop(&mut self) {
        if self.driver.port.check_process().is_err() {
            // A thread that did not survive the fork may have been in the middle of it.
            return std::mem::forget(self.inline_step.take());
        }
        let mut registry = lock(&self.driver.queues);
        // It fails only if the device has gone, and the queue with it.
        let _ = self.driver.order(Command::DeleteQueue(self.id.number()));
        registry.live.retain(|&live| live != self.id);
    }
}
