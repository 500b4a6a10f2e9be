//! Where narrow weights lie in memory.
//!
//! A core reads one ascending stream a third quicker than two short ones side by side. So a strip's
//! columns lie together, line after line, and each strip follows the one before.

use microtome_compiler::{Budget, Error};

use crate::buffer::{Buffer, LINE, Plain};
use crate::kernels::gemm::STRIP;
use crate::simd::{Simd as _, Vectors};

/// How many lines ahead weights are fetched. Scales, which are read more slowly, go as far.
const LINES_AHEAD: usize = 24;

/// Lines that are packed together, so that each column is read a cache line at a time.
const PACKED_AT_ONCE: usize = 16;

/// A matrix as `[strip][line][column in the strip]`, with zeros after the last column.
pub(super) struct Strips<T> {
    elements: Buffer<T>,
    lines: usize,
}

impl<T: Plain> Strips<T> {
    /// Packs the elements that `element(column, line)` gives.
    #[inline(always)]
    pub(super) fn new(
        [columns, lines]: [usize; 2],
        budget: &Budget,
        element: impl Fn(usize, usize) -> T,
    ) -> Result<Self, Error> {
        Self::from_lines([columns, lines], budget, |first, line, slots| {
            for (column, slot) in (first..).zip(slots) {
                *slot = element(column, line);
            }
        })
    }

    /// The same, where `fill(column, line, slots)` writes a line's elements from that column on.
    #[inline(always)]
    pub(super) fn from_lines(
        [columns, lines]: [usize; 2],
        budget: &Budget,
        fill: impl Fn(usize, usize, &mut [T]),
    ) -> Result<Self, Error> {
        let length = columns.next_multiple_of(STRIP).saturating_mul(lines);
        let mut elements = Buffer::zeroed(length, budget, "packed weights")?;
        for first in (0..lines).step_by(PACKED_AT_ONCE) {
            for column in (0..columns).step_by(STRIP) {
                for line in first..lines.min(first + PACKED_AT_ONCE) {
                    let slots = &mut elements[column * lines + line * STRIP..];
                    fill(column, line, &mut slots[..STRIP.min(columns - column)]);
                }
            }
        }
        Ok(Self { elements, lines })
    }

    /// With those that pad the last strip.
    pub(super) fn columns(&self) -> usize {
        self.elements.len() / self.lines
    }

    #[inline(always)]
    fn place(&self, [column, line]: [usize; 2]) -> usize {
        (column - column % STRIP) * self.lines + line * STRIP + column % STRIP
    }

    pub(super) fn get(&self, place: [usize; 2]) -> T {
        self.elements[self.place(place)]
    }

    /// What `load` makes of each of `COUNT` vectors of columns in one line. It also asks for a later line.
    #[inline(always)]
    pub(super) fn line<V: Vectors, const COUNT: usize>(
        &self,
        vectors: V,
        place: [usize; 2],
        load: impl Fn(*const T) -> V::Vector,
    ) -> [V::Vector; COUNT] {
        let first = self.elements.as_ptr().wrapping_add(self.place(place));
        let mut line = [vectors.zero(); COUNT];
        for vector in 0..COUNT {
            let address = first.wrapping_add(vector * V::LANES);
            if (vector * V::LANES * size_of::<T>()).is_multiple_of(LINE) {
                (vectors.simd()).prefetch(address.wrapping_add(LINES_AHEAD * STRIP));
            }
            line[vector] = load(address);
        }
        line
    }

    /// The same for elements that are words.
    ///
    /// # Safety
    /// It must have the line, and one strip must have the columns.
    #[inline(always)]
    pub(super) unsafe fn words<V: Vectors, const COUNT: usize>(
        &self,
        vectors: V,
        place: [usize; 2],
    ) -> [V::Vector; COUNT] {
        const { assert!(size_of::<T>() == 4) };
        self.line(
            vectors,
            place,
            #[inline(always)]
            // SAFETY: the caller's promises.
            |address| unsafe { vectors.load(address) },
        )
    }
}
