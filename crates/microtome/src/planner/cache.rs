//! The plans of the shapes that were met most recently.

use std::mem::take;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use crate::plan::PortUse;
use crate::{ErrorKind, Plan, Result, lock};

/// How many shapes stay prepared.
const CACHED_PLANS: usize = 32;

/// The most recently used is last. Preparing and dropping wait for the device, so neither is done
/// under the lock.
#[derive(Debug, Default)]
pub(crate) struct PlanCache(Mutex<Vec<Plan>>);

impl PlanCache {
    /// The plan for these shapes and this use of the ports. If the device has no room for a new one, the others make way.
    pub(crate) fn get_or_prepare(
        &self,
        shapes: &[impl AsRef<[usize]>],
        ports: &PortUse,
        mut prepare: impl FnMut() -> Result<Plan>,
    ) -> Result<Plan> {
        if let Some(plan) = find(&mut lock(&self.0), shapes, ports) {
            return Ok(plan);
        }

        // The device then hears of both in one visit.
        self.shrink_to(CACHED_PLANS - 1);
        let plan = match prepare() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && self.clear() => prepare(),
            prepared => prepared,
        }?;
        let mut plans = lock(&self.0);
        // Another thread may have met the same shapes meanwhile.
        let first = find(&mut plans, shapes, ports);
        if first.is_none() {
            plans.push(plan.clone());
        }
        drop(plans);
        self.shrink_to(CACHED_PLANS);
        Ok(first.unwrap_or(plan))
    }

    fn shrink_to(&self, count: usize) {
        let mut plans = lock(&self.0);
        let evicted = (plans.len() > count).then(|| plans.remove(0));
        drop(plans);
        drop(evicted);
    }

    /// Gives a new plan a guess at its time, so that a short text needs no thread of its own.
    pub(crate) fn estimate(&self, new: &Plan) {
        let ticks = lock(&self.0).iter().map(|it| new.ticks_going_by(it)).min();
        (new.0.row_ticks).store(ticks.unwrap_or(u64::MAX), Relaxed);
    }

    pub(crate) fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }

    /// Drops every plan, and returns whether there was one.
    pub(crate) fn clear(&self) -> bool {
        let plans = take(&mut *lock(&self.0));
        !plans.is_empty()
    }
}

/// The plan for these shapes, which becomes the most recently used.
fn find(plans: &mut [Plan], shapes: &[impl AsRef<[usize]>], ports: &PortUse) -> Option<Plan> {
    let fits = |plan: &Plan| {
        let own = plan
            .inputs()
            .iter()
            .take(shapes.len())
            .map(|row| &row.shape[..]);
        own.eq(shapes.iter().map(AsRef::as_ref)) && plan.0.ports == *ports
    };
    let position = plans.iter().rposition(fits)?;
    plans[position..].rotate_left(1);
    plans.last().cloned()
}
