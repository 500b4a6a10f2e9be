//! Maps the files that a client offers for DMA.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use microtome_abi::vfio_user::{DmaMap, DmaUnmap, MAX_MAPPED_FILES};
use microtome_abi::{Iova, to_usize};
use microtome_engine::{Access, MapError, Mapping};
use microtome_os::SharedMemory;
use rustix::fs::SealFlags;
use rustix::io::Errno;
use zerocopy::IntoBytes;

use super::bus_errors::{self, OnFault};
use super::{Reply, Session, Terms, parse};

/// Each file is mapped once and whole, because a guest offers its memory a page at a time.
pub(super) struct MappedFiles {
    /// By device, inode and size.
    files: HashMap<(u64, u64, u64), Weak<SharedMemory>>,
    /// Present if no other thread may be the last to let go of a file.
    kept: Option<Vec<Arc<SharedMemory>>>,
    releasing: Vec<JoinHandle<()>>,
    terms: Terms,
    on_fault: OnFault,
}

impl MappedFiles {
    pub(super) fn new(terms: Terms, on_fault: OnFault) -> Self {
        Self {
            files: HashMap::new(),
            kept: None,
            releasing: Vec::new(),
            terms,
            on_fault,
        }
    }

    /// Unlocking a file that a card has reached waits for every kernel on that card. From now on,
    /// neither an unmap nor an engine thread does that.
    pub(super) fn release_in_background(&mut self) {
        if self.terms.shares_process {
            self.kept.get_or_insert_default();
        }
    }

    /// Starts to release the kept files that nothing else uses.
    fn release_unused(&mut self) {
        let Some(kept) = &mut self.kept else { return };
        let unused = Vec::from_iter(kept.extract_if(.., |memory| Arc::strong_count(memory) == 1));
        if !unused.is_empty() {
            // Or an offer of the same file could take it back from the thread.
            let is_unused =
                |known: &Weak<_>| unused.iter().any(|it| Arc::as_ptr(it) == known.as_ptr());
            self.files.retain(|_, known| !is_unused(known));
            self.releasing.retain(|thread| !thread.is_finished());
            let thread = microtome_os::thread::spawn("microtome-unmap", move || drop(unused));
            self.releasing.extend(thread);
        }
    }

    fn map(&mut self, file: &OwnedFd, limit: u64) -> Result<Arc<SharedMemory>, Errno> {
        // A file that shrinks, or whose pages can fail to come, raises `SIGBUS` in whoever touches it.
        // A seal rules that out for ordinary memory. For huge pages none does, so they are guarded.
        let needs_guard = self.terms.shares_process && !is_sealed_memory(file);
        if needs_guard && !is_on_huge_pages(file) {
            return Err(Errno::PERM);
        }

        let status = rustix::fs::fstat(file)?;
        let mut size = status.st_size.cast_unsigned();
        if needs_guard {
            // The kernel maps whole huge pages, and refuses to unmap or replace a part of one.
            size = size.next_multiple_of(status.st_blksize.try_into().unwrap_or(1));
        }
        let key = (status.st_dev, status.st_ino, size);
        if let Some(memory) = self.files.get(&key).and_then(Weak::upgrade) {
            return Ok(memory);
        }

        self.files.retain(|_, memory| memory.strong_count() > 0);
        let total = self
            .files
            .keys()
            .fold(size, |total, &(_, _, size)| total.saturating_add(size));
        if self.files.len() == MAX_MAPPED_FILES || total > limit {
            return Err(Errno::NOSPC);
        }
        let memory = SharedMemory::map(file, 0, to_usize(size));
        let memory =
            Arc::new(memory.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::INVAL))?);
        if needs_guard {
            bus_errors::guard(&memory, &self.on_fault)?;
        }
        self.files.insert(key, Arc::downgrade(&memory));
        if let Some(kept) = &mut self.kept {
            kept.push(memory.clone());
        }
        Ok(memory)
    }
}

impl Drop for MappedFiles {
    /// A card's slice is clear only when its tenant's files are unlocked.
    fn drop(&mut self) {
        self.releasing
            .drain(..)
            .for_each(|thread| _ = thread.join());
    }
}

fn is_sealed_memory(file: &OwnedFd) -> bool {
    rustix::fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK))
        && rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC)
}

fn is_on_huge_pages(file: &OwnedFd) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == libc::HUGETLBFS_MAGIC)
}

