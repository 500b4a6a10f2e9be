//! Where the bytes of a [`Tensor`](crate::Tensor) are. They are aligned for every element type.

use std::sync::Arc;

use microtome_os::{Allocation, Lent, MIN_SPARE_BYTES, Spares};
use zerocopy::IntoBytes;

pub(crate) type SharedBytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// It may be longer than its tensor.
pub(crate) enum Storage {
    Words(Vec<u64>),
    /// A large output, whose memory its session uses again.
    Lent(Lent<Allocation>),
    Shared(SharedBytes),
}

impl Storage {
    /// `None` if the system refuses.
    pub(crate) fn zeroed(length: usize) -> Option<Self> {
        let mut words = Vec::new();
        words.try_reserve_exact(length.div_ceil(8)).ok()?;
        words.resize(length.div_ceil(8), 0);
        Some(Self::Words(words))
    }

    /// The same with arbitrary bytes.
    #[inline]
    pub(crate) fn recycled(length: usize, spares: &Arc<Spares<Allocation>>) -> Option<Self> {
        if length < MIN_SPARE_BYTES {
            return Self::zeroed(length);
        }
        let make = || Allocation::zeroed(length).ok_or(());
        spares.lend(length, make).ok().map(Self::Lent)
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Words(words) => words.as_bytes(),
            Self::Lent(bytes) => bytes,
            Self::Shared(bytes) => (**bytes).as_ref(),
        }
    }

    /// Shared bytes are copied first.
    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Words(words) => words.as_mut_bytes(),
            Self::Lent(bytes) => bytes,
            Self::Shared(_) => {
                *self = self.clone();
                self.bytes_mut()
            }
        }
    }
}

impl Clone for Storage {
    fn clone(&self) -> Self {
        let bytes = self.bytes();
        let mut words = vec![0_u64; bytes.len().div_ceil(8)];
        words.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
        Self::Words(words)
    }
}
