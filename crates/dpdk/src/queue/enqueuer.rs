//! The half that checks ops, stages their inputs and sends their device ops.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use arc_swap::{ArcSwap, Cache};
use microtome::{Buffer, Buffers, ErrorKind};

use super::staging::Ring;
use super::{Context, Delivery, DeviceOp, MAX_RUNS_IN_PLACE, Ticket};
use crate::chain::{self, ChainError, MAX_SEGMENTS, Run};
use crate::fault::{Fault, Kind};
use crate::served::{Catalog, ServedModel, Side};
use crate::sys::{self, Chains};

/// An idle engine is sent a burst in parts of so many ops, and starts on the first while the rest
/// are staged. That pays where a batch costs little to start: on a CPU, with a light model.
const PART: usize = 8;

pub(super) struct Enqueuer {
    pub sender: microtome::Enqueuer<super::OpState>,
    pub tickets: rtrb::Producer<Ticket>,
    pub returned: rtrb::Consumer<DeviceOp>,
    /// Where the control path leaves the device ops. It is `None` once they have been collected.
    pub new_device_ops: Option<Arc<Mutex<Vec<DeviceOp>>>>,
    /// The idle device ops. It is a stack, so that few are ever used and those stay in the cache.
    pub spare: Vec<DeviceOp>,
    pub burst: Vec<DeviceOp>,
    pub burst_tickets: Vec<Ticket>,
    pub stage: Stage,
    pub catalog: Cache<Arc<ArcSwap<Catalog>>, Arc<Catalog>>,
}

/// Copies an op's bytes to memory that the device can reach, unless they lie in such memory.
pub(super) struct Stage {
    /// For inputs, and for outputs.
    pub rings: [Ring; 2],
    pub context: Arc<Context>,
}

/// Why an op has no device op.
enum Rejection {
    /// It is not taken, and the application may enqueue it again.
    NoRoom,
    /// It is taken, and completes with this fault. If it were left, an application would retry it for ever.
    Refused(Fault),
}

impl Enqueuer {
    /// # Safety
    ///
    /// The ops and their buffers are valid, and are left alone until they are dequeued.
    #[inline]
    pub unsafe fn enqueue(&mut self, ops: &[*mut sys::Op]) -> usize {
        if !self.stage.context.started.load(Ordering::Relaxed) {
            return 0;
        }
        // A device op returns before its ticket does, so in this order there is one for each slot.
        let room = self.tickets.slots();
        let sends_parts = self.reclaim() && self.stage.context.is_cpu;

        let catalog = self.catalog.load();
        if self.new_device_ops.is_some() && !catalog.0.is_empty() {
            collect(&mut self.new_device_ops, &mut self.spare);
        }

        for &pointer in ops.iter().take(room) {
            // SAFETY: the caller's promise.
            let Some(op) = (unsafe { pointer.as_mut() }) else {
                break;
            };
            let model = catalog.get(op.model_id);
            let loaded = match (model, self.spare.last_mut()) {
                // SAFETY: the caller's promise.
                (Some(model), Some(device_op)) => unsafe { self.stage.load(device_op, model, op) },
                (Some(_), None) => Err(Rejection::NoRoom),
                (None, _) => Err(Rejection::Refused(Kind::UnknownModel.with(0))),
            };

            match loaded {
                Ok(()) => {
                    self.burst.extend(self.spare.pop());
                    self.burst_tickets.push(Ticket(pointer));
                }
                Err(Rejection::NoRoom) => break,
                Err(Rejection::Refused(fault)) => {
                    self.stage.refuse(op, fault);
                    self.burst_tickets.push(Ticket(pointer).refused());
                }
            }
            if sends_parts && self.burst.len() == PART && model.is_some_and(|model| model.is_light)
            {
                // A failure here repeats itself below, and is handled there.
                _ = self.sender.enqueue_burst(&mut self.burst);
            }
        }

        // The library's queue is as deep as ours, so it takes them all or fails.
        if let Err(error) = self.sender.enqueue_burst(&mut self.burst) {
            self.refuse_burst(error.kind());
        }

        let count = self.burst_tickets.len();
        let slots = self.tickets.write_chunk_uninit(count);
        slots
            .expect("there was room")
            .fill_from_iter(self.burst_tickets.drain(..))
    }

