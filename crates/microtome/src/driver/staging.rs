//! Sends a file or a parameter buffer in pieces, so that it is never whole in mapped memory.

use microtome_abi::admin::{
    Command, LoadModel, MIN_SHARED_BYTES, Payload, Reply, ShareModel, Stage,
};
use xxhash_rust::xxh3::Xxh3Default;

use super::Driver;
use crate::{Buffer, ErrorKind, Result, lock};

/// A piece stays in the L2 cache, and fits the least memory that a VF lets its tenant map.
pub(crate) const PIECE_BYTES: usize = 512 << 10;

impl Driver {
    /// Loads a file of `total` bytes without sending it, if another process on the VF has loaded it.
    pub(crate) fn share_model(
        &self,
        total: usize,
        read: impl Fn(usize, &mut [u8]) -> Result<()>,
        load: impl Fn(Payload) -> LoadModel,
    ) -> Result<Option<Reply>> {
        if total < MIN_SHARED_BYTES {
            return Ok(None);
        }
        let ask = |digest| {
            let length = total as u64;
            let load = load(Payload { address: 0, length });
            self.command(Command::ShareModel(ShareModel { load, digest }))
        };
        // The device takes a client to be loading one file at a time.
        let _only_sender = lock(&self.staging);
        match ask(Vec::new()) {
            Ok(Reply::Id(_)) => {}
            Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error),
            _ => return Ok(None),
        }

        let (mut hash, mut buffer) = (Xxh3Default::new(), vec![0; PIECE_BYTES]);
        for offset in (0..total).step_by(PIECE_BYTES) {
            let piece = &mut buffer[..PIECE_BYTES.min(total - offset)];
            read(offset, piece)?;
            hash.update(piece);
        }
        let reply = ask(hash.digest128().to_le_bytes().to_vec())?;
        Ok(Some(reply).filter(|reply| matches!(reply, Reply::Model(_))))
    }

    /// Runs a command that takes `total` bytes, of which `read` gives those at an offset.
    pub(crate) fn command_in_pieces(
        &self,
        total: usize,
        read: impl Fn(usize, &mut [u8]) -> Result<()>,
        command: impl FnOnce(Payload) -> Command,
    ) -> Result<Reply> {
        let mut buffer = Buffer::new(&self.port, total.min(PIECE_BYTES))?;
        let _only_sender = lock(&self.staging);

        let mut offset = 0;
        loop {
            let length = buffer.len().min(total - offset);
            if let Err(error) = read(offset, &mut buffer[..length]) {
                self.order(Command::Stage(Stage::default()))?;
                return Err(error);
            }
            let piece = Payload {
                address: buffer.segment(length).address,
                length: length as u64,
            };
            if offset + length == total {
                return self.command(command(piece));
            }
            self.order(Command::Stage(Stage {
                total: total as u64,
                offset: offset as u64,
                piece,
            }))?;
            offset += length;
        }
    }
}
