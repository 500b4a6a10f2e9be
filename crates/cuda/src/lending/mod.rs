//! Lets an elastic slice compute on the SMs that no other slice is using.
//!
//! Green contexts may overlap, so a slice borrows by way of a *width*: a second context, of its own
//! groups and some that it is dealt. A kernel cannot be stopped, so a batch is then run in short
//! pieces, each of which goes to a width only if all of that is idle at the moment. An owner
//! does nothing to get its SMs back but to mark them as in use.

mod borrower;
mod table;

pub(crate) use self::borrower::{Borrower, Width};
pub(crate) use self::table::{GroupSet, GroupTable, InUse};

const MILLISECOND: u64 = 1_000_000;
