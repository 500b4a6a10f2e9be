//! Products of matrices of integers or of `f64`, in vectors that the compiler makes.

use std::marker::PhantomData;
use std::sync::atomic::Ordering;

use microtome_compiler::ir::Node;
use microtome_convert::ElementType::{F64, I32};

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::{Plain, view_mut};
use crate::lower::{Draft, Layout, Lowering, Order};
use crate::simd::block::{Lanes, WIDTH, each_lane};
use crate::simd::dispatch_vectors;

/// Lines whose sums stay in registers together.
const LINES: usize = 4;

pub(super) fn lower(lowering: &mut Lowering, node: &Node) -> Lowered {
    match lowering.element_type(node.output) {
        F64 => add(lowering, node, |sum: f64, a, b| sum + a * b),
        I32 => add(lowering, node, |sum: i32, a, b| {
            sum.wrapping_add(a.wrapping_mul(b))
        }),
        _ => return Lowered::Declined,
    }
    Lowered::Done
}

fn add<T: Plain + Default + Send + Sync + 'static>(
    lowering: &mut Lowering,
    node: &Node,
    multiply_add: impl Fn(T, T, T) -> T + Send + Sync + 'static,
) {
    let shape = lowering.shape(node.output);
    let (leading, &[lines, columns]) = shape.split_last_chunk().expect("a product is a matrix");
    let [left, right] = [0, 1].map(|index| lowering.shape(node.inputs[index]));
    let step = Multiply {
        matrices: leading.iter().product(),
        stacks: [left, right].map(|own| Layout::broadcast(&own[..leading.len()], leading)),
        sizes: [lines, left[leading.len() + 1], columns],
        multiply_add,
        elements: PhantomData,
    };
    let draft = Draft::new(step, "matmul", lowering.read_inputs(node));
    lowering.write(draft, node.output, Order::Standard);
}

struct Multiply<T, F> {
    /// In one row of the batch.
    matrices: usize,
    /// Which matrix of each factor belongs to each of those.
    stacks: [Layout; 2],
    /// The lines, the depth and the columns.
    sizes: [usize; 3],
    multiply_add: F,
    elements: PhantomData<T>,
}

impl<T: Plain + Default + Send + Sync, F: Fn(T, T, T) -> T + Send + Sync> Step for Multiply<T, F> {
    fn run(&self, batch: Batch<'_>) {
        let ([lines, depth, columns], inputs) = (self.sizes, batch.inputs);
        let (set, cancelled, output) = (batch.set, batch.cancelled, view_mut::<T>(batch.output));
        let cycles = output.len().saturating_mul(depth) / 4;

        batch
            .team
            .pieces(output, columns, cycles, |range, mut output| {
                let mut line = range.start / columns;
                while !output.is_empty() && !cancelled.load(Ordering::Relaxed) {
                    let (matrix, first) = (line / lines, line % lines);
                    let factor = |index: usize, size: usize| {
                        let own = self.stacks[index].place(matrix % self.matrices);
                        &inputs.row::<T>(index, matrix / self.matrices)[own * size..][..size]
                    };
                    let (left, right) = (
                        &factor(0, lines * depth)[first * depth..],
                        factor(1, depth * columns),
                    );
                    let is_tall = first + LINES <= lines && output.len() >= LINES * columns;
                    let height = if is_tall { LINES } else { 1 };
                    let target;
                    (target, output) = output.split_at_mut(height * columns);
                    dispatch_vectors!(set, |_vectors| match is_tall {
                        true => self.lines::<LINES>(left, right, target),
                        false => self.lines::<1>(left, right, target),
                    });
                    line += height;
                }
            });
    }
}

impl<T: Plain + Default, F: Fn(T, T, T) -> T> Multiply<T, F> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "it unrolls into registers")]
    fn lines<const HEIGHT: usize>(&self, left: &[T], right: &[T], output: &mut [T]) {
        let [_, depth, columns] = self.sizes;
        if columns < WIDTH {
            for (output, left) in output.chunks_exact_mut(columns).zip(left.chunks(depth)) {
                for (column, result) in output.iter_mut().enumerate() {
                    let pairs = left.iter().zip(right[column..].iter().step_by(columns));
                    *result =
                        pairs.fold(T::default(), |sum, (&a, &b)| (self.multiply_add)(sum, a, b));
                }
            }
            return;
        }

        for column in (0..columns).step_by(WIDTH) {
            // A strip that would overhang goes over its neighbour again.
            let column = column.min(columns - WIDTH);
            let mut sums = [[T::default(); WIDTH]; HEIGHT];
            for deep in 0..depth {
                let factors: Lanes<T> = *(right[deep * columns + column..].first_chunk())
                    .expect("the strip is in the matrix");
                for line in 0..HEIGHT {
                    let value = left[line * depth + deep];
                    sums[line] = each_lane!(|lane| (self.multiply_add)(
                        sums[line][lane],
                        value,
                        factors[lane]
                    ));
                }
            }
            for line in 0..HEIGHT {
                output[line * columns + column..][..WIDTH].copy_from_slice(&sums[line]);
            }
        }
    }
}
