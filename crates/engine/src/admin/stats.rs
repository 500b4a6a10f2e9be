//! Extended statistics of the device and of each model.
//!
//! The counters underneath only ever rise. A reset notes where one stands, for this client alone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use microtome_abi::admin::{Count, Failure, Reply, SelectStats, Stats};
use microtome_os::clock::to_nanoseconds;

use super::replies::invalid;
use super::tenancy::Tenancy;
use crate::counters::Slot;
use crate::data::{ModelCounters, Totals};

const MEMORY_USED: &str = "memory_used_bytes";
const AVERAGE_LATENCY: &str = "avg_latency_ns";
const MIN_LATENCY: &str = "min_latency_ns";
const MAX_LATENCY: &str = "max_latency_ns";

type Readings = Vec<(&'static str, u64)>;

/// How much of each statistic came before its last reset.
#[derive(Default)]
struct Origins(HashMap<&'static str, u64>);

#[derive(Default)]
pub(super) struct DeviceStats {
    pub loaded: u64,
    pub unloaded: u64,
    pub started: u64,
    pub stopped: u64,
    origins: Origins,
}

pub(super) struct ModelStats {
    pub counters: Arc<ModelCounters>,
    origins: Origins,
    /// The totals when the average was last reset.
    average_origin: Totals,
}

impl ModelStats {
    pub(super) fn new(slot: Slot) -> Self {
        Self {
            counters: Arc::new(ModelCounters::new(slot)),
            origins: Origins::default(),
            average_origin: Totals::default(),
        }
    }

    fn read(&self) -> Readings {
        let (totals, origin) = (self.counters.totals(), self.average_origin);
        let ticks = totals.latency_ticks.wrapping_sub(origin.latency_ticks);
        vec![
            ("ops", totals.ops),
            ("failed_ops", totals.failed_ops),
            ("rows", totals.rows),
            ("batches", totals.batches),
            (
                AVERAGE_LATENCY,
                to_nanoseconds(ticks.checked_div(totals.ops - origin.ops).unwrap_or(0)),
            ),
            (MIN_LATENCY, to_nanoseconds(totals.min_ticks)),
            (MAX_LATENCY, to_nanoseconds(totals.max_ticks)),
        ]
    }

    fn reset(&mut self, name: &'static str, value: u64) {
        match name {
            AVERAGE_LATENCY => self.average_origin = self.counters.totals(),
            MIN_LATENCY => self.counters.reset_min(),
            MAX_LATENCY => self.counters.reset_max(),
            _ => drop(self.origins.0.insert(name, value)),
        }
    }
}

impl Tenancy {
    /// The selected statistics as they stand, before any reset is applied.
    fn select(&mut self, selection: &SelectStats) -> Result<Readings, Failure> {
        self.engine.counters.settle(Duration::MAX);
        let all = match selection.model {
            0 => {
                let usage = self.engine.counters.read();
                vec![
                    ("nb_models_loaded", self.stats.loaded),
                    ("nb_models_unloaded", self.stats.unloaded),
                    ("nb_models_started", self.stats.started),
                    ("nb_models_stopped", self.stats.stopped),
                    (MEMORY_USED, self.engine.budget.used() as u64),
                    ("compute_ns", to_nanoseconds(usage.compute_ticks)),
                    ("copy_ns", to_nanoseconds(usage.copy_ticks)),
                ]
            }
            id => self.model(id)?.stats.read(),
        };
        if selection.names.is_empty() {
            return Ok(all);
        }

        let find = |name: &String| {
            all.iter()
                .copied()
                .find(|(known, _)| known == name)
                .ok_or_else(|| {
                    let known: Vec<_> = all.iter().map(|(known, _)| *known).collect();
                    invalid(format!(
                        "there is no statistic {name:?}: there are {}",
                        known.join(", ")
                    ))
                })
        };
        selection.names.iter().map(find).collect()
    }

    pub(super) fn read_stats(&mut self, selection: &SelectStats) -> Result<Reply, Failure> {
        let readings = self.select(selection)?;
        let Origins(origins) = match selection.model {
            0 => &self.stats.origins,
            id => &self.model(id)?.stats.origins,
        };
        let since_reset = |(name, value): (&str, u64)| Count {
            name: name.to_owned(),
            value: value.saturating_sub(origins.get(name).copied().unwrap_or(0)),
        };
        Ok(Reply::Stats(Stats {
            values: readings.into_iter().map(since_reset).collect(),
        }))
    }

    pub(super) fn reset_stats(&mut self, selection: &SelectStats) -> Result<(), Failure> {
        for (name, value) in self.select(selection)? {
            match (selection.model, name) {
                // A gauge has no zero to go back to.
                (0, MEMORY_USED) => {}
                (0, _) => drop(self.stats.origins.0.insert(name, value)),
                (id, _) => self.model(id)?.stats.reset(name, value),
            }
        }
        Ok(())
    }
}
