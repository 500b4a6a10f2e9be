//! ONNX in, graphs for a back end out.
//!
//! This crate owns the meaning of every ONNX operator and the [`ir`] that back ends run. It knows no
//! device and holds no `unsafe`. It is internal to Microtome.
//!
//! A model goes through it one way, and no module imports a later one:
//!
//! | module | runs | does |
//! |---|---|---|
//! | `program` | once | resolves the file's names, and orders its nodes as steps |
//! | `emit`, `operators` | once | turn one step into IR whose lengths are expressions |
//! | `rewrite` | once | simplifies the graph |
//! | `import` | once | drives those three, and notes what the graph assumes of its lengths |
//! | [`segment`] | once, if lengths are open | cuts off the parts that treat each token alone, which no length changes |
//! | `append` | once, if caches stay on the device | leaves out the copy of the entries that a cache already has |
//! | `bind` | for each set of lengths | evaluates the expressions |
//! | `decompose`, [`group`], [`arena`] | for a back end's plan | spell out what it lacks, choose its launches, and lay out its memory |
//! | `run` | for each op, only if data decides a length or a branch | runs the model as stages |
#![forbid(unsafe_code)]

mod append;
pub mod arena;
mod bind;
mod budget;
mod buffer;
pub mod builder;
mod decompose;
mod emit;
mod error;
pub mod evaluate;
pub mod group;
mod import;
mod instance;
pub mod ir;
mod model;
mod onnx;
mod operators;
mod port;
mod program;
mod rewrite;
mod run;
pub mod segment;

pub use append::Append;
pub use budget::{Budget, Charge, OverBudget};
pub use buffer::Buffer;
pub use decompose::decompose;
pub use error::{Error, ErrorKind, Fault};
pub use instance::Instance;
pub use ir::{Graph, TensorType};
pub use microtome_onnx::Dimension;
pub use model::{Binding, ImportOptions, Model};
pub use operators::supported_operators;
pub use port::{Port, Quantization};
pub use run::{Device, StagePlan, Stages};
