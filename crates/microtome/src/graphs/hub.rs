//! What all the lists and events of one device share, and how their users sleep.
//!
//! Any list may give the signal that a thread waits for, so every list's vector raises one eventfd.
//! Only one thread can wait on that without missing a wake-up, and it wakes the others.

use std::sync::atomic::{AtomicUsize, Ordering, fence};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::Duration;

use super::calls::Calls;
use super::graph::OpenGraphs;
use super::list_queue::ListQueue;
use super::words::WordPool;
use crate::driver::Port;
use crate::{Error, Result, lock};

pub(crate) struct Hub {
    pub(super) port: Arc<Port>,
    pub(super) words: Arc<WordPool>,
    pub(super) open_graphs: Mutex<OpenGraphs>,
    pub(super) calls: Calls,
    queues: Mutex<Vec<Weak<ListQueue>>>,
    /// Whether a thread is asleep on the eventfd.
    has_watcher: Mutex<bool>,
    watcher_woke: Condvar,
    sleepers: AtomicUsize,
}

impl Hub {
    pub(crate) fn new(port: Arc<Port>) -> Arc<Self> {
        Arc::new(Self {
            words: WordPool::new(port.clone()),
            port,
            open_graphs: Mutex::default(),
            calls: Calls::default(),
            queues: Mutex::default(),
            has_watcher: Mutex::default(),
            watcher_woke: Condvar::new(),
            sleepers: AtomicUsize::new(0),
        })
    }

    pub(super) fn add(&self, queue: &Arc<ListQueue>) {
        let mut queues = lock(&self.queues);
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(Arc::downgrade(queue));
        // Threads that are asleep have not asked the new list for interrupts, and do so once awake.
        self.wake_sleepers();
    }

    /// Drops what finished commands still hold. A list does that itself only when it is used, and a
    /// program that waits on events alone may not use it again.
    pub(crate) fn release_finished(&self) -> Result<()> {
        self.port.check()?;
        let queues: Vec<_> = lock(&self.queues)
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        queues.iter().for_each(|queue| queue.release_finished());
        Ok(())
    }

    /// Waits until no host call is running.
    pub(crate) fn wait_for_host_calls(&self) {
        self.calls.wait_until_idle();
    }

    /// Ends the thread for host calls now. While it waits for more, it keeps the device's memory alive.
    pub(crate) fn end_host_calls(&self) {
        if self.port.check_process().is_ok() {
            self.calls.close();
        }
    }

    /// Wakes whoever may wait for a word that this process has just stored.
    pub(super) fn announce(&self) {
        for list in self.port.lists() {
            self.port.ring_doorbell(list);
        }
        self.wake_sleepers();
    }

    pub(super) fn wake_sleepers(&self) {
        // Orders the store that sleepers wait for before the load of their count.
        fence(Ordering::SeqCst);
        if self.sleepers.load(Ordering::Relaxed) > 0 {
            self.port.interrupts().raise_lists();
        }
    }

    /// Waits until `poll` finds something that a list or [`Self::announce`] brings about.
    #[inline]
    pub(super) fn wait<T>(
        &self,
        timeout: Option<Duration>,
        mut poll: impl FnMut() -> Option<T>,
    ) -> Result<Option<T>> {
        self.port.check_process()?;
        if timeout == Some(Duration::ZERO) {
            return match poll() {
                None => self.port.check().map(|()| None),
                found => self.port.confirm().map(|()| found),
            };
        }
        self.port
            .wait_with(timeout, poll, |left, poll| self.sleep(left, poll))
    }

    #[cold]
    fn sleep<T>(
        &self,
        timeout: Option<Duration>,
        poll: impl FnOnce() -> Option<T>,
    ) -> Result<Option<T>> {
        let interrupts = self.port.interrupts();
        let io = || Error::io("wait for an interrupt");
        let event = interrupts.lists_event().map_err(io())?;
        let flags = || self.port.lists().map(|list| self.port.driver_flag(list));

        let mut has_watcher = lock(&self.has_watcher);
        self.sleepers.fetch_add(1, Ordering::Relaxed);
        // Orders the count before the last poll, and before reading which lists there are.
        fence(Ordering::SeqCst);
        flags().for_each(|flag| flag.raise());

        let found = poll();
        let mut slept = Ok(());
        if found.is_some() || interrupts.is_lost() {
            // No need to sleep.
        } else if *has_watcher {
            let limit = timeout.unwrap_or(Duration::MAX);
            let woken = self.watcher_woke.wait_timeout(has_watcher, limit);
            has_watcher = woken.unwrap_or_else(PoisonError::into_inner).0;
        } else {
            *has_watcher = true;
            drop(has_watcher);
            slept = crate::driver::sleep_on(event, timeout);
            has_watcher = lock(&self.has_watcher);
            *has_watcher = false;
            self.watcher_woke.notify_all();
        }

        if !*has_watcher {
            flags().for_each(|flag| flag.lower());
        }
        self.sleepers.fetch_sub(1, Ordering::Relaxed);
        slept.map(|()| found).map_err(io())
    }
}
