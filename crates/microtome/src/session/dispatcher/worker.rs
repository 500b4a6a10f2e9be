//! The thread that carries bursts of calls through one queue pair.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Instant;

use super::backlog::{Backlog, Burst, Served};
use super::call::Job;
use crate::session::caller::{Caller, POLL_INTERVAL};
use crate::session::{Queues, Session, check_types, new_outputs, select, write_rows};
use crate::{Buffer, Buffers, Codebook, Op, OpError, Plan, QueuePair, Result, Tensor, lock};

/// The most bytes of inputs and outputs in one burst.
const MAX_BURST_BYTES: usize = 16 << 20;
const MIN_MEMORY_BYTES: usize = 64 << 10;
const CACHE_LINE: usize = 64;

pub(super) struct Worker {
    // Before `memory`, so that the device has let go of that when it is dropped.
    queue: QueuePair,
    memory: Option<Buffer>,
    queues: Arc<Queues>,
    backlog: Arc<Backlog>,
    /// Whether new calls wait for this worker, since its burst should be short.
    is_due: bool,
}

/// A job that fits one op.
struct Planned {
    job: Job,
    plan: Plan,
    batch: Option<usize>,
    /// For a model that has strings, the inputs as the device takes them.
    encoded: Option<(Vec<Tensor>, Codebook)>,
}

impl Worker {
    pub(super) fn new(queue: QueuePair, queues: &Arc<Queues>, backlog: &Arc<Backlog>) -> Self {
        Self {
            queue,
            memory: None,
            queues: queues.clone(),
            backlog: backlog.clone(),
            is_due: false,
        }
    }

    pub(super) fn run(mut self) {
        while let Some(burst) = self.backlog.next_burst(self.is_due) {
            self.is_due = burst.is_short;
            self.serve(burst);
        }
    }

    /// Leaves new calls to the other workers.
    fn hand_over(&mut self) {
        if std::mem::take(&mut self.is_due) {
            self.backlog.hand_over();
        }
    }

    /// Whatever does not go well in a burst is left to the blocking call. That cuts a large batch
    /// into parts, finds room for shapes that data decides, and words every error.
    fn serve(
        &mut self,
        Burst {
            served, mut jobs, ..
        }: Burst,
    ) {
        let mut alone = Vec::new();
        while !jobs.is_empty() {
            let (mut burst, mut bytes) = (VecDeque::new(), 0);
            while let Some(job) = jobs.pop_front() {
                match Planned::new(&served, job) {
                    Ok(planned) if bytes + planned.bytes() > MAX_BURST_BYTES => {
                        jobs.push_front(planned.job);
                        break;
                    }
                    Ok(planned) => {
                        bytes += planned.bytes();
                        burst.push_back(planned);
                    }
                    Err(job) => alone.push(job),
                }
            }

            burst.retain(|planned| planned.job.is_wanted());
            match self.make_ops(&burst, bytes) {
                Ok(ops) => self.exchange(&served, ops, &mut burst, &mut jobs, &mut alone),
                Err(_) => alone.extend(burst.drain(..).map(|planned| planned.job)),
            }
        }

        for job in alone.into_iter().filter(Job::is_wanted) {
            self.hand_over();
            let started = Instant::now();
            let outputs = (served.session).run_for(&job.outputs, &job.inputs, || job.is_wanted());
            if outputs.is_ok() {
                served.record(job.bytes, started.elapsed());
            }
            job.answer(outputs, started);
        }
    }

    /// The ops of a burst, side by side in the worker's memory, of which they need at most `bytes`.
    fn make_ops(&mut self, burst: &VecDeque<Planned>, bytes: usize) -> Result<Vec<Op>> {
        let memory = match self.memory.take().filter(|memory| memory.len() >= bytes) {
            Some(memory) => memory,
            None => {
                (self.queues.device).allocate(bytes.next_power_of_two().max(MIN_MEMORY_BYTES))?
            }
        };
        let mut free = &mut self.memory.insert(memory)[..];
        let mut carve = |length| {
            let part = free
                .split_off_mut(..length)
                .expect("the bytes were counted");
            // SAFETY: the parts do not overlap, and nothing uses the memory until `exchange` has
            // taken every op back and dropped it.
            Buffers::packed([unsafe { Buffer::from_raw_parts(NonNull::from(part).cast(), length) }])
        };

        let make = |planned: &Planned| {
            let (plan, rows) = (&planned.plan, planned.batch.unwrap_or(1));
            let [inputs, outputs] = sizes(plan, rows).map(&mut carve);
            let mut op = Op::new(plan, rows, inputs, outputs, ());
            write_rows(&mut op, plan, planned.inputs(), 0..rows)?;
            Ok(op)
        };
        burst.iter().map(make).collect()
    }

