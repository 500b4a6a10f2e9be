//! A VF's use of memory and time, kept in shared memory so that a reader disturbs nobody.

mod tallies;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use microtome_abi::QueueId;
use microtome_compiler::Budget;
use microtome_os::clock;
use microtome_os::wait::Backoff;
use microtome_os::{SharedMemory, Window};

pub(crate) use self::tallies::Slot;
pub use self::tallies::{NAMED_SLOTS, SlotReading, Tally};

const LINE: usize = 64;

/// Where in a writer's line the timers of its own core lie, and those of a borrowed one.
const OWN_TIMERS: usize = 0;
const BORROWED_TIMERS: usize = 32;

/// One cache line of gauges, one line of timers for each writer, and then the writers' tallies. A
/// writer is a thread or an inline queue.
#[derive(Debug)]
pub struct Counters {
    memory: SharedMemory,
    threads: usize,
    /// The engine's own copy of the names and paths that have a slot.
    names: Mutex<Vec<[String; 2]>>,
}

/// What [`Counters`] held at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Bytes charged to the quota.
    pub device_bytes: u64,
    /// Bytes of tenant memory mapped for DMA.
    pub mapped_bytes: u64,
    /// Ticks spent in the back end, summed over the threads.
    pub compute_ticks: u64,
    /// Ticks spent moving rows to and from the back end, summed over the threads.
    pub copy_ticks: u64,
    /// Ticks of either kind on borrowed cores or SMs, summed over those. The other two leave them out.
    pub borrowed_ticks: u64,
}

impl Counters {
    /// Zeroed counters for an engine of `threads` threads, and the file that shares them.
    pub fn create(threads: usize) -> io::Result<(Self, OwnedFd)> {
        let (memory, file) = SharedMemory::create("microtome-counters", Self::bytes(threads))?;
        Ok((Self::new(memory, threads), file))
    }

    /// The counters that [`Self::create`] made in another process.
    pub fn open(file: impl AsFd, threads: usize) -> io::Result<Self> {
        SharedMemory::map(file, 0, Self::bytes(threads)).map(|memory| Self::new(memory, threads))
    }

    fn new(memory: SharedMemory, threads: usize) -> Self {
        Self {
            memory,
            threads,
            names: Mutex::default(),
        }
    }

    /// The size of the counters of an engine of `threads` threads.
    pub fn bytes(threads: usize) -> usize {
        let writers = threads + QueueId::COUNT;
        (1 + writers) * LINE + tallies::bytes(writers)
    }

    fn gauges(&self) -> &[AtomicU64; 5] {
        self.memory.window().words()
    }

    /// The most threads that it has room for.
    pub fn threads(&self) -> usize {
        self.threads
    }

    #[inline(always)]
    fn timers(&self, writer: usize, offset: usize) -> &[AtomicU64; 2] {
        let start = (1 + writer) * LINE + offset;
        self.memory.window().part(start, 16).words()
    }

    /// Odd while the writer has completed ops that it has not counted.
    #[inline(always)]
    fn lag(&self, writer: usize) -> &AtomicU64 {
        let line = self.memory.window().part((1 + writer) * LINE, LINE);
        &line.words::<3>()[2]
    }

    /// Waits until every op that has completed is counted, which takes some nanoseconds unless a
    /// thread is held up. Returns what is left of `patience`.
    pub fn settle(&self, patience: Duration) -> Duration {
        let mut since = None;
        let mut left = patience;
        for lag in (0..self.threads).map(|writer| self.lag(writer)) {
            let (seen, mut backoff) = (lag.load(Ordering::Acquire), Backoff::default());
            while seen & 1 == 1 && lag.load(Ordering::Acquire) == seen && !left.is_zero() {
                backoff.pause_awake();
                left = patience.saturating_sub(since.get_or_insert_with(Instant::now).elapsed());
            }
        }
        left
    }

