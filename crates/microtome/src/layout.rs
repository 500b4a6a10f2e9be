//! How an op's tensors lie in its buffers.

use std::ops::Range;

use microtome_abi::ring::Segment;
use microtome_os::PREFETCH_BYTES;

use crate::Buffer;
use crate::plan::Side;

/// The memory of an op's inputs, or of its outputs. A buffer may be larger than its contents.
#[derive(Debug)]
pub struct Buffers {
    segments: Vec<Buffer>,
    /// Which segments hold each tensor, unless they are packed.
    chains: Option<Vec<Range<usize>>>,
}

/// Why buffers cannot be described to the device.
pub(crate) enum Misfit {
    Layout,
    TooShort(usize),
}

impl Buffers {
    /// Every row of the first tensor, then of the second, and so on with no padding, running
    /// through a chain of one or more segments.
    pub fn packed(chain: impl IntoIterator<Item = Buffer>) -> Self {
        Self {
            segments: chain.into_iter().collect(),
            chains: None,
        }
    }

    /// One chain of segments for each tensor.
    pub fn split<C: IntoIterator<Item = Buffer>>(chains: impl IntoIterator<Item = C>) -> Self {
        let mut segments = Vec::new();
        let append = |chain: C| {
            let start = segments.len();
            segments.extend(chain);
            start..segments.len()
        };
        let chains = Some(chains.into_iter().map(append).collect());
        Self { segments, chains }
    }

    /// Becomes [`Self::packed`] over another chain, and drops its segments.
    ///
    /// It allocates nothing, unless the chain is longer than any that it has held.
    #[inline]
    pub fn repack(&mut self, chain: impl IntoIterator<Item = Buffer>) {
        self.chains = None;
        self.segments.clear();
        self.segments.extend(chain);
    }

    /// Every segment, in order.
    #[inline]
    pub fn segments(&self) -> &[Buffer] {
        &self.segments
    }

    /// Every segment, in order.
    pub fn segments_mut(&mut self) -> &mut [Buffer] {
        &mut self.segments
    }

    /// The one segment that holds everything, if there is such a segment.
    #[inline]
    pub(crate) fn direct(&self) -> Option<Segment> {
        match (&self.chains, &self.segments[..]) {
            (None, [only]) => Some(only.segment(usize::MAX)),
            _ => None,
        }
    }

    /// Starts the cache misses on the first of `bytes` bytes. The hardware follows on from there.
    #[inline]
    pub(crate) fn prefetch(&self, bytes: usize, exclusive: bool) {
        if let Some(first) = self.segments.first() {
            microtome_os::prefetch(
                first.as_ptr(),
                bytes.min(first.len()).min(PREFETCH_BYTES),
                exclusive,
            );
        }
    }

    /// Lists the segments of the one packed stream that the device knows. The split layout becomes
    /// that by trimming each chain to its tensor.
    pub(crate) fn list(
        &self,
        side: &Side,
        rows: usize,
        mut add: impl FnMut(Segment) -> bool,
    ) -> Result<(), Misfit> {
        let mut add_chain = |chain: &[Buffer], needed: usize| {
            let mut left = needed;
            for buffer in chain.iter().filter(|buffer| !buffer.is_empty()) {
                if left > 0 && !add(buffer.segment(left)) {
                    return Err(Misfit::Layout);
                }
                left = left.saturating_sub(buffer.len());
            }
            if left == 0 {
                Ok(())
            } else {
                Err(Misfit::TooShort(needed))
            }
        };

        match &self.chains {
            None => add_chain(&self.segments, side.bytes.saturating_mul(rows)),
            Some(chains) if chains.len() != side.tensors.len() => Err(Misfit::Layout),
            Some(chains) => chains
                .iter()
                .zip(&side.tensors)
                .try_for_each(|(chain, tensor)| {
                    add_chain(
                        &self.segments[chain.clone()],
                        tensor.bytes.saturating_mul(rows),
                    )
                }),
        }
    }

    /// The segment that holds all of a tensor, and the tensor's bytes in it.
    #[inline(always)]
    pub(crate) fn locate(
        &self,
        side: &Side,
        rows: usize,
        index: usize,
    ) -> Option<(usize, Range<usize>)> {
        let tensor = side.tensors.get(index)?;
        let end = tensor.offset.checked_add(tensor.bytes)?.checked_mul(rows)?;
        let packed = tensor.offset * rows..end;
        match (&self.chains, self.segments.first()) {
            (None, Some(first)) if end <= first.len() => Some((0, packed)),
            (None, _) => self.search(0..self.segments.len(), packed),
            (Some(chains), _) => self.search(chains.get(index)?.clone(), 0..packed.len()),
        }
    }

    /// The segment of a chain that holds all of some bytes of it.
    #[inline(never)]
    fn search(
        &self,
        chain: Range<usize>,
        mut bytes: Range<usize>,
    ) -> Option<(usize, Range<usize>)> {
        for segment in chain {
            let size = self.segments[segment].len();
            if bytes.end <= size {
                return Some((segment, bytes));
            }
            bytes = bytes.start.checked_sub(size)?..bytes.end - size;
        }
        None
    }
}
