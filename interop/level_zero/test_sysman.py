"""Sysman and VF management, against a daemon whose VFs the tests cut and load."""

import mmap
import os
import re
import time
from pathlib import Path

import pytest
from program import WATCHDOG_SECONDS
from served import eventually

from .models import DIGITS, large_product
from .rig import VF_MEMORY, output_of, peer, two_vfs

# zes_vf_info_util_exp_flag_t
NOTHING, HOST_MEMORY, DEVICE_MEMORY, ENGINES = 1, 2, 4, 8

# zes_vf_info_mem_type_exp_flag_t
SYSTEM, DEVICE = 1, 2

REGISTER_BYTES = 16 << 10


@pytest.fixture
def busy_daemon(daemon):
    """Its second VF has a tenant that never rests."""
    daemon.spawn(
        daemon.executable, "bench", DIGITS, "--vf", 2, "--batch", 256, "--seconds", WATCHDOG_SECONDS
    )

    deadline = time.monotonic() + WATCHDOG_SECONDS
    while daemon.vfs()[1]["active_ns"] == 0:
        assert time.monotonic() < deadline, "the tenant never began"
    return daemon


def test_the_sample_shows_a_busy_vf_beside_an_idle_one_at_exactly_zero(client, busy_daemon):
    idle, busy = client.json("watch_vfs")

    assert idle["utilisation"] == 0
    assert 0 < busy["utilisation"] <= 1
    assert 0 < idle["memory_used_bytes"] < busy["memory_used_bytes"] <= VF_MEMORY
    assert idle["host_memory_used_bytes"] == REGISTER_BYTES
    assert busy["host_memory_used_bytes"] > REGISTER_BYTES

    for seen, listed in zip([idle, busy], busy_daemon.vfs(), strict=True):
        for key in ("id", "address", "memory_bytes"):
            assert seen[key] == listed[key]


def test_an_elastic_vf_has_an_engine_for_what_it_borrows(client, executable, tmp_path):
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        pytest.skip("lending needs two processors")
    flags = ["--elastic", "--cores", ",".join(map(str, cores))]

    with two_vfs(executable, tmp_path, *flags) as daemon:
        model = tmp_path / "product.onnx"
        model.write_bytes(large_product())
        tenant = daemon.spawn(executable, "bench", model, "--vf", 1, "--seconds", WATCHDOG_SECONDS)
        eventually(lambda: daemon.vfs()[0]["borrowed_ns"] > 0)
        tenant.kill()
        eventually(lambda: daemon.vfs()[0]["state"] == "free")

        borrowed = daemon.vfs()[0]["borrowed_ns"]
        assert client.json("read_first_vfs_borrowed_time") == borrowed // len(cores)


def test_a_free_vf_reports_the_memory_that_its_worker_maps_for_it(client, daemon):
    worker = daemon.vfs()[0]["worker_pid"]
    maps = Path(f"/proc/{worker}/maps").read_text()
    ((start, end),) = re.findall(r"^(\w+)-(\w+) .*microtome-counters", maps, re.MULTILINE)

    reported = client.json("watch_vfs")[0]["memory_used_bytes"]
    assert 0 <= int(end, 16) - int(start, 16) - reported < mmap.PAGESIZE


def test_a_vfs_memory_rises_with_allocations_and_never_passes_its_quota(client, daemon):
    empty, some, full = client.json("fill_the_quota_and_watch_the_first_vf", MICROTOME_VF="1")
    assert (some - empty, full) == (1 << 20, VF_MEMORY)


def test_the_core_handle_leads_to_the_vfs_and_sysmans_own_devices_list_them_once(client, daemon):
    assert client.json("count_vfs_from_the_core_handle") == [2, 2, 0]
    assert client.json("count_vfs_from_the_core_handle", MICROTOME_VF="1") == [0, 0, 2]


def test_the_physical_function_is_as_busy_as_its_vfs_together(client, busy_daemon):
    whole, idle, busy = client.json("watch_engine")

    assert idle == 0
    assert 0 < whole < busy <= 1


