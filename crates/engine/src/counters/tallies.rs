//! The ops of each model, and how long they took. Each writer has a tally for each model's slot.

use std::sync::atomic::{AtomicU64, Ordering};

use microtome_abi::QueueId;
use microtome_abi::histogram::{self, BUCKETS};
use microtome_os::Window;
use microtome_os::clock;

use super::{Counters, LINE, Meter};
use crate::lock;

/// How many names get a slot of their own. Later ones share one.
pub const NAMED_SLOTS: usize = 16;

const SLOTS: usize = 1 + NAMED_SLOTS;
/// A byte of length, and then the text.
const TEXT_BYTES: usize = 64;
/// The start of a name, and the end of a path.
const NAME_BYTES: usize = 2 * TEXT_BYTES;
const SUMS: usize = 7;
const TALLY_BYTES: usize = LINE + BUCKETS * size_of::<u64>();
/// The binary places of the number of nanoseconds in a tick.
const SCALE_BITS: u32 = 24;

/// Where the models of one name and path are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(usize);

impl Slot {
    /// For the models that have no slot of their own.
    pub(crate) const SHARED: Self = Self(0);
}

/// Sums over some ops. Their three times add up to their latencies. The waits of a full queue
/// wrap round within weeks, so a reader takes differences.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Ops that completed, well or not.
    pub ops: u64,
    /// Those that completed with an error.
    pub failed_ops: u64,
    /// Rows that ran.
    pub rows: u64,
    /// Batches that they ran in.
    pub batches: u64,
    /// Time in the ring, or behind other work.
    pub waiting_ticks: u64,
    /// Time in which an op's batch was being copied to or from the back end.
    pub copying_ticks: u64,
    /// Time in which the back end had it.
    pub computing_ticks: u64,
}

impl Tally {
    #[inline(always)]
    fn to_words(self) -> [u64; SUMS] {
        [
            self.ops,
            self.failed_ops,
            self.rows,
            self.batches,
            self.waiting_ticks,
            self.copying_ticks,
            self.computing_ticks,
        ]
    }

    fn from_words(words: [u64; SUMS]) -> Self {
        Self {
            ops: words[0],
            failed_ops: words[1],
            rows: words[2],
            batches: words[3],
            waiting_ticks: words[4],
            copying_ticks: words[5],
            computing_ticks: words[6],
        }
    }

    /// Each sum joined with the same one of `other`.
    #[must_use]
    pub fn zip(self, other: Self, join: impl Fn(u64, u64) -> u64) -> Self {
        let (ours, theirs) = (self.to_words(), other.to_words());
        Self::from_words(std::array::from_fn(|sum| join(ours[sum], theirs[sum])))
    }
}

/// What the engine's threads have counted in one slot.
#[derive(Clone, Debug)]
pub struct SlotReading {
    /// The start of the models' name, as the tenant gave it. The shared slot has none.
    pub name: Option<String>,
    /// The end of their file's path, which is empty if they came from none.
    pub path: String,
    /// Their ops.
    pub tally: Tally,
    /// How many had a latency in each bucket of [`histogram`].
    pub latencies: [u64; BUCKETS],
}

pub(super) fn bytes(writers: usize) -> usize {
    NAMED_SLOTS * NAME_BYTES + writers * SLOTS * TALLY_BYTES
}

