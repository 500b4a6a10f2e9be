//! Cuts and joins tensors on the host, for loops and sequences.

use std::sync::Arc;

use microtome_convert::ElementType;

use super::{Run, as_tensor};
use crate::emit::axis_among;
use crate::error::{Error, ErrorKind, Result, bail, ensure};
use crate::evaluate::{Evaluator, Folder, Stop};
use crate::import::Feed;
use crate::ir::{Label, Op, Tensor, TensorType};
use crate::program::Step;

impl Run<'_> {
    /// One input of a stage's graph.
    pub(super) fn feed(&self, feed: &Feed, symbols: &[Option<i64>]) -> Result<Arc<Tensor>> {
        let source = |index: usize| as_tensor(self.read(feed.slots[index])?);
        let Some((op, output)) = &feed.pick else {
            return source(0);
        };
        let sources = (0..feed.slots.len())
            .map(source)
            .collect::<Result<Vec<_>>>()?;
        let output = output.evaluate(symbols)?;
        let op = match op {
            Op::View(view) => {
                let elements = sources[0].tensor_type().elements();
                match view.evaluate(symbols, &output.shape, elements) {
                    Some(view) => Op::Copy(view),
                    None => bail!(InvalidShape, "the bounds of a slice are too large"),
                }
            }
            other => other.clone(),
        };

        let types = sources.iter().map(|source| source.tensor_type().clone());
        let evaluator = Evaluator::of(op, types.collect(), output.clone());
        let mut result = Ok(());
        let picked = Tensor::filled(output, self.source.budget, |bytes| {
            let input = |index: usize| sources[index].elements.bytes();
            result = evaluator.run(&input, bytes, &mut [], self.cancelled);
        })?;
        match result {
            Err(Stop::Fault(fault)) => Err(Error::new(ErrorKind::Fault(fault), fault.to_string())),
            _ => Ok(picked.into()),
        }
    }

    /// One entry along `axis`, without that axis.
    pub(super) fn entry(&self, source: &Tensor, axis: usize, position: usize) -> Result<Tensor> {
        let (mut tensor_type, mut labels) = (source.tensor_type().clone(), source.labels.clone());
        let [_, length, inner] = tensor_type.around(axis);
        let block = inner * tensor_type.element_type.size();
        tensor_type.shape.remove(axis);
        labels.remove(axis);

        let entry = Tensor::filled(tensor_type, self.source.budget, |bytes| {
            for (line, part) in bytes.chunks_exact_mut(block.max(1)).enumerate() {
                part.copy_from_slice(
                    &source.elements.bytes()[(line * length + position) * block..][..block],
                );
            }
        })?;
        Ok(Tensor { labels, ..entry })
    }

    /// What a loop has collected. If that is nothing, only the body's declaration says what type it has.
    pub(super) fn collected(
        &self,
        step: &Step,
        entries: &[Arc<Tensor>],
        axis: i64,
        declared: Option<&TensorType>,
    ) -> Result<Tensor> {
        if !entries.is_empty() {
            return self.join(step, entries, axis, true);
        }
        let Some(mut empty) = declared.cloned() else {
            bail!(
                InvalidShape,
                "it takes no turn, and its body does not declare the type of what it collects"
            );
        };
        empty
            .shape
            .insert(axis_among(axis, empty.shape.len() + 1)?, 0);
        Tensor::filled(empty, self.source.budget, |_| {})
    }

    /// One or more `parts`, joined along an axis that they have or along a new one.
    pub(super) fn join(
        &self,
        step: &Step,
        parts: &[Arc<Tensor>],
        axis: i64,
        is_new: bool,
    ) -> Result<Tensor> {
        // Half precision is widened where it is computed with, so the parts may differ in that.
        let folder = Folder::new(self.source.cache, self.source.budget);
        let widen = |part: &Arc<Tensor>| match part.tensor_type().element_type {
            ElementType::F16 | ElementType::Bf16 => folder.fold(
                Op::Cast,
                &[&part.elements],
                TensorType::new(ElementType::F32, part.shape()),
            ),
            _ => Ok(part.elements.clone()),
        };
        let mut labels = parts[0].labels.clone();
        let parts = parts.iter().map(widen).collect::<Result<Vec<_>>>()?;

        let first = parts[0].tensor_type();
        let axis = axis_among(axis, first.shape.len() + usize::from(is_new))?;
        let after = axis + usize::from(!is_new);
        let mut length = 0_usize;
        for own in parts.iter().map(|part| part.tensor_type()) {
            let fits = own.element_type == first.element_type
                && own.shape.len() == first.shape.len()
                && own.shape[..axis] == first.shape[..axis]
                && own.shape[after..] == first.shape[after..];
            ensure!(
                fits,
                InvalidShape,
                "cannot join {first} and {own} along axis {axis}"
            );
            length = length.saturating_add(own.shape[axis..after].iter().product());
        }

        let mut joined = first.clone();
        joined.shape.splice(axis..after, [length]);
        labels.splice(axis..after, [Some(Label::of(step.position))]);
        let lines: usize = first.shape[..axis].iter().product();
        let joined = Tensor::filled(joined, self.source.budget, |mut bytes| {
            for line in 0..if bytes.is_empty() { 0 } else { lines } {
                for part in parts.iter().map(|part| part.bytes()) {
                    let block = part.len() / lines;
                    let place = bytes.split_off_mut(..block).expect("the lengths add up");
                    place.copy_from_slice(&part[line * block..][..block]);
                }
            }
        })?;
        Ok(Tensor { labels, ..joined })
    }
}
