//! Moves cache lines between two cores ahead of their use.
//!
//! A line takes hundreds of cycles to cross, so a burst is fast only if its misses overlap.

const LINE_BYTES: usize = 64;

/// How much of an op's buffer is worth asking for. The hardware follows on from there.
pub const PREFETCH_BYTES: usize = 512;

/// Starts to bring `length` bytes into this core's cache, ready for writing if `exclusive`.
#[inline]
pub fn prefetch(start: *const u8, length: usize, exclusive: bool) {
    let skew = if length == 0 {
        0
    } else {
        start.addr() % LINE_BYTES
    };
    for offset in (0..skew + length).step_by(LINE_BYTES) {
        prefetch_line(start.wrapping_sub(skew).wrapping_add(offset), exclusive);
    }
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn prefetch_line(line: *const u8, exclusive: bool) {
    use std::arch::asm;

    // SAFETY: a prefetch never faults and changes nothing that a program can see.
    unsafe {
        if exclusive {
            asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        } else {
            asm!("prefetcht0 [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        }
    }
}

#[cfg(target_arch = "aarch64")]
#[inline]
fn prefetch_line(line: *const u8, exclusive: bool) {
    use std::arch::asm;

    // SAFETY: a prefetch never faults and changes nothing that a program can see.
    unsafe {
        if exclusive {
            asm!("prfm pstl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        } else {
            asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        }
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
#[inline]
fn prefetch_line(_line: *const u8, _exclusive: bool) {}