impl Counters {
    fn text(&self, slot: Slot, index: usize) -> Window<'_> {
        (self.tallies()).part((slot.0 - 1) * NAME_BYTES + index * TEXT_BYTES, TEXT_BYTES)
    }

    #[inline(always)]
    fn tally(&self, writer: usize, slot: Slot) -> Window<'_> {
        let offset = NAMED_SLOTS * NAME_BYTES + (writer * SLOTS + slot.0) * TALLY_BYTES;
        self.tallies().part(offset, TALLY_BYTES)
    }

    fn sums(&self, writer: usize, slot: Slot) -> Tally {
        let words: &[AtomicU64; SUMS] = self.tally(writer, slot).words();
        Tally::from_words(words.each_ref().map(|word| word.load(Ordering::Relaxed)))
    }

    #[inline(always)]
    fn latencies(&self, writer: usize, slot: Slot) -> &[AtomicU64; BUCKETS] {
        let tally = self.tally(writer, slot);
        tally.part(LINE, TALLY_BYTES - LINE).words()
    }

    /// Asks the engine that is yet to open these counters for names and latency histograms. An
    /// embedded one has nobody to read them, and spares itself the work.
    pub fn ask_for_detail(&self) {
        let scale = clock::to_nanoseconds(1 << SCALE_BITS);
        self.tick_scale().store(scale, Ordering::Relaxed);
    }

    /// The slot of the models with this name and path, which they keep for as long as the counters last.
    pub(crate) fn slot(&self, name: &str, path: &str) -> Slot {
        let texts = [
            &name[..name.floor_char_boundary(TEXT_BYTES - 1)],
            &path[path.ceil_char_boundary(path.len().saturating_sub(TEXT_BYTES - 1))..],
        ];
        let mut names = lock(&self.names);
        if let Some(position) = names.iter().position(|known| *known == texts) {
            return Slot(1 + position);
        }
        if names.len() == NAMED_SLOTS || self.tick_scale().load(Ordering::Relaxed) == 0 {
            return Slot::SHARED;
        }

        names.push(texts.map(str::to_owned));
        let slot = Slot(names.len());
        for (index, text) in texts.iter().enumerate() {
            let length = u8::try_from(text.len()).expect("the text has been cut");
            (self.text(slot, index)).write(&[&[length], text.as_bytes()].concat());
        }
        // Orders the name before the count that lets a reader at it.
        self.named_slots().store(slot.0 as u64, Ordering::Release);
        slot
    }

    fn slots(&self) -> impl Iterator<Item = Slot> {
        let named = microtome_abi::to_usize(self.named_slots().load(Ordering::Acquire));
        (0..=named.min(NAMED_SLOTS)).map(Slot)
    }

    /// The shared slot, and then each named one in the order in which they were given out.
    pub fn read_slots(&self) -> Vec<SlotReading> {
        self.slots().map(|slot| self.read_slot(slot)).collect()
    }

    fn read_slot(&self, slot: Slot) -> SlotReading {
        let read_text = |index| {
            let mut bytes = [0; TEXT_BYTES];
            self.text(slot, index).read(&mut bytes);
            let length = usize::from(bytes[0]).min(TEXT_BYTES - 1);
            String::from_utf8_lossy(&bytes[1..=length]).into_owned()
        };
        let [name, path] = [0, 1].map(|index| (slot != Slot::SHARED).then(|| read_text(index)));
        let mut reading = SlotReading {
            name,
            path: path.unwrap_or_default(),
            tally: Tally::default(),
            latencies: [0; BUCKETS],
        };

        for writer in 0..self.threads {
            let sums = self.sums(writer, slot);
            reading.tally = reading.tally.zip(sums, u64::wrapping_add);
            let buckets = self.latencies(writer, slot);
            for (total, bucket) in reading.latencies.iter_mut().zip(buckets) {
                *total = total.saturating_add(bucket.load(Ordering::Relaxed));
            }
        }
        reading
    }

    /// Every op of the VF so far, those of inline queues too.
    pub(crate) fn total(&self, has_inline_queues: bool) -> Tally {
        let writers = self.threads + usize::from(has_inline_queues) * QueueId::COUNT;
        self.slots()
            .flat_map(|slot| (0..writers).map(move |writer| self.sums(writer, slot)))
            .fold(Tally::default(), |sum, it| sum.zip(it, u64::wrapping_add))
    }
}

/// There is one writer, so no locked instruction is needed.
#[inline(always)]
fn add(counter: &AtomicU64, amount: u64) {
    let sum = counter.load(Ordering::Relaxed).wrapping_add(amount);
    counter.store(sum, Ordering::Relaxed);
}

impl Meter {
    #[inline(always)]
    pub(crate) fn count(&self, slot: Slot, batch: &Tally) {
        let sums: &[AtomicU64; SUMS] = self.counters.tally(self.writer, slot).words();
        for (sum, amount) in sums.iter().zip(batch.to_words()) {
            add(sum, amount);
        }
    }

    /// Counts `ops` ops that each took `ticks`.
    #[inline(always)]
    pub(crate) fn count_latency(&self, slot: Slot, ticks: u64, ops: u64) {
        if self.tick_scale != 0 {
            let nanoseconds = ticks.saturating_mul(self.tick_scale) >> SCALE_BITS;
            let buckets = self.counters.latencies(self.writer, slot);
            add(&buckets[histogram::bucket(nanoseconds)], ops);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_beyond_the_slots_share_one_and_a_long_name_is_cut_between_characters() {
        let (reader, file) = Counters::create(1).unwrap();
        reader.ask_for_detail();
        let counters = Counters::open(&file, 1).unwrap();

        let first = counters.slot(&"é".repeat(100), "");
        let slots: Vec<_> = (0..100)
            .map(|it| counters.slot(&it.to_string(), ""))
            .collect();
        assert_eq!(counters.slot(&"é".repeat(200), ""), first);
        assert_eq!(slots[NAMED_SLOTS - 2], Slot(NAMED_SLOTS));
        assert_eq!(slots[NAMED_SLOTS - 1], Slot::SHARED);

        let names = Vec::from_iter(reader.read_slots().into_iter().map(|it| it.name));
        assert_eq!(names.len(), SLOTS);
        assert_eq!(names[..3], [None, Some("é".repeat(31)), Some("0".into())]);
    }
}
