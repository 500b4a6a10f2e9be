//! The reductions that take each line in order: products, and any of integers or of `f64`.
//!
//! It is neighbouring lines that share vectors and threads.

use std::marker::PhantomData;

use microtome_compiler::ir::{Node, Reduction};
use microtome_convert::ElementType::{F32, F64, I32, I64};

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::{Plain, view_mut};
use crate::lower::{Draft, Lowering};

pub(super) fn lower(
    lowering: &mut Lowering,
    node: &Node,
    reduction: Reduction,
    axis: usize,
) -> Lowered {
    let element_type = lowering.element_type(node.inputs[0]);
    let target = Target {
        lowering,
        node,
        axis,
    };
    macro_rules! integers {
        ($type:ty) => {
            match reduction {
                Reduction::Sum => target.fold("sum", <$type>::wrapping_add),
                Reduction::Product => target.fold("product", <$type>::wrapping_mul),
                Reduction::Min => target.fold("min", <$type>::min),
                Reduction::Max => target.fold("max", <$type>::max),
                Reduction::ArgMin => target.find("argmin", |a: $type, b| a < b),
                Reduction::ArgMax => target.find("argmax", |a: $type, b| a > b),
                Reduction::Mean => return Lowered::Declined,
            }
        };
    }
    match (element_type, reduction) {
        (I32, _) => integers!(i32),
        (I64, _) => integers!(i64),
        (F32, Reduction::Product) => target.fold("product", |a: f32, b| a * b),
        (F64, Reduction::Product) => target.fold("product", |a: f64, b| a * b),
        (F64, Reduction::Sum) => target.fold("sum", |a: f64, b| a + b),
        (F64, Reduction::Min) => {
            target.fold("min", |a: f64, b| if b < a || b.is_nan() { b } else { a });
        }
        (F64, Reduction::Max) => {
            target.fold("max", |a: f64, b| if b > a || b.is_nan() { b } else { a });
        }
        (F64, Reduction::ArgMin) => target.find("argmin", |a: f64, b| a < b),
        (F64, Reduction::ArgMax) => target.find("argmax", |a: f64, b| a > b),
        _ => return Lowered::Declined,
    }
    Lowered::Done
}

/// The node to lower.
struct Target<'a, 'b> {
    lowering: &'a mut Lowering<'b>,
    node: &'a Node,
    axis: usize,
}

impl Target<'_, '_> {
    fn fold<T: Plain + Send + Sync + 'static>(
        self,
        name: &str,
        combine: impl Fn(T, T) -> T + Send + Sync + 'static,
    ) {
        self.add(name, move |lines: &[T], inner, results: &mut [T]| {
            if inner == 1 {
                let rest = lines[1..].iter().copied();
                return results[0] = rest.fold(lines[0], &combine);
            }
            results.copy_from_slice(&lines[..results.len()]);
            for step in lines.chunks(inner).skip(1) {
                for (result, &element) in results.iter_mut().zip(step) {
                    *result = combine(*result, element);
                }
            }
        });
    }

    /// The position of the first element that no other `beats`.
    fn find<T: Plain + Sync + 'static>(
        self,
        name: &str,
        beats: impl Fn(T, T) -> bool + Send + Sync + 'static,
    ) {
        self.add(name, move |lines: &[T], inner, results: &mut [i64]| {
            for (column, result) in results.iter_mut().enumerate() {
                let line = (0..).zip(lines[column..].iter().step_by(inner));
                let best = line.reduce(|best, next| match beats(*next.1, *best.1) {
                    true => next,
                    false => best,
                });
                *result = best.map_or(0, |(position, _)| position);
            }
        });
    }

    fn add<T: Plain + Sync + 'static, R: Plain + Send + 'static>(
        self,
        name: &str,
        reduce: impl Fn(&[T], usize, &mut [R]) + Send + Sync + 'static,
    ) {
        let Self { lowering, node, .. } = self;
        let sizes = lowering.graph.tensor_type(node.inputs[0]).around(self.axis);
        let around = lowering.around(node.inputs[0], sizes);
        let [_, length, inner] = around.sizes;
        let step = Fold {
            length,
            inner,
            reduce,
            types: PhantomData,
        };
        let input = lowering.read_as(node.inputs[0], &around.resized(length));
        let draft = Draft::new(step, name, vec![input]);
        lowering.write_as(draft, node.output, around.resized(1));
    }
}

struct Fold<T, R, F> {
    length: usize,
    /// The distance between the elements of a line.
    inner: usize,
    /// Writes the results of some neighbouring lines, given the elements from their first to their last.
    reduce: F,
    types: PhantomData<fn(T) -> R>,
}

impl<T: Plain + Sync, R: Plain + Send, F: Fn(&[T], usize, &mut [R]) + Send + Sync> Step
    for Fold<T, R, F>
{
    fn run(&self, batch: Batch<'_>) {
        let (input, output) = (batch.inputs.all::<T>(0), view_mut::<R>(batch.output));
        let (length, inner) = (self.length, self.inner);
        (batch.team).pieces(output, 1, input.len(), |range, mut output| {
            let (mut block, mut column) = (range.start / inner, range.start % inner);
            while !output.is_empty() {
                let results;
                (results, output) = output.split_at_mut(output.len().min(inner - column));
                let lines = &input[block * length * inner + column..];
                (self.reduce)(
                    &lines[..(length - 1) * inner + results.len()],
                    inner,
                    results,
                );
                (block, column) = (block + 1, 0);
            }
        });
    }
}
