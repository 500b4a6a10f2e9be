//! Memory, commands, events and lists, and the graphs that are captured from them.

mod calls;
mod capture;
mod command;
mod dot;
mod drawing;
mod event;
mod executable;
mod graph;
mod hub;
mod list;
mod list_queue;
mod memory;
mod words;

use std::sync::atomic::{AtomicU64, Ordering};

pub use self::command::Command;
pub use self::drawing::Detail;
pub use self::event::{Event, EventKind};
pub use self::executable::Executable;
pub use self::graph::Graph;
pub(crate) use self::hub::Hub;
pub use self::list::CommandList;
pub use self::memory::Memory;
use crate::Error;

/// A number above zero, and above every one that this process was given before.
fn new_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

fn other_device(what: &str) -> Error {
    Error::invalid(format!("the {what} belongs to another device"))
}
