//! Lets a thread do other work between two launches of a long batch.
//!
//! A back end that computes inside [`Lane::submit`](crate::backend::Lane::submit) calls [`pass`]
//! between its launches. Other plans may run there, in other lanes.

use std::cell::Cell;
use std::ptr::NonNull;

type Hook = Option<NonNull<dyn FnMut()>>;

thread_local! {
    static HOOK: Cell<Hook> = const { Cell::new(None) };
}

/// Puts a hook back when it is dropped, by a panic too.
struct Restore(Hook);

impl Drop for Restore {
    fn drop(&mut self) {
        HOOK.set(self.0);
    }
}

/// Runs `work`, whose checkpoints call `hook`. Those that `hook` itself passes do nothing.
pub(crate) fn with(hook: &mut dyn FnMut(), work: impl FnOnce()) {
    // SAFETY: this only erases the lifetime, and the pointer is gone before the function returns.
    let hook: NonNull<dyn FnMut()> = unsafe { std::mem::transmute(NonNull::from(hook)) };
    let _outer = Restore(HOOK.replace(Some(hook)));
    work();
}

/// Whether [`pass`] would do anything. The answer holds for the whole batch.
#[inline]
pub fn is_wanted() -> bool {
    HOOK.get().is_some()
}

/// A checkpoint. The caller must hold no lock, and have no launch in progress.
#[inline(never)]
pub fn pass() {
    let taken = Restore(HOOK.take());
    if let Some(mut hook) = taken.0 {
        // SAFETY: `with` is further up the stack and has lent it, and nothing else can reach it now.
        unsafe { hook.as_mut()() };
    }
}
