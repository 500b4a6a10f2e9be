//! An op's input or output: one stream of bytes, in one run or over a list of segments.

use std::ops::Range;

use microtome_abi::ring::{MAX_SEGMENTS, Segment};
use microtome_abi::{Iova, to_usize};
use microtome_os::{PREFETCH_BYTES, Window};
use zerocopy::IntoBytes;

use crate::backend::Extent;
use crate::crew;
use crate::dma::{Access, DmaTable, Hint, Unmapped};

/// Two plain words, which stay in registers where an enum would be copied through memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    address: Iova,
    /// [`DIRECT`], or the length of a list. The tenant may rewrite that, so each entry is checked
    /// as it is used.
    segments: usize,
}

/// One run of bytes, which is known to claim enough of them for its op.
const DIRECT: usize = usize::MAX;

/// Why a buffer cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Miss {
    Unmapped(Iova),
    TooShort,
    TooManySegments,
}

impl From<Unmapped> for Miss {
    fn from(Unmapped(address): Unmapped) -> Self {
        Self::Unmapped(address)
    }
}

impl Buffer {
    /// The buffer of a refused op.
    pub(crate) const EMPTY: Self = Self {
        address: Iova(0),
        segments: 0,
    };

    /// Checks what can be known from the descriptor alone.
    #[inline]
    pub(crate) fn new(raw: Segment, is_list: bool, needed: usize) -> Result<Self, Miss> {
        let (address, length) = (Iova(raw.address), to_usize(raw.length));
        match is_list {
            false if length < needed => Err(Miss::TooShort),
            false => Ok(Self {
                address,
                segments: DIRECT,
            }),
            true if length > MAX_SEGMENTS => Err(Miss::TooManySegments),
            true => Ok(Self {
                address,
                segments: length,
            }),
        }
    }

    /// Part of a direct buffer, if it lies in the hinted mapping.
    #[inline(always)]
    fn hit(
        self,
        dma: &DmaTable,
        offset: usize,
        length: usize,
        access: Access,
        hint: Hint,
    ) -> Option<Window<'_>> {
        dma.hit(self.address.offset(offset), length, access, hint)
            .filter(|_| self.segments == DIRECT)
    }

    #[inline(always)]
    pub(crate) fn read(
        self,
        dma: &DmaTable,
        offset: usize,
        target: &mut [u8],
        hint: &mut Hint,
    ) -> Result<(), Miss> {
        let Some(window) = self.hit(dma, offset, target.len(), Access::READ, *hint) else {
            return self.runs(dma, offset, target.len(), &mut |address, part| {
                dma.read(address, &mut target[part], hint)
            });
        };
        crew::read(window, target);
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn write(
        self,
        dma: &DmaTable,
        offset: usize,
        source: &[u8],
        hint: &mut Hint,
    ) -> Result<(), Miss> {
        let Some(window) = self.hit(dma, offset, source.len(), Access::WRITE, *hint) else {
            return self.runs(dma, offset, source.len(), &mut |address, part| {
                dma.write(address, &source[part], hint)
            });
        };
        crew::write(window, source);
        Ok(())
    }

    /// `length` bytes from `offset`, if they lie in one piece.
    pub(crate) fn extent(
        self,
        dma: &DmaTable,
        offset: usize,
        length: usize,
        access: Access,
    ) -> Option<Extent<'_>> {
        let mut whole = None;
        let mut note = |address, part: Range<usize>| {
            whole = (part.len() == length).then_some(address);
            Ok(())
        };
        self.runs(dma, offset, length, &mut note).ok()?;
        dma.extent(whole?, length, access)
    }

    /// Starts the cache misses on the buffer's first `length` bytes, so that those of a burst overlap.
    #[inline(always)]
    pub(crate) fn prefetch(self, dma: &DmaTable, length: usize, access: Access, hint: &mut Hint) {
        if self.segments == DIRECT
            && let Some(window) =
                dma.contiguous(self.address, length.min(PREFETCH_BYTES), access, hint)
        {
            window.prefetch(access.write);
        }
    }

    /// Calls `copy` for each run of addresses that holds part of `length` bytes from `offset`.
    #[inline(never)]
    fn runs(
        self,
        dma: &DmaTable,
        mut offset: usize,
        length: usize,
        copy: &mut dyn FnMut(Iova, Range<usize>) -> Result<(), Unmapped>,
    ) -> Result<(), Miss> {
        if self.segments == DIRECT {
            return Ok(copy(self.address.offset(offset), 0..length)?);
        }

        let mut list_hint = Hint::default();
        let mut entries =
            (0..self.segments).map(|index| self.address.offset(index * Segment::BYTES));
        let mut done = 0;
        while done < length {
            let mut segment = Segment::default();
            let entry = entries.next().ok_or(Miss::TooShort)?;
            dma.read(entry, segment.as_mut_bytes(), &mut list_hint)?;

            let size = to_usize(segment.length);
            let skip = offset.min(size);
            let take = (size - skip).min(length - done);
            copy(Iova(segment.address).offset(skip), done..done + take)?;
            offset -= skip;
            done += take;
        }
        Ok(())
    }
}
