//! A queue pair in tenant memory: a ring of descriptors, then a ring of completions.
//!
//! Entry `n` of one answers entry `n` of the other. The driver keeps at most `depth` ops
//! outstanding, so neither side ever shares a cursor. An entry is new when bit 0 of its first word
//! equals the reader's phase, which is 1 on the first lap and flips on each.

use std::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::Iova;
use crate::atomic::{AtomicU64, Ordering};

/// The most entries in a ring.
pub const MAX_DEPTH: usize = 4096;
/// The most entries in a segment list.
pub const MAX_SEGMENTS: usize = 128;

/// Where the two rings of a queue pair lie, from an address that is a multiple of 64.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    depth: usize,
}

impl Layout {
    /// The layout for `depth` entries, from 1 to [`MAX_DEPTH`].
    pub fn new(depth: usize) -> Option<Self> {
        (1..=MAX_DEPTH).contains(&depth).then_some(Self { depth })
    }

    /// Entries in each ring.
    #[inline]
    pub const fn depth(self) -> usize {
        self.depth
    }

    /// Bytes in both rings.
    pub const fn bytes(self) -> usize {
        self.depth * (Descriptor::BYTES + Completion::BYTES)
    }

    /// The offset of the descriptor at `cursor`.
    #[inline]
    pub const fn descriptor(self, cursor: Cursor) -> usize {
        cursor.slot * Descriptor::BYTES
    }

    /// The bytes of the `count` descriptors from `cursor`, in two parts since they may wrap round.
    #[inline]
    pub fn descriptors(self, cursor: Cursor, count: usize) -> [Range<usize>; 2] {
        self.entries(0, Descriptor::BYTES, cursor, count)
    }

    /// The bytes of the `count` completions from `cursor`, likewise.
    #[inline]
    pub fn completions(self, cursor: Cursor, count: usize) -> [Range<usize>; 2] {
        self.entries(
            self.completion(Cursor::START),
            Completion::BYTES,
            cursor,
            count,
        )
    }

    #[inline]
    fn entries(self, start: usize, size: usize, cursor: Cursor, count: usize) -> [Range<usize>; 2] {
        let end = cursor.slot + count.min(self.depth);
        let slots = [
            cursor.slot..end.min(self.depth),
            0..end.saturating_sub(self.depth),
        ];
        slots.map(|slots| start + slots.start * size..start + slots.end * size)
    }

    /// The offset of the completion at `cursor`.
    #[inline]
    pub const fn completion(self, cursor: Cursor) -> usize {
        self.depth * Descriptor::BYTES + cursor.slot * Completion::BYTES
    }
}

/// A private position in a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    slot: usize,
    phase: u64,
}

impl Cursor {
    /// The first entry of zeroed rings.
    pub const START: Self = Self { slot: 0, phase: 1 };

    /// The entry's number.
    #[inline]
    pub const fn slot(self) -> usize {
        self.slot
    }

    /// Moves to the next entry.
    #[inline]
    pub fn advance(&mut self, layout: Layout) {
        self.slot += 1;
        if self.slot == layout.depth {
            self.slot = 0;
            self.phase ^= 1;
        }
    }

    /// Moves to the entry before.
    #[inline]
    pub fn retreat(&mut self, layout: Layout) {
        if self.slot == 0 {
            self.slot = layout.depth;
            self.phase ^= 1;
        }
        self.slot -= 1;
    }

    fn lap_before(self) -> Self {
        let phase = self.phase ^ 1;
        Self { phase, ..self }
    }

    #[inline]
    fn publish<const N: usize>(self, words: [u64; N], entry: &[AtomicU64; N]) {
        for index in 1..N {
            entry[index].store(words[index], Ordering::Relaxed);
        }
        // Orders the entry's body, and the buffers that it speaks of, before its phase.
        entry[0].store(words[0] & !1 | self.phase, Ordering::Release);
    }

    #[inline]
    fn copy_if_new<const N: usize>(self, entry: &[AtomicU64; N]) -> Option<[u64; N]> {
        let first = entry[0].load(Ordering::Acquire);
        (first & 1 == self.phase).then(|| {
            std::array::from_fn(|index| match index {
                0 => first & !1,
                _ => entry[index].load(Ordering::Relaxed),
            })
        })
    }
}

