//! A file that stays readable without a descriptor.

use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::ptr::{self, NonNull};

use rustix::mm::{Advice, MapFlags, ProtFlags};

/// It outlives the file's name, and takes no memory between reads.
pub struct MappedFile {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: only the kernel reads the mapping, and nothing writes it.
unsafe impl Send for MappedFile {}
// SAFETY: as above.
unsafe impl Sync for MappedFile {}

impl MappedFile {
    /// The first `length` bytes of `file`, at least 1.
    pub fn new(file: impl AsFd, length: usize) -> io::Result<Self> {
        let (protection, flags) = (ProtFlags::READ, MapFlags::PRIVATE);
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let start =
            unsafe { rustix::mm::mmap(ptr::null_mut(), length, protection, flags, file, 0) }?;
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { start, length })
    }

    /// Fills `bytes` from `offset` with what the file now holds.
    ///
    /// They pass through a pipe, so a file that has been cut short gives an error and not `SIGBUS`.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> io::Result<()> {
        assert!(offset <= self.length && bytes.len() <= self.length - offset);
        let (mut reader, writer) = io::pipe()?;
        let step = rustix::pipe::fcntl_getpipe_size(&writer)?;
        for (index, part) in bytes.chunks_mut(step).enumerate() {
            let descriptor = writer.as_raw_fd();
            // SAFETY: the range is within the mapping, and the kernel checks that it can be read.
            let written = unsafe {
                let from = self.start.add(offset + index * step);
                libc::write(descriptor, from.as_ptr().cast(), part.len())
            };
            if written != part.len().cast_signed() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            reader.read_exact(part)?;
        }
        // SAFETY: the pages are the file's, which keeps them.
        unsafe {
            rustix::mm::madvise(
                self.start.as_ptr().cast(),
                self.length,
                Advice::LinuxDontNeed,
            )
        }?;
        Ok(())
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        // SAFETY: it is this value's own mapping, and nothing borrows from it.
        let _ = unsafe { rustix::mm::munmap(self.start.as_ptr().cast(), self.length) };
    }
}
