//! LSTM, GRU and simple recurrent layers with their usual activations.
//!
//! The sequences of all rows advance together, so each step is one matrix product. The inputs of
//! several steps are projected at once, as many as keep their sums in the cache. Threads each take
//! some of the sequences or, if there are few and the weights are large, some of each product.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use microtome_compiler::ir::{self, Constant, Node, Unary};
use microtome_compiler::{Budget, Error, Fault};
use zerocopy::IntoBytes;

use super::Lowered;
use crate::batch::{Batch, Inputs, Step};
use crate::buffer::{Buffer, view_mut};
use crate::kernels::cells;
use crate::kernels::gemm::{
    Addend, Float, FloatOutput, Packed, Patches, Product, WORD, WORDS_PER_CYCLE,
};
use crate::kernels::maps;
use crate::lower::{Draft, Lowering, Order};
use crate::simd::{InstructionSet, LANES, dispatch};
use crate::team::{Shared, Team, cut};

/// The most rows in a product: sequences that advance together, times steps projected at once.
const BLOCK: usize = 36;

pub(super) fn lower(
    lowering: &mut Lowering,
    node: &Node,
    layer: &ir::Recurrent,
) -> Result<Lowered, Error> {
    let cell = match (&layer.cell, &layer.activations[..], layer.clip) {
        (ir::Cell::Lstm { peepholes: None }, [Unary::Sigmoid, Unary::Tanh, Unary::Tanh], None) => {
            Some(Cell::Lstm)
        }
        (
            &ir::Cell::Gru {
                linear_before_reset,
            },
            [Unary::Sigmoid, Unary::Tanh],
            None,
        ) => Some(Cell::Gru {
            linear_before_reset,
        }),
        (ir::Cell::Simple, &[function], None) => Some(Cell::Simple(function)),
        _ => None,
    };
    let (Some(cell), &[steps, sequences, features]) = (cell, lowering.shape(node.inputs[0])) else {
        return Ok(Lowered::Declined);
    };

    let is_zero = |values: &[f32]| values.iter().all(|&value| value == 0.0);
    let starts_at_rest = lowering
        .graph
        .constant(node.inputs[1])
        .is_some_and(|state| is_zero(state.elements()))
        && layer
            .hidden_weights
            .settle()?
            .elements::<f32>()
            .iter()
            .all(|weight| weight.is_finite());

    let (budget, gates) = (lowering.budget, layer.cell.gates());
    let units = layer.hidden_weights.shape()[1];
    let width = units.next_multiple_of(LANES);
    let mut projection = |weights: &Constant, bias: &Constant, gates: Range<usize>| {
        let (sources, recipe) = (
            vec![weights.id(), bias.id()],
            vec![units, gates.start, gates.end],
        );
        lowering.weights.share(sources, recipe, || {
            Projection::new(weights, bias, units, gates, budget)
        })
    };
    let (weights, bias) = (&layer.hidden_weights, &layer.hidden_bias);
    let is_gru = matches!(cell, Cell::Gru { .. });

    let step = Recurrent {
        starts_at_rest,
        cell,
        input: projection(&layer.input_weights, &layer.input_bias, 0..gates)?,
        hidden: projection(weights, bias, 0..if is_gru { 2 } else { gates })?,
        candidate: is_gru
            .then(|| projection(weights, bias, 2..3))
            .transpose()?,
        input_rows: Patches::matrix(features * WORD, features),
        hidden_rows: Patches::matrix(width * WORD, units),
        steps,
        sequences,
        features,
        units,
        width,
        states: layer.cell.states(),
        reverse: layer.reverse,
        kept_steps: if layer.keep_sequence { steps } else { 0 },
    };
    let scratch_bytes = BLOCK * ((gates + 3) * width + features) * WORD;
    let scratch_bytes = lowering.options.team.scratch_bytes(scratch_bytes);
    let name = match cell {
        Cell::Simple(_) => "rnn",
        Cell::Gru { .. } => "gru",
        Cell::Lstm => "lstm",
    };
    let draft = Draft::new(step, name, lowering.read_inputs(node)).with_scratch(scratch_bytes);
    lowering.write(draft, node.output, Order::Standard);
    Ok(Lowered::Done)
}

