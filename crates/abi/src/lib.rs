//! The device interface: registers, doorbells, rings and admin messages.
//!
//! Internal to Microtome, although the layouts are a promise: `docs/device-interface.md` describes
//! them. It knows nothing of models, back ends or how a driver reaches the device.

pub mod admin;
pub mod doorbell;
pub mod histogram;
pub mod list;
pub mod metrics;
pub mod operator;
pub mod registers;
pub mod ring;
pub mod vfio_user;

// The tests compile `ring` and `doorbell` a second time, with stand-ins for these two names.
use std::sync::atomic;

use microtome_os::SharedMemory;

/// An address in a tenant's DMA space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Iova(pub u64);

impl Iova {
    /// The address `bytes` further on. It saturates at the last address, which is never mapped.
    #[inline]
    #[must_use]
    pub const fn offset(self, bytes: usize) -> Self {
        Self(self.0.saturating_add(bytes as u64))
    }
}

/// A queue pair of one attachment, which is also its doorbell and its MSI-X vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId(u16);

impl QueueId {
    /// How many there are, the admin queue included.
    pub const COUNT: usize = 64;

    /// The admin queue.
    pub const ADMIN: Self = Self(0);

    /// The queue with this number, if there is one.
    pub fn new(number: u32) -> Option<Self> {
        let number = u16::try_from(number).ok()?;
        (usize::from(number) < Self::COUNT).then_some(Self(number))
    }

    /// Every queue, in order.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..).take(Self::COUNT).map(Self)
    }

    /// The number that registers and messages use.
    pub const fn number(self) -> u32 {
        self.0 as u32
    }

    /// The position in a table of [`Self::COUNT`] entries.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// A length that the other side sent. One too large for this machine saturates, so it fits nowhere.
#[inline]
pub fn to_usize(length: u64) -> usize {
    usize::try_from(length).unwrap_or(usize::MAX)
}
