//! Writes to the log of an ORT session, whose settings decide what is shown.

use std::fmt::Display;
use std::panic::Location;

use ort_sys::{OrtLogger, OrtLoggingLevel};

use super::{Api, c_string, call};

#[derive(Clone, Copy)]
pub struct Logger {
    api: Api,
    logger: *const OrtLogger,
}

// SAFETY: any thread may write to ORT's loggers.
unsafe impl Send for Logger {}
// SAFETY: as above.
unsafe impl Sync for Logger {}

impl Logger {
    /// # Safety
    ///
    /// `logger` outlives every use of the result.
    pub unsafe fn new(api: Api, logger: *const OrtLogger) -> Self {
        Self { api, logger }
    }

    #[track_caller]
    pub fn info(self, message: impl Display) {
        self.write(OrtLoggingLevel::ORT_LOGGING_LEVEL_INFO, &message);
    }

    #[track_caller]
    pub fn warn(self, message: impl Display) {
        self.write(OrtLoggingLevel::ORT_LOGGING_LEVEL_WARNING, &message);
    }

    #[track_caller]
    fn write(self, level: OrtLoggingLevel, message: &dyn Display) {
        let place = Location::caller();
        let (message, file) = (c_string(&message.to_string()), c_string(place.file()));
        let (message, file, line) = (message.as_ptr(), file.as_ptr(), place.line().cast_signed());
        let origin = c"Microtome".as_ptr();
        // SAFETY: the logger is alive, and ORT copies the strings.
        let _ = unsafe {
            call!(
                self.api,
                Logger_LogMessage(self.logger, level, message, file, line, origin)
            )
        };
    }
}
