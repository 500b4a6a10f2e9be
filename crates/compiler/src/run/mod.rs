//! Runs a model in which data decides a length, a branch or the turns of a loop.
//!
//! Such a model is a series of *stages*. Each is a graph like any other, which a [`Device`] runs. Between
//! them the host reads the counts and conditions, follows the control flow, and computes the few
//! operators that no graph can hold. Stages and their plans are made when first met, and kept.

mod control;
mod join;
mod sequence;

use std::any::Any;
use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use microtome_convert::ElementType;
use microtome_os::Spares;
use microtome_os::thread::lock;

use crate::buffer::Block;
use crate::error::{Error, ErrorKind, Result, bail, ensure, quoted};
use crate::import::{Product, Source, Stage, Variants, input_label};
use crate::ir::{Constant, Datum, Tensor, TensorKind, TensorType};
use crate::operators::{HostCall, Operator};
use crate::program::{Boundary, Slot, Step};
use crate::{Budget, Buffer, Dimension, Instance, Port};

/// The most plans that one stage keeps. A loop may meet another length at each turn.
const MAX_PLANS: usize = 64;

/// Between runs, the memory of their tensors may keep one part in this many of the quota.
const SPARES_SHARE: usize = 8;

/// A back end's plan for one stage.
pub type StagePlan = Arc<dyn Any + Send + Sync>;

/// What runs the stages of a model.
pub trait Device {
    /// Makes a plan of a stage.
    fn prepare(&mut self, stage: &Instance) -> Result<StagePlan>;

    /// Runs a plan on one row. Inputs and outputs have their exact sizes.
    fn run(&mut self, plan: &StagePlan, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()>;

    /// Whether the run is to end as if it had been cancelled. It is asked between its steps.
    fn is_interrupted(&self) -> bool {
        false
    }
}

/// What the runs of one model keep for each other.
pub struct Stages {
    /// Those that they have met, by the position of their first steps.
    met: Mutex<BTreeMap<usize, Arc<Variants<Prepared>>>>,
    /// The memory of the tensors that have passed between stages.
    spares: Arc<Spares<Block>>,
}

struct Prepared {
    stage: Stage,
    /// The outputs of the model that it does no work for.
    skipped: Vec<usize>,
    /// Each with the values of the stage's expressions that it is for.
    plans: Variants<(Vec<Option<i64>>, StagePlan), MAX_PLANS>,
}

impl Stages {
    /// For a model that is charged to `budget`.
    pub fn new(budget: &Budget) -> Self {
        Self {
            met: Mutex::default(),
            spares: Spares::new(budget.limit() / SPARES_SHARE),
        }
    }

    fn at(&self, position: usize) -> Arc<Variants<Prepared>> {
        lock(&self.met).entry(position).or_default().clone()
    }

    /// Frees all but the latest plan of each step, which holds the packed weights.
    fn trim(&self) {
        self.spares.clear();
        for variants in lock(&self.met).values() {
            variants.trim(1);
            variants.all().iter().for_each(|it| it.plans.trim(1));
        }
    }
}

/// One run of a model.
pub(crate) struct Run<'a> {
    source: Source<'a>,
    stages: &'a Stages,
    device: &'a mut dyn Device,
    cancelled: &'a AtomicBool,
    /// The outputs that are left empty, and the positions of the steps that only they need.
    skipped: &'a [usize],
    unneeded: HashSet<usize>,
    /// Weights are not among these, and a slot is cleared after its last read.
    slots: Vec<Option<Datum>>,
    /// How many turns its `Loop` nodes have taken.
    turns: u64,
}

impl<'a> Run<'a> {
    pub fn new(
        source: Source<'a>,
        (stages, skipped): (&'a Stages, &'a [usize]),
        device: &'a mut dyn Device,
        cancelled: &'a AtomicBool,
    ) -> Self {
        Self {
            slots: vec![None; source.program.slots],
            unneeded: source.program.steps_only_for(skipped),
            skipped,
            source,
            stages,
            device,
            cancelled,
            turns: 0,
        }
    }

