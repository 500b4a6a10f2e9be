//! The entry points that the engine calls.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use microtome_compiler::{Budget, Error, Graph, Instance};
use microtome_engine::backend::{Backend, Lane, Memory, Plan, Program, Recorder, Recording, Step};
use microtome_engine::probe::CardCounter;

use super::allocation::Allocation;
use super::batch_memory::BatchMemory;
use super::estimate::Estimate;
use super::lane::GpuLane;
use super::plan::GpuPlan;
use super::recording::GpuRecording;
use super::sizing::{Role, Sizes, split_lane};
use crate::memory::Block;
use crate::nvidia::stream::Stream;
use crate::schedule::{Weight, WeightKey};
use crate::{Precision, Slice, lock, lower};

#[derive(Clone)]
pub(crate) struct GpuBackend {
    pub slice: Arc<Slice>,
    pub precision: Precision,
}

impl GpuBackend {
    fn new_lane(&self, role: Role, bytes: usize, budget: &Budget) -> Result<Box<dyn Lane>, Error> {
        self.slice.checking_for_fault(|| {
            let mut builder = lock(&self.slice.builder);
            let memory = BatchMemory::new(&self.slice, split_lane(bytes), budget, &builder.stream)?;
            let memory = Arc::new(memory);
            if role == Role::Model {
                builder.add_lane(&self.slice, &memory)?;
            }
            Ok(Box::new(GpuLane::new(self.slice.clone(), memory)?) as _)
        })
    }
}

impl Backend for GpuBackend {
    fn name(&self) -> String {
        let (card, sms) = (self.slice.card().name(), self.slice.sm_count());
        format!("cuda ({card}, {sms} SMs, {})", self.precision)
    }

    /// One batch is copied while another is computed.
    fn lanes(&self) -> usize {
        2
    }

    fn offloads(&self) -> bool {
        true
    }

    fn program(&self, budget: &Budget) -> Box<dyn Program> {
        Box::new(GpuProgram {
            backend: self.clone(),
            budget: budget.clone(),
            weights: HashMap::new(),
        })
    }

    fn lane(&self, bytes: usize, budget: &Budget) -> Result<Box<dyn Lane>, Error> {
        self.new_lane(Role::Model, bytes, budget)
    }

    fn stage_lane(&self, bytes: usize, budget: &Budget) -> Result<Box<dyn Lane>, Error> {
        self.new_lane(Role::Stage, bytes, budget)
    }

    fn allocate(&self, bytes: usize, budget: &Budget) -> Result<Arc<dyn Memory>, Error> {
        let allocate = || Allocation::new(&self.slice, bytes, budget);
        Ok(Arc::new(self.slice.checking_for_fault(allocate)?))
    }

    fn failure(&self) -> Option<String> {
        let fault = self.slice.card().fault()?;
        Some(format!("the GPU has failed: {fault}"))
    }

    fn recorder(&self) -> Option<&dyn Recorder> {
        Some(self)
    }

    fn counter_passes(&self, counters: &[CardCounter]) -> Result<usize, String> {
        super::probe::passes(&self.slice, counters).map_err(|error| error.to_string())
    }
}

impl Recorder for GpuBackend {
    fn record(
        &self,
        steps: &[Step],
        staging_bytes: usize,
        budget: &Budget,
    ) -> Result<Box<dyn Recording>, Error> {
        let record = || GpuRecording::new(&self.slice, steps, staging_bytes, budget);
        Ok(Box::new(self.slice.checking_for_fault(record)?))
    }
}

/// Does the part of preparing a plan that needs no card, and throws the results away.
pub fn rehearse(
    graph: &Graph,
    precision: Precision,
    sms: usize,
    budget: &Budget,
) -> Result<(), Error> {
    let schedule = lower(graph, precision)?;
    Estimate::untimed(&schedule.launches, 1, sms).require_in_time()?;
    for weight in &schedule.weights {
        let _charge = budget.charge(weight.bytes, "packing the model's weights")?;
        (weight.pack)()?;
    }
    Sizes::new(&schedule, Role::Model, sms, budget.limit());
    Ok(())
}

struct GpuProgram {
    backend: GpuBackend,
    budget: Budget,
    /// Each stays on the device for as long as some plan holds it.
    weights: HashMap<WeightKey, Weak<Block>>,
}

impl GpuProgram {
    fn upload(&mut self, weight: &Weight, stream: &Stream) -> Result<Arc<Block>, Error> {
        if let Some(known) = self.weights.get(&weight.key).and_then(Weak::upgrade) {
            return Ok(known);
        }

        self.backend.slice.check_abandoned()?;
        let arena = &self.backend.slice.device_memory;
        let block = Arc::new(arena.carve(weight.bytes, &self.budget, "the model's weights")?);
        let _charge = self
            .budget
            .charge(weight.bytes, "packing the model's weights")?;
        let packed = (weight.pack)()?;
        assert_eq!(
            packed.len(),
            weight.bytes,
            "{:?} has another size",
            weight.key
        );

        if !packed.is_empty() {
            // SAFETY: both are that long, and outlive the wait.
            unsafe { stream.copy(packed.as_ptr() as usize, block.range.start, packed.len()) }?;
            stream.synchronize()?;
        }
        self.weights
            .insert(weight.key.clone(), Arc::downgrade(&block));
        Ok(block)
    }

    fn build(&mut self, graph: &Graph, role: Role) -> Result<Arc<GpuPlan>, Error> {
        let GpuBackend { slice, precision } = self.backend.clone();
        slice.check_abandoned()?;
        let schedule = lower(graph, precision)?;

        let mut builder = lock(&slice.builder);
        self.weights.retain(|_, block| block.strong_count() > 0);
        let upload = |weight| self.upload(weight, &builder.stream);
        let blocks = schedule
            .weights
            .iter()
            .map(upload)
            .collect::<Result<_, _>>()?;

        let plan = GpuPlan::new(
            (&slice, &mut builder),
            schedule,
            blocks,
            (role, precision),
            &self.budget,
        )?;
        let plan = Arc::new(plan);
        if role == Role::Model {
            builder.add_plan(&slice, &plan)?;
        }
        Ok(plan)
    }
}

impl Program for GpuProgram {
    fn prepare(&mut self, graph: Graph) -> Result<Arc<dyn Plan>, Error> {
        let slice = self.backend.slice.clone();
        Ok(slice.checking_for_fault(|| self.build(&graph, Role::Model))?)
    }

    fn prepare_stage(&mut self, stage: &Instance) -> Result<Arc<dyn Plan>, Error> {
        let (graph, slice) = (stage.graph()?, self.backend.slice.clone());
        Ok(slice.checking_for_fault(|| self.build(&graph, Role::Stage))?)
    }
}
