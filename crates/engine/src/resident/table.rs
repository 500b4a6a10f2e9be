//! A tenancy's tensors, by id.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use microtome_compiler::{Budget, Charge, Error, ErrorKind, TensorType};

use super::tensor::{Allocator, Tensor, TensorError};
use crate::backend::Backend;
use crate::lock;

/// A generous bound on what the host keeps for a tensor: its entry, its shape and its allocation's.
const ENTRY_BYTES: usize = 512;

pub(crate) struct TensorTable {
    pub(super) allocator: Allocator,
    entries: Mutex<HashMap<u64, (Tensor, Charge)>>,
}

impl TensorTable {
    pub(crate) fn new(backend: &Arc<dyn Backend>, budget: &Budget) -> Self {
        Self {
            allocator: Allocator {
                backend: backend.clone(),
                budget: budget.clone(),
            },
            entries: Mutex::default(),
        }
    }

    /// The result stays valid if its id is released meanwhile.
    pub(crate) fn get(&self, id: u64) -> Result<Tensor, Error> {
        match lock(&self.entries).get(&id) {
            Some((tensor, _)) => Ok(tensor.clone()),
            None => Err(invalid(format!("no tensor has the id {id}"))),
        }
    }

    /// Adds a tensor whose elements are `bytes`.
    pub(crate) fn write(
        &self,
        id: u64,
        tensor_type: TensorType,
        bytes: &[u8],
    ) -> Result<(), TensorError> {
        let tensor = Tensor::zeroed(tensor_type, &self.allocator)?;
        tensor.fill(bytes)?;
        Ok(self.insert(vec![(id, tensor)])?)
    }

    /// Adds all of `tensors`, or none.
    pub(super) fn insert(&self, tensors: Vec<(u64, Tensor)>) -> Result<(), Error> {
        let mut new = HashMap::with_capacity(tensors.len());
        let mut entries = lock(&self.entries);
        for (id, tensor) in tensors {
            let charge = self.allocator.budget.charge_heap(ENTRY_BYTES, "a tensor")?;
            if entries.contains_key(&id) || new.insert(id, (tensor, charge)).is_some() {
                return Err(invalid(format!("the id {id} names a tensor already")));
            }
        }
        entries.extend(new);
        Ok(())
    }

    pub(crate) fn release(&self, ids: &[u64]) {
        let mut entries = lock(&self.entries);
        let released = Vec::from_iter(ids.iter().filter_map(|id| entries.remove(id)));
        // The table's own memory is paid for by its entries.
        let kept = 2 * entries.len();
        entries.shrink_to(kept);
        // Freeing may wait for a GPU, and the engine's threads need the lock.
        drop(entries);
        drop(released);
    }

    pub(crate) fn clear(&self) {
        let entries = std::mem::take(&mut *lock(&self.entries));
        drop(entries);
    }
}

pub(super) fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidParameters, message)
}
