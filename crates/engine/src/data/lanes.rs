//! The working memory of one batch.

use super::ServedPlan;
use super::staged::StagedLane;
use crate::backend::Lane;
use crate::resident::ResidentBatch;

#[derive(Default)]
pub(crate) struct Lanes {
    /// Absent until some model has a plan of one graph.
    pub backend: Option<Box<dyn Lane>>,
    pub staged: StagedLane,
    pub resident: ResidentBatch,
}

impl Lanes {
    /// The lane that runs `plan`.
    #[inline(always)]
    pub(crate) fn of(&mut self, plan: &ServedPlan) -> &mut dyn Lane {
        match plan.is_resident {
            true => self,
            false => self.split(plan.is_staged).0,
        }
    }

    /// The lane that computes, and what is kept beside it for an op that names resident tensors.
    #[inline(always)]
    pub(crate) fn split(&mut self, is_staged: bool) -> (&mut dyn Lane, &mut ResidentBatch) {
        let lane: &mut dyn Lane = match &mut self.backend {
            _ if is_staged => &mut self.staged,
            Some(lane) => &mut **lane,
            None => unreachable!("lanes are sized before a plan is published"),
        };
        (lane, &mut self.resident)
    }
}
