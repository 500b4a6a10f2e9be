//! A DPDK queue pair over one of the library's.
//!
//! Each DPDK op is paired with an op of the library's, its *device op*, which points at the DPDK op's
//! own buffers or at a staged copy. A ring of *tickets*, each the address of a DPDK op, keeps the DPDK
//! ops in order. That includes the ones that were refused, and so have no device op.
//!
//! One core may enqueue while another dequeues. The two halves share nothing but rings.

mod dequeuer;
mod enqueuer;
mod staging;

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;
use microtome::{Buffer, Buffers, Device};
use microtome_os::thread::lock;

use self::dequeuer::Dequeuer;
use self::enqueuer::Enqueuer;
use self::staging::{Mark, Ring, RingSizes};
use crate::heap::Heap;
use crate::served::{Catalog, ServedModel};
use crate::sys;

/// The most runs of an op's inputs, or outputs, that are used where they lie. More are copied.
const MAX_RUNS_IN_PLACE: usize = 8;

/// What a device's queue pairs share with it.
pub struct Context {
    pub name: String,
    pub catalog: Arc<ArcSwap<Catalog>>,
    pub heap: Heap,
    pub is_cpu: bool,
    pub started: AtomicBool,
    /// Ops that never reached the library, which so does not count them.
    pub refused_enqueued: AtomicU64,
    pub refused_dequeued: AtomicU64,
}

type DeviceOp = microtome::Op<OpState>;

/// What a device op knows of its DPDK op.
struct OpState {
    /// The model whose plan the device op runs. Dropping a plan waits for the device, which the data
    /// path must not do. So the control path frees a model, once no device op refers to it here.
    model: Arc<ServedModel>,
    delivery: Delivery,
    /// The ends of its staged inputs and outputs.
    marks: [Mark; 2],
}

/// How the outputs get from the device op to the DPDK op.
#[derive(Clone, Copy)]
enum Delivery {
    InPlace,
    CopyTo(NonNull<u8>),
    Scatter,
}

// SAFETY: the application has handed over the buffer, for whichever core dequeues its op.
unsafe impl Send for Delivery {}

/// The address of an op, whose lowest bit says that it was refused and has its fault already.
///
/// It is one word for speed. Two words that are written separately and then copied as one defeat store
/// forwarding. The copy then waits for all earlier stores, which go to cache lines of the engine's core.
#[derive(Clone, Copy)]
struct Ticket(*mut sys::Op);

impl Ticket {
    #[inline]
    fn op(self) -> *mut sys::Op {
        self.0.map_addr(|address| address & !1)
    }

    #[inline]
    fn is_refused(self) -> bool {
        self.0.addr() & 1 != 0
    }

    fn refused(self) -> Self {
        Self(self.0.map_addr(|address| address | 1))
    }
}

/// Keeps what two cores write apart, even with a prefetcher that takes lines in pairs.
#[repr(align(128))]
struct CachePadded<T>(UnsafeCell<T>);

pub struct Queue {
    enqueuer: CachePadded<Enqueuer>,
    dequeuer: CachePadded<Dequeuer>,
    depth: usize,
    /// A device op needs a plan, so they are made with the first model and left here for the enqueuer.
    new_device_ops: Arc<Mutex<Vec<DeviceOp>>>,
    has_device_ops: AtomicBool,
    /// After the halves, so that the device has let go of the memory when it is freed.
    ring_sizes: [Arc<RingSizes>; 2],
    pub flush: Option<sys::Flush>,
}

// SAFETY: the pointers within are to ops that the application has handed over, and to memory that
// the queue owns.
unsafe impl Send for Queue {}
// SAFETY: each half is reached only by its unsafe method, whose callers take turns.
unsafe impl Sync for Queue {}

