//! How a batch's inputs and outputs cross the bus.
//!
//! A small tensor goes through staging, by a kernel of the plan's graph. A large one is left to the
//! copy engine, outside the graph, so that it can come straight from the tenant's memory.

use microtome_engine::backend::Extents;

use super::enqueue::Segment;
use crate::Slice;
use crate::error::Result;
use crate::nvidia::stream::Stream;

/// From here on, the copy engine's late start costs less than a core's copy to staging.
const LARGE_BYTES: usize = 128 << 10;
/// A core gathers shorter pieces sooner than it asks the driver for each.
const MIN_PIECE_BYTES: usize = 32 << 10;

#[derive(Clone, Copy)]
pub(super) enum Side {
    Input,
    Output,
}

/// One input or output of a batch.
#[derive(Clone, Copy)]
pub(super) struct Port {
    pub side: Side,
    pub device: usize,
    pub staging: usize,
    /// Of the batch's own rows.
    pub bytes: usize,
    pub is_large: bool,
}

/// Some large ports of one side, by index.
#[derive(Clone, Copy, Default)]
pub(super) struct PortSet(u64);

impl PortSet {
    pub(super) fn has(self, index: usize) -> bool {
        self.0 >> index & 1 != 0
    }

    pub(super) fn with(self, index: usize) -> Self {
        Self(self.0 | 1 << index)
    }

    pub(super) fn without(self, index: usize) -> Self {
        match index < u64::BITS as usize {
            true => Self(self.0 & !(1 << index)),
            false => self,
        }
    }
}

/// `bytes` are those of a whole bucket.
pub(super) fn is_large(index: usize, bytes: usize) -> bool {
    bytes >= LARGE_BYTES && index < u64::BITS as usize
}

impl Side {
    /// The copy of `bytes` between a plan's own buffer and somewhere `outside`.
    pub(super) fn segment(self, buffer: usize, outside: usize, bytes: usize) -> Segment {
        let (source, target) = match self {
            Self::Input => (outside, buffer),
            Self::Output => (buffer, outside),
        };
        Segment {
            source,
            target,
            bytes,
            crosses_bus: true,
        }
    }
}

impl Port {
    /// Its copy to or from staging.
    pub(super) fn segment(self) -> Segment {
        self.side.segment(self.device, self.staging, self.bytes)
    }

    /// Starts that copy on the copy engine.
    ///
    /// # Safety
    /// Nothing else uses either end until it is over.
    pub(super) unsafe fn stage(self, stream: &Stream) -> Result<()> {
        let Segment { source, target, .. } = self.segment();
        // SAFETY: the caller's promise.
        unsafe { stream.copy(source, target, self.bytes) }
    }

    /// Copies it to or from tenant memory and waits. Returns false if some piece must be staged.
    ///
    /// # Safety
    /// Nothing else uses its buffer on the card.
    pub(super) unsafe fn move_directly(
        self,
        slice: &Slice,
        stream: &Stream,
        extents: Extents,
    ) -> Result<bool> {
        let mut done = 0;
        for extent in extents {
            let worthwhile =
                extent.filter(|it| (MIN_PIECE_BYTES..=self.bytes - done).contains(&it.length));
            let Some((outside, bytes)) =
                worthwhile.and_then(|it| Some((slice.reach(it)?, it.length)))
            else {
                break;
            };
            let Segment { source, target, .. } =
                self.side.segment(self.device + done, outside, bytes);
            // SAFETY: the caller's promise, and the extent is borrowed until after the wait.
            unsafe { stream.copy(source, target, bytes) }?;
            done += bytes;
        }

        if done > 0 {
            stream.synchronize()?;
        }
        Ok(done == self.bytes)
    }
}
