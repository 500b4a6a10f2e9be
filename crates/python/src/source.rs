//! A model's file, from a path or from bytes.

use std::path::PathBuf;
use std::sync::Arc;

use microtome::{MapKeys, ModelSource};
use prost::bytes::Bytes;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyMemoryView};

use crate::description;
use crate::errors::OrRaise;
use crate::ports::{self, Port};
use crate::telemetry::Record;
use crate::waiting::interruptibly;

/// A session that attaches again has the same model, even if the file has been deleted or replaced.
#[pyclass(frozen, module = "microtome._native")]
pub struct Source {
    pub model: Arc<ModelSource>,
}

#[pymethods]
impl Source {
    #[new]
    pub fn new(path_or_bytes: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = path_or_bytes.py();
        let is_bytes = path_or_bytes.is_instance_of::<PyBytes>()
            || path_or_bytes.is_instance_of::<PyByteArray>()
            || path_or_bytes.is_instance_of::<PyMemoryView>();

        let model = if is_bytes {
            let bytes = py.get_type::<PyBytes>().call1((path_or_bytes,))?;
            ModelSource::copy_of(bytes.cast::<PyBytes>()?.as_bytes()).or_raise()?
        } else if let Ok(path) = path_or_bytes.extract::<PathBuf>() {
            // For Python's own `FileNotFoundError`.
            py.import("os")?.call_method1("stat", (path_or_bytes,))?;
            interruptibly(py, || ModelSource::from_file_closing(path))?
        } else {
            return Err(PyTypeError::new_err(format!(
                "a model is a path or the bytes of an ONNX file, not {}",
                path_or_bytes.get_type().name()?
            )));
        };
        Ok(Self {
            model: Arc::new(model),
        })
    }

    /// The inputs that have an initializer, each a `microtome.NodeArg`.
    fn inputs_with_defaults<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let inputs = self.model.inputs_with_defaults().or_raise()?;
        let strings = self.model.vocabulary().or_raise()?;
        let ports = inputs.iter().map(|info| Port::new(py, info, &strings));
        ports::describe(py, &ports.collect::<PyResult<Vec<_>>>()?)
    }

    /// The same model, in which those of these names must be fed.
    fn feeding(&self, py: Python<'_>, inputs: Vec<String>) -> PyResult<Self> {
        let names: Vec<_> = inputs.iter().map(String::as_str).collect();
        let model = py.detach(|| self.model.feeding(&names)).or_raise()?;
        Ok(Self {
            model: Arc::new(model),
        })
    }

    fn names_with_defaults(&self) -> PyResult<Vec<String>> {
        let inputs = self.model.inputs_with_defaults().or_raise()?;
        Ok(inputs.into_iter().map(|input| input.name).collect())
    }

    /// The fields of a `microtome.ModelMetadata`.
    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Record<'py>> {
        description::metadata(py, self.bytes())
    }

    /// The keys of each output that is a ZipMap, in the order of its columns.
    fn map_keys<'py>(&self, py: Python<'py>) -> PyResult<Record<'py>> {
        let maps = PyDict::new(py);
        for (output, keys) in py.detach(|| self.model.map_keys()).or_raise()? {
            match keys {
                MapKeys::Integers(keys) => maps.set_item(output, keys)?,
                MapKeys::Strings(keys) => maps.set_item(output, keys)?,
            }
        }
        Ok(maps)
    }
}

impl Source {
    /// The file without its large weights, in a form whose parts can be kept without a copy.
    fn bytes(&self) -> Bytes {
        struct File(Arc<ModelSource>);

        impl AsRef<[u8]> for File {
            fn as_ref(&self) -> &[u8] {
                self.0.skeleton()
            }
        }

        Bytes::from_owner(File(self.model.clone()))
    }
}
