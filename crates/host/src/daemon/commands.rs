//! What an operator's commands do.

use std::collections::BTreeMap;
use std::sync::mpsc::Sender;

use microtome_abi::admin::{Failure, FailureKind};
use microtome_abi::operator::{Change, Command, Response, SetCount};
use microtome_abi::to_usize;
use microtome_pci::{NumVfsChange, NumVfsError};
use tracing::info;

use super::Daemon;
use super::labels::Labels;
use super::operators::Call;
use super::telemetry::Telemetry;
use super::vf::{Vf, VfId};
use crate::config::VfConfig;
use crate::partition::{self, Partition};
use crate::{CoreList, Error, Size};

/// A command that has been carried out, and is answered when some VFs are ready for tenants.
pub(super) struct PendingReply {
    vfs: Vec<VfId>,
    reply: Sender<Response>,
}

fn invalid(error: Error) -> Failure {
    Failure::new(FailureKind::InvalidArgument, error.to_string())
}

fn refusal(failure: Failure) -> Response {
    Response {
        failure: Some(failure),
        ..Response::default()
    }
}

impl Daemon {
    pub(super) fn execute(&mut self, Call { request, reply }: Call) {
        let changed = match request.command {
            Some(Command::List(())) => return drop(reply.send(self.list())),
            Some(Command::Watch(())) => return drop(reply.send(self.watch())),
            Some(Command::PciDump(())) => {
                let text = self.function.dump().to_string();
                return drop(reply.send(Response {
                    text,
                    ..Response::default()
                }));
            }
            Some(Command::Describe(())) => return drop(reply.send(self.describe())),
            Some(Command::TakeSample(asked)) => {
                return drop(reply.send(self.take_sample(asked).unwrap_or_else(refusal)));
            }
            Some(Command::SetTelemetry(asked)) => self.set_telemetry(asked).map(|()| Vec::new()),
            Some(Command::SetLabels(asked)) => self.set_labels(asked).map(|()| Vec::new()),
            Some(Command::SetCount(SetCount { count, force })) => self.set_count(count, force),
            Some(Command::Change(change)) => self.change(&change).map(|id| vec![id]),
            Some(Command::Reset(id)) => self.reset(id).map(|id| vec![id]),
            Some(Command::ResetIfFree(id)) => self.reset_if_free(id).map(|id| vec![id]),
            None => Err(Failure::new(
                FailureKind::Unsupported,
                "this daemon does not know the command",
            )),
        };
        match changed {
            Ok(vfs) => self.pending_replies.push(PendingReply { vfs, reply }),
            Err(failure) => drop(reply.send(refusal(failure))),
        }
    }

    pub(super) fn send_pending_replies(&mut self) {
        self.pending_replies.retain(|pending| {
            let mut vfs = pending.vfs.iter().filter_map(|id| self.vfs.get(id));
            if vfs.clone().any(Vf::is_resetting) {
                return true;
            }
            let failure = vfs
                .find_map(Vf::failure)
                .map(|reason| Failure::new(FailureKind::Internal, reason));
            let _ = pending.reply.send(failure.map(refusal).unwrap_or_default());
            false
        });
    }

    fn list(&mut self) -> Response {
        let describe =
            |(id, vf): (&VfId, &mut Vf)| Some(vf.describe(self.function.vf_address(id.0)?));
        let vfs = self.vfs.iter_mut().filter_map(describe);
        Response {
            vfs: vfs.map(|vf| self.labels.add_to(vf)).collect(),
            ..Response::default()
        }
    }

    fn watch(&mut self) -> Response {
        let mut response = self.list();
        for (info, vf) in response.vfs.iter_mut().zip(self.vfs.values_mut()) {
            let stats = vf.model_stats();
            (info.work, info.models) = (Some(stats.total()), stats.models());
        }
        response
    }

    pub(super) fn find(&mut self, number: u32) -> Result<(VfId, &mut Vf), Failure> {
        let count = self.vfs.len();
        let found = u8::try_from(number)
            .ok()
            .and_then(|id| Some((VfId(id), self.vfs.get_mut(&VfId(id))?)));
        found.ok_or_else(|| {
            Failure::new(
                FailureKind::NotFound,
                format!("there is no VF {number}: {count} are enabled, numbered from 1"),
            )
        })
    }

