"""A `microtome serve` whose VFs go to guests, to DPDK programs, or to tenants of a card."""

import json
import os
import subprocess
import time

from program import WATCHDOG_SECONDS


def wait_until(condition, what):
    deadline = time.monotonic() + WATCHDOG_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)


class Host:
    """Serves from entry to exit, in a run directory of its own."""

    def __init__(self, executable, folder, vfs, flags=()):
        self.executable = executable
        self.run_directory = folder / "run"
        self.log = folder / "serve.log"
        self.flags = ["--vfs", str(vfs), "--share-cores", *flags]
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith("MICROTOME_")
        } | {"MICROTOME_RUN_DIR": str(self.run_directory)}

    def __enter__(self):
        command = [self.executable, "serve", *self.flags]
        with self.log.open("wb") as log:
            self.daemon = subprocess.Popen(command, env=self.environment, stderr=log)

        try:
            wait_until(self._is_ready, "the daemon is ready")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with self.daemon:
            self.daemon.kill()

    def socket(self, vf):
        return self.run_directory / f"vf{vf}" / "vf.sock"

    def status(self, vf):
        """The VF's entry in `vf list`."""
        listing = subprocess.check_output(
            [self.executable, "vf", "list", "--json"],
            env=self.environment,
            timeout=WATCHDOG_SECONDS,
        )
        return next(entry for entry in json.loads(listing) if entry["id"] == vf)

    def _is_ready(self):
        assert self.daemon.poll() is None, self.log.read_text()
        return "ready:" in self.log.read_text()
