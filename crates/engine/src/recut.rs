//! Changes what a VF has, under its clients.
//!
//! New limits hold at once. Threads and plans follow between two batches, which may take as long as
//! the longest batch, so those are separate calls. No op is lost or fails in any of them.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use microtome_os::topology::move_to;

use crate::admin::Server;
use crate::executor::Executor;
use crate::{Engine, Settings, lock};

impl Engine {
    /// Takes new settings, unless its clients use more than those allow. Call [`Self::move_threads`] next.
    pub fn recut(&self, settings: Settings) -> Result<(), String> {
        let (threads, room) = (settings.threads, self.counters.threads());
        if threads > room {
            return Err(format!(
                "it has room for {room} threads, and not for {threads}"
            ));
        }
        let (mapped, limit) = (
            self.counters.mapped_bytes().load(Ordering::Relaxed),
            settings.dma_bytes,
        );
        if mapped > limit {
            return Err(format!(
                "{mapped} bytes are mapped, which is more than {limit}"
            ));
        }
        let quota = settings.memory_bytes;
        (self.budget.set_limit(quota)).map_err(|used| {
            format!("{used} bytes are in use, which is more than a quota of {quota}")
        })?;

        let mut current = lock(&self.settings);
        let lending = current.lending.clone();
        *current = Arc::new(Settings {
            lending,
            ..settings
        });
        Ok(())
    }

    /// Starts, moves and ends threads until they are as the settings say, and spreads the queues over them.
    pub fn move_threads(&self) {
        let settings = self.settings();
        let threads = {
            let mut threads = lock(&self.threads);
            self.crew.set_members(settings.threads.max(threads.len()));
            if !threads.is_empty() {
                // The threads that there are do the work of one that the system refuses.
                let _ = self.start_missing_threads(&mut threads);
            }
            threads.clone()
        };
        for (index, thread) in threads.into_iter().enumerate() {
            let (cores, never_sleep) = (settings.cores_of_thread(index), settings.never_sleep);
            thread.change(move |runner| {
                move_to(&cores);
                runner.never_sleep = never_sleep;
            });
        }

        for client in self.clients() {
            client.spread_queues();
        }

        // A thread whose queue found no lane elsewhere goes on, on the cores of the others.
        let mut threads = lock(&self.threads);
        let busy = threads.iter().rposition(|thread| thread.queue_count() > 0);
        let count = settings.threads.max(busy.map_or(0, |last| last + 1));
        threads.truncate(count);
        self.crew.set_members(count);
    }

    /// Prepares every plan again, for the threads or the SMs that there are now. The weights stay
    /// where they are. A plan that cannot be prepared goes on as it was, and is the error.
    pub fn prepare_again(&self) -> Result<(), String> {
        let results = self
            .clients()
            .into_iter()
            .map(|client| client.prepare_again());
        let result = Vec::from_iter(results)
            .into_iter()
            .collect::<Result<(), _>>();
        self.publish_memory_use();
        result.map_err(|failure| failure.message)
    }

    /// Whether a thread is one of those that a recut has taken away.
    pub(crate) fn is_surplus(&self, thread: &Arc<Executor>) -> bool {
        let threads = lock(&self.threads);
        let mut surplus = threads.iter().skip(self.settings().threads);
        surplus.any(|other| Arc::ptr_eq(other, thread))
    }

    pub(crate) fn add_client(&self, client: &Arc<Server>) {
        let mut clients = lock(&self.clients);
        clients.retain(|client| client.strong_count() > 0);
        clients.push(Arc::downgrade(client));
    }

    fn clients(&self) -> Vec<Arc<Server>> {
        lock(&self.clients)
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }
}
