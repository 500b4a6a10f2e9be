//! Sends a file or a parameter buffer in pieces, so that it is never whole in mapped memory.

use microtome_abi::admin::{Command, Payload, Reply, Stage};

use super::Driver;
use crate::{Buffer, Result, lock};

/// A piece stays in the L2 cache, and fits the least memory that a VF lets its tenant map.
pub(crate) const PIECE_BYTES: usize = 512 << 10;

impl Driver {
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
