//! Chooses the plan for a call's inputs, with room for the outputs whose shapes data decides.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::caller::{Caller, POLL_INTERVAL};
use crate::model::Padding;
use crate::plan::PortUse;
use crate::planner::{FirstAxes, PlanCache};
use crate::{Batching, Model, Plan, Result, Tensor, TensorInfo, lock};

/// The room that outputs whose shapes data decides share at first. Only what they use takes memory.
const FIRST_CAPACITY_BYTES: usize = 16 << 20;

pub(super) struct Planner {
    model: Arc<Model>,
    first_axes: FirstAxes,
    plans: PlanCache,
    /// Whether the device is in this process, and took little time over the last new shape.
    prepares_quickly: AtomicBool,
    /// For each output, the elements that a new plan has room for if data decides its shape.
    capacities: Mutex<Vec<usize>>,
}

impl Planner {
    pub(super) fn new(model: Arc<Model>) -> Self {
        let outputs = &model.info().outputs;
        let share =
            |output: &TensorInfo| FIRST_CAPACITY_BYTES / outputs.len() / output.element_type.size();
        Self {
            capacities: Mutex::new(outputs.iter().map(share).collect()),
            first_axes: FirstAxes::of(model.info()),
            plans: PlanCache::default(),
            prepares_quickly: false.into(),
            model,
        }
    }

    /// A plan for one sample and how many samples there are, where that gives the model's answer.
    /// Otherwise a plan for the inputs just as they are. It need not compute the `skipped` outputs.
    pub(super) fn choose(
        &self,
        inputs: &[Tensor],
        skipped: &[u32],
        caller: &mut Caller<'_>,
    ) -> Result<(Plan, Option<usize>)> {
        let ports = &PortUse {
            skipped_outputs: skipped.to_vec(),
            switches: self.model.switches(|position| inputs.get(position)),
            ..PortUse::default()
        };
        let first_axis = |input: &Tensor| input.shape().first().copied();
        let batch = inputs.first().and_then(first_axis).filter(|&batch| {
            batch != 1 && inputs.iter().all(|input| first_axis(input) == Some(batch))
        });

        if let Some(rows) = batch
            && let FirstAxes::Open | FirstAxes::FixedAtOne = self.first_axes
        {
            let sample = |input: &Tensor| [&[1], &input.shape()[1..]].concat();
            match self.plan(
                &inputs.iter().map(sample).collect::<Vec<_>>(),
                ports,
                caller,
            ) {
                // Only a run gives the shapes that data decides, and no rows make no run.
                Ok(plan) if rows == 0 && plan.has_lengths() => {}
                Ok(plan) => {
                    let check_batch = || self.check_batch(rows, caller);
                    if self.first_axes.batching(&plan, check_batch)? == Batching::Rows {
                        return Ok((plan, batch));
                    }
                }
                Err(error) if self.first_axes == FirstAxes::FixedAtOne => return Err(error),
                // The whole batch may work where one sample does not, or else gives the apter error.
                Err(_) => {}
            }
        }
        let shapes: Vec<_> = inputs.iter().map(Tensor::shape).collect();
        Ok((self.plan(&shapes, ports, caller)?, None))
    }

    fn check_batch(&self, rows: usize, caller: &mut Caller<'_>) -> Result<()> {
        if self.model.is_batch_checked() {
            return Ok(());
        }
        let model = self.model.clone();
        let checked = caller.wait_for(move || model.check_batch());
        checked.map_err(|error| {
            error.within(format_args!(
                "the inputs have length {rows} on their first axis, and the model takes 1"
            ))
        })
    }

    /// Replaces a plan whose outputs had no room for these shapes by one with room to spare.
    pub(super) fn make_room(
        &self,
        plan: &Plan,
        needed: &[Vec<usize>],
        caller: &mut Caller<'_>,
    ) -> Result<Plan> {
        for (capacity, shape) in lock(&self.capacities).iter_mut().zip(needed) {
            *capacity = shape
                .iter()
                .copied()
                .fold(2, usize::saturating_mul)
                .max(*capacity);
        }
        self.plans.clear();
        let inputs = plan.inputs().iter().take(self.model.info().inputs.len());
        let shapes: Vec<_> = inputs.map(|input| &input.shape).collect();
        self.plan(&shapes, &plan.0.ports, caller)
    }

    /// A plan for the shapes just as they are.
    pub(super) fn plan(
        &self,
        shapes: &[impl AsRef<[usize]>],
        ports: &PortUse,
        caller: &mut Caller<'_>,
    ) -> Result<Plan> {
        self.plans.get_or_prepare(shapes, ports, || {
            let shapes: Vec<_> = shapes.iter().map(|shape| shape.as_ref().to_vec()).collect();
            let (model, capacities) = (self.model.clone(), lock(&self.capacities).clone());
            let ports = ports.clone();
            let prepare = move || model.prepare_plan(&shapes, &capacities, &ports, Padding::None);

            let start = Instant::now();
            let plan = match self.prepares_quickly.load(Relaxed) && !self.plans.is_empty() {
                true => caller.call_here(prepare)?,
                false => caller.wait_for(prepare)?,
            };
            let is_quick = start.elapsed() < POLL_INTERVAL;
            let is_inline = plan.0.model.driver.inline;
            self.prepares_quickly.store(is_quick && is_inline, Relaxed);
            if !plan.has_lengths() {
                self.plans.estimate(&plan);
            }
            Ok(plan)
        })
    }
}
