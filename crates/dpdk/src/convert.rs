//! `rte_ml_io_quantize` and `rte_ml_io_dequantize`, over chains of segments.
//!
//! Neither call says how many batches it is given, so they convert as many as both sides hold.
//! A target whose length is unset gets one batch, and that batch's length.

use std::ptr::NonNull;

use microtome::TensorInfo;
use zerocopy::IntoBytes;

use crate::chain::{ChainError, Cursor, MAX_SEGMENTS, Run};
use crate::failure::{Failure, Result};
use crate::served::{Group, Side};
use crate::sys::{Chains, Segment};

/// Elements that are converted at a time where they cannot be used as they lie.
const CHUNK: usize = 128;
const FLOAT_BYTES: usize = size_of::<f32>();
const WIDEST_ELEMENT: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Quantize,
    Dequantize,
}

impl From<ChainError> for Failure {
    fn from(error: ChainError) -> Self {
        Self::invalid(match error {
            ChainError::Segments => {
                format!("a buffer is NULL, or is a chain of more than {MAX_SEGMENTS} segments")
            }
            ChainError::TooShort(bytes) => format!("a buffer holds fewer than {bytes} bytes"),
        })
    }
}

/// # Safety
///
/// Both lists have a valid chain for each of the side's groups, which nobody else is using.
pub unsafe fn convert(
    direction: Direction,
    side: &Side,
    floats: Chains,
    tensors: Chains,
) -> Result<()> {
    let targets = match direction {
        Direction::Quantize => tensors,
        Direction::Dequantize => floats,
    };
    for (index, group) in side.groups.iter().enumerate() {
        // SAFETY: the caller's promise. Making a cursor checks that its chain has a first segment.
        unsafe {
            let mut conversion = Conversion {
                direction,
                floats: Cursor::new(floats, index)?,
                tensors: Cursor::new(tensors, index)?,
            };
            let target = (*targets.add(index)).cast_mut();
            match (*target).length == 0 && (*target).next.is_null() {
                true => conversion.one_batch_into(target, group)?,
                false => conversion.group(group)?,
            }
        }
    }
    Ok(())
}

/// Two chains that advance in step.
struct Conversion {
    direction: Direction,
    floats: Cursor,
    tensors: Cursor,
}

impl Conversion {
    #[inline(always)]
    fn group(&mut self, group: &Group) -> Result<()> {
        // One tensor in one segment is usual, and may be so small that walking would take as long.
        if let [(tensor, elements @ 1..)] = &group.tensors[..]
            && let (Some(floats), Some(bytes)) = (self.floats.only_run(), self.tensors.only_run())
        {
            let batches = (floats.len() / FLOAT_BYTES / elements).min(bytes.len() / group.bytes);
            let count = batches * elements;
            // SAFETY: a cursor's runs are valid, and these hold that many batches.
            if count > 0 && unsafe { convert_runs(self.direction, tensor, floats, bytes, count) }? {
                return Ok(());
            }
        }
        self.walk_group(group)
    }

    /// Serves a program that leaves its target's length unset, as Marvell's driver lets it. That driver
    /// converts one batch, so there is room for one and perhaps for no more.
    ///
    /// # Safety
    ///
    /// `target` is the only segment of the chain that is written, which no cursor has read yet.
    #[cold]
    unsafe fn one_batch_into(&mut self, target: *mut Segment, group: &Group) -> Result<()> {
        let bytes = match self.direction {
            Direction::Quantize => group.bytes,
            Direction::Dequantize => float_bytes(group),
        };
        // SAFETY: the caller's promise.
        unsafe {
            (*target).length = bytes.try_into().map_err(|_| ChainError::TooShort(bytes))?;
            self.walk_group(group).inspect_err(|_| (*target).length = 0)
        }
    }

    #[inline(never)]
    fn walk_group(&mut self, group: &Group) -> Result<()> {
        let float_bytes = float_bytes(group);
        if float_bytes == 0 {
            return Ok(());
        }

        let (float_room, tensor_room) = (self.floats.length()?, self.tensors.length()?);
        match (float_room / float_bytes).min(tensor_room / group.bytes) {
            // What `dpdk-test-mldev --quantized_io` passes: data that needs no conversion.
            0 if float_room == group.bytes && tensor_room >= group.bytes => self.copy(group.bytes),
            0 => Err(Failure::invalid(format!(
                "one batch takes {float_bytes} bytes as floats and {} as the model has it, \
                 and the buffers hold {float_room} and {tensor_room}",
                group.bytes
            ))),
            batches => (group.tensors.iter())
                .try_for_each(|(tensor, elements)| self.tensor(tensor, elements * batches)),
        }
    }

