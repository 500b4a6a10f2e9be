//! Cutting the device, and cutting it again.

use std::collections::BTreeSet;
use std::fs;

use microtome::operator::VfState;
use microtome::{Device, DeviceOptions, ErrorKind};
use serde_json::{Value, json};

use crate::support::{Daemon, TWO_VFS};
use crate::tenant::{Neighbour, Tenant};

#[test]
fn the_list_has_the_promised_keys() {
    let daemon = Daemon::start(TWO_VFS);
    let _tenant = Tenant::attach(&daemon.options(2));
    let list: Value = serde_json::from_str(&daemon.run("vf list --json")).unwrap();

    let summary = |vf: &Value| {
        json!([
            vf["id"],
            vf["address"],
            vf["state"],
            vf["memory_bytes"],
            vf["active_ns"]
        ])
    };
    assert_eq!(
        summary(&list[0]),
        json!([1, "0000:01:00.1", "free", 256 << 20, 0])
    );
    assert_eq!(
        summary(&list[1]),
        json!([2, "0000:01:00.2", "assigned", 256 << 20, 0])
    );
    for key in ["memory_used_bytes", "sampled_ns", "worker_pid"] {
        assert!(list[1][key].as_u64().unwrap() > 0, "{key}");
    }

    let table = daemon.run("vf list");
    let line = table.lines().nth(2).unwrap();
    assert!(
        line.contains("assigned") && line.contains("256 MiB") && line.contains(" 0% "),
        "{table}"
    );
}

#[test]
fn sixteen_vfs_have_ari_routing_ids_and_all_serve() {
    let daemon = Daemon::start("--vfs 16 --share-cores");
    let addresses: Vec<_> = daemon.vfs().into_iter().map(|vf| vf.address).collect();
    assert_eq!(
        [&addresses[6], &addresses[7], &addresses[15]],
        ["0000:01:00.7", "0000:01:01.0", "0000:01:02.0"]
    );

    let mut tenants: Vec<_> = (1..=16)
        .map(|id| Tenant::attach(&daemon.options(id)))
        .collect();
    tenants
        .iter_mut()
        .zip(0..)
        .for_each(|(tenant, number)| tenant.send(100 * number));
    tenants.iter_mut().for_each(Tenant::check_answers);

    let workers: BTreeSet<_> = (1..=16).map(|id| daemon.worker(id)).collect();
    assert_eq!(workers.len(), 16);
}

#[test]
fn there_may_be_255_vfs() {
    let daemon = Daemon::start("--vfs 255 --share-cores --vf-memory 4MiB");
    assert_eq!(daemon.vf(255).address, "0000:01:1f.7");
    Tenant::attach(&daemon.options(255)).check_a_burst(0);
}

#[test]
fn enable_and_disable_follow_linuxs_rules() {
    let daemon = Daemon::start(TWO_VFS);
    let worker = daemon.worker(1);

    daemon.assert_refuses("vf enable 256", "255");
    daemon.assert_refuses("vf enable 3", "disable");
    daemon.run("vf enable 2");
    assert_eq!(daemon.worker(1), worker);

    daemon.run("vf enable 0");
    assert_eq!(daemon.vfs(), []);
    assert_eq!(
        Device::open(&daemon.options(1)).unwrap_err().kind(),
        ErrorKind::NotFound
    );

    daemon.run("vf enable 3");
    assert_eq!(
        daemon.vfs().iter().map(|vf| vf.state).collect::<Vec<_>>(),
        [VfState::Free; 3]
    );
    Tenant::attach(&daemon.options(3)).check_a_burst(0);
}

#[test]
fn a_vf_is_pulled_from_its_tenant_only_by_force() {
    let daemon = Daemon::start(TWO_VFS);
    let mut tenant = Tenant::attach(&daemon.options(2));

    daemon.assert_refuses("vf disable", "a tenant has VF 2");
    daemon.assert_refuses("vf enable 0", "--force");
    tenant.check_a_burst(0);

    daemon.run("vf disable --force");
    assert_eq!(
        tenant.device.info().unwrap_err().kind(),
        ErrorKind::DeviceLost
    );
}

#[test]
fn a_free_vf_is_recut_while_another_serves() {
    let daemon = Daemon::start(TWO_VFS);
    let neighbour = Neighbour::start(&daemon.options(2));
    let core = microtome_os::topology::process_cores().unwrap()[0];

    daemon.assert_refuses("vf set 1 --memory 1000T", "1000 TiB + 256 MiB");
    daemon.assert_refuses("vf set 9 --memory 1G", "there is no VF 9");
    daemon.run(&format!(
        "vf set 1 --memory 32MiB --cores {core} --max-clients 2"
    ));
    assert_eq!(daemon.vf(1).cores, [core]);

    let _first = Tenant::attach(&daemon.options(1));
    let info = Device::open(&daemon.options(1)).unwrap().info().unwrap();
    assert_eq!(
        (info.memory_bytes, info.threads, info.numa_node),
        (32 << 20, 1, daemon.vf(1).numa_node)
    );
    neighbour.assert_unharmed();
}

#[test]
fn a_split_that_does_not_fit_is_refused_with_the_arithmetic() {
    let daemon = Daemon::not_started();
    let core = microtome_os::topology::process_cores().unwrap()[0];

    daemon.assert_refuses(
        &format!("serve --cores {core} --vfs 3"),
        "3 VFs need 3 x 1 = 3 cores, and there are 1",
    );
    daemon.assert_refuses(
        "serve --vfs 2 --share-cores --vf-memory 500T",
        "2 x 500 TiB = 1000 TiB of memory",
    );
    daemon.assert_refuses("serve --cores 60000", "asked for cores 60000");

    fs::write(daemon.path("bad.toml"), "[[vf]]\nmemroy = \"1G\"").unwrap();
    daemon.assert_refuses(
        "serve --config bad.toml",
        "bad.toml: line 2, `memroy = \"1G\"`: unknown field `memroy`",
    );
}

#[test]
fn a_run_directory_too_deep_for_a_socket_address_works() {
    let daemon = Daemon::not_started();
    let deep = daemon.path("deep".repeat(40));
    let _process = crate::support::Process(
        daemon
            .command("serve")
            .env("MICROTOME_RUN_DIR", &deep)
            .spawn()
            .unwrap(),
    );

    let options = DeviceOptions::vf(deep.join("vf1").to_str().unwrap());
    crate::support::eventually("the VF answers", || Device::open(&options).is_ok());
}

#[test]
fn a_name_stands_for_a_number() {
    let daemon = Daemon::with_config(
        "share_cores = true\n[[vf]]\n[[vf]]\nname = \"search\"\nelastic = true\npriority = -3",
    );
    let vf = daemon.vf(2);
    assert_eq!(
        (vf.name.as_deref(), vf.elastic, vf.priority),
        (Some("search"), true, -3)
    );

    // A project often has a folder with the name of its service.
    fs::create_dir(daemon.path("search")).unwrap();
    daemon.run("vf set search --memory 200MiB");
    daemon.run("selftest --vf search");
    assert_eq!(daemon.vf(2).memory_bytes, 200 << 20);
    assert_ne!(daemon.vf(2).worker_pid, vf.worker_pid);
    daemon.assert_refuses("vf reset serch", "the names are search");
    daemon.assert_refuses("selftest --vf serch", "run/names/serch/vf.sock");
}