/// A run of bytes in tenant memory. In a descriptor it may instead name a list of segments, and
/// then `length` counts them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Segment {
    /// The first byte's DMA address.
    pub address: u64,
    /// How many bytes follow.
    pub length: u64,
}

impl Segment {
    /// Bytes in a list entry.
    pub const BYTES: usize = size_of::<Self>();

    /// `length` bytes at `address`.
    #[inline]
    pub const fn new(address: Iova, length: usize) -> Self {
        Self {
            address: address.0,
            length: length as u64,
        }
    }
}

/// One op as the tenant wrote it: a cache line, not yet checked.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Descriptor {
    /// Bit 0 carries the phase in the ring. The other bits say how many descriptors were written
    /// with this one and follow it, as a hint for fetching them together.
    pub control: u8,
    /// [`Self::INFER`] or [`Self::ADMIN`].
    pub opcode: u8,
    /// [`Self::INPUT_LIST`] and [`Self::OUTPUT_LIST`].
    pub flags: u16,
    /// How many times to run the plan.
    pub rows: u32,
    /// A loaded model.
    pub model: u32,
    /// One of that model's prepared shapes.
    pub plan: u32,
    /// Every row of the first input, then of the second, and so on, with no padding.
    pub input: Segment,
    /// The outputs, likewise.
    pub output: Segment,
    /// When an op was enqueued, or what a command of a [list](crate::list) signals.
    pub trailer: Trailer,
}

/// The last 16 bytes of a [`Descriptor`]. The kind of queue decides which of two forms they have.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Trailer([u64; 2]);

/// The form of a [`Trailer`] on a queue pair.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct OpTrailer {
    /// Must be zero.
    pub reserved: u64,
    /// The [tick](microtome_os::clock::now) at which the op was enqueued. Zero means unknown, and is what
    /// a driver writes that does not share the device's clock.
    pub enqueued: u64,
}

impl Trailer {
    /// What it says on a queue pair.
    #[inline]
    pub fn as_op(self) -> OpTrailer {
        transmute!(self)
    }
}

impl From<OpTrailer> for Trailer {
    #[inline]
    fn from(op: OpTrailer) -> Self {
        transmute!(op)
    }
}

impl Descriptor {
    /// Bytes in a descriptor.
    pub const BYTES: usize = size_of::<Self>();

    /// On the admin queue: `input` holds a request, and `output` receives the response.
    pub const ADMIN: u8 = 1;
    /// On an I/O queue: run a plan.
    pub const INFER: u8 = 2;

    /// `input` names a segment list.
    pub const INPUT_LIST: u16 = 1;
    /// `output` names a segment list.
    pub const OUTPUT_LIST: u16 = 2;

    /// This descriptor, with the hint that `count` more follow it.
    #[inline]
    #[must_use]
    pub fn followed_by(self, count: usize) -> Self {
        let control = u8::try_from(count.saturating_mul(2)).unwrap_or(!1);
        Self { control, ..self }
    }

    /// This op, with `tick` as its [`OpTrailer::enqueued`].
    #[inline]
    #[must_use]
    pub fn enqueued_at(self, tick: u64) -> Self {
        let trailer = Trailer::from(OpTrailer {
            reserved: 0,
            enqueued: tick,
        });
        Self { trailer, ..self }
    }

    /// See [`Self::enqueued_at`].
    #[inline]
    pub fn enqueued(&self) -> u64 {
        self.trailer.as_op().enqueued
    }

    /// See [`Self::followed_by`].
    #[inline]
    pub fn followers(&self) -> usize {
        usize::from(self.control >> 1)
    }

    /// Writes this descriptor as the new entry at `cursor`.
    #[inline]
    pub fn publish(self, entry: &[AtomicU64; 8], cursor: Cursor) {
        cursor.publish(transmute!(self), entry);
    }

