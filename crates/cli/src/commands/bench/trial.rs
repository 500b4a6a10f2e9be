//! Where rows are tried, to learn which of them the model accepts and how large its outputs are.

use anyhow::{Result, anyhow};
use microtome::{
    Config, Device, DeviceOptions, Model, ModelSource, Op, OpError, OpPool, Plan, QueuePair,
};

use crate::commands::prepare_for_trial;

/// The same model on a device in this process. A row that it refuses is a failed op in no VF's
/// counts, where it would set off the operator's alerts.
pub struct LocalCopy {
    queue: QueuePair,
    plan: Plan,
    model: Model,
    _device: Device,
}

impl LocalCopy {
    /// Loads `source` with the shapes of `original`.
    pub fn load(source: &ModelSource, original: &Plan) -> Result<Self> {
        let device = Device::open(&DeviceOptions::embedded())?;
        device.configure(Config::default())?;
        let queue = device.setup_queue_pair(0, 1)?;
        device.start()?;
        let model = device.load(source)?;
        model.start()?;

        let shapes = Vec::from_iter(original.inputs().iter().map(|input| &input.shape));
        Ok(Self {
            queue,
            plan: prepare_for_trial(&model, &shapes)?,
            model,
            _device: device,
        })
    }

    pub fn trial(&mut self) -> Result<Trial<'_>> {
        Trial::new(&mut self.queue, &self.model, &self.plan)
    }
}

/// Runs one row at a time.
pub struct Trial<'a> {
    queue: &'a mut QueuePair,
    model: &'a Model,
    /// Holds one op, except while that is in the queue.
    ops: Vec<Op>,
}

impl<'a> Trial<'a> {
    pub fn new(queue: &'a mut QueuePair, model: &'a Model, plan: &Plan) -> Result<Self> {
        let ops = Vec::from_iter(OpPool::new(plan, 1, 1, || ())?.take());
        Ok(Self { queue, model, ops })
    }

    /// The inner error is the model's refusal of the row's values. The outer is any other failure.
    pub fn run(&mut self, row: &[Vec<u8>]) -> Result<Result<(), OpError>> {
        for (index, bytes) in row.iter().enumerate() {
            self.ops[0].input_bytes_mut(index)?.copy_from_slice(bytes);
        }

        self.queue.enqueue_burst(&mut self.ops)?;
        while self.queue.dequeue_burst(&mut self.ops, 1)? == 0 {
            self.queue.wait(None)?;
        }

        match self.ops[0].result() {
            Ok(()) | Err(OpError::OverCapacity { .. }) => Ok(Ok(())),
            refusal @ Err(
                OpError::IndexOutOfRange { .. }
                | OpError::InvalidValue { .. }
                | OpError::StageFailed { .. },
            ) => Ok(refusal),
            Err(error) => Err(anyhow!(error).context("an op failed")),
        }
    }

    /// The elements of each of the model's outputs for a row, which it must accept.
    pub fn output_sizes(&mut self, row: &[Vec<u8>]) -> Result<Vec<usize>> {
        if let Err(error) = self.run(row)? {
            return Err(anyhow!(self.model.explain(error)).context("an op failed"));
        }
        let size = |index| Ok(self.ops[0].output_shape(index, 0)?.iter().product());
        (0..self.model.info().outputs.len()).map(size).collect()
    }
}
