//! What a thread asks of the kernel's scheduler, for itself or for another thread of its process.
//!
//! These are requests. Where the kernel refuses one, the thread goes on as it was.

use std::time::Duration;

use rustix::thread::{CpuSet, Pid, gettid, sched_setaffinity};

/// A thread of this process. It must not be used once that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadId(Pid);

impl ThreadId {
    /// The calling thread.
    pub fn current() -> Self {
        Self(gettid())
    }

    /// The kernel's number for it.
    pub fn number(self) -> i32 {
        self.0.as_raw_nonzero().get()
    }

    /// Confines it to one processor.
    pub fn move_to(self, processor: usize) {
        let mut set = CpuSet::new();
        set.set(processor.min(CpuSet::MAX_CPU - 1));
        let _ = sched_setaffinity(Some(self.0), &set);
    }

    /// Puts it in the `SCHED_IDLE` class, where any other thread that wakes takes its processor at once.
    pub fn demote(self) {
        self.set_policy(libc::SCHED_IDLE);
    }

    /// Makes it an ordinary thread again. That needs `CAP_SYS_NICE`, or an `RLIMIT_NICE` of 20.
    pub fn promote(self) {
        self.set_policy(libc::SCHED_OTHER);
    }

    fn set_policy(self, policy: libc::c_int) {
        let priority: libc::c_int = 0;
        // SAFETY: the kernel's `sched_param` is one integer, which it only reads.
        unsafe {
            libc::syscall(
                libc::SYS_sched_setscheduler,
                self.number(),
                policy,
                &raw const priority,
            )
        };
    }

    /// How long it has run, in nanoseconds.
    pub fn cpu_time(self) -> u64 {
        // The clock that `pthread_getcpuclockid` names.
        let clock = !self.number() << 3 | 6;
        // SAFETY: zeros are a time.
        let mut time: libc::timespec = unsafe { std::mem::zeroed() };
        // SAFETY: it writes one `timespec`.
        unsafe { libc::clock_gettime(clock, &raw mut time) };
        time.tv_sec.cast_unsigned() * 1_000_000_000 + time.tv_nsec.cast_unsigned()
    }
}

/// Asks for a time slice for the calling thread and those that it starts. From Linux 6.12 on, a
/// shorter one gets a shared processor sooner after waking, and no more of it in all.
pub fn set_time_slice(slice: Duration) {
    const KEEP_POLICY: u64 = 0x08;

    // SAFETY: zeros are valid attributes.
    let mut attributes: libc::sched_attr = unsafe { std::mem::zeroed() };
    attributes.sched_flags = KEEP_POLICY;
    attributes.sched_nice = rustix::process::getpriority_process(None).unwrap_or(0);
    attributes.sched_runtime = slice.as_nanos().try_into().unwrap_or(u64::MAX);
    // SAFETY: the kernel reads the attributes, and takes a size of zero for that of their first version.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw mut attributes, 0) };
}
