"""A QEMU guest that is given a VF drives it through vfio-pci."""

import io
import os
import re
import signal
from contextlib import contextmanager

import numpy as np
import pytest
from guest import Guest
from oracle import assert_same, exact
from program import ROOT
from served import eventually, serving

DIGITS = ROOT / "examples" / "digits"

ADDRESS = "0000:01:00.0"
DEVICE = f"/sys/bus/pci/devices/{ADDRESS}"
BIND = f"echo vfio-pci > {DEVICE}/driver_override; echo {ADDRESS} > /sys/bus/pci/drivers_probe"
UNBIND = f"echo {ADDRESS} > {DEVICE}/driver/unbind"

MODEL = "/digits/digits.onnx --input /digits/digits.csv"
RUN = f"microtome run {MODEL} --vf {ADDRESS}"

KICK_REGISTER = 0x14
ADMIN_QUEUE, FIRST_QUEUE = 0, 1

# Booting is slow, so all tests but one share a guest.
SHARED_VF, OTHER_VF = 1, 2


@pytest.fixture(scope="module")
def host(executable, tmp_path_factory):
    with serving(executable, tmp_path_factory.mktemp("host"), vfs=2) as host:
        yield host


@pytest.fixture(scope="module")
def booted(executable, host, tmp_path_factory):
    with Guest(executable, host.socket(SHARED_VF), tmp_path_factory.mktemp("guest")) as guest:
        yield guest


@pytest.fixture
def guest(booted):
    booted.run(f"test -e {DEVICE}/driver || {{ {BIND}; }}")
    return booted


@pytest.fixture
def assert_classifies(microtome):
    """Checks that a guest gets, bit for bit, what the host's embedded device gets."""
    expected = microtome.run(DIGITS / "digits.onnx", [DIGITS / "digits.csv"])

    def check(guest):
        archive = guest.run(f"{RUN} --output /tmp/digits.npz >&2 && cat /tmp/digits.npz")
        assert_same(dict(np.load(io.BytesIO(archive))), expected, agree=exact)

    return check


def refusal(guest, command):
    result = guest.call(command)
    assert (result.returncode, result.stdout) == (1, b""), result.stderr
    return result.stderr


def interrupts(guest, vector):
    """How often the guest's kernel has taken a vector, while a program has it routed."""
    table = guest.run("cat /proc/interrupts").decode()
    row = re.search(rf"^ *\d+:([ \d]+) .*vfio-msix\[{vector}\]", table, re.MULTILINE)
    return sum(map(int, row[1].split())) if row else 0


def bench_has_ended(guest):
    return guest.call("test -s /tmp/bench.status").returncode == 0


def start_bench(guest):
    """Keeps ops in flight that are long enough for their tenant to fall asleep."""
    bench = f"microtome bench {MODEL} --vf {ADDRESS} --batch 4096 --seconds 3600"
    guest.run(f"rm -f /tmp/bench.*; ({bench} 2>/tmp/bench.errors; echo $? >/tmp/bench.status) &")

    def has_been_interrupted():
        assert not bench_has_ended(guest), guest.run("cat /tmp/bench.errors")
        return interrupts(guest, FIRST_QUEUE) > 0

    eventually(has_been_interrupted, "the tenant gets an interrupt")


@contextmanager
def endless_bench(guest):
    try:
        start_bench(guest)
        yield
    finally:
        guest.call("killall -KILL microtome")
        eventually(lambda: bench_has_ended(guest), "the tenant has gone")


def bench_failure(guest):
    eventually(lambda: bench_has_ended(guest), "the tenant notices")
    assert guest.run("cat /tmp/bench.status") == b"1\n"
    return guest.run("cat /tmp/bench.errors").decode()


def test_linux_finds_an_accelerator_with_function_level_reset(guest):
    facts = guest.run(f"cd {DEVICE}; cat vendor device class reset_method").decode().split()

    assert facts[:4] == ["0x1af4", "0x10f1", "0x120000", "flr"]


def test_one_program_after_another_gets_exactly_the_hosts_answers(guest, assert_classifies):
    assert_classifies(guest)
    assert_classifies(guest)


def test_a_kick_from_the_guest_wakes_the_engine(guest, assert_classifies):
    before = len(guest.register_writes(KICK_REGISTER))
    assert_classifies(guest)

    # The library kicks only an engine that has said that it sleeps.
    assert set(guest.register_writes(KICK_REGISTER)[before:]) == {ADMIN_QUEUE, FIRST_QUEUE}


