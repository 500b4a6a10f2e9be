//! The bytes of a constant, which may wait until somebody reads them.
//!
//! A back end packs a weight once and finds it again by its id, so it would be a waste to keep that
//! weight transposed or converted too. And once a large weight is packed, its bytes can go, since
//! the back end can give them back. Only bytes that exist are charged to the quota.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use microtome_os::thread::lock;

use super::{Binary, Constant, Op, TensorType};
use crate::error::Result;
use crate::evaluate::Evaluator;
use crate::{Budget, Buffer};

/// Anything smaller is computed sooner than it could be put off.
const MIN_DEFERRED_BYTES: usize = 64 << 10;

/// The longest chain of waiting constants, which bounds both recursion and repeated work.
const MAX_DEPTH: usize = 3;

/// A smaller weight is never given up.
const MIN_ENTRUSTED_BYTES: usize = 128 << 10;

pub(crate) struct Contents {
    buffer: OnceLock<Arc<Buffer>>,
    /// Present until the buffer is, so that its sources can then go.
    pending: Mutex<Option<Pending>>,
    depth: usize,
}

/// Writes the bytes of a weight, and charges the budget for what it needs meanwhile.
pub(crate) type Restore = Box<dyn Fn(&mut [u8], &Budget) -> Result<()> + Send + Sync>;

/// Bytes that nobody has asked to keep.
struct Pending {
    origin: Origin,
    length: usize,
    budget: Budget,
}

enum Origin {
    Derived {
        evaluator: Box<Evaluator>,
        sources: Vec<Constant>,
    },
    /// A large weight, as the file had it.
    Held(Arc<Buffer>),
    /// Such a weight, of which only a back end has a copy, or one that is made when it is read.
    Entrusted(Restore),
}

impl From<Buffer> for Contents {
    fn from(buffer: Buffer) -> Self {
        Self::ready(Arc::new(buffer))
    }
}

impl Contents {
    fn ready(buffer: Arc<Buffer>) -> Self {
        Self {
            buffer: buffer.into(),
            pending: Mutex::default(),
            depth: 0,
        }
    }

    fn waiting(pending: Pending, depth: usize) -> Self {
        Self {
            buffer: OnceLock::new(),
            pending: Mutex::new(Some(pending)),
            depth,
        }
    }

    pub fn of_weight(buffer: Buffer) -> Self {
        let (length, budget) = (buffer.bytes().len(), buffer.budget().clone());
        if length < MIN_ENTRUSTED_BYTES {
            return buffer.into();
        }
        let origin = Origin::Held(Arc::new(buffer));
        Self::waiting(
            Pending {
                origin,
                length,
                budget,
            },
            0,
        )
    }

    /// Bytes that `write` makes whenever they are read.
    pub fn lazy(length: usize, budget: &Budget, write: Restore) -> Self {
        let (origin, budget) = (Origin::Entrusted(write), budget.clone());
        Self::waiting(
            Pending {
                origin,
                length,
                budget,
            },
            0,
        )
    }

    /// Whether `op` is a step on the way from a weight in a file to a layer's. None of them can fault.
    pub fn can_wait(op: &Op, sources: &[&Constant], output: &TensorType) -> bool {
        matches!(
            op,
            Op::Copy(_) | Op::Cast | Op::Binary(Binary::Sub | Binary::Mul)
        ) && output.shape.len() > 1
            && output.bytes() >= MIN_DEFERRED_BYTES
            && Self::depth_over(sources) <= MAX_DEPTH
    }

    fn depth_over(sources: &[&Constant]) -> usize {
        let waiting = sources
            .iter()
            .map(|source| &source.contents)
            .filter(|it| it.buffer.get().is_none());
        1 + waiting.map(|contents| contents.depth).max().unwrap_or(0)
    }

    /// What `evaluator` makes of `sources`. It is refused now if it could not even be made now.
    pub fn deferred(
        evaluator: Evaluator,
        sources: &[&Constant],
        length: usize,
        budget: &Budget,
    ) -> Result<Self> {
        drop(budget.charge(length, "a folded constant")?);
        let (evaluator, depth) = (Box::new(evaluator), Self::depth_over(sources));
        let sources = sources.iter().copied().cloned().collect();
        let (origin, budget) = (Origin::Derived { evaluator, sources }, budget.clone());
        Ok(Self::waiting(
            Pending {
                origin,
                length,
                budget,
            },
            depth,
        ))
    }

