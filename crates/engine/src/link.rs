//! What the threads of one attachment share, and how a change reaches the data path.
//!
//! Each queue reads from a private snapshot, a [`View`]. Whoever adds a mapping or a model
//! publishes a new view and goes on: a queue compares generations after it fetches a descriptor, so
//! it is never behind the tenant. Whoever removes one also waits until every queue has let go,
//! or, for a mapping, until its thread is [quiescent](crate::quiescence).

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};
use std::sync::{Arc, Mutex};
use std::thread::Thread;

use microtome_abi::QueueId;
use microtome_abi::doorbell::SleepFlag;
use microtome_os::SharedMemory;

use crate::data::ModelTable;
use crate::dma::DmaTable;
use crate::executor::Executor;
use crate::list::GraphTable;
use crate::lock;
use crate::memory::MemoryTable;
use crate::metrics::QueryTable;

/// How the engine reaches a driver. Neither call may block.
pub trait Signals: Send + Sync {
    /// Raises a queue's MSI-X vector.
    fn interrupt(&self, queue: QueueId);

    /// Says why the function has failed. Some ops will never complete, and the device has let go
    /// of their buffers.
    fn fail(&self, reason: &str);
}

/// Everything that a descriptor can name.
#[derive(Clone, Default)]
pub(crate) struct View {
    pub dma: DmaTable,
    pub models: ModelTable,
    pub memory: MemoryTable,
    pub graphs: GraphTable,
    pub queries: QueryTable,
}

pub(crate) struct Link {
    /// Tells this attachment's queues from the others on an executor.
    pub id: u64,
    pub doorbells: Arc<SharedMemory>,
    pub signals: Arc<dyn Signals>,
    /// Set while the device is stopped. It is also the flag that cancels a list's running work.
    pub halted: AtomicBool,
    /// The same for each queue pair, whose ops can also be cancelled alone.
    cancelled: [AtomicBool; QueueId::COUNT],
    failed: AtomicBool,
    resetting: AtomicBool,
    /// Set while a slow reset goes on in the background. The data path then finds nothing mapped.
    dma_suspended: AtomicBool,
    /// Whether the client gives up on a reply that is late, as QEMU does.
    has_deadline: AtomicBool,
    on_failure: Mutex<Box<dyn Fn() + Send>>,
    generation: AtomicU64,
    view: Mutex<View>,
    /// Held by the admin thread while it touches tenant memory.
    admin_dma: Mutex<()>,
    executors: Mutex<[Option<Arc<Executor>>; QueueId::COUNT]>,
    /// The threads that sleep while one of their lists waits for a signal.
    parked: Mutex<Vec<Thread>>,
    has_parked: AtomicBool,
}

