//! Threads that are good guests in someone else's process.

use std::io;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle};

/// Starts a named thread that no asynchronous signal is delivered to.
pub fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    // A thread inherits its mask, so blocking first leaves no moment in which it takes a signal.
    let _blocked = BlockedSignals::new();
    Builder::new().name(name.to_owned()).spawn(body)
}

/// Locks state that is whole between any two statements, so that a panic elsewhere cannot tear it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Blocks the calling thread's signals until dropped.
struct BlockedSignals(libc::sigset_t);

impl BlockedSignals {
    /// Blocking these would turn a reported crash into a silent one.
    const FAULTS: [libc::c_int; 5] = [
        libc::SIGSEGV,
        libc::SIGBUS,
        libc::SIGILL,
        libc::SIGFPE,
        libc::SIGSYS,
    ];

    fn new() -> Self {
        let mut blocked = MaybeUninit::uninit();
        let mut before = MaybeUninit::zeroed();
        // SAFETY: `sigfillset` initialises `blocked`, and a zeroed set is a valid one.
        unsafe {
            libc::sigfillset(blocked.as_mut_ptr());
            for fault in Self::FAULTS {
                libc::sigdelset(blocked.as_mut_ptr(), fault);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr());
            Self(before.assume_init())
        }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: the set came from `pthread_sigmask`.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.0, ptr::null_mut()) };
    }
}
