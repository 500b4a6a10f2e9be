//! Microtome's side: bursts of ops through a queue pair, by the public API alone.

use std::hint::{black_box, spin_loop};
use std::iter;
use std::path::Path;

use anyhow::Result;
use microtome::{Config, Device, DeviceOptions, Model, ModelSource, Op, OpPool, Plan, QueuePair};

/// How much is sent at a time.
#[derive(Clone, Copy)]
pub struct Load {
    pub rows_per_op: usize,
    pub ops_per_burst: usize,
}

/// A started device with one model, and one burst of ops for it.
pub struct Bursts {
    ops: Vec<Op>,
    queue: QueuePair,
    plan: Plan,
    _model: Model,
    _device: Device,
}

impl Bursts {
    pub fn open(options: &DeviceOptions, model: &Path, load: Load) -> Result<Self> {
        let device = Device::open(options)?;
        device.configure(Config::default())?;
        let queue = device.setup_queue_pair(0, load.ops_per_burst.max(64))?;
        device.start()?;

        let model = device.load(&ModelSource::from_file(model)?)?;
        model.start()?;
        let plan = model.prepare_one_row()?;
        let pool = OpPool::new(&plan, load.ops_per_burst, load.rows_per_op, || ())?;

        Ok(Self {
            ops: iter::from_fn(|| pool.take()).collect(),
            queue,
            plan,
            _model: model,
            _device: device,
        })
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Writes `rows` into the ops, sends them, and polls until all are back.
    pub fn run(&mut self, rows: &[f32]) -> Result<()> {
        self.write(rows)?;
        self.exchange()
    }

    /// Writes `rows` into the ops.
    pub fn write(&mut self, mut rows: &[f32]) -> Result<()> {
        for op in &mut self.ops {
            let input = op.input_mut(0)?;
            let (own, rest) = rows.split_at(input.len());
            input.copy_from_slice(own);
            rows = rest;
        }
        Ok(())
    }

    /// Sends the ops as they are, and polls until all are back.
    pub fn exchange(&mut self) -> Result<()> {
        // The queue is empty, and deep enough to take them all.
        let sent = self.queue.enqueue_burst(&mut self.ops)?;
        while self.ops.len() < sent {
            if self.queue.dequeue_burst(&mut self.ops, sent)? == 0 {
                spin_loop();
            }
        }

        // An answer that another core wrote has not arrived until it has been read.
        for op in &self.ops {
            op.result()?;
            black_box(op.output_bytes(0)?[0]);
        }
        Ok(())
    }

    /// Sends the ops as they are, and waits as the blocking call does until all are back.
    pub fn exchange_and_wait(&mut self) -> Result<()> {
        let sent = self.queue.enqueue_burst(&mut self.ops)?;
        while self.ops.len() < sent {
            self.queue.wait(None)?;
            self.queue.dequeue_burst(&mut self.ops, sent)?;
        }
        Ok(self.ops.iter().try_for_each(Op::result)?)
    }

    /// The ops of the last run, in order.
    pub fn ops(&self) -> &[Op] {
        &self.ops
    }
}
