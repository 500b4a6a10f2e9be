//! A large model's file that is closed once it has been read, and can still be read again.

use std::sync::{Mutex, OnceLock};

use microtome_onnx::file::OpenFile;
use microtome_os::MappedFile;

use crate::driver::PIECE_BYTES;
use crate::source::room_for;
use crate::{Error, ErrorKind, Result, lock};

pub(crate) struct ClosingFile {
    pub skeleton: Vec<u8>,
    pub size: usize,
    /// Present until the last piece has been read.
    open: Mutex<Option<OpenFile>>,
    mapping: MappedFile,
    /// Of each piece, as it was first read.
    checksums: Vec<OnceLock<u32>>,
}

impl ClosingFile {
    pub(crate) fn new(file: OpenFile) -> Result<Self> {
        let size = file.size();
        let mapping = MappedFile::new(&file, size).map_err(|error| {
            let message = format!("there is no memory to map the model's file: {error}");
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        let mut skeleton = room_for(file.skeleton().len())?;
        skeleton.extend_from_slice(file.skeleton());
        Ok(Self {
            skeleton,
            size,
            open: Mutex::new(Some(file)),
            mapping,
            checksums: vec![OnceLock::new(); size.div_ceil(PIECE_BYTES)],
        })
    }

    /// Fills `bytes` with whole pieces from `offset`. They must first be read in order.
    pub(crate) fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let changed = || {
            let message =
                "the model's file has been written to since it was first loaded: load it anew";
            Error::new(ErrorKind::Io, message)
        };
        let mut open = lock(&self.open);
        match &*open {
            Some(file) => file.read(offset, bytes)?,
            None => self.mapping.read(offset, bytes).map_err(|_| changed())?,
        }

        for (piece, first) in bytes
            .chunks(PIECE_BYTES)
            .zip(&self.checksums[offset / PIECE_BYTES..])
        {
            let checksum = crc32fast::hash(piece);
            if *first.get_or_init(|| checksum) != checksum {
                return Err(changed());
            }
        }
        open.take_if(|_| offset + bytes.len() == self.size);
        Ok(())
    }
}
