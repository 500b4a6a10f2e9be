"""Drives the microtome program: a daemon on GPU 0, and tenants in processes of their own."""

import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

PATIENCE = 60.0


class Talker:
    """A process that answers each line with a line of JSON. It ends with its `with` block."""

    def __init__(self, command: Sequence[Any], **options: Any) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            list(map(str, command)), stdin=pipe, stdout=pipe, text=True, **options
        )

    def __enter__(self) -> "Talker":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def tell(self, *words: Any) -> None:
        print(*words, file=self.process.stdin, flush=True)

    def hear(self) -> Any:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return json.loads(line)
        raise RuntimeError(f"{self.process.args!r} ended with status {self.process.wait()}")

    def ask(self, *words: Any) -> Any:
        self.tell(*words)
        return self.hear()


def run(
    case: str, rows: int = 1, in_flight: int = 1, seconds: float = 0, interval: float = 0
) -> str:
    """A tenant's order to run ops: for `seconds`, or until the next line."""
    return f"run {case} {rows} {in_flight} {seconds} {interval}"


class Microtome:
    def __init__(self, packed: Path, cases: Path, folder: Path) -> None:
        self.packed, self.cases, self.folder = packed, cases, folder
        self.environment = {**os.environ, "MICROTOME_RUN_DIR": str(folder / "run")}
        self.log = folder / "daemon.log"

    def command(self, *arguments: Any) -> list[str]:
        return [str(self.packed / "microtome"), *map(str, arguments)]

    def output(self, *arguments: Any) -> str:
        command = self.command(*arguments)
        return subprocess.check_output(command, env=self.environment, text=True, timeout=PATIENCE)

    def vf(self, number: int) -> Any:
        return json.loads(self.output("vf", "list", "--json"))[number - 1]

    def health(self) -> int:
        """The status of the daemon's health route."""
        port = re.search(r":(\d+)/metrics", self.log.read_text())
        assert port
        with closing(HTTPConnection("127.0.0.1", int(port[1]), timeout=PATIENCE)) as connection:
            connection.request("GET", "/healthz")
            return connection.getresponse().status

    def wait_until(self, vf: int, state: str, busy: bool = False) -> None:
        """With `busy`, until the VF has also been computing for a while."""
        end, before = time.monotonic() + PATIENCE, self.vf(vf)["active_ns"]
        while time.monotonic() < end:
            now = self.vf(vf)
            if now["state"] == state and (not busy or now["active_ns"] > before + 5e7):
                return
            time.sleep(0.01)
        raise TimeoutError(f"VF {vf} did not become {state}")

    def tenant(self, place: int | str, *cases: str, **options: Any) -> Talker:
        """A tenant that has been told to load `cases`, and has an answer to give for each."""
        command = [self.packed / "tenant", self.cases, place]
        tenant = Talker(command, env=self.environment, **options)
        for case in cases:
            tenant.tell("load", case)
        return tenant

    @contextmanager
    def serve(
        self, sms: Sequence[int | None], precision: str = "f16", memory: str = "2GiB"
    ) -> Iterator[None]:
        """A daemon with a VF for each number of SMs. `[None]` is the whole card."""
        config, log = self.folder / "config.toml", self.log
        config.write_text("".join("[[vf]]\n" + f"sms = {it}\n" * bool(it) for it in sms))
        flags = ["--config", config, "--vf-memory", memory, "--precision", precision]
        flags += ["--metrics", "127.0.0.1:0"]
        # Each VF takes a core, of two threads on most machines.
        flags += ["--share-cores"] * (len(sms) >= len(os.sched_getaffinity(0)) // 2)

        with log.open("w") as file:
            command = self.command("serve", "--device", "cuda:0", *flags)
            daemon = subprocess.Popen(command, env=self.environment, stderr=file)
        try:
            while "ready:" not in log.read_text():
                if daemon.poll() is not None:
                    raise RuntimeError("the daemon did not start")
                time.sleep(0.01)
            yield
            assert "is not handed on" not in log.read_text()
        except BaseException:
            print(log.read_text()[-4000:])
            raise
        finally:
            daemon.terminate()
            daemon.wait()


@contextmanager
def scratch(packed: Path, cases: Path) -> Iterator[Microtome]:
    with tempfile.TemporaryDirectory() as folder:
        yield Microtome(packed.resolve(), cases.resolve(), Path(folder))
