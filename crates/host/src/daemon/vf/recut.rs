//! Changes a VF's partition under its tenant: the daemon orders, and the worker agrees or refuses.

use std::io;
use std::time::{Duration, Instant};

use super::{State, Vf};
use crate::control::Order;
use crate::partition::Partition;
use crate::worker::limits;

/// A CPU's worker answers at once, unless it is stopped.
const CPU_TIMEOUT: Duration = Duration::from_secs(5);
/// A GPU's worker first prepares the tenant's plans for the new SMs.
const CARD_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct Recut {
    /// Counts the orders, so that a late answer is not taken for that of a newer one.
    number: u64,
    /// What the worker has been ordered to take, and when its answer is due.
    pending: Option<(Partition, Instant)>,
    /// Why the last order was not carried out.
    refusal: Option<String>,
}

impl Recut {
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.pending.as_ref().map(|&(_, deadline)| deadline)
    }

    /// Stops waiting for an answer, and returns what was ordered.
    pub(super) fn take_partition(&mut self) -> Option<Partition> {
        self.pending.take().map(|(partition, _)| partition)
    }
}

impl Vf {
    /// Starts to give a paused VF another partition. Without a tenant it must have been stopped.
    pub(in crate::daemon) fn recut(&mut self, partition: Partition) {
        if !matches!(self.state, State::Assigned) {
            self.partition = partition;
        } else if partition != self.partition {
            match self.order_recut(&partition) {
                Ok(()) => {
                    let timeout = partition
                        .card
                        .as_ref()
                        .map_or(CPU_TIMEOUT, |_| CARD_TIMEOUT);
                    self.recut.pending = Some((partition, Instant::now() + timeout));
                }
                Err(error) => self.refuse_recut(&format!("its worker cannot be reached: {error}")),
            }
        }
    }

    pub(in crate::daemon) fn is_recutting(&self) -> bool {
        self.recut.pending.is_some()
    }

    pub(in crate::daemon) fn take_refusal(&mut self) -> Option<String> {
        self.recut.refusal.take()
    }

    fn order_recut(&mut self, partition: &Partition) -> io::Result<()> {
        let worker = self.worker.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        if let Some(process) = worker.own_process() {
            // A limit rises before the worker may use it, and falls only when the worker has agreed.
            let both = limits(&self.partition).into_iter().zip(limits(partition));
            process.set_limits(both.map(|((resource, old), (_, new))| (resource, old.max(new))))?;
            if partition.cores != self.partition.cores {
                process.move_to(&partition.cores)?;
            }
        }

        self.recut.number += 1;
        let order = Order::Recut {
            number: self.recut.number,
            partition: partition.clone().into(),
        };
        worker.channel.send(&order, None)
    }

    pub(super) fn finish_recut(&mut self, number: u64, refusal: Option<String>) {
        let Some((partition, _)) = self.recut.pending.take_if(|_| number == self.recut.number)
        else {
            return;
        };
        match refusal {
            Some(reason) => self.refuse_recut(&reason.replace(char::is_control, " ")),
            None => self.adopt(partition),
        }
    }

    /// The worker has not answered in time. If it ever goes on, it takes the new partition and then
    /// the old one again.
    pub(super) fn give_up_recut(&mut self) {
        let Some(ordered) = self.recut.take_partition() else {
            return;
        };
        let kept = std::mem::replace(&mut self.partition, ordered);
        let _ = self.order_recut(&kept);
        self.partition = kept;
        self.refuse_recut("its worker does not answer, and may be stopped");
    }

    fn refuse_recut(&mut self, reason: &str) {
        self.recut.refusal = Some(format!("{} cannot be recut: {reason}", self.id));
    }

    fn adopt(&mut self, partition: Partition) {
        if let Some(process) = self.worker.as_ref().and_then(|worker| worker.own_process()) {
            // It fails only if the worker has just died, which its channel will show.
            let _ = process.set_limits(limits(&partition));
        }
        self.accounting.set_threads(partition.threads());
        self.reserved_bytes = self.reserved_bytes.max(partition.memory_bytes);
        self.partition = partition;
    }
}
