//! What can go wrong with a call, and with an op.

use std::borrow::Cow;
use std::fmt::Display;
use std::io;

use microtome_abi::admin::{Failure, FailureKind};
use microtome_abi::ring::{Completion, MAX_SEGMENTS, Status};

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call. It displays the cause, and usually what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Cow<'static, str>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A value is out of range, has the wrong type, or names nothing.
    InvalidArgument,
    /// The device or the model is not in the state that the call needs.
    WrongState,
    /// The bytes are not a sound ONNX model.
    InvalidModel,
    /// The model does not take these shapes.
    InvalidShape,
    /// The request is sound, but this device does not implement it.
    Unsupported,
    /// The memory quota, or the room for models or plans, is used up.
    OutOfMemory,
    /// No such device or VF exists.
    NotFound,
    /// This user may not use the VF.
    PermissionDenied,
    /// Another tenant has the VF.
    Busy,
    /// The device has been closed or reset, or has died. Open it again.
    DeviceLost,
    /// The handle was made before a `fork`. Open the device again in the child.
    Forked,
    /// The operating system refused something.
    Io,
    /// A fault in Microtome itself.
    Internal,
    /// A list or an event is being captured, and this cannot be done with it meanwhile.
    CaptureUnsupported,
    /// The command would tie two captures together.
    CaptureMerge,
    /// An internal counter was used across the edge of a graph.
    InternalEvent,
    /// A capture ended while a list that had forked from it was not joined.
    UnjoinedForks,
    /// The graph's capture went wrong, so it cannot run.
    InvalidGraph,
    /// Data decides the shape of an output, and no capacity was given for it.
    NoCapacity,
    /// Data made an output larger than its capacity.
    OverCapacity,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    pub(crate) fn invalid(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// For `map_err`: the operating system would not do `action`.
    pub(crate) fn io<E: Into<io::Error>>(action: &str) -> impl FnOnce(E) -> Self {
        move |cause| {
            let cause = cause.into();
            let kind = match cause.kind() {
                io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
                _ => ErrorKind::Io,
            };
            Self::new(kind, format!("cannot {action}: {cause}"))
        }
    }

    pub(crate) fn from_device(failure: Failure) -> Self {
        let kind = match failure.kind() {
            FailureKind::Internal => ErrorKind::Internal,
            FailureKind::InvalidArgument => ErrorKind::InvalidArgument,
            FailureKind::WrongState => ErrorKind::WrongState,
            FailureKind::InvalidModel => ErrorKind::InvalidModel,
            FailureKind::Unsupported => ErrorKind::Unsupported,
            FailureKind::InvalidShape => ErrorKind::InvalidShape,
            FailureKind::OutOfMemory => ErrorKind::OutOfMemory,
            FailureKind::NoCapacity => ErrorKind::NoCapacity,
            FailureKind::Busy => ErrorKind::Busy,
            FailureKind::NotFound => ErrorKind::NotFound,
        };
        Self::new(kind, failure.message)
    }

    /// The same error, with the place where it arose.
    pub(crate) fn within(self, place: impl Display) -> Self {
        Self::new(self.kind, format!("{place}: {self}"))
    }

    /// What kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

#[doc(hidden)]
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

/// Why an op has no outputs. The ops around it are not affected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpError {
    /// The op has not been through a queue, or the device was stopped before it ran.
    #[error("the op was not processed")]
    NotProcessed,
    /// The model has been unloaded, or belongs to another device.
    #[error("the op's model is not loaded on this device")]
    UnknownModel,
    /// The model is loaded but stopped.
    #[error("the op's model is not started")]
    ModelNotStarted,
    /// The op has no rows, or more than `u32::MAX`, or more than memory could hold.
    #[error("the op has no rows, or too many")]
    InvalidRows,
    /// The input buffers are too small for the rows.
    #[error("the op's input holds fewer than the {needed} bytes that its rows need")]
    InputTooShort {
        /// Bytes in all the inputs, or with the split layout in the one that is short.
        needed: u64,
    },
    /// The output buffers are too small for the rows.
    #[error("the op's output holds fewer than the {needed} bytes that its rows need")]
    OutputTooShort {
        /// Bytes in all the outputs, or with the split layout in the one that is short.
        needed: u64,
    },
    /// The buffers have more segments than the device takes, or are split into the wrong number of tensors.
    #[error(
        "the op has too many segments, at more than {MAX_SEGMENTS} a side, or is not split into one chain for each tensor"
    )]
    InvalidLayout,
    /// A buffer was not allocated from this device.
    #[error("the op's buffer at {address:#x} is not mapped for this device")]
    BadAddress {
        /// The first address that could not be reached.
        address: u64,
    },
    /// An input held an index that is outside its table.
    #[error("the input holds index {index}, and the table that it selects from has {size} entries")]
    IndexOutOfRange {
        /// The index.
        index: i64,
        /// Entries in the table.
        size: u64,
    },
    /// An input held a value for which an operator has no result.
    #[error("the model has no result for the value {value}, as a length, a category or a divisor")]
    InvalidValue {
        /// The value.
        value: i64,
    },
    /// Data made an output larger than its capacity. [`Op::output_shape`](crate::Op::output_shape)
    /// still gives the shape of every output.
    #[error("output {output} has {needed} elements, which is beyond its capacity")]
    OverCapacity {
        /// Its position among the outputs.
        output: u32,
        /// How many elements it has.
        needed: u64,
    },
    /// A model whose data decides lengths or branches could not go on, as when a loop never ends.
    /// Or a resident tensor does not fit its input, or the quota.
    /// [`Model::explain`](crate::Model::explain) says why.
    #[error("the model could not go on with the op's data")]
    StageFailed {
        /// What the device keeps the reason under.
        number: u64,
    },
    /// The device was closed or reset, or died, before the op completed.
    #[error("the device was lost before the op completed")]
    DeviceLost,
    /// A failure that this version of the library has no name for.
    #[error("the device failed the op with status {status}")]
    Other {
        /// The status in the device's completion.
        status: u16,
    },
}

