//! The pointers that a client passes.
//!
//! These types are made only from the arguments of a call, whose extents the specification
//! promises. That promise is what their methods rest on.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::NonNull;

use super::entry::FromC;
use super::{Failure, Result};
use crate::saturate;
use crate::sys::*;

fn non_null<T>(pointer: *const T) -> Result<NonNull<T>> {
    NonNull::new(pointer.cast_mut()).ok_or_else(|| {
        let message = "a pointer that the call needs is null";
        Failure::new(ZE_RESULT_ERROR_INVALID_NULL_POINTER, message)
    })
}

impl<T> FromC<*const T> for &T {
    unsafe fn from_c(raw: *const T) -> Result<Self> {
        // SAFETY: the caller's promise.
        non_null(raw).map(|pointer| unsafe { pointer.as_ref() })
    }
}

impl<T> FromC<*mut T> for &mut T {
    unsafe fn from_c(raw: *mut T) -> Result<Self> {
        // SAFETY: the caller's promise.
        non_null(raw).map(|mut pointer| unsafe { pointer.as_mut() })
    }
}

/// An optional argument.
impl<Pointee, T: FromC<*mut Pointee>> FromC<*mut Pointee> for Option<T> {
    unsafe fn from_c(raw: *mut Pointee) -> Result<Self> {
        // SAFETY: the caller's promise.
        (!raw.is_null())
            .then(|| unsafe { T::from_c(raw) })
            .transpose()
    }
}

/// Where a result goes. It may be uninitialised.
pub struct Out<T>(NonNull<T>);

impl<T> FromC<*mut T> for Out<T> {
    unsafe fn from_c(raw: *mut T) -> Result<Self> {
        non_null(raw).map(Self)
    }
}

impl<T> Out<T> {
    /// Writes the result. It cannot fail, and returns a `Result` so that it can end a function.
    pub fn set(&self, value: T) -> Result {
        // SAFETY: the client gave room for one.
        unsafe { self.0.write(value) };
        Ok(())
    }
}

/// A structure of the bindings with every field zero.
pub fn zeroed<T: Copy>() -> T {
    // SAFETY: it is used for C structures, which hold only numbers and raw pointers.
    unsafe { std::mem::zeroed() }
}

/// A structure to fill, which begins with the client's `stype` and `pNext`.
pub struct Properties<T>(NonNull<T>);

impl<T> FromC<*mut T> for Properties<T> {
    unsafe fn from_c(raw: *mut T) -> Result<Self> {
        non_null(raw).map(Self)
    }
}

impl<T: Copy> Properties<T> {
    /// Writes every field but those two.
    pub fn fill(&self, value: T) -> Result {
        const HEAD: usize = size_of::<ze_base_properties_t>();
        let (source, target) = ((&raw const value).cast::<u8>(), self.0.cast::<u8>());
        // SAFETY: both are whole structures that begin with the head.
        unsafe {
            source
                .add(HEAD)
                .copy_to_nonoverlapping(target.add(HEAD).as_ptr(), size_of::<T>() - HEAD);
        }
        Ok(())
    }

    fn head(&self) -> ze_base_properties_t {
        // SAFETY: the structure begins with one.
        unsafe { self.0.cast().read() }
    }

    pub fn structure_type(&self) -> u32 {
        self.head().stype
    }

    /// The structures chained to it, if its `stype` is one of `types`. Clients such as hwloc leave
    /// both fields uninitialised.
    pub fn extensions(&self, types: &[u32]) -> Chain {
        match types.contains(&self.structure_type()) {
            true => Chain::after(self.head().pNext),
            false => Chain::after(std::ptr::null()),
        }
    }
}

/// The structures that a `pNext` leads to.
pub struct Chain(*const ze_base_properties_t);

impl FromC<*const c_void> for Chain {
    unsafe fn from_c(raw: *const c_void) -> Result<Self> {
        Ok(Self::after(raw))
    }
}

impl Chain {
    /// `next` is the `pNext` of a structure that the client passed.
    pub fn after(next: *const c_void) -> Self {
        Self(next.cast())
    }

    fn position<T>(&self, structure_type: u32) -> Option<NonNull<T>> {
        let mut link = NonNull::new(self.0.cast_mut())?;
        loop {
            // SAFETY: every structure in a chain begins with this.
            let head = unsafe { link.read() };
            if head.stype == structure_type {
                return Some(link.cast());
            }
            link = NonNull::new(head.pNext.cast())?;
        }
    }

    /// The input structure of this type, which must be `T`'s.
    pub fn read<T: Copy>(&self, structure_type: u32) -> Option<T> {
        // SAFETY: the client says that it is a `T`.
        self.position(structure_type)
            .map(|found| unsafe { found.read() })
    }

    /// Fills the output structure of this type, which must be `T`'s, if there is one.
    pub fn fill<T: Copy>(&self, structure_type: u32, value: T) -> Result {
        self.position(structure_type)
            .map_or(Ok(()), |found| Properties(found).fill(value))
    }
}

/// An array whose length is in another argument. It may be null.
pub struct Array<T>(*mut T);

impl<T> FromC<*mut T> for Array<T> {
    unsafe fn from_c(raw: *mut T) -> Result<Self> {
        Ok(Self(raw))
    }
}

