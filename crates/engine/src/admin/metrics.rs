//! Commands that list, activate and read metric groups.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use microtome_abi::admin::{Failure, FailureKind, Reply};
use microtome_abi::metrics::{Command, Page, ReadQuery, Record, Request, Response};
use microtome_abi::to_usize;
use microtome_os::clock;

use super::replies::{failure, invalid, wrong_state};
use super::tenancy::Tenancy;
use crate::Engine;
use crate::metrics::{Activation, Catalogue, Kind, Query, QueryTable, RunningTotals, Totals};

/// One client's groups and queries.
pub(super) struct Metrics {
    catalogue: Catalogue,
    /// One for each group.
    activations: Vec<Arc<Activation>>,
    queries: QueryTable,
    last_id: u32,
    began: u64,
    running: RunningTotals,
}

impl Tenancy {
    pub(super) fn measure(&mut self, request: Request) -> Result<Reply, Failure> {
        let unknown = "this device does not know the metric command";
        let command = request
            .command
            .ok_or_else(|| Failure::new(FailureKind::Unsupported, unknown))?;

        let engine = &*self.engine;
        let metrics = self.metrics.get_or_insert_with(|| Metrics::new(engine));
        let count = metrics.queries.0.len();
        let response = metrics.execute(command, engine)?;

        match metrics.queries.0.len().cmp(&count) {
            Ordering::Greater => drop(self.offer()),
            Ordering::Less => self.withdraw(),
            Ordering::Equal => {}
        }
        Ok(Reply::Metrics(response))
    }

    pub(super) fn query_table(&self) -> QueryTable {
        let table = self.metrics.as_ref().map(|it| it.queries.clone());
        table.unwrap_or_default()
    }
}

impl Metrics {
    fn new(engine: &Engine) -> Self {
        // The first conversion takes milliseconds, which must not fall inside a query.
        clock::to_nanoseconds(0);

        let catalogue = Catalogue::discover(engine);
        Self {
            activations: catalogue.groups.iter().map(|_| Arc::default()).collect(),
            catalogue,
            queries: QueryTable::default(),
            last_id: 0,
            began: clock::now(),
            running: RunningTotals::default(),
        }
    }

    fn execute(&mut self, command: Command, engine: &Engine) -> Result<Response, Failure> {
        let mut response = Response::default();
        match command {
            Command::List(()) => response.groups = self.catalogue.groups.clone(),
            Command::Activate(names) => self.activate(&names.groups)?,
            Command::CreateQuery(group) => response.query = self.create_query(&group, engine)?,
            Command::ResetQuery(id) => drop(self.query(id)?.restart()),
            Command::DeleteQuery(id) => {
                self.query(id)?.restart();
                Arc::make_mut(&mut self.queries.0).remove(&id);
            }
            Command::ReadQuery(ReadQuery { query, first }) => {
                response.page = self.query(query)?.read(to_usize(first))?;
            }
            Command::Sample(group) => response.page = Some(self.sample(&group, engine)?),
        }
        Ok(response)
    }

    fn query(&self, id: u32) -> Result<&Arc<Query>, Failure> {
        let query = self.queries.0.get(&id);
        query.ok_or_else(|| invalid(format!("there is no query with id {id}")))
    }

    fn activate(&self, names: &[String]) -> Result<(), Failure> {
        let groups = &self.catalogue.groups;
        let chosen = microtome_metrics::select(groups, names)?;
        microtome_metrics::check(&Vec::from_iter(chosen.iter().map(|&it| &groups[it])))
            .map_err(|conflict| invalid(format!("the groups need separate passes: {conflict}")))?;

        // Off before on, so that no queue ever finds rivals active together.
        for active in [false, true] {
            let switched = (0..groups.len()).filter(|group| chosen.contains(group) == active);
            switched.for_each(|group| self.activations[group].set(active));
        }
        Ok(())
    }

    fn create_query(&mut self, name: &str, engine: &Engine) -> Result<u32, Failure> {
        let group = microtome_metrics::find(&self.catalogue.groups, name)?;
        let (kind, activation) = (self.catalogue.kinds[group], &self.activations[group]);
        let query = Query::new(name, kind, activation.clone(), &engine.budget).map_err(failure)?;

        let spent = "every query id has been used: reset the device";
        self.last_id = (self.last_id.checked_add(1))
            .ok_or_else(|| Failure::new(FailureKind::OutOfMemory, spent))?;
        Arc::make_mut(&mut self.queries.0).insert(self.last_id, Arc::new(query));
        Ok(self.last_id)
    }

    fn sample(&mut self, name: &str, engine: &Engine) -> Result<Page, Failure> {
        let group = microtome_metrics::find(&self.catalogue.groups, name)?;
        let values: fn(&RunningTotals) -> &[f64] = match self.catalogue.kinds[group] {
            Kind::Queue => |running| &running.queue,
            Kind::Latency => |running| &running.latency,
            _ => {
                return Err(invalid(format!(
                    "the group {name:?} does not stream: use a query"
                )));
            }
        };
        if self.activations[group].epoch().is_none() {
            return Err(wrong_state(format!(
                "the group {name:?} is not active: activate it first"
            )));
        }

        engine.counters.settle(Duration::MAX);
        let usage = engine.counters.read();
        let totals = Totals {
            elapsed_ticks: clock::now().saturating_sub(self.began),
            busy_ticks: usage.compute_ticks.saturating_add(usage.copy_ticks),
            tally: engine.counters.total(engine.settings().is_embedded()),
        };
        self.running.advance(totals);
        let record = Record {
            values: values(&self.running).to_vec(),
            layer: None,
        };
        Ok(Page {
            records: vec![record],
            total: 1,
            run: 0,
        })
    }
}
