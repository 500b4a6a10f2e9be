//! Emits a product with weights that are quantized in blocks as a product with floats.

use microtome_convert::ElementType;

use super::Emitter;
use crate::error::Result;
use crate::evaluate::block_code;
use crate::ir::{BlockWeights, Constant, ValueId};

/// A matrix `[rows, depth]` whose element is `(code - zero_point) * scale`.
pub struct BlockMatrix {
    pub depth: usize,
    pub bits: usize,
    pub block: usize,
    /// `U8 [rows, blocks, block * bits / 8]`.
    pub codes: Constant,
    /// `F32 [rows, blocks]`.
    pub scales: Constant,
    /// `F32 [rows, blocks]`, or `U8` rows of codes. Without it, the middle code is zero.
    pub zero_points: Option<Constant>,
    /// `I32 [depth]`: the block whose scale each column takes, if that is not its own.
    pub groups: Option<Constant>,
}

impl BlockMatrix {
    /// The IR's form, if it has one.
    pub fn as_layer(&self, quantizes_input: bool) -> Option<BlockWeights> {
        let fits = self.bits >= 4
            && self.depth.is_multiple_of(8)
            && self.block.is_multiple_of(16)
            && self.block <= 256
            && self.groups.is_none()
            && self.zero_points.as_ref().is_none_or(are_codes);
        fits.then(|| BlockWeights {
            codes: self.codes.clone(),
            scales: self.scales.clone(),
            zero_points: self.zero_points.clone(),
            bias: None,
            bits: self.bits,
            block: self.block,
            quantizes_input,
        })
    }

    fn dequantize(&self, matrix: &mut [f32]) -> Result<()> {
        let Self {
            depth, bits, block, ..
        } = *self;
        let (codes, scales) = (self.codes.passing()?, self.scales.passing()?);
        let points = self
            .zero_points
            .as_ref()
            .map(Constant::passing)
            .transpose()?;
        let (blocks, groups) = (
            depth.div_ceil(block),
            self.groups.as_ref().map(Constant::elements::<i32>),
        );
        let zero_point = |row: usize, group: usize| match &points {
            None => f32::from(1u8 << (bits - 1)),
            Some(points) if are_codes(points) => block_code(
                &points.bytes()[row * (blocks * bits).div_ceil(8)..],
                group,
                bits,
            )
            .into(),
            Some(points) => points.elements()[row * blocks + group],
        };

        // The columns of one run share a scale.
        let run = if groups.is_some() { 1 } else { block };
        let lines = (codes.bytes().chunks(blocks * block * bits / 8))
            .zip(scales.elements::<f32>().chunks(blocks));
        for (row, (line, (codes, scales))) in matrix.chunks_mut(depth).zip(lines).enumerate() {
            for (index, elements) in line.chunks_mut(run).enumerate() {
                let group = groups.map_or(index, |groups| groups[index] as usize);
                let (zero_point, scale) = (zero_point(row, group), scales[group]);
                for (column, element) in (index * run..).zip(elements) {
                    *element = (f32::from(block_code(codes, column, bits)) - zero_point) * scale;
                }
            }
        }
        Ok(())
    }
}

fn are_codes(zero_points: &Constant) -> bool {
    zero_points.tensor_type().element_type == ElementType::U8
}

impl Emitter<'_> {
    /// `x` times the transpose of `matrix`, whose floats exist only while a back end packs them.
    pub fn dense_of_dequantized(&mut self, x: ValueId, matrix: BlockMatrix) -> Result<ValueId> {
        let BlockMatrix {
            codes,
            scales,
            zero_points,
            groups,
            ..
        } = &matrix;
        let sources = [
            Some(codes),
            Some(scales),
            zero_points.as_ref(),
            groups.as_ref(),
        ];
        let recipe = (
            sources.map(|it| it.map(Constant::id)),
            matrix.bits,
            matrix.block,
        );
        let shape = [codes.shape()[0], matrix.depth];
        let weights =
            self.derived_weight(recipe, &shape, move |floats| matrix.dequantize(floats))?;
        self.dense(x, weights)
    }
}