    /// Runs the ops of a burst and answers their jobs. A job goes back to `again` if its op was
    /// cancelled for the sake of others, and to `failed` if its op failed.
    fn exchange(
        &mut self,
        served: &Served,
        mut ops: Vec<Op>,
        burst: &mut VecDeque<Planned>,
        again: &mut VecDeque<Job>,
        failed: &mut Vec<Job>,
    ) {
        let (started, bytes) = (Instant::now(), burst.iter().map(|it| it.job.bytes).sum());
        let (mut is_measured, mut is_cancelled) = (!burst.is_empty(), false);
        let is_enqueued = self.queue.enqueue_burst(&mut ops).is_ok();

        // Waiting fails only once the device is lost and every op has come back.
        while is_enqueued
            && !burst.is_empty()
            && let Ok(is_ready) = self.queue.wait(Some(POLL_INTERVAL))
        {
            if is_ready && self.queue.dequeue_burst(&mut ops, usize::MAX).is_err() {
                break;
            }
            for op in ops.drain(..) {
                let planned = burst.pop_front().expect("each op has its job");
                is_measured &= op.result().is_ok();
                match op.result() {
                    Ok(()) => {
                        let outputs = planned.read(&served.session, &op);
                        planned.job.answer(outputs, started);
                    }
                    Err(OpError::NotProcessed) if is_cancelled => again.push_back(planned.job),
                    Err(_) => failed.push(planned.job),
                }
            }

            if !is_ready {
                self.hand_over();
                let wanted = burst.iter().filter(|it| it.job.is_wanted()).count();
                if !is_cancelled && wanted <= burst.len() / 2 {
                    is_cancelled = self.queue.cancel().is_ok();
                }
            }
        }

        if is_measured && burst.is_empty() {
            served.record(bytes, started.elapsed());
        }
        failed.extend(burst.drain(..).map(|planned| planned.job));
    }
}

/// However a worker ends, no call is left waiting for it.
impl Drop for Worker {
    fn drop(&mut self) {
        self.backlog.close();
        self.queues.device.close();
    }
}

impl Planned {
    /// Gives the job back if it must run alone.
    fn new(served: &Served, job: Job) -> Result<Self, Job> {
        let session = &served.session;
        let plan = || -> Result<_> {
            let encoded = (session.has_strings()).then(|| session.encode_strings(&job.inputs));
            let encoded = encoded.transpose()?;
            let inputs = encoded.as_ref().map_or(&job.inputs[..], |(it, _)| it);
            check_types(&session.model.info().inputs, inputs, &session.vocabulary)?;
            let skipped = session.skipped(&job.outputs)?;
            let _turn = lock(&served.planning);
            let (plan, batch) =
                (session.planner).choose(inputs, &skipped, &mut Caller::default())?;
            Ok((plan, batch, encoded))
        };
        let Some(Ok((plan, batch, encoded))) = job.is_wanted().then(plan) else {
            return Err(job);
        };
        let planned = Self {
            job,
            plan,
            batch,
            encoded,
        };
        match planned.plan.has_lengths() || batch == Some(0) || planned.bytes() > MAX_BURST_BYTES {
            true => Err(planned.job),
            false => Ok(planned),
        }
    }

    fn inputs(&self) -> &[Tensor] {
        self.encoded.as_ref().map_or(&self.job.inputs, |(it, _)| it)
    }

    fn bytes(&self) -> usize {
        let [inputs, outputs] = sizes(&self.plan, self.batch.unwrap_or(1));
        inputs.saturating_add(outputs)
    }

    fn read(&self, session: &Session, op: &Op) -> Result<Vec<Tensor>> {
        let mut outputs = new_outputs(&self.plan, self.batch, &session.queues)?;
        for (index, output) in outputs.iter_mut().enumerate() {
            (output.as_bytes_mut()).copy_from_slice(op.output_bytes(index)?);
        }
        if let Some((_, codebook)) = &self.encoded {
            session.decode_strings(&mut outputs, codebook)?;
        }
        Ok(select(outputs, &self.job.outputs))
    }
}

/// The room for an op's inputs, and for its outputs.
fn sizes(plan: &Plan, rows: usize) -> [usize; 2] {
    [&plan.0.inputs, &plan.0.outputs].map(|side| {
        let bytes = side.bytes.saturating_mul(rows).max(1);
        (bytes.checked_next_multiple_of(CACHE_LINE)).unwrap_or(usize::MAX)
    })
}
