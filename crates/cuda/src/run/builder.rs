//! Captures a slice's CUDA graphs ahead of time, so that the data path never has to.

use std::sync::Arc;

use microtome_compiler::Error;

use super::batch_memory::BatchMemory;
use super::modules::Modules;
use super::plan::GpuPlan;
use super::tune::Tuner;
use super::weak_list::WeakList;
use crate::Slice;
use crate::nvidia::stream::Stream;

/// Gives every plan its graphs for every lane that is large enough, whichever of the two is made first.
/// Stages and their lanes are not among these: a stage gets its graph when a lane first runs it.
/// It owns the stream on which weights are uploaded, algorithms timed and graphs captured.
pub(crate) struct GraphBuilder {
    pub stream: Arc<Stream>,
    pub(super) tuner: Tuner,
    pub(super) modules: Modules,
    plans: WeakList<GpuPlan>,
    lanes: WeakList<BatchMemory>,
}

impl GraphBuilder {
    pub(crate) fn new(stream: Stream) -> Self {
        Self {
            stream: Arc::new(stream),
            tuner: Tuner::default(),
            modules: Modules::default(),
            plans: WeakList::default(),
            lanes: WeakList::default(),
        }
    }

    /// Prepares later plans in the context of `stream`, with library handles of their own.
    pub(crate) fn move_to(&mut self, stream: Stream) {
        self.stream = Arc::new(stream);
        self.tuner.restart();
    }

    #[cfg(feature = "internal-testing")]
    pub(crate) fn disable_libraries(&mut self) {
        self.tuner.are_libraries_disabled = true;
    }

    #[cfg(feature = "internal-testing")]
    pub(crate) fn force_variant(&mut self, number: Option<usize>) {
        self.tuner.forced_variant = number;
    }

    pub(crate) fn forget(&mut self) {
        self.tuner.forget();
        self.modules.forget();
    }

    pub(super) fn add_plan(&mut self, slice: &Slice, plan: &Arc<GpuPlan>) -> Result<(), Error> {
        for memory in self.lanes.alive() {
            plan.record(slice, self, &memory)?;
        }
        self.plans.add(plan);
        Ok(self.stream.synchronize()?)
    }

    pub(super) fn add_lane(
        &mut self,
        slice: &Slice,
        memory: &Arc<BatchMemory>,
    ) -> Result<(), Error> {
        for plan in self.plans.alive() {
            plan.record(slice, self, memory)?;
            if !Arc::ptr_eq(&plan.stream, &self.stream) {
                plan.stream.synchronize()?;
            }
        }
        self.lanes.add(memory);
        Ok(self.stream.synchronize()?)
    }
}
