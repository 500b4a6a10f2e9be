//! The resources of one VF, which all its clients share: a back end, a quota and a team of threads.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use microtome_abi::QueueId;
use microtome_compiler::Budget;
use microtome_os::scheduling::ThreadId;
use microtome_os::topology::move_to;

use crate::admin::{Server, SharedModels};
use crate::backend::Backend;
use crate::counters::{Counters, Meter};
use crate::crew::{Crew, Pool};
use crate::data::Runner;
use crate::executor::Executor;
use crate::lending::{Borrower, Loans, Neighbourhood, Words};
use crate::lock;
use crate::screen::Screen;

/// What an [`Engine`] is given.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The processors that its threads may use. They inherit no affinity.
    pub cores: Vec<usize>,
    /// The most polling threads, at least 1. With one for each core, each is pinned to its own.
    pub threads: usize,
    /// The NUMA node that it reports.
    pub numa_node: Option<u32>,
    /// The quota of device memory.
    pub memory_bytes: usize,
    /// The most tenant memory that its clients may map, together.
    pub dma_bytes: u64,
    /// Poll an idle queue for ever, instead of sleeping until kicked.
    pub never_sleep: bool,
    /// Where its drivers are.
    pub drivers: Drivers,
    /// Present if it lends its cores and borrows others: where it tells its neighbours of itself.
    pub lending: Option<Arc<Words>>,
}

/// Where the drivers of an [`Engine`] are, which decides whose threads do its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drivers {
    /// In other processes.
    Remote,
    /// In this process, so they may have inline queues.
    Embedded,
    /// In this process, and their threads run admin commands as well as inline queues. The engine
    /// has no thread until it is given a list.
    Inline {
        /// Whether a large launch is shared with a pool, among [`Settings::threads`] threads in all.
        has_helpers: bool,
    },
}

impl Settings {
    pub(crate) fn is_embedded(&self) -> bool {
        self.drivers != Drivers::Remote
    }

    /// The processors that one polling thread may use.
    pub(crate) fn cores_of_thread(&self, index: usize) -> Vec<usize> {
        match self.cores.get(index) {
            Some(&core) if self.threads == self.cores.len() => vec![core],
            _ => self.cores.clone(),
        }
    }
}

/// One VF.
pub struct Engine {
    pub(crate) backend: Arc<dyn Backend>,
    /// A recut replaces them.
    pub(crate) settings: Mutex<Arc<Settings>>,
    pub(crate) clients: Mutex<Vec<Weak<Server>>>,
    pub(crate) shared_models: Arc<SharedModels>,
    pub(crate) budget: Budget,
    pub(crate) counters: Arc<Counters>,
    pub(crate) screen: OnceLock<Box<dyn Screen>>,
    /// Each starts when a queue first needs it, or with the first queue if they share launches.
    pub(crate) threads: Mutex<Vec<Arc<Executor>>>,
    /// The one executor of all inline queues, if the back end offloads.
    shared_inline: Mutex<Weak<Executor>>,
    pub(crate) crew: Arc<Crew>,
    /// Helps the callers of inline queues.
    pub(crate) pool: Option<Arc<Pool>>,
    shares_launches: bool,
    /// Present if the VF is elastic.
    borrower: Option<Arc<Borrower>>,
    is_retired: AtomicBool,
}

impl Engine {
    /// An idle engine. `counters` have room for the most threads that it may ever be given.
    pub fn new(backend: Arc<dyn Backend>, settings: Settings, counters: Counters) -> Arc<Self> {
        let crew = Arc::new(Crew::with_room(settings.threads, counters.threads()));
        let counters = Arc::new(counters);
        let borrower =
            (settings.lending.clone()).map(|words| Borrower::start(words, &crew, &counters));
        let sharing =
            backend.for_threads(borrower.as_ref().map_or(settings.threads, |_| crew.room()));
        let has_helpers = settings.drivers == Drivers::Inline { has_helpers: true };
        Arc::new(Self {
            pool: (has_helpers && settings.threads > 1)
                .then(|| Pool::shared(&settings.cores, settings.threads)),
            shares_launches: sharing.is_some(),
            borrower,
            crew,
            backend: sharing.unwrap_or(backend),
            budget: Budget::new(settings.memory_bytes),
            settings: Arc::new(settings).into(),
            clients: Mutex::default(),
            shared_models: Arc::default(),
            counters,
            screen: OnceLock::new(),
            threads: Mutex::default(),
            shared_inline: Mutex::default(),
            is_retired: AtomicBool::new(false),
        })
    }

