//! Runs a batch so that each of its launches can be measured.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};

use microtome_engine::probe::{CardCounter, Observer, Probe};
use zerocopy::IntoBytes;

use super::batch_memory::BatchMemory;
use super::enqueue::Enqueuer;
use super::plan::GpuPlan;
use crate::error::{Error, Result};
use crate::kernels::Kernel;
use crate::nvidia::cupti::{Metrics, Profiler};
use crate::nvidia::stream::Stream;
use crate::schedule::Arguments;
use crate::{Slice, lock};

/// A range also spans the host's time to launch its kernel, so a share of its elapsed cycles would
/// say little. The busiest SM's cycles stand for the layer's length instead.
const LENGTH: &CStr = c"sm__cycles_active.max";

/// CUPTI's metric for each counter, and then [`LENGTH`].
fn names(counters: &[CardCounter]) -> impl Iterator<Item = &'static CStr> {
    let name = |counter: &CardCounter| match counter {
        CardCounter::SmActive => c"sm__cycles_active.avg",
        CardCounter::TensorActive => {
            c"sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active"
        }
        CardCounter::Occupancy => c"sm__warps_active.avg.pct_of_peak_sustained_active",
        CardCounter::DramRead => c"dram__bytes_read.sum",
        CardCounter::DramWritten => c"dram__bytes_write.sum",
        CardCounter::L2Traffic => c"lts__t_bytes.sum",
    };
    counters.iter().map(name).chain([LENGTH])
}

/// How many passes CUPTI needs for `counters`, or why they cannot be read.
pub(super) fn passes(slice: &Slice, counters: &[CardCounter]) -> Result<usize> {
    if slice.sm_count() < slice.card().sm_count() {
        return Err(Error::Refused(
            "the counters span the card, and this is a slice of it".into(),
        ));
    }

    // Only taking the counters shows whether this user may.
    let chip = slice.card().chip.get_or_init(|| {
        let profiler = Profiler::new(&slice.context()).map_err(|error| match error {
            Error::Call { ref status, .. } if status.contains("PRIVILEGES") => Error::Refused(
                "the driver keeps the card's counters for administrators: run as root, or load it \
                 with NVreg_RestrictProfilingToAdminUsers=0"
                    .into(),
            ),
            other => other,
        })?;
        Ok(profiler.chip.clone())
    });
    Metrics::new(chip.as_ref().map_err(Clone::clone)?, names(counters))?.passes()
}

/// A batch whose inputs are on their way in `stream`.
pub(super) struct Probed<'a> {
    pub slice: &'a Slice,
    pub stream: &'a Stream,
    pub memory: &'a BatchMemory,
    pub plan: &'a GpuPlan,
    pub rows: usize,
    pub cancelled: &'a AtomicBool,
}