    pub fn model(
        mut self,
        [ports, outputs]: [&[Port]; 2],
        inputs: Vec<(Vec<usize>, Buffer)>,
    ) -> Result<Vec<Constant>> {
        let program = self.source.program;
        for ((input, port), (shape, bytes)) in program.inputs.iter().zip(ports).zip(inputs) {
            let mut tensor = Tensor::data(TensorType::new(port.element_type, shape), bytes);
            for (axis, label) in tensor.labels.iter_mut().enumerate() {
                let declared = port.shape.as_ref().map(|shape| &shape[axis]);
                *label = (!matches!(declared, Some(Dimension::Fixed(_))))
                    .then(|| input_label(port, axis));
            }
            self.slots[input.slot] = Some(tensor.into());
        }
        self.steps(&program.steps)?;

        let output = |output: &Boundary| match self.read(output.slot)? {
            Datum::Tensor(tensor) => Ok(tensor.elements.clone()),
            Datum::Sequence(_) => bail!(
                Unsupported,
                "output {} is a sequence, and only tensors can leave a model",
                quoted(&output.name)
            ),
        };
        let output = |(index, (boundary, port)): (usize, (_, &Port))| {
            if !self.skipped.contains(&index) {
                return output(boundary);
            }
            let empty = TensorType::new(port.element_type, [0]);
            Ok(Tensor::filled(empty, self.source.budget, |_| {})?.elements)
        };
        (program.outputs.iter().zip(outputs).enumerate())
            .map(output)
            .collect()
    }

    fn read(&self, slot: Slot) -> Result<Datum> {
        match (self.source.weights.get(slot), &self.slots[slot]) {
            (Some(weight), _) => Ok(Tensor::constant(weight.clone()).into()),
            (_, Some(datum)) => Ok(datum.clone()),
            _ => bail!(InvalidModel, "an output is never computed"),
        }
    }

    fn check_cancelled(&self) -> Result<()> {
        let is_cancelled = self.cancelled.load(Ordering::Relaxed) || self.device.is_interrupted();
        ensure!(!is_cancelled, Cancelled, "the run was cancelled");
        Ok(())
    }

    fn steps(&mut self, mut steps: &[Step]) -> Result<()> {
        while let Some(first) = steps.first() {
            self.check_cancelled()?;
            let mut count = match self.unneeded.contains(&first.position) {
                true => Ok(1),
                false => self.stage(steps),
            };
            if count
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
            {
                self.stages.trim();
                count = self.stage(steps);
            }
            let count = count?;
            if count == 0 {
                // The host's steps cannot be tried again, so idle memory must not starve them.
                if self.source.budget.used() > self.source.budget.limit() / 2 {
                    self.stages.spares.clear();
                }
                self.on_host(first).map_err(|error| error.within(first))?;
            }
            let (done, rest) = steps.split_at(count.max(1));
            steps = rest;
            self.forget(done);
        }
        Ok(())
    }

    /// Clears the slots that only `steps` still had to read.
    fn forget(&mut self, steps: &[Step]) {
        for step in steps {
            for slot in step.reads() {
                if self.source.program.last_reads[slot] == step.position {
                    self.slots[slot] = None;
                }
            }
        }
    }

