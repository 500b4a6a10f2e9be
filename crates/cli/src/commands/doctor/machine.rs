//! What the processor and the kernel offer, and whether a daemon is serving.

use std::path::Path;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};
use microtome::operator::{PhysicalFunction, VfInfo, VfState};
use microtome::{Device, DeviceOptions, ErrorKind};

use super::Finding;
use super::tool::within_patience;
use crate::terminal::counted;

/// Where the systemd unit puts its sockets.
const SERVICE_RUN_DIRECTORY: &str = "/run/microtome";

pub fn processor() -> Result<Vec<Finding>> {
    let device = Device::open(&DeviceOptions::embedded())?;
    device
        .selftest()
        .context("the CPU's kernels failed the self-test")?;
    let info = device.info()?;

    let passed = format!("{}, which passed the self-test", info.backend);
    let kernels = match info.backend.contains("portable") {
        true => Finding::limited("kernels", passed)
            .remedy("the fast ones need NEON, or AVX2 and FMA, and MICROTOME_CPU_KERNELS unset"),
        false => Finding::offered("kernels", passed),
    };

    let count = thread::available_parallelism().map_or(1, usize::from);
    let usable = format!("{} usable", counted(count, "processor"));
    let cores = match count {
        1 => Finding::limited("cores", usable)
            .remedy("a VF and its tenant take turns on it: run inline, or allow more"),
        _ => Finding::offered("cores", usable),
    };

    let quota = format!("{} MiB for models, by default", info.memory_bytes >> 20);
    Ok(vec![
        kernels,
        cores,
        Finding::offered("memory", quota),
        metrics(&device)?,
    ])
}

fn metrics(device: &Device) -> Result<Finding> {
    let metrics = device.metrics()?;
    let groups = metrics.groups();
    let missing: Vec<_> = groups
        .iter()
        .filter(|it| it.unavailable.is_some())
        .collect();

    Ok(
        match missing.first().and_then(|it| it.unavailable.as_ref()) {
            None => Finding::offered("metrics", format!("all {} groups", groups.len())),
            Some(reason) => {
                let (available, all) = (groups.len() - missing.len(), groups.len());
                Finding::limited("metrics", format!("{available} of {all} groups: {reason}"))
                    .remedy("`microtome metrics list` says what each one needs")
            }
        },
    )
}

pub fn virtual_functions() -> Vec<Finding> {
    vec![seccomp(), landlock(), daemon()]
}

fn seccomp() -> Finding {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    match status.lines().any(|line| line.starts_with("Seccomp:")) {
        true => Finding::offered("seccomp", "limits the system calls of workers"),
        false => Finding::absent("seccomp", "no worker can start without it")
            .remedy("mount /proc, and use a kernel with CONFIG_SECCOMP_FILTER"),
    }
}

fn landlock() -> Finding {
    // A ruleset that is made and not enforced changes nothing.
    let made = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V1))
        .and_then(Ruleset::create);
    match made {
        Ok(_) => Finding::offered("Landlock", "hides files from workers"),
        Err(_) => Finding::limited("Landlock", "absent, so only seccomp confines workers")
            .remedy("use Linux 5.13 or later, with `landlock` in its `lsm=` list"),
    }
}

fn daemon() -> Finding {
    let Some(answer) = within_patience(|| PhysicalFunction::connect()?.vfs()) else {
        return Finding::absent("daemon", "it does not answer")
            .remedy("see its log, or restart it");
    };
    let error = match answer {
        Ok(vfs) => return serving(&vfs),
        Err(error) => error,
    };

    let has_service = env::var_os("MICROTOME_RUN_DIR").is_none()
        && Path::new(SERVICE_RUN_DIRECTORY).join("admin.sock").exists();
    match error.kind() {
        ErrorKind::NotFound if has_service => {
            Finding::limited("daemon", "only the system's service has a socket")
                .remedy(format!("export MICROTOME_RUN_DIR={SERVICE_RUN_DIRECTORY}"))
        }
        ErrorKind::NotFound => Finding::absent("daemon", "none is running")
            .remedy("run `microtome serve`, or `systemctl enable --now microtome`"),
        ErrorKind::PermissionDenied => Finding::limited("daemon", error)
            .remedy("only its own user and root may list VFs: try `microtome selftest --vf 1`"),
        _ => Finding::absent("daemon", error),
    }
}

fn serving(vfs: &[VfInfo]) -> Finding {
    let count = |state| vfs.iter().filter(|vf| vf.state == state).count();
    let text = format!(
        "{}, {} free",
        counted(vfs.len(), "VF"),
        count(VfState::Free)
    );
    match count(VfState::Failed) {
        0 => Finding::offered("daemon", text),
        failed => {
            Finding::limited("daemon", format!("{text}, {failed} failed")).remedy("see its log")
        }
    }
}
