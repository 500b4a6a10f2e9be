//! Cuts a step's work into parts, for the threads of its VF to take.

use std::marker::PhantomData;
use std::ops::Range;

use microtome_engine::crew;

use crate::buffer::{LINE, Plain};

/// The least work that is worth handing to another core.
const PART_CYCLES: usize = 20_000;

/// With several parts each, threads that start late or run slowly still end together.
const PARTS_PER_THREAD: usize = 8;

/// The threads that a plan was laid out for. How work is cut never changes a result's bits.
#[derive(Clone, Copy)]
pub struct Team {
    seats: usize,
}

impl Team {
    pub const ALONE: Self = Self { seats: 1 };

    pub fn new(seats: usize) -> Self {
        Self {
            seats: seats.max(1),
        }
    }

    pub fn at_most(self, seats: usize) -> Self {
        Self::new(self.seats.min(seats))
    }

    /// How many threads should share work of about this many processor cycles.
    #[inline(always)]
    pub fn threads(self, cycles: usize) -> usize {
        if self.seats == 1 || cycles < 2 * PART_CYCLES {
            return 1;
        }
        crew::size(self.seats.min(cycles / PART_CYCLES))
    }

    /// Into how many parts to cut such work.
    #[inline(always)]
    pub fn parts(self, cycles: usize) -> usize {
        match self.threads(cycles) {
            1 => 1,
            threads => (cycles / PART_CYCLES).min(threads * PARTS_PER_THREAD),
        }
    }

    /// Runs `task` for each part.
    pub fn each(self, parts: usize, task: impl Fn(usize) + Sync) {
        crew::split(parts, self.seats, &|part, _| task(part));
    }

    /// The scratch that gives each thread `bytes` of its own.
    pub fn scratch_bytes(self, bytes: usize) -> usize {
        bytes.div_ceil(LINE).saturating_mul(LINE * self.seats)
    }

    /// As [`Self::each`], with a share of `scratch` that no other thread uses meanwhile.
    #[inline]
    pub fn each_with(
        self,
        parts: usize,
        scratch: &mut [u8],
        task: impl Fn(usize, &mut [u8]) + Sync,
    ) {
        if self.seats == 1 {
            return (0..parts).for_each(|part| task(part, scratch));
        }
        let share = scratch.len() / LINE / self.seats * LINE;
        let scratch = Shared::from(scratch);
        crew::split(parts, self.seats, &|part, seat| {
            // SAFETY: parts that run at the same time have different seats.
            task(part, unsafe {
                scratch.part(seat * share..(seat + 1) * share)
            });
        });
    }

    /// Runs `task` on pieces of `output` that are whole `unit`s long, each with its range.
    #[inline(always)]
    pub fn pieces<T: Send>(
        self,
        output: &mut [T],
        unit: usize,
        cycles: usize,
        task: impl Fn(Range<usize>, &mut [T]) + Sync,
    ) {
        let (length, parts) = (output.len(), self.parts(cycles));
        if parts == 1 {
            return task(0..length, output);
        }

        let size = length.div_ceil(parts).next_multiple_of(unit).max(1);
        let output = Shared::from(output);
        self.each(length.div_ceil(size), |part| {
            let range = part * size..length.min((part + 1) * size);
            // SAFETY: each part has a range of its own.
            task(range.clone(), unsafe { output.part(range) });
        });
    }
}

/// The range of one of `parts` that cut `0..length` evenly, at multiples of `unit`.
#[inline]
pub fn cut(length: usize, unit: usize, parts: usize, part: usize) -> Range<usize> {
    let bound = |part: usize| length.min(length.div_ceil(unit) * part / parts * unit);
    bound(part)..bound(part + 1)
}

/// A slice of which several threads write different elements.
pub struct Shared<'a, T> {
    start: *mut T,
    length: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: elements are reached only by unsafe code, which promises each to one thread.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<'a, T> From<&'a mut [T]> for Shared<'a, T> {
    #[inline(always)]
    fn from(slice: &'a mut [T]) -> Self {
        Self {
            start: slice.as_mut_ptr(),
            length: slice.len(),
            borrow: PhantomData,
        }
    }
}

impl<'a> Shared<'a, u8> {
    /// Views aligned bytes as whole elements.
    #[inline(always)]
    pub fn view<T: Plain>(self) -> Shared<'a, T> {
        assert!(self.start.cast::<T>().is_aligned());
        Shared {
            start: self.start.cast(),
            length: self.length / size_of::<T>(),
            borrow: PhantomData,
        }
    }
}

impl<T> Shared<'_, T> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.length
    }

    #[inline(always)]
    pub fn as_ptr(&self) -> *mut T {
        self.start
    }

    /// # Safety
    /// Nothing else may use these elements while the result lives.
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    pub unsafe fn part(&self, range: Range<usize>) -> &mut [T] {
        assert!(range.start <= range.end && range.end <= self.length);
        // SAFETY: the range is in bounds, and the caller has it to itself.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }

    /// # Safety
    /// Nothing may write these elements while the result lives.
    #[inline(always)]
    pub unsafe fn read(&self, range: Range<usize>) -> &[T] {
        assert!(range.start <= range.end && range.end <= self.length);
        // SAFETY: the range is in bounds, and nothing changes it.
        unsafe { std::slice::from_raw_parts(self.start.add(range.start), range.len()) }
    }

    /// Everything from `first` on.
    ///
    /// # Safety
    /// Nothing else may use the elements that are used through the result.
    #[inline(always)]
    pub unsafe fn tail(&self, first: usize) -> Shared<'_, T> {
        assert!(first <= self.length);
        Shared {
            start: self.start.wrapping_add(first),
            length: self.length - first,
            borrow: PhantomData,
        }
    }
}
