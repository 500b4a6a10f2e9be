//! Layer normalisation: a standardization, and the gain and shift that follow it.

use microtome_compiler::Error;
use microtome_compiler::ir::{Binary, Constant, Node, Op, Reduction, Unary, ValueId};
use microtome_convert::ElementType;
use rten_vecmath::{Sum, SumSquareSub};

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::view_mut;
use crate::lower::{Draft, Lowering, Order};
use crate::simd::{LANES, Simd, dispatch};

pub(super) fn lower(lowering: &mut Lowering, node: &Node, epsilon: f32) -> Result<Lowered, Error> {
    if lowering.element_type(node.output) != ElementType::F32 {
        return Ok(Lowered::Declined);
    }
    write(lowering, node.inputs[0], node.output, epsilon)?;
    Ok(Lowered::Done)
}

/// Claims a standardization as exporters spell it before opset 17, given its division.
pub(super) fn claim<'a>(lowering: &mut Lowering<'a>, divide: &'a Node) -> Option<()> {
    let (centred, deviation) = (divide.inputs[0], divide.inputs[1]);
    let root = lowering.sole_source(deviation)?;
    let add = lowering.sole_source(root.inputs[0])?;
    let (variance, epsilon) = lowering.with_number(add, Binary::Add)?;
    let variance = lowering.sole_source(variance)?;
    let square = lowering.sole_source(variance.inputs[0])?;
    let subtract = lowering.writer(centred)?;
    let (Op::Binary(Binary::Sub), &[input, mean]) = (&subtract.op, &subtract.inputs[..]) else {
        return None;
    };
    let average = lowering.sole_source(mean)?;

    let (graph, shape) = (lowering.graph, lowering.shape(input));
    let (&length, leading) = shape.split_last()?;
    let averages_lines = |node: &Node| match node.op {
        Op::Reduce {
            reduction: Reduction::Mean,
            axis,
        } => graph.tensor_type(node.inputs[0]).around(axis)[1..] == [length, 1],
        _ => false,
    };
    let is_per_line = |value| lowering.shape(value).split_last() == Some((&1, leading));
    let fits = matches!(
        (&root.op, &square.op),
        (Op::Unary(Unary::Sqrt), Op::Binary(Binary::Mul))
    ) && square.inputs == [centred; 2]
        && (subtract.output, lowering.uses[centred.0]) == (centred, 3)
        && graph.storage(average.inputs[0]) == graph.storage(input)
        && [average, variance].into_iter().all(averages_lines)
        && [mean, deviation].into_iter().all(is_per_line);
    if !fits {
        return None;
    }

    let nodes = vec![average, subtract, square, variance, add, root, divide];
    lowering.claim(nodes, move |lowering| {
        write(lowering, input, divide.output, epsilon)
    });
    Some(())
}

fn write(
    lowering: &mut Lowering,
    input: ValueId,
    mut output: ValueId,
    epsilon: f32,
) -> Result<(), Error> {
    let length = lowering.shape(input).last().copied().unwrap_or(1);
    let [gain, shift] = [Binary::Mul, Binary::Add].map(|function| {
        let (next, operand) = lowering.followed_by(output, function)?;
        let constant = lowering.graph.constant(operand)?;
        lowering.spans_lines(next, operand, length).then(|| {
            lowering.fuse(next);
            output = next.output;
            constant.settle()
        })
    });

    let step = Normalize {
        length,
        epsilon,
        gain: gain.transpose()?,
        shift: shift.transpose()?,
    };
    let draft = Draft::new(
        step,
        "layer norm",
        vec![lowering.read(input, Order::Standard)],
    );
    lowering.write(draft, output, Order::Standard);
    Ok(())
}

struct Normalize {
    length: usize,
    epsilon: f32,
    gain: Option<Constant>,
    shift: Option<Constant>,
}

impl Step for Normalize {
    fn run(&self, batch: Batch<'_>) {
        let (input, set) = (batch.inputs.all::<f32>(0), batch.set);
        let [gain, shift] =
            [&self.gain, &self.shift].map(|it| it.as_ref().map(Constant::elements::<f32>));

        batch.team.pieces(
            view_mut::<f32>(batch.output),
            self.length,
            input.len(),
            |range, output| {
                let lines = input[range]
                    .chunks(self.length)
                    .zip(output.chunks_mut(self.length));
                dispatch!(set, |simd| for (input, output) in lines {
                    self.standardize(simd, input, output);
                    if let Some(gain) = gain {
                        output
                            .iter_mut()
                            .zip(gain)
                            .for_each(|(value, gain)| *value *= gain);
                    }
                    if let Some(shift) = shift {
                        output
                            .iter_mut()
                            .zip(shift)
                            .for_each(|(value, shift)| *value += shift);
                    }
                });
            },
        );
    }
}

impl Normalize {
    #[inline(always)]
    fn standardize<S: Simd>(&self, simd: S, input: &[f32], output: &mut [f32]) {
        // Short sums in `f32`, added up in `f64`, keep their precision in a line of any length.
        const BLOCK: usize = 128 * LANES;
        macro_rules! mean {
            ($values:expr, |$block:ident| $sum:expr) => {{
                let mut total = 0.0;
                for $block in $values.chunks(BLOCK) {
                    total += f64::from(simd.evaluate($sum));
                }
                #[allow(clippy::cast_possible_truncation, reason = "a mean of floats")]
                let mean = (total / self.length as f64) as f32;
                mean
            }};
        }

        // Differences from one of the values are exact where the mean dwarfs the spread.
        let origin = input[0];
        output
            .iter_mut()
            .zip(input)
            .for_each(|(value, x)| *value = x - origin);
        let mean = mean!(output, |block| Sum::new(block));
        let variance = mean!(output, |block| SumSquareSub::new(block, mean));
        let scale = (variance + self.epsilon).sqrt().recip();
        output
            .iter_mut()
            .for_each(|value| *value = (*value - mean) * scale);
    }
}
