//! Memory that another process may change at any moment.
//!
//! No reference to its bytes is ever made here: they are copied or accessed as atomics.

use std::any::Any;
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{MapFlags, ProtFlags};

/// A mapping that others may write, unmapped on drop.
#[derive(Debug)]
pub struct SharedMemory {
    base: NonNull<u8>,
    length: usize,
    /// What keeps the pages locked for a card's DMA, once that has been tried.
    pin: OnceLock<Option<Box<dyn Any + Send + Sync>>>,
}

// SAFETY: the mapping belongs to no thread, and every access goes through a `Window`.
unsafe impl Send for SharedMemory {}
// SAFETY: as above.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// Maps `length` zeroed bytes of a new file that nobody can resize, and returns the file too.
    pub fn create(name: &str, length: usize) -> io::Result<(Self, OwnedFd)> {
        let file = rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::ftruncate(&file, length as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::map(&file, 0, length)?, file))
    }

    /// Maps `length` bytes of `file`, from `offset`, for reading and writing.
    ///
    /// Touching a part that the file's owner has since cut off raises `SIGBUS`.
    pub fn map(file: impl AsFd, offset: u64, length: usize) -> io::Result<Self> {
        Self::map_with(file, offset, length, ProtFlags::READ | ProtFlags::WRITE)
    }

    /// Maps the start of a file that may be open for reading alone. Writing raises `SIGSEGV`.
    pub fn map_read_only(file: impl AsFd, length: usize) -> io::Result<Self> {
        Self::map_with(file, 0, length, ProtFlags::READ)
    }

    fn map_with(
        file: impl AsFd,
        offset: u64,
        length: usize,
        protection: ProtFlags,
    ) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let base = unsafe {
            rustix::mm::mmap(
                ptr::null_mut(),
                length,
                protection,
                MapFlags::SHARED,
                file,
                offset,
            )
        }?;
        let base = NonNull::new(base.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self {
            base,
            length,
            pin: OnceLock::new(),
        })
    }

    /// Whether the pages are locked for a card's DMA. The first call runs `pin`, whose result is
    /// kept until just before they are unmapped.
    pub fn pin_once(&self, pin: impl FnOnce() -> Option<Box<dyn Any + Send + Sync>>) -> bool {
        self.pin.get_or_init(pin).is_some()
    }

    /// Maps `length` zeroed bytes that only this process can reach, and faults them in.
    pub fn private(length: usize) -> io::Result<Self> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::PRIVATE | MapFlags::POPULATE;
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let base =
            unsafe { rustix::mm::mmap_anonymous(ptr::null_mut(), length, protection, flags) }?;
        let base = NonNull::new(base.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self {
            base,
            length,
            pin: OnceLock::new(),
        })
    }

    /// The first byte, which is page-aligned.
    pub fn as_ptr(&self) -> NonNull<u8> {
        self.base
    }

    /// The whole mapping.
    #[inline]
    pub fn window(&self) -> Window<'_> {
        Window {
            base: self.base,
            length: self.length,
            memory: PhantomData,
        }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        self.pin.take();
        // SAFETY: this is the mapping that we made, and no `Window` outlives `self`.
        let _ = unsafe { rustix::mm::munmap(self.base.as_ptr().cast(), self.length) };
    }
}

/// A range of a [`SharedMemory`]. Like a slice, it panics on an access outside its bounds.
#[derive(Clone, Copy, Debug)]
pub struct Window<'a> {
    base: NonNull<u8>,
    length: usize,
    memory: PhantomData<&'a SharedMemory>,
}

// SAFETY: other processes change its bytes at any time, so nothing relies on who else does.
unsafe impl Sync for Window<'_> {}

impl<'a> Window<'a> {
    /// Bytes in the window.
    #[inline]
    pub fn size(self) -> usize {
        self.length
    }

    /// Its first byte.
    #[inline]
    pub fn as_ptr(self) -> *const u8 {
        self.base.as_ptr()
    }

    /// `length` bytes from `offset`.
    #[inline]
    #[must_use]
    pub fn part(self, offset: usize, length: usize) -> Self {
        assert!(offset <= self.length && length <= self.length - offset);
        // SAFETY: the assertion keeps the result inside the mapping.
        let base = unsafe { self.base.add(offset) };
        Self {
            base,
            length,
            ..self
        }
    }

    /// Copies the window's first bytes out.
    #[inline]
    pub fn read(self, target: &mut [u8]) {
        assert!(target.len() <= self.length);
        // SAFETY: both ranges are valid. A concurrent writer can only change which bytes we get.
        unsafe { ptr::copy(self.base.as_ptr(), target.as_mut_ptr(), target.len()) }
    }

    /// Copies bytes to the start of the window.
    #[inline]
    pub fn write(self, source: &[u8]) {
        assert!(source.len() <= self.length);
        // SAFETY: both ranges are valid, and the mapping is writable.
        unsafe { ptr::copy(source.as_ptr(), self.base.as_ptr(), source.len()) }
    }

    /// Copies all of another window to the start of this one.
    #[inline]
    pub fn copy_from(self, source: Window<'_>) {
        assert!(source.length <= self.length);
        // SAFETY: both ranges are valid, and `copy` lets them overlap.
        unsafe { ptr::copy(source.base.as_ptr(), self.base.as_ptr(), source.length) }
    }

    /// The `N` aligned 64-bit words at the start of the window.
    #[inline]
    pub fn words<const N: usize>(self) -> &'a [AtomicU64; N] {
        let words = self.base.cast::<[AtomicU64; N]>();
        assert!(words.is_aligned() && N * 8 <= self.length);
        // SAFETY: in bounds and aligned, and atomics may be changed by others.
        unsafe { words.as_ref() }
    }

    /// The aligned 32-bit word at `offset`.
    #[inline]
    pub fn word32(self, offset: usize) -> &'a AtomicU32 {
        let word = self.part(offset, 4).base.cast::<AtomicU32>();
        assert!(word.is_aligned());
        // SAFETY: in bounds and aligned, and an atomic may be changed by others.
        unsafe { word.as_ref() }
    }

    /// Starts to bring the window into this core's cache, ready for writing if `exclusive`.
    #[inline]
    pub fn prefetch(self, exclusive: bool) {
        crate::prefetch(self.base.as_ptr(), self.length, exclusive);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_mappings_of_one_file_share_their_bytes() {
        let (first, file) = SharedMemory::create("test", 4096).unwrap();
        let second = SharedMemory::map(&file, 0, 4096).unwrap();
        first.window().part(100, 3).write(b"abc");

        let mut seen = [0; 3];
        second.window().part(100, 3).read(&mut seen);
        assert_eq!(&seen, b"abc");
    }

    #[test]
    fn a_created_file_cannot_be_shrunk() {
        let (_memory, file) = SharedMemory::create("test", 4096).unwrap();
        assert_eq!(
            rustix::fs::ftruncate(&file, 0),
            Err(rustix::io::Errno::PERM)
        );
    }

    #[test]
    #[should_panic(expected = "assertion failed")]
    fn a_part_that_wraps_round_is_refused() {
        let (memory, _file) = SharedMemory::create("test", 4096).unwrap();
        let _ = memory.window().part(8, usize::MAX);
    }
}
