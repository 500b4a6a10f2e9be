//! The plain blocking call.

mod caller;
mod dispatcher;
mod planner;
mod queues;
mod shared;
mod strings;
mod values;

use std::fmt;
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::Arc;

use self::caller::Caller;
pub use self::dispatcher::{Answer, AsyncSession, Call, Dispatcher};
use self::planner::Planner;
use self::queues::Queues;
pub use self::shared::SharedDevice;
use crate::text::TextStage;
use crate::{
    Device, DeviceOptions, Error, ErrorKind, Model, ModelInfo, ModelSource, Op, OpError, Plan,
    Result, RowTensor, Tensor, TensorInfo, Vocabulary,
};

/// A large batch passes through buffers of about this size, some rows at a time.
const PART_BYTES: usize = 1 << 20;
/// Few enough that progress is reported often.
const PART_ROWS: usize = 1024;

/// One model, run by a blocking call that prepares shapes as it meets them.
pub struct Session {
    planner: Planner,
    model: Arc<Model>,
    queues: Arc<Queues>,
    vocabulary: Vocabulary,
    /// The nodes that run in the client, and what the model is with them.
    text: Option<(Arc<TextStage>, ModelInfo)>,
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
        SharedDevice::new(device, count)?.load(source)
    }

    /// A session for another model, which shares this one's device and queue pairs.
    pub fn load(&self, source: &ModelSource) -> Result<Self> {
        Self::on(self.queues.clone(), source)
    }

    fn on(queues: Arc<Queues>, source: &ModelSource) -> Result<Self> {
        let model = queues.device.load(source)?;
        model.start()?;
        let model = Arc::new(model);
        let (_, stage) = source.parts()?;
        Ok(Self {
            vocabulary: source.vocabulary()?,
            text: stage.map(|stage| (stage.clone(), stage.describe(model.info()))),
            planner: Planner::new(model.clone()),
            model,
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
        self.text
            .as_ref()
            .map_or(self.model.info(), |(_, whole)| whole)
    }

    /// Which inputs and outputs hold strings. See [`Tensor::from_strings`] and [`Tensor::strings`].
    pub fn vocabulary(&self) -> &Vocabulary {
        &self.vocabulary
    }

    /// Runs the model. Inputs and outputs are in the order of [`Self::info`].
    ///
    /// A model whose batch is fixed at 1 takes a larger batch too, and runs each row alone.
    /// That is refused where the axis is shown to be no batch, as in a time-major LSTM.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_with_progress(inputs, |_, _| {})
    }

    /// As [`Self::run`], and calls `progress` with the rows done so far and the rows in all.
    pub fn run_with_progress(
        &self,
        inputs: &[Tensor],
        progress: impl FnMut(usize, usize),
    ) -> Result<Vec<Tensor>> {
        self.run_parts(inputs, &[], progress, &mut Caller::default())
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
        self.run_parts(inputs, &[], |_, _| {}, &mut Caller::asking(&mut keep_going))
    }

    /// As [`Self::run_while`], and gives only the outputs at these positions, in this order.
    ///
    /// What only the others need is not computed, unless data decides a length or a branch.
    pub fn run_for(
        &self,
        outputs: &[usize],
        inputs: &[Tensor],
        mut keep_going: impl FnMut() -> bool,
    ) -> Result<Vec<Tensor>> {
        let caller = &mut Caller::asking(&mut keep_going);
        let all = self.run_parts(inputs, &self.skipped(outputs)?, |_, _| {}, caller)?;
        Ok(select(all, outputs))
    }

    /// The positions of the outputs other than these.
    fn skipped(&self, outputs: &[usize]) -> Result<Vec<u32>> {
        let count = self.info().outputs.len();
        outputs.iter().try_for_each(|&it| self.check_output(it))?;
        let is_skipped = |position: &u32| !outputs.contains(&(*position as usize));
        Ok((0..).take(count).filter(is_skipped).collect())
    }

    fn check_output(&self, position: usize) -> Result<()> {
        match self.info().outputs.len() {
            count if position < count => Ok(()),
            count => Err(Error::invalid(format!(
                "there is no output {position}: the model has {count}"
            ))),
        }
    }

    fn run_parts(
        &self,
        inputs: &[Tensor],
        skipped: &[u32],
        progress: impl FnMut(usize, usize),
        caller: &mut Caller<'_>,
    ) -> Result<Vec<Tensor>> {
        if self.has_strings() {
            return self.run_with_strings(inputs, |inputs| {
                self.run_on_device(inputs, skipped, progress, caller)
            });
        }
        self.run_on_device(inputs, skipped, progress, caller)
    }

    fn run_on_device(
        &self,
        inputs: &[Tensor],
        skipped: &[u32],
        mut progress: impl FnMut(usize, usize),
        caller: &mut Caller<'_>,
    ) -> Result<Vec<Tensor>> {
        self.device().check()?;
        check_types(&self.model.info().inputs, inputs, &self.vocabulary)?;
        let (plan, batch) = self.planner.choose(inputs, skipped, caller)?;
        if plan.has_lengths() {
            let count = batch.unwrap_or(1);
            let mut rows = Vec::new();
            for row in 0..count {
                rows.push(self.run_staged(plan.clone(), inputs, row, caller)?);
                progress(row + 1, count);
            }
            let ports = self.info().outputs.iter().enumerate();
            return match batch {
                Some(_) => ports
                    .map(|(index, port)| join(&rows, index, port))
                    .collect(),
                None => Ok(rows.swap_remove(0)),
            };
        }
        let mut outputs = new_outputs(&plan, batch, &self.queues)?;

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
        let write = |op: &mut Op| write_rows(op, plan, inputs, rows.clone());
        let read = |op: &Op| {
            for (index, (tensor, row)) in outputs.iter_mut().zip(plan.outputs()).enumerate() {
                tensor.as_bytes_mut()[bytes(row)].copy_from_slice(op.output_bytes(index)?);
            }
            Ok(())
        };
        self.queues.run((plan, rows.len()), caller, write, read)
    }

    /// Runs one row of a model whose data decides its shapes, with more room until its outputs fit.
    fn run_staged(
        &self,
        mut plan: Plan,
        inputs: &[Tensor],
        row: usize,
        caller: &mut Caller<'_>,
    ) -> Result<Vec<Tensor>> {
        let ports = &self.info().outputs;
        loop {
            let write = |op: &mut Op| write_rows(op, &plan, inputs, row..row + 1);
            let read = |op: &Op| {
                if let Err(error) = op.result()
                    && !matches!(error, OpError::OverCapacity { .. })
                {
                    return Ok(Err(error));
                }
                let shapes = (0..ports.len()).map(|index| op.output_shape(index, 0));
                let shapes = shapes.collect::<Result<Vec<_>>>()?;
                if op.result().is_err() {
                    return Ok(Ok(ControlFlow::Continue(shapes)));
                }
                let tensor = |(index, shape): (usize, _)| {
                    let element_type = plan.outputs()[index].element_type;
                    let mut tensor = Tensor::recycled(element_type, shape, &self.queues.spares)?;
                    let bytes = tensor.as_bytes_mut();
                    bytes.copy_from_slice(&op.output_bytes(index)?[..bytes.len()]);
                    Ok(tensor)
                };
                let tensors = (0..ports.len()).zip(shapes).map(tensor);
                Ok(Ok(ControlFlow::Break(tensors.collect::<Result<_>>()?)))
            };
            match self.queues.run((&plan, 1), caller, write, read)? {
                Ok(ControlFlow::Break(outputs)) => return Ok(outputs),
                Ok(ControlFlow::Continue(shapes)) => {
                    plan = self.planner.make_room(&plan, &shapes, caller)?
                }
                Err(error) => {
                    let model = self.model.clone();
                    return caller.wait_for(move || Err(model.explain(error)));
                }
            }
        }
    }
}

