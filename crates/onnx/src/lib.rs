//! The ONNX file: its messages, its tensors, its external weights, its signature and its strings.
//!
//! This is all that a client must know of a model. What the operators mean is the compiler's
//! business. It is internal to Microtome.
#![forbid(unsafe_code)]

mod diagnose;
mod error;
pub mod file;
pub mod proto;
pub mod scan;
mod signature;
pub mod skeleton;
pub mod strings;
pub mod tensor;
pub mod wire;

pub use error::{Error, ErrorKind, Result, quoted};
pub use signature::{Dimension, Signature};

/// Checks that `bytes` have the form of an ONNX model, and says what they are if not.
pub fn check(bytes: &[u8]) -> Result<scan::Footprint> {
    scan::measure(bytes).map_err(|flaw| diagnose::explain(bytes, flaw))
}
