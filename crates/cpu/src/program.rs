//! One model: its packed weights, and what else its plans share.

use std::sync::{Arc, Weak};

use microtome_compiler::segment::Segments;
use microtome_compiler::{Budget, Error, ErrorKind, Graph, Instance};
use microtome_engine::backend::{Plan, Program};

use crate::backend::QUOTA_PER_THREAD;
use crate::lower::{Options, Rows, WeightStore, lower};
use crate::plan::CpuPlan;
use crate::segmented::{Family, SegmentedPlan};
use crate::steps::winograd_bytes;
use crate::team::Team;

/// Winograd's weights may take one part in this many of the memory that is free.
const WINOGRAD_SHARE: usize = 4;

pub struct CpuProgram {
    options: Options,
    /// Once a plan has paid for its weights, later ones share them.
    uses_winograd: bool,
    budget: Budget,
    weights: WeightStore,
    families: Vec<Weak<Family>>,
}

impl CpuProgram {
    pub fn new(options: Options, budget: &Budget) -> Self {
        Self {
            options,
            uses_winograd: false,
            budget: budget.clone(),
            weights: WeightStore::default(),
            families: Vec::new(),
        }
    }

    fn lower(&mut self, graph: &Graph, rows: Rows) -> Result<CpuPlan, Error> {
        let free = self.budget.free();
        let needed = winograd_bytes(graph);
        self.options.winograd &= self.uses_winograd || needed <= free / WINOGRAD_SHARE;

        let mut plan = lower((graph, rows), self.options, &self.budget, &mut self.weights);
        let has_tried = self.options.winograd && needed > 0;
        if has_tried
            && plan
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
        {
            self.options.winograd = false;
            plan = lower((graph, rows), self.options, &self.budget, &mut self.weights);
        }
        self.uses_winograd |= has_tried;
        plan
    }

    fn family(&mut self, segments: &Segments) -> Result<Arc<Family>, Error> {
        let mut known = self.families.iter().filter_map(Weak::upgrade);
        if let Some(family) = known.find(|it| Arc::ptr_eq(&it.partition, &segments.partition)) {
            return Ok(family);
        }
        self.weights.forget_unused();
        self.families.retain(|family| family.strong_count() > 0);
        let family = Family::new(segments, &mut |graph, rows| self.lower(graph, rows))?;
        let family = Arc::new(family);
        self.families.push(Arc::downgrade(&family));
        Ok(family)
    }
}

impl Program for CpuProgram {
    fn set_threads(&mut self, threads: usize) {
        self.options.team = Team::new(threads).at_most(self.budget.limit() / QUOTA_PER_THREAD);
        self.families.clear();
    }

    fn prepare(&mut self, graph: Graph) -> Result<Arc<dyn Plan>, Error> {
        self.weights.forget_unused();
        Ok(Arc::new(self.lower(&graph, Rows::Whole)?))
    }

    fn prepare_instance(&mut self, instance: &Instance) -> Result<Arc<dyn Plan>, Error> {
        let Some(segments) = instance.segments()? else {
            return self.prepare(instance.graph()?);
        };
        let (family, budget) = (self.family(&segments)?, self.budget.clone());
        let lower = &mut |graph: &Graph, rows| self.lower(graph, rows);
        Ok(Arc::new(SegmentedPlan::new(
            family, segments, &budget, lower,
        )?))
    }
}
