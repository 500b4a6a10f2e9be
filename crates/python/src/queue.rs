//! A queue pair whose ops are dictionaries of arrays.

use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

use microtome::{Buffer, Buffers, Dequeuer, Enqueuer, Op, OpError, RowTensor};
use microtome_os::thread::lock;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::arrays::{self, Dense};
use crate::device::Plan;
use crate::errors::{InvalidArgument, OrRaise, exception};
use crate::waiting::{self, Handle};

/// Buffers are allocated together up to this size, since each allocation takes system calls.
const SLAB_BYTES: usize = 1 << 20;
const CACHE_LINE: usize = 64;

/// What travels with an op.
pub struct Ticket {
    plan: Py<Plan>,
    user_data: Py<PyAny>,
}

/// Carries ops to the device, and back in the same order. Every op that goes in comes out once.
///
/// One thread may enqueue while another dequeues.
#[pyclass(frozen, module = "microtome")]
pub struct QueuePair(Handle<Shared>);

struct Shared {
    enqueuer: Mutex<Enqueuer<Ticket>>,
    dequeuer: Mutex<Dequeuer<Ticket>>,
    /// Locked only with the GIL, so no fork can find it held.
    spare: Mutex<Vec<Buffer>>,
    depth: usize,
    device: Arc<microtome::Device>,
}

#[pymethods]
impl QueuePair {
    /// Copies each feed into an op of `plan`, as many as there is room for, and returns how many.
    ///
    /// A feed is one row, or several joined along the first axis. If one is wrong, none is taken.
    #[pyo3(signature = (plan, feeds, user_data=None))]
    fn enqueue_burst(
        &self,
        plan: &Bound<'_, Plan>,
        feeds: Vec<Bound<'_, PyAny>>,
        user_data: Option<Vec<Py<PyAny>>>,
    ) -> PyResult<usize> {
        let py = plan.py();
        let user_data = user_data.unwrap_or_else(|| feeds.iter().map(|_| py.None()).collect());
        if user_data.len() != feeds.len() {
            let (feeds, items) = (feeds.len(), user_data.len());
            let message = format!("{feeds} feeds have {items} items of user_data");
            return Err(InvalidArgument::new_err(message));
        }

        let fitting = feeds.iter().zip(user_data).take(self.0.depth);
        let ops = fitting.map(|(feed, user_data)| self.make_op(plan, feed, user_data));
        let mut ops = ops.collect::<PyResult<Vec<_>>>()?;
        let taken = py.detach(|| self.lock(&self.0.enqueuer)?.enqueue_burst(&mut ops));
        ops.iter_mut().for_each(|op| self.recycle(op));
        taken.or_raise()
    }

    /// Up to `limit` completed ops, oldest first. It waits `timeout` seconds for the first, or with
    /// None for as long as that takes. An inline queue pair does its work here.
    #[pyo3(signature = (limit=None, timeout=Some(0.0)))]
    fn dequeue_burst(
        &self,
        py: Python<'_>,
        limit: Option<usize>,
        timeout: Option<f64>,
    ) -> PyResult<Vec<Completion>> {
        let (limit, mut ops) = (limit.unwrap_or(self.0.depth), Vec::new());
        waiting::until(py, timeout, |patience| {
            let mut dequeuer = self.lock(&self.0.dequeuer)?;
            if dequeuer.dequeue_burst(&mut ops, limit)? == 0 && dequeuer.wait(Some(patience))? {
                dequeuer.dequeue_burst(&mut ops, limit)?;
            }
            Ok(limit == 0 || !ops.is_empty())
        })?;

        let complete = |mut op| {
            let completion = Completion::new(py, &op);
            self.recycle(&mut op);
            completion
        };
        Ok(ops.into_iter().map(complete).collect())
    }
}

impl QueuePair {
    pub fn new(
        device: Arc<microtome::Device>,
        queue: microtome::QueuePair<Ticket>,
        depth: usize,
    ) -> Self {
        let (enqueuer, dequeuer) = queue.split();
        Self(Handle::new(Shared {
            enqueuer: Mutex::new(enqueuer),
            dequeuer: Mutex::new(dequeuer),
            spare: Mutex::default(),
            depth,
            device,
        }))
    }

