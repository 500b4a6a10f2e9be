//! The bytes of NumPy arrays of any type.

use std::ffi::c_int;
use std::ptr;

use numpy::npyffi::{self, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// The Python module for what need not be fast.
pub fn helpers(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import(pyo3::intern!(py, "microtome._arrays"))
}

/// An array whose elements lie in row-major order with no gaps.
pub struct Dense<'py>(Bound<'py, PyUntypedArray>);

impl<'py> Dense<'py> {
    /// `value` as an array of `dtype`, copied only if it must be. An error calls it `what`.
    #[inline]
    pub fn convert(
        value: &Bound<'py, PyAny>,
        dtype: &Bound<'py, PyArrayDescr>,
        what: impl FnOnce() -> String,
    ) -> PyResult<Self> {
        if let Some(array) = Self::as_it_is(value, dtype) {
            return Ok(array);
        }
        let array = helpers(value.py())?.call_method1("numbers", (what(), value, dtype))?;
        Self::as_it_is(&array, dtype)
            .ok_or_else(|| PyValueError::new_err("NumPy did not make a contiguous array"))
    }

    #[inline]
    fn as_it_is(value: &Bound<'py, PyAny>, dtype: &Bound<'py, PyArrayDescr>) -> Option<Self> {
        let array = value.cast::<PyUntypedArray>().ok()?;
        let fits = array.is_c_contiguous() && array.dtype().is_equiv_to(dtype);
        fits.then(|| Self(array.clone()))
    }

    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// Lends the bytes to `read`, which cannot run Python code since it is `Send`.
    #[inline]
    pub fn with_bytes<R>(&self, read: impl FnOnce(&[u8]) -> R + Send) -> R {
        let length = self.0.len() * self.0.dtype().itemsize();
        if length == 0 {
            return read(&[]);
        }
        // SAFETY: a contiguous array has that many bytes, and none can free them while we have the GIL.
        read(unsafe { std::slice::from_raw_parts(data(&self.0), length) })
    }

    /// Copies the bytes to a place of just their size.
    pub fn copy_to(&self, place: &mut [u8]) -> PyResult<()> {
        self.with_bytes(|bytes| {
            if bytes.len() != place.len() {
                return Err(PyValueError::new_err("an array was resized as it was read"));
            }
            place.copy_from_slice(bytes);
            Ok(())
        })
    }
}

/// A new array that holds a copy of `bytes`.
#[inline]
pub fn from_bytes<'py>(
    dtype: &Bound<'py, PyArrayDescr>,
    shape: &[usize],
    bytes: &[u8],
) -> PyResult<Bound<'py, PyAny>> {
    filled(dtype, shape, |target| {
        if target.len() != bytes.len() {
            let message = format!("{} bytes are no {dtype} array of {shape:?}", bytes.len());
            return Err(PyValueError::new_err(message));
        }
        target.copy_from_slice(bytes);
        Ok(())
    })
}

/// A new array of numbers, all of whose bytes `fill` writes.
#[inline]
pub fn filled<'py>(
    dtype: &Bound<'py, PyArrayDescr>,
    shape: &[usize],
    fill: impl FnOnce(&mut [u8]) -> PyResult<()>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = dtype.py();
    let rank = c_int::try_from(shape.len())?;

    // SAFETY: NumPy takes over the reference to the type, and only reads the sizes, which have the
    // layout of its own. It refuses those that are negative as `isize`.
    let array = unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            dtype.clone().into_dtype_ptr(),
            rank,
            shape.as_ptr().cast::<npy_intp>().cast_mut(),
            ptr::null_mut(),
            ptr::null_mut(),
            0,
            ptr::null_mut(),
        );
        Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked::<PyUntypedArray>()
    };

    if dtype.has_object() {
        return Err(PyValueError::new_err("bytes make no array of objects"));
    }
    let length = array.len() * dtype.itemsize();
    // SAFETY: the array is new, contiguous, of plain numbers and just as large.
    fill(unsafe { std::slice::from_raw_parts_mut(data(&array), length) })?;
    Ok(array.into_any())
}

#[inline]
fn data(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: the pointer is to a live array.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data }.cast()
}
