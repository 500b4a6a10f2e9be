//! Intel's Advanced Matrix Extensions, which a process must ask the kernel for.

use std::arch::x86_64::__cpuid_count;

/// In `edx` of leaf 7: the tile registers, and their products of bytes and of `bfloat16`.
const FEATURES: u32 = 0b11 << 24 | 1 << 22;

const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
const XFEATURE_XTILEDATA: libc::c_long = 18;

/// Lets every thread of this process use the tile registers, and says whether they can.
///
/// The kernel refuses if a thread has a signal stack that is too small to save them on.
pub fn request_amx() -> bool {
    __cpuid_count(7, 0).edx & FEATURES == FEATURES
        // SAFETY: the call touches no memory.
        && unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) } == 0
}
