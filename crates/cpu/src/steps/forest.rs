//! Tree ensembles that sum their votes.

use std::sync::Arc;

use microtome_compiler::Error;
use microtome_compiler::ir::{self, Aggregate, Node};
use microtome_convert::ElementType;

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::view_mut;
use crate::kernels::forest::{Float, Forest};
use crate::lower::{Draft, Lowering, Order};

pub(super) fn lower(
    lowering: &mut Lowering,
    node: &Node,
    source: &ir::Forest,
) -> Result<Lowered, Error> {
    match (source.aggregate, lowering.element_type(node.output)) {
        (Aggregate::Sum, ElementType::F32) => sum::<f32>(lowering, node, source),
        (Aggregate::Sum, _) => sum::<f64>(lowering, node, source),
        _ => Ok(Lowered::Declined),
    }
}

fn sum<T: Float>(
    lowering: &mut Lowering,
    node: &Node,
    source: &ir::Forest,
) -> Result<Lowered, Error> {
    let (features, budget) = (lowering.shape(node.inputs[0])[1], lowering.budget);
    let shared = lowering
        .weights
        .share(vec![source.id], vec![features], || {
            Forest::<T>::new(source, features, budget)
        })?;
    let Some(forest) = &*shared else {
        return Ok(Lowered::Declined);
    };

    let scratch_bytes = lowering.options.team.scratch_bytes(forest.scratch_bytes());
    let description = format!("forest of {} trees", source.trees.len());
    let draft = Draft::new(Score(shared), description, lowering.read_inputs(node));
    lowering.write(
        draft.with_scratch(scratch_bytes),
        node.output,
        Order::Standard,
    );
    Ok(Lowered::Done)
}

struct Score<T: Float>(Arc<Option<Forest<T>>>);

impl<T: Float> Step for Score<T> {
    fn run(&self, batch: Batch<'_>) {
        let forest = Option::as_ref(&self.0).expect("a forest that was not built is declined");
        forest.run(
            batch.set,
            batch.team,
            batch.inputs.all(0),
            view_mut(batch.output),
            batch.scratch,
            batch.cancelled,
        );
    }
}
