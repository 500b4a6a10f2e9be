//! The bytes of a constant, which may wait until somebody reads them.
//!
//! A back end packs a weight once and finds it again by its id, so for each later shape it would be
//! a waste to transpose or convert that weight again. And once a large weight is packed, its bytes
//! can go, since the back end can give them back.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use microtome_os::thread::lock;

use super::{Binary, Constant, Op, TensorType};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::evaluate::Evaluator;
use crate::{Budget, Charge};

/// Anything smaller is computed sooner than it could be put off.
const LEAST_DEFERRED_BYTES: usize = 64 << 10;

/// The longest chain of waiting constants, which bounds both recursion and repeated work.
const MOST_DEPTH: usize = 3;

/// A smaller weight is never given up.
const LEAST_ENTRUSTED_BYTES: usize = 1 << 20;

pub(crate) struct Contents {
    buffer: OnceLock<Buffer>,
    /// Present until the buffer is, so that its sources can then go.
    pending: Mutex<Option<Pending>>,
    depth: usize,
    /// Pays in advance for a buffer that waits, so that reading cannot exceed the quota.
    _reserved: Option<Charge>,
}

/// Writes the bytes of a weight.
type Restore = dyn Fn(&mut [u8]) + Send + Sync;

/// Where bytes are that nobody has asked to keep.
#[derive(Clone)]
enum Pending {
    Derived(Recipe),
    /// A large weight, as the file had it.
    Held(Arc<Contents>),
    /// Such a weight of so many bytes, of which only a back end has a copy.
    Entrusted(usize, Arc<Restore>),
}

#[derive(Clone)]
struct Recipe {
    evaluator: Arc<Evaluator>,
    sources: Vec<Constant>,
    bytes: usize,
}

impl From<Buffer> for Contents {
    fn from(buffer: Buffer) -> Self {
        Self {
            buffer: buffer.into(),
            pending: Mutex::default(),
            depth: 0,
            _reserved: None,
        }
    }
}

impl Contents {
    pub fn of_weight(mut buffer: Buffer) -> Self {
        if buffer.bytes().len() < LEAST_ENTRUSTED_BYTES {
            return buffer.into();
        }
        Self {
            _reserved: Some(buffer.take_charge()),
            buffer: OnceLock::new(),
            pending: Mutex::new(Some(Pending::Held(Arc::new(buffer.into())))),
            depth: 0,
        }
    }

    /// Whether `op` is a step on the way from a weight in a file to a layer's. None of them can fault.
    pub fn can_wait(op: &Op, sources: &[&Constant], output: &TensorType) -> bool {
        matches!(
            op,
            Op::Copy(_) | Op::Cast | Op::Binary(Binary::Sub | Binary::Mul)
        ) && output.shape.len() > 1
            && output.bytes() >= LEAST_DEFERRED_BYTES
            && Self::depth_over(sources) <= MOST_DEPTH
    }

    fn depth_over(sources: &[&Constant]) -> usize {
        let waiting = sources
            .iter()
            .map(|source| &source.contents)
            .filter(|it| it.buffer.get().is_none());
        1 + waiting.map(|contents| contents.depth).max().unwrap_or(0)
    }

    pub fn deferred(
        evaluator: Evaluator,
        sources: &[&Constant],
        bytes: usize,
        budget: &Budget,
    ) -> Result<Self> {
        let recipe = Recipe {
            evaluator: evaluator.into(),
            sources: sources.iter().copied().cloned().collect(),
            bytes,
        };
        Ok(Self {
            buffer: OnceLock::new(),
            pending: Mutex::new(Some(Pending::Derived(recipe))),
            depth: Self::depth_over(sources),
            _reserved: Some(
                budget.charge(bytes.saturating_add(Buffer::OVERHEAD), "a folded constant")?,
            ),
        })
    }

    fn pending(&self) -> MutexGuard<'_, Option<Pending>> {
        lock(&self.pending)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        let compute = || {
            let pending = self.pending().take();
            pending.expect("a constant's bytes are somewhere").fetch()
        };
        self.buffer.get_or_init(compute).bytes()
    }

    pub fn entrust(&self, restore: impl Fn(&mut [u8]) + Send + Sync + 'static) {
        let mut pending = self.pending();
        if let Some(Pending::Held(held)) = &*pending {
            *pending = Some(Pending::Entrusted(held.bytes().len(), Arc::new(restore)));
        }
    }

    pub fn is_entrusted(&self) -> bool {
        matches!(*self.pending(), Some(Pending::Entrusted(..)))
    }

    /// What it waits to be made from, if it is the transpose of all of that and has this shape.
    pub fn transposed(&self, shape: &[usize]) -> Option<Constant> {
        let Some(Pending::Derived(Recipe {
            evaluator, sources, ..
        })) = &*self.pending()
        else {
            return None;
        };
        let (Op::Copy(view), &[lines, columns]) = (evaluator.op(), shape) else {
            return None;
        };
        let is_transpose = view.shape == shape
            && view.strides == [1, lines.cast_signed()]
            && sources[0].tensor_type.elements() == lines * columns;
        is_transpose.then(|| Constant {
            tensor_type: TensorType::new(sources[0].tensor_type.element_type, [columns, lines]),
            ..sources[0].clone()
        })
    }

    /// The bytes for as long as the result lives, if nobody has asked to keep them.
    pub fn passing(&self) -> Option<Arc<Self>> {
        let pending = self.pending().clone()?;
        Some(match pending {
            Pending::Held(held) => held,
            other => Arc::new(other.fetch().into()),
        })
    }
}

impl Pending {
    fn fetch(self) -> Buffer {
        match self {
            Self::Derived(recipe) => recipe.run(),
            Self::Held(held) => match Arc::try_unwrap(held) {
                Ok(held) => held.buffer.into_inner().expect("it was made of a buffer"),
                Err(held) => prepaid(held.bytes().len(), |new| new.copy_from_slice(held.bytes())),
            },
            Self::Entrusted(length, restore) => prepaid(length, &*restore),
        }
    }
}

/// A buffer that its [`Contents`] have reserved the quota for.
fn prepaid(length: usize, fill: impl FnOnce(&mut [u8])) -> Buffer {
    let mut buffer = Buffer::zeroed(length, &Budget::new(usize::MAX), "a constant")
        .expect("the system has the quota's memory");
    fill(buffer.bytes_mut());
    buffer
}

impl Recipe {
    fn run(&self) -> Buffer {
        let passing: Vec<_> = self
            .sources
            .iter()
            .map(|source| source.contents.passing())
            .collect();
        let input = |index: usize| {
            passing[index]
                .as_ref()
                .map_or_else(|| self.sources[index].bytes(), |contents| contents.bytes())
        };

        prepaid(self.bytes, |output| {
            let result = (self.evaluator).run(&input, output, &mut [], &AtomicBool::new(false));
            assert!(result.is_ok(), "only what cannot fault waits");
        })
    }
}
