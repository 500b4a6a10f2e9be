//! One row that names tensors: it finds its inputs before the run, and makes its outputs after.

use microtome_abi::admin::LENGTHS_PER_OUTPUT;
use microtome_abi::to_usize;
use microtome_compiler::{Append, Buffer, Error, ErrorKind, TensorType, evaluate};

use super::ResidentPlan;
use super::tensor::{PerSequence, Tensor, TensorError};
use crate::backend::Lane;

pub(super) struct Row {
    pub plan: ResidentPlan,
    /// The resident inputs, by position. The lane may read them where they lie.
    inputs: Vec<Option<Tensor>>,
    /// What the lane borrows in the place of tensors whose memory this process cannot read directly.
    _copies: Vec<Buffer>,
    /// One for each resident output.
    output_ids: Vec<u64>,
}

impl Row {
    /// Gives `lane` the resident inputs. `ids` has a place for each input, and then the outputs' ids.
    pub(super) fn begin(
        plan: &ResidentPlan,
        ids: &[u64],
        lane: &mut dyn Lane,
    ) -> Result<Self, TensorError> {
        let (mut inputs, mut copies) = (vec![None; plan.inputs.len()], Vec::new());
        for (index, expected) in resident(&plan.inputs) {
            let tensor = plan.tensors.get(ids[index])?;
            if tensor.tensor_type != *expected {
                let (name, actual) = (&plan.runtime.model.inputs()[index].name, tensor.tensor_type);
                let message = format!("input {name:?} is {actual}, and its plan takes {expected}");
                return Err(Error::new(ErrorKind::InvalidShape, message).into());
            }

            let allocator = &plan.tensors.allocator;
            let tensor = match plan.appends.iter().find(|append| append.input == index) {
                Some(append) => tensor.claim(append, allocator)?,
                None => tensor.dense(allocator)?,
            };
            if plan.inner.borrows(index) {
                let bytes = match tensor.stored() {
                    Some(bytes) => bytes,
                    None => {
                        let length = tensor.stored_bytes();
                        let copy = Buffer::untouched(length, &allocator.budget, "an input")?;
                        let copy = copies.push_mut(copy);
                        tensor.read_stored(copy.part_mut(0..length))?;
                        copy.bytes()
                    }
                };
                // SAFETY: the row holds the bytes until the batch has ended. Only its claimant
                // writes a tensor's memory, which is this row or nobody, and only after that.
                unsafe { lane.lend(&*plan.inner, index, bytes) };
            } else if !lane.load_memory(&*plan.inner, index, tensor.memory()) {
                // A staged lane that is out of memory has no room, and will say so.
                let room = lane
                    .input(&*plan.inner, index)
                    .get_mut(..tensor.stored_bytes());
                tensor.read_stored(room.unwrap_or_default())?;
            }
            inputs[index] = Some(tensor);
        }
        Ok(Self {
            plan: plan.clone(),
            inputs,
            _copies: copies,
            output_ids: ids.iter().skip(plan.inputs.len()).copied().collect(),
        })
    }

    /// Makes tensors of the resident outputs that `lane` has computed.
    pub(super) fn finish(mut self, lane: &mut dyn Lane) -> Result<(), TensorError> {
        let (plan, mut tensors) = (&self.plan, Vec::new());
        let allocator = &plan.tensors.allocator;
        for ((index, room), &id) in resident(&plan.outputs).zip(&self.output_ids) {
            let tensor_type = match plan.has_lengths {
                true => TensorType::new(room.element_type, real_shape(plan, lane, index)),
                false => room.clone(),
            };
            let tensor = match plan.appends.iter().find(|append| append.output == index) {
                Some(append) => {
                    let past = self.inputs[append.input].take();
                    let past = past.expect("one output appends to an input");
                    let starts = starts(plan, lane, append, &past.tensor_type);
                    let new = lane.output(&*plan.inner, index);
                    past.append(append, (&starts, new), tensor_type, allocator)?
                }
                None => {
                    let tensor = Tensor::zeroed(tensor_type, allocator)?;
                    if !lane.store_memory(&*plan.inner, index, tensor.memory()) {
                        tensor.fill(lane.output(&*plan.inner, index))?;
                    }
                    tensor
                }
            };
            tensors.push((id, tensor));
        }
        Ok(plan.tensors.insert(tensors)?)
    }
}

/// The ports that are resident, with their positions.
pub(super) fn resident<T>(ports: &[Option<T>]) -> impl Iterator<Item = (usize, &T)> {
    let ports = ports.iter().enumerate();
    ports.filter_map(|(index, port)| Some((index, port.as_ref()?)))
}

/// Where the new entries go in each sequence of `past`.
fn starts(plan: &ResidentPlan, lane: &dyn Lane, append: &Append, past: &TensorType) -> PerSequence {
    let length = past.shape[append.axis];
    let Some(output) = append.starts else {
        return PerSequence::all(length);
    };
    let (numbers, _) = lane.output(&*plan.inner, output).as_chunks();
    let start = |bytes: &[u8; 8]| evaluate::append_start(i64::from_le_bytes(*bytes), length);
    PerSequence(numbers[..past.shape[0]].iter().map(start).collect())
}

/// The shape that data has given an output.
fn real_shape(plan: &ResidentPlan, lane: &dyn Lane, index: usize) -> Vec<usize> {
    let (numbers, _) = lane.output(&*plan.inner, plan.outputs.len()).as_chunks();
    let numbers = &numbers[index * LENGTHS_PER_OUTPUT..];
    let number = |bytes: &[u8; 8]| to_usize(u64::from_le_bytes(*bytes));
    let lengths = numbers[1..].iter().take(number(&numbers[0]));
    lengths.map(number).collect()
}
