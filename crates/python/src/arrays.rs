//! The bytes of NumPy arrays of any type.

use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use microtome::{ElementType, Tensor};
use numpy::npyffi::{self, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// A smaller array is copied sooner than it is shared.
const MIN_SHARED_BYTES: usize = 16 << 10;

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

    /// A tensor for one call. A large one reads the array where it lies, as ONNX Runtime does.
    #[inline]
    pub fn lend(&self, element_type: ElementType) -> microtome::Result<Tensor> {
        let (shape, length) = (self.shape(), self.0.len() * self.0.dtype().itemsize());
        if length < MIN_SHARED_BYTES {
            return self.with_bytes(|bytes| Tensor::from_bytes(element_type, shape, bytes));
        }
        let bytes = ArrayBytes {
            bytes: ptr::slice_from_raw_parts(data(&self.0), length),
            _array: self.0.clone().unbind(),
        };
        Tensor::from_shared(element_type, shape, Arc::new(bytes))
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

/// The bytes of an array. NumPy refuses to move them while this refers to it.
struct ArrayBytes {
    bytes: *const [u8],
    _array: Py<PyUntypedArray>,
}

// SAFETY: the bytes are only read, and belong to no thread.
unsafe impl Send for ArrayBytes {}
// SAFETY: as above.
unsafe impl Sync for ArrayBytes {}

impl AsRef<[u8]> for ArrayBytes {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the array keeps them. They are only copied, so a writer changes just which we get.
        unsafe { &*self.bytes }
    }
}

/// Keeps the memory of an array.
#[pyclass(frozen, module = "microtome._native")]
struct Output {
    _tensor: Tensor,
}

/// An array of the elements of `tensor`. A large one takes its memory over.
#[inline]
pub fn from_tensor<'py>(
    dtype: &Bound<'py, PyArrayDescr>,
    mut tensor: Tensor,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, length) = (dtype.py(), tensor.as_bytes().len());
    if length < MIN_SHARED_BYTES || dtype.itemsize() != tensor.element_type().size() {
        return from_bytes(dtype, tensor.shape(), tensor.as_bytes());
    }
    let bytes = tensor.as_bytes_mut().as_mut_ptr();
    // SAFETY: the bytes do not move with the tensor, which the array keeps from here on. NumPy takes
    // over the reference to its owner even if it fails.
    unsafe {
        let array = new_array(dtype, tensor.shape(), bytes)?;
        let owner = Bound::new(py, Output { _tensor: tensor })?.into_ptr();
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), owner) {
            0 => Ok(array.into_any()),
            _ => Err(PyErr::fetch(py)),
        }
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
    // SAFETY: the array is new, contiguous, of plain numbers and just as large.
    unsafe {
        let array = new_array(dtype, shape, ptr::null_mut())?;
        let length = array.len() * dtype.itemsize();
        fill(std::slice::from_raw_parts_mut(data(&array), length))?;
        Ok(array.into_any())
    }
}

/// A contiguous array of plain numbers, over `bytes` or over its own.
///
/// # Safety
/// Unless `bytes` is null, the array must fit them and not outlive them.
#[inline]
unsafe fn new_array<'py>(
    dtype: &Bound<'py, PyArrayDescr>,
    shape: &[usize],
    bytes: *mut u8,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let flags = match bytes.is_null() {
        true => 0,
        false => npyffi::NPY_ARRAY_WRITEABLE,
    };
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
            bytes.cast(),
            flags,
            ptr::null_mut(),
        );
        Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked::<PyUntypedArray>()
    };

    if dtype.has_object() {
        return Err(PyValueError::new_err("bytes make no array of objects"));
    }
    Ok(array)
}

#[inline]
fn data(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: the pointer is to a live array.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data }.cast()
}
