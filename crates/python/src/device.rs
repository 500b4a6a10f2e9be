//! A device, its models and their plans.

use microtome::{Config, EventKind, RowTensor, Shapes};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyMapping, PyTuple};

use crate::graph::{Event, Graph};
use crate::list::CommandList;
use crate::memory::Memory;
use crate::metrics::{self, MetricStream};
use crate::ports::{self, Ports};
use crate::queue::QueuePair;
use crate::source::Source;
use crate::telemetry::{self, Record};
use crate::waiting::{Handle, interruptibly};

/// An inference device, configured and started, with `queue_pairs` queue pairs of `depth` ops each.
///
/// Unlike a session, it and what came from it stay with the process that opened it, and are of no
/// use once it is lost.
#[pyclass(frozen, module = "microtome")]
pub struct Device {
    device: Handle<microtome::Device>,
    /// The device's queue pairs.
    #[pyo3(get)]
    queue_pairs: Py<PyTuple>,
}

#[pymethods]
impl Device {
    #[new]
    #[pyo3(signature = (*, queue_pairs=1, depth=256, **placement))]
    fn open(
        py: Python<'_>,
        queue_pairs: usize,
        depth: usize,
        placement: Option<Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let options = crate::options::parse(&placement.unwrap_or_else(|| PyDict::new(py)))?;
        let (device, queues) = interruptibly(py, move || {
            let device = microtome::Device::open(&options)?;
            device.configure(Config::default().queue_pairs(queue_pairs))?;
            let queues = (0..queue_pairs).map(|id| device.setup_queue_pair(id, depth));
            let queues = queues.collect::<microtome::Result<Vec<_>>>()?;
            device.start()?;
            Ok((device, queues))
        })?;

        let device = Handle::new(device);
        let wrap = |queue| QueuePair::new(device.shared(), queue, depth);
        let queue_pairs = PyTuple::new(py, queues.into_iter().map(wrap))?.unbind();
        Ok(Self {
            device,
            queue_pairs,
        })
    }

    /// Loads and starts a model. It is unloaded when it and its plans have been collected.
    fn load(&self, path_or_bytes: &Bound<'_, PyAny>) -> PyResult<Model> {
        let (py, source) = (path_or_bytes.py(), Source::new(path_or_bytes)?.model);
        let model = Handle::new(self.device.call(py, move |device| {
            let model = device.load(&source)?;
            model.start()?;
            Ok(model)
        })?);
        let ports = Ports::new(py, model.info(), &microtome::Vocabulary::default())?;
        Ok(Model { model, ports })
    }

    /// Memory for commands. Host memory can also be written and read from here; device memory
    /// cannot, and counts against the quota.
    #[pyo3(signature = (shape, dtype, *, host=true))]
    fn allocate(
        &self,
        shape: Vec<usize>,
        dtype: &Bound<'_, PyAny>,
        host: bool,
    ) -> PyResult<Memory> {
        Memory::allocate(shape, dtype, |bytes| {
            self.device.call(dtype.py(), move |device| match host {
                true => device.allocate_host(bytes),
                false => device.allocate_device(bytes),
            })
        })
    }

    /// A new command list. Its commands run on one of the device's threads.
    fn create_list(&self, py: Python<'_>) -> PyResult<CommandList> {
        let list = self.device.call(py, microtome::Device::create_list)?;
        Ok(CommandList(Handle::new(list)))
    }

    /// A new event, which counts as signalled until a command is appended to signal it.
    fn create_event(&self, py: Python<'_>) -> PyResult<Event> {
        let create = |device: &microtome::Device| device.create_event(EventKind::Counter);
        Ok(Event(Handle::new(self.device.call(py, create)?)))
    }

    /// An empty graph, for a list to capture into.
    fn create_graph(&self, py: Python<'_>) -> PyResult<Graph> {
        let graph = self.device.call(py, microtome::Device::create_graph)?;
        Ok(Graph(Handle::new(graph)))
    }

