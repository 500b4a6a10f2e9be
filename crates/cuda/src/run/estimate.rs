//! Worst-case times, by which work that might miss the card's deadline is refused. It is pure.

use std::time::Duration;

use microtome_compiler::Error;

use crate::card::DEADLINE;
use crate::schedule::Launch;

/// What might take longer is refused. Missing the deadline would fail every tenant of the card.
pub(super) const MAX_RUN_TIME: Duration = Duration::from_secs(DEADLINE.as_secs() / 3);

const LIBRARY_RATE_PER_SM: f64 = 5e10;
/// One trip to memory for each operation.
const RATE_PER_THREAD: f64 = 5e6;
const THREADS_PER_SM: usize = 1024;
const SHARED_BYTES_PER_SM: usize = 192 << 10;

/// `rows` rows of a launch, by a library or by our kernel.
pub(super) fn longest_time(launch: &Launch, by_library: bool, rows: usize, sms: usize) -> Duration {
    if by_library {
        return time(launch.work as f64 * rows as f64 / (sms as f64 * LIBRARY_RATE_PER_SM));
    }

    // A block holds its place on an SM until its busiest thread is done, however idle the others are.
    let call = &launch.call;
    let blocks_per_sm = (THREADS_PER_SM / call.threads as usize)
        .min(SHARED_BYTES_PER_SM / (call.shared_bytes as usize).max(1));
    let waves = (call.blocks as usize * rows).div_ceil(sms * blocks_per_sm);
    time(waves as f64 * launch.turns as f64 / RATE_PER_THREAD)
}

/// The same by our kernel, if its work were spread evenly. It tells small layers from large ones.
pub(super) fn even_time(launch: &Launch, rows: usize, sms: usize) -> Duration {
    let threads = launch.call.blocks as usize * launch.call.threads as usize * rows;
    let rate = threads.clamp(1, sms * THREADS_PER_SM) as f64 * RATE_PER_THREAD;
    time(launch.work as f64 * rows as f64 / rate)
}

/// Moving `bytes`: across the bus, and not aligned.
pub(super) fn longest_copy(bytes: usize) -> Duration {
    Duration::from_micros(2) + Duration::from_nanos(bytes as u64)
}

fn time(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

/// The time of a batch so far, launch by launch.
#[derive(Default)]
pub(super) struct Estimate<'a> {
    pub total: Duration,
    slowest: (Duration, &'a str),
}

impl<'a> Estimate<'a> {
    /// Of `rows` rows before any has run, with a library wherever there may be one.
    pub(super) fn untimed(launches: &'a [Launch], rows: usize, sms: usize) -> Self {
        let mut estimate = Self::default();
        for launch in launches {
            let by_library = launch.library.is_some();
            estimate.add(launch, longest_time(launch, by_library, rows, sms));
        }
        estimate
    }

    pub(super) fn add(&mut self, launch: &'a Launch, time: Duration) {
        self.total = self.total.saturating_add(time);
        self.slowest = self.slowest.max((time, &launch.label));
    }

    pub(super) fn is_in_time(&self) -> bool {
        self.total <= MAX_RUN_TIME
    }

    pub(super) fn require_in_time(&self) -> Result<(), Error> {
        if self.is_in_time() {
            return Ok(());
        }
        Err(Error::unsupported(format!(
            "one run might take {:.0?}, most of all in a {}, and the GPU back end allows \
             {MAX_RUN_TIME:?}: use smaller inputs or more SMs",
            self.total, self.slowest.1
        )))
    }
}

#[cfg(test)]
mod tests {
    use microtome_compiler::builder::ModelBuilder;
    use microtome_compiler::{Budget, ImportOptions, Model};
    use microtome_convert::ElementType::F32;

    use super::*;
    use crate::{Precision, lower};

    #[test]
    fn rows_that_do_not_fit_on_the_sms_together_take_turns() {
        let file = (ModelBuilder::new(17).input("x", F32, &[-1, -1]))
            .input("y", F32, &[-1, -1])
            .node("Cast", &["x"], &["left"], &[("to", 11_i64.into())])
            .node("Cast", &["y"], &["right"], &[("to", 11_i64.into())])
            .node("MatMul", &["left", "right"], &["z"], &[])
            .output("z", microtome_convert::ElementType::F64)
            .build();
        let model = Model::import(&file, ImportOptions::default(), &Budget::new(1 << 20)).unwrap();
        let graph = model.bind(&[vec![1, 1 << 23], vec![1 << 23, 1]]).unwrap();
        let launches = lower(&graph, Precision::F32).unwrap().launches;
        let product = &launches[launches.len() - 1..];

        // An SM holds 32 blocks at most.
        assert!(Estimate::untimed(product, 8 * 32, 8).is_in_time());
        assert!(!Estimate::untimed(product, 1024, 8).is_in_time());
        assert!(Estimate::untimed(product, 1024, 32).is_in_time());
    }
}