    /// Takes back the device ops that have been dequeued, and the memory that was staged for them.
    /// Returns whether all are back.
    #[inline]
    fn reclaim(&mut self) -> bool {
        let rings = &mut self.stage.rings;
        let returned = self.returned.read_chunk(self.returned.slots());
        let before = self.spare.len();
        self.spare.extend(returned.expect("so many are there"));

        if let Some(newest) = self.spare[before..].last() {
            let marks = newest.user_data().marks;
            rings
                .iter_mut()
                .zip(marks)
                .for_each(|(ring, mark)| ring.release(mark));
        }
        let is_empty = self.spare.len() == self.returned.buffer().capacity();
        rings.iter_mut().for_each(|ring| ring.begin_burst(is_empty));
        is_empty
    }

    /// Fails the ops that the library would not take.
    #[cold]
    fn refuse_burst(&mut self, cause: ErrorKind) {
        let kind = match cause {
            ErrorKind::WrongState => Kind::NotProcessed,
            _ => Kind::DeviceLost,
        };

        let carried = self
            .burst_tickets
            .iter_mut()
            .filter(|ticket| !ticket.is_refused());
        for ticket in carried.rev().take(self.burst.len()) {
            // SAFETY: `enqueue` has just used this op.
            self.stage
                .refuse(unsafe { &mut *ticket.op() }, kind.with(0));
            *ticket = ticket.refused();
        }
        self.spare.append(&mut self.burst);
    }
}

/// The lock is free by now, since the device ops are left before any model is in the catalog.
#[cold]
fn collect(new_device_ops: &mut Option<Arc<Mutex<Vec<DeviceOp>>>>, spare: &mut Vec<DeviceOp>) {
    if let Some(Ok(mut device_ops)) = new_device_ops
        .as_ref()
        .map(|device_ops| device_ops.try_lock())
    {
        spare.append(&mut device_ops);
    }
    new_device_ops.take_if(|_| !spare.is_empty());
}

/// The inputs or the outputs of an op, which are known to be long enough.
struct Located<'a> {
    chains: Chains,
    side: &'a Side,
    batches: usize,
    only_run: Option<Run>,
    is_reachable: bool,
}

impl Stage {
    #[cold]
    fn refuse(&self, op: &mut sys::Op, fault: Fault) {
        op.impl_opaque = fault.to_word();
        self.context
            .refused_enqueued
            .fetch_add(1, Ordering::Relaxed);
    }

    /// Makes `device_op` stand for `op`.
    #[inline(always)]
    unsafe fn load(
        &mut self,
        device_op: &mut DeviceOp,
        model: &Arc<ServedModel>,
        op: &sys::Op,
    ) -> Result<(), Rejection> {
        if !(1..=model.max_batches).contains(&op.nb_batches) {
            return Err(Rejection::Refused(Kind::Batches.with(model.max_batches)));
        }
        let batches = op.nb_batches.into();
        // SAFETY: the op's buffers are valid.
        let (input, output) = unsafe {
            (
                self.locate(op.input, &model.inputs, batches, Kind::InputTooShort)?,
                self.locate(op.output, &model.outputs, batches, Kind::OutputTooShort)?,
            )
        };

        let [input_ring, output_ring] = &mut self.rings;
        let staged_input = input.stage(input_ring)?;
        let staged_output = output.stage(output_ring).inspect_err(|_| {
            staged_input.inspect(|&run| input_ring.give_back(run));
        })?;

        // SAFETY: the op's buffers are valid until it is dequeued, and so are the staged runs.
        unsafe {
            staged_input.inspect(|&run| input.copy_to(run));
            input.point(device_op.inputs_mut(), staged_input);
            output.point(device_op.outputs_mut(), staged_output);
        }
        device_op.set_rows(batches);

        if !Arc::ptr_eq(&device_op.user_data().model, model) {
            device_op.set_plan(&model.plan);
            device_op.user_data_mut().model = model.clone();
        }
        let state = device_op.user_data_mut();
        state.marks = [input_ring.mark(), output_ring.mark()];
        state.delivery = match (staged_output, output.only_run) {
            (None, _) => Delivery::InPlace,
            (Some(_), Some(run)) => Delivery::CopyTo(run.cast()),
            (Some(_), None) => Delivery::Scatter,
        };
        Ok(())
    }

