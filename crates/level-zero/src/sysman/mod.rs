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

use crate::boundary::Served;

pub fn served() -> Vec<Served> {
    let parts = [
        driver::served(),
        device::served(),
        pci::served(),
        processes::served(),
        reset::served(),
        memory::served(),
        engine::served(),
        vf::served(),
    ];
    parts.into_iter().flatten().collect()
}
