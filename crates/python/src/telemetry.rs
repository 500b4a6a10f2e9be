//! The library's records as dictionaries, whose types are in `microtome._records`.

use std::path::PathBuf;

use microtome::operator::{PhysicalFunction, Tenant, VfInfo};
use microtome::{DeviceInfo, Stats, Xstat};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::waiting::interruptibly;

pub type Record<'py> = Bound<'py, PyDict>;

/// A dictionary of some fields of a struct, each under its own name.
macro_rules! record {
    ($py:expr, $from:expr => $($field:ident),+) => {{
        let record = PyDict::new($py);
        $(record.set_item(stringify!($field), &$from.$field)?;)+
        record
    }};
}

pub fn device_info<'py>(py: Python<'py>, info: &DeviceInfo) -> PyResult<Record<'py>> {
    Ok(record!(py, info => backend, threads, numa_node, memory_bytes, memory_used_bytes))
}

pub fn stats(py: Python<'_>, stats: Stats) -> PyResult<Record<'_>> {
    Ok(record!(py, stats => enqueued, dequeued, enqueue_errors, dequeue_errors))
}

pub fn xstats(py: Python<'_>, xstats: Vec<Xstat>) -> PyResult<Record<'_>> {
    let pairs = xstats.into_iter().map(|xstat| (xstat.name, xstat.value));
    pairs.into_py_dict(py)
}

fn vf_info<'py>(py: Python<'py>, vf: &VfInfo) -> PyResult<Record<'py>> {
    let record = record!(py, vf =>
        id, name, device, elastic, priority, address, cores, numa_node, sms, memory_bytes,
        memory_used_bytes, host_memory_used_bytes, active_ns, compute_ns, copy_ns, sampled_ns,
        borrowed_ns, worker_pid, clients, max_clients
    );
    record.set_item("state", vf.state.to_string())?;
    let tenant = |tenant: &Tenant| PyResult::Ok(record!(py, tenant => pid, user, command));
    let tenants = vf.tenants.iter().map(tenant);
    record.set_item("tenants", tenants.collect::<PyResult<Vec<_>>>()?)?;
    Ok(record)
}

/// The VFs of a running `microtome serve`, and how much of each is used. Only its user and root may ask.
#[pyfunction]
#[pyo3(signature = (run_directory=None))]
pub fn list_vfs(py: Python<'_>, run_directory: Option<PathBuf>) -> PyResult<Vec<Record<'_>>> {
    let vfs = interruptibly(py, || match run_directory {
        Some(folder) => PhysicalFunction::connect_in(folder)?.vfs(),
        None => PhysicalFunction::connect()?.vfs(),
    })?;
    vfs.iter().map(|vf| vf_info(py, vf)).collect()
}
