//! A VF's op counts by model, summed over all the workers that it has had.
//!
//! Tenants choose the names of their models, and every name becomes a series in somebody's
//! monitoring. So a VF keeps a limited number of names, and replaces one only after a long idle time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use microtome_abi::histogram::BUCKETS;
use microtome_abi::operator::Work;
use microtome_engine::counters::{NAMED_SLOTS, SlotReading, Tally};
use microtome_os::clock::to_nanoseconds;

/// How long a name must have gone unused before a new one may take its place.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

/// The name under which models are counted once the VF has no room for theirs.
const OTHER: &str = "(other)";
const UNNAMED: &str = "(unnamed)";

/// What a worker reports for one slot of its counters, or the difference between two reports.
#[derive(PartialEq)]
struct Counts {
    tally: Tally,
    latencies: [u64; BUCKETS],
}

impl Counts {
    fn zero() -> Self {
        Self {
            tally: Tally::default(),
            latencies: [0; BUCKETS],
        }
    }

    /// A counter may wrap round. A rise of over half its range is taken as a fall, and ignored.
    fn since(&self, earlier: &Self) -> Self {
        let rise =
            |now: u64, then: u64| now.wrapping_sub(then).cast_signed().max(0).cast_unsigned();
        Self {
            tally: self.tally.zip(earlier.tally, rise),
            latencies: std::array::from_fn(|it| rise(self.latencies[it], earlier.latencies[it])),
        }
    }
}

/// The sums for one name. Times are in floating point, so that they cannot overflow.
#[derive(Default)]
struct Totals(Work);

impl Totals {
    fn add(&mut self, Counts { tally, latencies }: &Counts) {
        let work = &mut self.0;
        work.latencies.resize(BUCKETS, 0);
        let counts = [
            (&mut work.ops, &tally.ops),
            (&mut work.failed_ops, &tally.failed_ops),
            (&mut work.rows, &tally.rows),
            (&mut work.batches, &tally.batches),
        ];
        let buckets = work.latencies.iter_mut().zip(latencies);
        for (total, &more) in counts.into_iter().chain(buckets) {
            *total = total.saturating_add(more);
        }

        let seconds = |ticks| to_nanoseconds(ticks) as f64 / 1e9;
        work.waiting_seconds += seconds(tally.waiting_ticks);
        work.copying_seconds += seconds(tally.copying_ticks);
        work.computing_seconds += seconds(tally.computing_ticks);
    }

    fn describe(&self, model: &str) -> Work {
        Work {
            model: model.to_owned(),
            ..self.0.clone()
        }
    }
}

#[derive(Default)]
pub(super) struct ModelStats {
    total: Totals,
    other: Option<Totals>,
    /// Each with the time when it was last seen in use.
    named: BTreeMap<String, (Totals, Instant)>,
    /// The file that each name stands for, of those in `named` and `slots`.
    paths: BTreeMap<String, String>,
    /// The name of each slot of the current worker, and what it last reported there.
    slots: Vec<(Option<String>, Counts)>,
}

impl ModelStats {
    /// Adds what the worker has done since its last readings. The worker is not trusted, so a count
    /// that falls and a name that changes are ignored.
    pub(super) fn update(&mut self, readings: Vec<SlotReading>, now: Instant) {
        for (position, reading) in readings.into_iter().enumerate() {
            let is_new = position == self.slots.len();
            if is_new {
                let name = (reading.name.as_deref()).map(|name| self.name_for(name, &reading.path));
                self.slots.push((name, Counts::zero()));
            }

            let (name, last) = &mut self.slots[position];
            let reported = Counts {
                tally: reading.tally,
                latencies: reading.latencies,
            };
            let change = reported.since(last);
            *last = reported;

            // A model's series start at zero when it is loaded, or a rate would miss its first ops.
            if change != Counts::zero() || (is_new && name.is_some()) {
                let name = name.clone();
                self.totals_for(name, now).add(&change);
                self.total.add(&change);
            }
        }
    }

    /// The next readings are those of a fresh worker.
    pub(super) fn forget_worker(&mut self) {
        self.slots.clear();
        self.paths.retain(|name, _| self.named.contains_key(name));
    }

    /// The model's own name or, if that stands for another file, as much of its path as tells them apart.
    fn name_for(&mut self, name: &str, path: &str) -> String {
        let stem = path.strip_suffix(".onnx").unwrap_or(path);
        let tails = stem
            .rmatch_indices('/')
            .map(|(slash, _)| &stem[slash + 1..]);
        let longer = tails.filter(|tail| tail.len() > name.len());
        let mut candidates = [name].into_iter().chain(longer).map(label);
        let is_free = |candidate: &String| self.paths.get(candidate).is_none_or(|it| it == path);
        let chosen = candidates.find(is_free).unwrap_or_else(|| label(name));
        self.paths.entry(chosen.clone()).or_insert(path.to_owned());
        chosen
    }

