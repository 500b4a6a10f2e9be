//! A large file whose weights stay on the disk until they are sent.

use std::fs::{File, Metadata};
use std::io::{self, BufReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::{ExternalWeights, cannot_read, check_size};
use crate::skeleton::Layout;
use crate::{Result, check};

/// A smaller file is read whole.
const MIN_BYTES: usize = 2 << 20;

/// A self-contained ONNX file that has been checked, and is kept open.
pub struct OpenFile {
    path: PathBuf,
    file: File,
    version: Version,
    size: usize,
    skeleton: Vec<u8>,
}

/// What writing to a file changes: its size and its time.
type Version = (u64, i64, i64);

fn version(metadata: &Metadata) -> Version {
    (metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}

impl AsFd for OpenFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl OpenFile {
    /// `None` if it is small or is anything else, which [`super::read`] then takes or explains.
    pub fn new(path: &Path) -> Option<Self> {
        // Opening a pipe only to look at it would end its writer.
        let metadata = path.metadata().ok().filter(Metadata::is_file)?;
        check_size(metadata.len()).ok()?;
        let size = usize::try_from(metadata.len()).ok();
        let size = size.filter(|&size| size >= MIN_BYTES)?;

        let file = File::open(path).ok()?;
        let layout = Layout::find(BufReader::new(&file), size).ok();
        let layout = layout.filter(|layout| layout.length <= size / 2)?;
        let mut skeleton = Vec::new();
        skeleton.try_reserve_exact(layout.length).ok()?;
        skeleton.resize(layout.length, 0);
        layout.write(&file, &mut skeleton).ok()?;

        check(&skeleton).ok()?;
        let is_whole = ExternalWeights::new(path, metadata.len()).are_absent(&skeleton);
        is_whole.then(|| Self {
            path: path.to_owned(),
            file,
            version: version(&metadata),
            size,
            skeleton,
        })
    }

    /// Bytes in the file.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The same model without the bytes of its large weights.
    pub fn skeleton(&self) -> &[u8] {
        &self.skeleton
    }

    /// Fills `bytes` from `offset`. It fails if the file has been written since it was opened.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let read = self.file.read_exact_at(bytes, offset as u64);
        let unchanged = self.file.metadata().and_then(|now| {
            let changed = || io::Error::other("it has changed since it was opened");
            (version(&now) == self.version)
                .then_some(())
                .ok_or_else(changed)
        });
        unchanged
            .and(read)
            .map_err(|error| cannot_read(&self.path, &error))
    }
}
