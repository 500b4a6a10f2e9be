//! Copies of payloads. A driver may send a file or a parameter buffer in pieces.

use microtome_abi::admin::{Failure, Payload, Stage};
use microtome_abi::{Iova, to_usize};
use microtome_compiler::{Buffer, Error};
use microtome_onnx::file;

use super::replies::{failure, invalid};
use super::tenancy::Tenancy;
use crate::dma::{Access, Hint, Unmapped};

/// The device's own copy of what has come so far, which the tenant cannot change while it is parsed.
pub(super) struct Staged {
    buffer: Buffer,
    filled: usize,
}

impl Tenancy {
    /// A refusal leaves nothing staged.
    pub(super) fn stage(&mut self, request: &Stage) -> Result<(), Failure> {
        const PURPOSE: &str = "the model's file or parameters";
        let (total, offset) = (to_usize(request.total), to_usize(request.offset));
        let earlier = self.staged.take().filter(|_| offset > 0);
        let mut staged = match earlier {
            Some(staged) if (staged.buffer.bytes().len(), staged.filled) == (total, offset) => {
                staged
            }
            _ if offset > 0 => {
                return Err(invalid(format!(
                    "the piece at {offset} of {total} bytes does not follow the one before"
                )));
            }
            _ if total == 0 => return Ok(()),
            _ => self.begin(total, PURPOSE)?,
        };
        self.append(&mut staged, request.piece, PURPOSE)?;
        self.staged = Some(staged);
        Ok(())
    }

    /// The bytes that were staged, if any, and then those of the `last` piece.
    pub(super) fn complete(
        &self,
        staged: Option<Staged>,
        last: Payload,
        purpose: &str,
    ) -> Result<Buffer, Failure> {
        let mut staged = match staged {
            Some(staged) => staged,
            None => self.begin(to_usize(last.length), purpose)?,
        };
        self.append(&mut staged, last, purpose)?;
        let (filled, total) = (staged.filled, staged.buffer.bytes().len());
        if filled < total {
            return Err(invalid(format!(
                "{purpose} ends after {filled} of its {total} bytes"
            )));
        }
        Ok(staged.buffer)
    }

    fn begin(&self, total: usize, purpose: &str) -> Result<Staged, Failure> {
        file::check_size(total as u64)
            .map_err(Error::from)
            .map_err(failure)?;
        let buffer = Buffer::untouched(total, &self.engine.budget, purpose).map_err(failure)?;
        Ok(Staged { buffer, filled: 0 })
    }

    fn append(&self, staged: &mut Staged, piece: Payload, purpose: &str) -> Result<(), Failure> {
        let (address, length) = (Iova(piece.address), to_usize(piece.length));
        let (first, total) = (staged.filled, staged.buffer.bytes().len());
        if length > total - first {
            return Err(invalid(format!(
                "a piece of {length} bytes at {first} overruns the {total} of {purpose}"
            )));
        }

        let copied = self.link.with_dma(|dma| {
            let hint = &mut Hint::default();
            dma.walk(address, length, Access::READ, hint, |_, _| {})?;
            dma.read(address, staged.buffer.part_mut(first..first + length), hint)
        });
        staged.filled += length;
        copied.map_err(|Unmapped(Iova(at))| invalid(format!("{purpose} is not mapped at {at:#x}")))
    }
}