    #[inline(always)]
    unsafe fn locate<'a>(
        &self,
        chains: Chains,
        side: &'a Side,
        batches: usize,
        too_short: Kind,
    ) -> Result<Located<'a>, Rejection> {
        let heap = &self.context.heap;
        // SAFETY: the op's buffers are valid.
        let only_run = unsafe { chain::only_run(chains, side, batches) };

        let is_reachable = if let Some(run) = only_run {
            heap.contains(run)
        } else {
            let (mut runs, mut in_heap) = (0, true);
            let count = |run, _| {
                runs += 1;
                in_heap &= heap.contains(run);
            };
            // SAFETY: as above.
            unsafe { chain::runs(chains, side, batches, count) }.map_err(|error| {
                Rejection::Refused(match error {
                    ChainError::Segments => Kind::Segments.with(MAX_SEGMENTS),
                    ChainError::TooShort(bytes) => too_short.with(bytes),
                })
            })?;
            in_heap && (1..=MAX_RUNS_IN_PLACE).contains(&runs)
        };
        Ok(Located {
            chains,
            side,
            batches,
            only_run,
            is_reachable,
        })
    }
}

impl Located<'_> {
    /// Room in the ring, unless the bytes can be used where they lie.
    #[inline(always)]
    fn stage(&self, ring: &mut Ring) -> Result<Option<Run>, Rejection> {
        if self.is_reachable {
            return Ok(None);
        }
        let run = ring.take(self.side.bytes * self.batches);
        run.map(Some).ok_or(Rejection::NoRoom)
    }

    #[inline(always)]
    unsafe fn copy_to(&self, staged: Run) {
        // SAFETY: the staged run is as long as all of ours, and no part of the application's memory.
        let copy = |run: Run, offset| unsafe {
            let target = staged.cast::<u8>().add(offset);
            target.copy_from_nonoverlapping(run.cast(), run.len());
        };
        match self.only_run {
            Some(run) => copy(run, 0),
            // SAFETY: the op's buffers are valid. They have been walked once without an error.
            None => _ = unsafe { chain::runs(self.chains, self.side, self.batches, copy) },
        }
    }

    /// Points a device op's buffers at the staged run, or else at the bytes themselves.
    #[inline(always)]
    unsafe fn point(&self, buffers: &mut Buffers, staged: Option<Run>) {
        match (staged.or(self.only_run), buffers.segments_mut()) {
            // SAFETY: the run is the op's. It is written in place for the reason that a ticket is one word.
            (Some(run), [only]) => *only = unsafe { buffer(run) },
            // SAFETY: so are these.
            (run, _) => unsafe { repack(buffers, self.chains, self.side, self.batches, run) },
        }
    }
}

/// # Safety
///
/// The run is this op's alone until it is dequeued, and the buffer is not used after that.
#[inline(always)]
unsafe fn buffer(run: Run) -> Buffer {
    // SAFETY: the caller's promise.
    unsafe { Buffer::from_raw_parts(run.cast(), run.len()) }
}

/// Gives a device op the one run, or else every run of the chains.
#[inline(never)]
unsafe fn repack(
    buffers: &mut Buffers,
    chains: Chains,
    side: &Side,
    batches: usize,
    only: Option<Run>,
) {
    let mut runs = [None; MAX_RUNS_IN_PLACE];
    let mut slots = runs.iter_mut();
    let mut keep = |run, _| {
        if let Some(slot) = slots.next() {
            *slot = Some(run);
        }
    };

    // SAFETY: the op's buffers are valid until it is dequeued, and have been walked without an error.
    unsafe {
        match only {
            Some(run) => keep(run, 0),
            None => _ = chain::runs(chains, side, batches, keep),
        }
        buffers.repack(runs.into_iter().flatten().map(|run| buffer(run)));
    }
}
