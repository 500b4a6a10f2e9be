//! Undoes the nodes that lose nothing.

use std::cmp::Reverse;

use microtome_convert::ElementType::{Bf16, F16, F32};

use super::Evaluator;
use crate::ir::{Op, TensorType, View, dense_strides};

impl Evaluator {
    /// What gives this node's only input back from its output, if it is a transpose or widens floats.
    pub(crate) fn inverse(&self) -> Option<Self> {
        let (input, output) = (&self.inputs[0], &self.output);
        let op = match (&self.op, input.element_type, output.element_type) {
            (Op::Cast, F16 | Bf16, F32) => Op::Cast,
            (Op::Copy(view), ..) => Op::Copy(transposed_back(view, input)?),
            _ => return None,
        };
        Some(Self::of(op, vec![output.clone()], input.clone()))
    }
}

fn transposed_back(view: &View, input: &TensorType) -> Option<View> {
    let mut axes: Vec<usize> = (0..view.shape.len()).collect();
    axes.retain(|&axis| view.shape[axis] > 1);
    axes.sort_by_key(|&axis| Reverse(view.strides[axis]));

    let shape: Vec<usize> = axes.iter().map(|&axis| view.shape[axis]).collect();
    let read = axes.iter().map(|&axis| view.strides[axis].cast_unsigned());
    let reads_each_once =
        read.eq(dense_strides(&shape)) && shape.iter().product::<usize>() == input.elements();

    let written = dense_strides(&view.shape);
    reads_each_once.then(|| View {
        offset: 0,
        shape,
        strides: axes
            .iter()
            .map(|&axis| written[axis].cast_signed())
            .collect(),
    })
}
