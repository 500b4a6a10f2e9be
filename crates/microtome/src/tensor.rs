//! An array that a [`Session`](crate::Session) takes or gives.

use std::fmt;
use std::sync::Arc;

use microtome_os::{Allocation, Spares};
use zerocopy::{FromBytes, IntoBytes};

use crate::storage::Storage;
use crate::texts::Texts;
use crate::{Element, ElementType, Error, ErrorKind, Result};

/// An owned array in row-major order.
#[derive(Clone)]
pub struct Tensor {
    element_type: ElementType,
    shape: Vec<usize>,
    storage: Storage,
    length: usize,
    texts: Option<Arc<Texts>>,
}

impl Tensor {
    /// A copy of `elements` with this shape. A scalar has the shape `[]`.
    pub fn new<E: Element>(shape: &[usize], elements: &[E]) -> Result<Self> {
        Self::from_bytes(E::TYPE, shape, elements.as_bytes())
    }

    /// A copy of little-endian `bytes` with this type and shape.
    pub fn from_bytes(element_type: ElementType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        if byte_length(element_type, shape) != Some(bytes.len()) {
            let (given, size) = (bytes.len(), element_type.size());
            let given = match given % size {
                0 => format!("{} elements", given / size),
                _ => format!("{given} bytes"),
            };
            let message = format!("{given} do not make a {element_type} tensor of shape {shape:?}");
            return Err(Error::new(ErrorKind::InvalidShape, message));
        }
        let mut tensor = Self::zeroed(element_type, shape.to_vec())?;
        tensor.as_bytes_mut().copy_from_slice(bytes);
        Ok(tensor)
    }

    /// As [`Self::from_bytes`], and keeps `bytes` instead of copying them if they are aligned.
    pub fn from_shared(
        element_type: ElementType,
        shape: &[usize],
        bytes: Arc<dyn AsRef<[u8]> + Send + Sync>,
    ) -> Result<Self> {
        let given = (*bytes).as_ref();
        let is_aligned = given.as_ptr().addr().is_multiple_of(element_type.size());
        if !is_aligned || byte_length(element_type, shape) != Some(given.len()) {
            return Self::from_bytes(element_type, shape, given);
        }
        Self::stored(element_type, shape.to_vec(), |_| {
            Some(Storage::Shared(bytes))
        })
    }

    pub(crate) fn zeroed(element_type: ElementType, shape: Vec<usize>) -> Result<Self> {
        Self::stored(element_type, shape, Storage::zeroed)
    }

    /// One of arbitrary bytes, whose memory goes back to `spares`.
    pub(crate) fn recycled(
        element_type: ElementType,
        shape: Vec<usize>,
        spares: &Arc<Spares<Allocation>>,
    ) -> Result<Self> {
        Self::stored(element_type, shape, |length| {
            Storage::recycled(length, spares)
        })
    }

    fn stored(
        element_type: ElementType,
        shape: Vec<usize>,
        allocate: impl FnOnce(usize) -> Option<Storage>,
    ) -> Result<Self> {
        let length = byte_length(element_type, &shape).unwrap_or(usize::MAX);
        let storage = allocate(length).ok_or_else(|| {
            Error::new(
                ErrorKind::OutOfMemory,
                format!("no memory for a {element_type} tensor of shape {shape:?}"),
            )
        })?;
        Ok(Self {
            element_type,
            shape,
            storage,
            length,
            texts: None,
        })
    }

    /// A tensor of strings, for an input that takes them.
    ///
    /// Its type is `int64`, as that input's is. It has no bytes, since the codes depend on the model.
    pub fn from_strings(
        shape: &[usize],
        strings: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self> {
        Self::of_texts(shape.to_vec(), Texts::collect(strings)?)
    }

    /// A map, for the input of a `DictVectorizer`: a key for each of a list of values. An integer key
    /// is written in decimal.
    pub fn from_map(keys: impl IntoIterator<Item: AsRef<str>>, values: Self) -> Result<Self> {
        let Self { texts, .. } = Self::from_strings(&values.shape, keys)?;
        Ok(Self { texts, ..values })
    }

    pub(crate) fn of_texts(shape: Vec<usize>, texts: Texts) -> Result<Self> {
        if byte_length(ElementType::U8, &shape) != Some(texts.len()) {
            let message = format!(
                "{} strings do not make a tensor of shape {shape:?}",
                texts.len()
            );
            return Err(Error::new(ErrorKind::InvalidShape, message));
        }
        Ok(Self {
            element_type: ElementType::I64,
            shape,
            storage: Storage::Words(Vec::new()),
            length: 0,
            texts: Some(Arc::new(texts)),
        })
    }

    /// Its strings, if it was made of them or is an output that holds them. Such an output also has
    /// their codes as its elements.
    pub fn strings(&self) -> Option<impl ExactSizeIterator<Item = &str>> {
        self.texts.as_deref().map(Texts::iter)
    }

    pub(crate) fn texts(&self) -> Result<&Texts> {
        let missing =
            || Error::invalid("it reads strings and not codes: give them by Tensor::from_strings");
        self.texts.as_deref().ok_or_else(missing)
    }

    /// Adds the strings that its codes stand for.
    pub(crate) fn attach(&mut self, texts: Texts) {
        self.texts = Some(Arc::new(texts));
    }

    /// Whether it has strings and no codes.
    pub(crate) fn has_only_strings(&self) -> bool {
        self.length == 0 && self.texts.as_ref().is_some_and(|texts| texts.len() > 0)
    }

    /// A copy with another shape.
    pub(crate) fn reshaped(&self, shape: Vec<usize>) -> Result<Self> {
        if byte_length(self.element_type, &shape) != byte_length(self.element_type, &self.shape) {
            let message = format!("cannot reshape {:?} to {shape:?}", self.shape);
            return Err(Error::new(ErrorKind::InvalidShape, message));
        }
        if self.has_only_strings() {
            return Ok(Self {
                shape,
                ..self.clone()
            });
        }
        let copy = Self::from_bytes(self.element_type, &shape, self.as_bytes())?;
        Ok(Self {
            texts: self.texts.clone(),
            ..copy
        })
    }

    /// The type of its elements.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its elements, if they are of type `E`.
    pub fn as_slice<E: Element>(&self) -> Result<&[E]> {
        check_type::<E>(self.element_type, || "the tensor".to_owned())?;
        Ok(<[E]>::ref_from_bytes(self.as_bytes()).expect("the storage is aligned and whole"))
    }

    /// Its elements as little-endian bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.storage.bytes()[..self.length]
    }

    /// The same, to change them. Bytes that it shares are copied first.
    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        &mut self.storage.bytes_mut()[..self.length]
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        (self.element_type, &self.shape) == (other.element_type, &other.shape)
            && self.as_bytes() == other.as_bytes()
            && self.texts == other.texts
    }
}

impl Eq for Tensor {}

pub(crate) fn byte_length(element_type: ElementType, shape: &[usize]) -> Option<usize> {
    shape
        .iter()
        .try_fold(element_type.size(), |bytes, &size| bytes.checked_mul(size))
}

/// Fails unless `E` can view the elements of `what`.
#[inline]
pub(crate) fn check_type<E: Element>(
    actual: ElementType,
    what: impl FnOnce() -> String,
) -> Result<()> {
    if actual == E::TYPE || (actual, E::TYPE) == (ElementType::Bool, ElementType::U8) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{} holds {actual}, not {}",
        what(),
        E::TYPE
    )))
}

impl fmt::Debug for Tensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Tensor({} {:?})", self.element_type, self.shape)
    }
}
