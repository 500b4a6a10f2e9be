//! A [`Runner`] and the thread that drives it: one of the engine's, or the driver's own.

use std::collections::BTreeMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use microtome_abi::QueueId;
use microtome_compiler::{Budget, Error};
use microtome_os::wait::Backoff;

use crate::backend::{Backend, Lane};
use crate::crew::{self, Crew, Pool};
use crate::data::Runner;
use crate::floating_point::DefaultMode;
use crate::lending::Loans;
use crate::lock;
use crate::quiescence::Quiescence;

/// How often an unmap that waits for a thread looks whether that has become quiescent.
const QUIESCENCE_POLL: Duration = Duration::from_micros(200);

/// Lanes after the first only overlap copies with compute, so they take at most a quarter of the quota.
const SPARE_LANES_DIVISOR: usize = 4;

/// The largest lane that a thread keeps for the short ops that pass a long one.
const MAX_SPARE_BYTES: usize = 16 << 20;

type Change = Box<dyn FnOnce(&mut Runner) + Send>;

pub(crate) struct Executor {
    driver: Driver,
    lanes: Mutex<LaneSizes>,
    /// Set when a change finds that a panic has ended the runner.
    dead: AtomicBool,
}

enum Driver {
    /// The thread owns its runner, and applies changes between batches.
    Thread {
        changes: Sender<Option<Change>>,
        has_changes: Arc<AtomicBool>,
        /// Its own, and those of the threads that it may lend a queue to.
        quiescence: Vec<Arc<Quiescence>>,
        thread: Option<JoinHandle<()>>,
    },
    Inline {
        /// The data path only ever tries this lock. A panic leaves nothing in it.
        runner: Box<Mutex<Option<Runner>>>,
        /// Changes that wait for the lock, which a busy data path would otherwise always win.
        waiting: AtomicUsize,
    },
}

/// What the lanes hold, and what each queue that shares them needs.
#[derive(Default)]
struct LaneSizes {
    current: Option<usize>,
    spare: Option<usize>,
    needs: BTreeMap<(u64, QueueId), Option<usize>>,
}

impl Executor {
    pub(crate) fn inline(runner: Runner) -> Self {
        Self::new(Driver::Inline {
            runner: Box::new(Mutex::new(Some(runner))),
            waiting: AtomicUsize::new(0),
        })
    }

    fn new(driver: Driver) -> Self {
        Self {
            driver,
            lanes: Mutex::default(),
            dead: AtomicBool::new(false),
        }
    }

    /// Starts a thread that calls `settle`, and then serves `runner` until the executor is dropped.
    pub(crate) fn thread(
        name: &str,
        runner: Runner,
        (crew, seat): (Arc<Crew>, usize),
        loans: Option<Loans>,
        settle: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let (changes, inbox) = mpsc::channel();
        let has_changes = Arc::new(AtomicBool::new(false));
        let flag = has_changes.clone();
        let mut quiescence = vec![runner.quiescence().clone()];
        quiescence.extend(loans.iter().flat_map(Loans::quiescence));
        let thread = microtome_os::thread::spawn(name, move || {
            settle();
            crew.serve(seat, || serve(runner, &inbox, &flag, loans));
        })?;
        Ok(Self::new(Driver::Thread {
            changes,
            has_changes,
            quiescence,
            thread: Some(thread),
        }))
    }

    /// Waits for a dead thread to finish unwinding, which frees its seat.
    pub(crate) fn wait_for_exit(&self) {
        if let Driver::Thread {
            thread: Some(thread),
            ..
        } = &self.driver
        {
            while !thread.is_finished() {
                std::thread::yield_now();
            }
        }
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.dead.load(Ordering::Relaxed)
    }

    pub(crate) fn wake(&self) {
        if let Driver::Thread {
            thread: Some(thread),
            ..
        } = &self.driver
        {
            thread.thread().unpark();
        }
    }

