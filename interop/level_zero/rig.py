"""The loader, the C clients, and a daemon for them."""

import json
import os
import subprocess
from pathlib import Path

from program import ROOT, WATCHDOG_SECONDS
from served import serving

CLIENTS = Path(__file__).parent / "clients"

LOADER = "level-zero=1.33.1"

# The loader calls the driver directly, through the tables in each handle, or through its checks.
LOADER_MODES = {
    "plain": {},
    "intercepted": {"ZE_ENABLE_LOADER_INTERCEPT": "1"},
    "validated": {"ZE_ENABLE_VALIDATION_LAYER": "1", "ZE_ENABLE_PARAMETER_VALIDATION": "1"},
}

VF_MEMORY = 64 << 20


def output_of(*command, **options):
    """What a command that must succeed prints."""
    command = [str(each) for each in command]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command} gave {result.returncode}:\n{result.stderr}"
    return result.stdout


def peer(tool, name):
    return Path(output_of(ROOT / "tools" / tool, name).strip())


class Client:
    """Runs the C clients in one mode, with a run directory and a working directory of their own."""

    def __init__(self, program, settings, folder):
        self.program = program
        self.folder = folder
        self.environment = {"PATH": os.defpath, "MICROTOME_RUN_DIR": str(folder / "run")} | settings

    def run(self, name, *arguments, **settings):
        """What the client prints. It must succeed, and must not have panicked on the way."""
        result = subprocess.run(
            [self.program, name, *map(str, arguments)],
            env=self.environment | settings,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=WATCHDOG_SECONDS,
        )
        assert result.returncode == 0, result.stderr
        assert "panicked" not in result.stderr
        return result.stdout

    def spawn(self, name, *arguments, **settings):
        """Starts a client whose input and output are pipes."""
        return subprocess.Popen(
            [self.program, name, *map(str, arguments)],
            env=self.environment | settings,
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def json(self, name, *arguments, **settings):
        return json.loads(self.run(name, *arguments, **settings))


def two_vfs(executable, folder, *flags):
    """A daemon whose run directory is in `folder`, for the length of a `with`."""
    return serving(executable, folder, 2, ["--vf-memory", VF_MEMORY, *flags])
