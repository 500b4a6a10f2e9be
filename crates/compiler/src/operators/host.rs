//! What an operator works with when no graph can hold it.

use std::sync::atomic::{AtomicBool, Ordering};

use microtome_convert::Element;
use zerocopy::FromBytes;

use super::Generators;
use super::prelude::*;
use crate::evaluate::Cache;
use crate::ir::{Constant, Label, Tensor, TensorType};
use crate::program::Step;
use crate::{Budget, Buffer};

/// Computes the outputs of a node on the host.
pub type Compute = fn(&HostCall) -> Result<Vec<Tensor>>;

#[derive(Clone, Copy)]
pub struct Host {
    pub compute: Compute,
    /// Whether equal inputs give equal outputs, so that it can be folded.
    pub is_pure: bool,
}

/// One node as an operator on the host sees it.
pub struct HostCall<'a> {
    pub step: &'a Step,
    pub inputs: &'a [Option<&'a Tensor>],
    pub budget: &'a Budget,
    pub cancelled: &'a AtomicBool,
    pub generators: &'a Generators,
}

impl<'a> HostCall<'a> {
    pub fn optional(&self, index: usize) -> Option<&'a Tensor> {
        self.inputs.get(index).copied().flatten()
    }

    pub fn input(&self, index: usize) -> Result<&'a Tensor> {
        match self.optional(index) {
            Some(tensor) => Ok(tensor),
            None => bail!(InvalidModel, "its input {index} is missing"),
        }
    }

    /// The elements of `tensor` in another type.
    pub fn cast(&self, tensor: &Tensor, to: ElementType) -> Result<Constant> {
        if tensor.tensor_type().element_type == to {
            return tensor.elements.passing();
        }
        let cache = Cache::default();
        let mut graph = Emitter::new(&cache, self.budget)?;
        let x = graph.constant(tensor.elements.clone())?;
        let y = graph.cast(x, to)?;
        graph.known(y)?.settle()
    }

    /// The same for an input.
    pub fn converted(&self, index: usize, to: ElementType) -> Result<Constant> {
        self.cast(self.input(index)?, to)
    }

    /// An optional input of one element, converted to `T`.
    pub fn number<T: Element>(&self, index: usize, what: &str) -> Result<Option<T>> {
        let Some(tensor) = self.optional(index) else {
            return Ok(None);
        };
        match *self.cast(tensor, T::TYPE)?.elements() {
            [number] => Ok(Some(number)),
            _ => bail!(
                InvalidShape,
                "its {what} must be one number, not {}",
                tensor.tensor_type()
            ),
        }
    }

    /// Zeros of `shape`, to compute an output in.
    pub fn workspace(&self, shape: &[usize]) -> Result<Workspace> {
        let tensor_type = TensorType::checked(ElementType::F32, shape.to_vec())?;
        let buffer = Buffer::zeroed(tensor_type.bytes(), self.budget, "a tensor")?;
        Ok(Workspace {
            tensor_type,
            buffer,
        })
    }

    /// An operator whose work can outgrow its memory calls this between steps.
    pub fn check_cancelled(&self) -> Result<()> {
        let is_cancelled = self.cancelled.load(Ordering::Relaxed);
        ensure!(!is_cancelled, Cancelled, "the run was cancelled");
        Ok(())
    }

    /// For the length that the node's data decides.
    pub fn label(&self) -> Label {
        Label::of(self.step.position)
    }
}

/// An `F32` output in the making.
pub struct Workspace {
    tensor_type: TensorType,
    buffer: Buffer,
}

impl Workspace {
    pub fn floats(&mut self) -> &mut [f32] {
        FromBytes::mut_from_bytes(self.buffer.bytes_mut()).expect("a buffer is aligned")
    }

    /// The output, with these labels on its first axes.
    pub fn finish(self, labels: &[Option<Label>]) -> Tensor {
        let mut tensor = Tensor::data(self.tensor_type, self.buffer);
        tensor.labels[..labels.len()].copy_from_slice(labels);
        tensor
    }
}
