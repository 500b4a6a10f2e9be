//! A file's tensors as constants.

use microtome_convert::ElementType;
use microtome_onnx::proto;
pub use microtome_onnx::tensor::STRING;
use microtome_onnx::tensor::Stored;

use crate::error::{Result, ensure};
use crate::ir::{Constant, MAX_RANK, TensorType};
use crate::{Budget, Buffer};

/// The element type that ONNX numbers `code`.
pub fn element_type(code: i64) -> Result<ElementType> {
    Ok(microtome_onnx::tensor::element_type(code)?)
}

/// The tensor's elements, from whichever field holds them or from what was `lifted` out of it.
pub fn constant(
    tensor: &proto::Tensor,
    lifted: Option<Buffer>,
    budget: &Budget,
) -> Result<Constant> {
    let rank = tensor.dimensions.len();
    ensure!(
        rank <= MAX_RANK,
        Unsupported,
        "it has {rank} axes, and at most {MAX_RANK} are supported"
    );
    let stored = Stored::of(tensor)?;
    let elements = stored.elements(lifted.as_ref().map(Buffer::bytes))?;

    let tensor_type = TensorType::new(stored.element_type, &stored.shape[..]);
    match lifted {
        Some(buffer) if !stored.element_type.is_sub_byte() => {
            Ok(Constant::owning(tensor_type, buffer))
        }
        _ => Constant::unique(tensor_type, budget, |bytes| elements.copy_to(bytes)),
    }
}
