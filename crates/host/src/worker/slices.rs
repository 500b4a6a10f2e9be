//! Where a tenancy gets its slice of the card.
//!
//! Cutting or destroying a slice holds up the neighbours' launches, so a cleared one is handed on to
//! the next tenancy of its size.

use std::sync::{Arc, Mutex, PoisonError};

use microtome_cuda::{Card, Error, Slice};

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
        let mut spare = self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let fits = |slice: &Arc<Slice>| (slice.sm_count(), slice.arena_bytes()) == (sms, bytes);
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

    /// Clears a slice, and keeps it if `is_wanted_again`.
    pub(super) fn give_back(&self, slice: Arc<Slice>, is_wanted_again: bool) -> Result<(), Error> {
        if let Some(slice) = slice.recycle()?.filter(|_| is_wanted_again) {
            let mut spare = self.spare.lock().unwrap_or_else(PoisonError::into_inner);
            spare.push(slice);
        }
        Ok(())
    }
}
