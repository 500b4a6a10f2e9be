//! Asks the system for room ahead of allocations that would abort the process without it.

use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

/// The system is asked once for this many bytes of small requests.
const STEP_BYTES: usize = 1 << 20;

/// What stays free, for those requests and for what nobody counts, such as an error's message.
const HEADROOM_BYTES: usize = 2 << 20;

/// Whether the process may allocate `bytes` more, and for a moment `transient` on top of those.
///
/// Only a limit such as `ulimit -v` or `ulimit -d`, or strict overcommit, makes this false.
pub fn has_room(bytes: usize, transient: usize) -> bool {
    static UNASKED: AtomicUsize = AtomicUsize::new(STEP_BYTES);
    let counted = bytes.min(STEP_BYTES);
    if UNASKED.fetch_add(counted, Ordering::Relaxed) + counted < STEP_BYTES {
        return true;
    }

    let length = bytes
        .saturating_add(HEADROOM_BYTES)
        .saturating_mul(waste())
        .saturating_add(transient);
    let (protection, flags) = (
        ProtFlags::READ | ProtFlags::WRITE,
        MapFlags::PRIVATE | MapFlags::NORESERVE,
    );
    // SAFETY: the kernel chooses the address, and nothing uses the mapping before it goes again.
    let fits = unsafe {
        mmap_anonymous(ptr::null_mut(), length, protection, flags)
            .and_then(|start| munmap(start, length))
            .is_ok()
    };
    if fits {
        UNASKED.store(0, Ordering::Relaxed);
    }
    fits
}

/// How many times their size this thread's small allocations take.
///
/// If a limit leaves no room for an arena of the thread's own, glibc maps a page for each of them.
/// It is then told to share an arena instead, which it does unless it has made many already.
#[cfg(target_env = "gnu")]
fn waste() -> usize {
    // This is too large for the thread's cache, which may hold blocks of any arena.
    const PROBE_BYTES: usize = 1100;
    // SAFETY: the block is only measured and freed, and both accept null.
    let maps_pages = || unsafe {
        let block = libc::malloc(PROBE_BYTES);
        let size = libc::malloc_usable_size(block);
        libc::free(block);
        size > 2 * PROBE_BYTES
    };
    // SAFETY: it changes only which arena a thread without one gets.
    let share = || unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };

    if !maps_pages() {
        return 1;
    }
    share();
    if maps_pages() { 32 } else { 1 }
}

#[cfg(not(target_env = "gnu"))]
fn waste() -> usize {
    1
}
