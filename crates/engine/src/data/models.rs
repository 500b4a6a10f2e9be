//! The models and plans that descriptors may name.

use std::sync::Arc;

use microtome_abi::ring::{Completion, Status};

use super::ModelCounters;
use crate::backend::Plan;

/// A back end's plan, with what the engine needs to move its rows.
pub(crate) struct ServedPlan {
    pub model: u32,
    pub id: u32,
    pub plan: Arc<dyn Plan>,
    /// Whether it is a [`StagedPlan`](super::StagedPlan), and not the back end's.
    pub is_staged: bool,
    /// Whether it is a [`ResidentPlan`](crate::resident::ResidentPlan) around such a plan.
    pub is_resident: bool,
    pub max_rows: usize,
    /// Bytes in one row of each input.
    pub inputs: Vec<usize>,
    /// Bytes in one row of each output.
    pub outputs: Vec<usize>,
    /// The sum of `inputs`.
    pub input_bytes: usize,
    /// The sum of `outputs`.
    pub output_bytes: usize,
    pub counters: Arc<ModelCounters>,
}

impl ServedPlan {
    /// The size of the back end's lane that it needs, if it needs one.
    pub(crate) fn lane_bytes(&self) -> Option<usize> {
        (!self.is_staged).then(|| self.plan.lane_bytes())
    }
}

pub(crate) struct ModelEntry {
    pub id: u32,
    pub started: bool,
    /// In order of id.
    pub plans: Vec<Arc<ServedPlan>>,
}

/// The loaded models, in order of id.
#[derive(Clone, Default)]
pub(crate) struct ModelTable(pub Arc<[ModelEntry]>);

impl ModelTable {
    /// The plan that an op may run, or the completion that refuses the op.
    pub(crate) fn find(&self, model: u32, plan: u32) -> Result<&Arc<ServedPlan>, Completion> {
        let refuse = |status, id: u32| Completion::new(status, id.into());

        let found = self.0.binary_search_by_key(&model, |entry| entry.id);
        let entry = &self.0[found.map_err(|_| refuse(Status::UNKNOWN_MODEL, model))?];
        if !entry.started {
            return Err(refuse(Status::MODEL_NOT_STARTED, model));
        }
        let found = entry.plans.binary_search_by_key(&plan, |served| served.id);
        Ok(&entry.plans[found.map_err(|_| refuse(Status::UNKNOWN_PLAN, plan))?])
    }
}