#[derive(Clone, Copy)]
enum Cell {
    Simple(Unary),
    Gru { linear_before_reset: bool },
    Lstm,
}

/// The weights and bias of some gates, each padded to whole vectors.
struct Projection {
    weights: Packed,
    bias: Buffer<f32>,
}

impl Projection {
    fn new(
        weights: &Constant,
        bias: &Constant,
        units: usize,
        gates: Range<usize>,
        budget: &Budget,
    ) -> Result<Self, Error> {
        let (depth, width) = (weights.shape()[1], units.next_multiple_of(LANES));
        let weights = weights.passing()?;
        let (weights, bias) = (weights.elements::<f32>(), bias.elements::<f32>());
        let source = |column: usize| {
            (column % width < units)
                .then(|| (gates.start + column / width) * units + column % width)
        };

        let columns = gates.len() * width;
        Ok(Self {
            weights: Packed::new(columns, depth, budget, |column, index| {
                source(column)
                    .map_or(0.0, |unit| weights[unit * depth + index])
                    .to_ne_bytes()
            })?,
            bias: Buffer::from_fn(columns, budget, "a bias", |column| {
                source(column).map_or(0.0, |unit| bias[unit])
            })?,
        })
    }

    fn output<'a>(
        &'a self,
        values: &'a mut [f32],
        stride: usize,
        addend: Addend<'a>,
    ) -> FloatOutput<'a> {
        FloatOutput {
            values: values.into(),
            stride,
            bias: &self.bias,
            addend,
            bounds: None,
        }
    }
}

struct Recurrent {
    cell: Cell,
    input: Arc<Projection>,
    hidden: Arc<Projection>,
    /// A GRU's last gate, which meets the reset gate before it joins the sums.
    candidate: Option<Arc<Projection>>,
    input_rows: Patches<'static>,
    hidden_rows: Patches<'static>,
    steps: usize,
    /// In each row.
    sequences: usize,
    features: usize,
    units: usize,
    /// The units, padded to whole vectors.
    width: usize,
    states: usize,
    reverse: bool,
    /// Whether the first step's hidden product is known to be zero.
    starts_at_rest: bool,
    kept_steps: usize,
}

/// One sequence of one row.
#[derive(Clone, Copy, Default)]
struct Sequence {
    row: usize,
    index: usize,
    length: usize,
}

/// A vector of each kind for each sequence of a block.
struct State<'a> {
    hidden: &'a mut [f32],
    cell: &'a mut [f32],
    spare: &'a mut [f32],
}

/// What a block of sequences runs with.
#[derive(Clone, Copy)]
struct Run<'a> {
    set: InstructionSet,
    /// The threads that share each product.
    team: Team,
    inputs: Inputs<'a>,
    output: &'a Shared<'a, f32>,
    cancelled: &'a AtomicBool,
}

