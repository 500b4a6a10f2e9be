//! What differs between the generations of cards.

use std::fmt;

use crate::schedule::Resident;

/// A compute capability, such as 86 for 8.6.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Capability(pub u32);

impl Capability {
    const AMPERE: Self = Self(80);
    const HOPPER: Self = Self(90);

    /// Turing, as in the T4: the oldest that CUDA 13 compiles for.
    pub const MIN: Self = Self(75);

    /// The T4, A100, A10, L4 and L40S, Hopper, and both kinds of Blackwell.
    pub const KNOWN: [Self; 7] = [
        Self(75),
        Self(80),
        Self(86),
        Self(89),
        Self(90),
        Self(100),
        Self(120),
    ];

    /// Whether a kernel can start before the one ahead of it ends.
    pub(crate) fn has_dependent_launch(self) -> bool {
        self >= Self::HOPPER
    }

    /// Whether blocks can read each other's shared memory.
    pub(crate) fn has_clusters(self) -> bool {
        self >= Self::HOPPER
    }

    /// Whether a copy to shared memory can run while its thread computes.
    pub(crate) fn has_async_copy(self) -> bool {
        self >= Self::AMPERE
    }

    /// Whether our products use the card's quickest instructions and have been measured against the
    /// libraries', so that those need be timed only for large layers.
    pub(crate) fn has_tuned_products(self) -> bool {
        self == Self::HOPPER
    }

    /// What NVRTC calls it. Hopper's warpgroup instructions exist only under its own name.
    pub(crate) fn architecture(self) -> String {
        let suffix = if self == Self::HOPPER { "a" } else { "" };
        format!("sm_{}{suffix}", self.0)
    }

    pub(crate) fn has_tf32(self) -> bool {
        self >= Self::AMPERE
    }

    /// The most shared memory that our kernels ask for in one block, beside a few static words.
    pub(crate) fn max_shared_bytes(self) -> usize {
        if self >= Self::AMPERE {
            Resident::MAX_SHARED_BYTES
        } else {
            63 << 10
        }
    }

    /// How many of its SMs the worst-case estimates count as one of Hopper's. Most cards have far
    /// less memory bandwidth and `float64` arithmetic for each SM.
    pub(crate) fn slowdown(self) -> usize {
        match self.0 {
            90 | 100 | 103 => 1,
            80 => 2,
            _ => 4,
        }
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.0 / 10, self.0 % 10)
    }
}