impl<T> FromC<*const T> for Array<T> {
    unsafe fn from_c(raw: *const T) -> Result<Self> {
        Ok(Self::at(raw))
    }
}

impl<T> Array<T> {
    /// `start` is in a structure that the client passed, or is an argument without a type.
    pub fn at(start: *const T) -> Self {
        Self(start.cast_mut())
    }

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }
}

impl<T: Copy> Array<T> {
    /// Its elements, of which the client has said that there are `length`.
    pub fn elements(&self, length: usize) -> Result<&[T]> {
        if length == 0 {
            return Ok(&[]);
        }
        // SAFETY: the client's word.
        Ok(unsafe { std::slice::from_raw_parts(non_null(self.0)?.as_ptr(), length) })
    }

    /// Writes its first elements, for which the client has said that there is room.
    pub fn write(&self, values: &[T]) -> Result {
        if !values.is_empty() {
            let target = non_null(self.0)?.as_ptr();
            // SAFETY: the client's word.
            unsafe { target.copy_from(values.as_ptr(), values.len()) };
        }
        Ok(())
    }
}

/// The room in an array. Zero, or a null array, asks how much there is to fetch.
pub struct Count<Number = u32>(NonNull<Number>);

impl<Number> FromC<*mut Number> for Count<Number> {
    unsafe fn from_c(raw: *mut Number) -> Result<Self> {
        non_null(raw).map(Self)
    }
}

impl Count {
    /// Tells the client how many of `total` items it gets, and returns how many to write.
    fn update<T>(&self, array: &Array<T>, total: usize) -> usize {
        // SAFETY: the count is the client's to read, and ours to write.
        let room = (!array.is_null()).then(|| unsafe { self.0.read() } as usize);
        let written = room.unwrap_or(0).min(total);
        let told = if written == 0 { total } else { written };
        // SAFETY: as above.
        unsafe { self.0.write(saturate(told)) };
        written
    }

    pub fn list<T: Copy>(&self, array: &Array<T>, items: &[T]) -> Result {
        array.write(&items[..self.update(array, items.len())])
    }

    /// What [`Self::list`] has told the client.
    pub fn told(&self) -> u32 {
        // SAFETY: the count is the client's to read.
        unsafe { self.0.read() }
    }

    /// As [`Self::list`], for structures that begin with the client's `stype` and `pNext`.
    pub fn list_properties<T: Copy>(&self, array: &Array<T>, items: &[T]) -> Result {
        let mut pairs = self.targets(array, items.len())?.into_iter().zip(items);
        pairs.try_for_each(|(target, item)| target.fill(*item))
    }

    /// Tells the client how many of `total` such structures it gets, and returns those to fill.
    pub fn targets<T>(&self, array: &Array<T>, total: usize) -> Result<Vec<Properties<T>>> {
        let target = |index| non_null(array.0.wrapping_add(index)).map(Properties);
        (0..self.update(array, total)).map(target).collect()
    }
}

impl Count<usize> {
    /// The room in `array`, unless the client only asks for the size.
    pub fn room<T>(&self, array: &Array<T>) -> Option<usize> {
        // SAFETY: the size is the client's to read.
        let room = (!array.is_null()).then(|| unsafe { self.0.read() });
        room.filter(|&room| room > 0)
    }

    pub fn set(&self, size: usize) -> Result {
        Out(self.0).set(size)
    }

    /// Gives the client as many of `bytes` as it has room for.
    pub fn bytes(&self, array: &Array<u8>, bytes: &[u8]) -> Result {
        let Some(room) = self.room(array) else {
            return self.set(bytes.len());
        };
        let part = &bytes[..room.min(bytes.len())];
        array.write(part)?;
        self.set(part.len())
    }

    /// Gives the client as much of `text` as it has room for, with a terminator.
    pub fn text(&self, array: &Array<c_char>, text: &str) -> Result {
        let array = Array(array.0.cast::<u8>());
        let room = self.room(&array).unwrap_or(usize::MAX);
        let part = &text[..text.floor_char_boundary(room - 1)];
        self.bytes(&array, c_string(part).as_bytes_with_nul())
    }
}

/// A string that the client passed.
pub struct Text<'call>(pub &'call CStr);

impl FromC<*const c_char> for Text<'_> {
    unsafe fn from_c(raw: *const c_char) -> Result<Self> {
        Self::at(raw)
    }
}

impl Text<'_> {
    /// `start` is in a structure that the client passed.
    pub fn at(start: *const c_char) -> Result<Self> {
        // SAFETY: the specification demands a terminator.
        non_null(start).map(|start| Self(unsafe { CStr::from_ptr(start.as_ptr()) }))
    }
}

/// `text` for C, with a space for each zero byte, which would end it early.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// As much of `text` as fits a field of `N` characters with its terminator.
pub fn fixed_text<const N: usize>(text: &str) -> [c_char; N] {
    let part = c_string(&text[..text.floor_char_boundary(N - 1)]);
    let mut field = [0; N];
    for (target, &byte) in field.iter_mut().zip(part.as_bytes()) {
        *target = c_char::from_ne_bytes([byte]);
    }
    field
}
