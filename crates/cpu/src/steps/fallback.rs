//! Any node at all, row by row, through the compiler's evaluator.

use microtome_compiler::Error;
use microtome_compiler::evaluate::{Evaluator, Stop};
use microtome_compiler::ir::Node;
use microtome_engine::probe::Layer;

use crate::batch::{Batch, Step};
use crate::lower::{Draft, Lowering, Order};

pub fn lower(lowering: &mut Lowering, node: &Node) -> Result<(), Error> {
    let evaluator = Evaluator::new(lowering.graph, node)?;
    let scratch_bytes = evaluator.scratch_bytes();
    let step = Evaluate {
        evaluator,
        row_bytes: lowering.graph.tensor_type(node.output).bytes(),
    };
    let description = format!("{} {}", node.op.name(), Layer::GENERIC);
    let draft = Draft::new(step, description, lowering.read_inputs(node));
    lowering.write(
        draft.with_scratch(scratch_bytes),
        node.output,
        Order::Standard,
    );
    Ok(())
}

struct Evaluate {
    evaluator: Evaluator,
    row_bytes: usize,
}

impl Step for Evaluate {
    fn run(&self, batch: Batch<'_>) {
        for (row, output) in batch.output.chunks_mut(self.row_bytes.max(1)).enumerate() {
            if batch.faults.get(row).is_some() {
                continue;
            }
            let input = |index| batch.inputs.row(index, row);
            match self
                .evaluator
                .run(&input, output, batch.scratch, batch.cancelled)
            {
                Ok(()) => {}
                Err(Stop::Fault(fault)) => batch.faults.report(row, fault),
                Err(Stop::Cancelled) => return,
            }
        }
    }
}
