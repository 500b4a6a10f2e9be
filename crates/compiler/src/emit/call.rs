//! One ONNX node as its operator sees it.

use super::Emitter;
use crate::error::{Result, bail, ensure};
use crate::ir::{Length, MAX_ELEMENTS, ValueId};
use crate::program::{Attributes, Slot, Step};

pub struct Call<'a> {
    pub step: &'a Step,
    pub attributes: &'a Attributes,
    pub opset: i64,
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: &'a [Option<Slot>],
}

impl<'a> Call<'a> {
    pub fn new(step: &'a Step, inputs: Vec<Option<ValueId>>) -> Self {
        Self {
            step,
            attributes: &step.attributes,
            opset: step.opset,
            inputs,
            outputs: &step.outputs,
        }
    }

    pub fn optional(&self, index: usize) -> Option<ValueId> {
        self.inputs.get(index).copied().flatten()
    }

    pub fn input(&self, index: usize) -> Result<ValueId> {
        match self.optional(index) {
            Some(value) => Ok(value),
            None => bail!(InvalidModel, "its input {index} is missing"),
        }
    }

    /// The inputs of an operator that takes one or more.
    pub fn all_inputs(&self) -> Result<Vec<ValueId>> {
        (0..self.inputs.len().max(1))
            .map(|index| self.input(index))
            .collect()
    }

    /// Whether anything reads an output.
    pub fn wants(&self, output: usize) -> bool {
        matches!(self.outputs.get(output), Some(Some(_)))
    }

    /// The attribute `axis`, as one of `rank` axes.
    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        axis_among(self.attributes.int_or("axis", default)?, rank)
    }

    /// A list that older opsets give as an attribute and newer ones as an input.
    pub fn list(&self, graph: &mut Emitter, name: &str, input: usize) -> Result<Option<Vec<i64>>> {
        match self.optional(input) {
            Some(value) => graph.integers(value, name).map(Some),
            None if self.attributes.has(name) => Ok(Some(self.attributes.ints(name)?.to_vec())),
            None => Ok(None),
        }
    }

    /// The same for a list that may hold expressions.
    pub fn lengths(
        &self,
        graph: &mut Emitter,
        name: &str,
        input: usize,
    ) -> Result<Option<Vec<Length>>> {
        match self.optional(input) {
            Some(value) => graph.lengths(value, name).map(Some),
            None => Ok(self
                .list(graph, name, input)?
                .map(|list| super::to_shape(&list))),
        }
    }

    /// A list of distinct axes, among `rank`.
    pub fn axes(
        &self,
        graph: &mut Emitter,
        input: usize,
        rank: usize,
    ) -> Result<Option<Vec<usize>>> {
        let list = self.list(graph, "axes", input)?;
        list.map(|list| Self::distinct_axes(&list, rank))
            .transpose()
    }

    pub fn distinct_axes(list: &[i64], rank: usize) -> Result<Vec<usize>> {
        let mut axes = Vec::new();
        for &axis in list {
            let axis = axis_among(axis, rank)?;
            ensure!(
                !axes.contains(&axis),
                InvalidModel,
                "axis {axis} is named twice"
            );
            axes.push(axis);
        }
        Ok(axes)
    }
}

/// An axis that may count from the end, as one of `rank` axes.
pub fn axis_among(axis: i64, rank: usize) -> Result<usize> {
    let from_start = if axis < 0 { axis + rank as i64 } else { axis };
    match usize::try_from(from_start) {
        Ok(from_start) if from_start < rank => Ok(from_start),
        _ => bail!(
            InvalidShape,
            "axis {axis} does not exist in a tensor of {rank} axes"
        ),
    }
}

/// A number from the file as a length or a count.
pub fn length(value: i64, what: &str) -> Result<usize> {
    match usize::try_from(value) {
        Ok(length) if length <= MAX_ELEMENTS => Ok(length),
        _ => bail!(InvalidShape, "{what} cannot be {value}"),
    }
}
