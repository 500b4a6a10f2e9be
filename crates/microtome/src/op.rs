//! One inference request.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crossbeam_queue::ArrayQueue;
use microtome_abi::admin::LENGTHS_PER_OUTPUT;
use microtome_abi::to_usize;
use zerocopy::FromBytes;

use crate::driver::TensorId;
use crate::model::explain;
use crate::plan::Side;
use crate::tensor::{byte_length, check_type};
use crate::{Buffers, DeviceTensor, Element, Error, OpError, Plan, Result};

/// Some rows for a [`Plan`], the buffers of their inputs and outputs, and a `T` of the caller's.
///
/// A queue owns an op while it runs, so nobody can touch buffers that the device is using.
pub struct Op<T = ()> {
    /// Absent only while the op is being dropped.
    inner: Option<Box<OpInner<T>>>,
    home: Option<Arc<FreeOps<T>>>,
}

pub(crate) type FreeOps<T> = ArrayQueue<Box<OpInner<T>>>;

pub(crate) struct OpInner<T> {
    pub plan: Plan,
    pub rows: usize,
    pub inputs: Buffers,
    pub outputs: Buffers,
    /// While the op is queued, an error here is the driver's own refusal of it.
    pub result: Result<(), OpError>,
    /// The ids that it holds, of its resident inputs and then its resident outputs.
    pub tensors: Vec<Arc<TensorId>>,
    pub user_data: T,
}

impl<T> OpInner<T> {
    pub(crate) fn new(
        plan: &Plan,
        rows: usize,
        inputs: Buffers,
        outputs: Buffers,
        user_data: T,
    ) -> Box<Self> {
        Box::new(Self {
            plan: plan.clone(),
            rows,
            inputs,
            outputs,
            result: Err(OpError::NotProcessed),
            tensors: Vec::new(),
            user_data,
        })
    }
}

impl<T> Op<T> {
    /// An op over buffers of your own layout. An [`OpPool`](crate::OpPool) makes the usual ones.
    ///
    /// Nothing is checked here: an op that does not fit its plan completes with an error.
    pub fn new(plan: &Plan, rows: usize, inputs: Buffers, outputs: Buffers, user_data: T) -> Self {
        Self {
            inner: Some(OpInner::new(plan, rows, inputs, outputs, user_data)),
            home: None,
        }
    }

    pub(crate) fn pooled(inner: Box<OpInner<T>>, home: Arc<FreeOps<T>>) -> Self {
        Self {
            inner: Some(inner),
            home: Some(home),
        }
    }

    #[inline]
    pub(crate) fn inner(&self) -> &OpInner<T> {
        self.inner.as_ref().expect("the op is alive")
    }

    #[inline]
    pub(crate) fn inner_mut(&mut self) -> &mut OpInner<T> {
        self.inner.as_mut().expect("the op is alive")
    }

    /// How the op's last trip through a queue ended.
    #[inline]
    pub fn result(&self) -> Result<(), OpError> {
        self.inner().result
    }

    /// The plan that it runs.
    pub fn plan(&self) -> &Plan {
        &self.inner().plan
    }

    /// Makes it run another plan, of any model of the device.
    pub fn set_plan(&mut self, plan: &Plan) {
        self.inner_mut().plan = plan.clone();
    }

    /// How many rows it runs.
    #[inline]
    pub fn rows(&self) -> usize {
        self.inner().rows
    }

    /// Sets how many rows it runs. That moves packed tensors, so do it before you write them.
    #[inline]
    pub fn set_rows(&mut self, rows: usize) {
        self.inner_mut().rows = rows;
    }

    /// Every row of one input, to be filled in. The input must lie in one segment, aligned for `E`.
    #[inline]
    pub fn input_mut<E: Element>(&mut self, index: usize) -> Result<&mut [E]> {
        let OpInner {
            plan, rows, inputs, ..
        } = self.inner_mut();
        let side = &plan.0.inputs;
        plan.check_process()?;
        let (segment, bytes) = find::<E>(side, inputs, *rows, index)?;
        <[E]>::mut_from_bytes(&mut inputs.segments_mut()[segment][bytes])
            .map_err(|_| misaligned(side, index))
    }

