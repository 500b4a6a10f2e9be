//! Operations along one axis of floats, which read their input in the layout that it has.

use microtome_compiler::ir::{Node, Reduction};
use microtome_convert::ElementType;

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::view_mut;
use crate::kernels::reduce::{Fold, Lines};
use crate::lower::{Around, Draft, Lowering};

/// How a node's input lies around `axis`, if it is of floats.
fn floats_around(lowering: &Lowering, node: &Node, axis: usize) -> Option<Around> {
    let input = lowering.graph.tensor_type(node.inputs[0]);
    (input.element_type == ElementType::F32)
        .then(|| lowering.around(node.inputs[0], input.around(axis)))
}

fn draft(
    lowering: &mut Lowering,
    node: &Node,
    around: &Around,
    name: &str,
    step: impl Step + 'static,
) -> Draft {
    let input = lowering.read_as(node.inputs[0], &around.resized(around.sizes[1]));
    Draft::new(step, name, vec![input])
}

pub(super) fn softmax(lowering: &mut Lowering, node: &Node, axis: usize, log: bool) -> Lowered {
    let Some(around) = floats_around(lowering, node, axis) else {
        return Lowered::Declined;
    };
    let (lines, length) = (Lines::whole(around.sizes), around.sizes[1]);
    let name = if log { "log softmax" } else { "softmax" };
    let draft = draft(lowering, node, &around, name, Softmax { lines, log });
    lowering.write_as(draft, node.output, around.resized(length));
    Lowered::Done
}

pub(super) fn reduce(
    lowering: &mut Lowering,
    node: &Node,
    reduction: Reduction,
    axis: usize,
) -> Lowered {
    let Some(around) = floats_around(lowering, node, axis) else {
        return Lowered::Declined;
    };
    let length = around.sizes[1];
    let position = |sign| Position {
        lines: Lines::whole(around.sizes),
        sign,
    };
    let lines = Lines::segmented(around.sizes);
    let reduce = |first, last| Reduce { lines, first, last };
    let sum = |divisor| reduce(Fold::Sum { divisor: 1.0 }, Fold::Sum { divisor });
    let partial_bytes = match lines.segments() {
        1 => 0,
        segments => {
            lowering.max_rows * segments * lowering.elements(node.output) * size_of::<f32>()
        }
    };

    let mut fold =
        |name, step| draft(lowering, node, &around, name, step).with_scratch(partial_bytes);
    let draft = match reduction {
        Reduction::Sum => fold("sum", sum(1.0)),
        Reduction::Mean => fold("mean", sum(length as f32)),
        Reduction::Min => fold("min", reduce(Fold::Min, Fold::Min)),
        Reduction::Max => fold("max", reduce(Fold::Max, Fold::Max)),
        Reduction::Product => return Lowered::Declined,
        _ if length > Lines::MAX_POSITIONS => return Lowered::Declined,
        Reduction::ArgMin => draft(lowering, node, &around, "argmin", position(-1.0)),
        Reduction::ArgMax => draft(lowering, node, &around, "argmax", position(1.0)),
    };
    lowering.write_as(draft, node.output, around.resized(1));
    Lowered::Done
}

/// Folds each segment of a line into the scratch, and then those results.
struct Reduce {
    lines: Lines,
    first: Fold,
    last: Fold,
}

impl Step for Reduce {
    fn run(&self, batch: Batch<'_>) {
        let (cores, segments) = ((batch.set, batch.team), self.lines.segments());
        let (input, output) = (batch.inputs.all(0), view_mut::<f32>(batch.output));
        if segments == 1 {
            return self.lines.fold(cores, self.last, input, output);
        }
        let partial = &mut view_mut(batch.scratch)[..segments * output.len()];
        self.lines.fold(cores, self.first, input, partial);
        Lines::whole([1, segments, self.lines.inner]).fold(cores, self.last, partial, output);
    }
}

struct Position {
    lines: Lines,
    /// -1 finds the least element, and 1 the greatest.
    sign: f32,
}

impl Step for Position {
    fn run(&self, batch: Batch<'_>) {
        let (input, output) = (batch.inputs.all(0), view_mut(batch.output));
        (self.lines).positions((batch.set, batch.team), self.sign, input, output);
    }
}

struct Softmax {
    lines: Lines,
    log: bool,
}

impl Step for Softmax {
    fn run(&self, batch: Batch<'_>) {
        let (input, output) = (batch.inputs.all(0), view_mut(batch.output));
        (self.lines).softmax((batch.set, batch.team), self.log, input, output);
    }
}
