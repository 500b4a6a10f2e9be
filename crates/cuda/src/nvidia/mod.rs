//! NVIDIA's libraries, loaded at run time, under types that own their handles.
//!
//! Every function is looked up when its library is loaded, so a library that is absent or too old
//! is an error then, and never a panic later.

pub(crate) mod cublas;
pub(crate) mod cudnn;
pub(crate) mod cupti;
pub(crate) mod driver;
mod loader;
pub(crate) mod nvrtc;
pub(crate) mod stream;

use std::ffi::{CStr, c_char};

use crate::Precision;
use crate::schedule::Problem;

/// What a library is asked to find algorithms for.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub problem: Problem,
    pub rows: usize,
    pub precision: Precision,
    /// The SMs of the slice, unless it is the whole card.
    pub sm_limit: Option<usize>,
    pub workspace_bytes: usize,
    /// How many suggestions are wanted.
    pub candidates: usize,
}

/// An opaque pointer. Each library lets any thread use its handles, one thread at a time.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub(crate) struct Handle(usize);

/// Declares a library's table of functions, and `get`, which loads it once.
macro_rules! functions {
    ($wanted:expr; $(fn $name:ident($($argument:ty),* $(,)?) -> $result:ty;)*) => {
        #[allow(non_snake_case, reason = "the names are the library's")]
        pub(crate) struct Api {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) -> $result,)*
            _library: libloading::Library,
        }

        impl Api {
            pub(crate) fn get() -> $crate::error::Result<&'static Self> {
                static API: std::sync::OnceLock<$crate::error::Result<Api>> =
                    std::sync::OnceLock::new();
                let load = || {
                    let library = $wanted.open()?;
                    Ok(Self {
                        // SAFETY: the signature is that of the library's header, and the table
                        // keeps the library loaded.
                        $($name: unsafe { $wanted.function(&library, stringify!($name)) }?,)*
                        _library: library,
                    })
                };
                API.get_or_init(load).as_ref().map_err(Clone::clone)
            }
        }
    };
}

/// Calls a function that returns a status, of which zero is success.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),* $(,)?)) => {
        match ($api.$name)($($argument),*) {
            0 => Ok(()),
            status => Err($crate::Error::Call {
                call: stringify!($name),
                status: $api.describe(status),
            }),
        }
    };
}

use {call, functions};

/// The name that a library gave a status.
///
/// # Safety
/// `name` is null or a C string.
unsafe fn status_name(name: *const c_char, status: i32) -> String {
    if name.is_null() {
        return format!("status {status}");
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(name) }
        .to_string_lossy()
        .into_owned()
}