    fn tensor(&mut self, tensor: &TensorInfo, mut elements: usize) -> Result<()> {
        while elements > 0 {
            elements -= match self.in_place(tensor, elements)? {
                0 => self.through_stack(tensor, elements.min(CHUNK))?,
                done => done,
            };
        }
        Ok(())
    }

    /// Converts what it can of the present segments as they lie.
    fn in_place(&mut self, tensor: &TensorInfo, most: usize) -> Result<usize> {
        let (Some(floats), Some(bytes)) = (self.floats.peek()?, self.tensors.peek()?) else {
            return Ok(0);
        };
        let size = tensor.element_type.size();
        let count = most.min(floats.len() / FLOAT_BYTES).min(bytes.len() / size);

        // SAFETY: a cursor's runs are valid, and these hold that many elements.
        if !unsafe { convert_runs(self.direction, tensor, floats, bytes, count) }? {
            return Ok(0);
        }
        self.floats.walk(count * FLOAT_BYTES, |_, _| {})?;
        self.tensors.walk(count * size, |_, _| {})?;
        Ok(count)
    }

    #[inline(never)]
    fn through_stack(&mut self, tensor: &TensorInfo, count: usize) -> Result<usize> {
        let values = &mut [0.0_f32; CHUNK][..count];
        let bytes = &mut [0; CHUNK * WIDEST_ELEMENT][..count * tensor.element_type.size()];

        match self.direction {
            Direction::Quantize => {
                read(&mut self.floats, values.as_mut_bytes())?;
                tensor.quantize(values, bytes)?;
                write(&mut self.tensors, bytes)?;
            }
            Direction::Dequantize => {
                read(&mut self.tensors, bytes)?;
                tensor.dequantize(bytes, values)?;
                write(&mut self.floats, values.as_bytes())?;
            }
        }
        Ok(count)
    }

    #[inline(never)]
    fn copy(&mut self, bytes: usize) -> Result<()> {
        let (source, target) = match self.direction {
            Direction::Quantize => (&mut self.floats, &mut self.tensors),
            Direction::Dequantize => (&mut self.tensors, &mut self.floats),
        };

        let mut chunk = [0; CHUNK * WIDEST_ELEMENT];
        for done in (0..bytes).step_by(chunk.len()) {
            let length = chunk.len().min(bytes - done);
            read(source, &mut chunk[..length])?;
            write(target, &chunk[..length])?;
        }
        Ok(())
    }
}

/// Bytes in one batch of a group as floats.
fn float_bytes(group: &Group) -> usize {
    FLOAT_BYTES * group.tensors.iter().map(|(_, count)| count).sum::<usize>()
}

/// Converts `count` elements, unless the floats are misaligned or the two forms overlap.
///
/// # Safety
///
/// Both runs hold that many, and nobody else is using them.
#[inline(always)]
unsafe fn convert_runs(
    direction: Direction,
    tensor: &TensorInfo,
    floats: Run,
    bytes: Run,
    count: usize,
) -> Result<bool> {
    let mut bytes = Run::slice_from_raw_parts(bytes.cast(), count * tensor.element_type.size());
    let mut values = NonNull::slice_from_raw_parts(floats.cast::<f32>(), count);
    let (values_start, bytes_start) = (values.addr().get(), bytes.addr().get());
    let overlap = values_start < bytes_start + bytes.len()
        && bytes_start < values_start + count * FLOAT_BYTES;
    if overlap || !values.cast::<f32>().is_aligned() {
        return Ok(false);
    }

    // SAFETY: both lie within their runs, are aligned, and are apart.
    unsafe {
        match direction {
            Direction::Quantize => tensor.quantize(values.as_ref(), bytes.as_mut())?,
            Direction::Dequantize => tensor.dequantize(bytes.as_ref(), values.as_mut())?,
        }
    }
    Ok(true)
}

fn read(cursor: &mut Cursor, target: &mut [u8]) -> Result<(), ChainError> {
    cursor.walk(target.len(), |run, offset| {
        // SAFETY: a cursor's runs are valid.
        target[offset..][..run.len()].copy_from_slice(unsafe { run.as_ref() });
    })
}

fn write(cursor: &mut Cursor, source: &[u8]) -> Result<(), ChainError> {
    cursor.walk(source.len(), |mut run, offset| {
        let part = &source[offset..][..run.len()];
        // SAFETY: a cursor's runs are valid, and nobody else is using them.
        unsafe { run.as_mut() }.copy_from_slice(part);
    })
}