    /// Runs `change` between two batches and waits for it. Returns `None` if the runner has died.
    pub(crate) fn change<R: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Runner) -> R + Send + 'static,
    ) -> Option<R> {
        let result = match &self.driver {
            Driver::Inline { runner, waiting } => {
                waiting.fetch_add(1, Ordering::Relaxed);
                let mut runner = lock(runner);
                waiting.fetch_sub(1, Ordering::Relaxed);
                contain(&mut runner, |runner| {
                    runner.drain();
                    change(runner)
                })
            }
            Driver::Thread { .. } => {
                let (reply, result) = mpsc::sync_channel(1);
                self.post(Some(Box::new(move |runner| {
                    drop(reply.send(change(runner)))
                })));
                result.recv().ok()
            }
        };
        self.dead.fetch_or(result.is_none(), Ordering::Relaxed);
        result
    }

    /// As [`Self::change`], and returns false if it is still to be made after `limit`.
    pub(crate) fn change_within(
        &self,
        limit: std::time::Duration,
        change: impl FnOnce(&mut Runner) + Send + 'static,
    ) -> bool {
        if let Driver::Inline { .. } = self.driver {
            self.change(change);
            return true;
        }
        // The channel closes when the change has run, or when the thread has died.
        let (pending, done) = mpsc::channel::<()>();
        self.post(Some(Box::new(move |runner| {
            change(runner);
            drop(pending);
        })));
        done.recv_timeout(limit) != Err(mpsc::RecvTimeoutError::Timeout)
    }

    /// Returns once the runner is sure to use no DMA table but the newest. Unlike a change, that
    /// does not wait for a batch that is only computing.
    pub(crate) fn revoke_old_dma(&self) {
        let Driver::Thread { quiescence, .. } = &self.driver else {
            self.change(Runner::refresh);
            return;
        };
        let mut left = Vec::from_iter(quiescence);
        let mut invalidate = || {
            left.retain(|thread| !thread.invalidate());
            left.is_empty()
        };
        if invalidate() {
            return;
        }

        // The channel closes when the change has run, or when the thread has died.
        let (pending, done) = mpsc::channel::<()>();
        self.post(Some(Box::new(move |runner| {
            runner.refresh();
            drop(pending);
        })));
        while done.recv_timeout(QUIESCENCE_POLL) == Err(RecvTimeoutError::Timeout) && !invalidate()
        {
        }
    }

    /// Sends the thread a change, or with `None` tells it to end.
    fn post(&self, message: Option<Change>) {
        if let Driver::Thread {
            changes,
            has_changes,
            ..
        } = &self.driver
            && changes.send(message).is_ok()
        {
            has_changes.store(true, Ordering::Release);
            self.wake();
        }
    }

    pub(crate) fn queue_count(&self) -> usize {
        lock(&self.lanes).needs.len()
    }

    /// Makes the lanes big enough for a queue whose largest plan needs `bytes`, and no bigger than
    /// any queue needs. `None` is a queue with no plan.
    pub(crate) fn reserve(
        &self,
        queue: (u64, QueueId),
        bytes: Option<usize>,
        backend: &dyn Backend,
        budget: &Budget,
    ) -> Result<(), Error> {
        let mut sizes = lock(&self.lanes);
        if bytes > sizes.current {
            self.resize(&mut sizes, bytes, backend, budget)?;
        }
        sizes.needs.insert(queue, bytes);
        self.shrink(&mut sizes, backend, budget);
        Ok(())
    }

    pub(crate) fn release(&self, queue: (u64, QueueId), backend: &dyn Backend, budget: &Budget) {
        let mut sizes = lock(&self.lanes);
        sizes.needs.remove(&queue);
        self.shrink(&mut sizes, backend, budget);
    }

    fn shrink(&self, sizes: &mut LaneSizes, backend: &dyn Backend, budget: &Budget) {
        let needed = sizes.needs.values().copied().max().flatten();
        if needed < sizes.current {
            // Without room for the smaller lanes, the larger ones go on serving.
            let _ = self.resize(sizes, needed, backend, budget);
        }

        let is_shared = sizes.needs.len() > 1 && !backend.offloads();
        let largest = MAX_SPARE_BYTES.min(budget.limit() / SPARE_LANES_DIVISOR / 2);
        let spare = is_shared.then(|| sizes.current.unwrap_or(0).min(largest));
        if spare != sizes.spare {
            // Without room for it, short ops wait their turn.
            let lane = spare.and_then(|bytes| Some((backend.lane(bytes, budget).ok()?, bytes)));
            drop(self.change(|runner| runner.replace_spare(lane)));
            sizes.spare = spare;
        }
    }

    fn resize(
        &self,
        sizes: &mut LaneSizes,
        bytes: Option<usize>,
        backend: &dyn Backend,
        budget: &Budget,
    ) -> Result<(), Error> {
        let lanes = match bytes {
            Some(bytes) => new_lanes(bytes, backend, budget)?,
            None => Vec::new(),
        };
        drop(self.change(move |runner| runner.replace_lanes(lanes, bytes)));
        sizes.current = bytes;
        Ok(())
    }
}

