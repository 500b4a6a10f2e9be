//! Model files on the client's side. The device never opens a path.

mod defaults;
mod external;
mod open;
mod shapes;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use prost::Message;

pub use self::defaults::{inputs_with_defaults, without_defaults};
use self::external::ExternalWeights;
pub use self::open::OpenFile;
pub use self::shapes::with_input_shapes;
use crate::proto::{self, field};
use crate::tensor::{STRING, Stored};
use crate::{Error, ErrorKind, Result, check, ensure, quoted, wire};

/// The most bytes in a model, with its weights.
const MAX_BYTES: u64 = 32 << 30;

/// Refuses a model of this size, or the parameters of one, if that is past the limit.
pub fn check_size(bytes: u64) -> Result<()> {
    ensure!(
        bytes <= MAX_BYTES,
        Unsupported,
        "the model has at least {bytes} bytes with its weights, and the most is {MAX_BYTES}"
    );
    Ok(())
}

/// Reads a model as one self-contained ONNX file.
///
/// External weights are inlined. They must lie in the model's folder or below it.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    read_with_weight_files(path).map(|(bytes, _)| bytes)
}

/// As [`read`], with the files that the external weights came from.
pub fn read_with_weight_files(path: &Path) -> Result<(Vec<u8>, Vec<PathBuf>)> {
    check_size(path.metadata().map_or(0, |metadata| metadata.len()))?;
    let bytes = read_whole(path).map_err(|error| cannot_read(path, &error))?;
    check_size(bytes.len() as u64)?;
    check(&bytes)?;
    ExternalWeights::new(path, bytes.len() as u64).inline(bytes)
}

/// The parameter buffer of a self-contained file: the bytes of every initializer, in file order.
pub fn parameters(bytes: &[u8]) -> Result<Vec<u8>> {
    check(bytes)?;
    let mut buffer = Vec::new();
    for initializer in wire::in_graph(bytes, field::graph::INITIALIZER) {
        let tensor = proto::Tensor::decode(initializer)?;
        if tensor.data_type == STRING {
            continue;
        }
        let within = |error: Error| error.within(format_args!("weight {}", quoted(&tensor.name)));
        let stored = Stored::of(&tensor).map_err(within)?;
        let (elements, start) = (stored.elements(None).map_err(within)?, buffer.len());
        buffer.try_reserve(stored.bytes())?;
        buffer.resize(start + stored.bytes(), 0);
        elements.copy_to(&mut buffer[start..]);
    }
    Ok(buffer)
}

fn read_whole(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    // A device such as /dev/zero never ends, so only what begins as protobuf is read to its end.
    (&mut file).take(4096).read_to_end(&mut bytes)?;
    if !wire::fields(&bytes).any(|field| matches!(field, Err(wire::Flaw::Malformed))) {
        bytes.try_reserve(file.metadata()?.len().try_into().unwrap_or(0))?;
        file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

fn cannot_read(path: &Path, error: &io::Error) -> Error {
    let path = quoted(path.as_os_str().as_encoded_bytes());
    let kind = match error.kind() {
        io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
        _ => ErrorKind::Io,
    };
    Error::new(kind, format!("cannot read {path}: {error}"))
}
