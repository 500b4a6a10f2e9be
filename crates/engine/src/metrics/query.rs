//! A query: the place where a list leaves what it collected, for the admin thread to read.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use microtome_abi::admin::{Failure, FailureKind, MAX_MESSAGE_BYTES};
use microtome_abi::metrics::{Page, Record};
use microtome_abi::ring::{Completion, Status};
use microtome_compiler::{Budget, Charge, OverBudget};
use prost::Message;

use super::layers::LayerTable;
use super::{Activation, Kind};
use crate::lock;
use crate::probe::Probe;

/// A generous bound on a query, its entry in a table, and its state while open, without layers.
const QUERY_BYTES: usize = 1024;

pub(crate) struct Query {
    group: String,
    pub(super) kind: Kind,
    pub(super) activation: Arc<Activation>,
    pub(super) budget: Budget,
    /// How often it has been restarted. It changes only under the lock of `outcome`.
    run: AtomicU64,
    outcome: Mutex<Option<Outcome>>,
    _charge: Charge,
}

/// The queries that commands may name, by id.
#[derive(Clone, Default)]
pub(crate) struct QueryTable(pub Arc<BTreeMap<u32, Arc<Query>>>);

impl QueryTable {
    pub(crate) fn find(&self, id: u32) -> Result<Arc<Query>, Completion> {
        let query = self.0.get(&id).cloned();
        query.ok_or(Completion::new(Status::UNKNOWN_QUERY, id.into()))
    }
}

pub(super) type Outcome = Result<Collected, Invalidation>;

pub(super) enum Collected {
    Whole(Vec<f64>),
    PerLayer(Probe<'static>, LayerTable),
}

/// Why a query has no records.
pub(super) enum Invalidation {
    Inactive,
    NotBegun,
    TooMany(usize),
    OverBudget(OverBudget),
}

impl Query {
    pub(crate) fn new(
        group: &str,
        kind: Kind,
        activation: Arc<Activation>,
        budget: &Budget,
    ) -> Result<Self, OverBudget> {
        Ok(Self {
            group: group.to_owned(),
            kind,
            activation,
            budget: budget.clone(),
            run: AtomicU64::new(0),
            outcome: Mutex::default(),
            _charge: budget.charge(QUERY_BYTES, "a query")?,
        })
    }

    /// Forgets the records, and any that a list is still collecting. Returns the new run's number.
    pub(crate) fn restart(&self) -> u64 {
        let mut outcome = lock(&self.outcome);
        *outcome = None;
        self.run.fetch_add(1, Relaxed) + 1
    }

    /// What it needs of the back end, if its group is one of layers.
    pub(crate) fn probe(&self) -> Option<Probe<'static>> {
        match self.kind {
            Kind::Layers(probe) => Some(probe),
            _ => None,
        }
    }

    pub(super) fn run(&self) -> u64 {
        self.run.load(Relaxed)
    }

    /// Keeps the first outcome of the current run.
    pub(super) fn finish(&self, run: u64, result: Outcome) {
        let mut outcome = lock(&self.outcome);
        if run == self.run() {
            outcome.get_or_insert(result);
        }
    }

    /// The records from `first` on that fit in a message, or `None` if the query has not ended.
    pub(crate) fn read(&self, first: usize) -> Result<Option<Page>, Failure> {
        let outcome = lock(&self.outcome);
        let (records, total) = match &*outcome {
            None => return Ok(None),
            Some(Err(spoiled)) => return Err(self.explain(spoiled)),
            Some(Ok(Collected::Whole(values))) => {
                let record = Record {
                    values: values.clone(),
                    layer: None,
                };
                ([record].into_iter().skip(first).collect(), 1)
            }
            Some(Ok(Collected::PerLayer(probe, table))) => {
                let mut bytes = 0;
                let fits = |record: &Record| {
                    bytes += record.encoded_len();
                    bytes <= MAX_MESSAGE_BYTES / 2
                };
                let records = table.records(*probe, first).take_while(fits);
                (records.collect(), table.len() as u64)
            }
        };
        Ok(Some(Page {
            records,
            total,
            run: self.run(),
        }))
    }

    fn explain(&self, spoiled: &Invalidation) -> Failure {
        let group = &self.group;
        let (kind, cause) = match spoiled {
            Invalidation::Inactive => (
                FailureKind::WrongState,
                "its group was not active from its beginning to its end".to_owned(),
            ),
            Invalidation::NotBegun => (
                FailureKind::WrongState,
                "it was ended on a list where it had not begun".to_owned(),
            ),
            Invalidation::TooMany(most) => (
                FailureKind::OutOfMemory,
                format!("{most} queries were open on its list, which is the most"),
            ),
            Invalidation::OverBudget(error) => (FailureKind::OutOfMemory, error.to_string()),
        };
        Failure::new(
            kind,
            format!("the query of {group:?} has no records: {cause}"),
        )
    }
}
