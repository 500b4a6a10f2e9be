//! The queue pairs of a device, which its sessions' calls borrow one at a time.

use std::mem::replace;
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use microtome_os::{Allocation, Spares, clock, deadline};

use super::caller::{Caller, POLL_INTERVAL, in_background};
use crate::driver::Driver;
use crate::plan::Side;
use crate::transport::InlineStep;
use crate::{Buffer, Buffers, Config, Device, Op, OpError, Plan, QueuePair, Result, lock};

pub(super) const MAX_MODELS: usize = 1024;
const MAX_SPARE_BYTES: usize = 256 << 20;

/// An inline op of more clock ticks than this, 10 to 50 ms, keeps its caller from giving up in time.
const LONG_OP_TICKS: u64 = 50_000_000;

pub(super) struct Queues {
    state: Mutex<State>,
    returned: Condvar,
    pub device: Device,
    /// The memory of outputs that their callers have dropped.
    pub spares: Arc<Spares<Allocation>>,
}

struct State {
    /// The last is the warmest.
    idle: Vec<Channel>,
    /// The numbers of the queue pairs that no call has needed yet. Each would take working memory.
    unopened: Vec<usize>,
    /// Counted, since waking nobody would still cost a system call.
    waiting: usize,
}

/// A queue pair that carries one op at a time, and that op's buffers between calls.
struct Channel {
    queue: QueuePair,
    burst: Vec<Op>,
    inputs: Buffers,
    outputs: Buffers,
    /// Still set after a call whose op could not be cancelled.
    is_in_flight: bool,
}

impl Queues {
    /// Configures and starts a device that has just been opened.
    pub(super) fn new(device: Device, count: usize) -> Result<Self> {
        device.configure(Config::default().queue_pairs(count).models(MAX_MODELS))?;
        if device.driver.inline {
            return Self::start(device, count);
        }

        // Opening a queue pair waits for its thread's op, so it is put off only if it gets a thread to itself.
        match device.info()?.threads {
            threads @ 2.. if device.driver.is_embedded => Self::start(device, count.min(threads)),
            _ => Self::start(device, count).inspect(Self::open_all),
        }
    }

    /// Takes the first `count` queue pairs of a configured device, and starts it.
    pub(super) fn start(device: Device, count: usize) -> Result<Self> {
        let state = State {
            idle: vec![Channel::open(&device.driver, 0)?],
            unopened: (1..count).collect(),
            waiting: 0,
        };
        device.start()?;
        Ok(Self {
            state: Mutex::new(state),
            returned: Condvar::new(),
            device,
            spares: Spares::new(MAX_SPARE_BYTES),
        })
    }

    /// Runs one op, which `write` fills and `read` sees unless the device is lost.
    pub(super) fn run<T>(
        self: &Arc<Self>,
        (plan, rows): (&Plan, usize),
        caller: &mut Caller<'_>,
        write: impl FnOnce(&mut Op) -> Result<()>,
        read: impl FnOnce(&Op) -> Result<T>,
    ) -> Result<T> {
        let mut loan = Loan(&**self, Some(self.borrow(caller)?));
        let channel = loan.channel();
        if channel.is_in_flight {
            let abandoned = channel.receive(caller)?;
            channel.keep_buffers(abandoned);
        }

        let inputs = self.large_enough(&mut channel.inputs, (&plan.0.inputs, rows), caller)?;
        let outputs = self.large_enough(&mut channel.outputs, (&plan.0.outputs, rows), caller)?;
        let mut op = Op::new(plan, rows, inputs, outputs, ());
        write(&mut op)?;
        channel.send(op)?;

        let op = match channel.finish((plan, rows), caller) {
            Ok(op) => op,
            Err(error) => {
                self.cancel(loan.1.take());
                return Err(error);
            }
        };
        let result = match op.result() {
            Ok(()) => read(&op),
            // A lost device can say why.
            Err(_) => self.device.check().and_then(|()| read(&op)),
        };
        channel.keep_buffers(op);
        result
    }

    /// Ends the op of a call that has given up, on another thread since the device may not answer.
    ///
    /// The channel returns only afterwards, so that no later op is cancelled in its place.
    #[cold]
    fn cancel(self: &Arc<Self>, channel: Option<Channel>) {
        let mut loan = Loan(self.clone(), channel);
        if self.device.check().is_err() {
            return;
        }
        // If this fails, the channel's next call waits for the op instead.
        let _ = in_background(move || {
            let channel = loan.channel();
            let cancelled = channel.queue.cancel();
            if let Ok(op) = cancelled.and_then(|()| channel.receive(&mut Caller::default())) {
                channel.keep_buffers(op);
            }
        });
    }

    /// Opens now what calls would open later, when that might wait for an op that is running.
    pub(super) fn open_all(&self) {
        let unopened = std::mem::take(&mut lock(&self.state).unopened);
        unopened.into_iter().for_each(|id| self.open(id));
    }

    /// Adds an idle channel. Without memory for another, calls take turns on those there are.
    fn open(&self, id: usize) {
        let channel = Channel::open(&self.device.driver, id);
        let mut state = lock(&self.state);
        match channel {
            Ok(channel) => state.idle.push(channel),
            Err(_) => state.unopened.push(id),
        }
    }