    /// Copies the entry at `cursor`, once, if it is new.
    #[inline]
    pub fn fetch(entry: &[AtomicU64; 8], cursor: Cursor) -> Option<Self> {
        cursor.copy_if_new(entry).map(|words| transmute!(words))
    }
}

/// How an op ended.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Status(pub u16);

impl Status {
    /// The outputs are written. On the admin queue, `value` is the response's length.
    pub const SUCCESS: Self = Self(0);
    /// The device was stopped first.
    pub const NOT_PROCESSED: Self = Self(1);
    /// An unknown opcode or flag, a reserved field in use, or a segment list that is too long.
    pub const INVALID_DESCRIPTOR: Self = Self(2);
    /// No model has the id in `value`.
    pub const UNKNOWN_MODEL: Self = Self(3);
    /// The model in `value` is loaded but not started.
    pub const MODEL_NOT_STARTED: Self = Self(4);
    /// The model has no plan with the id in `value`.
    pub const UNKNOWN_PLAN: Self = Self(5);
    /// The op has no rows, or so many (`value`) that their size overflows.
    pub const INVALID_ROWS: Self = Self(6);
    /// The input holds fewer than the `value` bytes that the rows need.
    pub const INPUT_TOO_SHORT: Self = Self(7);
    /// The output holds fewer than the `value` bytes that the rows need.
    pub const OUTPUT_TOO_SHORT: Self = Self(8);
    /// The address in `value` is not mapped for the access.
    pub const BAD_ADDRESS: Self = Self(9);
    /// The data held the signed index `value` into an axis of `detail` entries.
    pub const INDEX_OUT_OF_RANGE: Self = Self(10);
    /// The data held the signed `value`, for which an operator has no result.
    pub const INVALID_VALUE: Self = Self(11);
    /// No graph has the id in `value`.
    pub const UNKNOWN_GRAPH: Self = Self(12);
    /// Another list is replaying the graph in `value`.
    pub const GRAPH_BUSY: Self = Self(13);
    /// No metric query has the id in `value`.
    pub const UNKNOWN_QUERY: Self = Self(14);
    /// Data gave output `detail` `value` elements, which is beyond its capacity.
    /// On a queue pair the lengths are written.
    pub const OVER_CAPACITY: Self = Self(15);
    /// An op that runs in stages or names resident tensors has failed. `ExplainFailure` takes
    /// `value`, and says why.
    /// On a list, `detail` is the model's id.
    pub const STAGE_FAILED: Self = Self(16);
}

/// The answer to one descriptor.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Completion {
    /// Bit 0 carries the phase in the ring, and bit 1 marks a warning. The other bits are zero.
    pub control: u16,
    /// How the op ended.
    pub status: Status,
    /// See [`Status`].
    pub detail: u32,
    /// See [`Status`].
    pub value: u64,
}

impl Completion {
    /// Bytes in a completion.
    pub const BYTES: usize = size_of::<Self>();

    const WARNING: u16 = 2;

    /// A completion with no detail.
    #[inline]
    pub const fn new(status: Status, value: u64) -> Self {
        Self {
            control: 0,
            status,
            detail: 0,
            value,
        }
    }

    /// Writes this completion as the new entry at `cursor`.
    #[inline]
    pub fn publish(self, entry: &[AtomicU64; 2], cursor: Cursor) {
        cursor.publish(transmute!(self), entry);
    }

    /// Copies the entry at `cursor` if it is new.
    #[inline]
    pub fn fetch(entry: &[AtomicU64; 2], cursor: Cursor) -> Option<Self> {
        cursor.copy_if_new(entry).map(|words| transmute!(words))
    }

    /// On a list: shows this failure at `cursor` while its command goes on. The entry is not yet new.
    pub fn publish_warning(self, entry: &[AtomicU64; 2], cursor: Cursor) {
        let control = Self::WARNING;
        Self { control, ..self }.publish(entry, cursor.lap_before());
    }

    /// Copies the entry at `cursor` if it is a warning.
    pub fn fetch_warning(entry: &[AtomicU64; 2], cursor: Cursor) -> Option<Self> {
        Self::fetch(entry, cursor.lap_before()).filter(|found| found.control == Self::WARNING)
    }
}
