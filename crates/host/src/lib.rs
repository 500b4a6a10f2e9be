//! The physical function: it cuts the device into VFs, gives each a worker, and admits tenants.
//!
//! Internal to Microtome. The `daemon` is the control plane and never sees tenant data: it hands
//! each admitted connection to a `worker` process, whose `server` speaks vfio-user in front of an
//! engine. Only a GPU worker's trial process looks into a model.

mod config;
mod connections;
mod control;
mod daemon;
mod exporter;
mod partition;
mod precision;
mod server;
mod units;
mod worker;

pub use config::Flags;
pub use daemon::serve;
pub use precision::Precision;
pub use server::serve_client;
pub use units::{CoreList, Size};
pub use worker::{WORKER_COMMAND, work};

/// Why the daemon or a worker cannot go on. It displays the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    /// For `map_err`: `action` could not be done.
    fn cannot<E: std::fmt::Display>(action: impl std::fmt::Display) -> impl FnOnce(E) -> Self {
        move |cause| Self(format!("cannot {action}: {cause}"))
    }
}
