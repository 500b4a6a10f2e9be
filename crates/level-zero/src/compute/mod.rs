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

use crate::boundary::Served;

pub fn served() -> Vec<Served> {
    let parts = [
        driver::served(),
        device::served(),
        properties::served(),
        context::served(),
        module::served(),
        kernel::served(),
        memory::served(),
        event::served(),
        queue_group::served(),
        queue::served(),
        list::served(),
        append::served(),
        transfer::served(),
        fill::served(),
        launch::served(),
        graph::served(),
    ];
    parts.into_iter().flatten().collect()
}
