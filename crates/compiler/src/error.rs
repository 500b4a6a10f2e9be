//! What can go wrong, at load and at run time.

use std::fmt;

use crate::OverBudget;
use crate::ir::ValueId;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns an [`Error`] of the given kind, with a formatted message.
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)))
    };
}

/// Returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::error::bail!($kind, $($message)+);
        }
    };
}

pub(crate) use microtome_onnx::quoted;
pub(crate) use {bail, ensure};

/// Why a model could not be read, imported, bound or run in stages.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// What the importer must learn to go on, if that is the cause.
    pub(crate) need: Option<Need>,
}

/// Something that an operator has to know, and that is open while it is imported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// The elements of a value.
    Constant(ValueId),
    /// The same, though expressions over symbols would do.
    Lengths(ValueId),
    /// The values of the symbols.
    Symbols,
    /// The node has no form in a graph. It must run on the host, between two stages.
    Host,
}

impl From<Need> for Error {
    fn from(need: Need) -> Self {
        Self {
            need: Some(need),
            ..Self::unsupported("it depends on something that is known only when the model runs")
        }
    }
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The file is not a valid ONNX model.
    InvalidModel,
    /// The model is valid, and needs something that is not implemented.
    Unsupported,
    /// The model cannot run at the given input shapes.
    InvalidShape,
    /// A parameter buffer does not fit the model.
    InvalidParameters,
    /// The budget is spent.
    OutOfMemory,
    /// A file could not be read.
    Io,
    /// A run in stages met data that has no result.
    Fault(Fault),
    /// A run in stages was cut short, or lost its device.
    Cancelled,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// A refusal of something valid that is not implemented.
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            need: None,
        }
    }

    /// Says where the error arose.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        Self {
            message: format!("{place}: {}", self.message),
            ..self
        }
    }
}

impl From<microtome_onnx::Error> for Error {
    fn from(error: microtome_onnx::Error) -> Self {
        use microtome_onnx::ErrorKind as Kind;
        let kind = match error.kind() {
            Kind::InvalidModel => ErrorKind::InvalidModel,
            Kind::Unsupported => ErrorKind::Unsupported,
            Kind::OutOfMemory => ErrorKind::OutOfMemory,
            Kind::Io => ErrorKind::Io,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<OverBudget> for Error {
    fn from(over: OverBudget) -> Self {
        Self::new(ErrorKind::OutOfMemory, over.to_string())
    }
}

/// What a row's own data can do wrong while it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// An index lies outside the axis that it selects from.
    IndexOutOfRange {
        /// The index.
        index: i64,
        /// The length of the axis.
        size: usize,
    },
    /// A bad sequence length, an unknown category, or an integer divisor of zero.
    InvalidValue {
        /// The offending value.
        value: i64,
    },
    /// Data has made an output larger than the room for it.
    OverCapacity {
        /// Its position among the outputs.
        output: usize,
        /// How many elements it has.
        elements: usize,
    },
    /// A run in stages has failed with an [`Error`], which its device keeps.
    Reported {
        /// What the device keeps it under.
        number: u64,
    },
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IndexOutOfRange { index, size } => {
                write!(
                    formatter,
                    "index {index} is out of range for {size} entries"
                )
            }
            Self::InvalidValue { value } => write!(
                formatter,
                "{value} is not valid as a sequence length, category or integer divisor"
            ),
            Self::OverCapacity { output, elements } => {
                write!(
                    formatter,
                    "output {output} has no room for {elements} elements"
                )
            }
            Self::Reported { number } => {
                write!(formatter, "a stage has failed with error {number}")
            }
        }
    }
}

impl std::error::Error for Fault {}
