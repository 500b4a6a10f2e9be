//! Products with weights that are quantized in blocks.

use super::{Run, Stop};
use crate::ir::BlockWeights;

/// Below this, the factor that scales a block to bytes could overflow.
const MIN_BLOCK_SIZE: f32 = 1e-30;

/// Integer `index` among `bytes`, each of which has its first integer in its low bits.
#[inline]
pub fn block_code(bytes: &[u8], index: usize, bits: usize) -> u8 {
    let position = index * bits;
    bytes[position / 8] >> (position % 8) & (u8::MAX >> (8 - bits))
}

/// The scale of a block of input whose largest size is `greatest`, and the factor that takes its
/// elements into `-127..=127`, where they are rounded with ties to even.
#[inline]
pub fn block_scale(greatest: f32) -> (f32, f32) {
    if !greatest.is_finite() {
        (f32::NAN, 0.0)
    } else if greatest < MIN_BLOCK_SIZE {
        (0.0, 0.0)
    } else {
        (greatest / 127.0, 127.0 / greatest)
    }
}

pub(super) fn dense(run: &Run, layer: &BlockWeights, output: &mut [f32]) -> Result<(), Stop> {
    let [columns, blocks, _] = layer.scales.tensor_type.around(1);
    let (x, bits) = (run.input::<f32>(0), layer.bits);
    let depth = x.len() / (output.len() / columns);

    for (index, y) in output.iter_mut().enumerate() {
        run.proceed()?;
        let column = index % columns;
        *y = (layer.bias.as_ref()).map_or(0.0, |bias| bias.elements()[column]);

        let line = x[index / columns * depth..][..depth].chunks(layer.block);
        for (block, values) in line.enumerate() {
            let zero_point = layer
                .zero_points
                .as_ref()
                .map_or(1 << (bits - 1), |points| {
                    let points = &points.bytes()[column * (blocks * bits).div_ceil(8)..];
                    block_code(points, block, bits)
                });
            let block = column * blocks + block;
            let code = |at: usize| block_code(layer.codes.bytes(), block * layer.block + at, bits);
            let weights = (0..).map(|at| f32::from(code(at)) - f32::from(zero_point));

            let sum = if layer.quantizes_input {
                let sizes = values.iter().map(|value| value.abs());
                let (scale, factor) = block_scale(sizes.max_by(f32::total_cmp).unwrap_or(0.0));
                let bytes = values
                    .iter()
                    .map(|value| (value * factor).round_ties_even());
                bytes
                    .zip(weights)
                    .map(|(x, weight)| x * weight)
                    .sum::<f32>()
                    * scale
            } else {
                values
                    .iter()
                    .zip(weights)
                    .map(|(x, weight)| x * weight)
                    .sum()
            };
            *y += sum * layer.scales.elements::<f32>()[block];
        }
    }
    Ok(())
}
