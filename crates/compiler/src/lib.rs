//! ONNX in, a shaped graph out.
//!
//! This crate owns the file format, the meaning of every ONNX operator, the [`ir`] that back ends
//! run, the passes that all of them share, and the [`arena`] planner. It knows no device and holds no
//! `unsafe`. It is internal to Microtome.
//!
//! A file passes through `onnx` (decoding) and `import` (checks that need no shapes) once. At each set
//! of shapes, `lower` has the `operators` emit nodes and fold constants, and `passes` tidies the result.
#![forbid(unsafe_code)]

pub mod arena;
mod budget;
mod buffer;
pub mod builder;
mod error;
pub mod evaluate;
pub mod file;
pub mod group;
mod import;
pub mod ir;
mod lower;
mod model;
mod onnx;
mod operators;
mod outline;
mod passes;
mod port;

pub use budget::{Budget, Charge, OverBudget};
pub use buffer::Buffer;
pub use error::{Error, ErrorKind, Fault};
pub use ir::{Graph, TensorType};
pub use model::{ImportOptions, Model};
pub use operators::supported_operators;
pub use outline::Outline;
pub use port::{Dimension, Port, Quantization};
