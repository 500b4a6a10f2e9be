//! Immutable tensors that graphs share.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use microtome_convert::{Element, ElementType};
use zerocopy::FromBytes;

use super::{Contents, TensorType};
use crate::Budget;
use crate::buffer::Buffer;
use crate::error::Result;

/// Names a constant's bytes: constants with equal ids hold equal bytes.
///
/// A weight has the same id in every graph bound from one model, so a back end can key its packed
/// weights by it. The id does not cover the shape, since a reshaped constant keeps its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConstantId([u64; 2]);

impl ConstantId {
    /// The id of whatever `recipe` determines. The keys are secret, so a file cannot aim at a collision.
    pub(crate) fn of(recipe: impl Hash) -> Self {
        static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let mut hasher = KEYS.build_hasher();
        recipe.hash(&mut hasher);
        Self([0, 1].map(|half| {
            hasher.write_u8(half);
            hasher.finish()
        }))
    }

    /// An id that nothing else has.
    pub(crate) fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self([0, NEXT.fetch_add(1, Ordering::Relaxed)])
    }
}

/// A tensor that never changes. Clones share its bytes, which are aligned for any element and stay
/// charged to the budget until the last clone is dropped.
#[derive(Clone)]
pub struct Constant {
    pub(crate) id: ConstantId,
    pub(crate) tensor_type: TensorType,
    pub(crate) contents: Arc<Contents>,
}

impl Constant {
    /// A constant with an id of its own, whose bytes `fill` writes.
    pub(crate) fn unique(
        tensor_type: TensorType,
        budget: &Budget,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Self> {
        let mut buffer = Buffer::zeroed(tensor_type.bytes(), budget, "a weight")?;
        fill(buffer.bytes_mut());
        Ok(Self::owning(tensor_type, buffer))
    }

    /// The same for bytes that exist already.
    pub(crate) fn owning(tensor_type: TensorType, buffer: Buffer) -> Self {
        Self {
            id: ConstantId::fresh(),
            tensor_type,
            contents: Arc::new(Contents::of_weight(buffer)),
        }
    }

    /// The identity of its bytes.
    pub fn id(&self) -> ConstantId {
        self.id
    }

    /// Its element type and shape.
    pub fn tensor_type(&self) -> &TensorType {
        &self.tensor_type
    }

    /// Its shape.
    pub fn shape(&self) -> &[usize] {
        &self.tensor_type.shape
    }

    /// Its bytes. Those of a large weight may not exist yet, so call [`Self::settle`] or
    /// [`Self::passing`] first, which can report a shortage of memory.
    ///
    /// # Panics
    /// If it must make them itself, and the system has no memory for them.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.contents.bytes()
    }

    /// Itself, with its bytes made. They stay, for every clone, so a plan may read them as it runs.
    pub fn settle(&self) -> Result<Self> {
        self.contents.settle()?;
        Ok(self.clone())
    }

    /// The same for reading once: the bytes go with the result, and the graph does not keep them.
    pub fn passing(&self) -> Result<Self> {
        let mut copy = self.clone();
        if let Some(contents) = self.contents.passing()? {
            copy.contents = Arc::new(contents);
        }
        Ok(copy)
    }

    /// Lets a large weight free its bytes, unless somebody has asked to keep them. `restore` writes
    /// them if they are needed again. If this constant is only a weight transposed or widened to
    /// `F32`, that weight is freed.
    pub fn entrust(&self, restore: impl Fn(&mut [u8]) + Send + Sync + 'static) {
        self.contents.entrust(Box::new(move |bytes, _| {
            restore(bytes);
            Ok(())
        }));
    }

    /// The transpose of this matrix, if that is at hand while its own bytes are not.
    pub fn transposed(&self) -> Option<Self> {
        self.contents.transposed(self.shape())
    }

    /// Its elements, if they are truth values or integers of a type that lengths are given in.
    pub(crate) fn integers(&self) -> Option<Vec<i64>> {
        Some(match self.tensor_type.element_type {
            ElementType::I64 => self.elements().to_vec(),
            ElementType::I32 => self.elements::<i32>().iter().map(|&it| it.into()).collect(),
            ElementType::Bool => self.bytes().iter().map(|&it| (it != 0).into()).collect(),
            _ => return None,
        })
    }

    /// Its elements.
    ///
    /// # Panics
    /// If `T` is not its element type.
    pub fn elements<T: Element>(&self) -> &[T] {
        assert_eq!(T::TYPE, self.tensor_type.element_type);
        <[T]>::ref_from_bytes(self.bytes()).expect("a buffer is aligned for every element type")
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {:x?}", self.tensor_type, self.id.0)
    }
}
