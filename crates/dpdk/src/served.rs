//! What the data path knows of the loaded models. None of it changes: a change makes a new catalog.

use std::sync::Arc;

use microtome::{ErrorKind, Model, ModelInfo, Plan, RowTensor, TensorInfo};

use crate::devargs::ModelSettings;
use crate::failure::{Failure, Result};
use crate::sys::Layout;

/// Unless `max_batches` is set, an op may have so many batches, if they fit in so many bytes.
const DEFAULT_BATCHES: u16 = 1024;
const DEFAULT_OP_BYTES: usize = 16 << 20;

/// Weights up to this size stay in a core's own cache from one batch to the next.
const LIGHT_BYTES: usize = 256 << 10;

/// The models by their ids.
#[derive(Clone, Default)]
pub struct Catalog(pub Vec<Option<Arc<ServedModel>>>);

impl Catalog {
    #[inline]
    pub fn get(&self, id: u16) -> Option<&Arc<ServedModel>> {
        self.0.get(usize::from(id))?.as_ref()
    }
}

pub fn unknown_model(id: impl std::fmt::Display) -> Failure {
    Failure::invalid(format!("model {id} is not loaded"))
}

/// A model with its one plan. What DPDK calls a batch is a row of that plan.
pub struct ServedModel {
    pub plan: Plan,
    pub max_batches: u16,
    pub is_light: bool,
    pub inputs: Side,
    pub outputs: Side,
}

/// A model's inputs, or its outputs.
pub struct Side {
    /// Bytes in one batch of them all.
    pub bytes: usize,
    /// What the layout puts in each chain of segments.
    pub groups: Vec<Group>,
}

/// The tensors of one chain.
pub struct Group {
    /// Bytes in one batch of them.
    pub bytes: usize,
    /// Each with its elements in one batch.
    pub tensors: Vec<(TensorInfo, usize)>,
}

impl ServedModel {
    pub fn new(model: &Model, plan: Plan, settings: &ModelSettings) -> Result<Self> {
        let info = model.info();
        let inputs = Side::new(&info.inputs, plan.inputs(), settings.layout);
        let outputs = Side::new(&info.outputs, plan.outputs(), settings.layout);

        let bytes = inputs.bytes.max(outputs.bytes).max(1);
        if u32::try_from(bytes).is_err() {
            return Err(Failure::invalid(format!(
                "one batch has {bytes} bytes, which is more than a segment can hold"
            )));
        }
        let fitting = u16::try_from(DEFAULT_OP_BYTES / bytes).unwrap_or(u16::MAX);
        let is_ambiguous = settings.layout == Layout::Packed
            && [plan.inputs(), plan.outputs()]
                .into_iter()
                .any(packs_ambiguously);
        // DPDK's batches are independent, so they are rows even of a model that would mix them.
        let has_no_batch = match model.batching(&plan) {
            Err(error) if error.kind() == ErrorKind::InvalidShape => true,
            batching => batching.map(|_| false)?,
        };
        let max_batches = match is_ambiguous || has_no_batch {
            true => 1,
            false => (settings.max_batches).unwrap_or(fitting.clamp(1, DEFAULT_BATCHES)),
        };

        Ok(Self {
            plan,
            max_batches,
            is_light: info.parameter_bytes <= LIGHT_BYTES,
            inputs,
            outputs,
        })
    }

    /// The same, with the scales and zero points of new parameters.
    pub fn updated(&self, info: &ModelInfo, layout: Layout) -> Self {
        Self {
            plan: self.plan.clone(),
            inputs: Side::new(&info.inputs, self.plan.inputs(), layout),
            outputs: Side::new(&info.outputs, self.plan.outputs(), layout),
            ..*self
        }
    }
}

/// Whether a client could lay out several batches of these tensors differently from us, and get no error.
///
/// DPDK does not say which axis is the batch. OpenDataPlane takes a tensor's first axis of length 1 for
/// it, passes a tensor that has none once for all batches, and always gives the length of its largest op.
/// If no tensor has such an axis, that length is one batch's, and a larger op is refused as too short.
fn packs_ambiguously(tensors: &[RowTensor]) -> bool {
    let batch_axes =
        || (tensors.iter()).map(|row| row.shape.iter().position(|&length| length == 1));
    batch_axes().any(|axis| axis.is_some()) && batch_axes().any(|axis| axis != Some(0))
}

impl Side {
    fn new(infos: &[TensorInfo], rows: &[RowTensor], layout: Layout) -> Self {
        let lengths = rows[infos.len()..].iter().map(TensorInfo::from);
        let infos: Vec<_> = infos.iter().cloned().chain(lengths).collect();
        let total = |rows: &[RowTensor]| {
            rows.iter()
                .map(|row| row.bytes)
                .fold(0, usize::saturating_add)
        };
        let group = |(infos, rows): (&[TensorInfo], &[RowTensor])| Group {
            bytes: total(rows),
            tensors: (infos.iter().cloned())
                .zip(rows.iter().map(|row| row.shape.iter().product()))
                .collect(),
        };

        let tensors_per_chain = match layout {
            Layout::Packed => infos.len().max(1),
            Layout::Split => 1,
        };
        let chains = infos
            .chunks(tensors_per_chain)
            .zip(rows.chunks(tensors_per_chain));
        Self {
            bytes: total(rows),
            groups: chains.map(group).collect(),
        }
    }
}
