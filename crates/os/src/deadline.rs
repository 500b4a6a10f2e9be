//! A time by which the caller of an inline queue pair wants its thread back.

use std::cell::Cell;

use crate::clock;

thread_local! {
    static DEADLINE: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Runs `work`, in which [`has_passed`] is true from the clock's `tick` on.
pub fn with(tick: u64, work: impl FnOnce()) {
    let outer = DEADLINE.replace(Some(tick));
    work();
    DEADLINE.set(outer);
}

/// Whether this thread has a deadline, and has missed it.
#[inline]
pub fn has_passed() -> bool {
    DEADLINE.get().is_some_and(|tick| clock::now() >= tick)
}