/// One lane, and as many more as the back end can use and the quota can spare.
fn new_lanes(
    bytes: usize,
    backend: &dyn Backend,
    budget: &Budget,
) -> Result<Vec<Box<dyn Lane>>, Error> {
    let affordable = budget.limit() / SPARE_LANES_DIVISOR / bytes.max(1);
    let first = backend.lane(bytes, budget)?;
    let spare = (1..backend.lanes())
        .take(affordable)
        .map_while(|_| backend.lane(bytes, budget).ok());
    Ok([first].into_iter().chain(spare).collect())
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.post(None);
        if let Driver::Thread { thread, .. } = &mut self.driver
            && let Some(thread) = thread.take()
            && thread.thread().id() != std::thread::current().id()
        {
            // A panic has been reported already, and its drivers told.
            let _ = thread.join();
        }
    }
}

fn serve(
    mut runner: Runner,
    inbox: &Receiver<Option<Change>>,
    has_changes: &AtomicBool,
    mut loans: Option<Loans>,
) {
    let _mode = DefaultMode::enter();
    let mut backoff = Backoff::default();
    loans.iter_mut().for_each(Loans::wake);
    loop {
        if has_changes.load(Ordering::Relaxed) && has_changes.swap(false, Ordering::Acquire) {
            runner.drain();
            loans.iter_mut().for_each(|it| it.recall(&mut runner));
            loop {
                match inbox.try_recv() {
                    Ok(Some(change)) => change(&mut runner),
                    Err(TryRecvError::Empty) => break,
                    Ok(None) | Err(TryRecvError::Disconnected) => return,
                }
            }
        }

        let progressed = runner.step();
        if let Some(loans) = &mut loans {
            loans.tend(&mut runner, progressed);
        }
        if progressed {
            crew::end_run();
            backoff.reset();
        } else if runner.assist() {
            backoff.reset();
        } else if runner.is_waiting_for_backend()
            || (runner.never_sleep && runner.has_queues())
            || crew::expects_launch()
        {
            backoff.pause_awake();
        } else if backoff.pause() {
            runner.sleep(|| loans.as_mut().map_or_else(crew::sleep, Loans::sleep));
        }
    }
}

/// The engine's half of an inline queue pair, for the driver to run on its own thread.
pub struct InlineQueue {
    pub(crate) executor: Arc<Executor>,
    pub(crate) pool: Option<Arc<Pool>>,
}

impl InlineQueue {
    /// Runs one batch, and returns whether anything happened. It never waits: while an admin
    /// command holds the queue, or the thread of another that shares its lanes, it does nothing.
    #[inline]
    pub fn run(&self) -> bool {
        if let Driver::Inline { runner, waiting } = &self.executor.driver
            && waiting.load(Ordering::Relaxed) == 0
            && let Ok(mut runner) = runner.try_lock()
        {
            let _mode = DefaultMode::enter();
            let mut step = || contain(&mut runner, Runner::step).unwrap_or(false);
            return match &self.pool {
                Some(pool) => pool.visit(step),
                None => step(),
            };
        }
        false
    }
}

/// Uses an inline runner. A panic ends it, as it would end a thread's, and stays out of the caller.
#[inline]
fn contain<R>(slot: &mut Option<Runner>, action: impl FnOnce(&mut Runner) -> R) -> Option<R> {
    let runner = slot.as_mut()?;
    let result = catch_unwind(AssertUnwindSafe(|| action(runner)));
    result.inspect_err(|_| *slot = None).ok()
}
