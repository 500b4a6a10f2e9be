//! Where a device's time goes: groups of metrics, which are activated and then queried or streamed.
//!
//! Some groups cannot be collected together. [`Metrics::plan`] packs them into the fewest passes,
//! and the work is then run once for each.
//!
//! ```
//! # fn main() -> microtome::Result<()> {
//! # use microtome::{Command, Config, Device, DeviceOptions, ModelSource};
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
//! # let device = Device::open(&DeviceOptions::embedded())?;
//! # device.configure(Config::default())?;
//! # device.start()?;
//! # let model = device.load(&ModelSource::from_file("examples/digits/digits.onnx")?)?;
//! # model.start()?;
//! # let page = || device.allocate_host(4096);
//! # let launch = Command::launch(&model.prepare_one_row()?, 1, &[page()?], &[page()?, page()?])?;
//! let (metrics, list) = (device.metrics()?, device.create_list()?);
//! metrics.activate(&["layers"])?;
//! let query = metrics.query("layers")?;
//!
//! for command in [Command::begin_query(&query), launch, Command::end_query(&query)] {
//!     list.append(&command, &[], None)?;
//! }
//! list.synchronize(None)?;
//!
//! for record in query.read()?.expect("the query has ended") {
//!     println!("{:?}: {:?}", record.layer, record.values);
//! }
//! # Ok(())
//! # }
//! ```

mod group;
mod query;
mod stream;

use std::fmt;
use std::sync::Arc;

use microtome_abi::admin::{self, Reply};
use microtome_abi::metrics::{self as wire, Command, Names, Request, Response};

pub use self::group::{Group, Layer, Metric, Record, Unit};
pub use self::query::Query;
pub use self::stream::Stream;
use crate::driver::{Driver, unexpected_reply};
use crate::{Error, Result};

/// The metric groups of a device, from [`Device::metrics`](crate::Device::metrics).
pub struct Metrics {
    driver: Arc<Driver>,
    groups: Vec<Group>,
    /// The same groups, with what each occupies and disturbs.
    declared: Vec<wire::Group>,
}

impl Metrics {
    pub(crate) fn new(driver: &Arc<Driver>) -> Result<Self> {
        let declared = ask(driver, Command::List(()))?.groups;
        Ok(Self {
            driver: driver.clone(),
            groups: declared.iter().cloned().map(Group::new).collect(),
            declared,
        })
    }

    /// Every group, always in the same order. One that cannot be collected here says why.
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// Packs the named groups into passes, each of which can be activated. For up to 16 groups
    /// there is no plan with fewer passes. A name that is given twice counts once.
    pub fn plan(&self, groups: &[&str]) -> Result<Vec<Vec<&Group>>> {
        let chosen =
            microtome_metrics::select(&self.declared, groups).map_err(Error::from_device)?;
        Ok(self.split(&chosen, microtome_metrics::plan))
    }

    /// Splits the available groups into domains. The groups of a domain all conflict with each
    /// other. Groups of different domains may conflict too, which only [`Self::plan`] tells.
    pub fn domains(&self) -> Vec<Vec<&Group>> {
        let available = (0..self.groups.len()).filter(|&it| self.groups[it].unavailable.is_none());
        self.split(&Vec::from_iter(available), microtome_metrics::domains)
    }

    /// The sets into which `rule` splits the groups at the positions `chosen`.
    fn split(
        &self,
        chosen: &[usize],
        rule: fn(&[&wire::Group]) -> Vec<Vec<usize>>,
    ) -> Vec<Vec<&Group>> {
        let declared = Vec::from_iter(chosen.iter().map(|&group| &self.declared[group]));
        let resolve = |set: Vec<usize>| set.iter().map(|&it| &self.groups[chosen[it]]).collect();
        rule(&declared).into_iter().map(resolve).collect()
    }

    /// Makes exactly these groups the active ones. That costs nothing until a query begins.
    ///
    /// If they conflict, nothing changes, and the error names the resource and its holder.
    pub fn activate(&self, groups: &[&str]) -> Result<()> {
        let groups = groups.iter().copied().map(str::to_owned).collect();
        ask(&self.driver, Command::Activate(Names { groups })).map(drop)
    }

    /// A query of one group, which must be active from the query's beginning to its end.
    pub fn query(&self, group: &str) -> Result<Query> {
        Query::new(&self.driver, group)
    }

    /// A stream of an active group that [`streams`](Group::streams).
    pub fn stream(&self, group: &str) -> Result<Stream> {
        Stream::new(&self.driver, group)
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_tuple("Metrics")
            .field(&self.groups)
            .finish()
    }
}

fn ask(driver: &Driver, command: Command) -> Result<Response> {
    let command = Some(command);
    match driver.command(admin::Command::Metrics(Request { command }))? {
        Reply::Metrics(response) => Ok(response),
        _ => Err(unexpected_reply()),
    }
}