    /// Every row of one output, or the op's error. The output must lie in one segment, aligned for `E`.
    #[inline]
    pub fn output<E: Element>(&self, index: usize) -> Result<&[E]> {
        let OpInner {
            plan,
            rows,
            outputs,
            result,
            ..
        } = self.inner();
        let side = &plan.0.outputs;
        plan.check_process()?;
        let (segment, bytes) = find::<E>(side, outputs, *rows, index)?;
        (*result)?;
        <[E]>::ref_from_bytes(&outputs.segments()[segment][bytes])
            .map_err(|_| misaligned(side, index))
    }

    /// Every row of one input as bytes, whatever its type. The input must lie in one segment.
    #[inline]
    pub fn input_bytes_mut(&mut self, index: usize) -> Result<&mut [u8]> {
        let OpInner {
            plan, rows, inputs, ..
        } = self.inner_mut();
        plan.check_process()?;
        let (segment, bytes) = find_bytes(&plan.0.inputs, inputs, *rows, index)?;
        Ok(&mut inputs.segments_mut()[segment][bytes])
    }

    /// As [`Self::output`], as bytes of any type and alignment.
    #[inline]
    pub fn output_bytes(&self, index: usize) -> Result<&[u8]> {
        let OpInner {
            plan,
            rows,
            outputs,
            result,
            ..
        } = self.inner();
        plan.check_process()?;
        let (segment, bytes) = find_bytes(&plan.0.outputs, outputs, *rows, index)?;
        (*result)?;
        Ok(&outputs.segments()[segment][bytes])
    }

    /// The shape of one output in one row. It is the plan's, unless that has capacities.
    ///
    /// After [`OpError::OverCapacity`] it is known up to the row that failed.
    pub fn output_shape(&self, index: usize, row: usize) -> Result<Vec<usize>> {
        let OpInner {
            plan,
            rows,
            outputs,
            result,
            ..
        } = self.inner();
        let side = &plan.0.outputs;
        let count = side.tensors.len() - usize::from(plan.has_lengths());
        if !plan.has_lengths() || index >= count {
            let tensor = side
                .tensors
                .get(index)
                .ok_or_else(|| not_found(side, *rows, index))?;
            return Ok(tensor.shape.clone());
        }
        if !matches!(result, Err(OpError::OverCapacity { .. })) {
            (*result)?;
        }

        plan.check_process()?;
        let (segment, bytes) = find_bytes(side, outputs, *rows, count)?;
        let (numbers, _) = outputs.segments()[segment][bytes].as_chunks();
        let entry = (numbers
            .chunks(LENGTHS_PER_OUTPUT)
            .nth(row.saturating_mul(count) + index))
        .ok_or_else(|| Error::invalid(format!("there is no row {row}: the op has {rows}")))?;
        let number = |bytes: &[u8; 8]| to_usize(u64::from_le_bytes(*bytes));
        Ok(entry[1..]
            .iter()
            .take(number(&entry[0]))
            .map(number)
            .collect())
    }

