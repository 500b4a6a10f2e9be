//! Some SMs of a card, with memory of their own.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use microtome_compiler::Budget;
use microtome_engine::backend::{Backend, Extent};
use microtome_engine::counters::Counters;

use crate::card::Lease;
use crate::error::{Error, Result};
use crate::kernels::{Kernel, fixed_programs};
use crate::lending::{Borrower, InUse, Width};
use crate::memory::{Arena, locked_limit};
use crate::nvidia::driver::{Context, Function, Module, Registration};
use crate::nvidia::stream::Stream;
use crate::run::{GpuBackend, GraphBuilder};
use crate::schedule::narrow;
use crate::variants::Target;
use crate::{Card, Precision, lock};

/// A green context and an arena, or the whole card and an arena.
pub struct Slice {
    /// Every thread that prepares a plan or a lane takes this, and of the data path only stages do.
    pub(crate) builder: Mutex<GraphBuilder>,
    pub(crate) device_memory: Arc<Arena>,
    pub(crate) staging: Arc<Arena>,
    /// For reading and writing a tenant's device memory, which must not wait for the graph builder.
    pub(crate) copy_stream: Stream,
    /// Bounds the tenant's memory that is locked for DMA.
    locked: Budget,
    is_abandoned: AtomicBool,
    /// In the order of [`Kernel`].
    functions: Vec<Function>,
    _modules: Vec<Module>,
    /// These two change only while the builder is locked.
    context: Mutex<Arc<Context>>,
    sm_count: AtomicUsize,
    /// Whether its quota has changed since it was cut. Its arena may then be in pieces.
    is_resized: AtomicBool,
    /// Present while it is elastic, as the flag says to a slice that should not take the lock.
    borrower: Mutex<Option<Borrower>>,
    is_elastic: AtomicBool,
    lease: Lease,
}

impl Slice {
    pub(crate) fn new(
        lease: Lease,
        context: Context,
        sm_count: usize,
        bytes: usize,
    ) -> Result<Arc<Self>> {
        let context = Arc::new(context);
        let (mut modules, mut functions) = (Vec::new(), Vec::new());
        for (image, (_, kernels)) in lease.card.images.iter().zip(fixed_programs()) {
            // SAFETY: the compiler made it.
            let module = unsafe { Module::load(&context, image) }?;
            for &kernel in kernels {
                let shared =
                    (kernel == Kernel::Resident).then(|| lease.card.capability.max_shared_bytes());
                functions.push(module.function(kernel.name(), shared.map(narrow))?);
            }
            modules.push(module);
        }

        let stream = Stream::new(&context)?;
        Ok(Arc::new(Self {
            device_memory: Arena::device(&context, bytes, &stream)?,
            staging: Arena::pinned(&context, bytes),
            builder: Mutex::new(GraphBuilder::new(stream)),
            locked: Budget::new(locked_limit(bytes)),
            is_abandoned: AtomicBool::new(false),
            copy_stream: Stream::new(&context)?,
            functions,
            _modules: modules,
            context: context.into(),
            sm_count: sm_count.into(),
            is_resized: AtomicBool::new(false),
            borrower: Mutex::default(),
            is_elastic: AtomicBool::new(false),
            lease,
        }))
    }

    /// The card that it was cut from.
    pub fn card(&self) -> &Card {
        &self.lease.card
    }

    /// The SMs that its kernels run on.
    pub fn sm_count(&self) -> usize {
        self.sm_count.load(Ordering::Relaxed)
    }

    /// The context of the plans that are prepared from now on.
    pub(crate) fn context(&self) -> Arc<Context> {
        lock(&self.context).clone()
    }