    /// Where its use is counted.
    pub fn counters(&self) -> &Arc<Counters> {
        &self.counters
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        lock(&self.settings).clone()
    }

    /// How many threads its plans are laid out for. An elastic VF may borrow all that it has room for.
    pub(crate) fn plan_threads(&self) -> usize {
        (self.borrower.as_ref()).map_or(self.settings().threads, |_| self.crew.room())
    }

    /// The threads that run on borrowed cores. The engine moves them, and changes their class.
    pub fn borrowing_threads(&self) -> Vec<ThreadId> {
        (self.borrower.as_ref()).map_or(Vec::new(), |borrower| borrower.thread_ids())
    }

    /// Tells an elastic engine whose cores it may borrow from now on.
    pub fn set_neighbourhood(&self, neighbourhood: Neighbourhood) {
        if let Some(borrower) = &self.borrower {
            borrower.set_neighbourhood(neighbourhood);
        }
    }

    /// Has every model pass `screen` from now on. Only the first call counts.
    pub fn screen_models(&self, screen: Box<dyn Screen>) {
        self.screen.get_or_init(|| screen);
    }

    /// Answers no admin command from now on. One that is broken off because the VF is being reset
    /// then ends with the loss of the device, and not with a refusal that blames its model.
    pub fn retire(&self) {
        self.is_retired.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::Relaxed)
    }

    /// The thread with the fewest queues. One that has died is replaced first.
    pub(crate) fn least_busy_thread(&self) -> io::Result<Arc<Executor>> {
        let mut threads = lock(&self.threads);
        for (index, thread) in threads.iter_mut().enumerate() {
            if thread.is_dead() {
                thread.wait_for_exit();
                *thread = self.start_thread(index)?;
            }
        }
        self.start_missing_threads(&mut threads)?;

        let (index, count) = (threads.len(), self.settings().threads);
        if let Some(thread) = threads
            .iter()
            .take(count)
            .min_by_key(|thread| thread.queue_count())
            && (thread.queue_count() == 0 || index >= count)
        {
            return Ok(thread.clone());
        }
        let thread = self.start_thread(index)?;
        threads.push(thread.clone());
        Ok(thread)
    }

    /// Threads that share launches are all needed as soon as one is.
    pub(crate) fn start_missing_threads(&self, threads: &mut Vec<Arc<Executor>>) -> io::Result<()> {
        if self.shares_launches {
            for index in threads.len()..self.settings().threads {
                threads.push(self.start_thread(index)?);
            }
        }
        Ok(())
    }

    fn start_thread(&self, index: usize) -> io::Result<Arc<Executor>> {
        let (settings, mut runner) = (self.settings(), self.runner(index));
        runner.never_sleep = settings.never_sleep;
        let cores = settings.cores_of_thread(index);
        let name = format!("microtome-{index}");
        let settle = move || move_to(&cores);
        let loans = (self.borrower.clone())
            .map(|borrower| Loans::new(borrower, index, self.backend.clone(), self.budget.clone()));
        let seat = (self.crew.clone(), index);
        Executor::thread(&name, runner, seat, loans, settle).map(Arc::new)
    }

    pub(crate) fn inline_executor(&self, queue: QueueId) -> Arc<Executor> {
        let start = |slot| {
            Arc::new(Executor::inline(
                self.runner(self.counters.threads() + slot),
            ))
        };
        if !self.backend.offloads() {
            return start(queue.index());
        }

        let mut shared = lock(&self.shared_inline);
        let executor = shared.upgrade().filter(|executor| !executor.is_dead());
        let executor = executor.unwrap_or_else(|| start(0));
        *shared = Arc::downgrade(&executor);
        executor
    }

    fn runner(&self, number: usize) -> Runner {
        Runner::new(Meter::new(self.counters.clone(), number))
    }

    pub(crate) fn publish_memory_use(&self) {
        self.counters.publish_memory_use(&self.budget);
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // First, since they take their queues back from the borrowing threads.
        lock(&self.threads).clear();
        self.borrower.iter().for_each(|borrower| borrower.close());
    }
}
