//! Large copies, which one core cannot make at the speed of the memory.

use std::ops::Range;

use microtome_os::Window;

/// The least that is worth handing to another core.
const PART_BYTES: usize = 64 << 10;

/// Copies the first bytes of a window out.
#[inline(always)]
pub(crate) fn read(window: Window<'_>, target: &mut [u8]) {
    if target.len() < 4 * PART_BYTES {
        return window.read(target);
    }
    let window = window.part(0, target.len());
    fill(target, &|first, part| {
        window.part(first, part.len()).read(part);
    });
}

/// Copies bytes to the start of a window.
#[inline(always)]
pub(crate) fn write(window: Window<'_>, source: &[u8]) {
    if source.len() < 4 * PART_BYTES {
        return window.write(source);
    }
    let window = window.part(0, source.len());
    in_parts(source.len(), &|part| {
        window.part(part.start, part.len()).write(&source[part]);
    });
}

/// As `copy_from_slice`.
pub(crate) fn copy(source: &[u8], target: &mut [u8]) {
    if target.len() < 4 * PART_BYTES {
        return target.copy_from_slice(source);
    }
    assert_eq!(source.len(), target.len());
    fill(target, &|first, part| {
        part.copy_from_slice(&source[first..][..part.len()]);
    });
}

/// Gives `task` each part of `target`, with its offset.
fn fill(target: &mut [u8], task: &(dyn Fn(usize, &mut [u8]) + Sync)) {
    let start = target.as_mut_ptr().expose_provenance();
    in_parts(target.len(), &|part| {
        let first = std::ptr::with_exposed_provenance_mut(start + part.start);
        // SAFETY: the parts lie in `target`, which is borrowed exclusively, and do not overlap.
        task(part.start, unsafe {
            std::slice::from_raw_parts_mut(first, part.len())
        });
    });
}

fn in_parts(length: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
    let seats = super::size(length / (2 * PART_BYTES));
    let size = match seats {
        1 => length,
        _ => (length / (2 * seats) + 1).next_multiple_of(PART_BYTES),
    };
    super::split(length.div_ceil(size), seats, &|part, _| {
        task(part * size..length.min((part + 1) * size));
    });
}
