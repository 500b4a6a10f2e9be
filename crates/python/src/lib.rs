//! `microtome._native`, the half of the Python package that is written in Rust.
//!
//! It owns the copying of NumPy arrays and the releasing of the GIL, and is internal. It holds no
//! rule about models or devices: it reaches them through the public library. What imitates ONNX
//! Runtime, and what attaches a session again, is Python, in `python/microtome`.

mod arrays;
mod description;
mod device;
mod device_tensor;
mod errors;
mod graph;
mod list;
mod memory;
mod metrics;
mod options;
mod ports;
mod queue;
mod session;
mod source;
mod telemetry;
mod waiting;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        device::{Device, Model, Plan},
        device_tensor::DeviceTensor,
        graph::{Event, Executable, Graph},
        list::CommandList,
        memory::Memory,
        metrics::MetricStream,
        options::locate,
        queue::{Completion, QueuePair},
        session::Session,
        source::Source,
        telemetry::list_vfs,
    };

    #[pymodule_init]
    fn initialize(module: &Bound<'_, PyModule>) -> PyResult<()> {
        // Linking that crate makes this library a plugin of ONNX Runtime too.
        module.add(
            "PROVIDER_NAME",
            microtome_ort::PROVIDER_NAME.to_string_lossy(),
        )?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
