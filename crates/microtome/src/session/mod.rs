//! The plain blocking call.

mod caller;
mod plans;
mod queues;

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use self::caller::Caller;
use self::plans::Plans;
use self::queues::Queues;
use crate::{
    Device, DeviceOptions, Dimension, Error, ErrorKind, Model, ModelInfo, ModelSource, Op, Plan,
    Result, RowTensor, Tensor, TensorInfo,
};

/// A large batch passes through buffers of about this size, some rows at a time.
const PART_BYTES: usize = 1 << 20;
/// Few enough that progress is reported often.
const PART_ROWS: usize = 1024;

/// One model, run by a blocking call that prepares shapes as it meets them.
pub struct Session {
    plans: Plans,
    model: Arc<Model>,
    queues: Arc<Queues>,
}

impl Session {
    /// Loads an ONNX file on the VF that `MICROTOME_VF` names, or else to run on the calling thread,
    /// which shares large ops with the other cores.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let options = DeviceOptions::from_env().for_sessions();
        let source = ModelSource::from_file(path)?;
        Self::new(Device::open(&options)?, &source)
    }

    /// Configures and starts a device that has just been opened, and loads a model on it.
    pub fn new(device: Device, source: &ModelSource) -> Result<Self> {
        Self::with_queue_pairs(device, source, 1)
    }

    /// As [`Self::new`], for up to `count` threads that run it at once. More wait their turn.
    pub fn with_queue_pairs(device: Device, source: &ModelSource, count: usize) -> Result<Self> {
        Self::on(Arc::new(Queues::new(device, count)?), source)
    }

    /// A session for another model, which shares this one's device and queue pairs.
    pub fn load(&self, source: &ModelSource) -> Result<Self> {
        Self::on(self.queues.clone(), source)
    }

    fn on(queues: Arc<Queues>, source: &ModelSource) -> Result<Self> {
        let model = queues.device.load(source)?;
        model.start()?;
        Ok(Self {
            plans: Plans::default(),
            model: Arc::new(model),
            queues,
        })
    }

    /// Its device, for its information and statistics.
    pub fn device(&self) -> &Device {
        &self.queues.device
    }

    /// Its model, for its statistics.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The model's name, inputs and outputs.
    pub fn info(&self) -> &ModelInfo {
        self.model.info()
    }

    /// Runs the model. Inputs and outputs are in the order of [`Self::info`].
    ///
    /// A model whose batch is fixed at 1 takes a larger batch too, and runs each row alone.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_with_progress(inputs, |_, _| {})
    }

    /// As [`Self::run`], and calls `progress` with the rows done so far and the rows in all.
    pub fn run_with_progress(
        &self,
        inputs: &[Tensor],
        progress: impl FnMut(usize, usize),
    ) -> Result<Vec<Tensor>> {
        self.run_parts(inputs, progress, &mut Caller::default())
    }

    /// As [`Self::run`], and fails once `keep_going` returns false.
    ///
    /// That is asked between the parts of a large batch, and every few hundredths of a second. The
    /// op that is running is then cancelled. So that the caller is free to be asked, another thread
    /// prepares shapes, and computes an inline op that is the first of its shape or is long.
    pub fn run_while(
        &self,
        inputs: &[Tensor],
        mut keep_going: impl FnMut() -> bool,
    ) -> Result<Vec<Tensor>> {
        self.run_parts(inputs, |_, _| {}, &mut Caller::asking(&mut keep_going))
    }

    fn run_parts(
        &self,
        inputs: &[Tensor],
        mut progress: impl FnMut(usize, usize),
        caller: &mut Caller<'_>,
    ) -> Result<Vec<Tensor>> {
        self.device().check()?;
        check_types(&self.info().inputs, inputs)?;
        let (plan, batch) = self.choose_plan(inputs, caller)?;
        let output = |row: &RowTensor| {
            Tensor::zeroed(
                row.element_type,
                stack(&row.shape, batch, plan.rows_stack()),
            )
        };
        let mut outputs = plan
            .outputs()
            .iter()
            .map(output)
            .collect::<Result<Vec<_>>>()?;

        let rows = batch.unwrap_or(1);
        let row_bytes = plan.0.inputs.bytes.saturating_add(plan.0.outputs.bytes);
        let part = (PART_BYTES / row_bytes.max(1)).clamp(1, PART_ROWS);
        for first in (0..rows).step_by(part) {
            if first > 0 {
                caller.check()?;
            }
            let part = first..rows.min(first + part);
            let mut run = |rows| self.run_rows(&plan, inputs, rows, &mut outputs, caller);
            if let Err(error) = run(part.clone()) {
                // An op says what was wrong with its data, and rows run alone say where.
                let is_in_the_data = batch.is_some() && error.kind() == ErrorKind::InvalidArgument;
                let located = part.filter(|_| is_in_the_data).find_map(|row| {
                    let error = run(row..row + 1).err()?;
                    Some(error.within(format_args!("row {} of {rows}", row + 1)))
                });
                return Err(located.unwrap_or(error));
            }
            progress(part.end, rows);
        }
        Ok(outputs)
    }

    fn run_rows(
        &self,
        plan: &Plan,
        inputs: &[Tensor],
        rows: Range<usize>,
        outputs: &mut [Tensor],
        caller: &mut Caller<'_>,
    ) -> Result<()> {
        let bytes = |row: &RowTensor| rows.start * row.bytes..rows.end * row.bytes;
        let write = |op: &mut Op| {
            for (index, (tensor, row)) in inputs.iter().zip(plan.inputs()).enumerate() {
                op.input_bytes_mut(index)?
                    .copy_from_slice(&tensor.as_bytes()[bytes(row)]);
            }
            Ok(())
        };
        let read = |op: &Op| {
            for (index, (tensor, row)) in outputs.iter_mut().zip(plan.outputs()).enumerate() {
                tensor.as_bytes_mut()[bytes(row)].copy_from_slice(op.output_bytes(index)?);
            }
            Ok(())
        };
        self.queues.run((plan, rows.len()), caller, write, read)
    }

    /// A plan for one sample and how many samples there are, where that gives the model's answer.
    /// Otherwise a plan for the inputs just as they are.
    fn choose_plan(
        &self,
        inputs: &[Tensor],
        caller: &mut Caller<'_>,
    ) -> Result<(Plan, Option<usize>)> {
        let batch = inputs
            .first()
            .and_then(|first| first.shape().first().copied());
        let batch = batch.filter(|&batch| {
            batch != 1
                && inputs
                    .iter()
                    .all(|input| input.shape().first() == Some(&batch))
        });
        let first_axes = || {
            self.info()
                .inputs
                .iter()
                .map(|input| input.shape.as_ref()?.first())
        };
        let fixed_at_one = first_axes().all(|axis| axis == Some(&Dimension::Fixed(1)));
        let open = first_axes().all(|axis| !matches!(axis, Some(Dimension::Fixed(_))));

        if batch.is_some() && (fixed_at_one || open) {
            let sample = |input: &Tensor| [&[1], &input.shape()[1..]].concat();
            match self.plan_for(&inputs.iter().map(sample).collect::<Vec<_>>(), caller) {
                Ok(plan) if fixed_at_one || plan.rows_stack() => return Ok((plan, batch)),
                Err(error) if fixed_at_one => return Err(error),
                // The whole batch may work where one sample does not, or else gives the apter error.
                _ => {}
            }
        }
        Ok((
            self.plan_for(
                &inputs.iter().map(Tensor::shape).collect::<Vec<_>>(),
                caller,
            )?,
            None,
        ))
    }

    fn plan_for(&self, shapes: &[impl AsRef<[usize]>], caller: &mut Caller<'_>) -> Result<Plan> {
        self.plans.get(&self.model, shapes, caller)
    }
}

