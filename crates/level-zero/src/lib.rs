//! `libmicrotome_ze.so`: Microtome as a driver for the oneAPI Level Zero loader.
//!
//! It owns handles, pointers, result codes and the dispatch tables, and translates the rest into
//! calls of the `microtome` library. It holds no rule about models, capture or metrics, and offers
//! no Rust API.

mod boundary;
mod compute;
mod identity;
mod sys;
mod sysman;
mod tools;

use microtome_os::thread::lock;

use boundary::EntryPoint;

/// Every function that the driver implements.
fn entry_points() -> impl Iterator<Item = EntryPoint> {
    [
        compute::entry_points(),
        sysman::entry_points(),
        tools::entry_points(),
    ]
    .into_iter()
    .flatten()
}

/// A count for a 32-bit field, which is the most that the field holds if it does not fit.
fn saturate(count: impl TryInto<u32>) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
