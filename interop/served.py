"""The one way in which tests start a daemon, and the tenants and peers beside it."""

import json
import os
import re
import subprocess
import time
from contextlib import contextmanager

from program import ROOT, WATCHDOG_SECONDS

DIGITS = ROOT / "examples" / "digits" / "digits.onnx"


def eventually(attempt, what="it came true"):
    """The first result of `attempt` that is true."""
    deadline = time.monotonic() + WATCHDOG_SECONDS
    while not (result := attempt()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return result


def read_until(stream, pattern):
    """The first match in the lines that are yet to come."""
    lines = []
    for line in stream:
        if match := re.search(pattern, line):
            return match
        lines.append(line)
    raise AssertionError("".join(lines))


class Served:
    """A run directory in `folder`, and the processes that use it. They end with its `with`."""

    def __init__(self, executable, folder):
        self.executable = executable
        self.folder = folder
        self.run_directory = folder / "run"
        self.processes = []
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("MICROTOME_")
        }
        self.environment = inherited | {
            "MICROTOME_RUN_DIR": str(self.run_directory),
            "TERM": "xterm-256color",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            process.kill()
            process.communicate()

    def spawn(self, *command, **options):
        usual = {"env": self.environment, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        process = subprocess.Popen([str(each) for each in command], text=True, **usual | options)
        self.processes.append(process)
        return process

    def launch(self, *flags, **options):
        """Starts `microtome serve`, and returns it when it is ready."""
        self.folder.mkdir(exist_ok=True)
        with (self.folder / "serve.log").open("w") as log:
            daemon = self.spawn(self.executable, "serve", *flags, stderr=log, **options)
        eventually(lambda: "ready:" in self.log or daemon.poll() is not None, "it was ready")
        assert daemon.poll() is None, self.log
        return daemon

    def serve(self, *flags, vfs=2):
        """The same with small VFs, which fit any machine."""
        return self.launch("--vfs", vfs, "--share-cores", "--vf-memory", "256MiB", *flags)

    @property
    def log(self):
        return (self.folder / "serve.log").read_text()

    def command(self, *arguments):
        """What an operator's command prints."""
        command = [str(each) for each in (self.executable, *arguments)]
        return subprocess.check_output(command, env=self.environment, timeout=WATCHDOG_SECONDS)

    def vfs(self):
        return json.loads(self.command("vf", "list", "--json"))

    def vf(self, number=1):
        return next(entry for entry in self.vfs() if entry["id"] == number)

    def socket(self, number):
        return self.run_directory / f"vf{number}" / "vf.sock"

    def tenant(self, vf, name, seconds=WATCHDOG_SECONDS, **streams):
        """A process that keeps a VF busy with a model whose file has this name."""
        model = self.folder / f"{name}.onnx"
        model.write_bytes(DIGITS.read_bytes())
        flags = ["--vf", vf, "--burst", 8, "--seconds", seconds, "--json"]
        return self.spawn(self.executable, "bench", model, *flags, **streams)


@contextmanager
def serving(executable, folder, vfs, flags=()):
    """A daemon with so many VFs on shared cores."""
    with Served(executable, folder) as served:
        served.launch("--vfs", vfs, "--share-cores", *flags)
        yield served
