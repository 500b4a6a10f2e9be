//! Turns the compiler's types into admin messages, and keeps those within their limit.

use microtome_abi::admin::{
    self, Count, Failure, FailureKind, MAX_MESSAGE_BYTES, ModelInfo, Reply, TensorInfo,
};
use microtome_compiler::{Dimension, Error, ErrorKind, Model, Port};

/// Room for a text, with some to spare for the message around it.
const MAX_TEXT_BYTES: usize = MAX_MESSAGE_BYTES - 64;

pub(super) fn failure(error: impl Into<Error>) -> Failure {
    let error = error.into();
    let kind = match error.kind() {
        ErrorKind::InvalidModel => FailureKind::InvalidModel,
        ErrorKind::Unsupported => FailureKind::Unsupported,
        ErrorKind::InvalidShape => FailureKind::InvalidShape,
        ErrorKind::InvalidParameters => FailureKind::InvalidArgument,
        ErrorKind::OutOfMemory => FailureKind::OutOfMemory,
        ErrorKind::Fault(_) => FailureKind::InvalidArgument,
        ErrorKind::Io | ErrorKind::Cancelled => FailureKind::Internal,
    };
    Failure::new(kind, error.to_string())
}

pub(super) fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::InvalidArgument, message)
}

pub(super) fn wrong_state(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::WrongState, message)
}

/// Refuses a reply that is too long to send. A command with an effect calls this before it commits.
pub(super) fn fit(reply: Reply) -> Result<Reply, Failure> {
    match reply.encoded_len() {
        ..=MAX_MESSAGE_BYTES => Ok(reply),
        length => Err(Failure::new(
            FailureKind::Unsupported,
            format!(
                "the names and shapes of the model's inputs and outputs take {length} bytes, \
                 and the limit is {MAX_MESSAGE_BYTES}"
            ),
        )),
    }
}

pub(super) fn shorten(failure: Failure) -> Failure {
    Failure {
        message: shorten_text(failure.message),
        ..failure
    }
}

pub(super) fn shorten_text(mut text: String) -> String {
    if text.len() > MAX_TEXT_BYTES {
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        text.push_str("...");
    }
    text
}

pub(super) fn describe(id: u32, model: &Model) -> Result<Reply, Failure> {
    let count = |(name, count): (String, usize)| Count {
        name,
        value: count as u64,
    };
    fit(Reply::Model(ModelInfo {
        id,
        name: model.name().to_owned(),
        inputs: model.inputs().iter().map(describe_port).collect(),
        outputs: model.outputs().iter().map(describe_port).collect(),
        parameter_bytes: model.parameter_bytes() as u64,
        operators: model.operators().into_iter().map(count).collect(),
        switches: model
            .switches()
            .into_iter()
            .flat_map(u32::try_from)
            .collect(),
    }))
}

fn describe_port(port: &Port) -> TensorInfo {
    let dimension = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => admin::Dimension {
            size: Some(*size as u64),
            name: String::new(),
        },
        Dimension::Open(name) => admin::Dimension {
            size: None,
            name: name.clone(),
        },
    };
    TensorInfo {
        name: port.name.clone(),
        element_type: port.element_type.to_onnx(),
        has_rank: port.shape.is_some(),
        dimensions: port.shape.iter().flatten().map(dimension).collect(),
        scale: port.quantization.map(|quantization| quantization.scale),
        zero_point: port
            .quantization
            .map_or(0, |quantization| quantization.zero_point),
    }
}
