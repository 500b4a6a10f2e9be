//! Calls into ORT, and the way back for failures.

mod logger;
pub mod sys;
mod value;

use std::ffi::{CStr, CString, c_char};
use std::fmt;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ort_sys::{OrtApi, OrtApiBase, OrtErrorCode, OrtStatusPtr};

pub use self::logger::Logger;
pub use self::value::{Call, Value};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// Calls one of ORT's functions that return a status.
macro_rules! call {
    ($api:expr, $function:ident($($argument:expr),*)) => {
        $api.check(($api.$function)($($argument),*))
    };
}

/// Calls one whose last parameter receives a number, a flag or a pointer, and gives that.
macro_rules! get {
    ($api:expr, $function:ident($($argument:expr),*)) => {{
        let mut result = Default::default();
        $crate::boundary::call!($api, $function($($argument,)* &raw mut result)).map(|()| result)
    }};
}

/// The same for an enumeration, which it gives as a number since a newer ORT may have more variants.
macro_rules! get_code {
    ($api:expr, $function:ident($($argument:expr),*)) => {{
        let mut code = 0_i32;
        $crate::boundary::call!($api, $function($($argument,)* (&raw mut code).cast())).map(|()| code)
    }};
}

/// Calls a function that counts an object's items, and then the one that lists them.
macro_rules! list {
    ($api:expr, $count:ident, $items:ident($object:expr)) => {
        $crate::boundary::get!($api, $count($object)).and_then(|count| {
            let mut items = vec![Default::default(); count];
            if count > 0 {
                $crate::boundary::call!($api, $items($object, items.as_mut_ptr(), count))?;
            }
            Ok(items)
        })
    };
}

pub(crate) use {call, get, get_code, list};

/// The functions of the ORT that loaded the plugin.
#[derive(Clone, Copy)]
pub struct Api {
    table: &'static OrtApi,
    /// ORT's minor version: 32 for 1.32.
    pub version: u32,
}

impl Api {
    /// The table, or else the status that says that this ORT is too old.
    pub fn new(base: &OrtApiBase) -> Result<Self, OrtStatusPtr> {
        // SAFETY: ORT's version string and tables are static, and `CreateStatus` is in every table.
        unsafe {
            let name = text((base.GetVersionString)());
            let version = name.split('.').nth(1).and_then(|minor| minor.parse().ok());
            if let Some(table) = (base.GetApi)(sys::API_VERSION).as_ref() {
                let version = version.unwrap_or(sys::API_VERSION);
                return Ok(Self { table, version });
            }
            let needed = sys::API_VERSION;
            let message = format!("Microtome needs ONNX Runtime 1.{needed} or newer, not {name}");
            let create_status = (*(base.GetApi)(1)).CreateStatus;
            Err(create_status(
                OrtErrorCode::ORT_FAIL,
                c_string(&message).as_ptr(),
            ))
        }
    }

    /// The functions that only providers call.
    pub fn for_providers(self) -> &'static sys::EpApi {
        // SAFETY: the table is static, and starts with these fields in every supported version.
        unsafe { &*(self.GetEpApi)().cast() }
    }

    /// Takes over a status that one of the table's functions returned.
    #[inline]
    pub fn check(self, status: OrtStatusPtr) -> Result<()> {
        match status.0.is_null() {
            true => Ok(()),
            false => Err(Failure::Ort(Owned::new(status.0, self.ReleaseStatus), self)),
        }
    }

    /// Does the work of a function that ORT has called. A failure or a panic becomes its status.
    #[inline]
    pub fn answer(self, work: impl FnOnce() -> Result<()>) -> OrtStatusPtr {
        match without_panic(work) {
            Ok(()) => OrtStatusPtr::default(),
            Err(Failure::Ort(status, _)) => OrtStatusPtr(status.into_raw()),
            Err(Failure::Own(code, message)) => {
                // SAFETY: ORT copies the message.
                unsafe { (self.CreateStatus)(code, c_string(&message).as_ptr()) }
            }
        }
    }
}

impl Deref for Api {
    type Target = OrtApi;

    fn deref(&self) -> &OrtApi {
        self.table
    }
}

/// Turns a panic into a failure. The panic hook has printed its cause.
#[inline]
pub fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(work));
    result.unwrap_or_else(|_| Err(Failure::new("Microtome has panicked")))
}

/// Frees one of the plugin's objects for a function that has no status to return.
///
/// # Safety
///
/// `object` came from `Box::into_raw`, and is not used again.
pub unsafe fn release<T>(object: *mut T) {
    // SAFETY: the caller's promise.
    let object = unsafe { Box::from_raw(object) };
    // The panic hook has printed the cause, and there is nobody else to tell.
    let _ = catch_unwind(AssertUnwindSafe(|| drop(object)));
}

/// Why a call has failed.
pub enum Failure {
    /// A status of ORT's, which goes back to it unchanged.
    Ort(Owned<ort_sys::OrtStatus>, Api),
    Own(OrtErrorCode, String),
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self::Own(OrtErrorCode::ORT_FAIL, message.into())
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::Own(OrtErrorCode::ORT_INVALID_ARGUMENT, message.into())
    }
}

impl From<microtome::Error> for Failure {
    fn from(error: microtome::Error) -> Self {
        use microtome::ErrorKind::{InvalidArgument, InvalidShape};
        match error.kind() {
            InvalidArgument | InvalidShape => Self::invalid(error.to_string()),
            _ => Self::new(error.to_string()),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ort(status, api) => {
                // SAFETY: the status is alive, and owns its message.
                unsafe { text((api.GetErrorMessage)(status.get())) }.fmt(formatter)
            }
            Self::Own(_, message) => message.fmt(formatter),
        }
    }
}

/// An object of ORT's that the plugin must release.
pub struct Owned<T> {
    pointer: *mut T,
    release: unsafe extern "system" fn(*mut T),
}

impl<T> Owned<T> {
    /// Takes charge of what one of ORT's functions has just made.
    pub fn new(pointer: *mut T, release: unsafe extern "system" fn(*mut T)) -> Self {
        Self { pointer, release }
    }

    pub fn get(&self) -> *mut T {
        self.pointer
    }

    fn into_raw(self) -> *mut T {
        std::mem::ManuallyDrop::new(self).pointer
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is ours, and ORT's functions that release also take null.
        unsafe { (self.release)(self.pointer) }
    }
}

/// A copy of one of ORT's strings. Null stands for the empty one.
///
/// # Safety
///
/// `string` is null or ends in a zero byte.
pub unsafe fn text(string: *const c_char) -> String {
    match string.is_null() {
        true => String::new(),
        // SAFETY: the caller's promise.
        false => unsafe { CStr::from_ptr(string) }
            .to_string_lossy()
            .into_owned(),
    }
}

/// `text` for C, in which a zero byte is spelled out.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// One of ORT's arrays, whose pointer may be null if it is empty.
///
/// # Safety
///
/// `start` points to `length` items that stay as they are for `'a`.
pub unsafe fn slice<'a, T>(start: *const T, length: usize) -> &'a [T] {
    match length {
        0 => &[],
        // SAFETY: the caller's promise.
        _ => unsafe { std::slice::from_raw_parts(start, length) },
    }
}
