//! A plan of which some inputs or outputs are resident tensors.

use std::any::Any;
use std::sync::Arc;

use microtome_compiler::TensorType;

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
    /// Whether the shapes in `outputs` are only capacities, and one more output has the real ones.
    pub has_lengths: bool,
}

impl ResidentPlan {
    pub(super) fn of(plan: &dyn Plan) -> &Self {
        let plan: &dyn Any = plan;
        plan.downcast_ref()
            .expect("it is given only resident plans")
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

    fn kernels(&self) -> Vec<String> {
        self.inner.kernels()
    }

    fn layers(&self) -> &[Layer] {
        self.inner.layers()
    }

    fn flow(&self) -> Option<&Flow> {
        self.inner.flow()
    }
}
