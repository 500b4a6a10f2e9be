//! Tensors as a file stores them.

use std::fmt;

use microtome_convert::ElementType;
use zerocopy::IntoBytes;

use crate::{Result, bail, ensure, proto, quoted};

/// ONNX's number for the type of strings.
pub const STRING: i32 = 8;

/// The element type that ONNX numbers `code`.
pub fn element_type(code: i64) -> Result<ElementType> {
    if let Some(known) = i32::try_from(code).ok().and_then(ElementType::from_onnx) {
        return Ok(known);
    }
    match code {
        ..=0 => bail!(InvalidModel, "the element type is missing"),
        8 => bail!(Unsupported, "string tensors are not supported here"),
        14 | 15 => bail!(Unsupported, "complex tensors are not supported"),
        24 => bail!(Unsupported, "float8e8m0 tensors are not supported"),
        23 => bail!(Unsupported, "float4e2m1 tensors are not supported"),
        _ => bail!(Unsupported, "ONNX element type {code} is not supported"),
    }
}

/// The value of `key` among a tensor's notes on its external data.
pub fn external<'a>(tensor: &'a proto::Tensor, key: &str) -> Option<&'a str> {
    let entry = tensor.external_data.iter().find(|entry| entry.key == key)?;
    Some(&entry.value)
}

/// The most elements in a tensor. It leaves room to add and scale sizes without overflow.
pub const MAX_ELEMENTS: usize = 1 << 40;

/// A tensor's shape.
pub fn shape(tensor: &proto::Tensor) -> Result<Vec<usize>> {
    let lengths = tensor
        .dimensions
        .iter()
        .map(|&length| usize::try_from(length).ok());
    // Empty axes count as 1, so that the product of any of the axes is bounded too.
    let is_possible = |shape: &Vec<usize>| {
        shape
            .iter()
            .fold(1, |product, &length| length.max(1).saturating_mul(product))
            <= MAX_ELEMENTS
    };
    let shown = &tensor.dimensions[..tensor.dimensions.len().min(16)];
    match lengths.collect::<Option<_>>().filter(is_possible) {
        Some(shape) => Ok(shape),
        None => bail!(InvalidModel, "its shape {shown:?} is impossible"),
    }
}

/// A tensor of numbers whose type and shape have been checked.
pub struct Stored<'a> {
    tensor: &'a proto::Tensor,
    /// The type of its elements.
    pub element_type: ElementType,
    /// The length of each axis.
    pub shape: Vec<usize>,
}

/// As many elements as a tensor's shape says, as its file holds them.
pub struct Elements<'a> {
    bytes: &'a [u8],
    element_type: ElementType,
    /// Narrow types are stored in wider fields, whose low bytes come first.
    stored_size: usize,
}

impl<'a> Stored<'a> {
    /// Checks the type and the shape.
    pub fn of(tensor: &'a proto::Tensor) -> Result<Self> {
        Ok(Self {
            tensor,
            element_type: element_type(tensor.data_type.into())?,
            shape: shape(tensor)?,
        })
    }

    /// The size of its elements in memory.
    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.element_type.size()
    }

    /// Their size as raw data, in which those of fewer than 8 bits are packed.
    pub fn raw_bytes(&self) -> usize {
        (self.shape.iter().product::<usize>() * self.element_type.bits()).div_ceil(8)
    }

    /// Its elements, from whichever field holds them or from the raw data that was `lifted` out of it.
    pub fn elements(&self, lifted: Option<&'a [u8]>) -> Result<Elements<'a>> {
        let (tensor, size) = (self.tensor, self.element_type.size());
        ensure!(
            !tensor.external,
            InvalidModel,
            "its data is in the external file {}; load the model by its path, or put its weights inside with `microtome pack`",
            quoted(external(tensor, "location").unwrap_or_default())
        );
        let raw = lifted.unwrap_or(&tensor.raw_data);
        let (bytes, stored_size) = match self.element_type {
            _ if !raw.is_empty() => (raw, size),
            ElementType::F32 => (tensor.float_data.as_bytes(), 4),
            ElementType::F64 => (tensor.double_data.as_bytes(), 8),
            ElementType::I64 => (tensor.int64_data.as_bytes(), 8),
            ElementType::U32 | ElementType::U64 => (tensor.uint64_data.as_bytes(), 8),
            _ => (tensor.int32_data.as_bytes(), 4),
        };
        let (held, needed) = (bytes.len(), self.raw_bytes() / size * stored_size);
        ensure!(
            held == needed,
            InvalidModel,
            "it holds {held} bytes, and {self} takes {needed}"
        );
        Ok(Elements {
            bytes,
            element_type: self.element_type,
            stored_size,
        })
    }
}

/// Prints as `float32[1, 32]`.
impl fmt::Display for Stored<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{:?}", self.element_type, self.shape)
    }
}

impl Elements<'_> {
    /// Fills [`Stored::bytes`] bytes.
    pub fn copy_to(&self, bytes: &mut [u8]) {
        let (element_type, stored) = (self.element_type, self.bytes.chunks_exact(self.stored_size));
        let (size, bits) = (element_type.size(), element_type.bits());
        if element_type.is_sub_byte() {
            for (elements, packed) in bytes.chunks_mut(8 / bits).zip(stored) {
                for (index, element) in elements.iter_mut().enumerate() {
                    *element = element_type.extend(packed[0] >> (index * bits));
                }
            }
        } else if size == self.stored_size {
            bytes.copy_from_slice(self.bytes);
        } else {
            for (element, wide) in bytes.chunks_exact_mut(size).zip(stored) {
                element.copy_from_slice(&wide[..size]);
            }
        }
    }
}
