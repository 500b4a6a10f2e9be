//! The product of a recurrent layer's input, or of its state, with the weights of some gates.

use std::ops::Range;
use std::sync::atomic::AtomicBool;

use microtome_compiler::ir::Constant;
use microtome_compiler::{Budget, Error};
use zerocopy::IntoBytes;

use crate::buffer::{Buffer, LINE, view, view_mut};
use crate::kernels::gemm::{
    Addend, Float, FloatOutput, IntegerOutput, IntegerTarget, Packed, Patches, Product, Quads,
    WIDE_COLUMNS, WORD,
};
use crate::simd::{InstructionSet, LANES, ROUNDER, dispatch_vectors};
use crate::team::Team;

/// Fewer weights stay in the L1 cache as floats.
const MIN_BYTE_WEIGHTS: usize = 8 << 10;

/// Each gate is padded to whole vectors.
pub struct Projection {
    weights: Packed,
    pub bias: Buffer<f32>,
    /// The length of an input.
    depth: usize,
    /// Present if the weights are bytes.
    bytes: Option<ByteColumns>,
}

/// For each column of bytes: its scale, and what takes the offset of the high bytes off its sum.
struct ByteColumns {
    scales: Buffer<f32>,
    offsets: Buffer<i32>,
    zeros: Buffer<i32>,
}

/// The weights and the bias of all gates, and the scales of weights that were quantized.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub weights: &'a Constant,
    pub bias: &'a Constant,
    pub scales: Option<&'a Constant>,
}

/// What a product runs with.
#[derive(Clone, Copy)]
pub struct Cores<'a> {
    pub set: InstructionSet,
    pub team: Team,
    pub cancelled: &'a AtomicBool,
}

/// Where the results go: rows that are `stride` apart, to which they may be added.
pub struct Sums<'a> {
    pub values: &'a mut [f32],
    pub stride: usize,
    pub adds: bool,
}

impl Projection {
    pub fn new(
        source: Source,
        (units, gates): (usize, Range<usize>),
        set: InstructionSet,
        budget: &Budget,
    ) -> Result<Self, Error> {
        let (depth, width) = (source.weights.shape()[1], units.next_multiple_of(LANES));
        let weights = source.weights.passing()?;
        let (weights, bias) = (weights.elements::<f32>(), source.bias.elements::<f32>());
        let unit = |column: usize| {
            (column % width < units)
                .then(|| (gates.start + column / width) * units + column % width)
        };
        let weight = |column, index| match unit(column) {
            Some(unit) if index < depth => weights[unit * depth + index],
            _ => 0.0,
        };

        let columns = gates.len() * width;
        let per_column = |values: &[f32], padding| {
            Buffer::from_fn(columns, budget, "a bias", |column| {
                unit(column).map_or(padding, |unit| values[unit])
            })
        };
        let pays = set.has_vnni() && columns >= WIDE_COLUMNS && columns * depth >= MIN_BYTE_WEIGHTS;
        let bytes = match source.scales.filter(|_| pays) {
            Some(scales) => pack_bytes(per_column(scales.elements(), 1.0)?, depth, weight, budget)?,
            None => None,
        };
        let (weights, bytes) = match bytes {
            Some((weights, bytes)) => (weights, Some(bytes)),
            None => {
                let word = |column, index| weight(column, index).to_ne_bytes();
                (Packed::new(columns, depth, budget, word)?, None)
            }
        };
        Ok(Self {
            weights,
            bias: per_column(bias, 0.0)?,
            depth,
            bytes,
        })
    }

    /// What [`Self::apply`] needs for so many rows.
    pub fn scratch_bytes(&self, rows: usize) -> usize {
        let row_words = 2 * (self.weights.columns() + self.weights.depth()) + 1;
        (self.bytes.as_ref()).map_or(0, |_| (rows * row_words * WORD).next_multiple_of(LINE))
    }

    /// Projects `rows` inputs that are `pitch` apart.
    #[inline(always)]
    pub fn apply(
        &self,
        cores: Cores,
        (input, pitch): (&[f32], usize),
        rows: usize,
        sums: Sums,
        scratch: &mut [u8],
    ) {
        if let Some(bytes) = &self.bytes {
            return self.apply_bytes(bytes, cores, (input, pitch), rows, sums, scratch);
        }
        let product = Product {
            input: input.as_bytes(),
            patches: &Patches::matrix(pitch * WORD, self.depth),
            rows,
            weights: self.weights.panels(),
            cancelled: cores.cancelled,
        };
        let mut output = FloatOutput {
            values: sums.values.into(),
            stride: sums.stride,
            bias: &self.bias,
            addend: if sums.adds {
                Addend::Output
            } else {
                Addend::None
            },
            bounds: None,
        };
        product.run::<Float, _>(cores.set, cores.team, &mut output);
    }

