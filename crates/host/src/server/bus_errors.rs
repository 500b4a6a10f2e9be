//! Keeps a fault in one client's memory from ending a worker that serves others too.
//!
//! A file of huge pages can lose a page whatever its seals: its owner punches a hole, and the pool
//! has no page left to fill it. The next access raises `SIGBUS`. The handler then puts private
//! zeroed memory in the place of the whole mapping, so that the access can go on, and ends that
//! client's session.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use microtome_os::SharedMemory;
use microtome_os::thread::lock;
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};

/// Ends a client's session. It is called in a signal handler, so it may only make system calls.
pub(super) type OnFault = Arc<dyn Fn() + Send + Sync>;

struct Guarded {
    addresses: Range<usize>,
    /// Once this is gone, the addresses may be anybody's.
    memory: Weak<SharedMemory>,
    on_fault: Weak<dyn Fn() + Send + Sync>,
}

/// The handler may lock this, because no thread touches a client's memory while it holds it.
static GUARDED: Mutex<Vec<Guarded>> = Mutex::new(Vec::new());

/// From now on, a `SIGBUS` in `memory` calls `on_fault`, and does not end the process.
pub(super) fn guard(memory: &Arc<SharedMemory>, on_fault: &OnFault) -> Result<(), Errno> {
    let handler = SigHandler::SigAction(handle);
    let action = SigAction::new(handler, SaFlags::SA_ONSTACK, SigSet::empty());
    // SAFETY: the process is our own, and the handler takes only the lock above.
    unsafe { signal::sigaction(Signal::SIGBUS, &action) }
        .map_err(|errno| Errno::from_raw_os_error(errno as i32))?;

    let start = memory.as_ptr().addr().get();
    let mut guarded = lock(&GUARDED);
    guarded.retain(|it| it.memory.strong_count() > 0);
    guarded.push(Guarded {
        addresses: start..start + memory.window().size(),
        memory: Arc::downgrade(memory),
        on_fault: Arc::downgrade(on_fault),
    });
    Ok(())
}

extern "C" fn handle(_: libc::c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes valid information.
    let address = unsafe { (*info).si_addr() }.addr();
    if !recover(address) {
        // The access is repeated on return, and then ends the process as it would have without us.
        // SAFETY: the default action runs no code of ours.
        let _ = unsafe { signal::signal(Signal::SIGBUS, SigHandler::SigDfl) };
    }
}

/// Returns whether `address` was guarded, and can be accessed now.
fn recover(address: usize) -> bool {
    let guarded = lock(&GUARDED);
    let mut alive = guarded.iter().filter(|it| it.memory.strong_count() > 0);
    let Some(faulted) = alive.find(|it| it.addresses.contains(&address)) else {
        return false;
    };

    if let Some(on_fault) = faulted.on_fault.upgrade() {
        on_fault();
    }
    let (start, length) = (
        faulted.addresses.start as *mut c_void,
        faulted.addresses.len(),
    );
    let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
    // SAFETY: the thread that faulted keeps the mapping alive, and its bytes may change at any time.
    unsafe { rustix::mm::mmap_anonymous(start, length, ProtFlags::READ | ProtFlags::WRITE, flags) }
        .is_ok()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use rustix::fs::{MemfdFlags, ftruncate, memfd_create};

    use super::*;

    /// A file that is cut short faults as one does that has lost a huge page, and needs no pool.
    #[test]
    fn a_lost_page_ends_only_the_session_that_mapped_it() {
        const BYTES: usize = 1 << 16;
        let client = || {
            let file = memfd_create("test", MemfdFlags::CLOEXEC).unwrap();
            ftruncate(&file, BYTES as u64).unwrap();
            let memory = Arc::new(SharedMemory::map(&file, 0, BYTES).unwrap());
            memory.window().word32(BYTES - 4).store(7, SeqCst);

            let faults = Arc::new(AtomicUsize::new(0));
            let counter = faults.clone();
            let on_fault: OnFault = Arc::new(move || _ = counter.fetch_add(1, SeqCst));
            guard(&memory, &on_fault).unwrap();
            (file, memory, faults, on_fault)
        };
        let clients = [client(), client()];
        ftruncate(&clients[1].0, 0).unwrap();

        let seen = clients.each_ref().map(|(_, memory, faults, _)| {
            let word = memory.window().word32(BYTES - 4).load(SeqCst);
            (word, faults.load(SeqCst))
        });
        assert_eq!(seen, [(7, 0), (0, 1)]);
        assert!(!recover((&raw const seen).addr()));
    }
}