impl Link {
    pub(crate) fn new(doorbells: Arc<SharedMemory>, signals: Arc<dyn Signals>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            doorbells,
            signals,
            halted: AtomicBool::new(true),
            cancelled: [const { AtomicBool::new(true) }; QueueId::COUNT],
            failed: AtomicBool::new(false),
            resetting: AtomicBool::new(false),
            dma_suspended: AtomicBool::new(false),
            has_deadline: AtomicBool::new(false),
            on_failure: Mutex::new(Box::new(|| {})),
            generation: AtomicU64::new(0),
            view: Mutex::default(),
            admin_dma: Mutex::default(),
            executors: Mutex::new([const { None }; QueueId::COUNT]),
            parked: Mutex::default(),
            has_parked: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(crate) fn is_halted(&self) -> bool {
        self.halted.load(Ordering::Relaxed)
    }

    /// Cancels all work, or lets it run again.
    pub(crate) fn set_halted(&self, is_halted: bool) {
        for flag in std::iter::once(&self.halted).chain(&self.cancelled) {
            flag.store(is_halted, Ordering::SeqCst);
        }
    }

    /// The flag that cancels the work of a queue pair.
    #[inline]
    pub(crate) fn cancelled(&self, queue: QueueId) -> &AtomicBool {
        &self.cancelled[queue.index()]
    }

    /// Cancels the work of one queue pair until [`Self::resume`].
    pub(crate) fn cancel(&self, queue: QueueId) {
        self.cancelled(queue).store(true, Ordering::SeqCst);
    }

    pub(crate) fn resume(&self, queue: QueueId) {
        let flag = self.cancelled(queue);
        // Cleared before the look at `halted`, so that a reset on another thread is not undone.
        flag.store(false, Ordering::SeqCst);
        flag.fetch_or(self.halted.load(Ordering::SeqCst), Ordering::SeqCst);
    }

    pub(crate) fn has_deadline(&self) -> bool {
        self.has_deadline.load(Ordering::Relaxed)
    }

    pub(crate) fn set_deadline(&self) {
        self.has_deadline.store(true, Ordering::Relaxed);
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }

    pub(crate) fn is_resetting(&self) -> bool {
        self.resetting.load(Ordering::Relaxed)
    }

    /// Whether the driver is about to lose the function, by a failure or a reset. No op completes then.
    #[inline]
    pub(crate) fn is_ending(&self) -> bool {
        // Orders the look at `halted` that led here before these.
        fence(Ordering::Acquire);
        self.has_failed() || self.is_resetting()
    }

    /// Cancels all work, until [`Self::recover`].
    pub(crate) fn begin_reset(&self) {
        self.resetting.store(true, Ordering::Relaxed);
        self.set_halted(true);
    }

    /// Ends all work. The admin queue's server tells the driver, once no other thread can touch a buffer.
    pub(crate) fn fail(&self) {
        self.failed.store(true, Ordering::Relaxed);
        self.set_halted(true);
        lock(&self.on_failure)();
    }

    /// Sets how [`Self::fail`] wakes the admin queue's server.
    pub(crate) fn on_failure(&self, wake: impl Fn() + Send + 'static) {
        *lock(&self.on_failure) = Box::new(wake);
    }

    /// Forgets a failure or a reset. Call it when the attachment has no queue left.
    pub(crate) fn recover(&self) {
        self.failed.store(false, Ordering::Relaxed);
        self.resetting.store(false, Ordering::Relaxed);
        self.dma_suspended.store(false, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    pub(crate) fn snapshot(&self) -> (u64, View) {
        let view = lock(&self.view);
        let mut copy = view.clone();
        copy.dma = self.reachable(&view.dma);
        (self.generation(), copy)
    }

    /// The newest DMA table.
    pub(crate) fn dma(&self) -> DmaTable {
        self.reachable(&lock(&self.view).dma)
    }

    fn reachable(&self, dma: &DmaTable) -> DmaTable {
        match self.dma_suspended.load(Ordering::Relaxed) {
            true => DmaTable::default(),
            false => dma.clone(),
        }
    }

    /// Changes the view. Returns the old one, so that its last owner is not a polling thread.
    pub(crate) fn publish<R>(&self, change: impl FnOnce(&mut View) -> R) -> (R, View) {
        let mut view = lock(&self.view);
        let old = view.clone();
        let result = change(&mut view);
        self.generation.fetch_add(1, Ordering::Release);
        (result, old)
    }

    /// Waits until nothing uses a view older than the current one, then frees `old`.
    pub(crate) fn retire(&self, old: View) {
        drop(lock(&self.admin_dma));
        for executor in self.executors() {
            executor.change(|runner| runner.refresh());
        }
        drop(old);
    }

    /// Waits until nothing can touch memory that the newest DMA table lacks. A thread that is
    /// computing may hold an older table for longer, but will not use it.
    pub(crate) fn revoke_old_dma(&self) {
        drop(lock(&self.admin_dma));
        for executor in self.executors() {
            executor.revoke_old_dma();
        }
    }

    /// Puts all tenant memory out of reach until [`Self::recover`], and keeps its mappings.
    pub(crate) fn suspend_dma(&self) {
        // The view's lock orders the flag before the next look at the table.
        self.publish(|_| self.dma_suspended.store(true, Ordering::Relaxed));
        self.revoke_old_dma();
    }

    /// Lets the admin thread touch tenant memory. Unmapping waits for it.
    pub(crate) fn with_dma<R>(&self, access: impl FnOnce(&DmaTable) -> R) -> R {
        let _in_use = lock(&self.admin_dma);
        access(&self.dma())
    }

    /// Interrupts the driver if it sleeps on this queue. Call it after writing completions.
    #[inline]
    pub(crate) fn notify(&self, queue: QueueId) {
        if SleepFlag::of_driver(&self.doorbells, queue).take() {
            self.signals.interrupt(queue);
        }
    }

    /// Has the next signal wake the calling thread. Fence, and look at the words again, before sleeping.
    pub(crate) fn wake_me_on_signal(&self) {
        let (mut parked, this) = (lock(&self.parked), std::thread::current());
        if parked.iter().all(|thread| thread.id() != this.id()) {
            parked.push(this);
        }
        self.has_parked.store(true, Ordering::Relaxed);
    }

    /// Wakes whoever may wait for a word that a list has just stored.
    #[inline]
    pub(crate) fn announce_signal(&self, queue: QueueId) {
        // Its fence also orders the word before the look at `has_parked`.
        self.notify(queue);
        if self.has_parked.load(Ordering::Relaxed) {
            let mut parked = lock(&self.parked);
            self.has_parked.store(false, Ordering::Relaxed);
            parked.drain(..).for_each(|thread| thread.unpark());
        }
    }

    pub(crate) fn executor(&self, queue: QueueId) -> Option<Arc<Executor>> {
        lock(&self.executors)[queue.index()].clone()
    }

    pub(crate) fn set_executor(&self, queue: QueueId, executor: Option<Arc<Executor>>) {
        lock(&self.executors)[queue.index()] = executor;
    }

    /// The executors that serve this attachment, each once.
    pub(crate) fn executors(&self) -> Vec<Arc<Executor>> {
        let mut distinct: Vec<_> = lock(&self.executors).iter().flatten().cloned().collect();
        distinct.sort_by_key(Arc::as_ptr);
        distinct.dedup_by_key(|executor| Arc::as_ptr(executor));
        distinct
    }
}
