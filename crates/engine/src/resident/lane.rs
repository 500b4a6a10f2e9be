//! The lane of a [`ResidentPlan`], which wraps the one that computes.

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use microtome_compiler::Fault;
use microtome_os::Allocation;
use zerocopy::IntoBytes;

use super::ResidentPlan;
use super::row::{Row, resident};
use super::tensor::TensorError;
use crate::backend::{Lane, Outcome, Plan};
use crate::data::Lanes;
use crate::probe::{Observer, Probe};

/// What a batch that names tensors keeps beside its lane. Each member has one row.
#[derive(Default)]
pub(crate) struct ResidentBatch {
    /// Empty unless plans have joined.
    members: Vec<ResidentPlan>,
    selected: usize,
    /// For each member, a place for each input of the model, and then the id of each resident output.
    ids: Vec<Vec<u64>>,
    is_staged: bool,
    /// While it runs. A row that could not begin is absent.
    rows: Vec<Option<Row>>,
    /// What such rows read in the place of the inputs that they would have borrowed.
    zeros: Vec<Allocation>,
    faults: Vec<Option<Fault>>,
    /// `None` while it runs.
    outcome: Option<Outcome>,
}

impl ResidentBatch {
    /// Where the selected member's ids for one input go, unless that input holds elements.
    fn ids_mut(&mut self, plan: &ResidentPlan, index: usize) -> Option<&mut [u8]> {
        let (inputs, outputs) = (plan.inputs.len(), plan.output_ids);
        let places = match plan.inputs.get(index) {
            Some(None) => return None,
            Some(Some(_)) => index..index + 1,
            None => inputs..inputs + outputs,
        };
        self.ids
            .resize(self.ids.len().max(self.selected + 1), Vec::new());
        let ids = &mut self.ids[self.selected];
        ids.resize(inputs + outputs, 0);
        Some(ids[places].as_mut_bytes())
    }

    /// Readies every row. Returns the batch's outcome if it need not run.
    fn begin(&mut self, plan: &ResidentPlan, lane: &mut dyn Lane) -> Option<Outcome> {
        let mut plans = self.members.clone();
        plans.extend(plans.is_empty().then(|| plan.clone()));
        self.is_staged = plan.is_staged;
        self.faults = vec![None; plans.len()];

        for (member, plan) in plans.iter().enumerate() {
            lane.select(member);
            let row = Row::begin(plan, &self.ids[member], lane);
            if matches!(row, Err(TensorError::DeviceFailed)) {
                return Some(Outcome::DeviceFailed);
            }
            let row = row.map_err(|error| self.fail(member, plan, error));
            self.rows.push(row.ok());
        }
        if self.rows.iter().all(Option::is_none) {
            return Some(Outcome::RowsFaulted);
        }

        for (member, plan) in plans.iter().enumerate() {
            if self.rows[member].is_none() && self.lend_zeros(member, plan, lane).is_none() {
                return Some(Outcome::Cancelled);
            }
        }
        None
    }

    /// A member cannot leave, so one that has failed runs on zeros, and its outputs are thrown away.
    fn lend_zeros(
        &mut self,
        member: usize,
        plan: &ResidentPlan,
        lane: &mut dyn Lane,
    ) -> Option<()> {
        let borrowed = || resident(&plan.inputs).filter(|&(index, _)| plan.inner.borrows(index));
        let largest = borrowed().map(|(index, _)| plan.stored_bytes(index)).max();
        let zeros = self
            .zeros
            .push_mut(Allocation::zeroed(largest.unwrap_or(0))?);
        lane.select(member);
        for (index, _) in borrowed() {
            // SAFETY: they are kept until the batch has ended, and nothing writes them.
            unsafe { lane.lend(&*plan.inner, index, &zeros[..plan.stored_bytes(index)]) };
        }
        Some(())
    }

    /// Makes the outputs of the rows that have them, and returns how the batch has ended in all.
    fn finish(&mut self, lane: &mut dyn Lane, outcome: Outcome) -> Outcome {
        if matches!(outcome, Outcome::Cancelled | Outcome::DeviceFailed) {
            return outcome;
        }
        for (member, row) in take(&mut self.rows).into_iter().enumerate() {
            let Some(row) = row else { continue };
            lane.select(member);
            if outcome != Outcome::Done
                && let Some(fault) = lane.fault(0)
            {
                self.faults[member] = Some(fault);
                continue;
            }
            let plan = row.plan.clone();
            match row.finish(lane) {
                Ok(()) => {}
                Err(TensorError::DeviceFailed) => return Outcome::DeviceFailed,
                Err(error) => self.fail(member, &plan, error),
            }
        }
        match outcome {
            Outcome::Done if self.faults.iter().any(Option::is_some) => Outcome::RowsFaulted,
            outcome => outcome,
        }
    }

    fn fail(&mut self, member: usize, plan: &ResidentPlan, error: TensorError) {
        if let TensorError::Refused(error) = error {
            self.faults[member] = Some(plan.runtime.report(error));
        }
    }

    fn end(&mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
        self.rows.clear();
        self.zeros.clear();
    }
}

impl Lanes {
    fn start_resident(&mut self, plan: &dyn Plan, submit: impl FnOnce(&mut dyn Lane, &dyn Plan)) {
        let plan = ResidentPlan::of(plan);
        let (lane, batch) = self.split(plan.is_staged);
        batch.outcome = None;
        let outcome = batch.begin(plan, lane);
        lane.select(batch.selected);
        match outcome {
            Some(outcome) => batch.end(outcome),
            None => submit(lane, &*plan.inner),
        }
    }
}

impl Lane for Lanes {
    fn join(&mut self, plan: &Arc<dyn Plan>, rows: usize) -> bool {
        let Some(plan) = ResidentPlan::try_of(&**plan) else {
            return false;
        };
        let (lane, batch) = self.split(plan.is_staged);
        let has_joined = rows == 1 && lane.join(&plan.inner, rows);
        batch.members.extend(has_joined.then(|| plan.clone()));
        has_joined
    }

    fn select(&mut self, member: usize) {
        self.resident.selected = member;
        self.backend.iter_mut().for_each(|lane| lane.select(member));
    }

    fn disband(&mut self) {
        self.resident.members.clear();
        self.resident.selected = 0;
        self.backend.iter_mut().for_each(|lane| lane.disband());
    }

    fn input(&mut self, plan: &dyn Plan, index: usize) -> &mut [u8] {
        let plan = ResidentPlan::of(plan);
        let (lane, batch) = self.split(plan.is_staged);
        (batch.ids_mut(plan, index)).unwrap_or_else(|| lane.input(&*plan.inner, index))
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
        let (lane, batch) = self.split(self.resident.is_staged);
        if batch.outcome.is_none() {
            let outcome = lane.poll()?;
            let outcome = batch.finish(lane, outcome);
            lane.select(batch.selected);
            batch.end(outcome);
        }
        batch.outcome
    }

    fn cancel(&mut self) {
        self.split(self.resident.is_staged).0.cancel();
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
        *self.resident.faults.get(self.resident.selected)?
    }
}
