//! Resizing floats along one axis, in the layout that they have.

use microtome_compiler::ir::{self, Node};
use microtome_convert::ElementType;

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::view_mut;
use crate::kernels::resize::{Table, Tap};
use crate::lower::{Draft, Lowering, Order};

pub(super) fn lower(lowering: &mut Lowering, node: &Node, resize: &ir::Resize) -> Lowered {
    let (x, parameters) = (node.inputs[0], node.inputs[1]);
    let tensor = lowering.graph.tensor_type(x);
    let (from, to) = (
        tensor.shape[resize.axis],
        lowering.shape(node.output)[resize.axis],
    );
    if tensor.element_type != ElementType::F32 || i32::try_from(from).is_err() {
        return Lowered::Declined;
    }

    let around = lowering.around(x, tensor.around(resize.axis));
    let step = Resize {
        resize: *resize,
        sizes: around.sizes,
        to,
        rows_agree: [x, parameters].map(|it| lowering.graph.constant(it).is_some())
            == [false, true],
    };
    let inputs = vec![
        lowering.read_as(x, &around.resized(from)),
        lowering.read(parameters, Order::Standard),
    ];
    let table_bytes = (to * size_of::<Tap>()).saturating_mul(resize.max_taps(from, to));
    let draft = Draft::new(step, "resize", inputs).with_scratch(table_bytes);
    lowering.write_as(draft, node.output, around.resized(to));
    Lowered::Done
}

struct Resize {
    resize: ir::Resize,
    /// The input's elements before, along and after the axis.
    sizes: [usize; 3],
    to: usize,
    /// Whether one table of taps serves the whole batch.
    rows_agree: bool,
}

impl Step for Resize {
    fn run(&self, batch: Batch<'_>) {
        let ([outer, from, inner], inputs) = (self.sizes, batch.inputs);
        let rows = if self.rows_agree { batch.rows } else { 1 };
        let outputs = view_mut::<f32>(batch.output).chunks_mut(rows * outer * self.to * inner);
        for (row, output) in outputs.enumerate() {
            let parameters = inputs.row(1, row).try_into().expect("there are three");
            let stretch = self.resize.stretch(from, self.to, parameters);
            let taps = &mut view_mut(batch.scratch)[..self.to * stretch.taps];
            let table = Table::new(batch.set, &stretch, self.resize.extrapolation, taps);

            let input = if self.rows_agree {
                inputs.all(0)
            } else {
                inputs.row(0, row)
            };
            table.apply((batch.set, batch.team), [from, inner], input, output);
        }
    }
}
