//! Why a request has no answer, in terms that every protocol can express.

use std::fmt;

use microtome::ErrorKind;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: Kind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Invalid,
    Unauthenticated,
    NotFound,
    WrongMethod,
    TooLarge,
    /// The model's files cannot be served, or it has been unloaded.
    Unloadable,
    /// The device's quota has no room for the model or the request.
    NoMemory,
    Overloaded,
    DeadlinePassed,
    /// No device answers.
    Unavailable,
    Internal,
}

impl Kind {
    pub fn because(self, message: impl fmt::Display) -> Failure {
        Failure {
            kind: self,
            message: message.to_string(),
        }
    }
}

impl Failure {
    /// The same failure, with the place where it arose.
    pub fn within(self, place: impl fmt::Display) -> Self {
        self.kind.because(format_args!("{place}: {self}"))
    }
}

/// Returns a failure of this kind, with a formatted message.
macro_rules! fail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::failure::Kind::$kind.because(format_args!($($message)+)))
    };
}
pub(crate) use fail;

/// A client's text in quotes, and cut short so that a message stays small.
pub fn quoted(text: &str) -> String {
    const MAX_SHOWN_BYTES: usize = 100;
    let shown = &text[..text.floor_char_boundary(MAX_SHOWN_BYTES)];
    let rest = if shown.len() < text.len() { "..." } else { "" };
    format!("{shown:?}{rest}")
}

impl From<microtome::Error> for Failure {
    fn from(error: microtome::Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::DeviceLost => Kind::Unavailable,
            ErrorKind::OutOfMemory => Kind::NoMemory,
            ErrorKind::Internal | ErrorKind::Io | ErrorKind::WrongState => Kind::Internal,
            _ => Kind::Invalid,
        };
        kind.because(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