    /// Rounds each input to 16 bits, whose high and low bytes are a row of the product each.
    #[inline(never)]
    fn apply_bytes(
        &self,
        bytes: &ByteColumns,
        cores: Cores,
        (input, pitch): (&[f32], usize),
        rows: usize,
        sums: Sums,
        scratch: &mut [u8],
    ) {
        let (columns, row_bytes) = (self.weights.columns(), self.weights.depth() * WORD);
        let (products, scratch) = scratch.split_at_mut(2 * rows * columns * WORD);
        let (steps, digits) = scratch.split_at_mut(rows * WORD);
        let steps = view_mut::<f32>(steps);
        dispatch_vectors!(cores.set, |_vectors| {
            let inputs = input.chunks(pitch).zip(digits.chunks_mut(2 * row_bytes));
            for (step, (input, digits)) in steps.iter_mut().zip(inputs) {
                *step = split(&input[..self.depth], digits.split_at_mut(row_bytes));
            }
        });

        let product = Product {
            input: digits,
            patches: &Patches::matrix(row_bytes, self.weights.depth()),
            rows: 2 * rows,
            weights: self.weights.panels(),
            cancelled: cores.cancelled,
        };
        let mut output = IntegerOutput {
            bytes: (&mut *products).into(),
            stride: columns,
            bias: &bytes.zeros,
            input_term: (&bytes.zeros, 0),
            weight_term: None,
            scales: &bytes.scales,
            target: IntegerTarget::Sums,
        };
        product.run::<Quads, _>(cores.set, cores.team, &mut output);

        let pairs = view::<i32>(products).chunks(2 * columns).zip(&*steps);
        let (scales, offsets) = (&bytes.scales[..columns], &bytes.offsets[..columns]);
        dispatch_vectors!(cores.set, |_vectors| {
            for ((pair, step), values) in pairs.zip(sums.values.chunks_mut(sums.stride)) {
                let (high, low) = (&pair[..columns], &pair[columns..][..columns]);
                let (values, bias) = (&mut values[..columns], &self.bias[..columns]);
                for column in 0..columns {
                    let high = high[column].wrapping_add(offsets[column]);
                    let sum = (256.0 * high as f32 + low[column] as f32) * (scales[column] * step);
                    let before = if sums.adds { values[column] } else { 0.0 };
                    values[column] = sum + bias[column] + before;
                }
            }
        });
    }
}

/// The weights as multiples of their scales, if those fit a byte and their sums an `i32`.
#[allow(clippy::cast_possible_truncation, reason = "the multiples are checked")]
fn pack_bytes(
    scales: Buffer<f32>,
    depth: usize,
    weight: impl Fn(usize, usize) -> f32,
    budget: &Budget,
) -> Result<Option<(Packed, ByteColumns)>, Error> {
    const MAX_DEPTH: usize = 1 << 16;
    let columns = scales.len();
    let multiple =
        |column: usize, index| (weight(column, index) / scales[column]).round_ties_even();
    let fits = |column| (0..depth).all(|index| (-128.0..128.0).contains(&multiple(column, index)));
    if depth > MAX_DEPTH || !(0..columns).all(fits) {
        return Ok(None);
    }

    let weights = Packed::new(columns, depth.div_ceil(WORD), budget, |column, word| {
        std::array::from_fn(|byte| (multiple(column, word * WORD + byte) as i8).cast_unsigned())
    })?;
    let offsets = Buffer::from_fn(columns, budget, "a bias", |column| {
        let bytes = (0..weights.depth()).flat_map(|word| weights.word(column, word));
        -128 * bytes.map(|byte| i32::from(byte.cast_signed())).sum::<i32>()
    })?;
    let zeros = Buffer::zeroed(columns, budget, "a bias")?;
    let columns = ByteColumns {
        scales,
        offsets,
        zeros,
    };
    Ok(Some((weights, columns)))
}

/// Writes each value as an unsigned number of steps, with zero in the middle, and returns the step.
/// That is NaN or infinite if any value is.
#[inline(always)]
fn split(values: &[f32], (high, low): (&mut [u8], &mut [u8])) -> f32 {
    const MAX_STEPS: f32 = i16::MAX as f32;
    // Without their signs floats are ordered as their bits are, with NaN last.
    let peak = (values.iter()).fold(0, |peak, value| value.abs().to_bits().max(peak));
    let step = (f32::from_bits(peak) / MAX_STEPS).clamp(f32::MIN_POSITIVE, f32::INFINITY);
    let factor = step.recip();
    for ((high, low), value) in high.iter_mut().zip(low).zip(values) {
        let [first, second, ..] = (value * factor + (ROUNDER + MAX_STEPS + 1.0)).to_le_bytes();
        (*low, *high) = (first, second);
    }
    step
}