    /// Moves to `sms` SMs, among which are as many of its own as can be.
    ///
    /// A plan goes on running on the SMs that it was prepared for, since a library's algorithm may
    /// need them all. So prepare every plan again before another slice takes the SMs that are given up.
    pub fn set_sms(&self, sms: usize) -> Result<()> {
        let mut builder = lock(&self.builder);
        if sms != self.sm_count() {
            let context = Arc::new(self.lease.resize(sms)?);
            builder.move_to(Stream::new(&context)?);
            *lock(&self.context) = context;
            self.sm_count.store(sms, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Lends its SMs while it has no work, and borrows with this priority those that others leave
    /// idle. What it borrows is counted in `counters`.
    pub fn make_elastic(&self, priority: i32, counters: &Arc<Counters>) {
        let mut borrower = lock(&self.borrower);
        (borrower.get_or_insert_with(|| Borrower::new(priority, counters.clone()))).priority =
            priority;
        self.is_elastic.store(true, Ordering::Relaxed);
        self.lease.set_lent(true);
    }

    /// Neither lends nor borrows, as a new slice does not.
    pub fn make_fixed(&self) {
        self.lease.set_lent(false);
        self.is_elastic.store(false, Ordering::Relaxed);
        let borrower = lock(&self.borrower).take();
        // Only now, since destroying its contexts takes time.
        drop(borrower);
    }

    /// Keeps borrowers off an elastic slice's SMs for as long as the result lives.
    pub(crate) fn mark_in_use(&self) -> Option<InUse> {
        let is_elastic = self.is_elastic.load(Ordering::Relaxed);
        is_elastic.then(|| self.card().table.mark(self.lease.group_set()))
    }

    /// Call it before a batch [marks](Self::mark_in_use) the slice. Returns whether that may borrow.
    pub(crate) fn begin_batch(&self) -> bool {
        let begin = |it: &mut Borrower| it.begin_batch(&self.card().table, self.lease.group_set());
        self.is_elastic.load(Ordering::Relaxed) && self.with_borrower(begin) == Some(true)
    }

    /// The most SMs that a piece of work which starts now may run on, if those are more than its own.
    pub(crate) fn choose_width(&self) -> Option<Arc<Width>> {
        self.with_borrower(|borrower| borrower.choose(self.card(), self.lease.group_set()))?
    }

    pub(crate) fn with_borrower<T>(&self, action: impl FnOnce(&mut Borrower) -> T) -> Option<T> {
        lock(&self.borrower).as_mut().map(action)
    }

    /// Makes room for a quota of `bytes`. The card gets no memory back before the slice is dropped.
    pub fn set_quota(&self, bytes: usize) -> Result<()> {
        self.is_resized.store(true, Ordering::Relaxed);
        let stream = Stream::new(&self.context())?;
        for arena in [&self.device_memory, &self.staging] {
            arena.set_quota(bytes, &stream)?;
        }
        // Memory that is locked stays so until its tenant unmaps it.
        let _ = (self.locked).set_limit(locked_limit(bytes).max(self.locked.used()));
        Ok(())
    }

    /// Whether it is as a new slice of these sizes would be.
    pub fn is_like(&self, sms: usize, arena_bytes: usize) -> bool {
        !self.is_resized.load(Ordering::Relaxed)
            && (self.sm_count(), self.arena_bytes()) == (sms, arena_bytes)
    }

    /// The size of its arena on the card.
    pub fn arena_bytes(&self) -> usize {
        self.device_memory.kept_bytes()
    }

    pub(crate) fn target(&self) -> Target {
        Target {
            capability: self.card().capability,
            sms: self.sm_count(),
        }
    }

    /// How many SMs of a Hopper card it is worth in the worst case.
    pub(crate) fn worst_case_sms(&self) -> usize {
        self.sm_count().div_ceil(self.card().capability.slowdown())
    }

    /// A back end that runs in this slice. A card without TF32 computes that precision as `f32`.
    pub fn backend(self: &Arc<Self>, precision: Precision) -> Arc<dyn Backend> {
        let precision = match precision {
            Precision::Tf32 if !self.card().capability.has_tf32() => Precision::F32,
            precision => precision,
        };
        Arc::new(GpuBackend {
            slice: self.clone(),
            precision,
        })
    }

    /// Makes a plan or a graph that is being prepared fail soon, and every later one. Its tenant has
    /// gone.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Release);
    }

    pub(crate) fn check_abandoned(&self) -> Result<()> {
        match self.is_abandoned.load(Ordering::Acquire) {
            true => Err(Error::Refused("the VF is being reset".into())),
            false => Ok(()),
        }
    }

    /// Does something off the data path. If it fails, that may be from a fault, which has broken
    /// the context for every slice.
    pub(crate) fn checking_for_fault<T, E>(
        &self,
        action: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        // A borrower would spoil the timing of its layers.
        let _in_use = self.mark_in_use();
        action().inspect_err(|_| {
            if let Err(fault) = self.copy_stream.check() {
                self.card().fail(fault);
            }
        })
    }

    /// The tenant's memory that is locked for the card's DMA.
    pub fn locked_bytes(&self) -> usize {
        self.locked.used()
    }

    /// Where the card reaches some tenant memory, unless its file cannot be locked. The first call
    /// for a file locks all of it.
    pub(crate) fn reach(&self, extent: Extent) -> Option<usize> {
        let start = extent.memory.as_ptr().addr().get();
        let is_locked = extent.memory.pin_once(|| {
            let bytes = extent.memory.window().size();
            let charge = self.locked.charge(bytes, "locked memory").ok()?;
            // SAFETY: the memory drops this before it unmaps itself. It may outlive the slice, so
            // the context is the card's.
            let locked = unsafe { Registration::new(&self.card().primary, start..start + bytes) };
            Some(Box::new((locked.ok()?, charge)))
        });
        is_locked.then_some(start + extent.offset)
    }

    /// Zeroes the device and staging memory of every plan and lane that has been dropped, and
    /// forgets which layers and kernels the slice has seen. If nothing of its tenant's is left, it comes back,
    /// fit for another.
    pub fn recycle(self: Arc<Self>) -> Result<Option<Arc<Self>>> {
        self.make_fixed();
        let mut builder = lock(&self.builder);
        builder.forget();
        // Each block holds its arena. One that is dropped later would not have been zeroed.
        let arenas = [&self.device_memory, &self.staging];
        let is_unused = Arc::strong_count(&self) == 1
            && arenas.iter().all(|it| Arc::strong_count(it) == 1)
            && self.locked_bytes() == 0;
        for arena in arenas {
            arena.clear(&builder.stream)?;
        }
        drop(builder);

        self.is_abandoned.store(!is_unused, Ordering::Relaxed);
        Ok(is_unused.then_some(self))
    }

    pub(crate) fn function(&self, kernel: Kernel) -> Function {
        self.functions[kernel as usize]
    }
}
