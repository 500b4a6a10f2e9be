//! Quantization to `u8` by a scale and a zero point that the model computes.

use microtome_compiler::ir::{Binary, Node, Op, Unary};
use microtome_convert::ElementType;

use crate::batch::{Batch, Step};
use crate::lower::{Draft, Lowering, Order};
use crate::simd::{InstructionSet, LANES, Simd, dispatch};

/// Claims `cast(clip(round(x / scale) + zero_point))`, given its division. The zero point is a
/// byte that is cast to `I32` and then to a float.
pub(super) fn claim<'a>(lowering: &mut Lowering<'a>, divide: &'a Node) -> Option<()> {
    let round = lowering.sole_reader(divide.output)?;
    let (add, shift) = lowering.followed_by(round.output, Binary::Add)?;
    let clip = lowering.sole_reader(add.output)?;
    let cast = lowering.sole_reader(clip.output)?;
    let widen = lowering.writer(shift)?;
    let byte = lowering.writer(widen.inputs[0])?;

    let operands = [divide.inputs[0], divide.inputs[1], byte.inputs[0]];
    let fits = matches!(round.op, Op::Unary(Unary::Round))
        && matches!(
            clip.op,
            Op::Unary(Unary::Clip {
                min: 0.0,
                max: 255.0
            })
        )
        && matches!(
            [&cast.op, &widen.op, &byte.op],
            [Op::Cast, Op::Cast, Op::Cast]
        )
        && lowering.element_type(divide.output) == ElementType::F32
        && [cast.output, operands[2]].map(|it| lowering.element_type(it)) == [ElementType::U8; 2]
        && lowering.element_type(byte.output) == ElementType::I32
        && operands[1..].iter().all(|&it| lowering.elements(it) == 1);
    if !fits {
        return None;
    }

    let mut nodes = vec![divide, round, add, clip, cast];
    if let Some(widen) = lowering.sole_source(shift) {
        nodes.splice(
            0..0,
            lowering
                .sole_source(widen.inputs[0])
                .into_iter()
                .chain([widen]),
        );
    }
    lowering.claim(nodes, move |lowering| {
        let inputs = operands.map(|operand| lowering.read(operand, Order::Standard));
        let draft = Draft::new(Quantize, "dynamic quantize", inputs.into());
        lowering.write(draft, cast.output, Order::Standard);
        Ok(())
    });
    Some(())
}

/// Its operands are the floats, the scale and the zero point.
struct Quantize;

impl Step for Quantize {
    fn run(&self, batch: Batch<'_>) {
        let Batch {
            set, team, inputs, ..
        } = batch;
        let length = batch.output.len() / batch.rows;

        for (row, output) in batch.output.chunks_mut(length).enumerate() {
            let (scale, zero_point) = (inputs.row::<f32>(1, row)[0], inputs.row::<u8>(2, row)[0]);
            team.pieces(output, 8 * LANES, length, |range, output| {
                let input = &inputs.row::<f32>(0, row)[range];
                to_bytes(set, input, output, scale, zero_point.into(), u8::MIN.into());
            });
        }
    }
}

/// Quantizes to the 8-bit type that starts at `least`, which is also what NaN becomes.
fn to_bytes(
    set: InstructionSet,
    input: &[f32],
    output: &mut [u8],
    scale: f32,
    zero_point: i32,
    least: i32,
) {
    let (vectors, rest) = input.as_chunks::<LANES>();
    let (targets, last) = output.as_chunks_mut::<LANES>();
    let low = (least - zero_point) as f32;
    dispatch!(set, |simd| {
        for (target, &values) in targets.iter_mut().zip(vectors) {
            *target = quantize(simd, simd.floats(values), scale, zero_point, low);
        }
        let bytes = quantize(simd, simd.load_partial(rest), scale, zero_point, low);
        last.copy_from_slice(&bytes[..rest.len()]);
    });
}

#[inline(always)]
fn quantize<S: Simd>(
    simd: S,
    values: S::Floats,
    scale: f32,
    zero_point: i32,
    low: f32,
) -> [u8; LANES] {
    // With the bound first, NaN becomes the bound.
    let scaled = simd.at_least(simd.splat(low), simd.divide(values, simd.splat(scale)));
    let rounded = simd.round(simd.at_most(scaled, simd.splat(low + 255.0)));
    simd.low_bytes(simd.add_integers(rounded, simd.splat_integer(zero_point)))
}