    /// Names the resident inputs of a plan from [`Model::prepare_resident`](crate::Model::prepare_resident),
    /// in order, and readies new tensors for its resident outputs. Call it before each trip.
    pub fn bind<'a>(&mut self, inputs: impl IntoIterator<Item = &'a DeviceTensor>) -> Result<()> {
        let (plan, rows, inputs) = (self.plan().clone(), self.rows(), Vec::from_iter(inputs));
        let (ports, driver) = (&plan.0.ports, &plan.0.model.driver);
        let (given, needed) = (inputs.len(), ports.resident_inputs.len());
        if given != needed || rows != 1 {
            return Err(Error::invalid(format!(
                "{given} tensors were given for {rows} rows, and the plan takes {needed} for one row"
            )));
        }

        // Whatever fails below, the outputs of an earlier trip are no longer this op's.
        self.inner_mut().result = Err(OpError::NotProcessed);
        let mut tensors = Vec::new();
        for (&position, input) in ports.resident_inputs.iter().zip(inputs) {
            let id = input.id_on(driver)?.to_le_bytes();
            self.input_bytes_mut(position as usize)?
                .copy_from_slice(&id);
            tensors.push(input.id.clone());
        }
        for (index, &position) in ports.resident_outputs.iter().enumerate() {
            let row = &plan.outputs()[position as usize];
            let id =
                driver.new_tensor_id(byte_length(row.element_type, &row.shape).unwrap_or(0))?;
            let (places, _) = self
                .input_bytes_mut(plan.inputs().len() - 1)?
                .as_chunks_mut();
            places[index] = id.id.to_le_bytes();
            tensors.push(Arc::new(id));
        }
        self.inner_mut().tensors = tensors;
        Ok(())
    }

    /// One resident output, or the op's error.
    pub fn output_tensor(&self, index: usize) -> Result<DeviceTensor> {
        let (plan, ports) = (self.plan(), &self.plan().0.ports);
        self.result()
            .map_err(|error| explain(&plan.0.model.driver, plan.0.model.id, error))?;
        let place = (ports.resident_outputs.iter()).position(|&own| own as usize == index);
        let id = place.and_then(|place| {
            self.inner()
                .tensors
                .get(ports.resident_inputs.len() + place)
        });
        let id =
            id.ok_or_else(|| Error::invalid(format!("output {index} is not bound to the device")))?;
        Ok(DeviceTensor {
            id: id.clone(),
            element_type: plan.outputs()[index].element_type,
            shape: self.output_shape(index, 0)?,
        })
    }

    /// The buffers of its inputs, to be filled segment by segment or replaced.
    pub fn inputs_mut(&mut self) -> &mut Buffers {
        &mut self.inner_mut().inputs
    }

    /// The buffers of its outputs.
    pub fn outputs(&self) -> &Buffers {
        &self.inner().outputs
    }

    /// The buffers of its outputs, to be replaced.
    pub fn outputs_mut(&mut self) -> &mut Buffers {
        &mut self.inner_mut().outputs
    }

    /// The caller's data, which the device never sees.
    #[inline]
    pub fn user_data(&self) -> &T {
        &self.inner().user_data
    }

    /// The caller's data, which the device never sees.
    #[inline]
    pub fn user_data_mut(&mut self) -> &mut T {
        &mut self.inner_mut().user_data
    }
}

#[inline(always)]
fn find<E: Element>(
    side: &Side,
    buffers: &Buffers,
    rows: usize,
    index: usize,
) -> Result<(usize, Range<usize>)> {
    let found = find_bytes(side, buffers, rows, index)?;
    let tensor = &side.tensors[index];
    check_type::<E>(tensor.element_type, || {
        format!("{} {:?}", side.role, tensor.name)
    })?;
    Ok(found)
}

#[inline(always)]
fn find_bytes(
    side: &Side,
    buffers: &Buffers,
    rows: usize,
    index: usize,
) -> Result<(usize, Range<usize>)> {
    buffers
        .locate(side, rows, index)
        .ok_or_else(|| not_found(side, rows, index))
}

#[cold]
fn not_found(side: &Side, rows: usize, index: usize) -> Error {
    let role = side.role;
    Error::invalid(match side.tensors.get(index) {
        Some(tensor) => format!(
            "no one segment of the op holds {role} {:?}, which has {rows} rows of {} bytes",
            tensor.name, tensor.bytes
        ),
        None => format!(
            "there is no {role} {index}: the model has {}",
            side.tensors.len()
        ),
    })
}

#[cold]
fn misaligned(side: &Side, index: usize) -> Error {
    let (role, tensor) = (side.role, &side.tensors[index]);
    Error::invalid(format!(
        "{role} {:?} is not aligned for {}: use its bytes",
        tensor.name, tensor.element_type
    ))
}

impl<T> Drop for Op<T> {
    #[inline]
    fn drop(&mut self) {
        if let (Some(mut inner), Some(home)) = (self.inner.take(), &self.home) {
            inner.tensors.clear();
            // The pool has room for every op that it made.
            let _ = home.push(inner);
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Op<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let OpInner {
            rows,
            result,
            user_data,
            ..
        } = self.inner();
        formatter
            .debug_struct("Op")
            .field("rows", rows)
            .field("result", result)
            .field("user_data", user_data)
            .finish_non_exhaustive()
    }
}