impl Session {
    pub(super) fn map(&mut self, body: &[u8], files: Vec<OwnedFd>) -> Result<Reply, Errno> {
        let (request, _) = parse::<DmaMap>(body)?;
        let access = Access {
            read: request.flags & DmaMap::READ != 0,
            write: request.flags & DmaMap::WRITE != 0,
        };

        // QEMU also announces ROMs and other devices' memory, which it cannot share, and stops if
        // they are refused. They are accepted, and an op that names one fails.
        let memory = match files.first().map(|file| self.map_file(file)) {
            None => return Ok(Reply::default()),
            Some(Err(Errno::ACCESS | Errno::PERM)) if !access.write => return Ok(Reply::default()),
            Some(memory) => memory?,
        };
        let (address, length, offset) = (
            Iova(request.address),
            to_usize(request.size),
            to_usize(request.offset),
        );
        self.function
            .map(Mapping {
                address,
                length,
                memory,
                offset,
                access,
            })
            .map_err(errno)?;
        Ok(Reply::default())
    }

    fn map_file(&mut self, file: &OwnedFd) -> Result<Arc<SharedMemory>, Errno> {
        match self.files.map(file, self.function.dma_limit()) {
            // The room may be taken by files that the client has unmapped during a batch.
            Err(Errno::NOSPC) => {
                self.function.release_unmapped();
                self.files.release_unused();
                self.files.map(file, self.function.dma_limit())
            }
            mapped => mapped,
        }
    }

    pub(super) fn unmap(&mut self, body: &[u8]) -> Result<Reply, Errno> {
        let (request, _) = parse::<DmaUnmap>(body)?;
        let (address, length) = match request.flags {
            0 => (request.address, to_usize(request.size)),
            DmaUnmap::ALL => (0, usize::MAX),
            _ => return Err(Errno::NOTSUP),
        };
        self.function.unmap(Iova(address), length).map_err(errno)?;
        self.files.release_unused();
        Ok(Reply::of(&[request.as_bytes()]))
    }
}

fn errno(error: MapError) -> Errno {
    match error {
        MapError::Invalid => Errno::INVAL,
        MapError::Overlap => Errno::EXIST,
        MapError::Full => Errno::NOSPC,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use rustix::fs::{MemfdFlags, fcntl_add_seals, memfd_create};

    use super::*;
    use crate::config::PciConfig;

    fn of_shared_worker() -> MappedFiles {
        let terms = Terms {
            description: PciConfig::default().description().unwrap(),
            shares_process: true,
        };
        MappedFiles::new(terms, Arc::new(|| ()))
    }

    #[test]
    fn a_shared_worker_takes_huge_pages_if_the_host_has_them() {
        let file = memfd_create("test", MemfdFlags::HUGETLB).unwrap();
        let page = rustix::fs::fstat(&file).unwrap().st_blksize;
        rustix::fs::ftruncate(&file, page.try_into().unwrap()).unwrap();

        // With an empty pool, it is the kernel that refuses.
        let from_kernel = SharedMemory::map(&file, 0, page.try_into().unwrap()).err();
        let expected = from_kernel.and_then(|error| Errno::from_io_error(&error));
        assert_eq!(of_shared_worker().map(&file, u64::MAX).err(), expected);
    }

    #[test]
    fn a_guests_unmap_does_not_wait_for_the_card_to_unlock_its_file() {
        struct Unlocking(std::sync::Mutex<mpsc::Receiver<()>>);

        impl Drop for Unlocking {
            fn drop(&mut self) {
                self.0.get_mut().unwrap().recv().unwrap();
            }
        }

        let mut files = of_shared_worker();
        files.release_in_background();
        let (_, file) = SharedMemory::create("test", 4096).unwrap();
        let (kernels_end, waiting) = mpsc::channel();
        let memory = files.map(&file, u64::MAX).unwrap();
        memory.pin_once(|| Some(Box::new(Unlocking(waiting.into()))));

        drop(memory);
        files.release_unused();
        kernels_end.send(()).expect("the file is still locked");
        drop(files);
        assert!(kernels_end.send(()).is_err(), "the file stays locked");
    }

    #[test]
    fn a_shared_worker_maps_only_memory_that_cannot_shrink() {
        let mut files = of_shared_worker();
        let memory = memfd_create("test", MemfdFlags::ALLOW_SEALING).unwrap();
        let on_disk = OwnedFd::from(tempfile::tempfile().unwrap());
        for file in [&memory, &on_disk] {
            rustix::fs::ftruncate(file, 4096).unwrap();
            assert_eq!(files.map(file, u64::MAX).err(), Some(Errno::PERM));
        }

        fcntl_add_seals(&memory, SealFlags::SHRINK).unwrap();
        assert!(files.map(&memory, u64::MAX).is_ok());
    }
}
