//! What a GPU's worker gives up. NVIDIA's libraries go on loading code and opening the card's
//! device files for as long as they run, so it keeps more than a CPU's worker does.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use landlock::{ABI, AccessFs, RulesetCreatedAttr, RulesetError, path_beneath_rules};
use rustix::process::{Resource, Rlimit};
use seccompiler::BackendError;

use super::{Rules, allowed, empty_ruleset, enforce, filters, set_limit};
use crate::Error;

/// Besides the folders of the libraries that are loaded.
const READABLE: [&str; 4] = ["/etc/ld.so.cache", "/dev/urandom", "/proc", "/sys"];

/// What the driver and the system's loader need, with any arguments. None makes a socket or a
/// process, or reaches another process.
const DRIVER_CALLS: &[libc::c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_access,
    libc::SYS_epoll_create1,
    libc::SYS_epoll_ctl,
    libc::SYS_epoll_pwait,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_epoll_wait,
    libc::SYS_eventfd2,
    libc::SYS_faccessat,
    libc::SYS_faccessat2,
    libc::SYS_fcntl,
    libc::SYS_fstatfs,
    libc::SYS_get_mempolicy,
    libc::SYS_getcpu,
    libc::SYS_getcwd,
    libc::SYS_getdents64,
    libc::SYS_getegid,
    libc::SYS_geteuid,
    libc::SYS_getgid,
    libc::SYS_getuid,
    libc::SYS_ioctl,
    libc::SYS_lseek,
    libc::SYS_mbind,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_newfstatat,
    libc::SYS_openat,
    libc::SYS_pipe2,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_poll,
    libc::SYS_ppoll,
    libc::SYS_pread64,
    libc::SYS_read,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_readlink,
    libc::SYS_readlinkat,
    libc::SYS_sched_get_priority_max,
    libc::SYS_sched_get_priority_min,
    libc::SYS_set_mempolicy,
    // For the channel to a model's trial.
    libc::SYS_socketpair,
    libc::SYS_setsockopt,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_stat,
    libc::SYS_statx,
    libc::SYS_sysinfo,
    libc::SYS_uname,
    libc::SYS_writev,
];

/// Confines a process that has opened its card, which may have needed a privileged helper of the
/// driver's. Returns whether the kernel has Landlock.
pub(in crate::worker) fn confine_on_card() -> Result<bool, Error> {
    // Each model and each interrupt of each VF is a file, and 1,024 would let one tenant take all.
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    let files = Rlimit {
        current: most,
        maximum: most,
    };
    rustix::process::setrlimit(Resource::Nofile, files)
        .and_then(|()| set_limit(Resource::Core, 0))
        .map_err(Error::cannot("set the worker's limits"))?;

    let maps =
        fs::read_to_string("/proc/self/maps").map_err(Error::cannot("list the libraries"))?;
    let landlock = keep_only(library_folders(&maps), device_files());
    let landlock = landlock.map_err(Error::cannot("apply Landlock"))?;

    for filter in rules()
        .and_then(filters)
        .map_err(Error::cannot("build a seccomp filter"))?
    {
        seccompiler::apply_filter_all_threads(&filter).map_err(Error::cannot("apply seccomp"))?;
    }
    Ok(landlock)
}

/// cuDNN loads its engines from beside itself when a layer first needs them.
fn library_folders(maps: &str) -> BTreeSet<&Path> {
    let paths = maps
        .lines()
        .filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let is_library = |path: &&Path| {
        path.file_name()
            .is_some_and(|name| name.to_string_lossy().contains(".so"))
    };
    paths.filter(is_library).filter_map(Path::parent).collect()
}

fn device_files() -> Vec<PathBuf> {
    let entries = fs::read_dir("/dev").into_iter().flatten().flatten();
    let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("nvidia"));
    ours.map(|entry| entry.path()).collect()
}

fn keep_only(libraries: BTreeSet<&Path>, devices: Vec<PathBuf>) -> Result<bool, RulesetError> {
    let readable = libraries.into_iter().chain(READABLE.map(Path::new));
    let reading = AccessFs::from_read(ABI::V6);
    let driving = reading | AccessFs::WriteFile | AccessFs::IoctlDev;
    enforce(
        empty_ruleset()?
            .add_rules(path_beneath_rules(readable, reading))?
            .add_rules(path_beneath_rules(devices, driving))?,
    )
}

fn rules() -> Result<Rules, BackendError> {
    let mut rules = allowed(&[])?;
    rules.extend(DRIVER_CALLS.iter().map(|&call| (call, Vec::new())));
    // Only of itself.
    rules.insert(
        libc::SYS_prlimit64,
        rules[&libc::SYS_sched_setaffinity].clone(),
    );
    Ok(rules)
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind::PermissionDenied;
    use std::net::TcpListener;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_library_stays_readable_and_other_files_sockets_and_programs_do_not() {
        let folder = tempfile::tempdir().unwrap();
        let [engines, private] =
            ["my libraries/engines.so.9", "private"].map(|it| folder.path().join(it));
        fs::create_dir(engines.parent().unwrap()).unwrap();
        for file in [&engines, &private] {
            fs::write(file, "text").unwrap();
        }
        let line =
            |path: &Path| format!("7f00-7f10 r-xp 00000000 08:01 77    {}\n", path.display());
        let maps = line(&engines.with_file_name("main.so.9")) + &line(&private);

        // Both confine only the thread that asks.
        let confined = std::thread::spawn(move || {
            let has_landlock = keep_only(library_folders(&maps), Vec::new()).unwrap();
            for filter in filters(rules().unwrap()).unwrap() {
                seccompiler::apply_filter(&filter).unwrap();
            }

            assert_eq!(fs::read(&engines).unwrap(), b"text");
            assert_eq!(fs::write(&engines, "").is_err(), has_landlock);
            assert_eq!(fs::read(&private).is_err(), has_landlock);
            assert_eq!(
                fs::remove_file(&private).unwrap_err().kind(),
                PermissionDenied
            );
            assert_eq!(
                TcpListener::bind("127.0.0.1:0").unwrap_err().kind(),
                PermissionDenied
            );
            assert_eq!(
                Command::new("true").status().unwrap_err().kind(),
                PermissionDenied
            );
        });
        confined.join().unwrap();
    }
}
