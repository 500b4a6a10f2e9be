//! Commands that create and delete I/O queue pairs and lists, and the sizing of their lanes.

use std::sync::Arc;
use std::time::Duration;

use microtome_abi::admin::{CreateList, CreateQueue, Failure, FailureKind, Reply};
use microtome_abi::ring::MAX_DEPTH;
use microtome_abi::{Iova, QueueId, to_usize};

use super::replies::{failure, invalid};
use super::tenancy::Tenancy;
use crate::data::{Queue, Ring, Runner};
use crate::executor::Executor;
use crate::list::List;

impl Tenancy {
    fn queue_id(&self, number: u32) -> Result<QueueId, Failure> {
        let count = self.limits()?.queue_pairs;
        QueueId::new(number)
            .filter(|_| (1..=count).contains(&number))
            .ok_or_else(|| {
                invalid(format!(
                    "there is no such queue pair: the device is configured for {count}"
                ))
            })
    }

    pub(super) fn queue_or_list_id(&self, number: u32) -> Result<QueueId, Failure> {
        let existing = QueueId::new(number).filter(|&id| self.link.executor(id).is_some());
        existing.map_or_else(|| self.queue_id(number), Ok)
    }

    pub(super) fn create_queue(&mut self, request: &CreateQueue) -> Result<(), Failure> {
        let id = self.queue_id(request.queue)?;
        // A session adds queue pairs as more threads call it, since each has working memory.
        if self.link.executor(id).is_some() {
            self.require_stopped("set up a queue pair")?;
        }
        let (ring, inline) = (self.ring(request.address, request.depth)?, request.inline);
        if inline && !self.engine.settings().is_embedded() {
            let message = "a queue pair can be inline only on the embedded device, not on a VF";
            return Err(Failure::new(FailureKind::Unsupported, message));
        }

        self.delete_queue(id);
        let executor = match inline {
            true => self.engine.inline_executor(id),
            false => self.least_busy_thread()?,
        };
        let queue = Queue::new(self.link.clone(), id, ring, inline);
        self.install(&executor, id, |runner| runner.add(queue))
    }

    /// Lists take the numbers that the queue pairs leave, from the top.
    pub(super) fn create_list(&mut self, request: &CreateList) -> Result<Reply, Failure> {
        let queue_pairs = self.limits()?.queue_pairs;
        let ring = self.ring(request.address, request.depth)?;
        let spare = || QueueId::all().filter(|id| id.number() > queue_pairs);
        let free = spare().filter(|&id| self.link.executor(id).is_none());
        let id = free.last().ok_or_else(|| {
            let message = format!(
                "the device has {} command lists, which is the most beside {queue_pairs} queue pairs: \
                 together they may be {}",
                spare().count(),
                QueueId::COUNT - 1
            );
            Failure::new(FailureKind::OutOfMemory, message)
        })?;

        let list = List::new(self.link.clone(), id, ring, &self.engine.budget).map_err(failure)?;
        self.install(&self.least_busy_thread()?, id, |runner| {
            runner.add_list(list)
        })?;
        Ok(Reply::Id(id.number().into()))
    }

    fn ring(&self, address: u64, depth: u64) -> Result<Ring, Failure> {
        if !(1..=MAX_DEPTH).contains(&to_usize(depth)) {
            return Err(invalid(format!(
                "asked for a queue of {depth} ops, and one holds 1 to {MAX_DEPTH}"
            )));
        }
        Ring::new(Iova(address), to_usize(depth))
            .filter(|ring| self.link.with_dma(|dma| ring.is_mapped(dma)))
            .ok_or_else(|| {
                invalid(format!(
                    "the rings at {address:#x} are misaligned or not mapped"
                ))
            })
    }

    fn least_busy_thread(&self) -> Result<Arc<Executor>, Failure> {
        self.engine.least_busy_thread().map_err(|error| {
            let message = format!("cannot start an engine thread: {error}");
            Failure::new(FailureKind::OutOfMemory, message)
        })
    }

    fn install(
        &self,
        executor: &Arc<Executor>,
        id: QueueId,
        add: impl FnOnce(&mut Runner) + Send + 'static,
    ) -> Result<(), Failure> {
        self.reserve(executor, id, self.lane_bytes())?;
        self.link.set_executor(id, Some(executor.clone()));
        if executor.change(add).is_none() {
            self.link.fail();
        }
        Ok(())
    }

