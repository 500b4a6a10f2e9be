//! The plans of the shapes that a session has met most recently.

use std::mem::take;
use std::sync::{Arc, Mutex};

use super::caller::Caller;
use crate::{ErrorKind, Model, Plan, Result, lock};

/// How many shapes stay prepared.
const CACHED_PLANS: usize = 32;

/// The most recently used is last. Preparing and dropping wait for the device, so neither is done
/// under the lock.
#[derive(Default)]
pub(super) struct Plans(Mutex<Vec<Plan>>);

impl Plans {
    pub(super) fn get(
        &self,
        model: &Arc<Model>,
        shapes: &[impl AsRef<[usize]>],
        caller: &mut Caller<'_>,
    ) -> Result<Plan> {
        if let Some(plan) = find(&mut lock(&self.0), shapes) {
            return Ok(plan);
        }

        let plan = self.prepare(model, shapes, caller)?;
        let mut plans = lock(&self.0);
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

    fn prepare(
        &self,
        model: &Arc<Model>,
        shapes: &[impl AsRef<[usize]>],
        caller: &mut Caller<'_>,
    ) -> Result<Plan> {
        let mut prepare = || {
            let shapes: Vec<_> = shapes.iter().map(|shape| shape.as_ref().to_vec()).collect();
            let model = model.clone();
            caller.wait_for(move || model.prepare(&shapes))
        };
        match prepare() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                let others = take(&mut *lock(&self.0));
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
