//! What an operator's commands do.

use std::sync::mpsc::Sender;

use microtome_abi::admin::{Failure, FailureKind};
use microtome_abi::operator::{Command, Response};
use tracing::info;

use super::Daemon;
use super::goal::Order;
use super::operators::Call;
use super::vf::Vf;
use crate::CoreList;
use crate::partition::VfId;

/// A command that has been carried out, and is answered when some VFs are ready for tenants.
pub(super) struct PendingReply {
    vfs: Vec<VfId>,
    reply: Sender<Response>,
}

pub(super) fn refusal(failure: Failure) -> Response {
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
            Some(Command::SetCount(it)) => {
                return self.orders.push_back((Order::SetCount(it), reply));
            }
            Some(Command::Change(it)) => return self.orders.push_back((Order::SetVf(it), reply)),
            Some(Command::Reload(it)) => return self.orders.push_back((Order::Reload(it), reply)),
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

    /// The id of the VF with this number, if it is enabled.
    pub(super) fn id_of(&self, number: u32) -> Result<VfId, Failure> {
        let id = u8::try_from(number).ok().map(VfId);
        id.filter(|id| self.vfs.contains_key(id)).ok_or_else(|| {
            let enabled: CoreList = self.vfs.keys().map(|id| usize::from(id.0)).collect();
            let message = match self.vfs.len() {
                0 => format!("there is no VF {number}: none is enabled"),
                _ => format!("there is no VF {number}: those enabled are {enabled}"),
            };
            Failure::new(FailureKind::NotFound, message)
        })
    }

    pub(super) fn find(&mut self, number: u32) -> Result<(VfId, &mut Vf), Failure> {
        let id = self.id_of(number)?;
        Ok((id, self.vfs.get_mut(&id).expect("it is enabled")))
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