    fn totals_for(&mut self, name: Option<String>, now: Instant) -> &mut Totals {
        match name.filter(|name| name != OTHER && self.make_room(name, now)) {
            None => self.other.get_or_insert_default(),
            Some(name) => {
                let (totals, used) = self.named.entry(name).or_insert((Totals::default(), now));
                *used = now;
                totals
            }
        }
    }

    fn make_room(&mut self, name: &str, now: Instant) -> bool {
        if self.named.len() < NAMED_SLOTS || self.named.contains_key(name) {
            return true;
        }
        let stalest = self.named.iter().min_by_key(|(_, (_, used))| *used);
        let stale = stalest.filter(|(_, (_, used))| now - *used >= IDLE_TIMEOUT);
        let stale = stale.map(|(name, _)| name.clone());
        stale.is_some_and(|name| self.named.remove(&name).is_some())
    }

    pub(super) fn total(&self) -> Work {
        self.total.describe("")
    }

    pub(super) fn models(&self) -> Vec<Work> {
        let named = self.named.iter();
        let named = named.map(|(name, (totals, _))| totals.describe(name));
        let other = self.other.iter().map(|totals| totals.describe(OTHER));
        named.chain(other).collect()
    }
}

/// A name that is safe to show. Prometheus would treat an empty label as absent.
fn label(name: &str) -> String {
    match name {
        "" => UNNAMED.to_owned(),
        _ => name.replace(char::is_control, "\u{fffd}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A whole tenancy, which runs `ops` ops of one model.
    fn serve(stats: &mut ModelStats, name: &str, ops: u64, now: Instant) {
        stats.update(vec![reading(name, ops)], now);
        stats.forget_worker();
    }

    fn reading(name: &str, ops: u64) -> SlotReading {
        SlotReading {
            name: Some(name.to_owned()),
            path: String::new(),
            tally: Tally {
                ops,
                ..Tally::default()
            },
            latencies: [0; BUCKETS],
        }
    }

    fn ops(stats: &ModelStats, name: &str) -> Option<u64> {
        let model = stats.models().into_iter().find(|work| work.model == name);
        model.map(|work| work.ops)
    }

    #[test]
    fn a_new_name_in_every_tenancy_is_kept_only_when_one_has_gone_stale() {
        let (mut stats, start) = (ModelStats::default(), Instant::now());
        for tenancy in 0..100 {
            serve(&mut stats, &format!("m{tenancy}"), 1, start);
        }
        assert_eq!(stats.models().len(), NAMED_SLOTS + 1);
        assert_eq!(ops(&stats, OTHER), Some(100 - NAMED_SLOTS as u64));

        serve(&mut stats, "m0", 1, start + IDLE_TIMEOUT);
        serve(&mut stats, "late", 5, start + IDLE_TIMEOUT);
        assert_eq!((ops(&stats, "m0"), ops(&stats, "late")), (Some(2), Some(5)));
        assert_eq!(stats.models().len(), NAMED_SLOTS + 1);
        assert_eq!(stats.total().ops, 106);
    }

    #[test]
    fn two_files_of_one_name_are_counted_apart_in_any_tenancy() {
        let net = |folder: &str, ops| SlotReading {
            path: format!("/srv/{folder}/net.onnx"),
            ..reading("net", ops)
        };
        let mut stats = ModelStats::default();
        for tenancy in [
            vec![net("a", 1), net("b", 2)],
            vec![net("b", 20), net("old/b", 4)],
            vec![net("a", 10)],
        ] {
            stats.update(tenancy, Instant::now());
            stats.forget_worker();
        }

        let counted = ["net", "b/net", "old/b/net"].map(|name| ops(&stats, name));
        assert_eq!(counted, [Some(11), Some(22), Some(4)]);
    }

    #[test]
    fn waiting_goes_on_rising_when_the_workers_sum_wraps_round() {
        const STEP: u64 = 1 << 62;

        let mut stats = ModelStats::default();
        for steps in 1..=10 {
            let mut reported = reading("model", steps);
            reported.tally.waiting_ticks = STEP.wrapping_mul(steps);
            stats.update(vec![reported], Instant::now());
        }
        let steps = stats.total().waiting_seconds * 1e9 / to_nanoseconds(STEP) as f64;
        assert!((steps - 10.0).abs() < 1e-9, "{steps}");
    }

    #[test]
    fn a_worker_cannot_lower_a_count_or_rename_a_slot() {
        let mut stats = ModelStats::default();
        for (name, reported) in [("model", 10), ("model", 3), ("renamed", 5)] {
            stats.update(vec![reading(name, reported)], Instant::now());
        }
        assert_eq!((stats.models().len(), ops(&stats, "model")), (1, Some(12)));
    }
}
