//! What this process may use of the machine: cores, their hyperthreads and NUMA nodes, and memory.

use std::{fs, io};

use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

use crate::cgroup::Cgroups;

const CPU_FOLDER: &str = "/sys/devices/system/cpu";

fn cores_of(thread: Option<Pid>) -> io::Result<Vec<usize>> {
    let set = sched_getaffinity(thread)?;
    Ok((0..CpuSet::MAX_CPU)
        .filter(|&core| set.is_set(core))
        .collect())
}

/// The cores that this process was given, as its main thread has them.
pub fn process_cores() -> io::Result<Vec<usize>> {
    cores_of(Some(rustix::process::getpid()))
}

/// The cores that a thread of this process could move to, however the others are pinned.
pub fn usable_cores() -> io::Result<Vec<usize>> {
    let probe = crate::thread::spawn("microtome-probe", || {
        move_to(&Vec::from_iter(0..CpuSet::MAX_CPU));
        cores_of(None)
    })?;
    probe.join().map_err(|_| io::ErrorKind::Other)?
}

/// How many threads can compute at once on `cores`, within the CPU quota of this process's cgroup.
pub fn parallelism(cores: &[usize]) -> usize {
    let quota = Cgroups::of_this_process().cpu_limit();
    let quota = quota.and_then(|cores| usize::try_from(cores).ok());
    cores.len().min(quota.unwrap_or(usize::MAX)).max(1)
}

/// Confines the calling thread to `cores`.
pub fn move_to(cores: &[usize]) {
    move_thread(None, cores);
}

/// The same for the thread with this id, which may be another process's.
pub fn move_thread(thread: Option<Pid>, cores: &[usize]) {
    let mut set = CpuSet::new();
    cores
        .iter()
        .filter(|&&core| core < CpuSet::MAX_CPU)
        .for_each(|&core| set.set(core));
    // This fails only if a cpuset has since taken the cores away, and then the kernel's choice stands.
    let _ = sched_setaffinity(thread, &set);
}

/// The NUMA node of a core, where the kernel tells.
pub fn numa_node(core: usize) -> Option<u32> {
    let mut entries = fs::read_dir(format!("{CPU_FOLDER}/cpu{core}"))
        .ok()?
        .flatten();
    entries.find_map(|entry| {
        entry
            .file_name()
            .to_str()?
            .strip_prefix("node")?
            .parse()
            .ok()
    })
}

/// The NUMA node of some cores, if they all have the same.
pub fn common_numa_node(cores: &[usize]) -> Option<u32> {
    let (&first, rest) = cores.split_first()?;
    numa_node(first).filter(|&node| rest.iter().all(|&core| numa_node(core) == Some(node)))
}

/// The lowest-numbered hyperthread of a core's physical core, which names that physical core.
pub fn physical_core(core: usize) -> usize {
    let siblings = fs::read_to_string(format!(
        "{CPU_FOLDER}/cpu{core}/topology/thread_siblings_list"
    ));
    let first = |list: String| list.trim().split([',', '-']).next()?.parse().ok();
    siblings.ok().and_then(first).unwrap_or(core)
}

/// The machine's memory, or the limit of this process's cgroup if that is less.
pub fn memory_bytes() -> u64 {
    let system = rustix::system::sysinfo();
    let installed = system.totalram.saturating_mul(system.mem_unit.into());
    let limit = Cgroups::of_this_process().memory_limit();
    installed.min(limit.unwrap_or(u64::MAX))
}