def test_an_operator_sees_the_physical_function_with_its_own_ids(client, executable, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text("[pci]\nvendor = 0x1234\ndevice = 0x5678\n")
    with two_vfs(executable, tmp_path, "--config", config):
        seen = client.json("describe_first_device")

    assert (seen["model"], seen["vendor"], seen["device"]) == ("PF cpu", 0x1234, 0x5678)
    assert (seen["address"], seen["bar"], seen["vfs"]) == ("0000:01:00.0", REGISTER_BYTES, 2)
    assert seen["memory"] > 2 * VF_MEMORY


def test_a_tenant_sees_its_own_quota_and_no_vfs(client, daemon, tmp_path):
    uuid = client.json("describe_first_vf_by_the_deprecated_calls")["uuid"]

    for name in ("1", "run/vf1", tmp_path / "run/vf1/vf.sock"):
        seen = client.json("describe_first_device", MICROTOME_VF=str(name))
        assert (seen["memory"], seen["vfs"], seen["uuid"]) == (VF_MEMORY, 0, uuid)


def test_without_a_daemon_there_is_the_embedded_device(client):
    assert client.json("describe_first_device")["model"].startswith("embedded cpu")
    assert client.json("watch_engine") == [0]
    assert client.json("count_vfs_from_the_core_handle") == [0, 0]


def test_the_deprecated_calls_are_served(client, daemon):
    before = time.time()
    seen = client.json("describe_first_vf_by_the_deprecated_calls")

    assert (seen["id"], seen["address"]) == (1, "0000:01:00.1")
    assert seen["kilobytes"] == VF_MEMORY // 1024
    assert seen["flags"] == HOST_MEMORY | DEVICE_MEMORY | ENGINES
    assert seen["memories"] == [
        [DEVICE, VF_MEMORY, VF_MEMORY],
        [SYSTEM, (64 << 30) + REGISTER_BYTES, 64 << 30],
    ]
    assert before <= seen["timestamp"] / 1e6 <= time.time()


def test_telemetry_that_is_switched_off_is_absent_for_every_process(client, daemon):
    def offered():
        seen = client.json("describe_first_vf_by_the_deprecated_calls")
        return seen["flags"], [kind for kind, _, _ in seen["memories"]], seen["engines"]

    client.run("set_first_vf_mode", ENGINES | HOST_MEMORY, 0)
    assert offered() == (DEVICE_MEMORY, [DEVICE], 0)

    client.run("set_first_vf_mode", DEVICE_MEMORY, 0)
    assert offered() == (NOTHING, [], 0)

    client.run("set_first_vf_mode", ENGINES, 1)
    assert offered() == (ENGINES, [], 3)


def test_a_sample_is_held_for_the_interval(client, daemon):
    def sampled():
        return client.json("describe_first_vf_by_the_deprecated_calls")["sampled"]

    assert sampled() < sampled()

    client.run("set_first_vf_interval", ENGINES, 2**64 - 1)
    held = sampled()
    assert sampled() == held
    assert daemon.vfs()[0]["sampled_ns"] > held

    # The daemon's two clocks agree to well within this margin.
    client.run("set_first_vf_interval", ENGINES, 200_000)
    assert client.json("time_between_samples") > 195_000_000


def test_the_handle_of_a_disabled_vf_is_an_error(client, daemon, executable):
    client.run("outlive_a_vf", executable)


@pytest.mark.parametrize("vf", ["", "1"])
def test_lstopo_lists_the_device(driver, daemon, vf):
    """It brings its own loader, which is older than the driver."""
    hwloc = peer("debian-peers", "hwloc")
    settings = {
        "HWLOC_PLUGINS_PATH": str(hwloc / "usr/lib/x86_64-linux-gnu/hwloc"),
        "MICROTOME_VF": vf,
        "ZE_ENABLE_ALT_DRIVERS": str(driver),
    }
    listing = output_of(
        hwloc / "run/lstopo-no-graphics",
        "--verbose",
        *["--only", "osdev"],
        env=daemon.environment | settings,
        timeout=WATCHDOG_SECONDS,
    )

    (line,) = re.findall(r'.*"ze0"', listing)
    assert "LevelZeroVendor=Microtome" in line
    assert ('LevelZeroModel="VF cpu' if vf else 'LevelZeroModel="embedded cpu') in line
    assert (f"LevelZeroDDRSize={VF_MEMORY >> 10}" in line) == bool(vf)
