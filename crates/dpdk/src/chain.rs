//! The application's buffers, which are chains of segments.

use std::ptr::{self, NonNull};

use crate::served::Side;
use crate::sys::{Chains, Segment};

/// The most segments in a chain. It also ends the walk of one that is a loop.
pub const MAX_SEGMENTS: u16 = 128;

/// Contiguous bytes.
pub type Run = NonNull<[u8]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChainError {
    /// A null pointer, or too many segments.
    Segments,
    /// A chain has fewer than so many bytes.
    TooShort(usize),
}

/// A place in a chain.
#[derive(Clone)]
pub struct Cursor {
    /// What is left of the present segment.
    start: *mut u8,
    left: usize,
    next: *const Segment,
    segments: u16,
}

impl Cursor {
    /// The start of chain `index`.
    ///
    /// # Safety
    ///
    /// `chains` is null or has that entry. The segments, and their bytes, outlive the cursor.
    #[inline]
    pub unsafe fn new(chains: Chains, index: usize) -> Result<Self, ChainError> {
        // SAFETY: the caller's promise.
        let first = (!chains.is_null()).then(|| unsafe { *chains.add(index) });
        Ok(Self {
            start: ptr::null_mut(),
            left: 0,
            next: first
                .filter(|first| !first.is_null())
                .ok_or(ChainError::Segments)?,
            segments: 0,
        })
    }

    /// The contiguous bytes ahead, of which there are some, or `None` at the end.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<Run>, ChainError> {
        while self.left == 0 {
            // SAFETY: whoever made the cursor has promised that the segments live.
            let Some(segment) = (unsafe { self.next.as_ref() }) else {
                return Ok(None);
            };
            if self.segments == MAX_SEGMENTS {
                return Err(ChainError::Segments);
            }
            self.segments += 1;
            (self.start, self.left, self.next) =
                (segment.addr, segment.length as usize, segment.next);
        }
        let start = NonNull::new(self.start).ok_or(ChainError::Segments)?;
        Ok(Some(NonNull::slice_from_raw_parts(start, self.left)))
    }

    /// All that is ahead, if it lies in one segment.
    #[inline]
    pub fn only_run(&mut self) -> Option<Run> {
        self.peek().ok()?.filter(|_| self.next.is_null())
    }

    /// Passes the next `bytes` bytes, and shows `visit` each run of them with its offset.
    #[inline]
    pub fn walk(
        &mut self,
        bytes: usize,
        mut visit: impl FnMut(Run, usize),
    ) -> Result<(), ChainError> {
        let mut done = 0;
        while done < bytes {
            let ahead = self.peek()?.ok_or(ChainError::TooShort(bytes))?;
            let length = ahead.len().min(bytes - done);
            visit(NonNull::slice_from_raw_parts(ahead.cast(), length), done);

            self.start = self.start.wrapping_add(length);
            self.left -= length;
            done += length;
        }
        Ok(())
    }

    /// The bytes from here to the end.
    #[inline]
    pub fn length(&self) -> Result<usize, ChainError> {
        let mut length = 0;
        match self.clone().walk(usize::MAX, |run, _| length += run.len()) {
            Err(ChainError::Segments) => Err(ChainError::Segments),
            _ => Ok(length),
        }
    }
}

/// All of a side's bytes, if they lie in its first segment, as they nearly always do.
///
/// # Safety
///
/// `chains` is null, or has a chain for each of the side's groups.
#[inline(always)]
pub unsafe fn only_run(chains: Chains, side: &Side, batches: usize) -> Option<Run> {
    if side.groups.len() != 1 {
        return None;
    }
    // SAFETY: the caller's promise.
    let first = unsafe { chains.as_ref()?.as_ref()? };
    let bytes = side.bytes * batches;
    let start = NonNull::new(first.addr).filter(|_| first.length as usize >= bytes)?;
    Some(NonNull::slice_from_raw_parts(start, bytes))
}

/// Shows `visit` each run of a side's bytes, with its offset in the one stream that the device takes.
///
/// # Safety
///
/// As for [`only_run`].
#[inline(never)]
pub unsafe fn runs(
    chains: Chains,
    side: &Side,
    batches: usize,
    mut visit: impl FnMut(Run, usize),
) -> Result<(), ChainError> {
    let mut earlier = 0;
    for (index, group) in side.groups.iter().enumerate() {
        let bytes = group.bytes * batches;
        // SAFETY: the caller's promise.
        let mut cursor = unsafe { Cursor::new(chains, index) }?;
        cursor.walk(bytes, |run, offset| visit(run, earlier + offset))?;
        earlier += bytes;
    }
    Ok(())
}
