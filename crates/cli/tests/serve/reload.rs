//! `microtome reload`, beside tenants.

use std::fs;
use std::os::unix::fs::MetadataExt;

use microtome::operator::VfState;
use microtome::{Device, DeviceOptions, ErrorKind};

use crate::support::Daemon;
use crate::tenant::{Neighbour, Tenant};

/// A file with a VF of one core for each name and quota in MiB.
fn file(vfs: &[(&str, u64)]) -> String {
    let table =
        |(name, mib): &(&str, u64)| format!("[[vf]]\nname = {name:?}\nmemory = \"{mib}MiB\"\n");
    "share_cores = true\n[default]\ncore_count = 1\n".to_owned()
        + &vfs.iter().map(table).collect::<String>()
}

fn write(daemon: &Daemon, text: &str) {
    fs::write(daemon.path("config.toml"), text).unwrap();
}

fn summary(daemon: &Daemon) -> String {
    let vfs = daemon.vfs().into_iter();
    let each = vfs.map(|vf| format!("{}:{}:{}", vf.id, vf.name.unwrap(), vf.memory_bytes >> 20));
    Vec::from_iter(each).join(" ")
}

fn named(daemon: &Daemon, name: &str) -> DeviceOptions {
    DeviceOptions::vf(daemon.path("run/names").join(name).to_str().unwrap())
}

#[test]
fn vfs_are_added_recut_and_removed_beside_live_ones() {
    let daemon = Daemon::with_config(&file(&[("a", 64), ("b", 64), ("c", 64)]));
    let tenants = ["a", "c"].map(|name| Neighbour::start(&named(&daemon, name)));
    let workers = [1, 3].map(|id| daemon.worker(id));
    assert_eq!(daemon.run("reload"), "no VF has changed\n");

    write(&daemon, &file(&[("a", 64), ("c", 32)]));
    let said = daemon.run("reload");
    for line in [
        "VF 2 (b): removed\n",
        "memory 64 MiB -> 32 MiB\n",
        "note: c is VF 3 now, and will be VF 2 after a restart\n",
    ] {
        assert!(said.contains(line), "{said}");
    }
    assert_eq!(summary(&daemon), "1:a:64 3:c:32");
    for gone in [named(&daemon, "b"), daemon.options(2)] {
        assert_eq!(Device::open(&gone).unwrap_err().kind(), ErrorKind::NotFound);
    }

    write(
        &daemon,
        &file(&[("a", 128), ("d", 16), ("c", 32), ("e", 16)]),
    );
    daemon.run("reload");
    assert_eq!(summary(&daemon), "1:a:128 2:d:16 3:c:32 4:e:16");
    assert_eq!(daemon.vf(4).address, "0000:01:00.4");
    for name in ["d", "e"] {
        Tenant::attach(&named(&daemon, name)).check_a_burst(0);
    }

    assert_eq!([1, 3].map(|id| daemon.worker(id)), workers);
    tenants.into_iter().for_each(Neighbour::assert_unharmed);
}

#[test]
fn a_file_that_is_wrong_or_does_not_fit_changes_nothing() {
    let daemon = Daemon::with_config(&file(&[("a", 64), ("b", 64)]));
    let mut tenant = Tenant::attach(&daemon.options(2));
    let _memory = tenant.device.allocate_device(8 << 20).unwrap();
    let workers = [1, 2].map(|id| daemon.worker(id));

    // Each also changes the first VF, which alone could be done.
    let with = |others: &[(&str, u64)]| file(&[&[("a", 32)], others].concat());
    for (text, cause) in [
        (
            with(&[("b", 64)]) + "memroy = 1",
            "config.toml: line 10, `memroy = 1`",
        ),
        (with(&[("b", 1 << 40)]), "too little"),
        (with(&[("b", 4)]), "more than a quota of 4 MiB"),
        (with(&[]), "a tenant has VF 2"),
        (with(&[("other", 64)]), "a tenant has VF 2"),
        (with(&[("a", 64)]), "are both named"),
        (
            with(&[("b", 64)]) + "[[vf]]\ndevice = \"cuda:99\"",
            "config.toml: ",
        ),
        (format!("vfs = 3\n{}", with(&[("b", 64)])), "at most 2"),
        (
            format!("metrics = \"127.0.0.1:0\"\n{}", with(&[("b", 64)])),
            "only at a restart",
        ),
    ] {
        write(&daemon, &text);
        daemon.assert_refuses("reload", cause);
    }
    fs::remove_file(daemon.path("config.toml")).unwrap();
    daemon.assert_refuses("reload", "cannot read config.toml");

    assert_eq!(summary(&daemon), "1:a:64 2:b:64");
    assert_eq!([1, 2].map(|id| daemon.worker(id)), workers);
    tenant.check_a_burst(0);
}

#[test]
fn a_forced_reload_gives_a_number_to_another_name_without_its_tenant() {
    let daemon = Daemon::with_config(&file(&[("a", 64)]));
    let tenant = Tenant::attach(&daemon.options(1));
    write(&daemon, &file(&[("b", 64)]));

    daemon.run("reload --force");
    assert_eq!(
        tenant.device.info().unwrap_err().kind(),
        ErrorKind::DeviceLost
    );
    assert_eq!(
        (summary(&daemon).as_str(), daemon.vf(1).state),
        ("1:b:64", VfState::Free)
    );
}

#[test]
fn flags_still_override_the_file_and_there_must_be_one() {
    let mut daemon = Daemon::not_started();
    write(&daemon, "vfs = 1");
    daemon.launch("--config config.toml --share-cores --vf-memory 16MiB");
    write(&daemon, "vfs = 5\n[default]\nmemory = \"1GiB\"");
    daemon.run("reload");
    assert_eq!(
        Vec::from_iter(daemon.vfs().iter().map(|vf| vf.memory_bytes)),
        [16 << 20; 5]
    );

    Daemon::start("").assert_refuses("reload", "started without --config");
}

#[test]
fn a_reload_opens_a_live_vf_to_other_users_and_shuts_it_again() {
    let closed = file(&[("a", 64)]);
    let daemon = Daemon::with_config(&closed);
    let tenant = Neighbour::start(&daemon.options(1));
    let modes_after = |text: &str| {
        write(&daemon, text);
        daemon.run("reload");
        ["run/vf1", "run/vf1/vf.sock"].map(|it| daemon.path(it).metadata().unwrap().mode() & 0o777)
    };

    assert_eq!(
        modes_after(&(closed.clone() + "users = [4242]")),
        [0o711, 0o666]
    );
    assert_eq!(modes_after(&closed), [0o700, 0o600]);
    tenant.assert_unharmed();
}

/// A container's mount holds the folder itself, whatever it is called later.
#[test]
fn a_named_vf_keeps_its_folder_when_a_restart_changes_its_number() {
    let mut daemon = Daemon::with_config(&file(&[("a", 16), ("b", 32), ("c", 64)]));
    let folders = |daemon: &Daemon| {
        ["a", "b", "c"].map(|name| {
            daemon
                .path("run/names")
                .join(name)
                .metadata()
                .unwrap()
                .ino()
        })
    };
    let before = folders(&daemon);

    daemon.process = None;
    write(&daemon, &file(&[("b", 32), ("c", 64), ("a", 16)]));
    daemon.launch("--config config.toml");
    assert_eq!(summary(&daemon), "1:b:32 2:c:64 3:a:16");
    assert_eq!(folders(&daemon), before);
    let info = Device::open(&named(&daemon, "a")).unwrap().info().unwrap();
    assert_eq!(info.memory_bytes, 16 << 20);
}
