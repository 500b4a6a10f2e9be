//! The half that gives ops back, with their outputs and their status.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::{Context, Delivery, DeviceOp, OpState, Ticket};
use crate::chain::{self, Run};
use crate::eal::{self, Level};
use crate::fault::{Fault, Kind};
use crate::sys;

/// A queue pair logs each kind of fault at most this often, however many ops have it.
const LOG_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Dequeuer {
    pub receiver: microtome::Dequeuer<OpState>,
    pub tickets: rtrb::Consumer<Ticket>,
    pub returning: rtrb::Producer<DeviceOp>,
    pub burst: Vec<DeviceOp>,
    pub reporter: Reporter,
}

impl Dequeuer {
    #[inline]
    pub fn dequeue(&mut self, most: usize, mut give: impl FnMut(usize, *mut sys::Op)) -> usize {
        let waiting = self.tickets.slots().min(most);
        if waiting == 0 {
            return 0;
        }
        let chunk = self.tickets.read_chunk(waiting).expect("so many are there");
        let (first, second) = chunk.as_slices();

        // The library keeps its device ops in the order of their tickets. It fails only after a fork.
        let carried =
            |tickets: &[Ticket]| tickets.iter().filter(|ticket| !ticket.is_refused()).count();
        _ = (self.receiver).dequeue_burst(&mut self.burst, carried(first) + carried(second));

        let mut device_ops = self.burst.iter();
        let mut count = 0;
        for ticket in first.iter().chain(second) {
            // SAFETY: the application leaves an op alone until we give it back.
            let op = unsafe { &mut *ticket.op() };
            if ticket.is_refused() {
                self.reporter.refused(op);
            } else {
                let Some(device_op) = device_ops.next() else {
                    break;
                };
                match device_op.result() {
                    Ok(()) => deliver(device_op, op),
                    Err(error) => self.reporter.fail(op, error.into()),
                }
            }
            give(count, ticket.op());
            count += 1;
        }

        if count > 0 {
            let slots = self.returning.write_chunk_uninit(self.burst.len());
            slots
                .expect("every device_op has a slot")
                .fill_from_iter(self.burst.drain(..));
            chunk.commit(count);
        }
        count
    }

    pub fn take_left_over(&mut self) -> Option<*mut sys::Op> {
        let mut taken = None;
        // One that another thread enqueued during the stop completes a moment after it.
        while !self.tickets.is_empty() && self.dequeue(1, |_, op| taken = Some(op)) == 0 {
            self.receiver.wait(None).ok()?;
        }
        taken
    }
}

#[inline(always)]
fn deliver(device_op: &DeviceOp, op: &mut sys::Op) {
    (op.status, op.impl_opaque) = (sys::status::SUCCESS, 0);

    let OpState {
        model, delivery, ..
    } = device_op.user_data();
    let staged = || &*device_op.outputs().segments()[0];
    // SAFETY: the op's buffers are valid, and were long enough when it was enqueued.
    let copy = |mut run: Run, offset: usize| unsafe {
        let part = &staged()[offset..][..run.len()];
        run.as_mut().copy_from_slice(part);
    };

    match *delivery {
        Delivery::InPlace => {}
        Delivery::CopyTo(start) => copy(Run::slice_from_raw_parts(start, staged().len()), 0),
        Delivery::Scatter => {
            // SAFETY: as above.
            _ = unsafe { chain::runs(op.output, &model.outputs, device_op.rows(), copy) };
        }
    }
}

/// Writes faults into their ops and into the log.
pub(super) struct Reporter {
    context: Arc<Context>,
    queue: u16,
    last_logged: [Option<Instant>; Kind::ALL.len()],
}

impl Reporter {
    pub fn new(context: Arc<Context>, queue: u16) -> Self {
        Self {
            context,
            queue,
            last_logged: Default::default(),
        }
    }

    #[cold]
    fn refused(&mut self, op: &mut sys::Op) {
        self.context
            .refused_dequeued
            .fetch_add(1, Ordering::Relaxed);
        self.fail(
            op,
            Fault::from_word(op.impl_opaque).unwrap_or(Kind::Other.with(0)),
        );
    }

    #[cold]
    fn fail(&mut self, op: &mut sys::Op, fault: Fault) {
        (op.status, op.impl_opaque) = (fault.status(), fault.to_word());

        let last_logged = &mut self.last_logged[fault.kind as usize - 1];
        if op.status == sys::status::ERROR
            && last_logged.is_none_or(|last| last.elapsed() >= LOG_INTERVAL)
        {
            *last_logged = Some(Instant::now());
            let (name, queue, cause) = (&self.context.name, self.queue, fault.message(op));
            eal::log(
                Level::Error,
                format_args!("{name}: an op of queue pair {queue} failed: {cause}"),
            );
        }
    }
}
