//! The convolutions that Winograd's method makes faster, at the cost of more memory.

use std::sync::Arc;

use microtome_compiler::Error;
use microtome_compiler::ir::{Constant, Convolution, Graph, Node, Op};

use super::tail::{Tail, Takes};
use crate::batch::{Batch, Step};
use crate::buffer::{Buffer, view_mut};
use crate::kernels::gemm::WORD;
use crate::kernels::pool::Slide;
use crate::kernels::walk::{Matrix, Tile};
use crate::kernels::winograd::{Images, Terms, Winograd};
use crate::lower::{Draft, Lowering, Order};
use crate::simd::LANES;
use crate::steps::Lowered;
use crate::steps::elementwise::Epilogue;

/// With fewer channels or filters, the transforms cost more than the products save.
const MIN_CHANNELS: usize = 32;

/// With fewer tiles, the time goes into fetching the weights, which the method makes larger.
const MIN_TILES: usize = 12;

fn suitable<'a>(graph: &Graph, node: &'a Node) -> Option<(&'a Convolution, [Slide; 2])> {
    let Op::Convolution(layer) = &node.op else {
        return None;
    };
    let [input, output] =
        [node.inputs[0], node.output].map(|value| &graph.tensor_type(value).shape);
    let slides = Slide::both(&layer.windows, input, output)?;

    let is_plain = |Slide { window, output, .. }: &Slide| {
        (window.kernel, window.stride, window.dilation) == (3, 1, 1) && *output > 2
    };
    let is_wide = |channels: usize| channels >= MIN_CHANNELS && channels.is_multiple_of(LANES);
    let suits = layer.groups == 1
        && slides.iter().all(is_plain)
        && is_wide(input[1])
        && is_wide(output[1])
        && Winograd::tiles(slides) >= MIN_TILES;
    suits.then_some((layer, slides))
}

/// The size of the weights of all layers that would use the method.
pub fn weight_bytes(graph: &Graph) -> usize {
    let layers = graph
        .nodes()
        .iter()
        .filter_map(|node| suitable(graph, node));
    let bytes =
        layers.map(|(layer, _)| Terms::bytes(layer.weights.shape()[0], layer.weights.shape()[1]));
    bytes.fold(0, usize::saturating_add)
}

pub(super) fn lower(lowering: &mut Lowering, node: &Node) -> Result<Lowered, Error> {
    let (options, budget) = (lowering.options, lowering.budget);
    let Some((layer, slides)) = suitable(lowering.graph, node).filter(|_| options.winograd) else {
        return Ok(Lowered::Declined);
    };
    let (input, output) = (lowering.shape(node.inputs[0]), lowering.shape(node.output));
    let (images_per_row, channels, filters) = (input[0], input[1], output[1]);

    let sources = [&layer.weights]
        .into_iter()
        .chain(&layer.bias)
        .map(Constant::id);
    let terms = lowering
        .weights
        .share(sources.collect(), vec![filters], || {
            let mut bias = Buffer::zeroed(filters, budget, "a bias")?;
            if let Some(given) = &layer.bias {
                bias.copy_from_slice(given.elements());
            }
            Terms::new(
                options.set,
                layer.weights.passing()?.elements(),
                bias,
                budget,
            )
        })?;

    let order = Order::channels_last(output);
    let takes = Takes {
        order,
        columns: filters,
        residual: true,
        bounds: true,
        other_sizes: false,
        pool: false,
    };
    let tail = Tail::fuse(lowering, node.output, takes)?;
    let description = tail.describe("winograd convolution");
    let sizes = [images_per_row * lowering.max_rows, channels, filters];
    let step = WinogradLayer {
        kernel: Winograd::new(slides, sizes, tail.bounds, budget)?,
        terms,
        has_residual: tail.has_residual,
        epilogue: tail.epilogue,
        images_per_row,
        filters,
    };

    let scratch_bytes = options.team.scratch_bytes(step.kernel.scratch_bytes());
    let mut inputs = vec![lowering.read(node.inputs[0], Order::channels_last(input))];
    inputs.extend(tail.operands);
    let draft = Draft::new(step, description, inputs);
    lowering.write(draft.with_scratch(scratch_bytes), tail.output, order);
    Ok(Lowered::Done)
}

/// Its operands are the input and those of its tail.
struct WinogradLayer {
    kernel: Winograd,
    terms: Arc<Terms>,
    has_residual: bool,
    epilogue: Option<Epilogue>,
    images_per_row: usize,
    filters: usize,
}

impl Step for WinogradLayer {
    fn run(&self, batch: Batch<'_>) {
        let Batch { set, team, .. } = batch;
        let images = Images {
            count: batch.rows * self.images_per_row,
            input: batch.inputs.all(0),
            residual: self.has_residual.then(|| batch.inputs.all(1)),
            output: view_mut(batch.output).into(),
        };
        let filters = self.filters;
        let maps = self.epilogue.as_ref().map(|it| it.bind(set, batch.inputs));
        let finish = maps.as_ref().map(|maps| {
            |tile: Tile| {
                let output = Matrix::dense(images.output.as_ptr().cast(), filters, WORD);
                let corner = output.at(tile.lines.start, tile.columns.start);
                // SAFETY: the tile is part of the output, and this thread has just written it.
                unsafe { maps.run(tile, corner, corner) };
            }
        });
        let finish = finish.as_ref().map(|finish| finish as _);
        (self.kernel).run(
            (set, team),
            &self.terms,
            (&images, finish),
            batch.scratch,
            batch.cancelled,
        );
    }
}
