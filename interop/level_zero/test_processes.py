"""Sysman's list of processes and its reset, against a daemon with tenants."""

from contextlib import ExitStack

import pytest
from program import WATCHDOG_SECONDS

from .rig import two_vfs

MIB = 1 << 20


@pytest.fixture
def daemon(executable, tmp_path):
    """Two processes may share its second VF."""
    config = tmp_path / "config.toml"
    config.write_text("[[vf]]\n[[vf]]\nmax_clients = 2\n")
    with two_vfs(executable, tmp_path, "--config", config) as running:
        yield running


@pytest.fixture
def attach(client, daemon):
    """Starts a tenant that holds some MiB of a VF."""
    with ExitStack() as tenants:

        def attach(vf, mebibytes):
            tenant = client.spawn("hold_memory", mebibytes, MICROTOME_VF=str(vf))
            assert tenants.enter_context(tenant).stdout.readline() == "holding\n"
            return tenant

        yield attach


def outcome(tenant):
    """Ends a tenant, and says whether it had "kept" or "lost" its VF."""
    return tenant.communicate(timeout=WATCHDOG_SECONDS)[0].strip()


def processes(client, **settings):
    listed = client.json("list_processes", **settings)
    return {pid: (own, shared) for pid, own, shared in listed}


def workers(daemon):
    return {vf["worker_pid"] for vf in daemon.vfs()}


def test_the_physical_function_lists_every_tenant_with_its_memory(client, attach):
    assert processes(client) == {}

    alone, first, second = attach(1, 1), attach(2, 2), attach(2, 4)
    assert processes(client) == {
        alone.pid: (MIB, 0),
        first.pid: (0, 6 * MIB),
        second.pid: (0, 6 * MIB),
    }


def test_a_vf_lists_only_its_own_processes(client, attach):
    attach(1, 1)
    neighbour = attach(2, 2)

    listed = processes(client, MICROTOME_VF="2")
    assert neighbour.pid in listed
    assert list(listed.values()) == [(0, 2 * MIB)] * 2


def test_a_reset_of_the_physical_function_replaces_every_worker(client, daemon):
    before = workers(daemon)
    assert client.run("reset_first_device", 0) == "reset\n"
    assert not before & workers(daemon)
    assert [vf["state"] for vf in daemon.vfs()] == ["free", "free"]


def test_a_reset_without_force_changes_nothing_while_there_is_a_tenant(client, daemon, attach):
    tenant, before = attach(2, 1), workers(daemon)
    assert "VF 2 has a tenant" in client.run("reset_first_device", 0)
    assert workers(daemon) == before
    assert outcome(tenant) == "kept"


def test_a_forced_reset_takes_every_vf_from_its_tenant(client, attach):
    tenants = [attach(1, 1), attach(2, 1)]
    assert client.run("reset_first_device", 1) == "reset\n"
    assert [outcome(tenant) for tenant in tenants] == ["lost", "lost"]


def test_the_callers_own_vf_does_not_prevent_a_reset(client, daemon):
    client.run("reset_the_physical_function_as_its_only_tenant", MICROTOME_VF="1")


def test_a_reset_of_a_shared_vf_leaves_the_other_process_alone(client, attach):
    neighbour = attach(2, 1)
    assert client.run("reset_first_device", 1, MICROTOME_VF="2") == "reset\n"
    assert outcome(neighbour) == "kept"
