//! The ids of a device's resident tensors.
//!
//! A decoder drops dozens of tensors at each step. So a drop only notes the id, and one command
//! releases them all ahead of whatever the driver next asks of the device.

use std::mem::take;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use microtome_abi::admin::{Command, Payload, ReadTensor, ReleaseTensors};

use super::{Driver, PIECE_BYTES};
use crate::{Buffer, Result, lock};

/// So many fit one admin message.
const MAX_RELEASED_IDS: usize = 16_384;

/// So much is worth a command of its own.
const MIN_RELEASED_BYTES: usize = 1 << 20;

/// What the smallest tensor takes of the quota.
const MIN_TENSOR_BYTES: usize = 4 << 10;

/// How long the drop of the last tensor waits for the device.
const RELEASE_LIMIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct TensorIds {
    last: u64,
    live: usize,
    dropped: Vec<u64>,
    dropped_bytes: usize,
}

/// The claim on one id. The device has a tensor of that id once a command or an op has made it.
pub(crate) struct TensorId {
    pub driver: Arc<Driver>,
    pub id: u64,
    bytes: usize,
}

impl Driver {
    /// An unused id, for a tensor of at most `bytes`.
    pub(crate) fn new_tensor_id(self: &Arc<Self>, bytes: usize) -> Result<TensorId> {
        // Before the lock, which a thread that did not survive a fork may hold.
        self.port.check()?;
        let mut ids = lock(&self.tensor_ids);
        ids.last += 1;
        ids.live += 1;
        Ok(TensorId {
            driver: self.clone(),
            id: ids.last,
            bytes: bytes.max(MIN_TENSOR_BYTES),
        })
    }

    /// Whether the tensors that were dropped should not wait for the next command.
    pub(crate) fn has_tensors_to_release(&self) -> bool {
        self.port.check().is_ok() && lock(&self.tensor_ids).dropped_bytes >= MIN_RELEASED_BYTES
    }

    /// Has the device free the tensors that were dropped.
    pub(crate) fn release_tensors(&self) -> Result<()> {
        self.port.check()?;
        let mut ids = lock(&self.tensor_ids);
        ids.dropped_bytes = 0;
        let dropped = take(&mut ids.dropped);
        drop(ids);
        for ids in dropped.chunks(MAX_RELEASED_IDS).map(Vec::from) {
            self.exchange(Command::ReleaseTensors(ReleaseTensors { ids }))?;
        }
        Ok(())
    }
}

impl TensorId {
    /// Fills `target` with the tensor's first bytes.
    pub(crate) fn read(&self, target: &mut [u8]) -> Result<()> {
        let driver = &self.driver;
        driver.port.check()?;
        let mut kept = lock(&driver.read_buffer);
        let buffer = match &mut *kept {
            Some(buffer) => buffer,
            none => none.insert(Buffer::new(&driver.port, PIECE_BYTES)?),
        };
        for (index, piece) in target.chunks_mut(PIECE_BYTES).enumerate() {
            let segment = buffer.segment(piece.len());
            driver.order(Command::ReadTensor(ReadTensor {
                id: self.id,
                offset: (index * PIECE_BYTES) as u64,
                target: Payload {
                    address: segment.address,
                    length: segment.length,
                },
            }))?;
            piece.copy_from_slice(&buffer[..piece.len()]);
        }
        Ok(())
    }
}

impl Drop for TensorId {
    fn drop(&mut self) {
        if self.driver.port.check().is_err() {
            return;
        }
        let mut ids = lock(&self.driver.tensor_ids);
        ids.dropped.push(self.id);
        ids.dropped_bytes = ids.dropped_bytes.saturating_add(self.bytes);
        ids.live -= 1;
        // There may never be another command.
        if ids.live == 0 && ids.dropped_bytes >= MIN_RELEASED_BYTES {
            drop(ids);
            // On another thread, since the device may not answer. Without one, the next command
            // releases them.
            let (driver, (done, wait)) = (self.driver.clone(), mpsc::channel::<()>());
            let _ = microtome_os::thread::spawn("microtome-call", move || {
                drop((driver.release_tensors(), driver, done));
            });
            let _ = wait.recv_timeout(RELEASE_LIMIT);
        }
    }
}
