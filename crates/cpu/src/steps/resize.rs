//! Resizing floats along one axis, in the layout that they have.

use microtome_compiler::Error;
use microtome_compiler::group::Kind;
use microtome_compiler::ir::{self, Node, Op, Stretch, ValueId};
use microtome_convert::ElementType;

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::{Buffer, view_mut};
use crate::kernels::resize::{Table, Tap, find_taps};
use crate::lower::{Around, Draft, Lowering, Order};

pub(super) fn lower(
    lowering: &mut Lowering,
    node: &Node,
    resize: &ir::Resize,
) -> Result<Lowered, Error> {
    let (graph, x, parameters) = (lowering.graph, node.inputs[0], node.inputs[1]);
    let tensor = graph.tensor_type(x);
    let (from, to) = (
        tensor.shape[resize.axis],
        lowering.shape(node.output)[resize.axis],
    );
    if tensor.element_type != ElementType::F32 || i32::try_from(from).is_err() {
        return Ok(Lowered::Declined);
    }

    // Where the result must end up row-major, the transpose is cheaper before the tensor grows.
    let around = match to > from && becomes_output(lowering, node.output) {
        true => Around::dense(tensor.around(resize.axis)),
        false => lowering.around(x, tensor.around(resize.axis)),
    };
    let mut step = Resize {
        resize: *resize,
        sizes: around.sizes,
        to,
        taps: None,
    };
    let mut scratch_bytes = 0;
    match graph.constant(parameters) {
        Some(parameters) => {
            let stretch = step.stretch(parameters.elements());
            let mut taps = Buffer::zeroed(to * stretch.taps, lowering.budget, "a resize's taps")?;
            find_taps(lowering.options.set, &stretch, &mut taps);
            step.taps = Some(taps);
        }
        None => scratch_bytes = to * resize.max_taps(from, to) * size_of::<Tap>(),
    }

    let inputs = vec![
        lowering.read_as(x, &around.resized(from)),
        lowering.read(parameters, Order::Standard),
    ];
    let draft = Draft::new(step, "resize", inputs).with_scratch(scratch_bytes);
    lowering.write_as(draft, node.output, around.resized(to));
    Ok(Lowered::Done)
}

/// Whether `value` leaves the model after only steps that keep its layout.
fn becomes_output(lowering: &Lowering, mut value: ValueId) -> bool {
    while let Some(node) = lowering.sole_reader(value) {
        let keeps_layout = matches!(Kind::of(&node.op), Kind::Alias | Kind::Map)
            || matches!(node.op, Op::Resize(_) | Op::Softmax { .. });
        if !keeps_layout {
            return false;
        }
        value = node.output;
    }
    lowering.graph.outputs().contains(&value)
}

struct Resize {
    resize: ir::Resize,
    /// The input's elements before, along and after the axis.
    sizes: [usize; 3],
    to: usize,
    /// `None` if each row's data decides them.
    taps: Option<Buffer<Tap>>,
}

impl Resize {
    fn stretch(&self, parameters: &[f32]) -> Stretch {
        let parameters = parameters.try_into().expect("there are three");
        self.resize.stretch(self.sizes[1], self.to, parameters)
    }
}

impl Step for Resize {
    fn run(&self, batch: Batch<'_>) {
        let Batch {
            set, team, inputs, ..
        } = batch;
        let ([outer, from, inner], output) = (self.sizes, view_mut::<f32>(batch.output));
        let apply = |taps: &[Tap], input: &[f32], output: &mut [f32]| {
            let table = Table {
                taps,
                to: self.to,
                extrapolation: self.resize.extrapolation,
            };
            table.apply((set, team), [from, inner], input, output);
        };
        if let Some(taps) = &self.taps {
            return apply(taps, inputs.all(0), output);
        }

        for (row, output) in output.chunks_mut(outer * self.to * inner).enumerate() {
            let stretch = self.stretch(inputs.row(1, row));
            let taps = &mut view_mut(batch.scratch)[..self.to * stretch.taps];
            find_taps(set, &stretch, taps);
            apply(taps, inputs.row(0, row), output);
        }
    }
}
