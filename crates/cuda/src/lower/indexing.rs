//! Nodes whose addresses come from data.

use microtome_compiler::ir::{Binary, Constant, Node};
use microtome_convert::ElementType;

use super::views::stored;
use super::{Lowering, spread};
use crate::kernels::Kernel;
use crate::schedule::{Arguments, Place, Tensor};

/// The most threads of a scatter that combines. So few all run at once, which bounds its time even
/// if every update goes to one row.
const MAX_COMBINING_THREADS: usize = 1 << 13;

impl Lowering<'_> {
    pub(super) fn gather(&mut self, node: &Node, axis: usize) {
        let [data, indices] = [0, 1].map(|input| self.plain_as_stored(node.inputs[input]));
        let output = self.define(node.output, data.element_type, None);

        let [_, size, inner] = self.graph.tensor_type(node.inputs[0]).around(axis);
        let element_bytes = data.element_type.size();
        let word_bytes = 1 << (inner * element_bytes).trailing_zeros().min(4);
        let words = |elements: usize| elements * element_bytes / word_bytes;
        let [data, output] = [data, output].map(|tensor| Tensor {
            row_elements: words(tensor.row_elements),
            ..tensor
        });

        let arguments = Arguments::default()
            .address(Place::Faults)
            .tensors([data, indices, output])
            .counts([
                word_bytes,
                self.elements(node.inputs[1]),
                size,
                words(inner),
            ]);
        let call = spread(Kernel::Gather, arguments, output.row_elements, 1);
        self.launch("gather", call, output.row_elements);
    }

    pub(super) fn gather_elements(&mut self, node: &Node, axis: usize) {
        let [data, indices] = [0, 1].map(|input| self.plain_as_stored(node.inputs[input]));
        let output = self.define(node.output, data.element_type, None);

        let [[_, size, inner], [_, count, columns]] =
            [0, 1].map(|input| self.graph.tensor_type(node.inputs[input]).around(axis));
        let arguments = Arguments::default()
            .address(Place::Faults)
            .tensors([data, indices, output])
            .counts([
                data.element_type.size(),
                count,
                size,
                inner,
                inner / columns,
            ]);
        let call = spread(Kernel::GatherElements, arguments, output.row_elements, 1);
        self.launch("gather elements", call, output.row_elements);
    }

    /// Sorting the positions brings the updates of each row together, in their order.
    pub(super) fn scatter(&mut self, node: &Node, combine: Option<Binary>) {
        let element_type = match combine {
            None => self.result_type(node.output, &node.inputs),
            Some(_) => self.graph.tensor_type(node.output).element_type,
        };
        let [data, positions] = [0, 1].map(|input| self.plain_as_stored(node.inputs[input]));
        let updates = self.plain(node.inputs[2], element_type);
        let output = self.define(node.output, element_type, None);
        let whole = stored(None, output.row_elements);
        self.move_elements("copy", (data, whole.clone()), (output, whole));

        let [size, width, _] = self.graph.tensor_type(node.output).around(1);
        let count = self.elements(node.inputs[1]);
        let order = self.buffer(ElementType::I32, count);
        self.sort("sort", positions, [1, count, 1], false, order);

        let kind = match combine {
            None => 0,
            Some(Binary::Add) => 1,
            Some(Binary::Mul) => 2,
            Some(Binary::Min) => 3,
            Some(_) => 4,
        };
        let arguments = Arguments::default()
            .address(Place::Faults)
            .tensors([positions, order, updates, output])
            .counts([element_type.size(), count, size, width, kind]);
        let threads = (count * width).min(combine.map_or(usize::MAX, |_| MAX_COMBINING_THREADS));
        let call = spread(Kernel::Scatter, arguments, threads, 1);
        self.launch("scatter", call, 4 * count * width).turns +=
            combine.map_or(0, |_| 2 * count * width.div_ceil(threads));
    }

    pub(super) fn lookup(&mut self, node: &Node, keys: &Constant, strict: bool) {
        let input = self.plain_as_stored(node.inputs[0]);
        let output = self.define(node.output, ElementType::I64, None);

        let key_count = keys.tensor_type().elements();
        let arguments = Arguments::default()
            .address(Place::Faults)
            .tensors([input, self.constant(keys), output])
            .counts([key_count, strict.into()]);
        let call = spread(Kernel::Lookup, arguments, output.row_elements, 1);
        let halvings = key_count.next_power_of_two().ilog2() as usize;
        self.launch("lookup", call, output.row_elements).turns += halvings;
    }
}
