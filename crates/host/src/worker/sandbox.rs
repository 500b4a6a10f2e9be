//! What a worker gives up before it meets a tenant.

mod card;

use std::collections::BTreeMap;

use landlock::{
    ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreated, RulesetError,
    RulesetStatus, Scope,
};
use microtome_abi::QueueId;
use microtome_os::scheduling::ThreadId;
use microtome_os::socket::MAX_FILES;
use rustix::process::{Resource, Rlimit};
use seccompiler::{
    BackendError, BpfProgram, BpfProgramRef, SeccompAction, SeccompCmpArgLen, SeccompCmpOp,
    SeccompCondition, SeccompFilter, SeccompRule,
};

pub(super) use self::card::confine_on_card;
use crate::Error;
use crate::partition::Partition;

type Rules = BTreeMap<libc::c_long, Vec<SeccompRule>>;

/// The program's own data, and what its allocator wastes on a small quota.
const BASE_BYTES: u64 = 64 << 20;
const STACK_BYTES: u64 = 3 << 20;
/// Its socket server, its admin queue and its interrupts.
const THREADS_PER_CLIENT: usize = 3;

/// System calls that are harmless with any arguments.
const ALLOWED: &[libc::c_long] = &[
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_clock_nanosleep,
    libc::SYS_clone3,
    libc::SYS_close,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_fstat,
    libc::SYS_ftruncate,
    libc::SYS_futex,
    libc::SYS_getcpu,
    libc::SYS_getpid,
    libc::SYS_getrandom,
    libc::SYS_getrusage,
    libc::SYS_gettid,
    libc::SYS_madvise,
    libc::SYS_memfd_create,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_nanosleep,
    libc::SYS_recvmsg,
    libc::SYS_restart_syscall,
    libc::SYS_rseq,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sched_getaffinity,
    libc::SYS_sched_yield,
    libc::SYS_sendmsg,
    libc::SYS_set_robust_list,
    libc::SYS_shutdown,
    libc::SYS_sigaltstack,
    libc::SYS_write,
];

/// Limits the memory and files of this process, which must have one thread. Returns whether the kernel
/// has Landlock.
pub(super) fn confine_files(partition: &Partition) -> Result<bool, Error> {
    return_freed_memory();
    set_limits(partition).map_err(Error::cannot("set the worker's limits"))?;
    deny_files().map_err(Error::cannot("apply Landlock"))
}

/// Limits the system calls of every thread. Of other threads they can then move only the `borrowing`.
pub(super) fn confine_calls(borrowing: &[ThreadId]) -> Result<(), Error> {
    filter_system_calls(borrowing, seccompiler::apply_filter_all_threads)
        .map_err(Error::cannot("apply seccomp"))
}

/// Has the kernel kill this process once it has computed for so long.
pub(super) fn limit_time(seconds: u64) -> Result<(), Error> {
    set_limit(Resource::Cpu, seconds).map_err(Error::cannot("limit the worker's time"))
}

/// Left alone, glibc keeps freed blocks of up to 32 MiB in a heap for each thread, charged to nobody.
/// They count against a CPU worker's limit on data, and a GPU's worker would gain a heap whenever it
/// had more threads than ever before. This process must have one thread.
pub(super) fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only tune the allocator, and no other thread is using it.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10);
    }
}

/// They are soft limits, so that the daemon can raise them in a recut. Seccomp keeps the worker from
/// raising them itself.
fn set_limits(partition: &Partition) -> rustix::io::Result<()> {
    for (resource, limit) in limits(partition) {
        rustix::process::setrlimit(resource, soft_limit(resource, limit))?;
    }
    set_limit(Resource::Core, 0)
}

/// `limit`, within this process's hard limit, which a worker has from the daemon.
pub(crate) fn soft_limit(resource: Resource, limit: u64) -> Rlimit {
    let maximum = rustix::process::getrlimit(resource).maximum;
    Rlimit {
        current: Some(maximum.map_or(limit, |maximum| maximum.min(limit))),
        maximum,
    }
}

/// The quota is charged before each allocation. These limits only catch what escapes that.
pub(crate) fn limits(partition: &Partition) -> [(Resource, u64); 2] {
    let Partition {
        cores,
        memory_bytes,
        max_clients,
        ..
    } = partition;
    // A client that has left may still be letting go when the next one comes.
    let clients = 2 * max_clients;
    let borrowing = partition.max_threads() * usize::from(partition.borrows_cores());
    let stacks = (cores.len() + borrowing + THREADS_PER_CLIENT * clients) as u64 * STACK_BYTES;
    let data = memory_bytes.saturating_add(memory_bytes / 4 + stacks + BASE_BYTES);
    let files = (1 + clients) * (QueueId::COUNT + MAX_FILES);

    [(Resource::Data, data), (Resource::Nofile, files as u64)]
}

fn set_limit(resource: Resource, limit: u64) -> rustix::io::Result<()> {
    let limit = soft_limit(resource, limit).current;
    rustix::process::setrlimit(
        resource,
        Rlimit {
            current: limit,
            maximum: limit,
        },
    )
}

/// A ruleset with no rules: no file, no TCP port, and no signal or abstract socket outside it.
fn empty_ruleset() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V6))?
        .handle_access(AccessNet::from_all(ABI::V6))?
        .scope(Scope::from_all(ABI::V6))?
        .create()
}

/// Binds this thread and those that it starts. Returns whether the kernel has Landlock.
fn enforce(ruleset: RulesetCreated) -> Result<bool, RulesetError> {
    Ok(ruleset.restrict_self()?.ruleset != RulesetStatus::NotEnforced)
}

fn deny_files() -> Result<bool, RulesetError> {
    enforce(empty_ruleset()?)
}