    #[inline(always)]
    fn tallies(&self) -> Window<'_> {
        let start = (1 + self.threads + QueueId::COUNT) * LINE;
        let memory = self.memory.window();
        memory.part(start, memory.size() - start)
    }

    /// The use so far, work in progress included.
    pub fn read(&self) -> Usage {
        let mut usage = Usage {
            device_bytes: self.device_bytes().load(Ordering::Relaxed),
            mapped_bytes: self.mapped_bytes().load(Ordering::Relaxed),
            borrowed_ticks: self.borrowed_elsewhere().load(Ordering::Relaxed),
            ..Usage::default()
        };
        for writer in 0..self.threads + QueueId::COUNT {
            let [compute, copy] = self.timers(writer, OWN_TIMERS);
            usage.compute_ticks = usage.compute_ticks.saturating_add(read_timer(compute));
            usage.copy_ticks = usage.copy_ticks.saturating_add(read_timer(copy));
            for timer in self.timers(writer, BORROWED_TIMERS) {
                usage.borrowed_ticks = usage.borrowed_ticks.saturating_add(read_timer(timer));
            }
        }
        usage
    }

    pub(crate) fn device_bytes(&self) -> &AtomicU64 {
        &self.gauges()[0]
    }

    pub(crate) fn publish_memory_use(&self, budget: &Budget) {
        // Two threads may publish at once: whoever stores last must have seen the last change.
        let gauge = self.device_bytes();
        let _ = gauge.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |_| {
            Some(budget.used() as u64)
        });
    }

    pub(crate) fn mapped_bytes(&self) -> &AtomicU64 {
        &self.gauges()[1]
    }

    fn named_slots(&self) -> &AtomicU64 {
        &self.gauges()[2]
    }

    /// Counts what a back end has borrowed of its own hardware, in ticks of one SM.
    pub fn count_borrowed(&self, ticks: u64) {
        self.borrowed_elsewhere()
            .fetch_add(ticks, Ordering::Relaxed);
    }

    fn borrowed_elsewhere(&self) -> &AtomicU64 {
        &self.gauges()[4]
    }

    /// Nanoseconds in a tick, in fixed point. Zero unless somebody has asked for detail.
    fn tick_scale(&self) -> &AtomicU64 {
        &self.gauges()[3]
    }
}

// A timer is one word, so a reader needs no lock and a dead writer leaves nothing half done. Bit 0
// says that it runs. The other bits hold the total, less the start time while it runs.

fn read_timer(timer: &AtomicU64) -> u64 {
    /// A reader that was interrupted would pair the word with the wrong time.
    const UNINTERRUPTED_TICKS: u64 = 5_000;

    let mut total = 0;
    for _ in 0..8 {
        let before = clock::now();
        let word = timer.load(Ordering::Relaxed);
        if word & 1 == 0 {
            return word >> 1;
        }
        total = word
            .wrapping_add(before << 1)
            .cast_signed()
            .max(0)
            .cast_unsigned()
            >> 1;
        if clock::now().wrapping_sub(before) < UNINTERRUPTED_TICKS {
            break;
        }
    }
    total
}

/// What a thread is busy with. Polling is not activity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    Compute = 0,
    Copy = 1,
}

/// The only writer of one line of timers, and of its tallies.
pub(crate) struct Meter {
    counters: Arc<Counters>,
    writer: usize,
    /// The offset of its timers in the writer's line.
    timers: usize,
    tick_scale: u64,
    current: Option<Activity>,
}

impl Meter {
    pub(crate) fn new(counters: Arc<Counters>, writer: usize) -> Self {
        Self {
            tick_scale: counters.tick_scale().load(Ordering::Relaxed),
            counters,
            writer,
            timers: OWN_TIMERS,
            current: None,
        }
    }

    /// A meter for a thread on a borrowed core.
    pub(crate) fn borrowed(counters: Arc<Counters>, writer: usize) -> Self {
        Self {
            timers: BORROWED_TIMERS,
            ..Self::new(counters, writer)
        }
    }

