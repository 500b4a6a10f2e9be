//! A tensor as files hold it.

use anyhow::{Context, Result, anyhow, ensure};
use microtome::{ElementType, Tensor};

use crate::memory;
use crate::texts::Texts;
use crate::value::Value;

/// Little-endian elements in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// The type of each element.
    pub element_type: ElementType,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The elements.
    pub bytes: Vec<u8>,
    /// The elements of an array of strings, whose bytes mean nothing.
    pub texts: Option<Texts>,
}

impl Array {
    /// An array of numbers.
    pub fn new(element_type: ElementType, shape: Vec<usize>, bytes: Vec<u8>) -> Self {
        Self {
            element_type,
            shape,
            bytes,
            texts: None,
        }
    }

    /// An array of strings.
    pub fn of_texts(shape: Vec<usize>, texts: Texts) -> Result<Self> {
        let bytes = memory::collect(std::iter::repeat_n(0, texts.len()))?;
        Ok(Self {
            texts: Some(texts),
            ..Self::new(ElementType::U8, shape, bytes)
        })
    }

    /// Each element as text, with `show` for strings.
    pub fn cells(&self, show: fn(&str) -> String) -> impl Iterator<Item = String> {
        self.values()
            .enumerate()
            .map(move |(offset, value)| match &self.texts {
                Some(texts) => show(&texts[offset]),
                None => value.to_string(),
            })
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.bytes.len() / self.element_type.size()
    }

    /// The length of the first axis. A scalar is one row.
    pub fn rows(&self) -> usize {
        self.shape.first().copied().unwrap_or(1)
    }

    /// Each element, in order.
    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.bytes
            .chunks_exact(self.element_type.size())
            .map(|bytes| Value::read(self.element_type, bytes))
    }

    /// The same values as another type, by the rules of [`Value::write`].
    pub fn cast(self, element_type: ElementType) -> Result<Self> {
        ensure!(
            self.texts.is_none(),
            "the array holds text, and the model takes {element_type}; \
             convert it first, for example with array.astype(\"{element_type}\")"
        );
        if element_type == self.element_type {
            return Ok(self);
        }
        self.converted(element_type)
    }

    /// A copy of an array of numbers, with another type.
    pub(crate) fn converted(&self, element_type: ElementType) -> Result<Self> {
        let mut bytes = memory::with_capacity(self.elements() * element_type.size())?;
        for (offset, value) in self.values().enumerate() {
            value.write(element_type, &mut bytes).map_err(|reason| {
                anyhow!("{value} at {:?} {reason}", index_of(offset, &self.shape))
            })?;
        }

        Ok(Self::new(element_type, self.shape.clone(), bytes))
    }
}

impl TryFrom<Tensor> for Array {
    type Error = anyhow::Error;

    fn try_from(tensor: Tensor) -> Result<Self> {
        if let Some(mut strings) = tensor.strings() {
            let mut texts = Texts::default();
            strings.try_for_each(|text| texts.push(text))?;
            return Self::of_texts(tensor.shape().to_vec(), texts);
        }
        Ok(Self::new(
            tensor.element_type(),
            tensor.shape().to_vec(),
            memory::copy(tensor.as_bytes())?,
        ))
    }
}

impl TryFrom<Array> for Tensor {
    type Error = anyhow::Error;

    fn try_from(array: Array) -> Result<Self> {
        if let Some(texts) = &array.texts {
            memory::check(
                texts
                    .iter()
                    .map(|text| size_of::<usize>() + text.len())
                    .sum(),
            )?;
            return Ok(Self::from_strings(&array.shape, texts.iter())?);
        }
        memory::check(array.bytes.len())?;
        Ok(Self::from_bytes(
            array.element_type,
            &array.shape,
            &array.bytes,
        )?)
    }
}

/// The size in bytes of an array whose shape comes from a file, and so may be absurd.
pub(crate) fn byte_count(element_type: ElementType, shape: &[usize]) -> Result<usize> {
    // The file's size does not limit the other axes of an empty array, and outputs are sized by them.
    const MAX_BYTES_IF_EMPTY: usize = 1 << 26;

    let is_empty = shape.contains(&0);
    let size = shape
        .iter()
        .try_fold(element_type.size(), |size, &length| {
            size.checked_mul(length.max(1))
        })
        .filter(|&size| !is_empty || size <= MAX_BYTES_IF_EMPTY)
        .with_context(|| format!("the shape {shape:?} is implausibly large"))?;

    Ok(if is_empty { 0 } else { size })
}

/// The index, along each axis, of the element at `offset`.
pub fn index_of(mut offset: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];

    for (position, length) in index.iter_mut().zip(shape).rev() {
        *position = offset % length;
        offset /= length;
    }

    index
}
