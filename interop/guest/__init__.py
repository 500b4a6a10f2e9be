"""Runs commands in a QEMU guest that has been given a VF."""

import base64
import json
import select
import socket
import subprocess

import pytest
from program import ROOT
from served import eventually

# Turns a hang into a failure. Emulation on a busy machine is slow, so it is generous.
WATCHDOG_SECONDS = 120


class Guest:
    """Boots on entry, or goes on from a state that `save` wrote.

    QEMU's logs stay in the folder, and a failure quotes them.
    """

    def __init__(self, executable, vf_socket, folder, state=None):
        self.command = [ROOT / "interop" / "guest" / "boot", executable, vf_socket, folder]
        self.folder = folder
        self.state = state

    def __enter__(self):
        # Fetched here, since a slow download is no hang.
        for peer in ("qemu", "guest"):
            fetch = [ROOT / "tools" / "debian-peers", peer]
            subprocess.run(fetch, stdout=subprocess.DEVNULL, check=True)

        ours, theirs = socket.socketpair()
        options = ["-chardev", f"socket,id=qmp,fd={theirs.fileno()}", "-mon", "qmp,mode=control"]
        options += ["-incoming", f"file:{self.state}"] if self.state else []
        with ours, theirs, (self.folder / "qemu.log").open("wb") as log:
            ours.settimeout(WATCHDOG_SECONDS)
            self.monitor = ours.makefile("rw")
            self.qemu = subprocess.Popen(
                [*self.command, *options],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                pass_fds=[theirs.fileno()],
            )

        try:
            self._ask_qemu("qmp_capabilities")
            if self.state:
                eventually(lambda: self._ask_qemu("query-status")["running"], "the guest goes on")
            else:
                self._answer("booting")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with self.qemu, self.monitor:
            self.qemu.kill()

    def call(self, command):
        """Runs a shell command, whatever comes of it. Its output is bytes, and its errors text."""
        self._send(command)
        status, output, errors = self._answer(f"running {command!r}").split(b",")

        return subprocess.CompletedProcess(
            command, int(status), base64.b64decode(output), base64.b64decode(errors).decode()
        )

    def run(self, command):
        """The output of a shell command that must succeed."""
        result = self.call(command)
        assert result.returncode == 0, f"{command}\n{result.stderr}\n{self._logs()}"
        return result.stdout

    def save(self, state):
        """Migrates the running guest to a file, and then lets it go on where it is."""
        self._ask_qemu("migrate-set-parameters", {"max-bandwidth": 1 << 40})
        self._ask_qemu("migrate", {"uri": f"file:{state}"})

        def is_saved():
            migration = self._ask_qemu("query-migrate")
            assert migration["status"] != "failed", migration
            return migration["status"] == "completed"

        eventually(is_saved, "the guest is saved")
        eventually(lambda: self._ask_qemu("query-status")["status"] == "postmigrate", "it rests")
        self._ask_qemu("cont")

    def power_off(self):
        self._send("poweroff -f")
        assert self.qemu.wait(WATCHDOG_SECONDS) == 0, self._logs()

    def register_writes(self, offset):
        """Each value that the guest has written to a register of BAR0, as QEMU saw it."""
        lines = (self.folder / "writes.log").read_text().splitlines()
        marker = f":region0+{offset:#x}, "
        return [int(line.split(", ")[1], 16) for line in lines if marker in line]

    def _ask_qemu(self, command, arguments=None):
        request = {"execute": command, "arguments": arguments or {}}
        print(json.dumps(request), file=self.monitor, flush=True)
        for reply in map(json.loads, self.monitor):
            assert "error" not in reply, reply
            if "return" in reply:
                return reply["return"]
        pytest.fail(f"QEMU ended before it answered {command}.\n{self._logs()}")

    def _send(self, command):
        self.qemu.stdin.write(base64.b64encode(command.encode()) + b"\n")

    def _answer(self, activity):
        line = b""
        while not line.endswith(b"\n"):
            readable, _, _ = select.select([self.qemu.stdout], [], [], WATCHDOG_SECONDS)
            part = self.qemu.stdout.read(4096) if readable else b""
            if not part:
                self.__exit__()
                fate = "ended" if readable else "hung"
                pytest.fail(f"The guest {fate} while {activity}.\n{self._logs()}")
            line += part
        return line.strip()

    def _logs(self):
        paths = [self.folder / "qemu.log", self.folder / "console.log"]
        return "\n".join(path.read_text(errors="replace") for path in paths if path.exists())
