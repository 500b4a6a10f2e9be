//! Which groups a client has activated.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Whether one group is active. The admin thread switches it, and queues read it.
#[derive(Default)]
pub(crate) struct Activation {
    /// How often it has been switched, so it is odd while the group is active.
    switches: AtomicU64,
}

/// Names one unbroken period in which a group is active. Activating it again starts another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Epoch(u64);

impl Activation {
    pub(crate) fn set(&self, active: bool) {
        if self.epoch().is_some() != active {
            self.switches.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn epoch(&self) -> Option<Epoch> {
        let switches = self.switches.load(Relaxed);
        (switches % 2 == 1).then_some(Epoch(switches))
    }
}
