//! Private memory for weights and arenas, which takes few page faults and can be given back in part.

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut, Range};
use std::ptr::{self, NonNull};

use rustix::mm::{Advice, MapFlags, ProtFlags};

const WORD: usize = 8;
const LINE: usize = 64;

/// A multiple of every page size in use. It is a constant, because a sandboxed worker may not ask.
const ANY_PAGE: usize = 64 << 10;

/// Zeroed bytes that start on a cache line, unless they are fewer than one has. From [`Self::HUGE_PAGE`] up they are a mapping of their
/// own, which asks for huge pages.
pub struct Allocation {
    start: NonNull<u8>,
    length: usize,
    owner: Owner,
}

#[derive(Clone, Copy)]
enum Owner {
    /// There are no bytes to free.
    Nobody,
    Allocator(Layout),
    /// So many bytes are mapped.
    Kernel(usize),
}

// SAFETY: it is the only owner of its bytes, like a `Box<[u8]>`.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// The unit in which a large allocation gets its memory and gives it back.
    pub const HUGE_PAGE: usize = 2 << 20;

    /// `None` if the system refuses. A large one takes memory only where it is touched.
    pub fn zeroed(length: usize) -> Option<Self> {
        let (start, owner) = if length == 0 {
            let aligned = NonNull::new(ptr::without_provenance_mut(LINE))?;
            (aligned, Owner::Nobody)
        } else if length < Self::HUGE_PAGE {
            // It must leave room for allocations that cannot fail. A mapping does, by aligning itself.
            crate::has_room(length, 0).then_some(())?;
            // Shapes are folded by the hundred, and the allocator is slow to align beyond its habit.
            let alignment = if length < LINE { WORD } else { LINE };
            let layout = Layout::from_size_align(length, alignment)
                .ok()?
                .pad_to_align();
            // SAFETY: the layout is not empty.
            let start = NonNull::new(unsafe { alloc::alloc(layout) })?;
            populate(start, 0..length);
            // SAFETY: these are the bytes that were just allocated.
            unsafe { start.write_bytes(0, layout.size()) };
            (start, Owner::Allocator(layout))
        } else {
            let mapped = length.checked_next_multiple_of(ANY_PAGE)?;
            (map_on_huge_page(mapped)?, Owner::Kernel(mapped))
        };
        Some(Self {
            start,
            length,
            owner,
        })
    }

    /// A part whose pages are all in memory, which is quicker than meeting them one by one.
    pub fn resident(&mut self, range: Range<usize>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= self.length);
        if let Owner::Kernel(_) = self.owner {
            let pages = range.start / ANY_PAGE * ANY_PAGE..range.end.next_multiple_of(ANY_PAGE);
            if !populate(self.start, pages) {
                for byte in self[range.clone()].iter_mut().step_by(4096) {
                    // SAFETY: it is a reference.
                    unsafe { ptr::write_volatile(byte, *byte) };
                }
            }
        }
        &mut self[range]
    }

    /// Keeps at most `length` bytes, and says how many the system got back.
    pub fn truncate(&mut self, length: usize) -> usize {
        self.length = self.length.min(length);
        let kept = self.length.max(1).next_multiple_of(Self::HUGE_PAGE);
        match self.owner {
            Owner::Kernel(mapped) if kept < mapped => {
                // SAFETY: these pages are ours, and lie beyond all that can be reached from now on.
                if !unsafe { unmap(self.start, kept..mapped) } {
                    return 0;
                }
                self.owner = Owner::Kernel(kept);
                mapped - kept
            }
            _ => 0,
        }
    }
}

/// `length` must be whole pages.
fn map_on_huge_page(length: usize) -> Option<NonNull<u8>> {
    let room = length.checked_add(Allocation::HUGE_PAGE)?;
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel chooses the address, so no existing memory is replaced.
    let base =
        unsafe { rustix::mm::mmap_anonymous(ptr::null_mut(), room, protection, MapFlags::PRIVATE) };
    let base = NonNull::new(base.ok()?.cast::<u8>())?;

    let before = base.addr().get().wrapping_neg() % Allocation::HUGE_PAGE;
    // SAFETY: all of this is within the new mapping, which nothing uses yet.
    unsafe {
        unmap(base, 0..before);
        unmap(base, before + length..room);
        let start = base.add(before);
        // A kernel without huge pages refuses, and gives small ones.
        let _ = rustix::mm::madvise(start.as_ptr().cast(), length, Advice::LinuxHugepage);
        Some(start)
    }
}

/// # Safety
/// The range must be whole pages of a mapping at `base`, which nothing uses again.
unsafe fn unmap(base: NonNull<u8>, range: Range<usize>) -> bool {
    let start = base.as_ptr().wrapping_add(range.start);
    // SAFETY: the caller's promise.
    range.is_empty() || unsafe { rustix::mm::munmap(start.cast(), range.len()) }.is_ok()
}

/// Brings in the whole pages of a range. Kernels before 5.14 cannot.
fn populate(base: NonNull<u8>, range: Range<usize>) -> bool {
    let address = base.addr().get();
    let first = (address + range.start).next_multiple_of(ANY_PAGE);
    let length = ((address + range.end) / ANY_PAGE * ANY_PAGE).saturating_sub(first);
    let start = base.as_ptr().with_addr(first).cast();
    // SAFETY: this advice changes no byte.
    length == 0 || unsafe { rustix::mm::madvise(start, length, Advice::LinuxPopulateWrite) }.is_ok()
}

impl Deref for Allocation {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: so many bytes are ours, and were zeroed.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl DerefMut for Allocation {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        match self.owner {
            Owner::Nobody => {}
            // SAFETY: it was allocated with this layout.
            Owner::Allocator(layout) => unsafe { alloc::dealloc(self.start.as_ptr(), layout) },
            // SAFETY: this is what is left of our mapping.
            Owner::Kernel(mapped) => _ = unsafe { unmap(self.start, 0..mapped) },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HUGE_PAGE: usize = Allocation::HUGE_PAGE;

    #[test]
    fn every_size_is_zeroed_and_aligned() {
        for length in [
            0,
            1,
            LINE,
            200_000,
            HUGE_PAGE - 1,
            HUGE_PAGE,
            2 * HUGE_PAGE + 1,
        ] {
            // The second may get the memory of the first.
            for _ in 0..2 {
                let mut bytes = Allocation::zeroed(length).unwrap();
                assert!(bytes.as_ptr().addr().is_multiple_of(if length < LINE {
                    WORD
                } else {
                    LINE
                }));
                assert!(*bytes.resident(0..length) == vec![0; length]);
                bytes.fill(7);
            }
        }
        assert!(Allocation::zeroed(usize::MAX).is_none());
    }

    #[test]
    fn truncating_gives_back_whole_huge_pages_and_keeps_the_rest() {
        let mut bytes = Allocation::zeroed(3 * HUGE_PAGE).unwrap();
        bytes.fill(7);

        assert_eq!(bytes.truncate(2 * HUGE_PAGE + 1), 0);
        assert_eq!(bytes.truncate(HUGE_PAGE - 1), 2 * HUGE_PAGE);
        assert_eq!(bytes.truncate(HUGE_PAGE), 0);
        assert!(*bytes == vec![7; HUGE_PAGE - 1]);
    }
}
