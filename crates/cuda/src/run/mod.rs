//! Gives a schedule memory and algorithms, records it as CUDA graphs, and runs those in lanes.
//!
//! A graph holds addresses and sizes, so a plan has one for each lane and for each of a few batch
//! sizes. A batch runs in the smallest that holds it, and the rows beyond its own are ignored.
//!
//! `backend` has the entry points. Loading goes through `plan`, `tune` and `builder`, and a batch
//! through `lane`, in a `batch_memory`. `recording` and `capture` do the same for a library graph.

mod allocation;
mod backend;
mod batch_memory;
mod branches;
mod bucket;
mod builder;
mod capture;
mod enqueue;
mod estimate;
mod lane;
mod modules;
mod pieces;
mod plan;
mod ports;
mod probe;
mod recording;
mod resident;
mod sizing;
mod slots;
mod trial;
mod tune;
mod watchdog;
mod weak_list;

pub(crate) use backend::GpuBackend;
pub use backend::rehearse;
pub(crate) use builder::GraphBuilder;
