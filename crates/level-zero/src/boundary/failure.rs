//! Result codes, and the sentence that explains the last one.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::{CString, c_char};

use microtome::ErrorKind;

use super::c_string;
use crate::sys::*;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// A call's error code, and its cause.
pub struct Failure {
    pub code: ze_result_t,
    pub message: Cow<'static, str>,
}

thread_local! {
    static LAST: RefCell<CString> = RefCell::default();
}

impl Failure {
    pub fn new(code: ze_result_t, message: impl Into<Cow<'static, str>>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }

    pub fn invalid(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ZE_RESULT_ERROR_INVALID_ARGUMENT, message)
    }

    pub fn unsupported(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE, message)
    }

    /// An enumeration or a set of flags, called `what`, has a value that Level Zero does not define.
    pub fn enumeration(what: &str, value: u32) -> Self {
        let message = format!("{value:#x} is no valid value for {what}");
        Self::new(ZE_RESULT_ERROR_INVALID_ENUMERATION, message)
    }

    /// Keeps the cause for [`last_failure`], and returns the code.
    pub(super) fn report(self) -> ze_result_t {
        // A call from an exit handler may come after the thread's storage has gone.
        let _ = LAST.try_with(|last| last.replace(c_string(&self.message)));
        self.code
    }
}

/// Why this thread's last failed call failed. The text lasts until the next one.
pub fn last_failure() -> *const c_char {
    LAST.try_with(|last| last.borrow().as_ptr())
        .unwrap_or(c"".as_ptr())
}

impl From<microtome::Error> for Failure {
    fn from(error: microtome::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::InvalidArgument | ErrorKind::InvalidShape | ErrorKind::WrongState => {
                ZE_RESULT_ERROR_INVALID_ARGUMENT
            }
            ErrorKind::OverCapacity => ZE_RESULT_ERROR_INVALID_SIZE,
            ErrorKind::InvalidModel => ZE_RESULT_ERROR_INVALID_NATIVE_BINARY,
            ErrorKind::Unsupported => ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
            ErrorKind::OutOfMemory => ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
            ErrorKind::NotFound | ErrorKind::Busy => ZE_RESULT_ERROR_NOT_AVAILABLE,
            ErrorKind::PermissionDenied => ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS,
            ErrorKind::DeviceLost | ErrorKind::Forked => ZE_RESULT_ERROR_DEVICE_LOST,
            ErrorKind::CaptureUnsupported => ZE_RESULT_ERROR_GRAPH_CAPTURE_UNSUPPORTED,
            ErrorKind::CaptureMerge => ZE_RESULT_ERROR_GRAPH_CAPTURE_MERGE_ATTEMPT,
            ErrorKind::InternalEvent => ZE_RESULT_ERROR_GRAPH_INTERNAL_EVENT,
            ErrorKind::UnjoinedForks => ZE_RESULT_ERROR_GRAPH_UNJOINED_FORKS,
            ErrorKind::InvalidGraph => ZE_RESULT_ERROR_INVALID_GRAPH,
            _ => ZE_RESULT_ERROR_UNKNOWN,
        };
        Self::new(code, error.to_string())
    }
}
