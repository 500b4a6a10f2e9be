//! Model files on the client's side. The device never opens a path.

mod open;
mod shapes;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use prost::Message;

pub use self::open::OpenFile;
pub use self::shapes::with_input_shapes;
use crate::Budget;
use crate::error::{Error, ErrorKind, Result, bail, ensure, quoted};
use crate::onnx::wire::Holder;
use crate::onnx::{self, proto, tensor, wire};

/// The most bytes in a model, with its weights.
const MOST_BYTES: u64 = 32 << 30;

/// Refuses a model of this size, or the parameters of one, if that is past the limit.
pub fn check_size(bytes: u64) -> Result<()> {
    ensure!(
        bytes <= MOST_BYTES,
        Unsupported,
        "the model has at least {bytes} bytes with its weights, and the most is {MOST_BYTES}"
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
    onnx::check(&bytes)?;
    let mut weights = ExternalWeights {
        model: path,
        unread: HashMap::new(),
        total: bytes.len() as u64,
    };
    let bytes = weights.inline(Holder::Model, &bytes)?.unwrap_or(bytes);
    Ok((bytes, weights.unread.into_keys().collect()))
}

/// The parameter buffer of a self-contained file: the bytes of every initializer, in file order.
pub fn parameters(bytes: &[u8]) -> Result<Vec<u8>> {
    let budget = Budget::new(usize::MAX);
    let mut buffer = Vec::new();
    let mut decoded = onnx::decode(onnx::File::Borrowed(bytes), &budget)?;
    let initializers = decoded.graph.initializers.into_iter().enumerate();
    for (index, initializer) in initializers.filter(|(_, each)| each.data_type != tensor::STRING) {
        let constant = tensor::constant(&initializer, decoded.lifted.remove(&index), &budget)
            .map_err(|error| error.within(format_args!("weight {}", quoted(&initializer.name))))?;
        buffer.extend_from_slice(constant.bytes());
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
        file.take(MOST_BYTES).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

fn cannot_read(path: &Path, error: &io::Error) -> Error {
    let path = quoted(path.as_os_str().as_encoded_bytes());
    Error::new(ErrorKind::Io, format!("cannot read {path}: {error}"))
}

fn damaged<E>(_: E) -> Error {
    Error::new(ErrorKind::InvalidModel, "the ONNX file is damaged")
}

struct ExternalWeights<'a> {
    model: &'a Path,
    /// How much more may be read from each file.
    unread: HashMap<PathBuf, u64>,
    /// The model's size so far.
    total: u64,
}

impl ExternalWeights<'_> {
    /// Tensors may share their bytes, but not so often that a small file fills the memory.
    const MOST_READS: u64 = 8;

    /// The message with its external tensors inlined, or `None` if it has none. It works on the
    /// encoded form, so that fields which we do not decode survive.
    fn inline(&mut self, holder: Holder, message: &[u8]) -> Result<Option<Vec<u8>>> {
        if holder == Holder::Tensor {
            return self.inline_tensor(message);
        }
        let mut rewritten: Option<Vec<u8>> = None;
        let mut offset = 0;
        for field in wire::fields(message) {
            let field = field.map_err(damaged)?;
            if let (Some((number, child)), Some(contents)) =
                (holder.child(field.number), field.delimited)
                && let Some(contents) = self.inline(child, contents)?
            {
                let rewritten = rewritten.get_or_insert_with(|| message[..offset].to_vec());
                shapes::append(rewritten, number, &contents);
            } else if let Some(rewritten) = &mut rewritten {
                rewritten.extend(field.encoded);
            }
            offset += field.encoded.len();
        }
        Ok(rewritten)
    }

    fn inline_tensor(&mut self, message: &[u8]) -> Result<Option<Vec<u8>>> {
        const DATA_LOCATION: u64 = 14;
        if !wire::fields(message)
            .flatten()
            .any(|field| field.number == DATA_LOCATION)
        {
            return Ok(None);
        }
        let mut tensor = proto::Tensor::decode(message).map_err(damaged)?;
        if !tensor.external {
            return Ok(None);
        }
        tensor.raw_data = self.data(&tensor).map(Into::into).map_err(|error| {
            error.within(format_args!("external weight {}", quoted(&tensor.name)))
        })?;
        tensor.external = false;
        tensor.external_data.clear();
        Ok(Some(tensor.encode_to_vec()))
    }

    fn data(&mut self, tensor: &proto::Tensor) -> Result<Vec<u8>> {
        let number = |key: &str, default: u64| match tensor::external(tensor, key).map(str::parse) {
            None => Ok(default),
            Some(Ok(number)) => Ok(number),
            Some(Err(_)) => bail!(InvalidModel, "its {key} is not a number"),
        };
        let tensor_type = tensor::tensor_type(tensor)?;
        let size = tensor_type.bytes() as u64;
        let (offset, length) = (number("offset", 0)?, number("length", size)?);
        ensure!(
            length == size || length == 0,
            InvalidModel,
            "its length is {length} bytes, and {tensor_type} takes {size}"
        );

        let location = tensor::external(tensor, "location").unwrap_or_default();
        let path = self.resolve(location)?;
        let failed = |error: io::Error| cannot_read(&path, &error);
        let mut file = File::open(&path).map_err(failed)?;
        let available = file.metadata().map_err(failed)?.len();
        ensure!(
            offset.saturating_add(size) <= available,
            InvalidModel,
            "{} has {available} bytes, too few for {size} at offset {offset}; it is cut short, or is a Git LFS pointer",
            quoted(location)
        );
        let allowance = available.saturating_mul(Self::MOST_READS);
        let unread = self.unread.entry(path.clone()).or_insert(allowance);
        ensure!(
            size <= *unread,
            InvalidModel,
            "the model names the same bytes of {} over and over",
            quoted(location)
        );
        *unread -= size;
        self.total += size;
        check_size(self.total)?;

        let mut data = Vec::new();
        file.seek(SeekFrom::Start(offset)).map_err(failed)?;
        file.take(size).read_to_end(&mut data).map_err(failed)?;
        Ok(data)
    }

    /// The real path of a plain file inside the model's folder tree.
    fn resolve(&self, location: &str) -> Result<PathBuf> {
        let outside = || {
            let message = format!(
                "{} is not a file inside the model's folder",
                quoted(location)
            );
            Error::new(ErrorKind::InvalidModel, message)
        };
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(descends) {
            return Err(outside());
        }

        let folder = Path::new(".").join(self.model.parent().unwrap_or(Path::new("")));
        let path = match folder.join(location).canonicalize() {
            Ok(path) => path,
            Err(error) => bail!(
                Io,
                "cannot read {}, which must be kept beside the model: {error}",
                quoted(location)
            ),
        };

        // Download caches link both the model and its weights into one folder of blobs.
        let real_model = self.model.canonicalize().ok();
        let real_folder = folder.canonicalize().ok();
        let roots = [
            real_folder.as_deref(),
            real_model.as_deref().and_then(Path::parent),
        ];
        let inside = roots
            .into_iter()
            .flatten()
            .any(|root| path.starts_with(root));
        if inside && path.is_file() {
            Ok(path)
        } else {
            Err(outside())
        }
    }
}
