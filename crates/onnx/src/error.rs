//! What can be wrong with a file.

use std::collections::TryReserveError;
use std::fmt;

/// The result of reading a file.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns an [`Error`] of the given kind, with a formatted message.
#[macro_export]
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)).into())
    };
}

/// Returns an [`Error`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($kind, $($message)+);
        }
    };
}

/// Text from a file as a message shows it: quoted, escaped, and cut short if it is long.
pub fn quoted(text: impl AsRef<[u8]>) -> String {
    const LONGEST: usize = 200;
    let text = text.as_ref();
    let shown = String::from_utf8_lossy(&text[..text.len().min(LONGEST)]);
    let ellipsis = if text.len() > LONGEST { "..." } else { "" };
    format!("{shown:?}{ellipsis}")
}

/// Why a file could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The file is not a valid ONNX model.
    InvalidModel,
    /// The model is valid, and needs something that is not implemented.
    Unsupported,
    /// The system has no memory for it.
    OutOfMemory,
    /// The system could not read it.
    Io,
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Says where the error arose.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.message))
    }
}

impl From<prost::DecodeError> for Error {
    fn from(error: prost::DecodeError) -> Self {
        Self::new(
            ErrorKind::InvalidModel,
            format!("the ONNX file is damaged: {error}"),
        )
    }
}

impl From<crate::wire::Flaw> for Error {
    fn from(_: crate::wire::Flaw) -> Self {
        Self::new(ErrorKind::InvalidModel, "the ONNX file is damaged")
    }
}

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        Self::new(ErrorKind::OutOfMemory, "out of memory for the model's file")
    }
}
