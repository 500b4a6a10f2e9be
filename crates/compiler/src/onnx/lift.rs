//! Moves the large weights out of a file, so that the two together take little more than one copy.

use std::collections::BTreeMap;
use std::io::{self, Cursor};

use microtome_onnx::skeleton::Layout;
use microtome_os::Allocation;

use crate::error::{Error, ErrorKind, Result};
use crate::{Budget, Buffer};

/// The bytes of a file that is being imported.
pub enum File<'a> {
    Borrowed(&'a [u8]),
    /// It is given back from its end, as that is no longer needed.
    Owned(Buffer),
}

/// Raw data, by the position of its tensor among the initializers.
pub type Lifted = BTreeMap<usize, Buffer>;

impl File<'_> {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Owned(buffer) => buffer.bytes(),
        }
    }

    /// Takes out the large weights, and leaves the file's skeleton.
    pub fn lift_weights(&mut self, budget: &Budget) -> Result<Lifted> {
        let damaged =
            |_: io::Error| Error::new(ErrorKind::InvalidModel, "the ONNX file is damaged");
        let layout =
            Layout::find(Cursor::new(self.bytes()), self.bytes().len()).map_err(damaged)?;
        if layout.weights.is_empty() {
            return Ok(Lifted::new());
        }
        let mut skeleton = Buffer::zeroed(layout.length, budget, "parsing the model")?;
        let written = layout.write(Cursor::new(self.bytes()), skeleton.bytes_mut());
        written.map_err(damaged)?;

        let mut lifted = Lifted::new();
        for (index, range) in layout.weights.into_iter().rev() {
            let mut weight = Buffer::untouched(range.len(), budget, "a weight")?;
            for first in (0..range.len()).step_by(Allocation::HUGE_PAGE).rev() {
                let part = weight.part_mut(first..range.len().min(first + Allocation::HUGE_PAGE));
                part.copy_from_slice(&self.bytes()[range.start + first..][..part.len()]);
                if let Self::Owned(buffer) = self {
                    buffer.truncate(range.start + first);
                }
            }
            lifted.insert(index, weight);
        }
        *self = Self::Owned(skeleton);
        Ok(lifted)
    }
}