impl Step for Recurrent {
    fn run(&self, batch: Batch<'_>) {
        let Batch {
            set,
            team,
            inputs,
            cancelled,
            ..
        } = batch;
        let count = batch.rows * self.sequences;
        if inputs.count() > 2 {
            for index in 0..count {
                if let Err(fault) = self.length(inputs, index) {
                    batch.faults.report(index / self.sequences, fault);
                }
            }
        }

        let [input, hidden] =
            [self.features, self.units].map(|depth| depth * self.input.bias.len());
        let threads =
            team.threads((count * self.steps).saturating_mul(input + hidden) / WORDS_PER_CYCLE);
        // A shared step costs a launch, so it must keep far more threads busy than the sequences would.
        let shares_steps = count == 1 || (2 * count).min(threads + 1) <= team.threads(hidden / 4);
        let (blocks, steps, parts) = match shares_steps {
            true => (Team::ALONE, team, count.div_ceil(BLOCK)),
            false if threads == 1 => (Team::ALONE, Team::ALONE, count.div_ceil(BLOCK)),
            false => (
                team,
                Team::ALONE,
                count.div_ceil(BLOCK).next_multiple_of(threads).min(count),
            ),
        };

        let output = &Shared::from(view_mut(batch.output));
        let run = Run {
            set,
            team: steps,
            inputs,
            output,
            cancelled,
        };
        blocks.each_with(parts, batch.scratch, |part, scratch| {
            let (mut block, own) = ([Sequence::default(); BLOCK], cut(count, 1, parts, part));
            for (sequence, index) in block.iter_mut().zip(own.clone()) {
                *sequence = Sequence {
                    row: index / self.sequences,
                    index: index % self.sequences,
                    length: self.length(inputs, index).unwrap_or(0),
                };
            }
            // SAFETY: each part has sequences of its own.
            unsafe { self.run_block(run, &block[..own.len()], scratch) };
        });
    }
}

impl Recurrent {
    /// The length of a sequence, counted through all rows.
    fn length(&self, inputs: Inputs, index: usize) -> Result<usize, Fault> {
        if inputs.count() < 3 {
            return Ok(self.steps);
        }
        let length = inputs.row::<i32>(2, index / self.sequences)[index % self.sequences];
        let valid = usize::try_from(length)
            .ok()
            .filter(|&length| length <= self.steps);
        valid.ok_or(Fault::InvalidValue {
            value: length.into(),
        })
    }

    /// The place in time of a sequence's `step`. Those past its end stay where they are.
    fn time(&self, sequence: &Sequence, step: usize) -> usize {
        if self.reverse && step < sequence.length {
            sequence.length - 1 - step
        } else {
            step
        }
    }

    /// # Safety
    /// No other thread may write the outputs of these sequences.
    unsafe fn run_block(&self, run: Run, block: &[Sequence], scratch: &mut [u8]) {
        let Run {
            set,
            team,
            inputs,
            output,
            cancelled,
        } = run;
        let (width, stride) = (self.width, self.input.bias.len());
        let (hidden, scratch) = view_mut::<f32>(scratch).split_at_mut(BLOCK * width);
        let (cell, scratch) = scratch.split_at_mut(BLOCK * width);
        let (spare, scratch) = scratch.split_at_mut(BLOCK * width);
        let (sums, staged) = scratch.split_at_mut(BLOCK * stride);
        let mut state = State {
            hidden,
            cell,
            spare,
        };

        let write = |slice: usize, vectors: &[f32], time: &dyn Fn(&Sequence) -> usize| {
            for (sequence, vector) in block.iter().zip(vectors.chunks(width)) {
                let line = sequence.row * (self.kept_steps + self.states) + time(sequence);
                let start = (line * self.sequences + sequence.index) * self.units;
                // SAFETY: the caller's promise.
                let target = unsafe { output.part(start..start + self.units) };
                match slice < sequence.length {
                    true => target.copy_from_slice(&vector[..self.units]),
                    false => target.fill(0.0),
                }
            }
        };

        for (kind, vectors) in [&mut state.hidden, &mut state.cell]
            .into_iter()
            .enumerate()
            .take(self.states)
        {
            for (sequence, vector) in block.iter().zip(vectors.chunks_mut(width)) {
                let start = (kind * self.sequences + sequence.index) * self.units;
                vector[..self.units]
                    .copy_from_slice(&inputs.row(1, sequence.row)[start..][..self.units]);
                vector[self.units..].fill(0.0);
            }
        }

        let steps_at_once = BLOCK / block.len();
        for first in (0..self.steps).step_by(steps_at_once) {
            let steps = first..self.steps.min(first + steps_at_once);
            let mut targets = staged.chunks_mut(self.features);
            for step in steps.clone() {
                for (sequence, target) in block.iter().zip(&mut targets) {
                    let start = (self.time(sequence, step) * self.sequences + sequence.index)
                        * self.features;
                    target.copy_from_slice(&inputs.row(0, sequence.row)[start..][..self.features]);
                }
            }
            let rows = steps.len() * block.len();
            let product = Product {
                input: staged.as_bytes(),
                patches: &self.input_rows,
                rows,
                weights: self.input.weights.panels(),
                cancelled,
            };
            product.run::<Float, _>(
                set,
                team,
                &mut self.input.output(sums, stride, Addend::None),
            );

            for (step, sums) in steps.zip(sums.chunks_mut(block.len() * stride)) {
                if cancelled.load(Ordering::Relaxed) {
                    return;
                }
                self.advance(run, block, step, sums, &mut state);
                if self.kept_steps > 0 {
                    write(step, state.hidden, &|sequence| self.time(sequence, step));
                }
            }
        }

        for (kind, vectors) in [state.hidden, state.cell]
            .into_iter()
            .enumerate()
            .take(self.states)
        {
            write(0, vectors, &|_| self.kept_steps + kind);
        }
    }