impl Probed<'_> {
    /// Runs it to its end. An error is the card's: a probe that cannot be taken is left out.
    ///
    /// # Safety
    /// Nothing else touches the batch's buffers.
    pub(super) unsafe fn run(&self, probe: Probe, observer: &mut dyn Observer) -> Result<()> {
        // The libraries' handles serve one thread at a time.
        let _workshop = lock(&self.slice.builder);
        match probe {
            Probe::Time => self.time(observer),
            Probe::Values => self.values(observer),
            Probe::Counters(counters) => self.count(counters, observer),
        }
    }

    fn enqueue(&self, between: impl FnMut(&mut Enqueuer, usize) -> Result<()>) -> Result<()> {
        let enqueuer = &mut Enqueuer::new(self.slice, self.stream);
        // SAFETY: the promise of `run`'s caller, and it holds the graph builder.
        unsafe {
            self.plan
                .enqueue_in_line(enqueuer, self.rows, self.memory, between)
        }
    }

    /// One launch at a time, with the card idle whenever `between` is called.
    fn step_through(&self, mut between: impl FnMut(usize) -> Result<()>) -> Result<()> {
        self.enqueue(|enqueuer, position| {
            enqueuer.follows_kernel = false;
            self.stream.synchronize()?;
            between(position)
        })?;
        self.stream.synchronize()
    }

    /// # Safety
    /// As many bytes at `address` are device memory of ours.
    unsafe fn download(&self, address: usize, target: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise, and the target outlives the wait.
        unsafe {
            self.stream
                .copy(address, target.as_mut_ptr() as usize, target.len())
        }?;
        self.stream.synchronize()
    }

    /// In a graph, so that no layer is charged with the host's time to launch it.
    fn time(&self, observer: &mut dyn Observer) -> Result<()> {
        let mut times = vec![0_u64; self.plan.launches.len() + 1];
        let arena = &self.slice.device_memory;
        let Ok(stamps) = arena.carve(size_of_val(&times[..]), &self.plan.budget, "timing layers")
        else {
            return self.step_through(|_| Ok(()));
        };

        let stamp = |enqueuer: &mut Enqueuer, position| {
            let address = stamps.range.start + position * size_of::<u64>();
            // SAFETY: the block outlives the run.
            unsafe { enqueuer.spread(Kernel::Stamp, 1, &Arguments::default().value(address)) }
        };
        let graph = self.stream.capture(|| self.enqueue(stamp))?;
        // SAFETY: nothing has changed since the capture, and the block is as long as the times.
        unsafe {
            self.stream.replay(&graph)?;
            self.download(stamps.range.start, times.as_mut_bytes())?;
        }

        for (layer, pair) in times.windows(2).enumerate() {
            observer.time(
                layer,
                pair[0].saturating_sub(times[0]),
                pair[1].saturating_sub(pair[0]),
            );
        }
        Ok(())
    }

    fn values(&self, observer: &mut dyn Observer) -> Result<()> {
        let addresses = self.plan.addresses_in(self.rows, self.memory);
        self.step_through(|position| {
            // The launches' own time is bounded, and that of reading all their values is not.
            if self.cancelled.load(Ordering::Relaxed) {
                return Ok(());
            }
            let output = |layer: usize| Some((layer, self.plan.launches[layer].output?));
            let Some((layer, tensor)) = position.checked_sub(1).and_then(output) else {
                return Ok(());
            };
            let bytes = tensor.bytes(self.rows);
            let Ok(_charge) = self.plan.budget.charge(bytes, "a layer's values") else {
                return Ok(());
            };

            let mut words = vec![0_u64; bytes.div_ceil(size_of::<u64>())];
            let values = &mut words.as_mut_bytes()[..bytes];
            // SAFETY: the launch has just written them.
            unsafe { self.download(addresses.of(tensor.place), values) }?;
            observer.values(layer, tensor.element_type, values);
            Ok(())
        })
    }

    fn count(&self, counters: &[CardCounter], observer: &mut dyn Observer) -> Result<()> {
        let layers = self.plan.launches.len();
        let start = || {
            let mut profiler = Profiler::new(self.stream.context())?;
            let metrics = Metrics::new(&profiler.chip, names(counters))?;
            // SAFETY: a pair drops its first half first.
            unsafe { profiler.start(&metrics, layers) }?;
            Ok::<_, Error>((profiler, metrics))
        };

        let (mut session, mut marked) = (start(), Ok(()));
        self.step_through(|position| {
            if let (Ok((profiler, _)), Ok(())) = (&session, &marked) {
                let ended = if position > 0 {
                    profiler.end_range()
                } else {
                    Ok(())
                };
                marked = ended.and_then(|()| {
                    if position < layers {
                        profiler.begin_range(position)
                    } else {
                        Ok(())
                    }
                });
            }
            Ok(())
        })?;

        let finish =
            |(profiler, metrics): &mut (Profiler, _)| marked.and(profiler.finish(metrics, layers));
        let ranges = session
            .as_mut()
            .map_err(|error| error.clone())
            .and_then(finish);
        for (layer, values) in ranges
            .into_iter()
            .flatten()
            .filter(|&(layer, _)| layer < layers)
        {
            for (&counter, &value) in counters.iter().zip(&values) {
                let value = match counter {
                    CardCounter::SmActive => 100.0 * value / values[counters.len()],
                    _ => value,
                };
                if value.is_finite() {
                    observer.count(layer, counter, value);
                }
            }
        }
        Ok(())
    }
}
