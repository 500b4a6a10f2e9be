//! Products of two computed tensors. They read and write through the transposes around them.

use std::sync::atomic::Ordering;

use microtome_compiler::ir::Node;
use microtome_convert::ElementType;

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::view_mut;
use crate::kernels::gemm::WORDS_PER_CYCLE;
use crate::kernels::matmul::{Matrix, Product, TILE_LINES};
use crate::kernels::stack::Stack;
use crate::lower::{Draft, Layout, Lowering};
use crate::simd::block::WIDTH;
use crate::team::{Shared, Team, cut};

/// The block of the right factor that is staged at once, and stays in the L1 or the L2 cache.
const BLOCK_COLUMNS: usize = 64;
const BLOCK_DEPTH: usize = 256;

/// The lines of the left factor that stay in the L2 cache while those blocks pass.
const BLOCK_LINES: usize = 40 * TILE_LINES;

pub(super) fn lower(lowering: &mut Lowering, node: &Node) -> Lowered {
    if lowering.element_type(node.output) != ElementType::F32 {
        return Lowered::Declined;
    }
    let shape = lowering.shape(node.output);
    let (leading, &[lines, columns]) = shape.split_last_chunk().expect("a product is a matrix");
    let depth = lowering.shape(node.inputs[0])[leading.len() + 1];
    let [(left_source, left), (right_source, right)] = [(0, [lines, depth]), (1, [depth, columns])]
        .map(|(index, matrix)| {
            lowering.read_stack(node.inputs[index], &[leading, &matrix].concat())
        });

    let matrices = leading.iter().product();
    let (layout, target) = lowering.target_stack(node.output);
    let (step, inputs, layout) = if columns < lines.min(WIDTH / 2) {
        // Vectors run along the columns, so with few of those it computes the transpose.
        let size = lines * columns;
        let axes = [(matrices, size), (lines, 1), (columns, lines)];
        let step = Multiply {
            matrices,
            sizes: [columns, depth, lines],
            left: right.transposed(),
            right: left.transposed(),
            target: Stack {
                first: 0,
                leading: vec![(matrices, size)],
                down: lines,
                across: 1,
            },
        };
        let layout = Layout::new(
            0,
            axes.map(|(extent, stride)| (extent, stride.cast_signed())),
        );
        (step, vec![right_source, left_source], layout)
    } else {
        let step = Multiply {
            matrices,
            sizes: [lines, depth, columns],
            left,
            right,
            target,
        };
        (step, vec![left_source, right_source], layout)
    };

    let staged_bytes = depth.min(BLOCK_DEPTH) * BLOCK_COLUMNS * size_of::<f32>();
    let scratch_bytes = lowering.options.team.scratch_bytes(staged_bytes);
    let draft = Draft::new(step, "matmul", inputs).with_scratch(scratch_bytes);
    lowering.write_as(draft, node.output, layout);
    Lowered::Done
}

struct Multiply {
    /// In one row of the batch.
    matrices: usize,
    /// The lines, the depth and the columns.
    sizes: [usize; 3],
    left: Stack,
    right: Stack,
    target: Stack,
}

impl Step for Multiply {
    fn run(&self, batch: Batch<'_>) {
        let Batch {
            set,
            inputs,
            cancelled,
            ..
        } = batch;
        let [lines, depth, columns] = self.sizes;
        let output = Shared::from(view_mut::<f32>(batch.output));
        let (matrices, row_length) = (batch.rows * self.matrices, output.len() / batch.rows);

        let words = (matrices * (lines + TILE_LINES) * columns).saturating_mul(depth);
        let parts = batch.team.parts(words / WORDS_PER_CYCLE);
        let team = if parts == 1 { Team::ALONE } else { batch.team };
        // Parts that share columns each stage them, so the columns are cut first.
        let across = parts
            .div_ceil(matrices)
            .min(columns.div_ceil(BLOCK_COLUMNS));
        let down = (parts.div_ceil(2 * matrices * across))
            .clamp(lines.div_ceil(BLOCK_LINES), lines.div_ceil(TILE_LINES));

        team.each_with(matrices * down * across, batch.scratch, |part, scratch| {
            let matrix = part / across / down;
            let (row, index) = (matrix / self.matrices, matrix % self.matrices);
            let own_lines = cut(lines, TILE_LINES, down, part / across % down);
            let own_columns = cut(columns, BLOCK_COLUMNS, across, part % across);
            let left = self.left.matrix(inputs.row(0, row), index);
            let right = self.right.matrix(inputs.row(1, row), index);
            let start =
                row * row_length + self.target.start(index) + own_lines.start * self.target.down;

            for deep in (0..depth).step_by(BLOCK_DEPTH) {
                for column in own_columns.clone().step_by(BLOCK_COLUMNS) {
                    if cancelled.load(Ordering::Relaxed) {
                        return;
                    }
                    let (depth, columns) = (
                        BLOCK_DEPTH.min(depth - deep),
                        BLOCK_COLUMNS.min(columns - column),
                    );
                    let mut right = right.at(deep, column);
                    if own_lines.len() > 2 * TILE_LINES || !right.has_whole_vectors(columns) {
                        right.stage(set, [depth, columns], view_mut(scratch), BLOCK_COLUMNS);
                        right = Matrix::dense(view_mut(scratch), BLOCK_COLUMNS);
                    }
                    set.evaluate(Product {
                        left: left.at(own_lines.start, deep),
                        right,
                        lines: own_lines.len(),
                        depth,
                        columns,
                        // SAFETY: each element has a place of its own, and belongs to one part.
                        output: unsafe { output.tail(start + column) },
                        pitch: self.target.down,
                        continues: deep > 0,
                    });
                }
            }
        });
    }
}
