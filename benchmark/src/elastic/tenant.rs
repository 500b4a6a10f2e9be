//! Tenants that send ops at a pace, each on a thread of its own.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use microtome::{DeviceOptions, ElementType};

use crate::bursts::{Bursts, Load};
use crate::machine;
use crate::values::random_floats;

pub struct Tenant(Bursts);

/// How long a tenant pauses after an answer, given the part of the run that has passed.
pub type Pace<'a> = &'a (dyn Fn(f64) -> Duration + Sync);

pub const BUSY: Pace = &|_| Duration::ZERO;

/// What one tenant saw.
pub struct Record {
    /// In order of length.
    latencies: Vec<Duration>,
    /// Answers in a second.
    pub rate: f64,
}

impl Record {
    pub fn latency(&self, percentile: usize) -> Duration {
        self.latencies[(self.latencies.len() - 1) * percentile / 100]
    }
}

impl Tenant {
    pub fn attach(vf: &DeviceOptions, model: &Path, load: Load) -> Result<Self> {
        let mut bursts = Bursts::open(vf, model, load)?;
        let input = bursts.plan().inputs()[0].clone();
        if input.element_type == ElementType::F32 {
            let rows = load.ops_per_burst * load.rows_per_op;
            bursts.write(&random_floats(rows * input.shape.iter().product::<usize>()))?;
        }
        bursts.exchange_and_wait()?;
        Ok(Self(bursts))
    }

    fn run(&mut self, pace: Pace, duration: Duration) -> Result<Record> {
        let (mut latencies, start) = (Vec::new(), Instant::now());
        while latencies.is_empty() || start.elapsed() < duration {
            let sent = Instant::now();
            self.0.exchange_and_wait()?;
            let answered = Instant::now();
            latencies.push(answered - sent);

            // In short steps, since the pace may change meanwhile.
            let pause = || pace(start.elapsed().div_duration_f64(duration));
            while let Some(left) = pause().checked_sub(answered.elapsed())
                && start.elapsed() < duration
            {
                thread::sleep(left.min(Duration::from_millis(5)));
            }
        }
        let rate = latencies.len() as f64 / start.elapsed().as_secs_f64();
        latencies.sort();
        Ok(Record { latencies, rate })
    }
}

/// Runs the tenants side by side on `cores`.
pub fn run<'a>(
    tenants: impl IntoIterator<Item = (&'a mut Tenant, Pace<'a>)>,
    cores: &[usize],
    duration: Duration,
) -> Result<Vec<Record>> {
    thread::scope(|scope| {
        let start = |(tenant, pace): (&'a mut Tenant, Pace<'a>)| {
            scope.spawn(move || machine::confine(cores).and_then(|()| tenant.run(pace, duration)))
        };
        let threads = Vec::from_iter(tenants.into_iter().map(start));
        threads.into_iter().map(join).collect()
    })
}

pub fn join<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().expect("a tenant panicked")
}
