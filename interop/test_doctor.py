"""`microtome doctor`, on this machine and with stand-ins for the programs that it asks."""

import os
import re
import shlex
import subprocess

import pytest
from program import WATCHDOG_SECONDS
from served import serving

UUID = "GPU-5c1e2f7a-0000-4000-8000-000000000001"

IDLE_CARD = {
    "index": "0",
    "uuid": UUID,
    "driver_version": "580.95.05",
    "compute_cap": "9.0",
    "mig.mode.current": "Disabled",
    "compute_mode": "Default",
    "memory.used": "4",
    "memory.total": "81559",
    "name": "NVIDIA H100 80GB HBM3",
}


class Machine:
    """A folder that is all of PATH, and the run directory too."""

    def __init__(self, executable, folder):
        self.executable = executable
        self.folder = folder
        self.environment = {"PATH": str(folder), "MICROTOME_RUN_DIR": str(folder / "run")}

    def install(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def install_card(self, changes, processes=""):
        fields, values = ",".join(IDLE_CARD), ", ".join((IDLE_CARD | changes).values())
        self.install(
            "nvidia-smi",
            f"""case $1 in
                --query-gpu={fields}) echo {shlex.quote(values)} ;;
                --query-compute-apps=gpu_uuid,pid,process_name) echo {shlex.quote(processes)} ;;
                *) exit 2 ;;
            esac""",
        )

    def findings(self, subject, **variables):
        """The lines about one subject, each with its remedy and with single spaces."""
        report = subprocess.check_output(
            [self.executable, "doctor"],
            env=self.environment | variables,
            text=True,
            timeout=WATCHDOG_SECONDS,
        )
        lines = re.sub(r"\n +->", " ->", report).splitlines()
        about = [line for line in lines if line[8:26].strip() == subject]
        return [" ".join(line.split()) for line in about]


@pytest.fixture
def machine(executable, tmp_path):
    return Machine(executable, tmp_path)


def test_it_says_when_the_kernels_are_the_slow_ones(machine):
    [finding] = machine.findings("kernels", MICROTOME_CPU_KERNELS="portable")

    assert re.fullmatch(r"warn kernels cpu \(portable\), which passed .* -> .*AVX2.*", finding)


def test_it_counts_a_daemons_vfs_or_says_how_to_start_one(machine):
    assert "none is running -> run `microtome serve`" in machine.findings("daemon")[0]

    with serving(machine.executable, machine.folder, vfs=2):
        assert machine.findings("daemon") == ["ok daemon 2 VFs, 2 free"]


TRAINING = f"{UUID}, 4242, /opt/train, v2/python"

CARDS = {
    "idle": ({}, "", "ok GPU 0 no process holds it"),
    "another card is busy": ({}, "GPU-other, 7, python", "ok GPU 0 no process holds it"),
    "old card": ({"compute_cap": "7.0"}, "", "no GPU 0 .* -> .*capability 7.5 or later"),
    "untested card": ({"compute_cap": "7.5"}, "", "ok GPU 0 .*only cards of 9.0 have been tested"),
    "new card": ({"compute_cap": "12.0", "mig.mode.current": "[N/A]"}, "", "ok GPU 0 NVIDIA.*12.0"),
    "old driver": ({"driver_version": "550.54"}, "", "no GPU 0 .* -> install driver 555"),
    "MIG": ({"mig.mode.current": "Enabled"}, "", "warn GPU 0 MIG holds it.* -> .*-i 0 -mig 0"),
    "prohibited": ({"compute_mode": "Prohibited"}, "", "no GPU 0 .*admits no process"),
    "busy": ({}, TRAINING, r"warn GPU 0 held by /opt/train, v2/python \(process 4242\)"),
    "nameless": ({}, f"{UUID}, 9, [No data]", "warn GPU 0 held by process 9, with"),
    "exclusive": ({"compute_mode": "Exclusive_Process"}, TRAINING, "no GPU 0 held by"),
    "busy outside the container": ({"memory.used": "9000"}, "", "warn .*cannot be seen.*9000 MiB"),
    "a name that steers terminals": ({}, f"{UUID}, 1, \x1b[2J", r"warn .*held by \\u\{1b\}\[2J"),
}


@pytest.mark.parametrize(("changes", "processes", "expected"), CARDS.values(), ids=CARDS)
def test_it_says_what_stands_between_microtome_and_a_card(machine, changes, processes, expected):
    machine.install_card(changes, processes)
    findings = machine.findings("GPU 0")

    assert any(re.match(expected, finding) for finding in findings), findings


def test_it_sees_a_real_card_its_libraries_and_who_holds_it(machine, card, tmp_path):
    with serving(machine.executable, tmp_path, vfs=1, flags=["--device", card]):
        findings = {
            subject: machine.findings(subject, **os.environ)
            for subject in ["GPU 0", "NVRTC", "cuBLASLt", "cuDNN"]
        }

    about_card = findings.pop("GPU 0")
    assert about_card[0].startswith("ok GPU 0 NVIDIA"), about_card
    assert about_card[-1].startswith("warn GPU 0 held by"), about_card
    assert all(lines[0].startswith("ok") for lines in findings.values()), findings


def test_it_passes_on_why_there_is_no_card(machine):
    assert "nvidia-smi is not installed -> a GPU needs" in machine.findings("cards")[0]

    machine.install("nvidia-smi", "echo 'Driver/library version mismatch'; exit 18")
    assert "failed: Driver/library version mismatch ->" in machine.findings("cards")[0]


def test_it_names_a_missing_library_with_what_to_install(machine):
    # The loader stops at a file of the right name, so this hides any real one.
    (machine.folder / "libcudnn.so.9").write_text("not a library")
    [finding] = machine.findings("cuDNN", LD_LIBRARY_PATH=str(machine.folder))

    assert re.fullmatch(r"no cuDNN .*libcudnn.* -> .*pip install nvidia-cudnn-cu13`", finding)


def test_it_finds_peers_and_knows_those_that_are_too_old(machine):
    (machine.folder / "librte_mldev.so.24").touch()
    [finding] = machine.findings("DPDK", LD_LIBRARY_PATH=str(machine.folder))
    assert ".so.24 is of another release -> install DPDK, from 24.11" in finding

    library = machine.folder / "librte_mldev.so.25"
    library.touch()
    assert machine.findings("DPDK", LD_LIBRARY_PATH=str(machine.folder)) == [f"ok DPDK {library}"]

    machine.install("qemu-system-x86_64", "echo 'name \"vfio-pci\", bus PCI'")
    assert "has no vfio-user-pci device -> " in machine.findings("QEMU")[0]

    machine.install("qemu-system-x86_64", "echo 'name \"vfio-user-pci\", bus PCI'")
    assert machine.findings("QEMU") == ["ok QEMU can give a VF to a guest"]