def test_msix_wakes_a_tenant_that_sleeps_in_the_guest(guest):
    with endless_bench(guest):
        # It sleeps with no time limit, so only a tenant that woke can ask for a further interrupt.
        seen = interrupts(guest, FIRST_QUEUE)
        eventually(lambda: interrupts(guest, FIRST_QUEUE) >= seen + 2, "more interrupts arrive")


def test_a_second_program_is_refused_until_the_first_is_killed(host, guest, assert_classifies):
    with endless_bench(guest):
        assert "is busy" in refusal(guest, RUN)
        assert host.vf(SHARED_VF)["memory_used_bytes"] > 0

    # The killed program said no goodbye: the guest's kernel reset the function.
    assert host.vf(SHARED_VF)["memory_used_bytes"] == 0
    assert_classifies(guest)


def test_a_reset_under_a_tenant_fails_its_ops(guest, assert_classifies):
    with endless_bench(guest):
        guest.run(f"echo 1 > {DEVICE}/reset")
        assert "lost" in bench_failure(guest)

    assert_classifies(guest)


def test_a_tenant_lets_go_when_the_kernel_unbinds_the_device(guest, assert_classifies):
    with endless_bench(guest):
        guest.run(UNBIND)
        assert "lost" in bench_failure(guest)

    message = refusal(guest, RUN)
    assert "is not bound to vfio-pci" in message

    # The advice works as printed. This guest has its modules loaded, and no modprobe.
    guest.run(message.split("modprobe vfio-pci; ")[1])
    assert_classifies(guest)


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("0000:07:00.0", f"no PCI device at 0000:07:00.0: .* are at {ADDRESS}"),
        ("0000:00:1f.2", "0000:00:1f.2 is not a Microtome VF"),
    ],
)
def test_a_wrong_address_is_named(guest, address, cause):
    assert re.search(cause, refusal(guest, f"microtome run {MODEL} --vf {address}"))


def test_a_user_needs_the_group_file_and_lockable_memory(guest):
    node = f"/dev/vfio/$(basename $(readlink {DEVICE}/iommu_group))"
    assert "chown USER /dev/vfio/" in refusal(guest, f"su tenant -c '{RUN}'")

    guest.run(f"chown tenant {node}")
    assert "RLIMIT_MEMLOCK is 4096 bytes" in refusal(guest, f"su tenant -c 'ulimit -l 4; {RUN}'")
    assert guest.run(f"su tenant -c '{RUN}'") == guest.run(RUN)


def test_a_vf_is_assigned_from_boot_to_power_off(executable, host, tmp_path, assert_classifies):
    assert host.vf(OTHER_VF)["state"] == "free"

    with Guest(executable, host.socket(OTHER_VF), tmp_path) as guest:
        assert host.vf(OTHER_VF)["state"] == "assigned"

        guest.run(BIND)
        assert_classifies(guest)
        assert host.vf(OTHER_VF)["state"] == "assigned"

        guest.power_off()
        eventually(lambda: host.vf(OTHER_VF)["state"] == "free", "the VF is free")


def test_a_migrated_guest_loses_its_ops_and_can_open_the_vf_that_it_finds(
    executable, host, guest, tmp_path, assert_classifies
):
    state = tmp_path / "state"
    with endless_bench(guest):
        guest.save(state)

        # The guest that stays with its VF has lost nothing.
        seen = interrupts(guest, FIRST_QUEUE)
        eventually(lambda: interrupts(guest, FIRST_QUEUE) >= seen + 2, "its ops go on")
        assert not bench_has_ended(guest)

    with Guest(executable, host.socket(OTHER_VF), tmp_path, state) as moved:
        assert "lost" in bench_failure(moved)
        assert_classifies(moved)


# Last, because QEMU does not reconnect.
def test_the_death_of_the_worker_fails_the_ops_of_a_guest(host, guest):
    start_bench(guest)
    os.kill(host.vf(SHARED_VF)["worker_pid"], signal.SIGKILL)

    # The tenant speaks at once, but its kernel spends a minute on the device before it can exit.
    eventually(lambda: b"lost" in guest.run("cat /tmp/bench.errors"), "the tenant notices")
