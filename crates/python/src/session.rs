//! The blocking call.

use std::time::Instant;

use microtome::{Device, Dimension, ElementType, Location, Tensor, TensorInfo, Value};
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};

use crate::arrays::{Dense, helpers};
use crate::device_tensor::DeviceTensor;
use crate::errors::{Error, InvalidArgument, OrRaise};
use crate::ports::{self, Ports};
use crate::source::Source;
use crate::telemetry::{self, Record};
use crate::waiting::{Handle, PATIENCE, interruptibly};

/// A model on a device. Once that is lost, so is this.
#[pyclass(frozen, weakref, module = "microtome._native")]
pub struct Session {
    session: Handle<microtome::Session>,
    ports: Ports,
    /// Whether its device is in this process.
    pub is_embedded: bool,
}

#[pymethods]
impl Session {
    #[new]
    fn open(source: &Source, queue_pairs: usize, placement: &Bound<'_, PyDict>) -> PyResult<Self> {
        let (model, options) = (source.model.clone(), crate::options::parse(placement)?);
        let session = interruptibly(placement.py(), move || {
            microtome::Session::with_queue_pairs(Device::open(&options)?, &model, queue_pairs)
        })?;
        Self::new(placement.py(), session, !placement.contains("vf")?)
    }

    /// Another model on the same device.
    fn load(&self, py: Python<'_>, source: &Source) -> PyResult<Self> {
        let model = source.model.clone();
        let session = self.session.call(py, move |session| session.load(&model))?;
        Self::new(py, session, self.is_embedded)
    }

    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        ports::describe(py, &self.ports.inputs)
    }

    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        ports::describe(py, &self.ports.outputs)
    }

    #[pyo3(signature = (output_names, feed, run_options, /))]
    fn run<'py>(
        &self,
        output_names: Option<&Bound<'py, PyAny>>,
        feed: &Bound<'py, PyAny>,
        run_options: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, PyList>> {
        let py = feed.py();
        let wanted = output_names.map_or(Ok(Vec::new()), |names| self.find_outputs(names))?;
        let inputs = self.ports.select(feed, |port, value| {
            let tensor = port.take_tensor(&value)?;
            check_first_axis(&port.info, tensor.shape())?;
            Ok(tensor)
        })?;

        let outputs = compute(py, run_options.as_ref(), |keep_going| match &wanted[..] {
            [] => self.session.run_while(&inputs, keep_going),
            wanted => self.session.run_for(wanted, &inputs, keep_going),
        })?;

        let list = PyList::empty(py);
        let all = 0..if wanted.is_empty() { outputs.len() } else { 0 };
        for (index, tensor) in all.chain(wanted).zip(outputs) {
            list.append(self.ports.outputs[index].give_tensor(py, tensor)?)?;
        }
        Ok(list)
    }

    /// As `run`, with a `DeviceTensor` for any input, and for each output that `stays` on the device.
    #[pyo3(signature = (output_names, stays, feed, run_options, /))]
    fn run_values<'py>(
        this: &Bound<'py, Self>,
        output_names: &Bound<'py, PyAny>,
        stays: Vec<bool>,
        feed: &Bound<'py, PyAny>,
        run_options: Option<Py<PyAny>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (py, own) = (this.py(), this.get());
        let location = |stays| {
            if stays {
                Location::Device
            } else {
                Location::Host
            }
        };
        let wanted = own.find_outputs(output_names)?.into_iter();
        let wanted = Vec::from_iter(wanted.zip(stays.into_iter().map(location)));
        let inputs = own
            .ports
            .select(feed, |port, value| match value.cast::<DeviceTensor>() {
                Ok(resident) => Ok(Value::Device(resident.get().tensor.clone())),
                Err(_) => port.take_tensor(&value).map(Value::Host),
            })?;

        let outputs = compute(py, run_options.as_ref(), |keep_going| {
            own.session.run_values_for(&wanted, &inputs, keep_going)
        })?;

        let give = |((index, _), value): ((usize, _), _)| match (&own.ports.outputs[index], value) {
            (port, Value::Host(tensor)) => port.give_tensor(py, tensor),
            (port, Value::Device(tensor)) => DeviceTensor {
                tensor,
                dtype: port.dtype.clone_ref(py),
                session: this.clone().unbind(),
            }
            .into_bound_py_any(py),
        };
        wanted.into_iter().zip(outputs).map(give).collect()
    }

    /// A copy of an array of numbers on the device.
    fn upload(this: &Bound<'_, Self>, array: &Bound<'_, PyUntypedArray>) -> PyResult<DeviceTensor> {
        let (py, dtype) = (this.py(), array.dtype());
        let number = helpers(py)?.call_method1("onnx_number", (&dtype,))?;
        let element_type = ElementType::from_onnx(number.extract()?)
            .ok_or_else(|| InvalidArgument::new_err(format!("{dtype} cannot lie on a device")))?;
        let array = Dense::convert(array, &dtype, || "the value".to_owned())?;
        let shape = array.shape();
        let tensor = array.with_bytes(|bytes| Tensor::from_bytes(element_type, shape, bytes));
        let (tensor, session) = (tensor.or_raise()?, &this.get().session);
        Ok(DeviceTensor {
            tensor: session.call(py, move |session| session.device().upload(&tensor))?,
            dtype: dtype.unbind(),
            session: this.clone().unbind(),
        })
    }

    fn device_info<'py>(&self, py: Python<'py>) -> PyResult<Record<'py>> {
        let info = self.session.call(py, |session| session.device().info())?;
        telemetry::device_info(py, &info)
    }

    fn xstats<'py>(&self, py: Python<'py>) -> PyResult<Record<'py>> {
        let xstats = self.session.call(py, |session| session.model().xstats())?;
        telemetry::xstats(py, xstats)
    }
}

