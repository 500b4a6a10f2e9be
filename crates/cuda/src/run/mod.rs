//! Gives a schedule memory and algorithms, records it as CUDA graphs, and runs those in lanes.
//!
//! A graph holds addresses and sizes, so a plan has one for each lane and for each of a few batch
//! sizes. A batch runs in the smallest that holds it, and the rows beyond its own are ignored.

mod allocation;
mod backend;
mod capture;
mod enqueue;
mod estimate;
mod lane;
mod plan;
mod ports;
mod probe;
mod recording;
mod resident;
mod roster;
mod sizing;
mod slots;
mod station;
mod tune;
mod watch;
mod workshop;

pub(crate) use backend::GpuBackend;
pub use backend::rehearse;
pub(crate) use workshop::Workshop;
