//! A model's inputs and outputs, as Python names and fills them.

use microtome::{Dimension, ModelInfo, Tensor, TensorInfo, Vocabulary};
use numpy::PyArrayDescr;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyList, PyString};

use crate::arrays::{self, Dense, helpers};
use crate::errors::{InvalidArgument, OrRaise};

pub struct Ports {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

pub struct Port {
    pub info: TensorInfo,
    holds_strings: bool,
    /// Present if it is a map.
    key_type: Option<&'static str>,
    key: Py<PyString>,
    pub dtype: Py<PyArrayDescr>,
}

impl Ports {
    pub fn new(py: Python<'_>, model: &ModelInfo, strings: &Vocabulary) -> PyResult<Self> {
        let ports = |side: &[TensorInfo]| -> PyResult<Vec<Port>> {
            side.iter()
                .map(|info| Port::new(py, info, strings))
                .collect()
        };
        Ok(Self {
            inputs: ports(&model.inputs)?,
            outputs: ports(&model.outputs)?,
        })
    }

    /// What a mapping holds for each input, in the model's order. It may hold nothing else.
    #[inline]
    pub fn select<'py, T>(
        &self,
        feed: &Bound<'py, PyAny>,
        mut convert: impl FnMut(&Port, Bound<'py, PyAny>) -> PyResult<T>,
    ) -> PyResult<Vec<T>> {
        let copy;
        let feed = match feed.cast::<PyDict>() {
            Ok(feed) => feed,
            Err(_) => {
                copy = self.copy_mapping(feed)?;
                &copy
            }
        };

        if feed.len() != self.inputs.len() {
            return Err(self.wrong_names(feed));
        }
        let value = |port: &Port| match feed.get_item(&port.key)? {
            Some(value) => convert(port, value),
            None => Err(self.wrong_names(feed)),
        };
        self.inputs.iter().map(value).collect()
    }

    #[cold]
    fn copy_mapping<'py>(&self, feed: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
        if !feed.hasattr("keys")? {
            return Err(InvalidArgument::new_err(format!(
                "the inputs are a dictionary with the keys {:?}, not {}",
                names(&self.inputs),
                feed.get_type().name()?
            )));
        }
        let copy = feed.py().get_type::<PyDict>().call1((feed,))?;
        Ok(copy.cast_into()?)
    }

    #[cold]
    fn wrong_names(&self, feed: &Bound<'_, PyDict>) -> PyErr {
        let given: Vec<_> = feed.keys().iter().map(|key| key.to_string()).collect();
        let wanted = names(&self.inputs);
        let missing = wanted
            .iter()
            .find(|&&name| !given.iter().any(|key| key == name));
        let problem = match (
            missing,
            given.iter().find(|key| !wanted.contains(&&key[..])),
        ) {
            (Some(name), _) => format!("input {name:?} is missing"),
            (None, Some(name)) => format!("there is no input {name:?}"),
            (None, None) => "an input's name is not a string".to_owned(),
        };
        InvalidArgument::new_err(format!(
            "{problem}: the model takes {wanted:?}, and was given {given:?}"
        ))
    }

    /// The position of the output of this name.
    #[inline]
    pub fn find_output(&self, name: &str) -> PyResult<usize> {
        let position = self.outputs.iter().position(|port| port.info.name == name);
        position.ok_or_else(|| {
            InvalidArgument::new_err(format!(
                "there is no output {name:?}: the model gives {:?}",
                names(&self.outputs)
            ))
        })
    }
}

fn names(ports: &[Port]) -> Vec<&str> {
    ports.iter().map(|port| &port.info.name[..]).collect()
}

/// A list of `microtome.NodeArg`.
pub fn describe<'py>(py: Python<'py>, ports: &[Port]) -> PyResult<Vec<Bound<'py, PyAny>>> {
    ports.iter().map(|port| port.describe(py)).collect()
}

impl Port {
    pub fn new(py: Python<'_>, info: &TensorInfo, strings: &Vocabulary) -> PyResult<Self> {
        let holds_strings = strings.covers(&info.name);
        let name = if holds_strings {
            "object".to_owned()
        } else {
            info.element_type.to_string()
        };
        let dtype = helpers(py)?.call_method1("find_dtype", (name,))?;
        Ok(Self {
            info: info.clone(),
            holds_strings,
            key_type: strings.key_type(&info.name),
            key: PyString::intern(py, &info.name).unbind(),
            dtype: dtype.cast_into()?.unbind(),
        })
    }

    /// A value for this input.
    #[inline]
    pub fn take<'py>(&self, value: &Bound<'py, PyAny>) -> PyResult<Dense<'py>> {
        let dtype = self.dtype.bind(value.py());
        Dense::convert(value, dtype, || format!("input {:?}", self.info.name))
    }

    /// A value of this output.
    #[inline]
    pub fn give<'py>(
        &self,
        py: Python<'py>,
        shape: &[usize],
        bytes: &[u8],
    ) -> PyResult<Bound<'py, PyAny>> {
        arrays::from_bytes(self.dtype.bind(py), shape, bytes)
    }

    /// As [`Self::take`], for the blocking call, which takes strings too.
    #[inline]
    pub fn take_tensor(&self, value: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        if self.holds_strings {
            let what = format!("input {:?}", self.info.name);
            let found = helpers(value.py())?
                .call_method1(pyo3::intern!(value.py(), "strings"), (what, value))?;
            let (shape, texts): (Vec<usize>, Vec<PyBackedStr>) = found.extract()?;
            return Tensor::from_strings(&shape, texts).or_raise();
        }
        if self.key_type.is_some() {
            let what = format!("input {:?}", self.info.name);
            let found = helpers(value.py())?.call_method1("entries", (what, value))?;
            let (keys, values): (Vec<PyBackedStr>, Bound<'_, PyAny>) = found.extract()?;
            return Tensor::from_map(keys, self.take_numbers(&values)?).or_raise();
        }
        self.take_numbers(value)
    }

    #[inline]
    fn take_numbers(&self, value: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        self.take(value)?.lend(self.info.element_type).or_raise()
    }

    /// As [`Self::give`], for the blocking call.
    #[inline]
    pub fn give_tensor<'py>(&self, py: Python<'py>, tensor: Tensor) -> PyResult<Bound<'py, PyAny>> {
        if let Some(texts) = tensor.strings() {
            let texts = PyList::new(py, texts)?;
            return helpers(py)?.call_method1("of_strings", (tensor.shape(), texts));
        }
        arrays::from_tensor(self.dtype.bind(py), tensor)
    }

    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let axis = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => size.into_py_any(py),
            Dimension::Open(name) if name.is_empty() => Ok(py.None()),
            Dimension::Open(name) => name.into_py_any(py),
        };
        let axes = self.info.shape.iter().flatten().map(axis);
        let shape = axes.collect::<PyResult<Vec<_>>>()?;
        helpers(py)?.call_method1("describe", (&self.key, &self.dtype, shape, self.key_type))
    }
}
