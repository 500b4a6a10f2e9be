//! One virtual function: it validates, schedules and counts.
//!
//! Internal to Microtome. It knows neither how a tenant attached nor how a back end computes.
//!
//! An [`Engine`] owns the quota and a team of polling threads. Each client attaches a [`Function`]
//! to it, with registers, a DMA table, an admin queue and models of its own.

mod admin;
pub mod backend;
pub mod checkpoint;
pub mod counters;
pub mod crew;
mod data;
mod dma;
mod executor;
mod floating_point;
mod function;
pub mod lending;
mod link;
mod list;
mod memory;
mod metrics;
pub mod probe;
mod quiescence;
mod recut;
mod resident;
pub mod screen;
mod team;

pub use dma::{Access, MapError, Mapping};
pub use executor::InlineQueue;
pub use function::Function;
pub use link::Signals;
pub use team::{Drivers, Engine, Settings};

use microtome_os::thread::lock;
