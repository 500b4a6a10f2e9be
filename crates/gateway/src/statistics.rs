//! What is counted for each version of a model.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::failure::{Kind, Result};

/// The upper bounds of a histogram's buckets, in seconds.
pub const BUCKETS: [f64; 12] = [
    1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0,
];

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub struct Histogram {
    /// The last is for what is beyond every bound.
    pub counts: [Counter; BUCKETS.len() + 1],
    pub nanoseconds: Counter,
}

impl Histogram {
    pub fn record(&self, time: Duration) {
        self.counts[BUCKETS.partition_point(|&bound| bound < time.as_secs_f64())].add(1);
        (self.nanoseconds).add(u64::try_from(time.as_nanos()).unwrap_or(u64::MAX));
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().map(Counter::get).sum()
    }
}

/// How a request ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Success,
    Invalid,
    Overloaded,
    DeadlinePassed,
    ClientGone,
    Error,
}

impl Outcome {
    pub const ALL: [(Self, &str); 6] = [
        (Self::Success, "success"),
        (Self::Invalid, "invalid"),
        (Self::Overloaded, "overloaded"),
        (Self::DeadlinePassed, "deadline_passed"),
        (Self::ClientGone, "client_gone"),
        (Self::Error, "error"),
    ];

    pub fn of<T>(result: &Result<T>) -> Self {
        match result.as_ref().map_err(|failure| failure.kind) {
            Ok(_) => Self::Success,
            Err(Kind::Invalid | Kind::TooLarge) => Self::Invalid,
            Err(Kind::Overloaded) => Self::Overloaded,
            Err(Kind::DeadlinePassed) => Self::DeadlinePassed,
            Err(_) => Self::Error,
        }
    }
}

#[derive(Default)]
pub struct Statistics {
    /// By [`Outcome`].
    pub requests: [Counter; Outcome::ALL.len()],
    /// The times of the requests that succeeded, and of the others.
    pub succeeded: Histogram,
    pub failed: Histogram,
    /// For each call, the time before it went to the device, and the time there.
    pub waited: Histogram,
    pub ran: Histogram,
    /// The samples and texts that have been answered.
    pub inferences: Counter,
    /// The device's count, as of the last `Model::count_batches`.
    pub batches: Counter,
    pub loads: Counter,
    pub evictions: Counter,
    /// Since the Unix epoch.
    pub last_use_microseconds: AtomicU64,
}
