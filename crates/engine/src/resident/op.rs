//! Runs one row that names tensors: it finds its inputs before the run, and makes its outputs after.

use std::sync::atomic::AtomicBool;

use microtome_abi::admin::LENGTHS_PER_OUTPUT;
use microtome_abi::to_usize;
use microtome_compiler::{Error, ErrorKind, Fault, TensorType};
use zerocopy::IntoBytes;

use super::ResidentPlan;
use super::tensor::{Tensor, TensorError};
use crate::backend::{Lane, Outcome, Plan};
use crate::data::Lanes;
use crate::probe::{Observer, Probe};

/// The part of a row's state that the lane which computes it does not hold.
#[derive(Default)]
pub(crate) struct ResidentOp {
    /// One place for each input of the model, and then the id of each resident output.
    ids: Vec<u64>,
    state: State,
}

enum State {
    Running(ResidentPlan),
    Over(Outcome, Option<Fault>),
}

impl Default for State {
    fn default() -> Self {
        Self::Over(Outcome::Cancelled, None)
    }
}

impl ResidentOp {
    /// Where the op's ids for one input go, unless that input holds elements.
    fn ids_mut(&mut self, plan: &ResidentPlan, index: usize) -> Option<&mut [u8]> {
        let inputs = plan.inputs.len();
        let places = match plan.inputs.get(index) {
            Some(None) => return None,
            Some(Some(_)) => index..index + 1,
            None => inputs..inputs + plan.outputs.iter().flatten().count(),
        };
        self.ids.resize(self.ids.len().max(places.end), 0);
        Some(self.ids[places].as_mut_bytes())
    }

    /// Gives `lane` the resident inputs.
    fn begin(&self, plan: &ResidentPlan, lane: &mut dyn Lane) -> Result<(), TensorError> {
        for (index, expected) in resident(&plan.inputs) {
            let tensor = plan.tensors.get(self.ids[index])?;
            if tensor.tensor_type != *expected {
                let (name, actual) = (&plan.runtime.model.inputs()[index].name, tensor.tensor_type);
                let message = format!("input {name:?} is {actual}, and its plan takes {expected}");
                return Err(Error::new(ErrorKind::InvalidShape, message).into());
            }
            // A staged lane that is out of memory has no room, and will say so.
            let room = lane.input(&*plan.inner, index).get_mut(..expected.bytes());
            tensor.read(0, room.unwrap_or_default())?;
        }
        Ok(())
    }

    /// Makes tensors of the resident outputs that `lane` has computed.
    fn finish(&self, plan: &ResidentPlan, lane: &dyn Lane) -> Result<(), TensorError> {
        let (table, ids) = (&plan.tensors, self.ids.iter().skip(plan.inputs.len()));
        let mut tensors = Vec::new();
        for ((index, room), &id) in resident(&plan.outputs).zip(ids) {
            let tensor_type = match plan.has_lengths {
                true => TensorType::new(room.element_type, real_shape(plan, lane, index)),
                false => room.clone(),
            };
            let bytes = &lane.output(&*plan.inner, index)[..tensor_type.bytes()];
            tensors.push((id, Tensor::new(tensor_type, bytes, &table.allocator)?));
        }
        Ok(table.insert(tensors)?)
    }
}

/// The ports that are resident, with their positions.
fn resident<T>(ports: &[Option<T>]) -> impl Iterator<Item = (usize, &T)> {
    let ports = ports.iter().enumerate();
    ports.filter_map(|(index, port)| Some((index, port.as_ref()?)))
}

/// The shape that data has given an output.
fn real_shape(plan: &ResidentPlan, lane: &dyn Lane, index: usize) -> Vec<usize> {
    let (numbers, _) = lane.output(&*plan.inner, plan.outputs.len()).as_chunks();
    let numbers = &numbers[index * LENGTHS_PER_OUTPUT..];
    let number = |bytes: &[u8; 8]| to_usize(u64::from_le_bytes(*bytes));
    let lengths = numbers[1..].iter().take(number(&numbers[0]));
    lengths.map(number).collect()
}

impl State {
    fn failed(plan: &ResidentPlan, error: TensorError) -> Self {
        match error {
            TensorError::DeviceFailed => Self::Over(Outcome::DeviceFailed, None),
            TensorError::Refused(error) => {
                Self::Over(Outcome::RowsFaulted, Some(plan.runtime.report(error)))
            }
        }
    }
}

impl Lanes {
    fn start_resident(&mut self, plan: &dyn Plan, submit: impl FnOnce(&mut dyn Lane, &dyn Plan)) {
        let plan = ResidentPlan::of(plan);
        let (lane, op) = self.split(plan.is_staged);
        op.state = match op.begin(plan, lane) {
            Ok(()) => {
                submit(lane, &*plan.inner);
                State::Running(plan.clone())
            }
            Err(error) => State::failed(plan, error),
        };
    }
}

/// The lane of a [`ResidentPlan`].
impl Lane for Lanes {
    fn input(&mut self, plan: &dyn Plan, index: usize) -> &mut [u8] {
        let plan = ResidentPlan::of(plan);
        let (lane, op) = self.split(plan.is_staged);
        (op.ids_mut(plan, index)).unwrap_or_else(|| lane.input(&*plan.inner, index))
    }

    fn submit(&mut self, plan: &dyn Plan, rows: usize, cancelled: &AtomicBool) {
        self.start_resident(plan, |lane, plan| lane.submit(plan, rows, cancelled));
    }

    fn submit_probed(
        &mut self,
        plan: &dyn Plan,
        rows: usize,
        cancelled: &AtomicBool,
        probe: Probe<'_>,
        observer: &mut dyn Observer,
    ) {
        self.start_resident(plan, |lane, plan| {
            lane.submit_probed(plan, rows, cancelled, probe, observer);
        });
    }

    fn poll(&mut self) -> Option<Outcome> {
        let plan = match &self.resident.state {
            State::Running(plan) => plan.clone(),
            State::Over(outcome, _) => return Some(*outcome),
        };
        let (lane, op) = self.split(plan.is_staged);
        op.state = match lane.poll()? {
            Outcome::Done => match op.finish(&plan, lane) {
                Ok(()) => State::Over(Outcome::Done, None),
                Err(error) => State::failed(&plan, error),
            },
            outcome => State::Over(outcome, lane.fault(0)),
        };
        self.poll()
    }

    fn cancel(&mut self) {
        if let State::Running(ResidentPlan { is_staged, .. }) = self.resident.state {
            self.split(is_staged).0.cancel();
        }
    }

    fn output(&self, plan: &dyn Plan, index: usize) -> &[u8] {
        let plan = ResidentPlan::of(plan);
        match (plan.outputs.get(index), &self.backend) {
            (Some(Some(_)), _) => &[],
            (_, Some(lane)) if !plan.is_staged => lane.output(&*plan.inner, index),
            _ => self.staged.output(&*plan.inner, index),
        }
    }

    fn fault(&self, _row: usize) -> Option<Fault> {
        match self.resident.state {
            State::Running(_) => None,
            State::Over(_, fault) => fault,
        }
    }
}
