//! The codes that stand for strings on a device.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use crate::errors::OrRaise;

/// The strings that a model knows.
#[pyclass(frozen, module = "microtome._native")]
pub struct Vocabulary(pub microtome::Vocabulary);

#[pymethods]
impl Vocabulary {
    /// Whether the input or output of this name holds codes.
    fn covers(&self, name: &str) -> bool {
        self.0.covers(name)
    }

    fn codebook(&self) -> Codebook {
        Codebook(self.0.codebook())
    }
}

/// The codes of one run, with those of the strings that the model does not know.
#[pyclass(module = "microtome._native")]
pub struct Codebook(microtome::Codebook);

#[pymethods]
impl Codebook {
    fn encode(&mut self, texts: Vec<PyBackedStr>) -> PyResult<Vec<i64>> {
        let code = |text: &PyBackedStr| self.0.encode(text).or_raise();
        texts.iter().map(code).collect()
    }

    fn decode(&self, codes: Vec<i64>) -> Vec<&str> {
        codes.into_iter().map(|code| self.0.decode(code)).collect()
    }
}