/// The outputs at these positions, in this order.
fn select(all: Vec<Tensor>, outputs: &[usize]) -> Vec<Tensor> {
    let mut all: Vec<_> = all.into_iter().map(Some).collect();
    let take = |(index, position): (usize, &usize)| match outputs[index + 1..].contains(position) {
        true => all[*position].clone(),
        false => all[*position].take(),
    };
    outputs.iter().enumerate().filter_map(take).collect()
}

/// Room for the outputs of `batch` rows of a plan, or of its one row.
fn new_outputs(plan: &Plan, batch: Option<usize>, queues: &Queues) -> Result<Vec<Tensor>> {
    let output = |row: &RowTensor| {
        let shape = stack(&row.shape, batch, plan.rows_stack());
        Tensor::recycled(row.element_type, shape, &queues.spares)
    };
    plan.outputs().iter().map(output).collect()
}

fn write_rows(op: &mut Op, plan: &Plan, inputs: &[Tensor], rows: Range<usize>) -> Result<()> {
    for (index, (tensor, row)) in inputs.iter().zip(plan.inputs()).enumerate() {
        let bytes = &tensor.as_bytes()[rows.start * row.bytes..rows.end * row.bytes];
        op.input_bytes_mut(index)?.copy_from_slice(bytes);
    }
    Ok(())
}

/// One output of each of `rows`, which have run apart, as one tensor.
fn join(rows: &[Vec<Tensor>], index: usize, port: &TensorInfo) -> Result<Tensor> {
    let first = rows[0][index].shape();
    let mut shapes = rows.iter().map(|row| row[index].shape());
    if let Some(other) = shapes.find(|&shape| shape != first) {
        let message = format!(
            "output {:?} has shape {first:?} for one row and {other:?} for another: run the rows one at a time",
            port.name
        );
        return Err(Error::new(ErrorKind::InvalidShape, message));
    }
    let bytes: Vec<_> = rows.iter().map(|row| row[index].as_bytes()).collect();
    Tensor::from_bytes(
        port.element_type,
        &stack(first, Some(rows.len()), false),
        &bytes.concat(),
    )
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
fn check_types(expected: &[TensorInfo], given: &[Tensor], vocabulary: &Vocabulary) -> Result<()> {
    check_count(expected, given.len())?;
    let mut pairs = expected.iter().zip(given);
    pairs.try_for_each(|(input, tensor)| check_type(input, tensor, vocabulary))
}

fn check_count(expected: &[TensorInfo], given: usize) -> Result<()> {
    if expected.len() != given {
        let names: Vec<_> = expected.iter().map(|input| &input.name).collect();
        return Err(Error::invalid(format!(
            "{given} inputs were given, and the model takes {names:?}"
        )));
    }
    Ok(())
}

fn check_type(input: &TensorInfo, tensor: &Tensor, vocabulary: &Vocabulary) -> Result<()> {
    match tensor.has_only_strings() {
        true if !vocabulary.covers(&input.name) => Err(wrong_type(input, &"strings")),
        false if input.element_type != tensor.element_type() => {
            Err(wrong_type(input, &tensor.element_type()))
        }
        _ => Ok(()),
    }
}

fn wrong_type(input: &TensorInfo, held: &dyn fmt::Display) -> Error {
    let (name, taken) = (&input.name, input.element_type);
    Error::invalid(format!(
        "input {name:?} holds {held}, and the model takes {taken}"
    ))
}

impl fmt::Debug for Session {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Session").field(self.info()).finish()
    }
}
