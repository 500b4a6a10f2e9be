//! The management API, `zes`: the daemon's physical function, and the device that this process uses.

mod device;
mod driver;
mod engine;
mod memory;
mod pci;
mod processes;
mod reset;
mod vf;

pub use pci::split_address;

use crate::boundary::EntryPoint;

pub fn entry_points() -> Vec<EntryPoint> {
    let parts = [
        driver::entry_points(),
        device::entry_points(),
        pci::entry_points(),
        processes::entry_points(),
        reset::entry_points(),
        memory::entry_points(),
        engine::entry_points(),
        vf::entry_points(),
    ];
    parts.into_iter().flatten().collect()
}
