//! A memory quota that is charged before anything is allocated.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A larger charge is mostly a file's tensors, which do not grow.
const MAX_DOUBLING_BYTES: usize = 32 << 20;

/// A limit on bytes in use. Clones share it.
#[derive(Clone, Debug)]
pub struct Budget {
    account: Arc<Account>,
    may_overdraw: bool,
}

#[derive(Debug)]
struct Account {
    limit: AtomicUsize,
    used: AtomicUsize,
    peak: AtomicUsize,
}

/// A request that does not fit in what is left of a [`Budget`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "out of device memory: {purpose} needs {needed} bytes, and {free} of the quota's {limit} are free"
)]
pub struct OverBudget {
    /// What the bytes were for.
    pub purpose: String,
    /// Bytes asked for.
    pub needed: usize,
    /// Bytes that were left.
    pub free: usize,
    /// The whole quota.
    pub limit: usize,
}

impl Budget {
    /// A budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        let (limit, used) = (AtomicUsize::new(limit), AtomicUsize::new(0));
        Self {
            account: Arc::new(Account {
                limit,
                used,
                peak: AtomicUsize::new(0),
            }),
            may_overdraw: false,
        }
    }

    /// The same account, for charges that must not fail. They may go past the limit.
    pub(crate) fn overdrawing(&self) -> Self {
        Self {
            may_overdraw: true,
            ..self.clone()
        }
    }

    /// The whole quota in bytes.
    pub fn limit(&self) -> usize {
        self.account.limit.load(Ordering::Relaxed)
    }

    /// Changes the quota. If more than `limit` is in use, it stays, and the error is the bytes in use.
    pub fn set_limit(&self, limit: usize) -> Result<(), usize> {
        let used = self.used();
        if used > limit {
            return Err(used);
        }
        self.account.limit.store(limit, Ordering::Relaxed);
        Ok(())
    }

    /// The most bytes that have been in use at once.
    pub fn peak(&self) -> usize {
        self.account.peak.load(Ordering::Relaxed)
    }

    /// Bytes that are left.
    pub fn free(&self) -> usize {
        self.limit().saturating_sub(self.used())
    }

    /// Bytes that live charges hold, up to the limit.
    pub fn used(&self) -> usize {
        self.account.used.load(Ordering::Relaxed).min(self.limit())
    }

    /// Reserves `bytes` until the returned charge is dropped.
    pub fn charge(&self, bytes: usize, purpose: &str) -> Result<Charge, OverBudget> {
        let limit = self.limit();
        let fits = |&total: &usize| total <= limit || self.may_overdraw;
        let add = |used: usize| used.checked_add(bytes).filter(fits);
        match self
            .account
            .used
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, add)
        {
            Ok(before) => {
                self.account
                    .peak
                    .fetch_max(before + bytes, Ordering::Relaxed);
                Ok(Charge {
                    budget: self.clone(),
                    bytes,
                })
            }
            Err(used) => Err(OverBudget {
                purpose: purpose.to_owned(),
                needed: bytes,
                free: limit.saturating_sub(used),
                limit,
            }),
        }
    }

    /// The same for collections on the heap, as [`Charge::grow`] describes.
    pub fn charge_heap(&self, bytes: usize, purpose: &str) -> Result<Charge, OverBudget> {
        let mut charge = self.charge(0, purpose)?;
        charge.grow(bytes, purpose)?;
        Ok(charge)
    }

    /// The error for bytes that the quota has room for, and that the system does not give.
    pub fn refused(&self, bytes: usize, purpose: &str) -> OverBudget {
        OverBudget {
            purpose: format!("{purpose}, which the system refused,"),
            needed: bytes,
            free: self.free(),
            limit: self.limit(),
        }
    }
}

/// Bytes reserved from a [`Budget`]. Keep it beside the allocation that it pays for.
#[derive(Debug)]
#[must_use = "the bytes are released when the charge is dropped"]
pub struct Charge {
    budget: Budget,
    bytes: usize,
}

impl Charge {
    /// Reserves `bytes` more for collections on the heap. They abort the process if the system
    /// refuses them, so this also checks that it has room, even for a vector that doubles.
    pub fn grow(&mut self, bytes: usize, purpose: &str) -> Result<(), OverBudget> {
        let mut more = self.budget.charge(bytes, purpose)?;
        if !microtome_os::has_room(bytes, self.bytes.min(MAX_DOUBLING_BYTES)) {
            drop(more);
            return Err(self.budget.refused(bytes, purpose));
        }
        self.bytes += std::mem::take(&mut more.bytes);
        Ok(())
    }

    pub(crate) fn budget(&self) -> &Budget {
        &self.budget
    }

    /// Gives back up to `bytes`.
    pub fn shrink(&mut self, bytes: usize) {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        self.budget.account.used.fetch_sub(bytes, Ordering::Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget
            .account
            .used
            .fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
