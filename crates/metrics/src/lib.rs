//! Which metric groups can be collected together, and how few passes collect them all.
//!
//! Internal to Microtome. It knows no group by name, and measures nothing: a group declares what
//! it occupies, what it disturbs and what it measures, and conflicts follow from that alone. The
//! engine and the driver therefore apply the same rules.

#![forbid(unsafe_code)]

mod conflict;
mod domains;
mod planner;
mod selection;

pub use conflict::{Conflict, check};
pub use domains::domains;
pub use planner::{EXACT_GROUPS, plan};
pub use selection::{find, select};