    fn pending(&self) -> MutexGuard<'_, Option<Pending>> {
        lock(&self.pending)
    }

    /// If the bytes must first be made, that may overdraw the quota, which fails the next charge.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        let buffer = self.buffer.get().unwrap_or_else(|| {
            let made = self.make(Budget::overdrawing);
            made.unwrap_or_else(|error| panic!("{error}"))
        });
        buffer.bytes()
    }

    pub fn settle(&self) -> Result<()> {
        if self.buffer.get().is_none() {
            self.make(Budget::clone)?;
        }
        Ok(())
    }

    #[cold]
    fn make(&self, terms: fn(&Budget) -> Budget) -> Result<&Arc<Buffer>> {
        let mut pending = self.pending();
        if let Some(waiting) = &*pending {
            let buffer = waiting.fetch(&terms(&waiting.budget))?;
            self.buffer.get_or_init(|| buffer);
            *pending = None;
        }
        Ok(self.buffer.wait())
    }

    /// The bytes for as long as the result lives, if nobody has asked to keep them.
    pub fn passing(&self) -> Result<Option<Self>> {
        let pending = self.pending();
        let fetch = |waiting: &Pending| waiting.fetch(&waiting.budget).map(Self::ready);
        pending.as_ref().map(fetch).transpose()
    }

    /// The same, charged to `budget`.
    fn fetch(&self, budget: &Budget) -> Result<Arc<Buffer>> {
        match &*self.pending() {
            Some(waiting) => waiting.fetch(budget),
            None => Ok(self.buffer.wait().clone()),
        }
    }

    /// Frees the weight that these bytes are, or that they can be turned back into.
    pub(super) fn entrust(&self, restore: Restore) {
        let Some(Pending { origin, length, .. }) = &mut *self.pending() else {
            return;
        };
        match origin {
            Origin::Held(_) => *origin = Origin::Entrusted(restore),
            Origin::Derived { evaluator, sources } if let Some(inverse) = evaluator.inverse() => {
                let length = *length;
                sources[0].contents.entrust(Box::new(move |bytes, budget| {
                    let mut derived = Buffer::zeroed(length, budget, "a weight")?;
                    restore(derived.bytes_mut(), budget)?;
                    evaluate(&inverse, &[Arc::new(derived)], bytes);
                    Ok(())
                }));
            }
            _ => {}
        }
    }

    pub fn is_entrusted(&self) -> bool {
        matches!(
            *self.pending(),
            Some(Pending {
                origin: Origin::Entrusted(_),
                ..
            })
        )
    }

    /// What it waits to be made from, if it is the transpose of all of that and has this shape.
    pub fn transposed(&self, shape: &[usize]) -> Option<Constant> {
        let Some(Pending {
            origin: Origin::Derived { evaluator, sources },
            ..
        }) = &*self.pending()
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
}

impl Pending {
    fn fetch(&self, budget: &Budget) -> Result<Arc<Buffer>> {
        let zeroed = |purpose| Buffer::zeroed(self.length, budget, purpose);
        match &self.origin {
            Origin::Held(buffer) => Ok(buffer.clone()),
            Origin::Entrusted(restore) => {
                let mut buffer = zeroed("a weight")?;
                restore(buffer.bytes_mut(), budget)?;
                Ok(Arc::new(buffer))
            }
            Origin::Derived { evaluator, sources } => {
                let inputs = sources.iter().map(|source| source.contents.fetch(budget));
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                let mut buffer = zeroed("a folded constant")?;
                evaluate(evaluator, &inputs, buffer.bytes_mut());
                Ok(Arc::new(buffer))
            }
        }
    }
}

fn evaluate(evaluator: &Evaluator, inputs: &[Arc<Buffer>], output: &mut [u8]) {
    let input = |index: usize| inputs[index].bytes();
    let result = evaluator.run(&input, output, &mut [], &AtomicBool::new(false));
    assert!(result.is_ok(), "only what cannot fault waits");
}
