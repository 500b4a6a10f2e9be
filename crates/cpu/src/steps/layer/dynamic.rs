//! The dense layers of a dynamically quantized model, whose input has a new scale and zero point in
//! each row: `cast((cast(x) - zero_point) * weights) * scales + bias`.

use std::sync::Arc;

use microtome_compiler::ir::{Binary, Constant, Node, Op, ValueId};
use microtome_compiler::{Budget, Error};
use microtome_convert::ElementType;
use zerocopy::transmute;

use super::tail::{Tail, Takes};
use crate::batch::{Batch, Step};
use crate::buffer::{Buffer, LINE, view_mut};
use crate::kernels::gemm::{
    IntegerOutput, IntegerTarget, Packed, Pairs, Patches, Product, Quads, WORD,
};
use crate::lower::{Draft, Lowering, Order};
use crate::simd::dispatch;
use crate::steps::elementwise::Epilogue;

/// The nodes of such a layer, and what they read.
struct Found<'a> {
    nodes: Vec<&'a Node>,
    input: ValueId,
    zero_point: ValueId,
    scales: ValueId,
    weights: &'a Constant,
    bias: Option<&'a Constant>,
    depth: usize,
    columns: usize,
}

fn find<'a>(lowering: &Lowering<'a>, product: &'a Node) -> Option<Found<'a>> {
    let weights = lowering.graph.constant(product.inputs[1])?;
    let &[depth, columns] = weights.shape().last_chunk()?;
    let subtract = lowering.sole_source(product.inputs[0])?;
    let Op::Binary(Binary::Sub) = subtract.op else {
        return None;
    };
    let widen = lowering.sole_source(subtract.inputs[0])?;
    let (narrow, _) = lowering.follower(product.output)?;
    let (multiply, scales) = lowering.followed_by(narrow.output, Binary::Mul)?;

    let fits = matches!((&widen.op, &narrow.op), (Op::Cast, Op::Cast))
        && lowering.element_type(widen.inputs[0]) == ElementType::U8
        && lowering.element_type(product.output) == ElementType::I32
        && lowering.element_type(narrow.output) == ElementType::F32
        && lowering.elements(product.inputs[1]) == depth * columns
        && lowering.elements(subtract.inputs[1]) == 1
        && (lowering.elements(scales) == 1 || lowering.spans_lines(multiply, scales, columns));
    if !fits {
        return None;
    }

    let mut nodes = vec![widen, subtract, product, narrow, multiply];
    let bias = lowering
        .followed_by(multiply.output, Binary::Add)
        .and_then(|(add, bias)| {
            let constant = lowering.graph.constant(bias)?;
            lowering.spans_lines(add, bias, columns).then(|| {
                nodes.push(add);
                constant
            })
        });
    Some(Found {
        nodes,
        input: widen.inputs[0],
        zero_point: subtract.inputs[1],
        scales,
        weights,
        bias,
        depth,
        columns,
    })
}

/// Claims the layer around an integer product, if it is one.
pub fn claim<'a>(lowering: &mut Lowering<'a>, product: &'a Node) -> Result<(), Error> {
    let Some(found) = find(lowering, product) else {
        return Ok(());
    };
    let Found { depth, columns, .. } = found;
    let budget = lowering.budget;
    let pack = || Weights::new(found.weights.passing()?.elements(), columns, budget);
    let weights = lowering
        .weights
        .share(vec![found.weights.id()], vec![columns], pack)?;
    let Some(packed) = &*weights else {
        return Ok(());
    };

    let lines = lowering.elements(found.input) / depth;
    let (words, is_staged) = (
        packed.matrix.depth(),
        packed.matrix.depth() * WORD != depth || !packed.is_quads,
    );
    let sums = found.nodes[found.nodes.len() - 1].output;
    lowering.claim(found.nodes, move |lowering| {
        let takes = Takes {
            order: Order::Standard,
            columns,
            residual: true,
            bounds: false,
            other_sizes: false,
            pool: false,
        };
        let tail = Tail::fuse(lowering, sums, takes)?;
        let description = tail.describe("dynamic quantized dense");
        let step = DynamicLayer {
            weights,
            rows: Patches::matrix(lines, words * WORD, words, budget)?,
            lines,
            is_staged,
            bias: found.bias.map(Constant::settle).transpose()?,
            has_residual: tail.has_residual,
            epilogue: tail.epilogue,
        };

        let operands = [found.input, found.zero_point, found.scales];
        let inputs = operands.map(|operand| lowering.read(operand, Order::Standard));
        let inputs = inputs.into_iter().chain(tail.operands).collect();
        let draft = Draft::new(step, description, inputs);
        let staged_bytes = if is_staged { lines * words * WORD } else { 0 };
        let scratch_bytes = 2 * vector_bytes(columns) + staged_bytes;
        lowering.write(
            draft.with_scratch(scratch_bytes),
            tail.output,
            Order::Standard,
        );
        Ok(())
    });
    Ok(())
}

