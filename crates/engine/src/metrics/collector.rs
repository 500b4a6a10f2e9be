//! The queries that are open on one list.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use microtome_os::clock::{self, to_nanoseconds};

use super::activation::Epoch;
use super::layers::{BatchReadings, LayerTable};
use super::query::{Collected, Invalidation, Outcome};
use super::{ABSENT, Kind, Query, Totals, os, perf};
use crate::backend::Lane;
use crate::counters::{Meter, Tally};
use crate::data::ServedPlan;
use crate::probe::Probe;

/// Each costs every batch a little, and may hold descriptors.
const MAX_OPEN: usize = 64;

#[derive(Default)]
pub(crate) struct Collector(Vec<OpenQuery>);

struct OpenQuery {
    query: Arc<Query>,
    run: u64,
    epoch: Epoch,
    began: u64,
    busy_before: u64,
    tally: Tally,
    layers: LayerTable,
    usage: Option<os::Usage>,
    counting: Option<perf::Counting>,
}

impl Collector {
    #[inline(always)]
    pub(crate) fn is_idle(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a query must see inside each launch.
    #[inline]
    pub(crate) fn is_probing(&self) -> bool {
        self.0.iter().any(|open| open.query.probe().is_some())
    }

    /// Starts `query` afresh.
    pub(crate) fn begin(&mut self, query: &Arc<Query>, meter: &Meter) {
        let run = query.restart();
        self.prune();
        let Some(epoch) = query.activation.epoch() else {
            return query.finish(run, Err(Invalidation::Inactive));
        };
        if self.0.len() == MAX_OPEN {
            return query.finish(run, Err(Invalidation::TooMany(MAX_OPEN)));
        }

        let (usage, counting) = match query.kind {
            Kind::Os => (os::Usage::read().ok(), None),
            Kind::Cpu(set) => (None, perf::Counting::start(&set.events).ok()),
            _ => (None, None),
        };
        let began = clock::now();
        self.0.push(OpenQuery {
            query: query.clone(),
            run,
            epoch,
            tally: Tally::default(),
            layers: LayerTable::default(),
            usage,
            counting,
            busy_before: meter.busy_ticks(began),
            began,
        });
    }

    /// Leaves the records in `query`.
    pub(crate) fn end(&mut self, query: &Arc<Query>, meter: &Meter) {
        let now = clock::now();
        self.prune();
        match self.0.iter().position(|it| Arc::ptr_eq(&it.query, query)) {
            Some(position) => {
                let open = self.0.remove(position);
                query.finish(open.run, open.conclude(now, meter));
            }
            None => query.finish(query.run(), Err(Invalidation::NotBegun)),
        }
    }

    /// Drops the queries that have been restarted or whose group has been deactivated, so that
    /// those left never conflict.
    pub(crate) fn prune(&mut self) {
        self.0.retain(|open| {
            let OpenQuery { query, run, .. } = open;
            let is_active = query.activation.epoch() == Some(open.epoch);
            if !is_active {
                query.finish(*run, Err(Invalidation::Inactive));
            }
            is_active && query.run() == *run
        });
    }

    /// Submits a batch, with whatever probe the open queries need.
    #[cold]
    pub(crate) fn submit(
        &mut self,
        lane: &mut dyn Lane,
        served: &ServedPlan,
        rows: usize,
        cancelled: &AtomicBool,
    ) {
        self.prune();
        let probes = || self.0.iter().filter_map(|open| open.query.probe());
        let mut counters = Vec::new();
        for probe in probes() {
            if let Probe::Counters(set) = probe {
                counters.extend(set);
            }
        }
        counters.sort_unstable();
        counters.dedup();

        let plan = &*served.plan;
        let probe = match probes().next() {
            None => return lane.submit(plan, rows, cancelled),
            Some(Probe::Counters(_)) => Probe::Counters(&counters),
            Some(probe) => probe,
        };
        let mut batch = BatchReadings::new(plan.layers(), rows);
        let submitted = clock::now();
        lane.submit_probed(plan, rows, cancelled, probe, &mut batch);

        self.0.retain_mut(|open| {
            if open.query.probe().is_none() {
                return true;
            }
            let OpenQuery { query, layers, .. } = open;
            let start_ns = to_nanoseconds(submitted.saturating_sub(open.began));
            let added = layers.add((served.model, served.id), &batch, start_ns, &query.budget);
            added
                .map_err(|error| query.finish(open.run, Err(Invalidation::OverBudget(error))))
                .is_ok()
        });
    }

    /// Takes in a launch that has ended.
    #[cold]
    pub(crate) fn count(&mut self, launch: &Tally) {
        for open in &mut self.0 {
            open.tally = open.tally.zip(*launch, u64::saturating_add);
        }
    }
}

impl OpenQuery {
    fn conclude(self, now: u64, meter: &Meter) -> Outcome {
        let totals = Totals {
            elapsed_ticks: now.saturating_sub(self.began),
            busy_ticks: meter.busy_ticks(now).saturating_sub(self.busy_before),
            tally: self.tally,
        };

        Ok(Collected::Whole(match self.query.kind {
            Kind::Queue => totals.queue(),
            Kind::Latency => totals.latency(),
            Kind::Os => {
                let both = os::Usage::read().ok().zip(self.usage);
                both.map_or(vec![ABSENT; os::METRICS.len()], |(now, then)| {
                    now.since(&then)
                })
            }
            Kind::Cpu(set) => {
                let counts = self.counting.and_then(|counting| counting.read());
                counts.unwrap_or(vec![ABSENT; set.metrics.len()])
            }
            Kind::Layers(probe) => return Ok(Collected::PerLayer(probe, self.layers)),
        }))
    }
}
