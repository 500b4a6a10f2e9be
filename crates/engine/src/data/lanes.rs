//! The working memory of one batch.

use super::ServedPlan;
use super::staged::StagedLane;
use crate::backend::Lane;

#[derive(Default)]
pub(crate) struct Lanes {
    /// Absent until some model has a plan of one graph.
    pub backend: Option<Box<dyn Lane>>,
    pub staged: StagedLane,
}

impl Lanes {
    /// The lane that runs `plan`.
    #[inline(always)]
    pub(crate) fn of(&mut self, plan: &ServedPlan) -> &mut dyn Lane {
        match &mut self.backend {
            _ if plan.is_staged => &mut self.staged,
            Some(lane) => &mut **lane,
            None => unreachable!("lanes are sized before a plan is published"),
        }
    }
}
