//! Takes the VFs from one layout to another. Enabling, disabling, `vf set` and `reload` all do that.
//!
//! The whole change is checked first. It then goes through three phases, so that nothing is given
//! to one VF before another has let go of it:
//!
//! 1. VFs with tenants shrink. A worker may still refuse, since its tenant may have allocated more
//!    since the check, and then the others are put back.
//! 2. The workers of the other VFs that change are ended.
//! 3. VFs are removed, added and grown.
//!
//! The VFs that change admit nobody until the third phase. Other VFs notice nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::Sender;

use microtome_abi::admin::{Failure, FailureKind};
use microtome_abi::operator::Response;
use tracing::{info, warn};

use super::Daemon;
use super::commands::refusal;
use super::goal::{Goal, Order};
use super::vf::Vf;
use crate::Error;
use crate::partition::{self, Difference, VfId};

/// A change that has been checked, and is under way.
pub(super) struct Change {
    goal: Goal,
    differences: Vec<Difference>,
    phase: Phase,
    reply: Sender<Response>,
}

enum Phase {
    Shrinking,
    Undoing(Failure),
    Stopping,
    /// With the first thing that could not be done, if any.
    Starting(Option<Failure>),
}

impl Daemon {
    pub(super) fn is_changing(&self) -> bool {
        self.change.is_some() || !self.orders.is_empty()
    }

    /// Takes the change in hand as far as it can go without waiting, and then any that follow it.
    pub(super) fn advance_changes(&mut self) {
        loop {
            if let Some(change) = self.change.take() {
                self.change = self.advance(change);
                if self.change.is_some() {
                    return;
                }
            } else if let Some((order, reply)) = self.orders.pop_front() {
                match self.begin(order, reply.clone()) {
                    Ok(change) => self.change = Some(change),
                    Err(failure) => self.finish(&reply, refusal(failure)),
                }
            } else {
                return;
            }
        }
    }

    fn begin(&mut self, order: Order, reply: Sender<Response>) -> Result<Change, Failure> {
        let (present, goal) = (self.layout(), self.goal(order)?);
        let holdings = (self.vfs.iter_mut()).filter_map(|(&id, vf)| Some((id, vf.holding()?)));
        let holdings = holdings.collect();
        partition::check(
            &goal.machine,
            (&present, &goal.layout),
            &holdings,
            goal.force,
        )?;

        let differences = partition::differences(&present, &goal.layout);
        for difference in &differences {
            let Some(vf) = self.vfs.get_mut(&difference.id) else {
                continue;
            };
            vf.pause();
            if vf.is_assigned()
                && !difference.ends_tenancy()
                && let Some(interim) = difference.interim()
            {
                vf.recut(interim);
            }
        }
        Ok(Change {
            goal,
            differences,
            phase: Phase::Shrinking,
            reply,
        })
    }

