//! Memory that is charged to a budget, aligned to a cache line and zeroed.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use microtome_compiler::{Budget, Charge, Error};
use microtome_os::Allocation;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Bytes in a cache line.
pub const LINE: usize = 64;

/// A type that any aligned bytes can be viewed as.
pub trait Plain: Copy + FromBytes + IntoBytes + Immutable + KnownLayout {}

impl<T: Copy + FromBytes + IntoBytes + Immutable + KnownLayout> Plain for T {}

/// Views aligned bytes as whole elements.
#[inline(always)]
pub fn view<T: Plain>(bytes: &[u8]) -> &[T] {
    let Ok((elements, _)) = <[T]>::ref_from_prefix(bytes) else {
        panic!("a tensor is not aligned")
    };
    elements
}

/// Views aligned bytes as whole elements.
#[inline(always)]
pub fn view_mut<T: Plain>(bytes: &mut [u8]) -> &mut [T] {
    let Ok((elements, _)) = <[T]>::mut_from_prefix(bytes) else {
        panic!("a tensor is not aligned")
    };
    elements
}

/// A slice of fixed length that gives its bytes back to the budget when it is dropped.
pub struct Buffer<T> {
    lines: Allocation,
    length: usize,
    elements: PhantomData<T>,
    _charge: Charge,
}

impl<T: Plain> Buffer<T> {
    pub fn zeroed(length: usize, budget: &Budget, purpose: &str) -> Result<Self, Error> {
        const { assert!(align_of::<T>() <= LINE) };
        let count = length.saturating_mul(size_of::<T>()).div_ceil(LINE);
        let bytes = count.saturating_mul(LINE);
        let charge = budget.charge(bytes, purpose)?;
        let Some(mut lines) = Allocation::zeroed(bytes) else {
            drop(charge);
            return Err(budget.refused(bytes, purpose).into());
        };
        lines.resident(0..bytes);
        Ok(Self {
            lines,
            length,
            elements: PhantomData,
            _charge: charge,
        })
    }

    pub fn from_fn(
        length: usize,
        budget: &Budget,
        purpose: &str,
        mut element: impl FnMut(usize) -> T,
    ) -> Result<Self, Error> {
        let mut buffer = Self::zeroed(length, budget, purpose)?;
        for (index, slot) in buffer.iter_mut().enumerate() {
            *slot = element(index);
        }
        Ok(buffer)
    }
}

impl<T: Plain> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `zeroed` made the lines long and aligned enough, and any bytes are a valid `T`.
        unsafe { std::slice::from_raw_parts(self.lines.as_ptr().cast(), self.length) }
    }
}

impl<T: Plain> DerefMut for Buffer<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and a `T` has no padding to leave in the lines.
        unsafe { std::slice::from_raw_parts_mut(self.lines.as_mut_ptr().cast(), self.length) }
    }
}
