"""A real DPDK, and programs that load the driver into it."""

import os
import shlex
import subprocess
from functools import cache
from pathlib import Path

from program import ROOT, WATCHDOG_SECONDS

VERSIONS = ["24.11", "25.11"]
DRIVER = "libmicrotome_dpdk.so"
WARNINGS = ["-Wall", "-Wextra", "-Werror"]


@cache
def peer(version):
    return Path(
        subprocess.check_output([ROOT / "tools" / "debian-peers", f"dpdk-{version}"], text=True)[
            :-1
        ]
    )


@cache
def driver_folder(executable):
    """Where the driver lies: beside the program, after a debug build if that is not a given one."""
    if not os.environ.get("MICROTOME_PROGRAM"):
        subprocess.run(["cargo", "build", "--package", "microtome-dpdk"], cwd=ROOT, check=True)
    return (executable.parent / DRIVER).resolve(strict=True).parent


def compile_c(version, source, program, *flags):
    command = [ROOT / "tools" / "dpdk-cc", version, "-O1", *WARNINGS, *flags, "-o", program]
    subprocess.run([*command, source], check=True)
    return program


def two_cores():
    cores = sorted(os.sched_getaffinity(0))[:2]
    assert len(cores) == 2, "these tests need two cores"
    return cores


class Eal:
    """Starts DPDK programs on two cores, with no hugepages, no PCI and no files of EAL's."""

    def __init__(self, executable, environment=None):
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("MICROTOME_")
        }
        # EAL refuses a path below a folder that anybody can write, so the driver goes by its name.
        folders = [str(driver_folder(executable)), os.environ.get("LD_LIBRARY_PATH")]
        self.environment = (environment or inherited) | {
            "LD_LIBRARY_PATH": ":".join(filter(None, folders))
        }

    def run(self, program, *arguments, lcores=(0,), options=(), environment=None):
        """`lcores` says which of the two cores each lcore is on. `stdout` starts with the log."""
        cores = two_cores()
        placement = ",".join(f"{lcore}@{cores[core]}" for lcore, core in enumerate(lcores))
        command = [
            *["taskset", "--cpu-list", ",".join(map(str, cores)), program],
            *["--no-huge", "-m", "256", "--no-pci", "--no-shconf", "--no-telemetry"],
            *[f"--lcores={placement}", "-d", "librte_mempool_ring.so", "-d", DRIVER, *options],
            *["--", *arguments],
        ]
        command = [str(each) for each in command]
        print(shlex.join(command))

        result = subprocess.run(
            command,
            env=self.environment | (environment or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=WATCHDOG_SECONDS,
        )
        result.stdout = result.stderr + result.stdout
        return result