    /// All the time that this writer has spent copying and computing, up to `now`.
    pub(crate) fn busy_ticks(&self, now: u64) -> u64 {
        self.ticks(Activity::Copy, now) + self.ticks(Activity::Compute, now)
    }

    /// The same for copying alone.
    #[inline]
    pub(crate) fn copy_ticks(&self, now: u64) -> u64 {
        self.ticks(Activity::Copy, now)
    }

    /// `now` matters only while the activity lasts.
    #[inline]
    fn ticks(&self, activity: Activity, now: u64) -> u64 {
        let word = self.counters.timers(self.writer, self.timers)[activity as usize]
            .load(Ordering::Relaxed);
        word.wrapping_add((word & 1) * (now << 1)) >> 1
    }

    /// Makes [`Counters::settle`] wait until [`Self::catch_up`]. The completions that follow are
    /// written with release ordering, so whoever has seen one of them sees this.
    #[inline]
    pub(crate) fn fall_behind(&self) {
        let lag = self.counters.lag(self.writer);
        lag.store(lag.load(Ordering::Relaxed) | 1, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn catch_up(&self) {
        let lag = self.counters.lag(self.writer);
        lag.store((lag.load(Ordering::Relaxed) | 1) + 1, Ordering::Release);
    }

    /// Ends the current activity and starts the next. Returns the time.
    #[inline]
    pub(crate) fn switch(&mut self, next: Option<Activity>) -> u64 {
        let now = clock::now();
        let timers = self.counters.timers(self.writer, self.timers);
        if let Some(activity) = self.current {
            let timer = &timers[activity as usize];
            let stopped = (timer.load(Ordering::Relaxed) & !1).wrapping_add(now << 1);
            timer.store(stopped, Ordering::Relaxed);
        }
        if let Some(activity) = next {
            let timer = &timers[activity as usize];
            let running = timer.load(Ordering::Relaxed).wrapping_sub(now << 1) | 1;
            timer.store(running, Ordering::Relaxed);
        }
        self.current = next;
        now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_mapping_sees_work_in_progress_and_then_its_exact_length() {
        let (counters, file) = Counters::create(2).unwrap();
        let reader = Counters::open(&file, 2).unwrap();
        let mut meter = Meter::new(Arc::new(counters), 1);
        assert_eq!(reader.read(), Usage::default());

        let copy_start = meter.switch(Some(Activity::Copy));
        let compute_start = meter.switch(Some(Activity::Compute));
        let in_progress = reader.read().compute_ticks;
        let end = meter.switch(None);

        let usage = reader.read();
        assert_eq!(usage.copy_ticks, compute_start - copy_start);
        assert_eq!(usage.compute_ticks, end - compute_start);
        assert!((1..=usage.compute_ticks).contains(&in_progress));
    }

    #[test]
    fn a_reader_waits_for_the_ops_that_have_completed_to_be_counted() {
        let counters = Arc::new(Counters::create(1).unwrap().0);
        let meter = Meter::new(counters.clone(), 0);
        let one_op = Tally {
            ops: 1,
            ..Tally::default()
        };

        meter.fall_behind();
        let reader = std::thread::spawn(move || {
            counters.settle(Duration::MAX);
            counters.total(false)
        });
        std::thread::sleep(Duration::from_millis(20));
        meter.count(Slot::SHARED, &one_op);
        meter.catch_up();
        assert_eq!(reader.join().unwrap(), one_op);
    }

    #[test]
    fn a_reader_gives_up_on_a_writer_that_never_catches_up() {
        let counters = Arc::new(Counters::create(1).unwrap().0);
        let patience = Duration::from_millis(1);
        assert_eq!(counters.settle(patience), patience);

        Meter::new(counters.clone(), 0).fall_behind();
        assert_eq!(counters.settle(patience), Duration::ZERO);
    }
}
