//! Puts a model's external weights inside it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use prost::Message;

use super::{cannot_read, check_size};
use crate::proto::{self, field};
use crate::tensor::{self, Stored};
use crate::wire::{self, Holder};
use crate::{Error, ErrorKind, Result, bail, ensure, quoted};

/// Tensors may share their bytes, but not so often that a small file fills the memory.
const MAX_READS: u64 = 8;

/// A part of the self-contained file. No weight is read until its place in that file is known.
enum Piece<'a> {
    Bytes(Cow<'a, [u8]>),
    Weight {
        path: PathBuf,
        offset: u64,
        size: usize,
    },
}

fn length(pieces: &[Piece]) -> usize {
    let size = |piece: &Piece| match piece {
        Piece::Bytes(bytes) => bytes.len(),
        Piece::Weight { size, .. } => *size,
    };
    pieces.iter().map(size).sum()
}

pub struct ExternalWeights<'a> {
    model: &'a Path,
    /// How much more may be read from each file.
    unread: HashMap<PathBuf, u64>,
    /// The model's size so far.
    total: u64,
}

impl<'a> ExternalWeights<'a> {
    /// For the model at this path, which has `size` bytes.
    pub fn new(model: &'a Path, size: u64) -> Self {
        Self {
            model,
            unread: HashMap::new(),
            total: size,
        }
    }

    /// Whether a checked file has none.
    pub fn are_absent(mut self, file: &[u8]) -> bool {
        matches!(self.message(Holder::Model, file), Ok(None))
    }

    /// A checked file with its weights inside, and the files that they came from.
    pub fn inline(mut self, file: Vec<u8>) -> Result<(Vec<u8>, Vec<PathBuf>)> {
        let Some(pieces) = self.message(Holder::Model, &file)? else {
            return Ok((file, Vec::new()));
        };
        let mut whole = Vec::new();
        whole.try_reserve_exact(length(&pieces))?;
        for piece in pieces {
            match piece {
                Piece::Bytes(bytes) => whole.extend_from_slice(&bytes),
                Piece::Weight { path, offset, size } => {
                    let start = whole.len();
                    whole.resize(start + size, 0);
                    let read = File::open(&path)
                        .and_then(|file| file.read_exact_at(&mut whole[start..], offset));
                    read.map_err(|error| cannot_read(&path, &error))?;
                }
            }
        }
        Ok((whole, self.unread.into_keys().collect()))
    }

    /// The message with its external tensors inlined, or `None` if it has none. It works on the
    /// encoded form, so that fields which we do not decode survive.
    fn message<'b>(&mut self, holder: Holder, message: &'b [u8]) -> Result<Option<Vec<Piece<'b>>>> {
        if holder == Holder::Tensor {
            return self.tensor(message);
        }
        let (mut pieces, mut taken, mut end) = (Vec::new(), 0, 0);
        for field in wire::fields(message) {
            let (field, start) = (field?, end);
            end += field.encoded.len();
            if let (Some(child), Some(contents)) = (holder.child(field.number), field.delimited)
                && let Some(inner) = self.message(child, contents)?
            {
                pieces.push(Piece::Bytes(message[taken..start].into()));
                pieces.push(Piece::Bytes(
                    wire::prefix(field.number, length(&inner)).into(),
                ));
                pieces.extend(inner);
                taken = end;
            }
        }
        if pieces.is_empty() {
            return Ok(None);
        }
        pieces.push(Piece::Bytes(message[taken..].into()));
        Ok(Some(pieces))
    }

    fn tensor(&mut self, message: &[u8]) -> Result<Option<Vec<Piece<'static>>>> {
        let mut fields = wire::fields(message).flatten();
        if !fields.any(|field| field.number == field::tensor::DATA_LOCATION && field.payload != [0])
        {
            return Ok(None);
        }
        let mut tensor = proto::Tensor::decode(message)?;
        if !tensor.external {
            return Ok(None);
        }
        let weight = self.locate(&tensor).map_err(|error| {
            error.within(format_args!("external weight {}", quoted(&tensor.name)))
        })?;
        (tensor.external, tensor.external_data, tensor.raw_data) = Default::default();

        let size = length(std::slice::from_ref(&weight));
        let header = [
            tensor.encode_to_vec(),
            wire::prefix(field::tensor::RAW_DATA, size),
        ]
        .concat();
        Ok(Some(vec![Piece::Bytes(header.into()), weight]))
    }

    fn locate(&mut self, tensor: &proto::Tensor) -> Result<Piece<'static>> {
        let number = |key: &str, default: u64| match tensor::external(tensor, key).map(str::parse) {
            None => Ok::<_, Error>(default),
            Some(Ok(number)) => Ok(number),
            Some(Err(_)) => bail!(InvalidModel, "its {key} is not a number"),
        };
        let stored = Stored::of(tensor)?;
        let size = stored.raw_bytes() as u64;
        let (offset, length) = (number("offset", 0)?, number("length", size)?);
        ensure!(
            length == size || length == 0,
            InvalidModel,
            "its length is {length} bytes, and {stored} takes {size}"
        );

        let location = tensor::external(tensor, "location").unwrap_or_default();
        let path = self.resolve(location)?;
        let failed = |error: io::Error| cannot_read(&path, &error);
        let available = path.metadata().map_err(failed)?.len();
        ensure!(
            offset.saturating_add(size) <= available,
            InvalidModel,
            "{} has {available} bytes, too few for {size} at offset {offset}; it is cut short, or is a Git LFS pointer",
            quoted(location)
        );
        let allowance = available.saturating_mul(MAX_READS);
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
        Ok(Piece::Weight {
            path,
            offset,
            size: stored.raw_bytes(),
        })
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
