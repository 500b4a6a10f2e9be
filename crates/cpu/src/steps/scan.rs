//! Running totals. A line is summed in order, so it is neighbouring lines that share vectors and threads.

use microtome_compiler::ir::{self, Accumulation, Node};
use microtome_convert::ElementType::{F32, F64, I32, I64};

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::{Plain, view_mut};
use crate::lower::{Draft, Lowering};
use crate::simd::dispatch;
use crate::team::{Shared, cut};

/// The most neighbouring lines whose totals are kept together.
const COLUMNS: usize = 256;

pub(super) fn lower(lowering: &mut Lowering, node: &Node, scan: &ir::Scan) -> Lowered {
    match (scan.accumulation, lowering.element_type(node.output)) {
        (Accumulation::Sum, F32) => add(lowering, node, scan, 0_f32, |a, b| a + b),
        (Accumulation::Sum, F64) => add(lowering, node, scan, 0_f64, |a, b| a + b),
        (Accumulation::Sum, I32) => add(lowering, node, scan, 0, i32::wrapping_add),
        (Accumulation::Sum, I64) => add(lowering, node, scan, 0, i64::wrapping_add),
        (Accumulation::Product, F32) => add(lowering, node, scan, 1_f32, |a, b| a * b),
        (Accumulation::LogSumExp, F32) => add(lowering, node, scan, f32::NEG_INFINITY, log_add_exp),
        _ => Lowered::Declined,
    }
}

fn log_add_exp(a: f32, b: f32) -> f32 {
    let distance = if a == b { 0.0 } else { (a - b).abs() };
    a.max(b) + (-distance).exp().ln_1p()
}

fn add<T: Plain + Send + Sync + 'static>(
    lowering: &mut Lowering,
    node: &Node,
    scan: &ir::Scan,
    neutral: T,
    combine: impl Fn(T, T) -> T + Send + Sync + 'static,
) -> Lowered {
    let sizes = lowering.graph.tensor_type(node.output).around(scan.axis);
    let around = lowering.around(node.inputs[0], sizes);
    let [_, length, inner] = around.sizes;
    let step = Scan {
        scan: *scan,
        length,
        inner,
        neutral,
        combine,
    };
    let layout = around.resized(length);
    let input = lowering.read_as(node.inputs[0], &layout);
    lowering.write_as(Draft::new(step, "scan", vec![input]), node.output, layout);
    Lowered::Done
}

struct Scan<T, F> {
    scan: ir::Scan,
    length: usize,
    inner: usize,
    neutral: T,
    combine: F,
}

impl<T: Plain + Send + Sync, F: Fn(T, T) -> T + Send + Sync> Step for Scan<T, F> {
    fn run(&self, batch: Batch<'_>) {
        let (input, output) = (batch.inputs.all::<T>(0), view_mut::<T>(batch.output));
        let (length, inner, set) = (self.length, self.inner, batch.set);
        if inner == 1 {
            return batch
                .team
                .pieces(output, length, 3 * input.len(), |range, output| {
                    for (output, input) in
                        output.chunks_mut(length).zip(input[range].chunks(length))
                    {
                        match self.scan.reverse {
                            true => self.line(output.iter_mut().zip(input).rev()),
                            false => self.line(output.iter_mut().zip(input)),
                        }
                    }
                });
        }

        let (strips, output) = (inner.div_ceil(COLUMNS), Shared::from(output));
        let tasks = input.len() / (length * inner) * strips;
        let parts = batch.team.parts(input.len()).min(tasks);
        batch.team.each(parts, |part| {
            let mut totals = [self.neutral; COLUMNS];
            for task in cut(tasks, 1, parts, part) {
                let first = task % strips * COLUMNS;
                let start = task / strips * length * inner + first;
                let totals = &mut totals[..COLUMNS.min(inner - first)];
                totals.fill(self.neutral);
                dispatch!(set, |_simd| for step in 0..length {
                    let at = start
                        + inner
                            * if self.scan.reverse {
                                length - 1 - step
                            } else {
                                step
                            };
                    // SAFETY: each strip of lines belongs to one part.
                    let output = unsafe { output.part(at..at + totals.len()) };
                    for ((y, total), &x) in output.iter_mut().zip(&mut *totals).zip(&input[at..]) {
                        *y = self.advance(total, x);
                    }
                });
            }
        });
    }
}

impl<T: Plain, F: Fn(T, T) -> T> Scan<T, F> {
    /// Takes `x` into the total, and returns the result in its place.
    #[inline(always)]
    fn advance(&self, total: &mut T, x: T) -> T {
        let before = std::mem::replace(total, (self.combine)(*total, x));
        if self.scan.exclusive { before } else { *total }
    }

    fn line<'a>(&self, pairs: impl Iterator<Item = (&'a mut T, &'a T)>)
    where
        T: 'a,
    {
        let mut total = self.neutral;
        pairs.for_each(|(y, &x)| *y = self.advance(&mut total, x));
    }
}
