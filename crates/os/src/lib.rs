//! What Microtome asks of the operating system and the processor: the clock, threads, memory,
//! sockets, paths and the machine's cores.
//!
//! Internal to Microtome. It knows nothing of models or of the device interface.

mod allocation;
#[cfg(target_arch = "x86_64")]
mod amx;
mod cache;
mod cgroup;
pub mod clock;
pub mod deadline;
mod hardware;
mod mapped_file;
mod memory;
pub mod paths;
mod room;
pub mod scheduling;
pub mod socket;
mod spares;
pub mod thread;
pub mod topology;
pub mod wait;

pub use allocation::Allocation;
#[cfg(target_arch = "x86_64")]
pub use amx::request_amx;
pub use cache::{PREFETCH_BYTES, prefetch};
pub use hardware::Hardware;
pub use mapped_file::MappedFile;
pub use memory::{SharedMemory, Window};
pub use room::has_room;
pub use spares::{Lent, MIN_SPARE_BYTES, Spares};
