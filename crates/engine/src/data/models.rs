//! The models and plans that descriptors may name.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use microtome_abi::ring::{Completion, Status};

use super::ModelCounters;
use crate::backend::Plan;

/// A batch of more clock ticks than this, 100 to 250 µs, should not keep other queues waiting.
pub(super) const LONG_TICKS: u64 = 500_000;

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
    pub can_join: bool,
    /// What a row took in the last long batch. At first it is a guess.
    pub row_ticks: AtomicU64,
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
    #[inline(always)]
    pub(super) fn expected_ticks(&self, rows: usize) -> u64 {
        (self.row_ticks.load(Ordering::Relaxed)).saturating_mul(rows as u64)
    }

    /// Learns from a batch. A short one that was expected to be so writes nothing that threads share.
    #[inline(always)]
    pub(super) fn took(&self, rows: usize, ticks: u64) {
        if ticks.max(self.expected_ticks(rows)) > LONG_TICKS && rows > 0 {
            self.row_ticks.store(ticks / rows as u64, Ordering::Relaxed);
        }
    }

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