    /// Runs the stage that starts `steps`, and says how many of them it did.
    fn stage(&mut self, steps: &[Step]) -> Result<usize> {
        let slots = &self.slots;
        let tensor = |slot: Slot| match &slots[slot] {
            Some(Datum::Tensor(tensor)) => Some(&tensor.elements),
            _ => None,
        };
        // The host can always do a step that it has done before.
        let admit = |prepared: &Prepared| match prepared.stage.steps {
            0 => Some(Vec::new()),
            _ if prepared.skipped != self.skipped => None,
            _ => prepared.stage.guard.admit(tensor),
        };
        let variants = self.stages.at(steps[0].position);
        let (prepared, symbols) = match variants.find(admit) {
            Some(found) => found,
            None => {
                let prepared = Prepared {
                    stage: Stage::import(self.source, (steps, &self.unneeded), slots)?,
                    skipped: self.skipped.to_vec(),
                    plans: Variants::default(),
                };
                let Some(symbols) = admit(&prepared) else {
                    bail!(InvalidShape, "{}: its lengths are too large", steps[0]);
                };
                (variants.add(prepared), symbols)
            }
        };

        let stage = &prepared.stage;
        let mut outputs = self.compute(&prepared, &symbols)?;
        let produce =
            |(_, product): &(Slot, Product)| self.produce(product, &mut outputs, &symbols);
        let products = stage
            .products
            .iter()
            .map(produce)
            .collect::<Result<Vec<_>>>()?;
        for ((slot, _), datum) in stage.products.iter().zip(products) {
            self.slots[*slot] = Some(datum);
        }
        Ok(stage.steps)
    }

    /// The outputs of a stage's graph.
    fn compute(
        &mut self,
        prepared: &Prepared,
        symbols: &[Option<i64>],
    ) -> Result<Vec<Option<Tensor>>> {
        let (stage, Source { budget, .. }) = (&prepared.stage, self.source);
        let graph = &stage.open.graph;
        if let Some(outputs) = self.pass_on(stage, symbols)? {
            return Ok(outputs);
        }
        let lengths: Vec<_> = stage
            .expressions
            .iter()
            .map(|it| it.evaluate(symbols))
            .collect();
        let plan = match prepared
            .plans
            .find(|(own, _)| (*own == lengths).then_some(()))
        {
            Some((plan, ())) => plan,
            None => {
                let instance = Instance::new(self.source, &stage.open, symbols.to_vec());
                prepared
                    .plans
                    .add((lengths, self.device.prepare(&instance)?))
            }
        };

        let mut outputs = Vec::with_capacity(graph.outputs().len());
        for &output in graph.outputs() {
            let tensor_type = graph.tensor_type(output).evaluate(symbols)?;
            let buffer = Buffer::recycled(tensor_type.bytes(), &self.stages.spares, budget)?;
            outputs.push((tensor_type, buffer));
        }
        let inputs = stage.feeds.iter().map(|feed| self.feed(feed, symbols));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let inputs = inputs.iter().map(|tensor| tensor.elements.bytes());
        let mut places: Vec<_> = outputs.iter_mut().map(|(_, it)| it.bytes_mut()).collect();
        self.device
            .run(&plan.1, &Vec::from_iter(inputs), &mut places)?;

        let tensor = |(tensor_type, bytes)| Some(Tensor::data(tensor_type, bytes));
        Ok(outputs.into_iter().map(tensor).collect())
    }

    /// The outputs of a stage that only reshapes what it is fed, and so needs no device.
    fn pass_on(
        &self,
        stage: &Stage,
        symbols: &[Option<i64>],
    ) -> Result<Option<Vec<Option<Tensor>>>> {
        let graph = &stage.open.graph;
        let input_of =
            |&output| (graph.inputs().iter()).position(|&it| it == graph.storage(output));
        if !graph.outputs().iter().all(|it| input_of(it).is_some()) {
            return Ok(None);
        }

        let outputs = graph.outputs().iter().map(|output| {
            let feed = &stage.feeds[input_of(output).expect("each output is an input")];
            let mut tensor = Arc::unwrap_or_clone(self.feed(feed, symbols)?);
            tensor.elements.tensor_type = graph.tensor_type(*output).evaluate(symbols)?;
            tensor.kind = TensorKind::Data;
            Ok(Some(tensor))
        });
        outputs.collect::<Result<_>>().map(Some)
    }

