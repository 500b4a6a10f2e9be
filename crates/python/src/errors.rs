//! The library's errors as the exceptions of `microtome._errors`.

use microtome::ErrorKind;
use pyo3::prelude::*;
use pyo3::{PyErr, import_exception};

import_exception!(microtome._errors, Error);
import_exception!(microtome._errors, InvalidArgument);
import_exception!(microtome._errors, OverCapacity);
import_exception!(microtome._errors, InvalidModel);
import_exception!(microtome._errors, Unsupported);
import_exception!(microtome._errors, OutOfMemory);
import_exception!(microtome._errors, NotFound);
import_exception!(microtome._errors, PermissionDenied);
import_exception!(microtome._errors, Busy);
import_exception!(microtome._errors, DeviceLost);
import_exception!(microtome._errors, Forked);

pub fn exception(error: impl Into<microtome::Error>) -> PyErr {
    let error = error.into();
    let message = error.to_string();
    match error.kind() {
        ErrorKind::InvalidArgument | ErrorKind::InvalidShape | ErrorKind::NoCapacity => {
            InvalidArgument::new_err(message)
        }
        ErrorKind::OverCapacity => OverCapacity::new_err(message),
        ErrorKind::InvalidModel => InvalidModel::new_err(message),
        ErrorKind::Unsupported => Unsupported::new_err(message),
        ErrorKind::OutOfMemory => OutOfMemory::new_err(message),
        ErrorKind::NotFound => NotFound::new_err(message),
        ErrorKind::PermissionDenied => PermissionDenied::new_err(message),
        ErrorKind::Busy => Busy::new_err(message),
        ErrorKind::DeviceLost => DeviceLost::new_err(message),
        ErrorKind::Forked => Forked::new_err(message),
        _ => Error::new_err(message),
    }
}

/// Lets `?` raise the library's errors.
pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Into<microtome::Error>> OrRaise<T> for Result<T, E> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}