/// The shape of `batch` rows of `shape`, one after another.
///
/// Rows that are proved to stack join along their first axis, whatever its length. Those of a model
/// whose batch is fixed at 1 gain an axis, unless they have one to spare.
fn stack(shape: &[usize], batch: Option<usize>, proved: bool) -> Vec<usize> {
    match (batch, shape) {
        (None, _) => shape.to_vec(),
        (Some(batch), [first, rest @ ..]) if proved || *first == 1 => {
            [&[batch.saturating_mul(*first)], rest].concat()
        }
        (Some(batch), _) => [&[batch], shape].concat(),
    }
}

/// An op is only bytes, so the device cannot check this.
fn check_types(expected: &[TensorInfo], given: &[Tensor]) -> Result<()> {
    if expected.len() != given.len() {
        let names: Vec<_> = expected.iter().map(|input| &input.name).collect();
        return Err(Error::invalid(format!(
            "{} inputs were given, and the model takes {names:?}",
            given.len()
        )));
    }
    match expected
        .iter()
        .zip(given)
        .find(|(input, tensor)| input.element_type != tensor.element_type())
    {
        Some((input, tensor)) => Err(Error::invalid(format!(
            "input {:?} holds {}, and the model takes {}",
            input.name,
            tensor.element_type(),
            input.element_type
        ))),
        None => Ok(()),
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Session").field(self.info()).finish()
    }
}
