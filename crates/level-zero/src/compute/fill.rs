//! The command that fills memory with a pattern.

use std::ffi::c_void;

use microtome::{Command, Device, Memory};

use super::event::Event;
use super::list::{List, Waits};
use super::memory::{Place, on_the_host};
use crate::boundary::{Array, Chain, Failure, Handle, Result, serve};
use crate::sys::*;

/// The longest pattern that one of the library's commands holds.
const COMMAND_PATTERN_BYTES: usize = 16;

/// The longest pattern that travels in commands alone, and the maximum that clients are told.
/// A longer one works too, as the conformance tests expect, but costs an allocation on the host.
pub(super) const MAX_INLINE_PATTERN_BYTES: usize = 128;

serve! {
    zeCommandListAppendMemoryFill => fill,
    zeCommandListAppendMemoryFillWithParameters =>
        |list, to, pattern, length, size, _: Chain, signal, count, waits| {
            fill(list, to, pattern, length, size, signal, count, waits)
        },
}

#[expect(clippy::too_many_arguments, reason = "Level Zero's signature")]
fn fill(
    list: Handle<List>,
    to: *mut c_void,
    pattern: *const c_void,
    length: usize,
    size: usize,
    signal: Option<Handle<Event>>,
    count: u32,
    waits: Waits,
) -> Result {
    if !length.is_power_of_two() {
        let message = format!("a pattern's length must be a power of two, and {length} is not");
        return Err(Failure::new(ZE_RESULT_ERROR_INVALID_SIZE, message));
    }
    if !size.is_multiple_of(length) {
        let message = format!("{size} bytes are not a whole number of patterns of {length}");
        return Err(Failure::new(ZE_RESULT_ERROR_INVALID_SIZE, message));
    }
    let pattern = Array::<u8>::at(pattern.cast());
    let pattern = pattern.elements(length)?;
    if size == 0 {
        return list.append(Vec::new(), signal, count, waits);
    }

    let context = &list.context;
    let target = context.allocations.place(to.expose_provenance(), size)?;
    let commands = match target {
        Place::Foreign(foreign) => vec![foreign.fill(pattern.to_vec())],
        Place::Allocated(memory) if length <= COMMAND_PATTERN_BYTES => {
            vec![Command::fill(&memory, pattern)?]
        }
        Place::Allocated(memory) => fill_by_doubling(&context.device, &memory, pattern)?,
    };
    list.append(commands, signal, count, waits)
}

/// Writes `pattern` once at the start of `target`, and then doubles the filled part with each copy.
fn fill_by_doubling(device: &Device, target: &Memory, pattern: &[u8]) -> Result<Vec<Command>> {
    let mut filled = pattern.len();
    let mut commands = write(device, &target.slice(..filled)?, pattern)?;
    while filled < target.len() {
        let more = filled.min(target.len() - filled);
        let (from, to) = (target.slice(..more)?, target.slice(filled..filled + more)?);
        commands.push(Command::copy(&from, &to)?);
        filled += more;
    }
    Ok(commands)
}

/// Commands that write `bytes`, as they are now, to a `target` of the same length.
fn write(device: &Device, target: &Memory, bytes: &[u8]) -> Result<Vec<Command>> {
    if bytes.len() > MAX_INLINE_PATTERN_BYTES {
        let staging = device.allocate_host(bytes.len()).map_err(on_the_host)?;
        staging.write(bytes)?;
        return Ok(vec![Command::copy(&staging, target)?]);
    }

    let write_chunk = |(chunk, start): (&[u8], usize)| {
        Ok(Command::fill(
            &target.slice(start..start + chunk.len())?,
            chunk,
        )?)
    };
    let starts = (0..).step_by(COMMAND_PATTERN_BYTES);
    bytes
        .chunks(COMMAND_PATTERN_BYTES)
        .zip(starts)
        .map(write_chunk)
        .collect()
}
