//! The step that runs a stack of products, or of attention heads.

use std::sync::atomic::Ordering;

use zerocopy::IntoBytes;

use super::strides::Matrices;
use crate::batch::{Batch, Step};
use crate::buffer::{Buffer, LINE, view_mut};
use crate::kernels::gemm::{
    Float, FloatOutput, Packed, Panels, Patches, Product, WORD, WORDS_PER_CYCLE,
};
use crate::kernels::softmax::softmax;
use crate::simd::{InstructionSet, dispatch};
use crate::team::{Shared, Team, cut};

/// Rows that pass through both products together, so that their scores stay in the cache.
pub const BLOCK_ROWS: usize = 48;

/// The right factor of a product, which is packed in each run.
pub struct Factor {
    pub matrices: Matrices,
    /// A block of the left factor.
    pub rows: Patches<'static>,
    pub depth: usize,
    pub columns: usize,
}

impl Factor {
    fn packed_bytes(&self) -> usize {
        Packed::length(self.columns, self.depth).next_multiple_of(LINE / WORD) * WORD
    }

    fn pack<'a>(
        &self,
        set: InstructionSet,
        (values, matrix): (&[f32], usize),
        factor: f32,
        scratch: &'a mut [u8],
    ) -> Panels<'a> {
        let Matrices { down, across, .. } = self.matrices;
        let values = (&values[self.matrices.start(matrix, 0)..], [down, across]);
        let words = &mut view_mut(scratch)[..Packed::length(self.columns, self.depth)];
        dispatch!(set, |_simd| Panels::of_matrix(
            words,
            (self.depth, self.columns),
            values,
            factor
        ))
    }
}

/// What makes a product attention.
pub struct Weighing {
    pub mask: Option<Matrices>,
    pub values: Factor,
}

/// `left * right`, or `softmax(left * right * scale + mask) * values`.
///
/// Its operands are the left and right factors, the values and the mask, as far as it has them.
pub struct Products {
    /// In one row of the batch.
    pub matrices: usize,
    pub rows: usize,
    pub left: Matrices,
    pub right: Factor,
    pub scale: f32,
    pub weighing: Option<Weighing>,
    pub target: Matrices,
    pub zeros: Buffer<f32>,
}

impl Products {
    /// What each thread needs.
    pub fn scratch_bytes(&self) -> usize {
        let scores = self.rows.min(BLOCK_ROWS) * self.right.columns * WORD;
        let weighing = self.weighing.as_ref();
        self.right.packed_bytes() + weighing.map_or(0, |it| it.values.packed_bytes() + scores)
    }
}

impl Step for Products {
    fn run(&self, batch: Batch<'_>) {
        let Batch {
            set,
            team,
            inputs,
            cancelled,
            ..
        } = batch;
        let output = Shared::from(view_mut::<f32>(batch.output));
        let (matrices, row_length) = (batch.rows * self.matrices, output.len() / batch.rows);

        let width = self.weighing.as_ref().map_or(0, |it| it.values.columns);
        let words =
            (matrices * self.rows * self.right.columns).saturating_mul(self.right.depth + width);
        // Parts that share a matrix each pack it, so there are only as many as threads need.
        let parts = team.parts(words / WORDS_PER_CYCLE);
        let down = parts
            .div_ceil(2 * matrices)
            .min(self.rows.div_ceil(BLOCK_ROWS));
        let team = if parts == 1 { Team::ALONE } else { team };

        team.each_with(matrices * down, batch.scratch, |part, scratch| {
            if cancelled.load(Ordering::Relaxed) {
                return;
            }
            let (row, matrix) = (part / down / self.matrices, part / down % self.matrices);
            let (packed, scratch) = scratch.split_at_mut(self.right.packed_bytes());
            let right = self
                .right
                .pack(set, (inputs.row(1, row), matrix), self.scale, packed);
            let mut second = self.weighing.as_ref().map(|weighing| {
                let (packed, scores) = scratch.split_at_mut(weighing.values.packed_bytes());
                let values = weighing
                    .values
                    .pack(set, (inputs.row(2, row), matrix), 1.0, packed);
                (weighing, values, view_mut::<f32>(scores))
            });

            let rows = cut(self.rows, BLOCK_ROWS, down, part % down);
            for first in rows.clone().step_by(BLOCK_ROWS) {
                let block = first..rows.end.min(first + BLOCK_ROWS);
                let multiply = |left: &[f32],
                                factor: &Factor,
                                weights: Panels,
                                output: Shared<f32>,
                                stride| {
                    let product = Product {
                        input: left.as_bytes(),
                        patches: &factor.rows,
                        rows: block.len(),
                        weights,
                        cancelled,
                    };
                    let mut output = FloatOutput::plain(output, stride, &self.zeros);
                    product.run::<Float, _>(set, Team::ALONE, &mut output);
                };
                let left = &inputs.row(0, row)[self.left.start(matrix, first)..];
                // SAFETY: the target gives each element a place of its own, and each part has its rows.
                let target =
                    unsafe { output.tail(row * row_length + self.target.start(matrix, first)) };

                let Some((weighing, values, scores)) = &mut second else {
                    multiply(left, &self.right, right, target, self.target.down);
                    continue;
                };
                let scores = &mut scores[..block.len() * self.right.columns];
                multiply(
                    left,
                    &self.right,
                    right,
                    (&mut *scores).into(),
                    self.right.columns,
                );
                let mask = weighing
                    .mask
                    .as_ref()
                    .map(|mask| (&inputs.row(3, row)[mask.start(matrix, first)..], mask));
                weigh(set, scores, self.right.columns, mask);
                multiply(scores, &weighing.values, *values, target, self.target.down);
            }
        });
    }
}

/// Masks each row of scores, and takes its softmax.
fn weigh(
    set: InstructionSet,
    scores: &mut [f32],
    columns: usize,
    mask: Option<(&[f32], &Matrices)>,
) {
    #[cfg(target_arch = "x86_64")]
    if let InstructionSet::Avx2(_, Some(wide)) = set {
        return wide.vectorize(
            #[inline(always)]
            || {
                add_mask(scores, columns, mask);
                crate::kernels::softmax::wide_softmax(wide, scores, columns);
            },
        );
    }
    dispatch!(set, |simd| {
        add_mask(scores, columns, mask);
        softmax(simd, scores, columns);
    });
}

#[inline(always)]
fn add_mask(scores: &mut [f32], columns: usize, mask: Option<(&[f32], &Matrices)>) {
    let Some((values, mask)) = mask else {
        return;
    };
    for (row, scores) in scores.chunks_mut(columns).enumerate() {
        let values = &values[row * mask.down..];
        match mask.across {
            0 => scores.iter_mut().for_each(|score| *score += values[0]),
            _ => (scores.iter_mut().zip(values)).for_each(|(score, value)| *score += value),
        }
    }
}
