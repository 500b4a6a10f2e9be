//! The tensors that pass from one stage of a model to the next.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock};

use microtome_convert::Element;

use super::{Constant, ConstantId, TensorType};
use crate::error::Result;
use crate::{Budget, Buffer};

/// Names a number that may differ from run to run. A stage gives one symbol to all the equal numbers
/// that it reads under one label, and takes a number without a label to be fixed.
///
/// Labels only guide the import. A stage checks all that it has assumed before each run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label(u64);

impl Label {
    pub fn of(source: impl Hash) -> Self {
        static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(KEYS.hash_one(source))
    }
}

/// A tensor in the host's memory, with what may differ in another run.
#[derive(Clone)]
pub struct Tensor {
    pub elements: Constant,
    /// For each axis.
    pub labels: Vec<Option<Label>>,
    pub kind: TensorKind,
}

/// Where the elements of a [`Tensor`] come from.
#[derive(Clone)]
pub enum TensorKind {
    /// They are the same in every run.
    Constant,
    /// They follow from lengths, and these are their labels.
    Lengths(Vec<Option<Label>>),
    Data,
}

impl Tensor {
    pub fn constant(elements: Constant) -> Self {
        Self {
            labels: vec![None; elements.shape().len()],
            elements,
            kind: TensorKind::Constant,
        }
    }

    /// Data of a fixed shape.
    pub fn data(tensor_type: TensorType, bytes: Buffer) -> Self {
        Self {
            labels: vec![None; tensor_type.shape.len()],
            elements: Constant {
                id: ConstantId::fresh(),
                tensor_type,
                contents: Arc::new(bytes.into()),
            },
            kind: TensorKind::Data,
        }
    }

    /// Data whose bytes `fill` writes.
    pub fn filled(
        tensor_type: TensorType,
        budget: &Budget,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Self> {
        let tensor_type = TensorType::checked(tensor_type.element_type, tensor_type.shape)?;
        let mut buffer = Buffer::zeroed(tensor_type.bytes(), budget, "a tensor")?;
        fill(buffer.bytes_mut());
        Ok(Self::data(tensor_type, buffer))
    }

    /// Data of `shape`, from at least as many `elements`.
    pub fn collect<T: Element>(
        shape: &[usize],
        elements: impl IntoIterator<Item = T>,
        budget: &Budget,
    ) -> Result<Self> {
        Self::filled(TensorType::new(T::TYPE, shape), budget, |bytes| {
            for (bytes, element) in bytes.chunks_exact_mut(size_of::<T>()).zip(elements) {
                bytes.copy_from_slice(element.as_bytes());
            }
        })
    }

    /// Says that the length of `axis` differs from run to run.
    pub fn with_open_axis(mut self, axis: usize, label: Label) -> Self {
        self.labels[axis] = Some(label);
        self
    }

    pub fn tensor_type(&self) -> &TensorType {
        self.elements.tensor_type()
    }

    pub fn shape(&self) -> &[usize] {
        self.elements.shape()
    }
}

/// What a named value of a model holds between stages.
#[derive(Clone)]
pub enum Datum {
    Tensor(Arc<Tensor>),
    Sequence(Arc<Vec<Arc<Tensor>>>),
}

impl From<Tensor> for Datum {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(Arc::new(tensor))
    }
}
