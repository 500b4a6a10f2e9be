//! The boundary with C. Past it, handles are objects, pointers are checked, and failures are values.

mod arguments;
mod entry;
mod failure;
mod handle;
mod tables;

pub use arguments::{Array, Chain, Count, Out, Properties, Text, c_string, fixed_text, zeroed};
pub(crate) use entry::{EntryPoint, FromC, serve};
pub use failure::{Failure, Result, last_failure};
pub(crate) use handle::{Handle, Object, Registry, object};
pub use tables::function_named;