    /// Returns the change if it has to wait for a worker.
    fn advance(&mut self, mut change: Change) -> Option<Change> {
        loop {
            let ids = BTreeSet::from_iter(change.differences.iter().map(|it| it.id));
            let involved = self.vfs.iter_mut().filter(|(id, _)| ids.contains(id));
            let mut vfs = Vec::from_iter(involved.map(|(_, vf)| vf));

            let is_ready = |vf: &mut &mut Vf| match change.phase {
                _ if vf.is_recutting() => false,
                Phase::Shrinking | Phase::Undoing(_) => true,
                Phase::Stopping => vf.is_assigned() || vf.stop(),
                Phase::Starting(_) => !vf.is_resetting(),
            };
            // Every VF is asked, so that their workers end side by side.
            if vfs
                .iter_mut()
                .map(is_ready)
                .filter(|is_ready| !is_ready)
                .count()
                > 0
            {
                return Some(change);
            }
            let refusals = Vec::from_iter(vfs.iter_mut().filter_map(|vf| vf.take_refusal()));
            let refused =
                (refusals.into_iter().next()).map(|it| Failure::new(FailureKind::Busy, it));

            change.phase = match (change.phase, refused) {
                (Phase::Shrinking, Some(failure)) => {
                    self.put_back(&change.differences);
                    Phase::Undoing(failure)
                }
                (Phase::Shrinking, None) => {
                    self.evict(&change.differences);
                    Phase::Stopping
                }
                (Phase::Stopping, _) => {
                    let applied = self.apply(&change.goal, &change.differences);
                    Phase::Starting(
                        applied
                            .err()
                            .map(|it| Failure::new(FailureKind::Internal, it.0)),
                    )
                }
                (Phase::Undoing(failure), _) => {
                    self.finish(&change.reply, refusal(failure));
                    return None;
                }
                (Phase::Starting(failure), refused) => {
                    let broken = vfs.iter().find_map(|vf| vf.failure());
                    let broken = broken.map(|reason| Failure::new(FailureKind::Internal, reason));
                    let response = Response {
                        failure: failure.or(refused).or(broken),
                        changes: change
                            .differences
                            .iter()
                            .map(Difference::to_string)
                            .collect(),
                        notes: change.goal.notes,
                        ..Response::default()
                    };
                    self.finish(&change.reply, response);
                    return None;
                }
            };
        }
    }

    fn put_back(&mut self, differences: &[Difference]) {
        for Difference { id, before, .. } in differences {
            if let (Some(vf), Some(before)) = (self.vfs.get_mut(id), before) {
                vf.recut(before.clone());
                vf.resume();
            }
        }
    }

    fn evict(&mut self, differences: &[Difference]) {
        for difference in differences.iter().filter(|it| it.ends_tenancy()) {
            if let Some(vf) = self.vfs.get_mut(&difference.id) {
                vf.stop();
            }
        }
    }

    /// The third phase. If the run directory cannot be written, the VFs that do not need it still change.
    fn apply(&mut self, goal: &Goal, differences: &[Difference]) -> Result<(), Error> {
        (self.config, self.machine) = (goal.config.clone(), goal.machine.clone());
        self.function = goal.function.clone();
        for Difference { id, .. } in differences.iter().filter(|it| it.after.is_none()) {
            self.vfs.remove(id);
            self.labels.forget(*id);
            self.telemetry.forget(*id);
        }

        let named = goal.layout.iter();
        let names = named.filter_map(|(&id, vf)| Some((vf.name.as_deref()?, id)));
        let is_live = |id| self.vfs.contains_key(&id);
        let mut result = self
            .directory
            .publish_names(&BTreeMap::from_iter(names), is_live);
        for difference in differences {
            info!("{difference}");
            if let Some(after) = difference.after.clone() {
                result = result.and(self.provide(difference.id, after));
            }
        }
        result
    }

    /// Gives a VF its new partition, and makes the VF if there is none.
    fn provide(&mut self, id: VfId, partition: partition::Partition) -> Result<(), Error> {
        let admits_others = partition.admits_others();
        if let Some(vf) = self.vfs.get_mut(&id) {
            vf.recut(partition);
            vf.resume();
            return self.directory.set_access(id, admits_others);
        }

        let listener = self.directory.listen_for_tenants(id, admits_others)?;
        let (pci, spawner) = (self.config.pci(), self.spawner.clone());
        let vf = Vf::enable(
            id,
            partition,
            pci,
            self.machine.max_threads,
            listener,
            spawner,
        );
        self.vfs.insert(id, vf);
        self.telemetry.forget(id);
        Ok(())
    }

    fn finish(&mut self, reply: &Sender<Response>, response: Response) {
        if let Some(failure) = response.failure.as_ref().filter(|_| self.is_announced) {
            warn!("a change has failed: {}", failure.message);
        }
        // A reload may have opened a card and then been refused, or have moved the last VF off one.
        self.spawner
            .keep_cards(|ordinal| self.machine.cards.contains_key(&ordinal));
        let _ = reply.send(response);
    }
}
