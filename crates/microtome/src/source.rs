//! A model's file, before any device has seen it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use microtome_onnx::file::{self, OpenFile};

use crate::closing_file::ClosingFile;
use crate::text::{self, TextStage};
use crate::{Error, ErrorKind, Result, TensorInfo, label};

/// An ONNX model to load.
#[derive(Clone)]
pub struct ModelSource {
    contents: Arc<Contents>,
    pub(crate) quantized_io: bool,
    /// What a VF's operator sees it as. If it is empty, the device names it after its graph.
    pub(crate) label: String,
    /// Absolute, or empty if it came from no file.
    pub(crate) path: String,
    files: Vec<PathBuf>,
    parts: Arc<OnceLock<Option<Parts>>>,
}

/// A model whose operators on strings the client computes.
struct Parts {
    stage: Arc<TextStage>,
    for_device: ModelSource,
}

enum Contents {
    Bytes(Vec<u8>),
    /// With all its bytes, once somebody has asked for them.
    File(LargeFile, OnceLock<Vec<u8>>),
}

enum LargeFile {
    Open(OpenFile),
    Closing(ClosingFile),
}

impl LargeFile {
    fn size(&self) -> usize {
        match self {
            Self::Open(file) => file.size(),
            Self::Closing(file) => file.size,
        }
    }

    fn skeleton(&self) -> &[u8] {
        match self {
            Self::Open(file) => file.skeleton(),
            Self::Closing(file) => &file.skeleton,
        }
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        match self {
            Self::Open(file) => Ok(file.read(offset, bytes)?),
            Self::Closing(file) => file.read(offset, bytes),
        }
    }
}

