//! A VF's ops by model, carried from each worker to the next.
//!
//! Tenants choose the names of their models, and every name becomes a series in somebody's
//! monitoring. So a VF has only so many accounts, and each changes hands only so often.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use microtome_abi::histogram::BUCKETS;
use microtome_abi::operator::Work;
use microtome_engine::counters::{NAMED_SLOTS, SlotReading, Tally};
use microtome_os::clock::to_nanoseconds;

/// How long a name must have gone unused before a new one may take its place.
const IDLE_LIMIT: Duration = Duration::from_secs(3600);

/// The account of the models that have none of their own.
const OTHER: &str = "(other)";
const UNNAMED: &str = "(unnamed)";

/// What a worker claims of one slot, or the change in that.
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

    /// A count may have wrapped round. One that seems to have gone over half way has fallen.
    fn since(&self, earlier: &Self) -> Self {
        let rise =
            |now: u64, then: u64| now.wrapping_sub(then).cast_signed().max(0).cast_unsigned();
        Self {
            tally: self.tally.zip(earlier.tally, rise),
            latencies: std::array::from_fn(|it| rise(self.latencies[it], earlier.latencies[it])),
        }
    }
}

/// Its times are in floating point, which no sum of waits can overflow.
#[derive(Default)]
struct Account(Work);

impl Account {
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
pub(super) struct Books {
    total: Account,
    other: Option<Account>,
    /// Each with the time when it was last seen in use.
    named: BTreeMap<String, (Account, Instant)>,
    /// The name of each slot of the current worker, and what it last claimed there.
    slots: Vec<(Option<String>, Counts)>,
}

impl Books {
    /// Enters what the worker has done since its last readings. It is not trusted, so a count that
    /// falls and a name that changes are ignored.
    pub(super) fn post(&mut self, readings: Vec<SlotReading>, now: Instant) {
        for (position, reading) in readings.into_iter().enumerate() {
            let is_new = position == self.slots.len();
            if is_new {
                let name = reading.name.as_deref().map(label);
                self.slots.push((name, Counts::zero()));
            }

            let (name, last) = &mut self.slots[position];
            let claimed = Counts {
                tally: reading.tally,
                latencies: reading.latencies,
            };
            let change = claimed.since(last);
            *last = claimed;

            // A model's series start at zero when it is loaded, or a rate would miss its first ops.
            if change != Counts::zero() || (is_new && name.is_some()) {
                let name = name.clone();
                self.account(name, now).add(&change);
                self.total.add(&change);
            }
        }
    }

    /// The next readings are those of a fresh worker.
    pub(super) fn forget_worker(&mut self) {
        self.slots.clear();
    }

    fn account(&mut self, name: Option<String>, now: Instant) -> &mut Account {
        match name.filter(|name| name != OTHER && self.make_room(name, now)) {
            None => self.other.get_or_insert_default(),
            Some(name) => {
                let (account, used) = self.named.entry(name).or_insert((Account::default(), now));
                *used = now;
                account
            }
        }
    }

    fn make_room(&mut self, name: &str, now: Instant) -> bool {
        if self.named.len() < NAMED_SLOTS || self.named.contains_key(name) {
            return true;
        }
        let stalest = self.named.iter().min_by_key(|(_, (_, used))| *used);
        let stale = stalest.filter(|(_, (_, used))| now - *used >= IDLE_LIMIT);
        let stale = stale.map(|(name, _)| name.clone());
        stale.is_some_and(|name| self.named.remove(&name).is_some())
    }

    pub(super) fn total(&self) -> Work {
        self.total.describe("")
    }

    pub(super) fn models(&self) -> Vec<Work> {
        let named = self.named.iter();
        let named = named.map(|(name, (account, _))| account.describe(name));
        let other = self.other.iter().map(|account| account.describe(OTHER));
        named.chain(other).collect()
    }
}

/// A name that is safe to show. An empty label is no label to Prometheus.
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
    fn serve(books: &mut Books, name: &str, ops: u64, now: Instant) {
        books.post(vec![reading(name, ops)], now);
        books.forget_worker();
    }

    fn reading(name: &str, ops: u64) -> SlotReading {
        SlotReading {
            name: Some(name.to_owned()),
            tally: Tally {
                ops,
                ..Tally::default()
            },
            latencies: [0; BUCKETS],
        }
    }

    fn ops(books: &Books, name: &str) -> Option<u64> {
        let model = books.models().into_iter().find(|work| work.model == name);
        model.map(|work| work.ops)
    }

    #[test]
    fn a_new_name_in_every_tenancy_gets_an_account_only_when_one_has_gone_stale() {
        let (mut books, start) = (Books::default(), Instant::now());
        for tenancy in 0..100 {
            serve(&mut books, &format!("m{tenancy}"), 1, start);
        }
        assert_eq!(books.models().len(), NAMED_SLOTS + 1);
        assert_eq!(ops(&books, OTHER), Some(100 - NAMED_SLOTS as u64));

        serve(&mut books, "m0", 1, start + IDLE_LIMIT);
        serve(&mut books, "late", 5, start + IDLE_LIMIT);
        assert_eq!((ops(&books, "m0"), ops(&books, "late")), (Some(2), Some(5)));
        assert_eq!(books.models().len(), NAMED_SLOTS + 1);
        assert_eq!(books.total().ops, 106);
    }

    #[test]
    fn waiting_goes_on_rising_when_the_workers_sum_wraps_round() {
        const STEP: u64 = 1 << 62;

        let mut books = Books::default();
        for steps in 1..=10 {
            let mut claimed = reading("model", steps);
            claimed.tally.waiting_ticks = STEP.wrapping_mul(steps);
            books.post(vec![claimed], Instant::now());
        }
        let steps = books.total().waiting_seconds * 1e9 / to_nanoseconds(STEP) as f64;
        assert!((steps - 10.0).abs() < 1e-9, "{steps}");
    }

    #[test]
    fn a_worker_cannot_lower_a_count_or_rename_a_slot() {
        let mut books = Books::default();
        for (name, claimed) in [("model", 10), ("model", 3), ("renamed", 5)] {
            books.post(vec![reading(name, claimed)], Instant::now());
        }
        assert_eq!((books.models().len(), ops(&books, "model")), (1, Some(12)));
    }
}
