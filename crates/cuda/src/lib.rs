//! The back end for NVIDIA GPUs.
//!
//! It owns the kernels, the cutting of a [`Card`] into [`Slice`]s, and all calls to NVIDIA's
//! libraries, which it loads when a card is first opened. It knows nothing of ONNX, queues or
//! tenants. It is internal to Microtome.
//!
//! [`lower`] turns a graph into a [`Schedule`] without touching a card. `run` gives a schedule its
//! memory and algorithms, and records it as CUDA graphs. `nvidia` wraps the foreign calls.

mod cache;
mod capability;
mod card;
mod error;
mod groups;
mod health;
pub mod kernels;
mod lending;
mod libraries;
mod lower;
mod memory;
mod nvidia;
mod precision;
mod ranges;
mod run;
pub mod schedule;
mod slice;
#[cfg(feature = "internal-testing")]
pub mod testing;
pub mod variants;

pub use capability::Capability;
pub use card::Card;
pub use error::Error;
pub use libraries::libraries;
pub use lower::lower;
pub use memory::host_bytes;
pub use precision::Precision;
pub use run::rehearse;
pub use schedule::Schedule;
pub use slice::Slice;

use microtome_os::thread::lock;