impl ModelSource {
    /// Reads an ONNX file, and any weights that it keeps in files beside it.
    ///
    /// A large file is kept open instead, and each load reads its weights. It may be renamed or
    /// deleted meanwhile, but a load fails once it has been written to.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::open(path.as_ref(), |file| Ok(LargeFile::Open(file)))
    }

    fn open(path: &Path, keep: fn(OpenFile) -> Result<LargeFile>) -> Result<Self> {
        let explain = |error| match Error::from(error) {
            // These name their file already.
            error if error.kind() == ErrorKind::Io => error,
            error => error.within(format_args!("cannot load {}", path.display())),
        };
        let mut files = vec![path.to_owned()];
        let contents = match OpenFile::new(path) {
            Some(file) => Contents::File(keep(file)?, OnceLock::new()),
            None => {
                let (bytes, weight_files) = file::read_with_weight_files(path).map_err(explain)?;
                files.extend(weight_files);
                Contents::Bytes(bytes)
            }
        };
        Ok(Self {
            contents: Arc::new(contents),
            quantized_io: false,
            label: label::of_file(path),
            path: label::absolute(path).to_string_lossy().into_owned(),
            files,
            parts: Arc::default(),
        })
    }

    /// The bytes of an ONNX file that has its weights inside.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            contents: Arc::new(Contents::Bytes(bytes.into())),
            quantized_io: false,
            label: String::new(),
            path: String::new(),
            files: Vec::new(),
            parts: Arc::default(),
        }
    }

    /// As [`Self::from_bytes`], with a copy of them. It fails if there is no memory for that.
    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut copy = room_for(bytes.len())?;
        copy.extend_from_slice(bytes);
        Ok(Self::from_bytes(copy))
    }

    /// As [`Self::from_file`], and a large file holds no descriptor once it has been loaded. It can
    /// still be loaded again, unless it has been written to.
    pub fn from_file_closing(path: impl AsRef<Path>) -> Result<Self> {
        Self::open(path.as_ref(), |file| {
            ClosingFile::new(file).map(LargeFile::Closing)
        })
    }

    /// Shows the integer tensors of a quantized model as its inputs and outputs, in place of the
    /// floating-point ones that it converts. See [`TensorInfo::quantize`](crate::TensorInfo::quantize).
    #[must_use]
    pub fn quantized_io(self, quantized_io: bool) -> Self {
        Self {
            quantized_io,
            ..self
        }
    }

    /// Shows the model to a VF's operator as if it had been read from this file.
    #[must_use]
    pub fn named_after(self, path: impl AsRef<Path>) -> Self {
        Self {
            label: label::of_file(path.as_ref()),
            ..self
        }
    }

    /// The inputs that have an initializer. Each is a weight, unless [`Self::feeding`] names it.
    pub fn inputs_with_defaults(&self) -> Result<Vec<TensorInfo>> {
        let inputs = file::inputs_with_defaults(self.skeleton())?;
        inputs.iter().map(TensorInfo::declared).collect()
    }

    /// The same model, in which these of its [`Self::inputs_with_defaults`] are inputs like any other.
    pub fn feeding(&self, inputs: &[&str]) -> Result<Self> {
        let known = self.inputs_with_defaults()?;
        if let Some(name) = inputs
            .iter()
            .find(|&name| !known.iter().any(|it| it.name == *name))
        {
            return Err(Error::invalid(format!(
                "the model has no input {name:?} with an initializer"
            )));
        }
        let bytes = match &*self.contents {
            Contents::Bytes(bytes) => file::without_defaults(bytes, inputs)?,
            Contents::File(file, _) => file::without_defaults(&read_whole(file)?, inputs)?,
        };
        Ok(Self {
            contents: Arc::new(Contents::Bytes(bytes)),
            parts: Arc::default(),
            ..self.clone()
        })
    }

    /// The files that it was read from: the model's own, and then those of its external weights.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The ONNX file, with its weights inside. From now on the source holds these bytes, and no
    /// longer depends on the file.
    pub fn as_bytes(&self) -> Result<&[u8]> {
        match &*self.contents {
            Contents::Bytes(bytes) => Ok(bytes),
            Contents::File(_, whole) if let Some(bytes) = whole.get() => Ok(bytes),
            Contents::File(file, whole) => {
                let bytes = read_whole(file)?;
                Ok(whole.get_or_init(|| bytes))
            }
        }
    }

    /// This model's weights, as [`Model::update_parameters`](crate::Model::update_parameters) takes them.
    pub fn parameters(&self) -> Result<Vec<u8>> {
        file::parameters(self.as_bytes()?).map_err(Error::from)
    }

    /// As [`Self::as_bytes`], without the [`text_operators`](crate::text_operators) and what feeds them.
    pub fn device_bytes(&self) -> Result<&[u8]> {
        self.parts()?.0.as_bytes()
    }

    /// The file that a device loads, and any nodes that come before it in the client.
    pub(crate) fn parts(&self) -> Result<(&Self, Option<&Arc<TextStage>>)> {
        if self.parts.get().is_none() {
            let parts = text::split(self)?.map(|(stage, file)| Parts {
                stage: Arc::new(stage),
                for_device: Self::from_bytes(file),
            });
            self.parts.get_or_init(|| parts);
        }
        Ok(match self.parts.wait() {
            Some(parts) => (&parts.for_device, Some(&parts.stage)),
            None => (self, None),
        })
    }

    /// The ONNX file, perhaps without the bytes of its large weights. It reads nothing.
    pub fn skeleton(&self) -> &[u8] {
        match &*self.contents {
            Contents::Bytes(bytes) => bytes,
            Contents::File(file, _) => file.skeleton(),
        }
    }

    pub(crate) fn size(&self) -> usize {
        match &*self.contents {
            Contents::Bytes(bytes) => bytes.len(),
            Contents::File(file, _) => file.size(),
        }
    }

    /// Fills `piece` with the file's bytes from `offset`.
    pub(crate) fn read(&self, offset: usize, piece: &mut [u8]) -> Result<()> {
        if let Contents::File(file, whole) = &*self.contents
            && whole.get().is_none()
        {
            return file.read(offset, piece);
        }
        piece.copy_from_slice(&self.as_bytes()?[offset..][..piece.len()]);
        Ok(())
    }
}

fn read_whole(file: &LargeFile) -> Result<Vec<u8>> {
    let mut bytes = room_for(file.size())?;
    bytes.resize(file.size(), 0);
    file.read(0, &mut bytes)?;
    Ok(bytes)
}

pub(crate) fn room_for(size: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size).map_err(|_| {
        let message = format!("there is no memory for the {size} bytes of the model's file");
        Error::new(ErrorKind::OutOfMemory, message)
    })?;
    Ok(bytes)
}

impl fmt::Debug for ModelSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "ModelSource({} bytes)", self.size())
    }
}