    pub(super) fn delete_queue(&self, id: QueueId) {
        let Some(executor) = self.link.executor(id) else {
            return;
        };
        let link = self.link.id;
        executor.change(move |runner| drop(runner.remove(link, id)));
        self.link.set_executor(id, None);
        executor.release((link, id), &*self.engine.backend, &self.engine.budget);
    }

    /// Moves queues off the threads that a recut has taken away, and queue pairs onto those that it
    /// has added. A list moves only if it must, since its metrics count one thread.
    pub(super) fn spread_queues(&self) {
        for id in QueueId::all() {
            let Some(from) = self.link.executor(id) else {
                continue;
            };
            let Ok(to) = self.least_busy_thread() else {
                continue;
            };
            let is_crowded = from.queue_count() > to.queue_count() + 1;
            if self.engine.is_surplus(&from) || (is_crowded && self.queue_id(id.number()).is_ok()) {
                self.move_queue(id, &from, &to);
            }
        }
    }

    /// The queue stays where it is if the quota has no room for a lane on the other thread.
    fn move_queue(&self, id: QueueId, from: &Executor, to: &Arc<Executor>) {
        if self.reserve(to, id, self.lane_bytes()).is_err() {
            return;
        }
        let link = self.link.id;
        let removed = from.change(move |runner| runner.remove(link, id));
        // Between the two changes, so that an unmap which misses both threads comes before the
        // queue takes its new view.
        self.link.set_executor(id, Some(to.clone()));
        let added = removed.and_then(|(queue, list)| {
            to.change(|runner| {
                queue.into_iter().for_each(|queue| runner.add(queue));
                list.into_iter().for_each(|list| runner.add_list(list));
            })
        });
        if added.is_none() {
            self.link.fail();
        }
        from.release((link, id), &*self.engine.backend, &self.engine.budget);
    }

    /// The thread may be in a long op of another queue, whose own cancel is the next command. So
    /// this fails with `Busy` rather than wait, and the queue stays cancelled until it is flushed.
    pub(super) fn cancel_queue(&self, number: u32) -> Result<(), Failure> {
        const MAX_WAIT: Duration = Duration::from_millis(50);

        let (link, id) = (self.link.clone(), self.queue_id(number)?);
        let Some(executor) = link.executor(id) else {
            return Ok(());
        };
        link.cancel(id);
        let flush = move |runner: &mut Runner| {
            runner.flush_queue(link.id, id);
            link.resume(id);
        };
        match executor.change_within(MAX_WAIT, flush) {
            true => Ok(()),
            false => Err(Failure::new(
                FailureKind::Busy,
                "the queue's thread is busy: cancel it again",
            )),
        }
    }

    /// What the largest plan needs, if there is a plan.
    fn lane_bytes(&self) -> Option<usize> {
        let current = self
            .models
            .values()
            .filter_map(|loaded| loaded.lane_bytes());
        let superseded = self
            .superseded
            .iter()
            .filter_map(|plan| plan.upgrade()?.lane_bytes());
        current.chain(superseded).max()
    }

    /// Sizes every queue's lanes for the plans there are, and for one more that needs `extra` bytes.
    pub(super) fn size_lanes(&self, extra: Option<usize>) -> Result<(), Failure> {
        let bytes = self.lane_bytes().max(extra);
        let result = QueueId::all().try_for_each(|id| match self.link.executor(id) {
            Some(executor) => self.reserve(&executor, id, bytes),
            None => Ok(()),
        });
        result.inspect_err(|_| self.trim_lanes())
    }

    /// Gives back lane memory that no plan needs any longer.
    pub(super) fn trim_lanes(&self) {
        for id in QueueId::all() {
            if let Some(executor) = self.link.executor(id) {
                // The lanes are at least this large already, so nothing can be refused.
                let _ = self.reserve(&executor, id, self.lane_bytes());
            }
        }
    }

    fn reserve(
        &self,
        executor: &Executor,
        id: QueueId,
        bytes: Option<usize>,
    ) -> Result<(), Failure> {
        executor
            .reserve(
                (self.link.id, id),
                bytes,
                &*self.engine.backend,
                &self.engine.budget,
            )
            .map_err(failure)
    }
}