impl OpError {
    /// The error in a completion that is no success.
    #[cold]
    pub(crate) fn of(completion: Completion) -> Self {
        let Completion {
            status,
            detail,
            value,
            ..
        } = completion;
        match status {
            Status::NOT_PROCESSED => Self::NotProcessed,
            Status::UNKNOWN_MODEL | Status::UNKNOWN_PLAN => Self::UnknownModel,
            Status::MODEL_NOT_STARTED => Self::ModelNotStarted,
            Status::INVALID_ROWS => Self::InvalidRows,
            Status::INPUT_TOO_SHORT => Self::InputTooShort { needed: value },
            Status::OUTPUT_TOO_SHORT => Self::OutputTooShort { needed: value },
            Status::BAD_ADDRESS => Self::BadAddress { address: value },
            Status::INDEX_OUT_OF_RANGE => Self::IndexOutOfRange {
                index: value.cast_signed(),
                size: detail.into(),
            },
            Status::INVALID_VALUE => Self::InvalidValue {
                value: value.cast_signed(),
            },
            Status::OVER_CAPACITY => Self::OverCapacity {
                output: detail,
                needed: value,
            },
            Status::STAGE_FAILED => Self::StageFailed { number: value },
            Status(status) => Self::Other { status },
        }
    }
}

impl From<OpError> for Error {
    fn from(error: OpError) -> Self {
        let kind = match error {
            OpError::NotProcessed | OpError::ModelNotStarted => ErrorKind::WrongState,
            OpError::DeviceLost => ErrorKind::DeviceLost,
            OpError::OverCapacity { .. } => ErrorKind::OverCapacity,
            OpError::Other { .. } => ErrorKind::Internal,
            _ => ErrorKind::InvalidArgument,
        };
        Self::new(kind, error.to_string())
    }
}