    fn borrow(self: &Arc<Self>, caller: &mut Caller<'_>) -> Result<Channel> {
        loop {
            // Before the lock, which a thread that did not survive a fork may hold.
            self.device.check()?;
            let mut state = lock(&self.state);
            if state.idle.is_empty()
                && let Some(id) = state.unopened.pop()
            {
                drop(state);
                let queues = self.clone();
                caller.wait_for(move || {
                    queues.open(id);
                    Ok(())
                })?;
                state = lock(&self.state);
            }
            if state.idle.is_empty() {
                state.waiting += 1;
                let woken = self.returned.wait_timeout(state, POLL_INTERVAL);
                (state, _) = woken.unwrap_or_else(PoisonError::into_inner);
                state.waiting -= 1;
            }
            if let Some(channel) = state.idle.pop() {
                return Ok(channel);
            }
            drop(state);
            caller.check()?;
        }
    }

    /// Takes the buffers that were kept, or makes larger ones.
    fn large_enough(
        &self,
        kept: &mut Buffers,
        (side, rows): (&Side, usize),
        caller: &mut Caller<'_>,
    ) -> Result<Buffers> {
        let (kept, needed) = (replace(kept, no_buffers()), side.bytes.saturating_mul(rows));
        if matches!(kept.segments(), [buffer] if buffer.len() >= needed) {
            return Ok(kept);
        }
        let port = self.device.driver.port.clone();
        caller.wait_for(move || {
            drop(kept);
            let buffer = Buffer::new(&port, needed.max(1).saturating_mul(2))?;
            Ok(Buffers::packed([buffer]))
        })
    }
}

impl Channel {
    fn open(driver: &Arc<Driver>, id: usize) -> Result<Self> {
        Ok(Self {
            queue: QueuePair::new(driver, id, 1)?,
            burst: Vec::with_capacity(1),
            inputs: no_buffers(),
            outputs: no_buffers(),
            is_in_flight: false,
        })
    }

    fn send(&mut self, op: Op) -> Result<()> {
        self.burst.push(op);
        let sent = self.queue.enqueue_burst(&mut self.burst);
        self.burst.clear();
        self.is_in_flight = sent? == 1;
        Ok(())
    }

    /// Receives the op that was just sent. A thread that computes cannot be asked whether to go on,
    /// so an inline op is left to another thread unless its plan is known to be quick.
    #[inline]
    fn finish(&mut self, (plan, rows): (&Plan, usize), caller: &mut Caller<'_>) -> Result<Op> {
        let Some(step) = self.queue.inline_step() else {
            return self.receive(caller);
        };
        if plan.has_lengths() {
            return self.finish_staged(step.clone(), plan, caller);
        }
        if !caller.may_give_up() {
            return self.receive(caller);
        }

        let (row_ticks, rows, start) = (&plan.0.row_ticks, rows as u64, clock::now());
        if row_ticks.load(Relaxed).saturating_mul(rows) > LONG_OP_TICKS {
            compute_elsewhere(step.clone(), caller)?;
        }
        let op = self.receive(caller)?;
        row_ticks.store(clock::now().saturating_sub(start) / rows, Relaxed);
        Ok(op)
    }

    /// The same where data decides the time, so that one run says little of the next. An op that turns
    /// out to be long is broken off, and runs again on another thread, as its plan's later ops do.
    fn finish_staged(
        &mut self,
        step: InlineStep,
        plan: &Plan,
        caller: &mut Caller<'_>,
    ) -> Result<Op> {
        const KNOWN_LONG: u64 = u64::MAX - 1;

        let (row_ticks, start) = (&plan.0.row_ticks, clock::now());
        let earlier = row_ticks.load(Relaxed);
        let mut op = match caller.may_give_up() {
            true if earlier <= LONG_OP_TICKS => {
                deadline::with(start + LONG_OP_TICKS, || while step() {});
                self.receive(caller)?
            }
            true => compute_elsewhere(step.clone(), caller).and_then(|()| self.receive(caller))?,
            false => self.receive(caller)?,
        };
        // The first run compiles its stages, and later ones need not.
        if earlier == u64::MAX {
            row_ticks.store(0, Relaxed);
        }

        // On a GPU, it may be the deadline of another caller, whose thread took the op.
        while op.result() == Err(OpError::NotProcessed) {
            row_ticks.store(KNOWN_LONG, Relaxed);
            self.send(op)?;
            compute_elsewhere(step.clone(), caller)?;
            op = self.receive(caller)?;
        }
        Ok(op)
    }

    fn receive(&mut self, caller: &mut Caller<'_>) -> Result<Op> {
        loop {
            if !self.queue.wait(Some(POLL_INTERVAL))? {
                // Not to `dequeue_burst`, which would run all the rest of an inline op.
                caller.check()?;
                continue;
            }
            self.queue.dequeue_burst(&mut self.burst, 1)?;
            if let Some(op) = self.burst.pop() {
                self.is_in_flight = false;
                return Ok(op);
            }
        }
    }

    /// The op itself goes, or it would keep its plan and its model on the device.
    fn keep_buffers(&mut self, mut op: Op) {
        self.inputs = replace(op.inputs_mut(), no_buffers());
        self.outputs = replace(op.outputs_mut(), no_buffers());
    }
}

fn compute_elsewhere(step: InlineStep, caller: &mut Caller<'_>) -> Result<()> {
    caller.wait_for(move || {
        while step() {}
        Ok(())
    })
}

fn no_buffers() -> Buffers {
    Buffers::packed([])
}

/// Gives a channel back however its call ends.
struct Loan<Q: Deref<Target = Queues>>(Q, Option<Channel>);

impl<Q: Deref<Target = Queues>> Loan<Q> {
    fn channel(&mut self) -> &mut Channel {
        self.1.as_mut().expect("the loan has not ended")
    }
}

impl<Q: Deref<Target = Queues>> Drop for Loan<Q> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.idle.extend(self.1.take());
        if state.waiting > 0 {
            self.0.returned.notify_one();
        }
    }
}
