//! A cache with its new entries, where no attention reads the two apart.

use microtome_compiler::evaluate::append_line;
use microtome_compiler::ir::Node;

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::LINE;
use crate::kernels::copy::FETCH_CYCLES;
use crate::lower::{Draft, Lowering, Order};

pub(super) fn lower(lowering: &mut Lowering, node: &Node) -> Lowered {
    let output = lowering.graph.tensor_type(node.output);
    let [lines, length, inner] = output.around(2);
    let step = Append {
        lines,
        heads: output.shape[1],
        entry_bytes: inner * output.element_type.size(),
        length,
    };
    let inputs = lowering.read_inputs(node);
    lowering.write(
        Draft::new(step, "append", inputs),
        node.output,
        Order::Standard,
    );
    Lowered::Done
}

struct Append {
    /// In a row: one for each head of each sequence.
    lines: usize,
    heads: usize,
    entry_bytes: usize,
    /// Entries in a line of the output.
    length: usize,
}

impl Step for Append {
    fn run(&self, batch: Batch<'_>) {
        let (inputs, line_bytes) = (&batch.inputs, self.length * self.entry_bytes);
        let cycles = batch.output.len() / LINE * 2 * FETCH_CYCLES;
        (batch.team).pieces(batch.output, line_bytes, cycles, |range, output| {
            for (index, output) in (range.start / line_bytes..).zip(output.chunks_mut(line_bytes)) {
                let (row, line) = (index / self.lines, index % self.lines);
                let parts = [0, 1].map(|input| {
                    let all = inputs.row::<u8>(input, row);
                    let bytes = all.len() / self.lines;
                    &all[line * bytes..][..bytes]
                });
                let start = inputs.row::<i64>(2, row)[line / self.heads];
                append_line(parts, start, self.entry_bytes, output);
            }
        });
    }
}
