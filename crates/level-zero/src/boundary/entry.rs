//! Makes a C function of a Rust function.
//!
//! The header's pointer type gives the C arguments, and the Rust function's own signature says what
//! each becomes. So a function that does not match its header does not compile.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Failure, Result};
use crate::sys::*;

/// What a C argument of type `Raw` can become.
pub trait FromC<Raw>: Sized {
    /// # Safety
    ///
    /// A pointer is null, or else what the specification demands of that argument, for as long as
    /// the value lives.
    unsafe fn from_c(raw: Raw) -> Result<Self>;
}

impl<T> FromC<T> for T {
    unsafe fn from_c(raw: T) -> Result<T> {
        Ok(raw)
    }
}

/// What a function that succeeds can return to C as a `Raw`.
pub trait IntoC<Raw> {
    fn success(self) -> Raw;

    fn failure(code: ze_result_t) -> Raw;
}

impl IntoC<ze_result_t> for () {
    fn success(self) -> ze_result_t {
        ZE_RESULT_SUCCESS
    }

    fn failure(code: ze_result_t) -> ze_result_t {
        code
    }
}

/// A code that is no error, such as "not ready".
impl IntoC<ze_result_t> for ze_result_t {
    fn success(self) -> ze_result_t {
        self
    }

    fn failure(code: ze_result_t) -> ze_result_t {
        code
    }
}

impl<T> IntoC<*mut T> for *mut T {
    fn success(self) -> *mut T {
        self
    }

    fn failure(_: ze_result_t) -> *mut T {
        std::ptr::null_mut()
    }
}

/// A Rust function that can stand behind a C pointer of type `Pointer`.
pub trait Entry<Pointer, Signature> {
    fn address(self) -> usize;
}

fn guard<Raw, Value: IntoC<Raw>>(call: impl FnOnce() -> Result<Value>) -> Raw {
    let outcome = catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| {
        let message = "a fault in Microtome itself, which standard error describes";
        Err(Failure::new(ZE_RESULT_ERROR_UNKNOWN, message))
    });
    outcome.map_or_else(|failure| Value::failure(failure.report()), Value::success)
}

/// Implements [`Entry`] for this many arguments, and for every smaller number.
macro_rules! entries {
    () => {
        entries!(@implement);
    };
    ($first:ident $First:ident $FirstRaw:ident $(, $name:ident $Type:ident $Raw:ident)*) => {
        entries!(@implement $first $First $FirstRaw $(, $name $Type $Raw)*);
        entries!($($name $Type $Raw),*);
    };
    (@implement $($name:ident $Type:ident $Raw:ident),*) => {
        impl<Body, Returned, Value, $($Raw, $Type),*>
            Entry<Option<unsafe extern "C" fn($($Raw),*) -> Returned>, (Value, $($Type),*)> for Body
        where
            Body: Fn($($Type),*) -> Result<Value> + Copy,
            Value: IntoC<Returned>,
            $($Type: FromC<$Raw>,)*
        {
            fn address(self) -> usize {
                unsafe extern "C" fn enter<Body, Returned, Value, $($Raw, $Type),*>(
                    $($name: $Raw),*
                ) -> Returned
                where
                    Body: Fn($($Type),*) -> Result<Value> + Copy,
                    Value: IntoC<Returned>,
                    $($Type: FromC<$Raw>,)*
                {
                    const { assert!(size_of::<Body>() == 0) };
                    // SAFETY: the type has no bytes, is `Copy`, and `address` was given a value of it.
                    let body: Body = unsafe { std::mem::zeroed() };
                    // SAFETY: the client keeps to the specification, and the values end with the call.
                    guard(|| body($(unsafe { $Type::from_c($name) }?),*))
                }

                enter::<Body, Returned, Value, $($Raw, $Type),*> as *const () as usize
            }
        }
    };
}

entries!(
    a A RawA, b B RawB, c C RawC, d D RawD, e E RawE, f F RawF,
    g G RawG, h H RawH, i I RawI, j J RawJ, k K RawK, l L RawL
);

/// A function that the driver implements.
pub struct EntryPoint {
    pub(super) name: &'static str,
    pub(super) table: &'static str,
    pub(super) slot: usize,
    pub(super) address: usize,
}

impl EntryPoint {
    pub fn new<Pointer, Signature>(
        name: &'static str,
        function: Function<Pointer>,
        body: impl Entry<Pointer, Signature>,
    ) -> Self {
        Self {
            name,
            table: function.table,
            slot: function.slot,
            address: body.address(),
        }
    }
}

/// Defines a module's `entry_points`, which pairs functions of the API with their implementations.
macro_rules! serve {
    ($($function:ident => $body:expr,)*) => {
        pub(super) fn entry_points() -> Vec<$crate::boundary::EntryPoint> {
            vec![$($crate::boundary::EntryPoint::new(stringify!($function), $function, $body)),*]
        }
    };
}

pub(crate) use serve;
