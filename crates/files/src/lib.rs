//! Tensor files: reading them as people save them, and writing results.
//!
//! Internal to Microtome. It knows nothing of models, and prints nothing.

#![forbid(unsafe_code)]

pub mod array;
pub mod csv;
mod destination;
mod foreign;
pub mod memory;
mod npy;
mod npz;
mod replace;
mod tensor_proto;
mod text;
pub mod texts;
pub mod value;
pub mod wording;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail, ensure};

pub use destination::Destination;
pub use replace::{check_target, replace};

use crate::array::Array;
use crate::memory::read_all;

const FORMATS: &str = "an input must be a .npy, .npz, .csv or ONNX tensor (.pb) file";

/// The limit on the size of a file, and on what an archive unpacks to.
const MAX_FILE_BYTES: u64 = 16 << 30;

/// What an input file holds.
pub enum Contents {
    /// One array, with the name that the file gives it, if any.
    Array(Option<String>, Array),
    /// Named arrays. One that cannot be read matters only if it is used.
    Archive(Vec<(String, Result<Array>)>),
    /// Cells, which have no type or shape until they meet an input.
    Table(csv::Table),
}

/// Reads a file by what it holds, whatever its name. `words` is given where text may be data.
pub fn read(path: &Path, words: Option<&csv::Words>) -> Result<Contents> {
    let file = File::open(path)?;
    check_size("the file has", file.metadata()?.len())?;
    read_from(file, path, words)
}

/// As [`read`], from a file of that name that is already open.
pub fn read_from(file: impl Read, path: &Path, words: Option<&csv::Words>) -> Result<Contents> {
    // A pipe has no size to check beforehand.
    let mut file = file.take(MAX_FILE_BYTES + 1);
    let contents = parse(&mut file, path, words);
    check_size("the file has at least", MAX_FILE_BYTES + 1 - file.limit())?;
    contents
}

fn parse(mut file: impl Read, path: &Path, words: Option<&csv::Words>) -> Result<Contents> {
    const HEAD_BYTES: u64 = 4096;

    // The head comes first, so that a huge or endless file of the wrong kind is not read whole.
    let head = read_all(file.by_ref().take(HEAD_BYTES))?;
    let format = Format::recognise(&head, path)?;
    let file = head.as_slice().chain(file);

    Ok(match format {
        Format::Npy => Contents::Array(None, npy::read(file)?),
        Format::Npz => Contents::Archive(npz::read(&read_all(file)?)?),
        Format::Csv => Contents::Table(csv::Table::parse(&text::decode(file)?, words)?),
        Format::TensorProto => {
            let (name, array) = tensor_proto::read(read_all(file)?)?;
            Contents::Array(Some(name).filter(|name| !name.is_empty()), array)
        }
    })
}

fn check_size(subject: &str, bytes: u64) -> Result<()> {
    ensure!(
        bytes <= MAX_FILE_BYTES,
        "{subject} {bytes} bytes, and the most is {MAX_FILE_BYTES}; split it into several runs"
    );
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    Npy,
    Npz,
    Csv,
    TensorProto,
}

impl Format {
    fn recognise(head: &[u8], path: &Path) -> Result<Self> {
        ensure!(!head.is_empty(), "the file is empty");

        if head.starts_with(npy::MAGIC) || npy::MAGIC.starts_with(head) {
            return Ok(Self::Npy);
        }

        if head.starts_with(b"PK\x03\x04") || head.starts_with(b"PK\x05\x06") {
            return Ok(Self::Npz);
        }

        let text = Some(text::decode(head)?).filter(|text| text::is_plain(text));
        if let Some(description) = foreign::describe(head, text.as_deref()) {
            bail!("this is {description}");
        }

        // Protobuf has no signature. A tensor opens with its dimensions or its type.
        let opens_as_tensor = matches!(head[0], 0x08 | 0x0a | 0x10);

        match extension(path).as_str() {
            "onnx" if head[0] == 0x08 => bail!("this is an ONNX model, not a tensor; {FORMATS}"),
            "pb" if opens_as_tensor => Ok(Self::TensorProto),
            _ if text.is_some() => Ok(Self::Csv),
            "pb" => Ok(Self::TensorProto),
            "npy" | "npz" => bail!(
                "the file lacks NumPy's signature; write it with numpy.save, not ndarray.tofile"
            ),
            _ if opens_as_tensor => Ok(Self::TensorProto),
            _ => bail!("this is binary data of an unknown kind; {FORMATS}, and text must be UTF-8"),
        }
    }
}

fn extension(path: &Path) -> String {
    let extension = path.extension().unwrap_or_default();
    extension.to_string_lossy().to_ascii_lowercase()
}