fn filter_system_calls(
    borrowing: &[ThreadId],
    apply: fn(BpfProgramRef) -> seccompiler::Result<()>,
) -> seccompiler::Result<()> {
    filters(allowed(borrowing)?)?
        .iter()
        .try_for_each(|it| apply(it))
}

/// Any call but the `allowed` fails with `EPERM`, which the C library takes better than a death.
fn filters(allowed: Rules) -> Result<[BpfProgram; 2], BackendError> {
    let errno = |errno: libc::c_int| SeccompAction::Errno(errno.cast_unsigned());
    let filter = |rules, on_match, otherwise| {
        let architecture = std::env::consts::ARCH.try_into()?;
        BpfProgram::try_from(SeccompFilter::new(
            rules,
            otherwise,
            on_match,
            architecture,
        )?)
    };

    // A filter cannot see the flags of `clone3`, so the C library is made to fall back to `clone`.
    let no_clone3 = BTreeMap::from([(libc::SYS_clone3, Vec::new())]);
    Ok([
        filter(no_clone3, errno(libc::ENOSYS), SeccompAction::Allow)?,
        filter(allowed, SeccompAction::Allow, errno(libc::EPERM))?,
    ])
}

fn allowed(borrowing: &[ThreadId]) -> Result<Rules, BackendError> {
    let word = |value: libc::c_int| u64::from(value.cast_unsigned());
    let rule = |argument, operator, value| {
        SeccompRule::new(vec![SeccompCondition::new(
            argument,
            SeccompCmpArgLen::Dword,
            operator,
            value,
        )?])
    };
    let equals = |argument, value| rule(argument, SeccompCmpOp::Eq, word(value));
    let masked =
        |argument, mask, value| rule(argument, SeccompCmpOp::MaskedEq(word(mask)), word(value));

    let (mut movable, mut reclassed) = (vec![equals(0, 0)?], Vec::new());
    for thread in borrowing {
        movable.push(equals(0, thread.number())?);
        for policy in [libc::SCHED_OTHER, libc::SCHED_IDLE] {
            let is = |argument, value| {
                SeccompCondition::new(
                    argument,
                    SeccompCmpArgLen::Dword,
                    SeccompCmpOp::Eq,
                    word(value),
                )
            };
            reclassed.push(SeccompRule::new(vec![
                is(0, thread.number())?,
                is(1, policy)?,
            ])?);
        }
    }

    let mut rules: BTreeMap<_, _> = ALLOWED.iter().map(|&call| (call, Vec::new())).collect();
    rules.extend([
        (
            libc::SYS_clone,
            vec![masked(0, libc::CLONE_THREAD, libc::CLONE_THREAD)?],
        ),
        (
            libc::SYS_fcntl,
            vec![
                equals(1, libc::F_ADD_SEALS)?,
                equals(1, libc::F_GETFD)?,
                equals(1, libc::F_DUPFD_CLOEXEC)?,
            ],
        ),
        (libc::SYS_mmap, vec![masked(2, libc::PROT_EXEC, 0)?]),
        (libc::SYS_mprotect, vec![masked(2, libc::PROT_EXEC, 0)?]),
        (libc::SYS_prctl, vec![equals(0, libc::PR_SET_NAME)?]),
        (libc::SYS_sched_setaffinity, movable),
        (
            libc::SYS_tgkill,
            vec![equals(0, std::process::id().cast_signed())?],
        ),
    ]);
    // With no rules, the call would be allowed with any arguments.
    if !reclassed.is_empty() {
        rules.insert(libc::SYS_sched_setscheduler, reclassed);
    }
    Ok(rules)
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind::PermissionDenied;
    use std::os::unix::net::UnixDatagram;
    use std::process::Command;
    use std::{fs, thread};

    use super::*;

    // Both confine only the thread that asks, so each test takes a thread of its own.

    #[test]
    fn seccomp_leaves_threads_and_takes_files_sockets_programs_and_signals() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("file");
        fs::write(&file, "text").unwrap();
        let this_process = rustix::process::getpid();

        let confined = thread::spawn(move || {
            filter_system_calls(&[], seccompiler::apply_filter).unwrap();
            assert_eq!(fs::read(&file).unwrap_err().kind(), PermissionDenied);
            assert_eq!(
                UnixDatagram::unbound().unwrap_err().kind(),
                PermissionDenied
            );
            assert_eq!(
                Command::new("true").status().unwrap_err().kind(),
                PermissionDenied
            );
            assert_eq!(
                rustix::process::test_kill_process(this_process),
                Err(rustix::io::Errno::PERM)
            );
            assert_eq!(thread::spawn(|| 7).join().unwrap(), 7);
        });
        confined.join().unwrap();
    }

    #[test]
    fn a_worker_can_move_no_thread_but_its_own_that_borrow() {
        let other = rustix::thread::gettid();
        let (own, cores) = (
            ThreadId::current(),
            rustix::thread::sched_getaffinity(None).unwrap(),
        );
        let try_to_move = |borrowing: Vec<ThreadId>| {
            let confined = thread::spawn(move || {
                filter_system_calls(&borrowing, seccompiler::apply_filter).unwrap();
                rustix::thread::sched_setaffinity(Some(other), &cores)
            });
            confined.join().unwrap()
        };

        assert_eq!(try_to_move(vec![own]), Ok(()));
        assert_eq!(try_to_move(Vec::new()), Err(rustix::io::Errno::PERM));
    }

    #[test]
    fn landlock_takes_files_where_the_kernel_has_it() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("file");
        fs::write(&file, "text").unwrap();

        let confined = thread::spawn(move || (deny_files().unwrap(), fs::read(&file)));
        let (enforced, read) = confined.join().unwrap();
        assert_eq!(
            read.err().map(|error| error.kind()),
            enforced.then_some(PermissionDenied)
        );
    }
}