    /// Waits for one half of the pair, unless its holder may have been left behind by a fork.
    fn lock<'a, T>(&self, half: &'a Mutex<T>) -> microtome::Result<MutexGuard<'a, T>> {
        match half.try_lock() {
            Ok(half) => Ok(half),
            Err(TryLockError::Poisoned(half)) => Ok(half.into_inner()),
            Err(TryLockError::WouldBlock) => {
                self.0.device.stats()?;
                Ok(lock(half))
            }
        }
    }

    fn make_op(
        &self,
        plan: &Bound<'_, Plan>,
        feed: &Bound<'_, PyAny>,
        user_data: Py<PyAny>,
    ) -> PyResult<Op<Ticket>> {
        let Plan { plan: inner, model } = plan.get();
        let arrays = model
            .get()
            .ports
            .select(feed, |port, value| port.take(&value))?;
        let rows = count_rows(inner.inputs(), &arrays)?;

        let buffers = |side: &[RowTensor]| {
            let bytes = side.iter().map(|tensor| tensor.bytes).sum::<usize>();
            PyResult::Ok(Buffers::packed([
                self.buffer(plan.py(), bytes.saturating_mul(rows))?
            ]))
        };
        let ticket = Ticket {
            plan: plan.clone().unbind(),
            user_data,
        };
        let (inputs, outputs) = (buffers(inner.inputs())?, buffers(inner.outputs())?);
        let mut op = Op::new(inner, rows, inputs, outputs, ticket);

        for (index, array) in arrays.iter().enumerate() {
            array.copy_to(op.input_bytes_mut(index).or_raise()?)?;
        }
        Ok(op)
    }

    fn spare(&self) -> MutexGuard<'_, Vec<Buffer>> {
        lock(&self.0.spare)
    }

    /// Sizes are powers of two, so that few kinds of buffer are kept.
    fn buffer(&self, py: Python<'_>, bytes: usize) -> PyResult<Buffer> {
        let size = bytes.max(CACHE_LINE).checked_next_power_of_two();
        let size = size.unwrap_or(usize::MAX);
        let mut spare = self.spare();
        if let Some(position) = spare.iter().rposition(|buffer| buffer.len() == size) {
            return Ok(spare.swap_remove(position));
        }
        drop(spare);

        let count = (SLAB_BYTES / size).clamp(1, self.0.depth);
        let mut slab = (self.0).call(py, move |shared| shared.device.allocate(size * count))?;
        let others = (1..count).rev().map(|index| slab.split_off(index * size));
        self.spare().extend(others);
        Ok(slab)
    }

    fn recycle(&self, op: &mut Op<Ticket>) {
        let take = |buffers: &mut Buffers| buffers.segments_mut()[0].split_off(0);
        let buffers = [take(op.inputs_mut()), take(op.outputs_mut())];
        self.spare().extend(buffers);
    }
}

/// How many rows the inputs hold, which all must agree on.
fn count_rows(row: &[RowTensor], arrays: &[Dense<'_>]) -> PyResult<usize> {
    let rows = match (row.first(), arrays.first()) {
        (Some(row), Some(array)) => array
            .shape()
            .first()
            .and_then(|length| length.checked_div(row.shape.first().copied().unwrap_or(1))),
        _ => None,
    };
    let rows = rows.unwrap_or(1).max(1);

    for (row, array) in row.iter().zip(arrays) {
        let expected = joined(&row.shape, rows);
        if array.shape() != expected {
            return Err(InvalidArgument::new_err(format!(
                "input {:?} has shape {:?}, and {rows} of the plan's rows have {expected:?}",
                row.name,
                array.shape()
            )));
        }
    }
    Ok(rows)
}

/// The shape of several rows, one after another.
pub fn joined(shape: &[usize], rows: usize) -> Vec<usize> {
    match shape {
        [] if rows == 1 => Vec::new(),
        [] => vec![rows],
        [first, rest @ ..] => [&[first.saturating_mul(rows)], rest].concat(),
    }
}

/// An op that has come back.
#[pyclass(frozen, module = "microtome")]
pub struct Completion {
    /// What was enqueued with it.
    #[pyo3(get)]
    user_data: Py<PyAny>,
    outputs: PyResult<Py<PyList>>,
}

#[pymethods]
impl Completion {
    /// Its outputs in the model's order, or raises why it has none. Other ops are not affected.
    fn result(&self, py: Python<'_>) -> PyResult<Py<PyList>> {
        match &self.outputs {
            Ok(outputs) => Ok(outputs.clone_ref(py)),
            Err(error) => Err(error.clone_ref(py)),
        }
    }
}

impl Completion {
    fn new(py: Python<'_>, op: &Op<Ticket>) -> Self {
        let Ticket { plan, user_data } = op.user_data();
        let model = plan.get().model.get();
        let explained = |error| match error {
            OpError::StageFailed { .. } => {
                let explained = model.model.call(py, move |model| Ok(model.explain(error)));
                explained.map_or_else(|interrupted| interrupted, exception)
            }
            _ => exception(error),
        };
        let outputs = op.result().map_err(explained).and_then(|()| {
            let outputs = PyList::empty(py);
            for (index, row) in op.plan().outputs().iter().enumerate() {
                let shape = joined(&row.shape, op.rows());
                let bytes = op.output_bytes(index).or_raise()?;
                outputs.append(match model.ports.outputs.get(index) {
                    Some(port) => port.give(py, &shape, bytes)?,
                    // The lengths, which follow the model's own outputs.
                    None => arrays::from_bytes(&numpy::dtype::<i64>(py), &shape, bytes)?,
                })?;
            }
            Ok(outputs.unbind())
        });
        Self {
            user_data: user_data.clone_ref(py),
            outputs,
        }
    }
}
