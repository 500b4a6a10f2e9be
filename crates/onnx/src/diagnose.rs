//! Says what a file is, when it is not an ONNX model.

use crate::scan::MAX_DEPTH;
use crate::wire::Flaw;
use crate::{Error, ErrorKind};

pub fn explain(bytes: &[u8], flaw: Flaw) -> Error {
    // Every ONNX writer begins with field 1, the IR version.
    let begins_as_onnx = matches!(bytes, [0x08] | [0x08, 1..=0x3f, ..]);
    let length = bytes.len();
    let message = match (recognise(bytes), flaw) {
        (_, Flaw::TooDeep) => {
            return Error::new(ErrorKind::Unsupported, format!("subgraphs are nested more than {MAX_DEPTH} deep"));
        }
        (Some(message), _) => message.to_owned(),
        (None, Flaw::Cut(missing)) if begins_as_onnx => format!(
            "the ONNX file is cut short: it ends after {length} bytes and at least {missing} more \
             should follow; copy or download it again"
        ),
        (None, Flaw::NoGraph) if begins_as_onnx => {
            "the file holds no ONNX graph: it is cut short, or is another kind of protobuf, such as \
             a tensor or a TensorFlow SavedModel"
                .to_owned()
        }
        (None, _) if begins_as_onnx => "the ONNX file is damaged; copy or download it again".to_owned(),
        (None, _) if is_text(bytes) => "this is a text file, not an ONNX model".to_owned(),
        (None, _) => "this is not an ONNX model".to_owned(),
    };
    Error::new(ErrorKind::InvalidModel, message)
}

fn recognise(bytes: &[u8]) -> Option<&'static str> {
    let head = &bytes[..bytes.len().min(1024)];
    let holds = |text: &[u8]| head.windows(text.len()).any(|window| window == text);
    let at = |offset: usize, text: &[u8]| {
        head.get(offset..)
            .is_some_and(|rest| rest.starts_with(text))
    };
    let text = head
        .strip_prefix(b"\xef\xbb\xbf")
        .unwrap_or(head)
        .trim_ascii_start();

    Some(if bytes.is_empty() {
        "the model file is empty"
    } else if at(0, b"version ") && holds(b"git-lfs") {
        "this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`"
    } else if text.starts_with(b"<") && is_text(text) {
        "this is a web page (HTML or XML), not an ONNX model; download the raw file instead"
    } else if at(0, b"PK\x03\x04")
        && (holds(b".pkl") || holds(b"/data/") || holds(b"format_version"))
    {
        "this is a PyTorch file, not an ONNX model; export it with torch.onnx.export"
    } else if at(0, b"PK\x03\x04") && (holds(b"keras_version") || holds(b"config.json")) {
        "this is a Keras archive, not an ONNX model; export it with model.export(path, format=\"onnx\")"
    } else if at(0, b"PK\x03\x04") {
        "this is a zip archive, not an ONNX model; unpack it or, if PyTorch or Keras saved it, export \
         the model to ONNX"
    } else if matches!(head, [0x80, 2..=5, ..]) {
        "this is a Python pickle, as PyTorch and scikit-learn save, not an ONNX model; export it with \
         torch.onnx.export or skl2onnx"
    } else if at(4, b"TFL3") {
        "this is a TFLite model, not an ONNX model; convert it with tf2onnx"
    } else if at(4, b"ORTM") {
        "this is in ONNX Runtime's own ORT format; use the .onnx file that it was made from"
    } else if at(0, b"\x89HDF") {
        "this is an HDF5 file, as Keras saves, not an ONNX model; convert it with tf2onnx"
    } else if at(5, b"\0\0\0{") {
        "this is a safetensors file, which holds weights and no graph; export the model to ONNX"
    } else if at(0, b"GGUF") {
        "this is a GGUF file, not an ONNX model"
    } else if at(0, b"\x93NUMPY") {
        "this is a NumPy array, not an ONNX model"
    } else if at(0, b"\x1f\x8b") {
        "this is a gzip file, not an ONNX model; decompress it first"
    } else {
        return None;
    })
}

fn is_text(bytes: &[u8]) -> bool {
    bytes
        .iter()
        .take(1024)
        .all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}
