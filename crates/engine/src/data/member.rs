//! Copies the rows of one plan in a batch between their ops' buffers and a lane.

use std::ops::Range;

use microtome_abi::ring::Status;

use super::work::{NOT_PROCESSED, Work, explain, explain_fault};
use super::{Queue, ServedPlan};
use crate::backend::{Extent, Lane, Outcome};
use crate::dma::{Access, DmaTable};

/// From this size on, a tensor is offered to the back end's own DMA.
pub(super) const OFFERED_BYTES: usize = 64 << 10;

/// The rows of one op that are in a batch.
pub(super) struct Slice {
    pub work: Work,
    /// Rows of the op.
    pub rows: Range<usize>,
    /// Where they start among the rows of their member.
    pub position: usize,
    /// Whether the op completes with this batch.
    pub is_last: bool,
}

impl Slice {
    /// Where one tensor's rows lie in the op's buffer, and where in the lane.
    #[inline(always)]
    fn locate(&self, earlier_tensors: usize, row_bytes: usize) -> (usize, Range<usize>) {
        let in_buffer = self.work.rows * earlier_tensors + self.rows.start * row_bytes;
        let in_lane = self.position * row_bytes..(self.position + self.rows.len()) * row_bytes;
        (in_buffer, in_lane)
    }
}

/// Where the slices have one of their inputs, or with [`Access::WRITE`] one of their outputs.
fn extents<'a>(
    slices: &'a [Slice],
    dma: &'a DmaTable,
    access: Access,
    (earlier_tensors, row_bytes): (usize, usize),
) -> impl Iterator<Item = Option<Extent<'a>>> {
    slices.iter().map(move |slice| {
        let (offset, in_lane) = slice.locate(earlier_tensors, row_bytes);
        let Work { input, output, .. } = slice.work;
        let buffer = if access.write { output } else { input };
        (buffer.extent(dma, offset, in_lane.len(), access)).filter(|_| !slice.work.has_failed())
    })
}

/// The ops of a batch that run one plan. Most batches have only one such member.
pub(super) struct Member<'a> {
    pub lane: &'a mut dyn Lane,
    pub plan: &'a ServedPlan,
    pub slices: &'a mut [Slice],
    pub rows: usize,
}

impl Member<'_> {
    /// Offers the large inputs to the lane's own DMA. Returns a bit for each that it has fetched.
    pub(super) fn load(self, queue: &Queue) -> u64 {
        let Self {
            lane,
            plan,
            slices,
            rows,
        } = self;
        let (mut loaded, mut earlier_tensors) = (0, 0);
        for (index, &row_bytes) in plan.inputs.iter().enumerate().take(u64::BITS as usize) {
            if rows * row_bytes >= OFFERED_BYTES {
                let place = (earlier_tensors, row_bytes);
                let from = &mut extents(slices, &queue.view.dma, Access::READ, place);
                loaded |= u64::from(lane.load(&*plan.plan, index, rows, from)) << index;
            }
            earlier_tensors += row_bytes;
        }
        loaded
    }

    /// Copies the inputs that are not `loaded`. The rows of an op that fails here run, and are thrown away.
    #[inline(always)]
    pub(super) fn gather(self, queue: &mut Queue, mut loaded: u64) {
        let Self {
            lane, plan, slices, ..
        } = self;
        let mut earlier_tensors = 0;
        for (index, &row_bytes) in plan.inputs.iter().enumerate() {
            let is_loaded = loaded & 1 == 1;
            loaded >>= 1;
            if is_loaded {
                earlier_tensors += row_bytes;
                continue;
            }

            let tensor = lane.input(&*plan.plan, index);
            for slice in slices.iter_mut().filter(|slice| !slice.work.has_failed()) {
                let (offset, in_lane) = slice.locate(earlier_tensors, row_bytes);
                let (work, hint) = (&mut slice.work, &mut queue.input_hint);
                // A staged lane that is out of memory has no room, and will say so.
                let place = tensor.get_mut(in_lane).unwrap_or_default();
                if let Err(miss) = work.input.read(&queue.view.dma, offset, place, hint) {
                    work.fail(explain(
                        miss,
                        Status::INPUT_TOO_SHORT,
                        work.rows * plan.input_bytes,
                    ));
                }
            }
            earlier_tensors += row_bytes;
        }
    }

    /// Copies the outputs of every op that has not failed, by the lane's own DMA if `may_store`.
    #[inline(always)]
    pub(super) fn scatter(self, queue: &mut Queue, outcome: Outcome, may_store: bool) {
        let Self {
            lane,
            plan,
            slices,
            rows,
        } = self;
        if !matches!(outcome, Outcome::Done | Outcome::OverCapacity) {
            slices
                .iter_mut()
                .for_each(|slice| blame(slice, lane, outcome));
        }

        let mut earlier_tensors = 0;
        for (index, &row_bytes) in plan.outputs.iter().enumerate() {
            if rows * row_bytes >= OFFERED_BYTES && may_store {
                let place = (earlier_tensors, row_bytes);
                let to = &mut extents(slices, &queue.view.dma, Access::WRITE, place);
                if lane.store(&*plan.plan, index, to) {
                    earlier_tensors += row_bytes;
                    continue;
                }
            }

            let tensor = lane.output(&*plan.plan, index);
            for slice in slices.iter_mut().filter(|slice| !slice.work.has_failed()) {
                let (offset, in_lane) = slice.locate(earlier_tensors, row_bytes);
                let (work, hint) = (&mut slice.work, &mut queue.output_hint);
                // An output whose length data decides may not fill its room.
                let place = tensor.get(in_lane).unwrap_or(tensor);
                if let Err(miss) = work.output.write(&queue.view.dma, offset, place, hint) {
                    work.fail(explain(
                        miss,
                        Status::OUTPUT_TOO_SHORT,
                        work.rows * plan.output_bytes,
                    ));
                }
            }
            earlier_tensors += row_bytes;
        }

        if outcome == Outcome::OverCapacity {
            let slices = slices.iter_mut();
            slices.for_each(|slice| blame(slice, lane, Outcome::RowsFaulted));
        }
    }
}

/// Fails a slice's op if its rows have no outputs.
#[cold]
fn blame(slice: &mut Slice, lane: &dyn Lane, outcome: Outcome) {
    if outcome != Outcome::RowsFaulted {
        return slice.work.fail(NOT_PROCESSED);
    }
    let mut rows = slice.position..slice.position + slice.rows.len();
    if let Some(fault) = rows.find_map(|row| lane.fault(row)) {
        slice.work.fail(explain_fault(fault));
    }
}
