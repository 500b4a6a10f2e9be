//! Commands that concern resident tensors.

use std::sync::Arc;

use microtome_abi::admin::{
    Failure, FailureKind, PlanInfo, PreparePlan, ReadTensor, Shape, TENSOR_ID_BYTES, WriteTensor,
};
use microtome_abi::{Iova, to_usize};
use microtome_compiler::{Append, Port, TensorType};
use microtome_convert::ElementType;

use super::replies::{failure, invalid};
use super::tenancy::Tenancy;
use crate::data::{Runtime, ServedPlan};
use crate::dma::{Hint, Unmapped};
use crate::resident::{ResidentPlan, TensorError, TensorTable};

/// A tensor leaves in pieces that stay in the L2 cache, and that hold up no unmap.
const PIECE_BYTES: usize = 256 << 10;

impl Tenancy {
    pub(super) fn write_tensor(&mut self, request: &WriteTensor) -> Result<(), Failure> {
        let (staged, code) = (self.staged.take(), request.element_type);
        let element_type = ElementType::from_onnx(code)
            .ok_or_else(|| invalid(format!("a tensor cannot have ONNX type {code}")))?;
        let tensor_type = TensorType::checked(element_type, request.shape.to_vec());
        let tensor_type = tensor_type.map_err(failure)?;

        let elements = self.complete(staged, request.elements, "the tensor")?;
        let (given, needed) = (elements.bytes().len(), tensor_type.bytes());
        if given != needed {
            return Err(invalid(format!(
                "{given} bytes were given, and a tensor of {tensor_type} has {needed}"
            )));
        }
        let written = (self.tensors).write(request.id, tensor_type, elements.bytes());
        written.map_err(|error| self.refuse(error))
    }

    pub(super) fn read_tensor(&self, request: &ReadTensor) -> Result<(), Failure> {
        let tensor = self.tensors.get(request.id).map_err(failure)?;
        let (offset, length) = (to_usize(request.offset), to_usize(request.target.length));
        let bytes = tensor.tensor_type.bytes();
        if offset.saturating_add(length) > bytes {
            return Err(invalid(format!(
                "{length} bytes at {offset} are not within the tensor's {bytes}"
            )));
        }

        let mut piece = vec![0; length.min(PIECE_BYTES)];
        for done in (0..length).step_by(PIECE_BYTES) {
            piece.truncate(length - done);
            (tensor.read(offset + done, &mut piece)).map_err(|error| self.refuse(error.into()))?;
            let target = Iova(request.target.address).offset(done);
            (self
                .link
                .with_dma(|dma| dma.write(target, &piece, &mut Hint::default())))
            .map_err(|Unmapped(Iova(at))| {
                invalid(format!("the tensor's target is not mapped at {at:#x}"))
            })?;
        }
        Ok(())
    }

    fn refuse(&self, error: TensorError) -> Failure {
        match error {
            TensorError::Refused(error) => failure(error),
            TensorError::DeviceFailed => {
                self.link.fail();
                Failure::new(FailureKind::Internal, "the device has failed")
            }
        }
    }
}

/// `served`, with ids in place of the ports that `request` makes resident.
pub(super) fn with_resident_ports(
    mut served: ServedPlan,
    runtime: &Arc<Runtime>,
    tensors: &Arc<TensorTable>,
    request: &PreparePlan,
    (info, appends): (&PlanInfo, Vec<Append>),
) -> Result<ServedPlan, Failure> {
    if request.resident_inputs.is_empty() && request.resident_outputs.is_empty() {
        return Ok(served);
    }
    let model = &runtime.model;
    let inputs = select(&request.resident_inputs, model.inputs(), &request.inputs)?;
    let outputs = select(&request.resident_outputs, model.outputs(), &info.outputs)?;

    for &position in &request.resident_inputs {
        served.inputs[position as usize] = TENSOR_ID_BYTES;
    }
    for &position in &request.resident_outputs {
        served.outputs[position as usize] = 0;
    }
    let output_ids = outputs.iter().flatten().count();
    (served.inputs).extend((output_ids > 0).then_some(output_ids * TENSOR_ID_BYTES));

    let plan = Arc::new(ResidentPlan {
        inner: served.plan,
        is_staged: served.is_staged,
        runtime: runtime.clone(),
        tensors: tensors.clone(),
        inputs,
        outputs,
        output_ids,
        appends: appends.into(),
        has_lengths: info.has_lengths,
    });
    let total = |sizes: &[usize]| sizes.iter().copied().fold(0, usize::saturating_add);
    Ok(ServedPlan {
        plan,
        is_resident: true,
        max_rows: 1,
        input_bytes: total(&served.inputs),
        output_bytes: total(&served.outputs),
        ..served
    })
}

/// For each of `ports`, its type if it is at one of `positions`.
fn select(
    positions: &[u32],
    ports: &[Port],
    shapes: &[Shape],
) -> Result<Arc<[Option<TensorType>]>, Failure> {
    let mut types = vec![None; ports.len()];
    for position in positions.iter().map(|&position| position as usize) {
        let port = ports.get(position).ok_or_else(|| {
            let count = ports.len();
            invalid(format!(
                "position {position} cannot be resident: the model has {count} on that side"
            ))
        })?;
        types[position] = Some(TensorType::new(
            port.element_type,
            shapes[position].to_vec(),
        ));
    }
    Ok(types.into())
}
