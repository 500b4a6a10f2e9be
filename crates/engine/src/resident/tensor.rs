//! One tensor, and the device memory that holds it.

use std::sync::Arc;

use microtome_compiler::{Budget, Error, TensorType};

use crate::backend::{Backend, DeviceFailed, Memory};

/// Why a tensor could not be made or read.
#[derive(Debug)]
pub(crate) enum TensorError {
    Refused(Error),
    DeviceFailed,
}

impl From<Error> for TensorError {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<DeviceFailed> for TensorError {
    fn from(_: DeviceFailed) -> Self {
        Self::DeviceFailed
    }
}

/// Where the memory of tensors comes from.
pub(super) struct Allocator {
    pub backend: Arc<dyn Backend>,
    pub budget: Budget,
}

impl Allocator {
    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Memory>, TensorError> {
        let memory = self.backend.allocate(bytes.max(1), &self.budget);
        memory.map_err(|error| match self.backend.failure() {
            Some(_) => TensorError::DeviceFailed,
            None => error.into(),
        })
    }
}

/// Clones share their memory.
#[derive(Clone)]
pub(crate) struct Tensor {
    pub tensor_type: TensorType,
    memory: Arc<dyn Memory>,
}

impl Tensor {
    pub(super) fn new(
        tensor_type: TensorType,
        bytes: &[u8],
        allocator: &Allocator,
    ) -> Result<Self, TensorError> {
        let memory = allocator.allocate(bytes.len())?;
        if !bytes.is_empty() {
            memory.write(0, bytes)?;
        }
        Ok(Self {
            tensor_type,
            memory,
        })
    }

    /// Fills `target` with its bytes in row-major order, from `offset` on. It must have so many.
    pub(crate) fn read(&self, offset: usize, target: &mut [u8]) -> Result<(), DeviceFailed> {
        match target.is_empty() {
            true => Ok(()),
            false => self.memory.read(offset, target),
        }
    }
}
