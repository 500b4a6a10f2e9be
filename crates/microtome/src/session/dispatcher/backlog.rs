//! The calls that wait for a worker, and which of them make its next burst.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::Duration;

use super::call::{Call, Job};
use crate::{Session, Tensor, lock};

pub(super) const MAX_BURST_CALLS: usize = 64;

/// A burst ends once it is expected to take this long. That is enough to read a large model's
/// weights only once for several calls, and bounds what is spent on calls that are then dropped.
const LONG_BURST: Duration = Duration::from_millis(50);

/// Waiting for a burst that is shorter than this costs less than waking another worker.
const SHORT_BURST: Duration = Duration::from_micros(200);

/// A model, and how fast it has been.
pub(super) struct Served {
    pub session: Session,
    /// Held while a worker plans. Two that met a new shape together would each prepare it, and
    /// releasing the spare plan waits for every running op, with any cancel behind it.
    pub planning: Mutex<()>,
    /// Picoseconds for each byte of input, or 0 before the first burst.
    speed: AtomicU64,
}

impl Served {
    pub(super) fn new(session: Session) -> Self {
        Self {
            session,
            planning: Mutex::default(),
            speed: AtomicU64::new(0),
        }
    }

    /// Notes that jobs of this many bytes took so long.
    pub(super) fn record(&self, bytes: u64, time: Duration) {
        let picoseconds = time.as_nanos() * 1000 / u128::from(bytes.max(1));
        let measured = u64::try_from(picoseconds).unwrap_or(u64::MAX).max(1);
        // A burst may be slow for reasons that are not the model's, but is never quick by chance.
        let average = match self.speed.load(Relaxed) {
            0 => measured,
            earlier => measured.min(earlier - earlier / 4 + measured / 4),
        };
        self.speed.store(average, Relaxed);
    }

    fn estimate(&self, bytes: u64) -> Option<Duration> {
        let speed = Some(self.speed.load(Relaxed)).filter(|&speed| speed > 0)?;
        Some(Duration::from_nanos(speed.saturating_mul(bytes) / 1000))
    }
}

/// Names a waiting job. Earlier jobs have lower tickets.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

pub(super) struct Backlog {
    state: Mutex<State>,
    workers: u32,
}

#[derive(Default)]
struct State {
    /// The models take turns, a burst each.
    models: VecDeque<Waiting>,
    last_ticket: Ticket,
    /// The last is the warmest.
    sleeping: Vec<Thread>,
    /// The workers that will look here in a moment: those just woken, and those with a short burst.
    due: usize,
    is_closed: bool,
}

/// The waiting jobs of one model.
struct Waiting {
    served: Arc<Served>,
    jobs: BTreeMap<Ticket, Job>,
    bytes: u64,
}

pub(super) struct Burst {
    pub served: Arc<Served>,
    pub jobs: VecDeque<Job>,
    pub is_short: bool,
}

impl Backlog {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            state: Mutex::default(),
            workers: u32::try_from(workers).unwrap_or(u32::MAX),
        }
    }

    pub(super) fn add(
        self: &Arc<Self>,
        served: &Arc<Served>,
        outputs: Arc<[usize]>,
        inputs: Arc<[Tensor]>,
    ) -> Call {
        let job = Job::new(outputs, inputs);
        let mut state = lock(&self.state);
        state.last_ticket.0 += 1;
        let ticket = state.last_ticket;
        let call = job.call(self, ticket);
        if state.is_closed {
            return call;
        }

        let position = state.position(served).unwrap_or_else(|| {
            state.models.push_back(Waiting {
                served: served.clone(),
                jobs: BTreeMap::new(),
                bytes: 0,
            });
            state.models.len() - 1
        });
        let waiting = &mut state.models[position];
        waiting.bytes += job.bytes;
        waiting.jobs.insert(ticket, job);

        let worker = state.worker_to_wake();
        drop(state);
        worker.inspect(Thread::unpark);
        call
    }

    /// A model that is left with no jobs stays for a worker to drop, since that may unload it.
    pub(super) fn withdraw(&self, ticket: Ticket) {
        let remove = |waiting: &mut Waiting| {
            let job = waiting.jobs.remove(&ticket)?;
            waiting.bytes -= job.bytes;
            Some(job)
        };
        let job = lock(&self.state).models.iter_mut().find_map(remove);
        drop(job);
    }

    pub(super) fn expected_wait(&self, served: &Arc<Served>) -> Duration {
        let state = lock(&self.state);
        let bytes = state.position(served).map(|at| state.models[at].bytes);
        let time = bytes.and_then(|bytes| served.estimate(bytes));
        time.unwrap_or_default() / self.workers
    }

    /// Sleeps until there is a burst, or gives `None` once the backlog is closed.
    pub(super) fn next_burst(&self, is_due: bool) -> Option<Burst> {
        let mut state = lock(&self.state);
        state.due -= usize::from(is_due);
        let mut waiting = loop {
            if state.is_closed {
                return None;
            }
            if let Some(waiting) = state.models.pop_front() {
                break waiting;
            }
            let this = thread::current();
            state.sleeping.push(this.clone());
            while state.sleeping.iter().any(|it| it.id() == this.id()) {
                drop(state);
                thread::park();
                state = lock(&self.state);
            }
            state.due -= 1;
        };

        let burst = waiting.take_burst(state.sleeping.len());
        state.due += usize::from(burst.is_short);
        if !waiting.jobs.is_empty() {
            state.models.push_back(waiting);
        }
        let worker = state.worker_to_wake();
        drop(state);
        worker.inspect(Thread::unpark);
        Some(burst)
    }

    /// For a worker whose burst was expected to be short, and may not be.
    pub(super) fn hand_over(&self) {
        let mut state = lock(&self.state);
        state.due -= 1;
        let worker = state.worker_to_wake();
        drop(state);
        worker.inspect(Thread::unpark);
    }

    /// Fails the jobs that wait and any that come later, and ends the workers.
    pub(super) fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        state.due += state.sleeping.len();
        let (models, sleeping) = (take(&mut state.models), take(&mut state.sleeping));
        drop(state);
        sleeping.iter().for_each(Thread::unpark);
        drop(models);
    }
}

impl State {
    fn position(&self, served: &Arc<Served>) -> Option<usize> {
        let mut models = self.models.iter();
        models.position(|waiting| Arc::ptr_eq(&waiting.served, served))
    }

    fn worker_to_wake(&mut self) -> Option<Thread> {
        if self.models.is_empty() || self.due > 0 {
            return None;
        }
        self.sleeping.pop().inspect(|_| self.due += 1)
    }
}

impl Waiting {
    /// The oldest jobs. If they are many, a share is left for each of the `idle` workers.
    fn take_burst(&mut self, idle: usize) -> Burst {
        let share = self.jobs.len().div_ceil(idle + 1);
        let (mut jobs, mut bytes, mut time) = (VecDeque::new(), 0, Duration::ZERO);
        while jobs.len() < MAX_BURST_CALLS
            && time < LONG_BURST
            && (jobs.len() < share || time < SHORT_BURST)
            && let Some((_, job)) = self.jobs.pop_first()
        {
            bytes += job.bytes;
            time = self.served.estimate(bytes).unwrap_or(LONG_BURST);
            jobs.push_back(job);
        }
        self.bytes -= bytes;
        Burst {
            served: self.served.clone(),
            jobs,
            is_short: time < SHORT_BURST,
        }
    }
}
