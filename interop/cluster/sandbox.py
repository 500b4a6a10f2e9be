"""Namespaces in which a cluster sees only loopback, changes nothing outside, and ends as one."""

import os
import shlex
import signal
import subprocess
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

HERE = Path(__file__).parent
NAMESPACES = ["--mount", "--net", "--ipc", "--uts", "--pid"]

# Turns a hang into a failure. A cluster on a busy machine is slow, so it is generous.
WATCHDOG_SECONDS = 180


def children(pid):
    threads = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for thread in threads for child in thread.read_text().split()]


def is_stopped(pid):
    return "State:\tT" in Path(f"/proc/{pid}/status").read_text()


class Sandbox:
    """Each service's log stays in the folder."""

    def __init__(self, folder, search_path):
        assert os.geteuid() == 0, "a kubelet needs root"
        self.folder = folder
        self.services = {}

        # Nothing is inherited, so no proxy, cluster or credential of the user's is ever used.
        self.environment = {
            "PATH": os.pathsep.join(map(str, [*search_path, "/usr/sbin:/usr/bin:/sbin:/bin"])),
            "HOME": str(folder),
            "TMPDIR": "/run",
            "KUBECONFIG": str(folder / "kubeconfig"),
        }

    def __enter__(self):
        self.unshare = subprocess.Popen(
            ["unshare", *NAMESPACES, "--kill-child", "--mount-proc", HERE / "init", self.folder],
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.unshare.stdout.readline() == b"ready\n", "cannot make the namespaces"
        [self.init] = children(self.unshare.pid)
        return self

    def __exit__(self, *_):
        self.unshare.stdin.close()
        for service in self.services.values():
            service.wait(WATCHDOG_SECONDS)
        self.unshare.wait(WATCHDOG_SECONDS)
        self.unshare.stdout.close()

    def path(self, inside):
        """How we reach a file of the sandbox."""
        return Path(f"/proc/{self.init}/root{inside}")

    def call(self, *command, stdin=""):
        """Runs a command, whatever comes of it."""
        return subprocess.run(
            self._enter(command),
            env=self.environment,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=WATCHDOG_SECONDS,
        )

    def run(self, *command, stdin=""):
        """The output of a command that must succeed."""
        result = self.call(*command, stdin=stdin)
        assert result.returncode == 0, f"{shlex.join(map(str, command))}\n{result.stderr}"
        return result.stdout

    def start(self, program, *arguments):
        with (self.folder / f"{program}.log").open("ab") as log:
            self.services[program] = subprocess.Popen(
                self._enter([program, *arguments]),
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def kill(self, program):
        service = self.services.pop(program)
        [pid] = children(service.pid)
        os.kill(pid, signal.SIGKILL)
        service.wait(WATCHDOG_SECONDS)

    @contextmanager
    def paused(self, program):
        nsenter = self.services[program].pid
        [pid] = children(nsenter)
        # If nsenter saw its child stop, it would stop itself again after it was continued.
        for each in (nsenter, pid):
            os.kill(each, signal.SIGSTOP)
            self.wait_until(f"{program} stopped", partial(is_stopped, each))
        try:
            yield
        finally:
            for each in (pid, nsenter):
                os.kill(each, signal.SIGCONT)

    def container_process(self, *command):
        """Our id for the first process of a container, whose parent is a shim that init adopted."""
        start = "\0".join(command) + "\0"
        [pid] = [
            pid
            for shim in children(self.init)
            for pid in children(shim)
            if Path(f"/proc/{pid}/cmdline").read_text().startswith(start)
        ]
        return pid

    def wait_until(self, what, condition):
        """Returns the condition's first true value."""
        deadline = time.monotonic() + WATCHDOG_SECONDS
        while not (value := condition()):
            ended = [name for name, service in self.services.items() if service.poll() is not None]
            if ended or time.monotonic() > deadline:
                cause = f"{', '.join(ended)} ended" if ended else "time ran out"
                pytest.fail(f"{cause} before {what}; the logs are in {self.folder}")
            time.sleep(0.25)
        return value

    def _enter(self, command):
        return ["nsenter", f"--target={self.init}", *NAMESPACES, *map(str, command)]
