//! Computes the nodes whose inputs are all constant.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::sync::atomic::AtomicBool;

use microtome_convert::Element;
use zerocopy::FromBytes;

use super::{Cache, Evaluator, Stop};
use crate::error::{Result, bail, ensure};
use crate::ir::{Constant, ConstantId, Contents, Op, TensorType};
use crate::{Budget, Buffer};

/// The most arithmetic that one import or bind spends on folding, so that no file can stall it for long.
const MAX_WORK: usize = 1 << 33;

/// An op, its constant inputs and its output: all that decides the bytes of a folded constant.
struct Folding<'a>(&'a Op, &'a [&'a Constant], &'a TensorType);

impl Hash for Folding<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self(op, sources, output) = self;
        (op.identity(), sources.len(), output).hash(state);
        for source in *sources {
            (source.id, &source.tensor_type).hash(state);
        }
    }
}

/// Makes constants. Equal ones have equal ids, and share their bytes.
pub struct Folder<'a> {
    pub budget: &'a Budget,
    pub cache: &'a Cache,
    work: Cell<usize>,
}

impl<'a> Folder<'a> {
    pub fn new(cache: &'a Cache, budget: &'a Budget) -> Self {
        Self {
            budget,
            cache,
            work: Cell::new(0),
        }
    }

    /// Counts work on constants against the limit.
    pub fn spend(&self, work: usize) -> Result<()> {
        self.work.update(|spent| spent.saturating_add(work));
        ensure!(
            self.work.get() <= MAX_WORK,
            Unsupported,
            "the model's constants and loops take too long to compute, at more than \
             {MAX_WORK} steps; fold them before exporting it"
        );
        Ok(())
    }

    /// A constant of `shape`, from at least as many `elements`.
    pub fn literal<T: Element>(
        &self,
        shape: &[usize],
        elements: impl IntoIterator<Item = T>,
    ) -> Result<Constant> {
        let tensor_type = TensorType::checked(T::TYPE, shape.to_vec())?;
        let mut buffer = Buffer::zeroed(tensor_type.bytes(), self.budget, "a constant")?;
        self.spend(tensor_type.bytes())?;
        let places = buffer.bytes_mut().chunks_exact_mut(size_of::<T>());
        for (bytes, element) in places.zip(elements) {
            bytes.copy_from_slice(element.as_bytes());
        }
        let id = ConstantId::of(("literal", buffer.bytes()));
        self.share(id, tensor_type, |_| Ok(buffer.into()))
    }

    pub fn zeros(&self, tensor_type: TensorType) -> Result<Constant> {
        let id = ConstantId::of(("zeros", tensor_type.bytes()));
        self.share(id, tensor_type, |tensor_type| {
            Buffer::zeroed(tensor_type.bytes(), self.budget, "a constant").map(Into::into)
        })
    }

    /// An `F32` weight that `recipe` determines, whose elements `fill` writes when they are read.
    pub fn derive(
        &self,
        recipe: impl Hash,
        shape: &[usize],
        fill: impl Fn(&mut [f32]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Constant> {
        let tensor_type = TensorType::checked(f32::TYPE, shape.to_vec())?;
        let write = move |bytes: &mut [u8], _: &Budget| {
            fill(FromBytes::mut_from_bytes(bytes).expect("a buffer is aligned"))
        };
        let id = ConstantId::of((recipe, shape));
        self.share(id, tensor_type, |tensor_type| {
            Ok(Contents::lazy(
                tensor_type.bytes(),
                self.budget,
                Box::new(write),
            ))
        })
    }

    pub fn fold(&self, op: Op, sources: &[&Constant], output: TensorType) -> Result<Constant> {
        if let Op::Reshape = op {
            return Ok(Constant {
                tensor_type: output,
                ..sources[0].clone()
            });
        }

        // Waiting for its bytes would only put off the error.
        if output.bytes() > self.budget.limit() {
            drop(self.budget.charge(output.bytes(), "a folded constant")?);
        }
        let id = ConstantId::of(Folding(&op, sources, &output));
        self.share(id, output, |output| {
            let can_wait = Contents::can_wait(&op, sources, output);
            let types = sources.iter().map(|source| source.tensor_type.clone());
            let evaluator = Evaluator::of(op, types.collect(), output.clone());
            if can_wait {
                self.spend(evaluator.work())?;
                return Contents::deferred(evaluator, sources, output.bytes(), self.budget);
            }

            let mut result = Buffer::zeroed(output.bytes(), self.budget, "a folded constant")?;
            let mut scratch = Buffer::zeroed(evaluator.scratch_bytes(), self.budget, "folding")?;
            self.spend(evaluator.work())?;
            for source in sources {
                source.settle()?;
            }
            let input = |index: usize| sources[index].bytes();
            let never = &AtomicBool::new(false);
            match evaluator.run(&input, result.bytes_mut(), scratch.bytes_mut(), never) {
                Err(Stop::Fault(fault)) => bail!(InvalidShape, "{fault}"),
                _ => Ok(result.into()),
            }
        })
    }

    fn share(
        &self,
        id: ConstantId,
        tensor_type: TensorType,
        make: impl FnOnce(&TensorType) -> Result<Contents>,
    ) -> Result<Constant> {
        Ok(Constant {
            id,
            contents: self.cache.get_or_make(id, || make(&tensor_type))?,
            tensor_type,
        })
    }
}
