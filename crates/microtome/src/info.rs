//! Descriptions of a device, a model and a tensor.

use std::collections::BTreeMap;

use std::fmt;

use microtome_abi::ring::{MAX_DEPTH, MAX_SEGMENTS};
use microtome_abi::{admin, to_usize};
use microtome_onnx::proto::ValueInfo;

use crate::{ElementType, Error, ErrorKind, Result, RowTensor};

/// What a device is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The back end, such as `cpu (avx2)`.
    pub backend: String,
    /// The most threads that serve its queue pairs.
    pub threads: usize,
    /// The NUMA node of its cores, where they share one that is known.
    pub numa_node: Option<u32>,
    /// Its memory quota.
    pub memory_bytes: u64,
    /// How much of the quota is in use.
    pub memory_used_bytes: u64,
    /// The most of the quota that has been in use at once. Loading a model takes more than keeping it.
    pub memory_peak_bytes: u64,
    /// The queue pairs that it is configured for.
    pub queue_pairs: usize,
    /// The most queue pairs.
    pub max_queue_pairs: usize,
    /// The most ops in a queue pair.
    pub max_queue_depth: usize,
    /// The most models.
    pub max_models: usize,
    /// The most segments in an op's inputs, and in its outputs.
    pub max_segments: usize,
}

impl DeviceInfo {
    pub(crate) fn new(info: admin::DeviceInfo, queue_pairs: usize) -> Self {
        Self {
            backend: info.backend,
            threads: info.threads as usize,
            numa_node: info.numa_node,
            memory_bytes: info.memory_bytes,
            memory_used_bytes: info.memory_used_bytes,
            memory_peak_bytes: info.memory_peak_bytes,
            queue_pairs,
            max_queue_pairs: info.max_queue_pairs as usize,
            max_queue_depth: MAX_DEPTH,
            max_models: info.max_models as usize,
            max_segments: MAX_SEGMENTS,
        }
    }
}

/// What a model is.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ModelInfo {
    /// The graph's name in the file.
    pub name: String,
    /// Its inputs, in the order that an op holds them.
    pub inputs: Vec<TensorInfo>,
    /// Its outputs, in the order that an op holds them.
    pub outputs: Vec<TensorInfo>,
    /// The size of the buffer that [`Model::update_parameters`](crate::Model::update_parameters) takes.
    pub parameter_bytes: usize,
    /// Each ONNX operator in the file and how often it occurs, by name.
    pub operators: BTreeMap<String, usize>,
}

impl ModelInfo {
    pub(crate) fn new(info: admin::ModelInfo) -> Result<Self> {
        Ok(Self {
            name: info.name,
            inputs: info
                .inputs
                .into_iter()
                .map(TensorInfo::new)
                .collect::<Result<_>>()?,
            outputs: info
                .outputs
                .into_iter()
                .map(TensorInfo::new)
                .collect::<Result<_>>()?,
            parameter_bytes: to_usize(info.parameter_bytes),
            operators: info
                .operators
                .into_iter()
                .map(|count| (count.name, to_usize(count.value)))
                .collect(),
        })
    }
}

/// One input or output of a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Its name in the file.
    pub name: String,
    /// The type of its elements.
    pub element_type: ElementType,
    /// Its axes, unless even their number is open.
    pub shape: Option<Vec<Dimension>>,
    /// Present when its integers stand for real numbers.
    pub quantization: Option<Quantization>,
}

impl TensorInfo {
    /// An input as its file declares it.
    pub(crate) fn declared(info: &ValueInfo) -> Result<Self> {
        let element_type = match info.holds_strings() {
            true => ElementType::I64,
            false => microtome_onnx::tensor::element_type(info.element_type().into()).map_err(
                |error| Error::from(error).within(format_args!("input {:?}", info.name)),
            )?,
        };
        let dimension = |dimension| match dimension {
            microtome_onnx::Dimension::Fixed(length) => Dimension::Fixed(length),
            microtome_onnx::Dimension::Open(name) => Dimension::Open(name),
        };
        Ok(Self {
            name: info.name.clone(),
            element_type,
            shape: info
                .shape()
                .map(|shape| shape.into_iter().map(dimension).collect()),
            quantization: None,
        })
    }

    fn new(info: admin::TensorInfo) -> Result<Self> {
        let element_type = ElementType::from_onnx(info.element_type).ok_or_else(|| {
            let (name, code) = (&info.name, info.element_type);
            Error::new(
                ErrorKind::Unsupported,
                format!("{name:?} has ONNX type {code}, which needs a newer library"),
            )
        })?;
        let dimension = |dimension: admin::Dimension| match dimension.size {
            Some(size) => Dimension::Fixed(to_usize(size)),
            None => Dimension::Open(dimension.name),
        };
        Ok(Self {
            name: info.name,
            element_type,
            shape: info
                .has_rank
                .then(|| info.dimensions.into_iter().map(dimension).collect()),
            quantization: info.scale.map(|scale| Quantization {
                scale,
                zero_point: info.zero_point,
            }),
        })
    }
}

/// Describes a plan's output of lengths, which its model does not list.
impl From<&RowTensor> for TensorInfo {
    fn from(row: &RowTensor) -> Self {
        Self {
            name: row.name.clone(),
            element_type: row.element_type,
            shape: Some(row.shape.iter().copied().map(Dimension::Fixed).collect()),
            quantization: None,
        }
    }
}

/// One axis of a [`TensorInfo`]. There will be no further kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dimension {
    /// The model fixes its length.
    Fixed(usize),
    /// A plan chooses its length. It holds the file's name for the axis, which may be empty.
    Open(String),
}

/// Prints the length, the name, or `?`.
impl fmt::Display for Dimension {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(formatter),
            Self::Open(name) if name.is_empty() => formatter.pad("?"),
            Self::Open(name) => formatter.pad(name),
        }
    }
}

/// The integer `q` stands for `(q - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Quantization {
    /// The step between two integers.
    pub scale: f32,
    /// The integer that stands for zero.
    pub zero_point: i32,
}
