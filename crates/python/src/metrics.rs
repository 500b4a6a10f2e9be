//! Metric groups, sampled over time.

use std::sync::Mutex;

use microtome::metrics::{Group, Stream};
use microtome_os::thread::lock;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::telemetry::Record;
use crate::waiting::Handle;

/// Follows some metric groups over every queue of a device. Sampling it does not disturb them.
#[pyclass(frozen, module = "microtome")]
pub struct MetricStream(Handle<Vec<(Group, Mutex<Stream>)>>);

#[pymethods]
impl MetricStream {
    /// What has happened since the last sample, by group and metric. A metric that was not
    /// collected is absent.
    fn sample<'py>(&self, py: Python<'py>) -> PyResult<Record<'py>> {
        let records = self.0.call(py, |streams| {
            let sample = |(_, stream): &(_, Mutex<Stream>)| lock(stream).sample();
            streams
                .iter()
                .map(sample)
                .collect::<microtome::Result<Vec<_>>>()
        })?;

        let groups = PyDict::new(py);
        for ((group, _), record) in self.0.iter().zip(records) {
            let values = group.metrics.iter().zip(record.values);
            let values = values.filter_map(|(metric, value)| Some((&metric.name, value?)));
            groups.set_item(&group.name, values.into_py_dict(py)?)?;
        }
        Ok(groups)
    }
}

impl MetricStream {
    /// Makes these groups the active ones, and opens a stream of each.
    pub fn open(device: &microtome::Device, names: &[String]) -> microtome::Result<Self> {
        let metrics = device.metrics()?;
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        metrics.activate(&names)?;

        let groups = metrics.groups().iter();
        let chosen = groups.filter(|group| names.contains(&&group.name[..]));
        let open = |group: &Group| Ok((group.clone(), Mutex::new(metrics.stream(&group.name)?)));
        Ok(Self(Handle::new(
            chosen.map(open).collect::<microtome::Result<_>>()?,
        )))
    }
}

/// The name and description of each group that can be sampled on this device.
pub fn groups(device: &microtome::Device) -> microtome::Result<Vec<(String, String)>> {
    let metrics = device.metrics()?;
    let groups = metrics.groups().iter();
    let usable = groups.filter(|group| group.streams && group.unavailable.is_none());
    Ok(usable
        .map(|group| (group.name.clone(), group.description.clone()))
        .collect())
}