    /// Takes every sequence that is not over through one step, given the projections of its input.
    fn advance(
        &self,
        run: Run,
        block: &[Sequence],
        step: usize,
        sums: &mut [f32],
        state: &mut State,
    ) {
        let Run {
            set,
            team,
            cancelled,
            ..
        } = run;
        let (width, stride) = (self.width, self.input.bias.len());
        let project =
            |projection: &Projection, input: &[f32], output: &mut [f32], stride, addend| {
                let product = Product {
                    input: input.as_bytes(),
                    patches: &self.hidden_rows,
                    rows: block.len(),
                    weights: projection.weights.panels(),
                    cancelled,
                };
                product.run::<Float, _>(set, team, &mut projection.output(output, stride, addend));
            };
        // The sums and the state of each sequence that is still running.
        let running = || {
            let running = (0..block.len()).filter(|&index| step < block[index].length);
            running.map(|index| {
                (
                    index * stride..(index + 1) * stride,
                    index * width..(index + 1) * width,
                )
            })
        };

        if step == 0 && self.starts_at_rest {
            for sums in sums.chunks_mut(stride) {
                sums.iter_mut()
                    .zip(self.hidden.bias.iter())
                    .for_each(|(sum, bias)| *sum += bias);
            }
        } else {
            project(&self.hidden, state.hidden, sums, stride, Addend::Output);
        }
        match self.cell {
            Cell::Simple(activation) => {
                maps::apply_in_place(set, activation, &mut sums[..block.len() * stride]);
                for (gates, own) in running() {
                    state.hidden[own].copy_from_slice(&sums[gates]);
                }
            }
            Cell::Lstm => dispatch!(set, |simd| for (gates, own) in running() {
                cells::lstm(
                    simd,
                    &mut sums[gates],
                    &mut state.cell[own.clone()],
                    &mut state.hidden[own],
                );
            }),
            Cell::Gru {
                linear_before_reset,
            } => {
                let candidate = self.candidate.as_ref().expect("a GRU has a candidate gate");
                if linear_before_reset {
                    project(candidate, state.hidden, state.spare, width, Addend::None);
                    dispatch!(set, |simd| for (gates, own) in running() {
                        cells::gru_reset_after(simd, &mut sums[gates], &state.spare[own]);
                    });
                } else {
                    dispatch!(set, |simd| for (gates, own) in running() {
                        cells::gru_reset_before(
                            simd,
                            &mut sums[gates],
                            &state.hidden[own.clone()],
                            &mut state.spare[own],
                        );
                    });
                    project(
                        candidate,
                        state.spare,
                        &mut sums[2 * width..],
                        stride,
                        Addend::Output,
                    );
                }
                dispatch!(set, |simd| for (gates, own) in running() {
                    cells::gru_update(simd, &mut sums[gates], &mut state.hidden[own]);
                });
            }
        }
    }
}
