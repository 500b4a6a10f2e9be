//! The limits of this process's control groups, in version 1 or 2.

use std::fs;
use std::path::{Path, PathBuf};

/// Where a process is in the hierarchies of control groups.
pub(crate) struct Cgroups {
    /// Where the hierarchies are mounted.
    root: PathBuf,
    /// The text of `/proc/self/cgroup`.
    membership: String,
}

impl Cgroups {
    pub(crate) fn of_this_process() -> Self {
        Self {
            root: "/sys/fs/cgroup".into(),
            membership: fs::read_to_string("/proc/self/cgroup").unwrap_or_default(),
        }
    }

    /// The tightest limit on memory, in bytes.
    pub(crate) fn memory_limit(&self) -> Option<u64> {
        let limit = |group: PathBuf| {
            let read = |name| number(&read(&group, name)?);
            read("memory.max").or_else(|| read("memory.limit_in_bytes"))
        };
        self.folders("memory").filter_map(limit).min()
    }

    /// The tightest limit on processor time, in whole cores.
    pub(crate) fn cpu_limit(&self) -> Option<u64> {
        let limit = |group: PathBuf| {
            let read = |name| read(&group, name);
            let (quota, period) = match read("cpu.max") {
                Some(both) => both.split_once(' ').map(|(a, b)| (number(a), number(b)))?,
                None => (
                    number(&read("cpu.cfs_quota_us")?),
                    number(&read("cpu.cfs_period_us")?),
                ),
            };
            quota?.checked_div(period?)
        };
        self.folders("cpu").filter_map(limit).min()
    }

    /// The folders of the process's group for a controller, and of the groups above it.
    ///
    /// A container may have its own group mounted as the root, and then only the last exists.
    fn folders(&self, controller: &str) -> impl Iterator<Item = PathBuf> {
        let hierarchy = move |line| {
            let (_id, rest) = str::split_once(line, ':')?;
            let (controllers, group) = rest.split_once(":/")?;
            let mount = match controllers {
                "" => self.root.clone(),
                _ if controllers.split(',').any(|it| it == controller) => {
                    self.root.join(controller)
                }
                _ => return None,
            };
            Some(Path::new(group).ancestors().map(move |it| mount.join(it)))
        };
        self.membership.lines().filter_map(hierarchy).flatten()
    }
}

fn read(group: &Path, name: &str) -> Option<String> {
    fs::read_to_string(group.join(name)).ok()
}

/// `None` for `max` and `-1`, which mean that there is no limit.
fn number(text: &str) -> Option<u64> {
    text.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limits on memory and cores of a process with this membership, among these files.
    fn limits(membership: &str, files: &[(&str, &str)]) -> (Option<u64>, Option<u64>) {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let groups = Cgroups {
            root: root.path().into(),
            membership: membership.into(),
        };
        (groups.memory_limit(), groups.cpu_limit())
    }

    #[test]
    fn in_version_2_the_tightest_limit_of_any_ancestor_counts() {
        let files = [
            ("pods/memory.max", "1000"),
            ("pods/cpu.max", "800000 100000"),
            ("pods/ours/memory.max", "max"),
            ("pods/ours/cpu.max", "250000 100000"),
            ("pods/other/memory.max", "1"),
        ];
        assert_eq!(limits("0::/pods/ours\n", &files), (Some(1000), Some(2)));
    }

    #[test]
    fn in_version_1_each_controller_has_a_hierarchy_whose_root_may_be_the_containers() {
        let membership = "5:cpuset:/\n4:memory:/docker/1f\n3:cpu,cpuacct:/batch\n0::/\n";
        let files = [
            ("memory/memory.limit_in_bytes", "4096"),
            ("cpu/cpu.cfs_quota_us", "-1"),
            ("cpu/cpu.cfs_period_us", "100000"),
            ("cpu/batch/cpu.cfs_quota_us", "150000"),
            ("cpu/batch/cpu.cfs_period_us", "50000"),
        ];
        assert_eq!(limits(membership, &files), (Some(4096), Some(3)));
    }

    #[test]
    fn a_process_may_have_no_limits_or_no_groups() {
        let files = [("memory.max", "max"), ("cpu.max", "max 100000")];
        assert_eq!(limits("0::/\n", &files), (None, None));
        assert_eq!(limits("", &files), (None, None));
    }
}
