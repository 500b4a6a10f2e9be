//! One ML device and its life cycle.

use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use microtome::{Config, Device, DeviceInfo};
use microtome_os::thread::lock;

use crate::devargs::Devargs;
use crate::eal::{self, Level};
use crate::failure::{Failure, Result, done_if_lost};
use crate::heap::Heap;
use crate::models::Models;
use crate::queue::{Context, Queue};
use crate::xstats::Xstats;
use crate::{placement, sys};

pub struct Driver {
    pub context: Arc<Context>,
    pub info: DeviceInfo,
    /// The data path's way to the queue pairs that `Open` owns. Null where none is set up.
    queues: Box<[AtomicPtr<Queue>]>,
    /// Absent once the device is closed. The data path never takes this lock.
    open: Mutex<Option<Open>>,
}

/// What the control path works on.
pub struct Open {
    pub device: Device,
    queues: Vec<Option<Arc<Queue>>>,
    pub models: Models,
}

impl Open {
    pub fn xstats(&self) -> Xstats<'_> {
        Xstats {
            device: &self.device,
            models: &self.models,
        }
    }

    pub fn load(&mut self, file: &[u8]) -> Result<u16> {
        let queues: Vec<_> = self.queues.iter().flatten().map(Arc::as_ref).collect();
        self.models.load(&self.device, file, &queues)
    }
}

impl Driver {
    pub fn open(name: &str, devargs: Devargs) -> Result<Self> {
        let device = placement::open(name, devargs.target)?;
        let info = device.info()?;
        let heap = if devargs.zero_copy {
            Heap::map(&device)?
        } else {
            Heap::default()
        };
        eal::log(Level::Info, format_args!("{name}: opened {}", info.backend));

        let context = Arc::new(Context {
            name: name.to_owned(),
            catalog: Arc::default(),
            heap,
            is_cpu: info.backend.starts_with("cpu"),
            started: false.into(),
            refused_enqueued: 0.into(),
            refused_dequeued: 0.into(),
        });
        let open = Open {
            device,
            queues: vec![None; info.max_queue_pairs],
            models: Models::new(devargs.models, context.catalog.clone()),
        };
        Ok(Self {
            context,
            queues: open.queues.iter().map(|_| AtomicPtr::default()).collect(),
            info,
            open: Mutex::new(Some(open)),
        })
    }

    /// Runs a call of the control path. They take turns.
    pub fn control<T>(&self, call: impl FnOnce(&mut Open) -> Result<T>) -> Result<T> {
        let mut open = lock(&self.open);
        call(
            open.as_mut()
                .ok_or_else(|| Failure::new(libc::ENODEV, "the device is closed"))?,
        )
    }

    /// # Safety
    ///
    /// The queue pair is not set up anew, nor the device configured or closed, while it is in use.
    #[inline]
    pub unsafe fn queue(&self, id: u16) -> Option<&Queue> {
        // SAFETY: a pointer is withdrawn before its queue is dropped, and the caller promises the rest.
        unsafe {
            self.queues
                .get(usize::from(id))?
                .load(Ordering::Acquire)
                .as_ref()
        }
    }

    /// Drops the queue pair that was there, with any ops in it.
    fn set_queue(&self, open: &mut Open, id: usize, queue: Option<Arc<Queue>>) {
        let pointer = queue.as_ref().map_or(ptr::null(), Arc::as_ptr);
        self.queues[id].store(pointer.cast_mut(), Ordering::Release);
        open.queues[id] = queue;
    }

    fn release_queues(&self, open: &mut Open) {
        (0..self.queues.len()).for_each(|id| self.set_queue(open, id, None));
    }