    /// Returns the VFs that it has enabled.
    pub(super) fn set_count(&mut self, count: u64, force: bool) -> Result<Vec<VfId>, Failure> {
        let refused = |error: NumVfsError| match error {
            NumVfsError::Busy { .. } => Failure::new(FailureKind::Busy, error.to_string()),
            _ => Failure::new(FailureKind::InvalidArgument, error.to_string()),
        };
        let text = count.to_string();
        match self.function.check_num_vfs(&text).map_err(refused)? {
            NumVfsChange::Unchanged => return Ok(Vec::new()),
            NumVfsChange::Disable => self.disable(force)?,
            NumVfsChange::Enable(count) => self.enable(count).map_err(invalid)?,
        }
        self.telemetry = Telemetry::new();
        self.function.set_num_vfs(&text).map_err(refused)?;
        Ok(self.vfs.keys().copied().collect())
    }

    fn enable(&mut self, count: u8) -> Result<(), Error> {
        let partitions = partition::cut(&self.machine, &self.config.requests(count.into()))?;
        let named = (1..=count).map(VfId).zip(&partitions);
        let names = named.filter_map(|(id, partition)| Some((partition.name.as_deref()?, id)));
        self.directory.publish_names(&names.collect())?;
        let mut vfs = BTreeMap::new();
        for (id, partition) in (1..=count).map(VfId).zip(partitions) {
            let listener = self
                .directory
                .listen_for_tenants(id, partition.admits_others())?;
            log_partition(id, &partition);
            vfs.insert(
                id,
                Vf::enable(
                    id,
                    partition,
                    self.config.pci(),
                    listener,
                    self.spawner.clone(),
                ),
            );
        }
        self.vfs = vfs;
        Ok(())
    }

    fn disable(&mut self, force: bool) -> Result<(), Failure> {
        let held = self
            .vfs
            .iter_mut()
            .filter_map(|(id, vf)| vf.is_assigned().then(|| id.to_string()));
        let held: Vec<_> = held.collect();
        if !held.is_empty() && !force {
            let message = format!(
                "a tenant has {}: wait for it to leave, or give --force",
                held.join(", ")
            );
            return Err(Failure::new(FailureKind::Busy, message));
        }
        self.disable_all();
        info!("every VF is disabled");
        Ok(())
    }

    pub(super) fn disable_all(&mut self) {
        // All are stopped before any is waited for, so that they exit in parallel.
        self.vfs.values_mut().for_each(Vf::stop_worker);
        self.vfs.clear();
        self.labels = Labels::default();
    }

    fn change(&mut self, change: &Change) -> Result<VfId, Failure> {
        let (id, vf) = self.find(change.id)?;
        if vf.is_assigned() {
            let message = format!("{id} has a tenant: wait for it to leave, or reset the VF first");
            return Err(Failure::new(FailureKind::Busy, message));
        }

        let asked = VfConfig {
            cores: (!change.cores.is_empty())
                .then(|| change.cores.iter().copied().map(to_usize).collect()),
            core_count: change.core_count.map(to_usize),
            memory: change.memory_bytes.map(Size),
            max_clients: change.max_clients.map(to_usize),
            sms: change.sms.map(to_usize),
            ..VfConfig::default()
        };
        // The other VFs are requested exactly as they are, so that none of them changes.
        let mut requests: Vec<_> = self
            .vfs
            .values()
            .map(|vf| vf.partition().as_request())
            .collect();
        let position = usize::from(id.0) - 1;
        requests[position] = asked.or(requests[position].clone());
        let partition = partition::cut(&self.machine, &requests)
            .map_err(invalid)?
            .swap_remove(position);

        log_partition(id, &partition);
        self.find(change.id)?.1.recut(partition);
        Ok(id)
    }

    fn reset(&mut self, number: u32) -> Result<VfId, Failure> {
        let (id, vf) = self.find(number)?;
        info!("{id}: reset by the operator");
        vf.reset();
        Ok(id)
    }

    fn reset_if_free(&mut self, number: u32) -> Result<VfId, Failure> {
        let (id, vf) = self.find(number)?;
        if vf.is_assigned() {
            return Err(Failure::new(
                FailureKind::Busy,
                format!("{id} has a tenant"),
            ));
        }
        self.reset(number)
    }
}

fn log_partition(id: VfId, partition: &Partition) {
    let sms = partition
        .card
        .as_ref()
        .map(|share| format!(", {} SMs", share.sms))
        .unwrap_or_default();
    info!(
        "{id}: cores {}{sms}, memory {}",
        CoreList(partition.cores.clone()),
        Size(partition.memory_bytes)
    );
}
