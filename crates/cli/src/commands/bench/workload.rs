//! The rows that a benchmark cycles through.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use microtome::{Model, ModelSource, Op, Plan, QueuePair};

use super::trial::{LocalCopy, Trial};
use crate::array::Array;
use crate::commands::prepare_for_trial;
use crate::feed::{self, Input, InputFlags};
use crate::files::memory;
use crate::target::Target;
use crate::terminal;

/// Random rows are many, so that a branch predictor cannot learn them, yet stay in the cache.
const MAX_RANDOM_ROWS: usize = 2048;
const RANDOM_BYTES: usize = 256 << 10;

/// For a model that runs in stages, only the rows that could be tried in this time are used.
const SIZING_TIME: Duration = Duration::from_secs(1);

pub struct Workload {
    plan: Plan,
    /// One for each input; empty until there are rows.
    cycles: Vec<Cycle>,
}

impl Workload {
    /// Reads the files, if there are any, and prepares the model for one row.
    pub fn prepare(model: &Model, flags: &InputFlags) -> Result<Self> {
        let inputs = flags.inputs(model.info())?;
        let sources = flags.sources(&inputs)?;

        let (shapes, cycles) = if sources.is_empty() {
            (flags.one_row(model.info())?, Vec::new())
        } else {
            let arrays = feed::read(&sources, &inputs)?;
            let shapes = row_shapes(&inputs, &arrays)?;
            (
                shapes,
                arrays
                    .into_iter()
                    .map(|array| Cycle::new(array.bytes))
                    .collect(),
            )
        };

        Ok(Self {
            plan: prepare_for_trial(model, &shapes)?,
            cycles,
        })
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Bytes in one row's inputs and outputs, but for outputs whose sizes are yet to be measured.
    pub fn row_bytes(&self) -> usize {
        let outputs = self.plan.outputs().iter();
        let outputs = outputs.filter(|_| !self.plan.has_lengths());
        let tensors = self.plan.inputs().iter().chain(outputs);
        tensors
            .map(|tensor| tensor.bytes)
            .fold(0, usize::saturating_add)
    }

    /// Makes random rows that the model accepts, unless files gave some. Where data decides the
    /// shapes of outputs, it then gives the plan the room that the rows need.
    pub fn complete(
        &mut self,
        model: &Model,
        queue: &mut QueuePair,
        target: &Target,
        source: ModelSource,
    ) -> Result<()> {
        if !self.cycles.is_empty() && !self.plan.has_lengths() {
            return Ok(());
        }

        let mut copy = match target.is_vf().then(|| LocalCopy::load(&source, &self.plan)) {
            Some(Err(error)) => {
                terminal::note(format_args!(
                    "rows are tried on the VF, which counts any that the model refuses, \
                     because this process cannot load the model: {error:#}"
                ));
                None
            }
            copy => copy.and_then(Result::ok),
        };
        let mut trial = match &mut copy {
            Some(copy) => copy.trial()?,
            None => Trial::new(queue, model, &self.plan)?,
        };

        if self.cycles.is_empty() {
            let input_bytes: usize = self.plan.inputs().iter().map(|input| input.bytes).sum();
            let rows = (RANDOM_BYTES / input_bytes.max(1)).clamp(2, MAX_RANDOM_ROWS);
            let random = feed::random_rows(&self.plan, rows, |row| trial.run(row))?;
            self.cycles = random.into_iter().map(Cycle::new).collect();
        }
        if self.plan.has_lengths() {
            let capacities = self.measure_outputs(&mut trial)?;
            let shapes = Vec::from_iter(self.plan.inputs().iter().map(|input| &input.shape));
            self.plan = model.prepare_with_capacities(&shapes, &capacities)?;
        }
        Ok(())
    }

    /// Keeps the rows that it has time to try, and returns a capacity for each of their outputs.
    fn measure_outputs(&mut self, trial: &mut Trial<'_>) -> Result<Vec<usize>> {
        let inputs = self.plan.inputs();
        let counts = (self.cycles.iter().zip(inputs))
            .filter_map(|(cycle, input)| cycle.bytes.len().checked_div(input.bytes));
        let (rows, start) = (counts.max().unwrap_or(1), Instant::now());

        let mut row = Vec::from_iter(inputs.iter().map(|input| vec![0; input.bytes]));
        let mut tried = vec![Vec::new(); inputs.len()];
        let mut capacities = vec![1; self.plan.outputs().len() - 1];
        for _ in (0..rows).take_while(|&done| done == 0 || start.elapsed() < SIZING_TIME) {
            for ((cycle, bytes), all) in self.cycles.iter_mut().zip(&mut row).zip(&mut tried) {
                cycle.copy_to(bytes);
                memory::reserve(all, bytes.len())?;
                all.extend_from_slice(bytes);
            }
            // Another back end, or a random operator, may count a few more than the trial did.
            for (capacity, size) in capacities.iter_mut().zip(trial.output_sizes(&row)?) {
                *capacity = size.saturating_mul(2).max(*capacity);
            }
        }
        self.cycles = tried.into_iter().map(Cycle::new).collect();
        Ok(capacities)
    }

    /// Copies the next rows into `op`.
    #[inline]
    pub fn fill(&mut self, op: &mut Op) -> Result<()> {
        for (index, cycle) in self.cycles.iter_mut().enumerate() {
            cycle.copy_to(op.input_bytes_mut(index)?);
        }

        Ok(())
    }
}

/// Each array's shape with a batch of 1, if the arrays agree on how many samples they hold.
fn row_shapes(inputs: &[Input], arrays: &[Array]) -> Result<Vec<Vec<usize>>> {
    let pairs = || inputs.iter().zip(arrays);
    let is_batch = |(input, array): &(&Input, &Array)| input.has_batch_axis() && array.rows() > 1;

    for (input, array) in pairs() {
        ensure!(
            array.rows() > 0,
            "input {:?} has no rows to measure",
            input.name
        );
    }

    let counts: Vec<_> = pairs()
        .filter(is_batch)
        .map(|(_, array)| array.rows())
        .collect();
    let agree = counts.iter().all(|&count| count == counts[0]);

    let row_shape = |pair: (&Input, &Array)| {
        let mut shape = pair.1.shape.clone();
        if agree && is_batch(&pair) {
            shape[0] = 1;
        }
        shape
    };

    Ok(pairs().map(row_shape).collect())
}

/// Whole rows of one input, repeated without end.
struct Cycle {
    bytes: Vec<u8>,
    position: usize,
}

impl Cycle {
    fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, position: 0 }
    }

    #[inline]
    fn copy_to(&mut self, mut target: &mut [u8]) {
        while !target.is_empty() {
            if self.position == self.bytes.len() {
                self.position = 0;
            }

            let length = target.len().min(self.bytes.len() - self.position);
            let (part, rest) = target.split_at_mut(length);

            part.copy_from_slice(&self.bytes[self.position..][..length]);
            self.position += length;
            target = rest;
        }
    }
}
