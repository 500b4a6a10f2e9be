//! The core API, `ze`: the device that this process runs its work on.

mod append;
mod build_flags;
mod captured;
mod context;
mod device;
mod driver;
mod event;
mod fill;
mod foreign;
mod graph;
mod kernel;
mod launch;
mod list;
mod memory;
mod module;
mod properties;
mod queue;
mod queue_group;
mod stream;
mod transfer;

pub use context::Context;
pub use device::Device;
pub use driver::{Driver, extension_function, list_extensions};
pub use event::Event;
pub use list::{List, Waits};
pub use properties::Summary;

use crate::boundary::EntryPoint;

pub fn entry_points() -> Vec<EntryPoint> {
    let parts = [
        driver::entry_points(),
        device::entry_points(),
        properties::entry_points(),
        context::entry_points(),
        module::entry_points(),
        kernel::entry_points(),
        memory::entry_points(),
        event::entry_points(),
        queue_group::entry_points(),
        queue::entry_points(),
        list::entry_points(),
        append::entry_points(),
        transfer::entry_points(),
        fill::entry_points(),
        launch::entry_points(),
        graph::entry_points(),
    ];
    parts.into_iter().flatten().collect()
}
