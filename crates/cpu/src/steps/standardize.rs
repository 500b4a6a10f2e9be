//! Instance and group norms, in any layout: one step finds the means and deviations, and the maps
//! that follow start by applying them.

use microtome_compiler::Error;
use microtome_compiler::ir::{Binary, Node, Op, TensorType};
use microtome_convert::ElementType;

use super::elementwise::Chain;
use super::{Lowered, normalize};
use crate::batch::{Batch, Step};
use crate::buffer::view_mut;
use crate::kernels::reduce::Lines;
use crate::lower::{Around, Draft, Layout, Lowering, Placement};

/// A longer line would leave the L1 cache between the passes of a layer norm.
const MAX_LAYER_LENGTH: usize = 8192;

pub(super) fn lower(lowering: &mut Lowering, node: &Node, epsilon: f32) -> Result<Lowered, Error> {
    const F32: ElementType = ElementType::F32;

    let input = node.inputs[0];
    if lowering.element_type(input) != F32 {
        return Ok(Lowered::Declined);
    }
    let length = lowering.shape(input).last().copied().unwrap_or(1);
    let transposed = (lowering.transposed_layout(input)).and_then(|it| groups(&it, length));
    if transposed.is_none() && length <= MAX_LAYER_LENGTH {
        return normalize::lower(lowering, node, epsilon);
    }
    let dense = || Around::dense([lowering.elements(input) / length, length, 1]);
    let (around, group) = transposed.unwrap_or_else(|| (dense(), 1));

    let [outer, positions, inner] = around.sizes;
    let (layout, lines) = (around.resized(positions), Lines::segmented(around.sizes));
    let step = Moments {
        lines,
        group,
        epsilon,
    };
    let values = lowering.read_as(input, &layout);
    let partial = lowering.max_rows * outer * lines.segments() * inner;
    let draft = Draft::new(step, "moments", vec![values.clone()]);
    let draft = draft.with_scratch(2 * partial * size_of::<f32>());
    let moments = lowering.push(draft, &TensorType::new(F32, [outer, 2, inner]));

    let mut chain = Chain::new(layout.clone());
    let repeated = |index| (moments.clone(), around.part(2, index, (positions, 0)));
    let [x, mean, scale] = [(values, layout), repeated(0), repeated(1)]
        .map(|(source, layout)| chain.operand(Placement { source, layout }, F32));
    let centred = chain.apply(&Op::Binary(Binary::Sub), &[x, mean], F32);
    let result = chain.apply(&Op::Binary(Binary::Mul), &[centred, scale], F32);
    chain.define(lowering, node.output, result);
    chain.write(lowering, vec![node.op.name().to_owned()], node.output);
    Ok(Lowered::Done)
}

/// Sees runs of `length` elements as groups of adjacent channels: their positions, and their size.
fn groups(layout: &Layout, length: usize) -> Option<(Around, usize)> {
    let (&(extent, _), others) = layout.axes().split_last()?;
    let positions = extent.min(length);
    let group = length / positions;
    let is_adjacent =
        |&(channels, stride): &(usize, isize)| stride == 1 && channels.is_multiple_of(group);
    if !length.is_multiple_of(positions) || (group > 1 && !others.last().is_some_and(is_adjacent)) {
        return None;
    }
    let around = layout.around([layout.elements() / positions, positions, 1])?;
    Some((around, group))
}

/// For each block of lines, writes every line's mean and then its reciprocal deviation.
struct Moments {
    lines: Lines,
    /// This many neighbouring lines count as one.
    group: usize,
    epsilon: f32,
}

impl Step for Moments {
    #[allow(clippy::cast_possible_truncation, reason = "moments of floats")]
    fn run(&self, batch: Batch<'_>) {
        let Self { lines, group, .. } = *self;
        let (output, inner) = (view_mut::<f32>(batch.output), lines.inner);
        let (block, count) = (lines.segments() * inner, (lines.length * group) as f64);
        let (means, squares) =
            view_mut::<f32>(batch.scratch).split_at_mut(output.len() / 2 * lines.segments());
        lines.moments(
            (batch.set, batch.team),
            batch.inputs.all(0),
            [means, squares],
        );

        let blocks = means.chunks(block).zip(squares.chunks(block));
        for (output, (means, squares)) in output.chunks_mut(2 * inner).zip(blocks) {
            for first in (0..inner).step_by(group) {
                // Sums of distances from the first mean, over all the segments.
                let (origin, mut sum, mut square) = (f64::from(means[first]), 0.0, 0.0);
                for segment in 0..lines.segments() {
                    let (weight, start) = (
                        lines.segment_length(segment) as f64,
                        segment * inner + first,
                    );
                    for at in start..start + group {
                        let distance = f64::from(means[at]) - origin;
                        sum += weight * distance;
                        square += weight * distance * distance + f64::from(squares[at]);
                    }
                }
                let variance = square / count - (sum / count).powi(2);
                let scale = (variance + f64::from(self.epsilon)).sqrt().recip();
                output[first..][..group].fill((origin + sum / count) as f32);
                output[inner + first..][..group].fill(scale as f32);
            }
        }
    }
}