    /// What the device is, and how much of its memory is in use.
    fn info<'py>(&self, py: Python<'py>) -> PyResult<Record<'py>> {
        telemetry::device_info(py, &self.device.call(py, microtome::Device::info)?)
    }

    /// Counts of the ops that have passed through the queue pairs.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Record<'py>> {
        telemetry::stats(py, self.device.call(py, microtome::Device::stats)?)
    }

    /// The device's counts of models, and the time that it has spent computing and copying.
    fn xstats<'py>(&self, py: Python<'py>) -> PyResult<Record<'py>> {
        telemetry::xstats(py, self.device.call(py, microtome::Device::xstats)?)
    }

    /// The metric groups that can be sampled here, each with what it shows.
    fn metric_groups<'py>(&self, py: Python<'py>) -> PyResult<Record<'py>> {
        self.device.call(py, metrics::groups)?.into_py_dict(py)
    }

    /// Makes exactly these metric groups the active ones, and starts to follow them.
    fn stream_metrics(&self, py: Python<'_>, groups: Vec<String>) -> PyResult<MetricStream> {
        self.device
            .call(py, move |device| MetricStream::open(device, &groups))
    }

    /// Gives the device back now, with its models. Ops that it had can still be dequeued.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.device.call(py, |device| {
            device.close();
            Ok(())
        })
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(_exception.py())
    }
}

/// A model on a device.
#[pyclass(frozen, module = "microtome")]
pub struct Model {
    pub model: Handle<microtome::Model>,
    pub ports: Ports,
}

#[pymethods]
impl Model {
    /// Its inputs, as the device takes them.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        ports::describe(py, &self.ports.inputs)
    }

    /// Its outputs, as the device gives them.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        ports::describe(py, &self.ports.outputs)
    }

    /// Prepares it for rows whose inputs have these shapes, by name. The default is the shapes in
    /// the file, with 1 for an open first axis.
    ///
    /// `capacities` has the most elements of each output whose shape data decides. Such an output is
    /// flat and filled up with zeros, and the plan has one more, with the shapes of the others.
    #[pyo3(signature = (shapes=None, *, capacities=None))]
    fn prepare(
        this: Bound<'_, Self>,
        shapes: Option<&Bound<'_, PyMapping>>,
        capacities: Option<&Bound<'_, PyMapping>>,
    ) -> PyResult<Plan> {
        let mut stated = Shapes::default();
        if let Some(shapes) = shapes {
            for (name, shape) in shapes.items()?.extract::<Vec<(String, _)>>()? {
                stated.set_shape(&name, shape);
            }
        }
        if let Some(capacities) = capacities {
            for (name, elements) in capacities.items()?.extract::<Vec<(String, _)>>()? {
                stated.set_capacity(&name, elements);
            }
        }
        let plan = this.get().model.call(this.py(), move |model| {
            stated.check_names(model.info())?;
            model.prepare_row(&stated)
        })?;
        Ok(Plan {
            plan: Handle::new(plan),
            model: this.unbind(),
        })
    }

    /// Its counts of ops, rows and batches, and their latencies within the device.
    fn xstats<'py>(&self, py: Python<'py>) -> PyResult<Record<'py>> {
        telemetry::xstats(py, self.model.call(py, microtome::Model::xstats)?)
    }
}

/// A model prepared for the shapes of one row, which is one whole run of the model.
#[pyclass(frozen, module = "microtome")]
pub struct Plan {
    pub plan: Handle<microtome::Plan>,
    pub model: Py<Model>,
}

#[pymethods]
impl Plan {
    /// The shape of each input in one row, by name.
    #[getter]
    fn input_shapes<'py>(&self, py: Python<'py>) -> PyResult<Record<'py>> {
        shapes(py, self.plan.inputs())
    }

    /// The shape of each output in one row, by name.
    #[getter]
    fn output_shapes<'py>(&self, py: Python<'py>) -> PyResult<Record<'py>> {
        shapes(py, self.plan.outputs())
    }
}

fn shapes<'py>(py: Python<'py>, tensors: &[RowTensor]) -> PyResult<Record<'py>> {
    let shapes = PyDict::new(py);
    for tensor in tensors {
        shapes.set_item(&tensor.name, PyTuple::new(py, &tensor.shape)?)?;
    }
    Ok(shapes)
}
