//! One I/O queue pair: where its ops come from and where their completions go.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use microtome_abi::QueueId;
use microtome_abi::doorbell::SleepFlag;
use microtome_abi::ring::{Completion, Descriptor};
use microtome_os::clock;

use super::work::{NOT_PROCESSED, Work};
use super::{Ring, ServedPlan};
use crate::dma::{Access, Hint};
use crate::link::{Link, View};

/// An op that has been fetched and is not yet wholly in a batch.
pub(super) struct Pending {
    pub work: Work,
    /// Rows that earlier batches took.
    pub rows_done: usize,
}

pub(crate) struct Queue {
    pub id: QueueId,
    pub link: Arc<Link>,
    /// Served by the driver's own thread, which has nobody to wake and no cache line to fetch.
    pub(super) inline: bool,
    pub(super) view: View,
    generation: u64,
    pub(super) ring: Ring,
    pub(super) input_hint: Hint,
    pub(super) output_hint: Hint,
    /// The plan that was named last, which is that of `pending` if it has one.
    pub(super) plan: Option<Arc<ServedPlan>>,
    pub(super) pending: Option<Pending>,
    /// The failure of an earlier slice of the oldest op that has not completed.
    pub(super) carried: Option<Completion>,
    /// The ticks for which those slices were copied and computed.
    pub(super) carried_ticks: [u64; 2],
    /// When the queue was made. No op is older, whatever its descriptor says.
    created: u64,
    /// Ops that are wholly in batches and have not completed.
    pub(super) in_batches: usize,
}

impl Queue {
    pub(crate) fn new(link: Arc<Link>, id: QueueId, ring: Ring, inline: bool) -> Self {
        let (generation, view) = link.snapshot();
        Self {
            id,
            link,
            inline,
            view,
            generation,
            ring,
            input_hint: Hint::default(),
            output_hint: Hint::default(),
            plan: None,
            pending: None,
            carried: None,
            carried_ticks: [0; 2],
            created: clock::now(),
            in_batches: 0,
        }
    }

    pub(super) fn sleep_flag(&self) -> SleepFlag<'_> {
        SleepFlag::of_engine(&self.link.doorbells, self.id)
    }

    /// Whether its ops are to fail as not processed, as they do while the device is stopped.
    #[inline(always)]
    pub(super) fn is_cancelled(&self) -> bool {
        self.link.cancelled(self.id).load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(super) fn has_work(&mut self) -> bool {
        if self.pending.is_some() || self.ring.peek(&self.view.dma).is_some() {
            return true;
        }
        // The ring itself may have been unmapped, and mapped again since.
        self.catch_up() && self.ring.peek(&self.view.dma).is_some()
    }

    /// Moves to the newest view, and says whether it differs.
    #[inline(always)]
    fn catch_up(&mut self) -> bool {
        let is_behind = self.link.generation() != self.generation;
        if is_behind {
            self.refresh();
        }
        is_behind
    }

    /// Moves to the newest view. A pending op fails if its plan is no longer served.
    #[cold]
    pub(super) fn refresh(&mut self) {
        (self.generation, self.view) = self.link.snapshot();

        let Some(plan) = &self.plan else { return };
        let refusal = match self.view.models.find(plan.model, plan.id) {
            // Only a recut replaces the plan of a started model, and with one of the same parameters.
            Ok(served) => return self.plan = Some(served.clone()),
            Err(refusal) => refusal,
        };
        self.plan = None;
        if let Some(pending) = &mut self.pending {
            pending.work.fail(refusal);
            pending.work.has_plan = false;
        }
    }

    /// Takes the newest DMA table alone, which a batch in flight allows.
    pub(super) fn refresh_dma(&mut self) {
        self.view.dma = self.link.dma();
    }

    /// The next op in the ring. It comes after the pending one.
    #[inline(always)]
    pub(super) fn fetch(&mut self, now: u64) -> Option<Work> {
        let descriptor = self.ring.fetch(&self.view.dma)?;
        if descriptor.followers() > 0 && !self.inline {
            self.ring
                .prefetch_descriptors(&self.view.dma, descriptor.followers());
        }
        Some(
            self.admit(&descriptor, now)
                .unwrap_or_else(|refusal| Work::refused(refusal, now)),
        )
    }

    /// The plan and the rows of the op that the next batch would start with, unless it is refused.
    pub(super) fn next_op(&mut self, now: u64) -> Option<(&ServedPlan, usize)> {
        if self.pending.is_none() {
            let (work, rows_done) = (self.fetch(now)?, 0);
            self.pending = Some(Pending { work, rows_done });
        }
        let Pending { work, rows_done } = self.pending.as_ref()?;
        let plan = self.plan.as_deref().filter(|_| work.has_plan)?;
        Some((plan, plan.max_rows.min(work.rows - rows_done)))
    }

    /// The pending op, with any failure that has come since it was put aside.
    #[inline(never)]
    pub(super) fn resume(&mut self) -> Option<Pending> {
        let mut pending = self.pending.take()?;
        if let Some(failure) = self.carried.filter(|_| self.in_batches == 0) {
            pending.work.fail(failure);
        }
        if self.is_cancelled() {
            pending.work.fail(NOT_PROCESSED);
        }
        Some(pending)
    }

    #[inline(always)]
    fn admit(&mut self, descriptor: &Descriptor, now: u64) -> Result<Work, Completion> {
        // After the fetch, so that the view has all that the tenant set up before it wrote the op.
        self.catch_up();
        if self.is_cancelled() {
            return Err(NOT_PROCESSED);
        }
        Work::check_form(descriptor)?;

        let plan = match &mut self.plan {
            Some(plan) if (plan.model, plan.id) == (descriptor.model, descriptor.plan) => plan,
            other => other.insert(
                self.view
                    .models
                    .find(descriptor.model, descriptor.plan)?
                    .clone(),
            ),
        };
        let started = match descriptor.enqueued() {
            tick if tick < self.created => now,
            tick => tick.min(now),
        };
        let work = Work::new(descriptor, plan, started);
        if !self.inline {
            let (dma, bytes) = (&self.view.dma, work.rows * plan.input_bytes);
            work.input
                .prefetch(dma, bytes, Access::READ, &mut self.input_hint);
        }
        Ok(work)
    }
}
