//! Lets an elastic VF compute on the cores that its elastic neighbours leave idle.
//!
//! Each VF publishes [`Words`] that the others can only read: which of its threads are awake, and
//! how many cores it could use. From those, every borrower works out the same deal, so none
//! asks or waits for another. It then puts one of its own threads on each core that it is dealt. Such
//! a thread takes parts of the VF's launches, or serves a queue that had to wait behind another.
//!
//! The owner of a core does nothing to get it back. A borrowing thread starts no work while the
//! owner is awake, and is in the `SCHED_IDLE` class, so the kernel stops it when the owner wakes. Its
//! own VF notices that it has stopped, and has it finish on one of that VF's cores.

mod borrower;
mod deal;
mod loans;
mod neighbourhood;
mod thread;
mod words;

pub(crate) use self::borrower::Borrower;
pub use self::deal::{Bid, deal};
pub(crate) use self::loans::Loans;
pub use self::neighbourhood::{Core, Neighbour, Neighbourhood};
pub use self::words::Words;

// The time in nanoseconds, which is the same in every worker.
use microtome_os::clock::monotonic_nanoseconds as now;

/// What the threads that run on borrowed cores are called.
pub const THREAD_NAME: &str = "microtome-lent";

const MICROSECOND: u64 = 1_000;
const MILLISECOND: u64 = 1_000_000;