impl Session {
    fn new(py: Python<'_>, session: microtome::Session, is_embedded: bool) -> PyResult<Self> {
        let session = Handle::new(session);
        let ports = Ports::new(py, session.info(), session.vocabulary())?;
        Ok(Self {
            session,
            ports,
            is_embedded,
        })
    }

    pub fn device(&self) -> &Device {
        self.session.device()
    }

    fn find_outputs(&self, names: &Bound<'_, PyAny>) -> PyResult<Vec<usize>> {
        if names.is_instance_of::<PyString>() {
            let message = format!("the outputs are a list of names, such as [{names:?}], or None");
            return Err(PyTypeError::new_err(message));
        }
        let find = |name: PyResult<Bound<'_, PyAny>>| self.ports.find_output(name?.extract()?);
        names.try_iter()?.map(find).collect()
    }
}

/// Calls `run` without the GIL, with a function that takes it now and then to see whether to go on.
#[inline]
fn compute<T: Send>(
    py: Python<'_>,
    run_options: Option<&Py<PyAny>>,
    run: impl FnOnce(&mut dyn FnMut() -> bool) -> microtome::Result<T> + Send,
) -> PyResult<T> {
    check_terminate(py, run_options)?;

    let (mut last_look, mut reason) = (None::<Instant>, Ok(()));
    let mut keep_going = || {
        if last_look.is_none_or(|time| time.elapsed() >= PATIENCE) {
            let look = |py: Python<'_>| py.check_signals().and(check_terminate(py, run_options));
            reason = Python::try_attach(look).unwrap_or(Ok(()));
            last_look = Some(Instant::now());
        }
        reason.is_ok()
    };
    let outputs = py.detach(|| run(&mut keep_going));
    reason.and_then(|()| outputs.or_raise())
}

/// ONNX Runtime holds an input to a fixed first axis, where the library may take it for a batch.
#[inline]
fn check_first_axis(input: &TensorInfo, shape: &[usize]) -> PyResult<()> {
    match (input.shape.as_deref(), shape) {
        (Some(axes @ [Dimension::Fixed(fixed), ..]), [given, ..])
            if given != fixed && axes.len() == shape.len() =>
        {
            Err(InvalidArgument::new_err(format!(
                "input {:?} has {given} along its first axis, the model takes {fixed}",
                input.name
            )))
        }
        _ => Ok(()),
    }
}

#[inline]
fn check_terminate(py: Python<'_>, run_options: Option<&Py<PyAny>>) -> PyResult<()> {
    match run_options {
        Some(options)
            if options
                .getattr(py, pyo3::intern!(py, "terminate"))?
                .is_truthy(py)? =>
        {
            Err(Error::new_err(
                "the run was ended, because `terminate` is set in its options",
            ))
        }
        _ => Ok(()),
    }
}
