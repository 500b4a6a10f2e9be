"""The daemon beside things that only a real system has: lspci, other users, and fork."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from program import WATCHDOG_SECONDS
from served import Served, eventually

OPERATOR, ALICE, BOB, CAROL = 61001, 61002, 61003, 61004
ANALYSTS = 61100

CONFIG = f"""
share_cores = true

[[vf]]
users = [{ALICE}, {BOB}]
max_clients = 2

[[vf]]
groups = [{ANALYSTS}]

[[vf]]
"""

# Attaches, forks a child that keeps the socket until its input closes, and dies.
FORKING_TENANT = """
import os, socket, struct, sys
connection = socket.socket(socket.AF_UNIX)
connection.connect(sys.argv[1])
connection.sendall(struct.pack("<HHIIIHH", 0, 1, 20, 0, 0, 0, 1))
assert struct.unpack("<HHIII", connection.recv(16))[4] == 0
if os.fork() == 0:
    sys.stdin.read()
"""


class Daemon(Served):
    """`microtome serve` under a user with no privilege, in a folder that others can reach."""

    def __init__(self, executable, folder):
        super().__init__(shutil.copy(executable, folder), folder)
        self.environment = {"MICROTOME_RUN_DIR": str(self.run_directory), "PATH": os.defpath}
        os.chown(folder, OPERATOR, OPERATOR)
        folder.chmod(0o755)

    def as_user(self, user, groups=()):
        return {"user": user, "group": user, "extra_groups": groups, "cwd": self.folder}

    def serve(self, *flags):
        self.launch(*flags, **self.as_user(OPERATOR))

    def call(self, user, *command, groups=()):
        """The exit status, and all that was printed."""
        process = self.spawn(*command, stdout=subprocess.PIPE, **self.as_user(user, groups))
        printed = "".join(process.communicate(timeout=WATCHDOG_SECONDS))
        return process.returncode, printed

    def microtome(self, user, *arguments, groups=()):
        return self.call(user, self.executable, *arguments, groups=groups)

    def wait_for(self, state):
        eventually(lambda: self.vf(1)["state"] == state, f"VF 1 was {state}")


@pytest.fixture
def daemon(executable):
    assert os.geteuid() == 0, "these tests take on several users, so they need root"
    with tempfile.TemporaryDirectory() as folder, Daemon(executable, Path(folder)) as daemon:
        yield daemon


@pytest.fixture
def shared(daemon):
    (daemon.folder / "config.toml").write_text(CONFIG)
    daemon.serve("--config", "config.toml")
    return daemon


def test_lspci_decodes_the_dump_of_sixteen_vfs(daemon):
    daemon.serve("--vfs", "16", "--share-cores")
    dump = daemon.folder / "dump"
    dump.write_text(daemon.microtome(OPERATOR, "pci-dump")[1])
    decoded = subprocess.check_output(["lspci", "-F", dump, "-Dnvvv"], text=True)
    physical, *virtual = decoded.strip().split("\n\n")

    assert physical.startswith("0000:01:00.0 1200: 1af4:10f0")
    assert "Total VFs: 255, Number of VFs: 16" in physical
    assert "VF offset: 1, stride: 1, Device ID: 10f1" in physical
    assert re.search(r"IOVCtl:\s+Enable\+.*ARIHierarchy\+", physical)
    assert [each.split()[0] for each in virtual] == [vf["address"] for vf in daemon.vfs()]
    for function in [physical, *virtual]:
        for capability in ["Express", "MSI-X", "(ARI)", "FLReset+"]:
            assert capability in function


@pytest.mark.parametrize(
    ("user", "groups", "admitted"),
    [
        (OPERATOR, [], [1, 2, 3]),
        (ALICE, [], [1]),
        (CAROL, [ANALYSTS], [2]),
        (CAROL, [], []),
    ],
)
def test_a_vf_admits_its_owner_and_its_users_and_groups(shared, user, groups, admitted):
    for vf in [1, 2, 3]:
        status, printed = shared.microtome(user, "selftest", "--vf", vf, groups=groups)
        if vf in admitted:
            assert status == 0, printed
        else:
            assert status == 1
            assert re.search("does not admit|may not reach", printed), printed


def test_two_users_are_never_one_tenant(shared):
    shutil.copy(Path(__file__).parent.parent / "examples/digits/digits.onnx", shared.folder)
    bench = ["bench", "digits.onnx", "--vf", 1, "--seconds", 120]
    shared.spawn(shared.executable, *bench, **shared.as_user(ALICE))
    shared.wait_for("assigned")

    assert "is busy" in shared.microtome(BOB, "selftest", "--vf", 1)[1]
    assert "does not admit" in shared.microtome(CAROL, "selftest", "--vf", 1)[1]
    assert shared.microtome(ALICE, "selftest", "--vf", 1)[0] == 0


def test_another_user_reaches_neither_the_admin_socket_nor_the_list_of_vfs(shared):
    status, printed = shared.microtome(ALICE, "vf", "list")
    assert (status, "may not reach the admin socket" in printed) == (1, True)
    assert shared.call(ALICE, "ls", shared.run_directory)[0] != 0

    # The daemon checks for itself, whatever the file's mode says.
    (shared.run_directory / "admin.sock").chmod(0o666)
    status, printed = shared.microtome(ALICE, "vf", "reset", 2)
    assert (status, "without an answer" in printed) == (1, True)


def test_a_workers_memory_is_closed_even_to_the_daemons_user(shared):
    maps = f"/proc/{shared.vfs()[0]['worker_pid']}/maps"
    assert "Permission denied" in shared.call(OPERATOR, "cat", maps)[1]


def test_a_worker_that_is_slow_to_end_holds_up_no_reset(shared):
    # A debugger keeps a dead process from its parent, as freeing gigabytes does for a while.
    ptrace_seize = 0x4206
    worker = shared.vfs()[0]["worker_pid"]
    assert ctypes.CDLL(None).ptrace(ptrace_seize, worker, None, None) == 0
    try:
        assert shared.microtome(OPERATOR, "vf", "reset", 1)[0] == 0
        assert shared.microtome(ALICE, "selftest", "--vf", 1)[0] == 0
    finally:
        os.waitpid(worker, 0)

    deadline = time.monotonic() + WATCHDOG_SECONDS
    while Path(f"/proc/{worker}").exists():
        assert time.monotonic() < deadline, "the daemon left a zombie"
        time.sleep(0.01)


def test_a_container_with_only_its_vfs_folder_can_use_the_vf(shared):
    # A mount namespace in which the VF's folder hides the rest of the run directory.
    script = 'mount --bind run/vf1 run && ls run && "$0" selftest --vf run && ! "$0" vf list'
    status, printed = shared.call(0, "unshare", "--mount", "sh", "-c", script, shared.executable)

    assert status == 0, printed
    assert printed.startswith("vf.sock\n")
    assert "there is no admin socket" in printed


def test_a_dead_tenants_child_does_not_keep_the_vf(shared):
    command = [sys.executable, "-c", FORKING_TENANT, shared.run_directory / "vf1/vf.sock"]
    worker = shared.vfs()[0]["worker_pid"]

    with subprocess.Popen(command, stdin=subprocess.PIPE) as tenant:
        assert tenant.wait(WATCHDOG_SECONDS) == 0
        shared.wait_for("free")
        assert shared.vfs()[0]["worker_pid"] != worker


def test_a_named_vf_stays_its_users_through_a_restart_that_renumbers_it(daemon):
    def restart(*owners):
        tables = "".join(f'[[vf]]\nname = "of-{user}"\nusers = [{user}]\n' for user in owners)
        config = f"share_cores = true\n[default]\ngroups = [{ANALYSTS}]\n{tables}"
        (daemon.folder / "config.toml").write_text(config)
        for process in daemon.processes:
            process.kill()
            process.wait()
        daemon.serve("--config", "config.toml")

    for owners in [(ALICE, BOB), (BOB, ALICE)]:
        restart(*owners)
        assert daemon.microtome(ALICE, "selftest", "--vf", f"of-{ALICE}")[0] == 0
        status, printed = daemon.microtome(
            BOB, "selftest", "--vf", f"of-{ALICE}", groups=[ANALYSTS]
        )
        assert status == 1
        assert "does not admit" in printed
