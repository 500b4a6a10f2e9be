//! A tensor in device memory.

use numpy::PyArrayDescr;
use pyo3::prelude::*;

use crate::arrays;
use crate::errors::OrRaise;
use crate::session::Session;
use crate::waiting::interruptibly;

/// What an `OrtValue` holds while its elements are on a device.
#[pyclass(frozen, module = "microtome._native")]
pub struct DeviceTensor {
    pub tensor: microtome::DeviceTensor,
    #[pyo3(get)]
    pub dtype: Py<PyArrayDescr>,
    /// Keeps the attachment findable, so that a later session shares it and is no second client.
    pub session: Py<Session>,
}

#[pymethods]
impl DeviceTensor {
    #[getter]
    fn shape(&self) -> &[usize] {
        self.tensor.shape()
    }

    /// Raises if it is gone, with its device or by a fork.
    fn check(&self) -> PyResult<()> {
        self.tensor.check().or_raise()
    }

    fn is_on(&self, session: &Session) -> bool {
        self.tensor.is_on(session.device())
    }

    /// A copy of its elements.
    fn read<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (dtype, tensor) = (self.dtype.bind(py), &self.tensor);
        // Another process may never answer, so only that wait must leave room for Ctrl-C.
        if self.session.get().is_embedded {
            let fill = |bytes: &mut [u8]| py.detach(|| tensor.read_into(bytes)).or_raise();
            return arrays::filled(dtype, tensor.shape(), fill);
        }
        let tensor = tensor.clone();
        arrays::from_tensor(dtype, interruptibly(py, move || tensor.download())?)
    }
}
