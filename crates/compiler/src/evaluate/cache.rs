//! Lets the graphs of one model share what they derive from its weights.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use microtome_os::thread::lock;

use crate::error::Result;
use crate::ir::ConstantId;

type Entries = HashMap<ConstantId, Weak<dyn Any + Send + Sync>>;

/// It keeps nothing alive: what no graph or plan holds is derived again, under the same id.
#[derive(Default)]
pub struct Cache(Mutex<Entries>);

impl Cache {
    pub fn get_or_make<T: Any + Send + Sync>(
        &self,
        id: ConstantId,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let found = self.entries().get(&id).and_then(Weak::upgrade);
        if let Some(Ok(shared)) = found.map(Arc::downcast) {
            return Ok(shared);
        }
        let made = Arc::new(make()?);
        self.entries().insert(id, Arc::<T>::downgrade(&made));
        Ok(made)
    }

    pub fn forget_dropped(&self) {
        self.entries().retain(|_, entry| entry.strong_count() > 0);
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        lock(&self.0)
    }
}