    fn produce(
        &self,
        product: &Product,
        outputs: &mut [Option<Tensor>],
        symbols: &[Option<i64>],
    ) -> Result<Datum> {
        Ok(match product {
            Product::Output(index, labels) => {
                let tensor = outputs[*index].take().expect("each output is one product");
                let labels = labels.clone();
                Tensor { labels, ..tensor }.into()
            }
            Product::Constant(tensor) => Datum::Tensor(tensor.clone()),
            Product::Lengths(tensor_type, lengths, labels) => {
                let numbers = lengths.iter().map(|length| length.evaluate(symbols));
                let Some(numbers) = numbers.collect::<Option<Vec<_>>>() else {
                    bail!(InvalidShape, "the model's lengths are too large");
                };
                let tensor = self.integers(tensor_type.clone(), &numbers)?;
                let kind = TensorKind::Lengths(labels.clone());
                Tensor { kind, ..tensor }.into()
            }
            Product::Operand(slot) => self.read(*slot)?,
            Product::Sequence(entries) => {
                let entries = entries
                    .iter()
                    .map(|entry| as_tensor(self.produce(entry, outputs, symbols)?));
                Datum::Sequence(Arc::new(entries.collect::<Result<_>>()?))
            }
        })
    }

    /// A tensor of any integer type, or of `Bool`.
    fn integers(&self, tensor_type: TensorType, numbers: &[i64]) -> Result<Tensor> {
        let size = tensor_type.element_type.size();
        Tensor::filled(tensor_type, self.source.budget, |bytes| {
            for (bytes, number) in bytes.chunks_exact_mut(size).zip(numbers) {
                bytes.copy_from_slice(&number.to_le_bytes()[..size]);
            }
        })
    }

    fn scalar(&self, element_type: ElementType, number: i64) -> Result<Datum> {
        Ok(self
            .integers(TensorType::new(element_type, []), &[number])?
            .into())
    }

    /// Does a step that no graph can hold.
    fn on_host(&mut self, step: &Step) -> Result<()> {
        let read = |slot: &Option<Slot>| slot.map(|slot| self.read(slot)).transpose();
        let inputs = step.inputs.iter().map(read).collect::<Result<Vec<_>>>()?;
        let outputs = if !step.blocks.is_empty() {
            self.control(step, inputs)?
        } else if let Some(host) = Operator::of(step).host {
            let tensors = inputs
                .into_iter()
                .map(|input| input.map(as_tensor).transpose());
            let tensors = tensors.collect::<Result<Vec<_>>>()?;
            let outputs = (host.compute)(&HostCall {
                step,
                inputs: &Vec::from_iter(tensors.iter().map(Option::as_deref)),
                budget: self.source.budget,
                cancelled: self.cancelled,
                generators: self.source.generators,
            })?;
            outputs.into_iter().map(Datum::from).collect()
        } else {
            // A list that nothing else holds can grow in place.
            self.forget(std::slice::from_ref(step));
            vec![self.sequence(step, inputs)?]
        };

        step.check_outputs(outputs.len())?;
        for (slot, output) in step.outputs.iter().zip(outputs) {
            if let Some(slot) = *slot {
                self.slots[slot] = Some(output);
            }
        }
        Ok(())
    }
}

fn as_tensor(datum: Datum) -> Result<Arc<Tensor>> {
    match datum {
        Datum::Tensor(tensor) => Ok(tensor),
        Datum::Sequence(_) => Err(Error::unsupported(
            "it has a sequence where only a tensor is supported",
        )),
    }
}

/// The one integer or truth value that `datum` holds.
fn as_integer(datum: &Datum, what: &str) -> Result<i64> {
    let tensor = as_tensor(datum.clone())?;
    let is_single = tensor.tensor_type().elements() == 1;
    match is_single.then(|| tensor.elements.integers()).flatten() {
        Some(numbers) => Ok(numbers[0]),
        None => bail!(
            InvalidModel,
            "its {what} must be one integer, not {}",
            tensor.tensor_type()
        ),
    }
}

/// The inputs of a step, of which none may be omitted.
fn required(inputs: impl IntoIterator<Item = Option<Datum>>) -> Result<Vec<Datum>> {
    match inputs.into_iter().collect() {
        Some(inputs) => Ok(inputs),
        None => bail!(InvalidModel, "one of its inputs is missing"),
    }
}
