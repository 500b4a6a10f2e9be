//! Where a tenancy gets its slice of the card.
//!
//! Cutting or destroying a slice holds up the neighbours' launches, so a cleared one is handed on to
//! the next tenancy of its size.

use std::sync::{Arc, Mutex};

use microtome_cuda::{Card, Error, Slice};
use microtome_os::thread::lock;

pub(super) struct Slices {
    card: Arc<Card>,
    spare: Mutex<Vec<Arc<Slice>>>,
}

impl Slices {
    pub(super) fn new(card: Arc<Card>) -> Self {
        Self {
            card,
            spare: Mutex::default(),
        }
    }

    pub(super) fn take(&self, sms: usize, bytes: usize) -> Result<Arc<Slice>, Error> {
        let mut spare = lock(&self.spare);
        let fits = |slice: &Arc<Slice>| slice.is_like(sms, bytes);
        if let Some(index) = spare.iter().position(fits) {
            return Ok(spare.swap_remove(index));
        }

        // They may hold the SMs or the memory that the new one needs.
        spare.clear();
        drop(spare);
        if sms == self.card.sm_count() {
            self.card.whole(bytes)
        } else {
            self.card.slice(sms, bytes)
        }
    }

    /// Grows a slice by `action`. If that fails, the spare slices may hold what it needs.
    pub(super) fn with_room(&self, action: impl Fn() -> Result<(), Error>) -> Result<(), Error> {
        action().or_else(|_| {
            lock(&self.spare).clear();
            action()
        })
    }

    /// Clears a slice, and keeps it.
    pub(super) fn give_back(&self, slice: Arc<Slice>) -> Result<(), Error> {
        match slice.recycle()? {
            Some(slice) => lock(&self.spare).push(slice),
            None => eprintln!("a slice is still in use after its tenancy, and is not handed on"),
        }
        Ok(())
    }
}
