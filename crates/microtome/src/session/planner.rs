//! Chooses the plan for a call's inputs, and keeps those of the shapes that it has met most recently.

use std::mem::take;
use std::sync::{Arc, Mutex, OnceLock};

use super::caller::Caller;
use crate::model::Padding;
use crate::{Dimension, ErrorKind, Model, Plan, Result, Tensor, TensorInfo, lock};

/// How many shapes stay prepared.
const CACHED_PLANS: usize = 32;

/// The room that outputs whose shapes data decides share at first. Only what they use takes memory.
const FIRST_CAPACITY_BYTES: usize = 16 << 20;

pub(super) struct Planner {
    model: Arc<Model>,
    /// The most recently used is last. Preparing and dropping wait for the device, so neither is done
    /// under the lock.
    plans: Mutex<Vec<Plan>>,
    /// For each output, the elements that a new plan has room for if data decides its shape.
    capacities: Mutex<Vec<usize>>,
    /// Set once the device has found no reason against a batch for first axes that are fixed at 1.
    takes_batch: OnceLock<()>,
}

impl Planner {
    pub(super) fn new(model: Arc<Model>) -> Self {
        let outputs = &model.info().outputs;
        let share =
            |output: &TensorInfo| FIRST_CAPACITY_BYTES / outputs.len() / output.element_type.size();
        Self {
            capacities: Mutex::new(outputs.iter().map(share).collect()),
            model,
            plans: Mutex::default(),
            takes_batch: OnceLock::new(),
        }
    }

    /// A plan for one sample and how many samples there are, where that gives the model's answer.
    /// Otherwise a plan for the inputs just as they are.
    pub(super) fn choose(
        &self,
        inputs: &[Tensor],
        caller: &mut Caller<'_>,
    ) -> Result<(Plan, Option<usize>)> {
        let first_axis = |input: &Tensor| input.shape().first().copied();
        let batch = inputs.first().and_then(first_axis).filter(|&batch| {
            batch != 1 && inputs.iter().all(|input| first_axis(input) == Some(batch))
        });
        let declared = || {
            self.model
                .info()
                .inputs
                .iter()
                .map(|input| input.shape.as_ref()?.first())
        };
        let fixed_at_one = declared().all(|axis| axis == Some(&Dimension::Fixed(1)));
        let open = declared().all(|axis| !matches!(axis, Some(Dimension::Fixed(_))));

        if let Some(rows) = batch
            && (fixed_at_one || open)
        {
            let sample = |input: &Tensor| [&[1], &input.shape()[1..]].concat();
            match self.plan(&inputs.iter().map(sample).collect::<Vec<_>>(), caller) {
                Ok(plan) if plan.rows_stack() => return Ok((plan, batch)),
                Ok(plan) if fixed_at_one && (rows > 0 || !plan.has_lengths()) => {
                    return self.check_batch(rows, caller).map(|()| (plan, batch));
                }
                Err(error) if fixed_at_one => return Err(error),
                // The whole batch may work where one sample does not, or else gives the apter error.
                _ => {}
            }
        }
        let shapes: Vec<_> = inputs.iter().map(Tensor::shape).collect();
        Ok((self.plan(&shapes, caller)?, None))
    }

    fn check_batch(&self, rows: usize, caller: &mut Caller<'_>) -> Result<()> {
        if self.takes_batch.get().is_none() {
            let model = self.model.clone();
            caller
                .wait_for(move || model.check_batch())
                .map_err(|error| {
                    error.within(format_args!(
                        "the inputs have length {rows} on their first axis, and the model takes 1"
                    ))
                })?;
        }
        self.takes_batch.get_or_init(|| ());
        Ok(())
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
        let cramped = take(&mut *lock(&self.plans));
        drop(cramped);
        let shapes: Vec<_> = plan.inputs().iter().map(|input| &input.shape).collect();
        self.plan(&shapes, caller)
    }

    fn plan(&self, shapes: &[impl AsRef<[usize]>], caller: &mut Caller<'_>) -> Result<Plan> {
        if let Some(plan) = find(&mut lock(&self.plans), shapes) {
            return Ok(plan);
        }

        let plan = self.prepare(shapes, caller)?;
        let mut plans = lock(&self.plans);
        // Another thread may have met the same shapes meanwhile.
        let first = find(&mut plans, shapes);
        if first.is_none() {
            plans.push(plan.clone());
        }
        let evicted = (plans.len() > CACHED_PLANS).then(|| plans.remove(0));
        drop(plans);
        drop(evicted);
        Ok(first.unwrap_or(plan))
    }

    fn prepare(&self, shapes: &[impl AsRef<[usize]>], caller: &mut Caller<'_>) -> Result<Plan> {
        let mut prepare = || {
            let shapes: Vec<_> = shapes.iter().map(|shape| shape.as_ref().to_vec()).collect();
            let (model, capacities) = (self.model.clone(), lock(&self.capacities).clone());
            caller.wait_for(move || model.prepare_plan(&shapes, &capacities, Padding::None))
        };
        match prepare() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                let others = take(&mut *lock(&self.plans));
                if others.is_empty() {
                    return Err(error);
                }
                drop(others);
                prepare()
            }
            prepared => prepared,
        }
    }
}

/// The plan for these shapes, which becomes the most recently used.
fn find(plans: &mut [Plan], shapes: &[impl AsRef<[usize]>]) -> Option<Plan> {
    let fits = |plan: &Plan| {
        let own = plan.inputs().iter().map(|row| &row.shape[..]);
        own.eq(shapes.iter().map(AsRef::as_ref))
    };
    let position = plans.iter().rposition(fits)?;
    plans[position..].rotate_left(1);
    plans.last().cloned()
}