impl Queue {
    pub fn new(
        device: &Device,
        context: &Arc<Context>,
        id: u16,
        config: &sys::QueueConfig,
    ) -> microtome::Result<Self> {
        let depth = config.nb_desc as usize;
        let (sender, receiver) = device.setup_queue_pair(id.into(), depth)?.split();
        let ring_sizes = [RingSizes::new(device)?, RingSizes::new(device)?];
        let (issued, presented) = rtrb::RingBuffer::new(depth);
        let (returning, returned) = rtrb::RingBuffer::new(depth);
        let new_device_ops = Arc::new(Mutex::default());

        let enqueuer = Enqueuer {
            sender,
            tickets: issued,
            returned,
            new_device_ops: Some(new_device_ops.clone()),
            spare: Vec::with_capacity(depth),
            burst: Vec::with_capacity(depth),
            burst_tickets: Vec::with_capacity(depth),
            stage: enqueuer::Stage {
                rings: ring_sizes.clone().map(Ring::new),
                context: context.clone(),
            },
            catalog: arc_swap::Cache::new(context.catalog.clone()),
        };
        let dequeuer = Dequeuer {
            receiver,
            tickets: presented,
            returning,
            burst: Vec::with_capacity(depth),
            reporter: dequeuer::Reporter::new(context.clone(), id),
        };

        Ok(Self {
            enqueuer: CachePadded(enqueuer.into()),
            dequeuer: CachePadded(dequeuer.into()),
            depth,
            new_device_ops,
            has_device_ops: AtomicBool::new(false),
            ring_sizes,
            flush: config.cb,
        })
    }

    /// Allocates all that a model's ops need. Call it before the model enters the catalog.
    pub fn make_room(&self, device: &Device, model: &Arc<ServedModel>) -> microtome::Result<()> {
        for (sizes, side) in self.ring_sizes.iter().zip([&model.inputs, &model.outputs]) {
            sizes.reserve(
                device,
                self.depth,
                side.bytes * usize::from(model.max_batches),
            )?;
        }
        Ok(())
    }

    /// Makes the device ops, unless there are some. The model must be sure to enter the catalog.
    pub fn create_device_ops(&self, model: &Arc<ServedModel>) {
        if self.has_device_ops.swap(true, Ordering::Relaxed) {
            return;
        }

        // SAFETY: an empty buffer has no bytes to be invalid.
        let empty = |_| unsafe { Buffer::from_raw_parts(NonNull::dangling(), 0) };
        let buffers = || Buffers::packed((0..MAX_RUNS_IN_PLACE).map(empty));
        let device_op = |_| {
            let state = OpState {
                model: model.clone(),
                delivery: Delivery::InPlace,
                marks: Default::default(),
            };
            DeviceOp::new(&model.plan, 1, buffers(), buffers(), state)
        };

        let device_ops = (0..self.depth).map(device_op).collect();
        *lock(&self.new_device_ops) = device_ops;
    }

    /// Takes ops from the front of `ops`, and returns how many.
    ///
    /// # Safety
    ///
    /// No other thread is enqueuing here. The ops and their buffers are valid, and are left alone
    /// until they are dequeued.
    #[inline]
    pub unsafe fn enqueue(&self, ops: &[*mut sys::Op]) -> usize {
        // SAFETY: the caller's promise.
        unsafe { (*self.enqueuer.0.get()).enqueue(ops) }
    }

    /// Gives up to `most` finished ops to `give`, with their positions, and returns how many.
    ///
    /// # Safety
    ///
    /// No other thread is dequeuing here.
    #[inline]
    pub unsafe fn dequeue(&self, most: usize, give: impl FnMut(usize, *mut sys::Op)) -> usize {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.dequeuer.0.get() }.dequeue(most, give)
    }

    /// The oldest op of a stopped device, until there is none.
    ///
    /// # Safety
    ///
    /// As for [`Self::dequeue`].
    pub unsafe fn take_left_over(&self) -> Option<*mut sys::Op> {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.dequeuer.0.get() }.take_left_over()
    }
}
