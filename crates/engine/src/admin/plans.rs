//! Makes a plan of a model: one graph on the back end, or stages with room for their outputs.

use std::sync::Arc;

use microtome_abi::admin::{
    Failure, FailureKind, LENGTHS_PER_OUTPUT, PlanInfo, PreparePlan, Shape,
};
use microtome_abi::to_usize;
use microtome_compiler::ir::{MAX_ELEMENTS, MAX_RANK};
use microtome_compiler::{Binding, Port, TensorType};
use microtome_convert::ElementType;
use microtome_os::thread::lock;

use super::replies::{failure, invalid};
use super::tensors::with_resident_ports;
use crate::backend::Plan;
use crate::data::{ModelCounters, Runtime, ServedPlan, StagedPlan};
use crate::resident::TensorTable;

/// For a first guess at a plan's time: about what one core does with vectors.
const OPERATIONS_PER_TICK: u64 = 32;

const _: () = assert!(LENGTHS_PER_OUTPUT == 1 + MAX_RANK);

pub(super) struct Prepared {
    pub request: PreparePlan,
    pub output_types: Vec<TensorType>,
    pub info: PlanInfo,
    pub served: Arc<ServedPlan>,
}

impl Prepared {
    pub(super) fn new(
        runtime: &Arc<Runtime>,
        tensors: &Arc<TensorTable>,
        request: &PreparePlan,
        id: u32,
        counters: &Arc<ModelCounters>,
    ) -> Result<Self, Failure> {
        let shapes: Vec<_> = request.inputs.iter().map(Shape::to_vec).collect();
        let [skipped, resident_inputs, resident_outputs] = [
            &request.skipped_outputs,
            &request.resident_inputs,
            &request.resident_outputs,
        ]
        .map(|positions| Vec::from_iter(positions.iter().map(|&it| it as usize)));
        let binding = (runtime.model).binding_for(&shapes, &request.switches, &skipped);
        let (binding, mut appends) = (binding.map_err(failure)?, Vec::new());
        let typed = |(port, shape): (&Port, _)| TensorType::new(port.element_type, shape);
        let inputs: Vec<_> = runtime
            .model
            .inputs()
            .iter()
            .zip(shapes)
            .map(typed)
            .collect();

        let mut info = PlanInfo {
            id,
            ..PlanInfo::default()
        };
        let is_staged = matches!(binding, Binding::Staged { .. });
        let (output_types, plan): (_, Arc<dyn Plan>) = match binding {
            Binding::Graph {
                instance,
                rows_stack,
            } => {
                info.rows_stack = rows_stack;
                let output_types = instance.output_types().map_err(failure)?;
                let mut instance = instance.lending(&resident_inputs);
                let kept = Vec::from_iter(
                    resident_outputs
                        .into_iter()
                        .filter(|it| !skipped.contains(it)),
                );
                appends = (instance.append_in_place(&resident_inputs, &kept)).map_err(failure)?;
                let plan = lock(&runtime.program).prepare_instance(&instance);
                (output_types, plan.map_err(failure)?)
            }
            Binding::Staged { outputs } => {
                let plan = StagedPlan {
                    runtime: runtime.clone(),
                    inputs: inputs.clone(),
                    outputs: rooms(runtime.model.outputs(), outputs, &request.capacities)?,
                    skipped,
                    has_lengths: !request.capacities.is_empty(),
                    is_padded: !request.is_unpadded,
                };
                info.has_lengths = plan.has_lengths;
                let lengths =
                    TensorType::new(ElementType::I64, [plan.outputs.len(), LENGTHS_PER_OUTPUT]);
                let outputs = plan
                    .outputs
                    .iter()
                    .cloned()
                    .chain(plan.has_lengths.then_some(lengths));
                (outputs.collect(), Arc::new(plan))
            }
        };
        info.outputs = output_types
            .iter()
            .map(|it| Shape::from(&it.shape[..]))
            .collect();

        let sizes = |types: &[TensorType]| Vec::from_iter(types.iter().map(TensorType::bytes));
        let (inputs, outputs) = (sizes(&inputs), sizes(&output_types));
        let total = |sizes: &[usize]| sizes.iter().copied().fold(0, usize::saturating_add);
        let served = ServedPlan {
            model: request.model,
            id,
            is_staged,
            is_resident: false,
            max_rows: plan.max_rows(),
            can_join: plan.can_join(),
            row_ticks: (plan.operations() / OPERATIONS_PER_TICK).into(),
            plan,
            input_bytes: total(&inputs),
            output_bytes: total(&outputs),
            inputs,
            outputs,
            counters: counters.clone(),
        };
        let served = Arc::new(with_resident_ports(
            served,
            runtime,
            tensors,
            request,
            (&info, appends),
        )?);
        Ok(Self {
            request: request.clone(),
            output_types,
            info,
            served,
        })
    }
}

/// The room for each output of a staged model: its capacity, or else the shape that is derived.
fn rooms(
    ports: &[Port],
    derived: Vec<Option<Vec<usize>>>,
    capacities: &[u64],
) -> Result<Vec<TensorType>, Failure> {
    let (given, needed) = (capacities.len(), ports.len());
    if given != 0 && given != needed {
        return Err(invalid(format!(
            "{given} capacities were given, and the model has {needed} outputs"
        )));
    }
    let room = |(index, (port, derived)): (usize, (&Port, Option<Vec<usize>>))| {
        let name = &port.name;
        let shape = match (capacities.get(index).map_or(0, |&it| to_usize(it)), derived) {
            (0, Some(shape)) => shape,
            (0, None) => {
                let message =
                    format!("data decides the shape of output {name:?}: give a capacity for it");
                return Err(Failure::new(FailureKind::NoCapacity, message));
            }
            (capacity, _) => vec![capacity],
        };
        match shape
            .iter()
            .fold(1, |product, &it| it.max(1).saturating_mul(product))
        {
            ..=MAX_ELEMENTS => Ok(TensorType::new(port.element_type, shape)),
            _ => Err(invalid(format!(
                "output {name:?} may have at most {MAX_ELEMENTS} elements"
            ))),
        }
    };
    ports.iter().zip(derived).enumerate().map(room).collect()
}
