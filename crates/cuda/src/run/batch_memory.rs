//! The memory of a lane or a recording: scratch on the device, and staging that both sides reach.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use microtome_compiler::{Budget, Error, Fault};

use super::plan::GpuPlan;
use super::sizing::{FAULT_TABLE_BYTES, HEADER_BYTES, MAILBOX_BYTES, MAX_ROWS};
use super::weak_list::WeakList;
use crate::memory::Block;
use crate::nvidia::stream::Stream;
use crate::{Slice, lock};

/// `Status` in `staging.cu`.
const RUNNING: u32 = 0;
const FAULTED: u32 = 2;

pub(super) struct BatchMemory {
    pub device: Block,
    pub staging: Block,
    /// Those that have graphs for it.
    plans: Mutex<WeakList<GpuPlan>>,
}

/// The words that the host and kernels poll, each on a cache line of its own.
#[repr(C)]
pub(super) struct Mailbox {
    /// `Status` in `staging.cu`.
    pub status: Line<AtomicU32>,
    /// `Request` in `resident.cu`, and its two answers.
    pub request: Line<AtomicU64>,
    pub served: Line<AtomicU32>,
    pub exited: Line<AtomicU32>,
    pub tagged_input: Line<[AtomicU64; TAGGED_WORDS]>,
    pub tagged_output: Line<[AtomicU64; TAGGED_WORDS]>,
}

/// As in `resident.cu`.
pub(super) const TAGGED_WORDS: usize = 64;

#[repr(C, align(64))]
pub(super) struct Line<T>(pub T);

const _: () = assert!(size_of::<Mailbox>() <= MAILBOX_BYTES);

/// `Fault` in `common.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
struct RawFault {
    kind: u32,
    size: u32,
    value: i64,
}

impl BatchMemory {
    pub(super) fn new(
        slice: &Slice,
        [staging, device]: [usize; 2],
        budget: &Budget,
        stream: &Stream,
    ) -> Result<Self, Error> {
        let memory = Self {
            plans: Mutex::default(),
            device: slice.device_memory.carve(device, budget, "activations")?,
            staging: slice.staging.carve(staging, budget, "staging")?,
        };

        let table = memory.device.range.start;
        // SAFETY: both blocks are ours alone, and longer than their headers.
        unsafe {
            memory.host(0..HEADER_BYTES).as_mut_unchecked().fill(0);
            stream.fill(table..table + FAULT_TABLE_BYTES, 0)?;
        }
        stream.synchronize()?;
        Ok(memory)
    }

    pub(super) fn remember(&self, plan: &Arc<GpuPlan>) {
        lock(&self.plans).add(plan);
    }

    /// A part of the staging memory.
    pub(super) fn host(&self, part: Range<usize>) -> *mut [u8] {
        assert!(
            part.end <= self.staging.range.len(),
            "the plan is too large for the lane"
        );
        std::ptr::slice_from_raw_parts_mut((self.staging.range.start + part.start) as _, part.len())
    }

    pub(super) fn mailbox(&self) -> &Mailbox {
        // SAFETY: it lies in the block, aligned, and holds atomics alone.
        unsafe { &*((self.staging.range.start + FAULT_TABLE_BYTES) as *const Mailbox) }
    }

    /// Call it before a graph is launched.
    pub(super) fn begin(&self) {
        self.mailbox().status.0.store(RUNNING, Ordering::Release);
    }

    /// Once the graph has ended, whether any row has a fault.
    pub(super) fn finished(&self) -> Option<bool> {
        let status = self.mailbox().status.0.load(Ordering::Acquire);
        (status != RUNNING).then_some(status == FAULTED)
    }

    /// # Safety
    /// No batch is running.
    pub(super) unsafe fn fault(&self, row: usize) -> Option<Fault> {
        let table = self.staging.range.start as *const [RawFault; MAX_ROWS];
        // SAFETY: the table starts the block, and nothing writes it now.
        let RawFault { kind, size, value } = unsafe { (*table)[row] };
        match kind {
            0 => None,
            1 => Some(Fault::IndexOutOfRange {
                index: value,
                size: size as usize,
            }),
            _ => Some(Fault::InvalidValue { value }),
        }
    }

    /// # Safety
    /// No batch is running.
    pub(super) unsafe fn forget_faults(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.host(0..FAULT_TABLE_BYTES).as_mut_unchecked() }.fill(0);
    }
}

impl Drop for BatchMemory {
    fn drop(&mut self) {
        for plan in lock(&self.plans).alive() {
            plan.forget(self);
        }
    }
}
