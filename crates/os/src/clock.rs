//! A clock that is cheap enough for the data path, and the same in every process of a machine.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// The time in ticks, which [`to_nanoseconds`] converts.
#[inline]
pub fn now() -> u64 {
    time_stamp_counter().unwrap_or_else(monotonic_nanoseconds)
}

/// The time that tenants are told.
pub fn monotonic_nanoseconds() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec.cast_unsigned() * 1_000_000_000 + time.tv_nsec.cast_unsigned()
}

/// A number of ticks in nanoseconds. The first call takes two milliseconds to measure their rate.
pub fn to_nanoseconds(ticks: u64) -> u64 {
    static RATE: OnceLock<(u128, u128)> = OnceLock::new();

    let &(nanoseconds, per_ticks) = RATE.get_or_init(|| {
        let (start, start_ticks) = read_both();
        std::thread::sleep(Duration::from_millis(2));
        let (end, end_ticks) = read_both();
        (
            (end - start).as_nanos(),
            u128::from(end_ticks - start_ticks),
        )
    });
    u64::try_from(u128::from(ticks) * nanoseconds / per_ticks).unwrap_or(u64::MAX)
}

/// Both clocks at one moment: the closest of several tries, since any one may be interrupted.
fn read_both() -> (Instant, u64) {
    let tries = (0..16).map(|_| (now(), Instant::now(), now()));
    let (before, instant, after) = tries
        .min_by_key(|&(before, _, after)| after.wrapping_sub(before))
        .expect("there are tries");
    (instant, before.midpoint(after))
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn time_stamp_counter() -> Option<u64> {
    use std::arch::x86_64::{__cpuid, _rdtsc};

    const POWER_LEAF: u32 = 0x8000_0007;
    static INVARIANT: OnceLock<bool> = OnceLock::new();

    let invariant = INVARIANT.get_or_init(|| {
        __cpuid(0x8000_0000).eax >= POWER_LEAF && __cpuid(POWER_LEAF).edx & (1 << 8) != 0
    });
    // SAFETY: every x86-64 processor has the instruction.
    invariant.then(|| unsafe { _rdtsc() })
}

#[cfg(not(target_arch = "x86_64"))]
#[inline]
fn time_stamp_counter() -> Option<u64> {
    None
}
