//! The daemon's view of its VFs, as Prometheus names and counts things.

use std::collections::BTreeMap;

use microtome_abi::histogram::{self, BUCKETS, PER_DOUBLING};
use microtome_abi::operator::{VfInfo, VfState, Work};
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

type Labels<'a> = &'a [(&'a str, &'a str)];

const STATES: [(VfState, &str); 4] = [
    (VfState::Free, "free"),
    (VfState::Assigned, "assigned"),
    (VfState::Resetting, "resetting"),
    (VfState::Failed, "failed"),
];

/// A metric's name without its prefix, and its help text.
type Descriptor = (&'static str, &'static str);

const VFS: Descriptor = ("vfs", "VFs that are enabled.");
const STATE: Descriptor = (
    "vf_state",
    "1 for the state that the VF is in, and 0 for the others.",
);
const DEATHS: Descriptor = (
    "vf_worker_deaths_total",
    "Workers lost to a crash, a kill, a GPU's fault or a missed deadline.",
);
const CLIENTS: Descriptor = ("vf_clients", "Processes that are attached.");
const TENANT: Descriptor = ("vf_tenant_info", "The id of the user who has the VF.");
const QUOTA: Descriptor = ("vf_memory_quota_bytes", "The quota of device memory.");
const USED: Descriptor = ("vf_memory_used_bytes", "How much of the quota is in use.");
const HOST_USED: Descriptor = (
    "vf_host_memory_used_bytes",
    "Register pages, and memory mapped for DMA.",
);
const BUSY: Descriptor = (
    "vf_busy_seconds_total",
    "Time at work, averaged over the VF's threads.",
);
const BORROWED: Descriptor = (
    "vf_borrowed_seconds_total",
    "Time at work on the cores or SMs of other VFs, summed over those.",
);
const OPS: Descriptor = ("ops_total", "Ops that completed, well or not.");
const FAILED: Descriptor = ("failed_ops_total", "Ops that completed with an error.");
const ROWS: Descriptor = ("rows_total", "Rows that ran.");
const BATCHES: Descriptor = ("batches_total", "Batches that the rows ran in.");
const PHASES: Descriptor = (
    "op_phase_seconds_total",
    "The ops' latency, split into parts that add up.",
);
const LATENCY: Descriptor = (
    "op_latency_seconds",
    "From an op's enqueue to its completion.",
);

pub(super) fn gather(vfs: &[VfInfo]) -> Vec<MetricFamily> {
    let mut families = Families::default();
    families.gauge(VFS, &[], vfs.len() as u64);
    for vf in vfs {
        let id = vf.id.to_string();
        families.vf_labels = vf.labels.clone();
        let name = vf.name.clone().map(|name| ("vf_name".to_owned(), name));
        families.vf_labels.extend(name);
        families.add_vf(&id, vf);
        vf.models
            .iter()
            .for_each(|work| families.add_model(&id, work));
    }
    families.all
}

#[derive(Default)]
struct Families {
    all: Vec<MetricFamily>,
    /// The name and the operator's labels of the VF that is being added.
    vf_labels: BTreeMap<String, String>,
}

impl Families {
    fn add_vf(&mut self, id: &str, info: &VfInfo) {
        let vf = ("vf", id);
        for (state, name) in STATES {
            self.gauge(
                STATE,
                &[vf, ("state", name)],
                (info.state() == state).into(),
            );
        }
        // Process ids are left out, because a tenant could make any number of series with them.
        if let Some(tenant) = info.tenants.first() {
            self.gauge(TENANT, &[vf, ("user", &tenant.user.to_string())], 1);
        }

        self.counter(DEATHS, &[vf], info.worker_deaths as f64);
        self.gauge(CLIENTS, &[vf], info.clients);
        self.gauge(QUOTA, &[vf], info.memory_bytes);
        self.gauge(USED, &[vf], info.memory_used_bytes);
        self.counter(BORROWED, &[vf], seconds(info.borrowed_ns));
        self.gauge(HOST_USED, &[vf], info.host_memory_used_bytes);
        for (phase, time) in [("copying", info.copy_ns), ("computing", info.compute_ns)] {
            self.counter(BUSY, &[vf, ("phase", phase)], seconds(time));
        }
    }

    fn add_model(&mut self, id: &str, work: &Work) {
        let [vf, model] = [("vf", id), ("model", &work.model)];
        for (descriptor, count) in [
            (OPS, work.ops),
            (FAILED, work.failed_ops),
            (ROWS, work.rows),
            (BATCHES, work.batches),
        ] {
            self.counter(descriptor, &[vf, model], count as f64);
        }

        let phases = [
            ("waiting", work.waiting_seconds),
            ("copying", work.copying_seconds),
            ("computing", work.computing_seconds),
        ];
        for (phase, time) in phases {
            self.counter(PHASES, &[vf, model, ("phase", phase)], time);
        }

        let mut latencies = histogram(&work.latencies);
        latencies.set_sample_sum(phases.iter().map(|(_, time)| time).sum());
        self.metric(LATENCY, MetricType::HISTOGRAM, &[vf, model])
            .set_histogram(latencies);
    }

    fn gauge(&mut self, descriptor: Descriptor, labels: Labels<'_>, value: u64) {
        let mut gauge = Gauge::default();
        gauge.set_value(value as f64);
        self.metric(descriptor, MetricType::GAUGE, labels)
            .set_gauge(gauge);
    }

    fn counter(&mut self, descriptor: Descriptor, labels: Labels<'_>, value: f64) {
        let mut counter = Counter::default();
        counter.set_value(value);
        self.metric(descriptor, MetricType::COUNTER, labels)
            .set_counter(counter);
    }

    fn metric(
        &mut self,
        (name, help): Descriptor,
        kind: MetricType,
        labels: Labels<'_>,
    ) -> &mut Metric {
        let name = format!("microtome_{name}");
        let family = match self.all.iter().position(|family| family.name() == name) {
            Some(position) => &mut self.all[position],
            None => {
                let family = self.all.push_mut(MetricFamily::default());
                family.set_name(name);
                family.set_help(help.to_owned());
                family.set_field_type(kind);
                family
            }
        };

        let pair = |(name, value): (&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(value.to_owned());
            pair
        };
        let vf_labels = self
            .vf_labels
            .iter()
            .map(|(name, value)| (&**name, &**value));
        let metric =
            Metric::from_label(labels.iter().copied().chain(vf_labels).map(pair).collect());
        family.mut_metric().push_mut(metric)
    }
}

/// One bucket for each doubling, since every bucket is a series.
fn histogram(latencies: &[u64]) -> Histogram {
    let (mut buckets, mut count) = (Vec::new(), 0_u64);
    for (number, &ops) in latencies.iter().enumerate() {
        count = count.saturating_add(ops);
        // The last also holds whatever is longer, so it has no bound but infinity.
        if (number + 1) % PER_DOUBLING == 0 && number + 1 < BUCKETS {
            let bucket = buckets.push_mut(Bucket::default());
            bucket.set_cumulative_count(count);
            bucket.set_upper_bound(seconds(histogram::upper_bound(number)));
        }
    }

    let mut histogram = Histogram::default();
    histogram.set_sample_count(count);
    histogram.set_bucket(buckets);
    histogram
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}