fn vector_bytes(columns: usize) -> usize {
    (columns * WORD).next_multiple_of(LINE)
}

struct Weights {
    matrix: Packed,
    /// Otherwise they are pairs.
    is_quads: bool,
    /// The sum of each column, by which the input's zero point is taken off.
    totals: Buffer<i32>,
}

impl Weights {
    /// Packs `[depth][columns]`, unless a weight is more than the difference of two bytes.
    #[allow(
        clippy::cast_possible_truncation,
        reason = "each format is chosen to hold its weights"
    )]
    fn new(weights: &[i32], columns: usize, budget: &Budget) -> Result<Option<Self>, Error> {
        let largest = weights
            .iter()
            .fold(0, |most, weight| weight.unsigned_abs().max(most));
        if largest > u8::MAX.into() {
            return Ok(None);
        }

        let mut totals = Buffer::<i32>::zeroed(columns, budget, "packed weights")?;
        for line in weights.chunks(columns) {
            for (total, &weight) in totals.iter_mut().zip(line) {
                *total = total.wrapping_add(weight);
            }
        }

        let depth = weights.len() / columns;
        let weight = |column: usize, depth: usize| {
            weights.get(depth * columns + column).copied().unwrap_or(0)
        };
        let quad = |column, word: usize| [0, 1, 2, 3].map(|part| weight(column, 4 * word + part));
        let is_exact = |word| (0..columns).all(|column| Quads::is_exact(quad(column, word)));
        let is_quads =
            Quads::is_exact([largest.cast_signed(); 4]) || (0..depth.div_ceil(4)).all(is_exact);

        let matrix = if is_quads {
            let word = |column, word| quad(column, word).map(|weight| weight as u8);
            Packed::new(columns, depth.div_ceil(4), budget, word)?
        } else {
            Packed::new(columns, depth.div_ceil(2), budget, |column, word| {
                transmute!([0, 1].map(|part| weight(column, 2 * word + part) as i16))
            })?
        };
        Ok(Some(Self {
            matrix,
            is_quads,
            totals,
        }))
    }
}

/// Its operands are the bytes, their zero point, one scale or one for each column, and those of its tail.
struct DynamicLayer {
    weights: Arc<Option<Weights>>,
    rows: Patches,
    /// Of the input, in one row of the batch.
    lines: usize,
    /// Whether the input must first be copied into whole words.
    is_staged: bool,
    bias: Option<Constant>,
    has_residual: bool,
    epilogue: Option<Epilogue>,
}

impl Step for DynamicLayer {
    fn run(&self, batch: Batch<'_>) {
        let Batch {
            set, team, inputs, ..
        } = batch;
        let weights = (*self.weights)
            .as_ref()
            .expect("only packed weights are claimed");
        let (columns, pitch) = (weights.totals.len(), weights.matrix.depth() * WORD);
        let (bias, scratch) = batch.scratch.split_at_mut(vector_bytes(columns));
        let (scales, staged) = scratch.split_at_mut(vector_bytes(columns));
        let (bias, scales) = (view_mut::<i32>(bias), view_mut::<f32>(scales));

        for (row, output) in batch
            .output
            .chunks_mut(self.lines * columns * WORD)
            .enumerate()
        {
            let mut input = inputs.row::<u8>(0, row);
            let zero_point = inputs.row::<i32>(1, row)[0];
            dispatch!(set, |_simd| {
                for (bias, total) in bias.iter_mut().zip(weights.totals.iter()) {
                    *bias = total.wrapping_mul(zero_point).wrapping_neg();
                }
                if self.is_staged {
                    // Whatever overhangs a line meets weights of zero.
                    for (line, target) in input
                        .chunks(input.len() / self.lines)
                        .zip(staged.chunks_mut(pitch))
                    {
                        match weights.is_quads {
                            true => target[..line.len()].copy_from_slice(line),
                            false => (view_mut::<i16>(target).iter_mut().zip(line))
                                .for_each(|(wide, &byte)| *wide = byte.into()),
                        }
                    }
                }
            });
            if self.is_staged {
                input = staged;
            }

            let product = Product {
                input,
                patches: &self.rows,
                rows: self.lines,
                weights: weights.matrix.panels(),
                cancelled: batch.cancelled,
            };
            let mut sums = IntegerOutput {
                bytes: (&mut *output).into(),
                stride: columns,
                bias,
                scales: match inputs.row(2, row) {
                    &[scale] => {
                        scales.fill(scale);
                        scales
                    }
                    each => each,
                },
                target: IntegerTarget::Floats {
                    offsets: self.bias.as_ref().map(Constant::elements),
                    addend: self.has_residual.then(|| inputs.row(3, row)),
                },
            };
            match weights.is_quads {
                true => product.run::<Quads, _>(set, team, &mut sums),
                false => product.run::<Pairs, _>(set, team, &mut sums),
            }
            if let Some(epilogue) = &self.epilogue {
                epilogue.apply((set, team), inputs, row * self.lines, output);
            }
        }
    }
}