    pub fn configure(&self, config: &sys::DeviceConfig) -> Result<()> {
        let (queue_pairs, models) = (config.nb_queue_pairs.into(), config.nb_models.into());
        self.control(|open| {
            // The device would refuse these too, but only once the old queue pairs had gone.
            let least_models = open.models.ids().len().max(1);
            for (field, asked, allowed) in [
                ("nb_queue_pairs", queue_pairs, 1..=self.info.max_queue_pairs),
                ("nb_models", models, least_models..=self.info.max_models),
            ] {
                if !allowed.contains(&asked) {
                    let (least, most) = allowed.into_inner();
                    return Err(Failure::invalid(format!(
                        "{field} is {asked}, and must be from {least} to {most}"
                    )));
                }
            }

            self.release_queues(open);
            Ok(open
                .device
                .configure(Config::default().queue_pairs(queue_pairs).models(models))?)
        })
    }

    pub fn setup_queue(&self, id: u16, config: &sys::QueueConfig) -> Result<()> {
        let (depth, most) = (config.nb_desc as usize, self.info.max_queue_depth);
        if !(1..=most).contains(&depth) {
            return Err(Failure::invalid(format!(
                "nb_desc is {depth}, and must be from 1 to {most}"
            )));
        }

        self.release_queue(id)?;
        self.control(|open| {
            let queue = Queue::new(&open.device, &self.context, id, config)?;
            open.models.prepare_queue(&open.device, &queue)?;
            self.set_queue(open, id.into(), Some(Arc::new(queue)));
            Ok(())
        })
    }

    pub fn release_queue(&self, id: u16) -> Result<()> {
        if usize::from(id) >= self.queues.len() {
            return Err(Failure::invalid("there is no such queue pair"));
        }
        self.control(|open| {
            self.set_queue(open, id.into(), None);
            Ok(())
        })
    }

    pub fn start(&self) -> Result<()> {
        self.control(|open| Ok(open.device.start()?))?;
        self.context.started.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Stops the device, and empties each queue pair that has a flush callback into that.
    ///
    /// # Safety
    ///
    /// Nobody dequeues from such a queue pair meanwhile.
    pub unsafe fn stop(&self, device_id: i16) -> Result<()> {
        self.context.started.store(false, Ordering::Relaxed);
        let queues = self.control(|open| {
            done_if_lost(open.device.stop())?;
            Ok(open.queues.clone())
        })?;

        // Without the lock, because a callback may call us.
        for (id, queue) in (0..).zip(queues) {
            if let Some(queue) = queue
                && let Some(flush) = queue.flush
            {
                // SAFETY: the caller's promise. The callback is the application's own, for this.
                unsafe {
                    while let Some(op) = queue.take_left_over() {
                        flush(device_id, id, op);
                    }
                }
            }
        }
        Ok(())
    }

    /// Gives the device back, with its queue pairs and models.
    pub fn close(&self) {
        self.context.started.store(false, Ordering::Relaxed);
        let open = lock(&self.open).take();
        self.queues
            .iter()
            .for_each(|queue| queue.store(ptr::null_mut(), Ordering::Release));
        self.context.catalog.store(Arc::default());

        if let Some(open) = open {
            open.device.close();
        }
    }

    pub fn stats(&self) -> Result<sys::Stats> {
        let stats = self.control(|open| Ok(open.device.stats()?))?;
        let [refused_in, refused_out] = self.refusals().map(|count| count.load(Ordering::Relaxed));
        Ok(sys::Stats {
            enqueued_count: stats.enqueued + refused_in,
            dequeued_count: stats.dequeued + refused_out,
            enqueue_err_count: stats.enqueue_errors + refused_in,
            dequeue_err_count: stats.dequeue_errors + refused_out,
        })
    }

    pub fn reset_stats(&self) -> Result<()> {
        self.refusals()
            .iter()
            .for_each(|count| count.store(0, Ordering::Relaxed));
        self.control(|open| Ok(open.device.reset_stats()?))
    }

    fn refusals(&self) -> [&AtomicU64; 2] {
        [
            &self.context.refused_enqueued,
            &self.context.refused_dequeued,
        ]
    }

    pub fn dump(&self) -> Result<String> {
        let Context { name, heap, .. } = &*self.context;
        let device = self.control(|open| Ok(open.device.dump()?))?;
        Ok(format!(
            "device: {name}\nzero copy: {} bytes of DPDK's heap\n{device}",
            heap.bytes()
        ))
    }
}
