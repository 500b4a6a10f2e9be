//! The branches and loops that data decides.

use std::sync::Arc;

use microtome_convert::ElementType;

use super::{Run, as_integer, as_tensor, required};
use crate::emit::axis_among;
use crate::error::{Result, bail, ensure};
use crate::import::{Scan, block};
use crate::ir::{Datum, Label, Tensor, TensorKind};
use crate::program::{Block, Step};

/// The most turns that all the `Loop` nodes of one run may take. One that goes on is taken never to end.
const MAX_TURNS: u64 = 1 << 20;

impl Run<'_> {
    pub(super) fn control(
        &mut self,
        step: &Step,
        inputs: Vec<Option<Datum>>,
    ) -> Result<Vec<Datum>> {
        match step.operator.name {
            "If" => {
                let [condition] = &required(inputs)?[..] else {
                    bail!(InvalidModel, "its condition is missing");
                };
                let name = match as_integer(condition, "condition")? {
                    0 => "else_branch",
                    _ => "then_branch",
                };
                self.block(block(step, name)?, Vec::new())
            }
            "Loop" => self.repeat(step, inputs),
            _ => self.scan(step, required(inputs)?),
        }
    }

    fn block(&mut self, block: &Block, arguments: Vec<Datum>) -> Result<Vec<Datum>> {
        self.check_cancelled()?;
        block.check_arguments(arguments.len())?;
        for (&slot, argument) in block.inputs.iter().zip(arguments) {
            self.slots[slot] = Some(argument);
        }
        self.steps(&block.steps)?;

        let outputs = block.outputs.iter().map(|&slot| self.read(slot)).collect();
        for &slot in block
            .outputs
            .iter()
            .filter(|slot| !block.captured.contains(slot))
        {
            self.slots[slot] = None;
        }
        outputs
    }

    fn repeat(&mut self, step: &Step, inputs: Vec<Option<Datum>>) -> Result<Vec<Datum>> {
        let (body, mut inputs) = (block(step, "body")?, inputs.into_iter());
        let mut setting = |what: &str, default: i64| {
            (inputs.next().flatten()).map_or(Ok(default), |given| as_integer(&given, what))
        };
        let (limit, mut running) = (setting("trip count", i64::MAX)?, setting("condition", 1)?);
        let mut state = State::new(body, required(inputs)?, 1)?;

        let always = Tensor::constant(
            as_tensor(self.scalar(ElementType::Bool, 1)?)?
                .elements
                .clone(),
        );
        let always = Datum::from(always);
        let mut turn = 0;
        while turn < limit && running != 0 {
            self.turns += 1;
            ensure!(
                self.turns <= MAX_TURNS,
                Unsupported,
                "the model's loops have not ended after {MAX_TURNS} turns, which is the most"
            );
            let mut arguments = vec![self.scalar(ElementType::I64, turn)?, always.clone()];
            arguments.append(&mut state.carried);
            let mut results = self.block(body, arguments)?;
            running = as_integer(&results.remove(0), "condition")?;
            state.advance(results)?;
            turn += 1;
        }

        let mut outputs = state.carried;
        for list in state.lists {
            let declared = body.declared[1 + outputs.len()].as_ref();
            outputs.push(self.collected(step, &list, 0, declared)?.into());
        }
        Ok(outputs)
    }

    fn scan(&mut self, step: &Step, mut inputs: Vec<Datum>) -> Result<Vec<Datum>> {
        let scan = Scan::of(step)?;
        let mut sources = Vec::new();
        for (source, &(axis, backwards)) in inputs
            .split_off(scan.carried)
            .into_iter()
            .zip(&scan.scanned)
        {
            let source = as_tensor(source)?;
            let axis = axis_among(axis, source.shape().len())?;
            sources.push((source.shape()[axis], source, axis, backwards));
        }
        let turns = sources[0].0;
        ensure!(
            sources.iter().all(|source| source.0 == turns),
            InvalidShape,
            "the inputs that it scans differ in length"
        );

        let mut state = State::new(scan.body, inputs, 0)?;
        for turn in 0..turns {
            let mut arguments = std::mem::take(&mut state.carried);
            for (_, source, axis, backwards) in &sources {
                let position = if *backwards { turns - 1 - turn } else { turn };
                arguments.push(self.entry(source, *axis, position)?.into());
            }
            state.advance(self.block(scan.body, arguments)?)?;
        }

        let mut outputs = state.carried;
        for (mut list, &(axis, backwards)) in state.lists.into_iter().zip(&scan.collected) {
            if backwards {
                list.reverse();
            }
            let declared = scan.body.declared[outputs.len()].as_ref();
            outputs.push(self.collected(step, &list, axis, declared)?.into());
        }
        Ok(outputs)
    }
}

/// What a loop keeps from turn to turn.
struct State<'a> {
    body: &'a Block,
    carried: Vec<Datum>,
    /// For each carried tensor, the lengths that no turn has changed.
    steady: Vec<Vec<Option<usize>>>,
    lists: Vec<Vec<Arc<Tensor>>>,
}

impl<'a> State<'a> {
    /// The body gives `leading` outputs ahead of those that are carried.
    fn new(body: &'a Block, initial: Vec<Datum>, leading: usize) -> Result<Self> {
        let mut state = Self {
            body,
            lists: vec![Vec::new(); body.collected(leading + initial.len())?],
            steady: vec![Vec::new(); initial.len()],
            carried: Vec::new(),
        };
        state.carry(initial);
        Ok(state)
    }

    fn advance(&mut self, mut results: Vec<Datum>) -> Result<()> {
        let entries = results.split_off(self.steady.len());
        for (list, entry) in self.lists.iter_mut().zip(entries) {
            list.push(as_tensor(entry)?);
        }
        self.carry(results);
        Ok(())
    }

    /// Marks what changes from turn to turn, so that one import of the body serves them all.
    fn carry(&mut self, mut values: Vec<Datum>) {
        for (index, (value, steady)) in values.iter_mut().zip(&mut self.steady).enumerate() {
            let Datum::Tensor(tensor) = value else {
                continue;
            };
            let tensor = Arc::make_mut(tensor);
            tensor.kind = TensorKind::Data;
            if steady.len() != tensor.labels.len() {
                *steady = tensor.shape().iter().copied().map(Some).collect();
            }
            for (axis, steady) in steady.iter_mut().enumerate() {
                *steady = steady.filter(|&length| length == tensor.shape()[axis]);
                if steady.is_none() {
                    tensor.labels[axis] = Some(Label::of((self.body.inputs.first(), index, axis)));
                }
            }
        }
        self.carried = values;
    }
}
