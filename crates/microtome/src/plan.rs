//! A model prepared for one shape.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use microtome_abi::admin::{Command, ReleasePlan};

use crate::driver::Process;
use crate::driver::releases::release;
use crate::model::Loaded;
use crate::{ElementType, Location, Result};

/// A [`Model`](crate::Model) prepared for the shapes of one row, which is one whole run of the model.
///
/// An op of several rows gives what each would give alone. Clones share the plan, and the device
/// drops it with the last of them.
#[derive(Clone)]
pub struct Plan(pub(crate) Arc<PlanInner>);

pub(crate) struct PlanInner {
    pub model: Arc<Loaded>,
    /// The driver's, kept here because every view of an op checks it.
    pub process: Process,
    pub id: u32,
    pub inputs: Side,
    pub outputs: Side,
    pub rows_stack: bool,
    pub has_lengths: bool,
    pub ports: PortUse,
    /// Clock ticks that a row took when a session last ran it inline, or `u64::MAX` before that.
    /// Where data decides the time, it says only whether some row has been long.
    pub row_ticks: AtomicU64,
}

/// The inputs and outputs that do not simply lie in an op's buffers, by position.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PortUse {
    /// Those that the plan need not compute.
    pub skipped_outputs: Vec<u32>,
    pub resident_inputs: Vec<u32>,
    pub resident_outputs: Vec<u32>,
    /// None, or the value of each input that may choose a branch.
    pub switches: Vec<bool>,
}

/// A plan's inputs, or its outputs.
pub(crate) struct Side {
    /// `input` or `output`.
    pub role: &'static str,
    pub tensors: Vec<RowTensor>,
    /// Bytes in one row of them all.
    pub bytes: usize,
}

/// One input or output in one row of a [`Plan`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowTensor {
    /// Its name in the model's file.
    pub name: String,
    /// The type of its elements.
    pub element_type: ElementType,
    /// Its shape in one row.
    pub shape: Vec<usize>,
    /// What it takes of an op's buffers in one row: its size, unless it lies on the device.
    pub bytes: usize,
    /// Whether it lies in an op's buffers, or is a [`DeviceTensor`](crate::DeviceTensor).
    pub location: Location,
    /// Bytes in one row of the tensors before it.
    pub(crate) offset: usize,
}

impl Side {
    pub(crate) fn new<'a>(
        role: &'static str,
        ports: impl Iterator<Item = (&'a str, ElementType)>,
        shapes: impl Iterator<Item = Vec<usize>>,
    ) -> Self {
        let mut total = 0_usize;
        let place = |((name, element_type), shape): ((&str, ElementType), Vec<usize>)| {
            let bytes = shape
                .iter()
                .copied()
                .fold(element_type.size(), usize::saturating_mul);
            let offset = total;
            total = total.saturating_add(bytes);
            RowTensor {
                name: name.to_owned(),
                element_type,
                shape,
                bytes,
                location: Location::Host,
                offset,
            }
        };
        let tensors = ports.zip(shapes).map(place).collect();
        Self {
            role,
            tensors,
            bytes: total,
        }
    }

    /// Moves the tensors at `positions` to the device. Each then takes `bytes` of an op's buffers.
    pub(crate) fn with_resident(mut self, positions: &[u32], bytes: usize) -> Self {
        for &position in positions {
            let tensor = &mut self.tensors[position as usize];
            (tensor.location, tensor.bytes) = (Location::Device, bytes);
        }
        self.bytes = 0;
        for tensor in &mut self.tensors {
            tensor.offset = self.bytes;
            self.bytes = self.bytes.saturating_add(tensor.bytes);
        }
        self
    }
}

impl Plan {
    /// The most ticks that a row should take, going by another plan of the model. Time grows at most with
    /// the square of the size.
    pub(crate) fn ticks_going_by(&self, other: &Self) -> u64 {
        let [own, known] = [self, other].map(|it| (it.0.inputs.bytes + it.0.outputs.bytes) as f64);
        let ticks = other.0.row_ticks.load(Ordering::Relaxed) as f64;
        #[allow(clippy::cast_possible_truncation, reason = "it saturates")]
        return (ticks * (own / known).max(1.0).powi(2)) as u64;
    }

    /// Fails after a `fork`, when an op's buffers are still the parent's.
    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        self.0.process.check()
    }

    /// The inputs of one row, in the order that an op holds them.
    pub fn inputs(&self) -> &[RowTensor] {
        &self.0.inputs.tensors
    }

    /// The outputs of one row, in the order that an op holds them.
    pub fn outputs(&self) -> &[RowTensor] {
        &self.0.outputs.tensors
    }

    /// Whether its last output is not the model's, and holds the shapes that the others really have.
    /// For each it has nine `int64` numbers: the rank, and then the length of each axis.
    pub fn has_lengths(&self) -> bool {
        self.0.has_lengths
    }

    /// Whether it is proved that N rows of this plan give what the model gives at batch size N.
    ///
    /// Each output's rows then join along its first axis, which need not have length 1. They do not
    /// if the model mixes its batch, as a softmax over axis 0 does.
    pub fn rows_stack(&self) -> bool {
        self.0.rows_stack
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Plan")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish()
    }
}

impl Drop for PlanInner {
    fn drop(&mut self) {
        let model = self.model.clone();
        let command = Command::ReleasePlan(ReleasePlan {
            model: model.id,
            plan: self.id,
        });
        // It fails only if the model or the device has gone first, and the plan with it.
        release(move || _ = model.driver.order(command));
    }
}
