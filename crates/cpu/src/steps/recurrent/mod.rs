//! LSTM, GRU and simple recurrent layers.
//!
//! The sequences of all rows advance together, so each step is one matrix product. The inputs of
//! several steps are projected at once, as many as keep their sums in the cache. Threads each take
//! some of the sequences or, if there are few and the weights are large, some of each product.

mod projection;
mod unusual;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use microtome_compiler::ir::{self, Constant, Node, Unary};
use microtome_compiler::{Error, Fault};
use zerocopy::IntoBytes;

use self::projection::{Cores, Projection, Source, Sums};
use self::unusual::Unusual;
use super::Lowered;
use crate::batch::{Batch, Inputs, Step};
use crate::buffer::view_mut;
use crate::kernels::cells;
use crate::kernels::gemm::{WORD, WORDS_PER_CYCLE};
use crate::lower::{Draft, Lowering, Order};
use crate::simd::{LANES, dispatch};
use crate::team::{Shared, Team, cut};

/// The most rows in a product: sequences that advance together, times steps projected at once.
const BLOCK: usize = 36;

pub(super) fn lower(
    lowering: &mut Lowering,
    node: &Node,
    layer: &ir::Recurrent,
) -> Result<Lowered, Error> {
    let (cell, peepholes) = match layer.cell {
        ir::Cell::Simple => (Cell::Simple, None),
        ir::Cell::Gru {
            linear_before_reset,
        } => (
            Cell::Gru {
                linear_before_reset,
            },
            None,
        ),
        ir::Cell::Lstm { ref peepholes } => (Cell::Lstm, peepholes.as_ref()),
    };
    let is_usual = matches!(
        (&layer.activations[..], layer.clip, peepholes),
        (
            [Unary::Sigmoid, Unary::Tanh] | [Unary::Sigmoid, Unary::Tanh, Unary::Tanh],
            None,
            None
        )
    );
    let unusual = Unusual {
        activations: layer.activations.clone(),
        clip: layer.clip,
        peepholes: peepholes.map(Constant::settle).transpose()?,
    };
    let &[steps, sequences, features] = lowering.shape(node.inputs[0]) else {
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
    let set = lowering.options.set;
    let mut projection = |source: Source, gates: Range<usize>| {
        let constants = [source.weights, source.bias]
            .into_iter()
            .chain(source.scales);
        let (sources, recipe) = (
            constants.map(Constant::id).collect(),
            vec![units, gates.start, gates.end],
        );
        lowering.weights.share(sources, recipe, || {
            Projection::new(source, (units, gates), set, budget)
        })
    };
    let [input, hidden] = [
        (0, &layer.input_weights, &layer.input_bias),
        (1, &layer.hidden_weights, &layer.hidden_bias),
    ]
    .map(|(index, weights, bias)| Source {
        weights,
        bias,
        scales: layer.scales.as_ref().map(|scales| &scales[index]),
    });
    let is_gru = matches!(cell, Cell::Gru { .. });

    let step = Recurrent {
        starts_at_rest,
        cell,
        unusual: (!is_usual).then_some(unusual),
        input: projection(input, 0..gates)?,
        hidden: projection(hidden, 0..if is_gru { 2 } else { gates })?,
        candidate: is_gru.then(|| projection(hidden, 2..3)).transpose()?,
        steps,
        sequences,
        features,
        units,
        width,
        states: layer.cell.states(),
        reverse: layer.reverse,
        kept_steps: if layer.keep_sequence { steps } else { 0 },
    };
    let projections = [&step.input, &step.hidden]
        .into_iter()
        .chain(&step.candidate);
    let product_bytes = projections.map(|it| it.scratch_bytes(BLOCK)).max();
    let scratch_bytes =
        BLOCK * ((gates + 3) * width + features) * WORD + product_bytes.unwrap_or(0);
    let scratch_bytes = lowering.options.team.scratch_bytes(scratch_bytes);
    let name = match cell {
        Cell::Simple => "rnn",
        Cell::Gru { .. } => "gru",
        Cell::Lstm => "lstm",
    };
    let draft = Draft::new(step, name, lowering.read_inputs(node)).with_scratch(scratch_bytes);
    lowering.write(draft, node.output, Order::Standard);
    Ok(Lowered::Done)
}

#[derive(Clone, Copy)]
enum Cell {
    Simple,
    Gru { linear_before_reset: bool },
    Lstm,
}

struct Recurrent {
    cell: Cell,
    /// Absent for an LSTM or a GRU with the usual equations.
    unusual: Option<Unusual>,
    input: Arc<Projection>,
    hidden: Arc<Projection>,
    /// A GRU's last gate, which meets the reset gate before it joins the sums.
    candidate: Option<Arc<Projection>>,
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
    /// For the projections.
    scratch: &'a mut [u8],
}

/// What a block of sequences runs with.
#[derive(Clone, Copy)]
struct Run<'a> {
    /// Its team shares each product.
    cores: Cores<'a>,
    inputs: Inputs<'a>,
    output: &'a Shared<'a, f32>,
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
            cores: Cores {
                set,
                team: steps,
                cancelled,
            },
            inputs,
            output,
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
            cores,
            inputs,
            output,
        } = run;
        let (width, stride) = (self.width, self.input.bias.len());
        let (hidden, scratch) = view_mut::<f32>(scratch).split_at_mut(BLOCK * width);
        let (cell, scratch) = scratch.split_at_mut(BLOCK * width);
        let (spare, scratch) = scratch.split_at_mut(BLOCK * width);
        let (sums, scratch) = scratch.split_at_mut(BLOCK * stride);
        let (staged, scratch) = scratch.split_at_mut(BLOCK * self.features);
        let mut state = State {
            hidden,
            cell,
            spare,
            scratch: scratch.as_mut_bytes(),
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
            let target = Sums {
                values: sums,
                stride,
                adds: false,
            };
            (self.input).apply(cores, (staged, self.features), rows, target, state.scratch);

            for (step, sums) in steps.zip(sums.chunks_mut(block.len() * stride)) {
                if cores.cancelled.load(Ordering::Relaxed) {
                    return;
                }
                self.advance(cores, block, step, sums, &mut state);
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
        cores: Cores,
        block: &[Sequence],
        step: usize,
        sums: &mut [f32],
        state: &mut State,
    ) {
        let (set, width, stride) = (cores.set, self.width, self.input.bias.len());
        let mut project =
            |projection: &Projection, input: &[f32], values: &mut [f32], stride, adds| {
                let sums = Sums {
                    values,
                    stride,
                    adds,
                };
                projection.apply(cores, (input, width), block.len(), sums, state.scratch);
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
            project(&self.hidden, state.hidden, sums, stride, true);
        }
        // Calls a function of `cells`, or its twin, for each sequence that is still running.
        macro_rules! each {
            (|$gates:ident, $own:ident| $function:ident($($argument:expr),*)) => {
                match &self.unusual {
                    None => dispatch!(set, |simd| for ($gates, $own) in running() {
                        cells::$function(simd, &mut sums[$gates], $($argument),*);
                    }),
                    Some(unusual) => for ($gates, $own) in running() {
                        unusual.$function(set, &mut sums[$gates], $($argument),*);
                    },
                }
            };
        }
        match self.cell {
            Cell::Simple => {
                let unusual = self.unusual.as_ref().expect("it has one activation");
                unusual.activate(set, 0, &mut sums[..block.len() * stride]);
                for (gates, own) in running() {
                    state.hidden[own].copy_from_slice(&sums[gates]);
                }
            }
            Cell::Lstm => {
                each!(|gates, own| lstm(&mut state.cell[own.clone()], &mut state.hidden[own]))
            }
            Cell::Gru {
                linear_before_reset,
            } => {
                let candidate = self.candidate.as_ref().expect("a GRU has a candidate gate");
                if linear_before_reset {
                    project(candidate, state.hidden, state.spare, width, false);
                    each!(|gates, own| gru_reset_after(&state.spare[own]));
                } else {
                    each!(|gates, own| gru_reset_before(
                        &state.hidden[own.clone()],
                        &mut state.spare[own]
                    ));
                    project(candidate, state.spare, &mut sums[2 * width..], stride, true);
                }
                each!(|gates, own| gru_update(&mut state.hidden[own]));
            }
        }
    }
}
