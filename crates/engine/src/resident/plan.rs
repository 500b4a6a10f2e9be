//! A plan of which some inputs or outputs are resident tensors.

use std::any::Any;
use std::sync::Arc;

use microtome_compiler::{Append, TensorType};

use super::TensorTable;
use crate::backend::{Flow, Plan};
use crate::data::Runtime;
use crate::probe::Layer;

/// Clones share all of it.
#[derive(Clone)]
pub(crate) struct ResidentPlan {
    /// The plan that computes. It knows nothing of ids.
    pub inner: Arc<dyn Plan>,
    pub is_staged: bool,
    pub runtime: Arc<Runtime>,
    pub tensors: Arc<TensorTable>,
    /// For each input of the model, its type if it is resident.
    pub inputs: Arc<[Option<TensorType>]>,
    /// The same for each output.
    pub outputs: Arc<[Option<TensorType>]>,
    /// How many outputs are resident.
    pub output_ids: usize,
    /// The outputs that are an input with more entries. The inner plan takes and gives these otherwise.
    pub appends: Arc<[Append]>,
    /// Whether the shapes in `outputs` are only capacities, and one more output has the real ones.
    pub has_lengths: bool,
}

impl ResidentPlan {
    pub(super) fn try_of(plan: &dyn Plan) -> Option<&Self> {
        let plan: &dyn Any = plan;
        plan.downcast_ref()
    }

    pub(super) fn of(plan: &dyn Plan) -> &Self {
        Self::try_of(plan).expect("it is given only resident plans")
    }

    /// The size of a resident input as the inner plan takes it, with any spare room.
    pub(super) fn stored_bytes(&self, input: usize) -> usize {
        let mut tensor_type = self.inputs[input].clone().expect("it is resident");
        if let Some(append) = self.appends.iter().find(|append| append.input == input) {
            tensor_type.shape[append.axis] = append.capacity;
        }
        tensor_type.bytes()
    }
}

impl Plan for ResidentPlan {
    /// The tensors of several rows would not lie side by side.
    fn max_rows(&self) -> usize {
        1
    }

    fn lane_bytes(&self) -> usize {
        self.inner.lane_bytes()
    }

    fn can_join(&self) -> bool {
        self.inner.can_join()
    }

    fn kernels(&self) -> Vec<String> {
        self.inner.kernels()
    }

    fn layers(&self) -> &[Layer] {
        self.inner.layers()
    }

    fn operations(&self) -> u64 {
        self.inner.operations()
    }

    fn flow(&self) -> Option<&Flow> {
        self.inner.flow()
    }
}
