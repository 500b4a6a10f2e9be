//! Pooling that no convolution absorbed.

use microtome_compiler::Error;
use microtome_compiler::ir::{self, Node, TensorType};

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::view_mut;
use crate::kernels::pool::{Pool, Slide};
use crate::lower::{Draft, Lowering, Order};

/// The kernel for a pooling node, if it is best done in one pass.
pub fn kernel(lowering: &Lowering, node: &Node, pool: &ir::Pool) -> Result<Option<Pool>, Error> {
    let (input, output) = (lowering.shape(node.inputs[0]), lowering.shape(node.output));
    let slides = Slide::both(&pool.windows, input, output).filter(|&slides| is_one_pass(slides));
    slides
        .map(|slides| Pool::new(pool.kind, slides, input[1], lowering.budget))
        .transpose()
}

/// Whether a window reads less than a pass down and then a pass across would.
fn is_one_pass([down, across]: [Slide; 2]) -> bool {
    /// What writing and fetching a result between the passes costs, in taps.
    const BETWEEN: usize = 8;
    let across_taps = across.output.saturating_mul(across.window.kernel);
    let down_taps = across.input.saturating_mul(down.window.kernel + BETWEEN);
    across_taps.saturating_mul(down.window.kernel) <= down_taps.saturating_add(across_taps)
}

/// A maximum or a mean over a box is the same along one axis after another. That serves large
/// windows, and any number of axes.
pub(super) fn lower(
    lowering: &mut Lowering,
    node: &Node,
    pool: &ir::Pool,
) -> Result<Lowered, Error> {
    let mut tensor: TensorType = lowering.graph.tensor_type(node.inputs[0]).clone();
    let output = lowering.shape(node.output);
    let mut source = lowering.read(node.inputs[0], Order::channels_last(&tensor.shape));

    for first in 0..pool.windows.len() {
        let rest = Slide::both(
            &pool.windows[first..],
            &tensor.shape[first..],
            &output[first..],
        );
        if let Some(slides) = rest.filter(|&slides| is_one_pass(slides)) {
            let pass = Pool::new(pool.kind, slides, output[1], lowering.budget)?;
            let name = pass.name();
            lowering.write(
                Draft::new(pass, name, vec![source]),
                node.output,
                Order::channels_last(output),
            );
            break;
        }

        let axis = 2 + first;
        let [_, input, inner] = tensor.around(axis);
        let slide = Slide {
            window: pool.windows[first],
            input,
            output: output[axis],
        };
        let pass = Pool::new(
            pool.kind,
            [Slide::FLAT, slide],
            inner * output[1],
            lowering.budget,
        )?;
        tensor.shape[axis] = slide.output;
        let name = pass.name();
        source = lowering.push(Draft::new(pass, name, vec![source]), &tensor);
    }
    Ok(Lowered::Done)
}

impl Step for Pool {
    fn run(&self, batch: Batch<'_>) {
        Pool::run(
            self,
            batch.set,
            batch.team,
            batch.inputs.all(0),
            view_mut(batch.output),
            batch.cancelled,
        );
    }
}
