//! The half of a queue pair that turns ops into descriptors.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use microtome_abi::ring::{Cursor, Descriptor, MAX_SEGMENTS, Segment};
use microtome_os::clock;
use zerocopy::IntoBytes;

use super::Rings;
use crate::layout::Misfit;
use crate::op::OpInner;
use crate::plan::Side;
use crate::{Buffers, Error, ErrorKind, Op, OpError, Result};

/// The half of a [`QueuePair`](crate::QueuePair) that takes ops.
pub struct Enqueuer<T = ()> {
    // Before `ops`, so that the device has let go of their buffers when they are dropped.
    rings: Arc<Rings>,
    ops: rtrb::Producer<Op<T>>,
    cursor: Cursor,
}

impl<T> Enqueuer<T> {
    pub(super) fn new(rings: Arc<Rings>, ops: rtrb::Producer<Op<T>>) -> Self {
        Self {
            rings,
            ops,
            cursor: Cursor::START,
        }
    }

    /// Takes ops from the front of `ops`, as many as the queue has room for, and returns how many.
    ///
    /// A bad op is taken like any other, and completes with an error. The call itself fails, and
    /// takes nothing, if the device is stopped or lost.
    #[inline]
    pub fn enqueue_burst(&mut self, ops: &mut Vec<Op<T>>) -> Result<usize> {
        let rings = &*self.rings;
        rings.driver.port.check()?;
        if !rings.driver.started.load(Ordering::Relaxed) {
            return Err(Error::new(
                ErrorKind::WrongState,
                "the device is stopped: start it before you enqueue",
            ));
        }

        let count = ops.len().min(self.ops.slots());
        let is_remote = rings.inline_step.is_none();
        if is_remote && count > 1 {
            rings.prefetch(rings.layout.descriptors(self.cursor, count), true);
        }

        // Inline, an op that is alone in the queue waits for nothing but its own caller.
        let may_wait = is_remote || count > 1 || self.ops.slots() < rings.layout.depth();
        let is_timed = may_wait && !rings.driver.port.is_guest;
        let now = if is_timed { clock::now() } else { 0 };

        let (mut first, mut refused) = (None, 0);
        for mut op in ops.drain(..count) {
            let inner = op.inner_mut();
            inner.result = Ok(());
            let descriptor = describe(rings, self.cursor, inner).unwrap_or_else(|refusal| {
                inner.result = Err(refusal);
                refused += 1;
                // It keeps its place in the order as a descriptor with no opcode.
                Descriptor::default()
            });
            let descriptor = descriptor.enqueued_at(now);
            if self.ops.push(op).is_err() {
                unreachable!("there was room for the op");
            }

            match first {
                None => first = Some((descriptor, self.cursor)),
                Some(_) => descriptor.publish(rings.descriptor(self.cursor), self.cursor),
            }
            self.cursor.advance(rings.layout);
        }

        // The first goes last, so that the engine meets the whole burst at once and merges it.
        if let Some((descriptor, cursor)) = first {
            rings.counts.enqueued.add(count, refused);
            descriptor
                .followed_by(count - 1)
                .publish(rings.descriptor(cursor), cursor);
            if is_remote {
                rings.driver.port.ring_doorbell(rings.id);
            }
        }
        Ok(count)
    }
}

#[inline(always)]
fn describe<T>(rings: &Rings, cursor: Cursor, op: &OpInner<T>) -> Result<Descriptor, OpError> {
    let plan = &*op.plan.0;
    if !Arc::ptr_eq(&plan.model.driver, &rings.driver) {
        return Err(OpError::UnknownModel);
    }
    let rows = u32::try_from(op.rows).map_err(|_| OpError::InvalidRows)?;

    let mut flags = 0;
    let mut place = |buffers: &Buffers, side, list_flag| match buffers.direct() {
        Some(segment) => Ok(segment),
        None => {
            flags |= list_flag;
            write_list(
                rings,
                cursor,
                buffers,
                side,
                op.rows,
                list_flag == Descriptor::OUTPUT_LIST,
            )
        }
    };
    let input = place(&op.inputs, &plan.inputs, Descriptor::INPUT_LIST)?;
    let output = place(&op.outputs, &plan.outputs, Descriptor::OUTPUT_LIST)?;
    Ok(Descriptor {
        opcode: Descriptor::INFER,
        flags,
        rows,
        model: plan.model.id,
        plan: plan.id,
        input,
        output,
        ..Descriptor::default()
    })
}

fn write_list(
    rings: &Rings,
    cursor: Cursor,
    buffers: &Buffers,
    side: &Side,
    rows: usize,
    is_output: bool,
) -> Result<Segment, OpError> {
    let (address, list) = rings.segment_list(cursor, is_output);
    let mut count = 0;
    let listed = buffers.list(side, rows, |segment| {
        let has_room = count < MAX_SEGMENTS;
        if has_room {
            list.part(count * Segment::BYTES, Segment::BYTES)
                .write(segment.as_bytes());
            count += 1;
        }
        has_room
    });

    match listed {
        Ok(()) => Ok(Segment::new(address, count)),
        Err(Misfit::Layout) => Err(OpError::InvalidLayout),
        Err(Misfit::TooShort(needed)) if is_output => Err(OpError::OutputTooShort {
            needed: needed as u64,
        }),
        Err(Misfit::TooShort(needed)) => Err(OpError::InputTooShort {
            needed: needed as u64,
        }),
    }
}

impl<T> fmt::Debug for Enqueuer<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Enqueuer({})", self.rings.id.index() - 1)
    }
}
