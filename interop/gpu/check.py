"""Everything that needs GPU 0. `tools/gpu-check` builds the programs and then runs this.

What is not timed runs side by side, while PyTorch compiles. A timed part has the card alone.
"""

import argparse
import multiprocessing
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import daemon
import races
import sharing
from program import Microtome, Talker, scratch

Part = Callable[[Microtome], None]


def card(*arguments: str, under: tuple[str, ...] = ()) -> Part:
    def part(microtome: Microtome) -> None:
        subprocess.run([*under, microtome.packed / "card", *arguments], check=True)

    return part


def sanitized(tool: str) -> Part:
    """With our kernels in place of the libraries', so that they see every layer."""
    under = ["env", "MICROTOME_GPU_OUR_KERNELS=1", "compute-sanitizer", "--tool", tool]
    under += ["--error-exitcode", "1", "--report-api-errors", "no"]
    skipped = ["::tf32", "conformance::", "dma::", "slices::", "comes_and_goes", "probes::"]
    skipped += ["longest_serial_work", "failures::"]
    if tool == "racecheck":
        # It is slow, and looks only at shared memory.
        under += ["--kernel-name", "regex=^(generated|forest|recurrent|resident|sums)"]
        skipped += [
            "non_finite::",
            "lanes::",
            "recordings::",
            "large_layers",
            "block",
            "volume",
            "encoder::f32",
        ]
        skipped += ["odd_mlp", "wide_mlp", "tiny_mlp::f16", "classifier::f16", "generated::"]
    return card(*(f"--skip={it}" for it in skipped), under=tuple(under))


def as_older_card(capability: int) -> Part:
    """Our kernels as that generation has them, compiled from its PTX for the card at hand."""
    under = ("env", f"MICROTOME_TEST_CAPABILITY={capability}")
    skipped = ["::tf32", "conformance::", "dma::", "slices::", "probes::", "failures::"]
    skipped += ["longest_serial_work"]
    return card(*(f"--skip={it}" for it in skipped), under=under)


def interop(*files: str) -> Part:
    def part(microtome: Microtome) -> None:
        os.environ["MICROTOME_PROGRAM"] = str(microtome.packed / "microtome")
        flags = ["-q", "-p", "no:cacheprovider", "--tb", "short", "-m", "card"]
        folder = Path(__file__).parents[1]
        subprocess.run([sys.executable, "-m", "pytest", *flags, *files], cwd=folder, check=True)

    return part


def write_cases(microtome: Microtome) -> None:
    script = Path(races.__file__).with_name("cases.py")
    command = [sys.executable, script, microtome.packed / "models", microtome.cases]
    subprocess.run(list(map(str, command)), check=True)


def recorded(*arguments: str) -> Part:
    def part(microtome: Microtome) -> None:
        os.environ["MICROTOME_GPU_CASES"] = str(microtome.cases)
        card(*arguments)(microtome)

    return part


TESTS = {
    "zoo": card("zoo::"),
    "variants": card("variants::"),
    "conformance": card("conformance::"),
    "card": card("--skip", "zoo::", "--skip", "variants::", "--skip", "conformance::"),
    "served": daemon.conformance,
    "turing": as_older_card(75),
    "ampere": as_older_card(80),
}
TESTS_OF_CASES = {
    "resnets": recorded("recorded::resnet"),
    "other_models": recorded("--skip", "recorded::resnet", "recorded::"),
    "life_cycle": daemon.life_cycle,
}
INTEROP = {
    "node_cases": interop("test_card.py", "--capture=no"),
    "python": interop("python/test_python_card.py"),
    "dpdk": interop("test_dpdk_mldev.py"),
    "level_zero": interop("level_zero/test_clients.py"),
    "doctor": interop("test_doctor.py"),
}
SANITIZERS = {tool: sanitized(tool) for tool in ["memcheck", "racecheck", "synccheck"]}
FAULTS = {name: daemon.faults(name) for name in ["campaign", "cycles", "soak"]}
# These are not timed, but what else runs on the card would change their counters and deadlines.
ALONE = {
    "level_zero_counters": interop("level_zero/test_whole_card.py"),
    "deadline": daemon.deadline,
    "cuda_fault": daemon.cuda_fault,
}
TIMED = {
    part.__name__: part
    for part in [
        sharing.neighbours,
        sharing.first_load,
        sharing.crowd,
        daemon.recovery,
        races.small_models,
        races.graphs,
        races.profile,
    ]
}
GROUPS = {
    "tests": [*TESTS, *TESTS_OF_CASES],
    "interop": [*INTEROP, "level_zero_counters"],
    "sanitizer": list(SANITIZERS),
    "faults": [*FAULTS, "deadline", "cuda_fault"],
    "speed": ["races", *TIMED],
}


@dataclass
class Runner:
    packed: Path
    cases: Path
    logs: Path
    limit: float
    failed: list[str] = field(default_factory=list)

    def in_child(self, part: Part, log: Path) -> None:
        os.setsid()
        with log.open("w") as file:
            for stream in [sys.stdout, sys.stderr]:
                os.dup2(file.fileno(), stream.fileno())
        with scratch(self.packed, self.cases) as microtome:
            part(microtome)

    def start(self, name: str, part: Part, shown: bool = False) -> Callable[[], None]:
        """Starts a part in a process group of its own, and returns what waits for it."""
        log, deadline = self.logs / f"{name}.log", time.time() + self.limit
        child = multiprocessing.get_context("fork").Process(target=self.in_child, args=(part, log))
        child.start()

        def finish() -> None:
            child.join(max(0, deadline - time.time()))
            verdict = {0: "passed", None: "ran out of time"}.get(child.exitcode, "FAILED")
            assert child.pid
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)

            lines = log.read_text(errors="replace").splitlines()
            if verdict != "passed":
                self.failed.append(name)

            print(f"== {name} {verdict}")
            if shown or verdict != "passed":
                print("\n".join(lines[-40:]), "\n")

        return finish

    def summary(self) -> str:
        failed = ", ".join(self.failed) or "none"
        return f"== Parts that failed: {failed}."


def is_ready(peer: Talker, deadline: float) -> bool:
    assert peer.process.stdout
    if select.select([peer.process.stdout], [], [], max(0, deadline - time.time()))[0]:
        with suppress(RuntimeError):
            return bool(peer.hear() == "ready")
    print(f"== {peer.process.args!r} FAILED")
    return False


def check(runner: Runner, wanted: set[str]) -> None:
    def start(parts: dict[str, Part]) -> list[Callable[[], None]]:
        return [runner.start(name, part) for name, part in parts.items() if name in wanted]

    with ExitStack() as stack:
        deadline = time.time() + runner.limit
        entered = races.RACES if "races" in wanted else []
        peers = {race: stack.enter_context(race.start_peer()) for race in entered}

        running = start(TESTS | INTEROP | SANITIZERS)
        if wanted & {*TESTS_OF_CASES, "deadline", "cuda_fault", *GROUPS["speed"]}:
            runner.start("cases", write_cases)()
        for finish in running + start(TESTS_OF_CASES):
            finish()

        ready = {race: peer for race, peer in peers.items() if is_ready(peer, deadline)}
        if len(ready) < len(peers):
            runner.failed.append("PyTorch's side of the races")
        if ready:
            runner.start("races", lambda it: races.races(it, ready), shown=True)()

    # Each has a daemon of its own, and they take turns on the card.
    for finish in [runner.start(*part, shown=True) for part in FAULTS.items() if part[0] in wanted]:
        finish()

    for name, part in (ALONE | TIMED).items():
        if name in wanted:
            runner.start(name, part, shown=True)()


def main() -> None:
    names = [name for group in GROUPS.values() for name in group]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packed", type=Path, help="the folder of the programs")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join([*GROUPS, *names])}; or all")
    parser.add_argument("--logs", type=Path, help="a folder in which to keep each part's output")
    parser.add_argument("--limit", type=float, default=300, help="the seconds that a part may take")
    arguments = parser.parse_intermixed_args()

    wanted = {name for part in arguments.parts or GROUPS for name in GROUPS.get(part, [part])}
    if unknown := wanted - set(names):
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    if wanted & set(SANITIZERS) and not shutil.which("compute-sanitizer"):
        parser.error("compute-sanitizer is not on the PATH: install it, or name the other parts")

    with tempfile.TemporaryDirectory() as work:
        logs = arguments.logs or Path(work)
        logs.mkdir(parents=True, exist_ok=True)
        runner = Runner(arguments.packed, Path(work) / "cases", logs, arguments.limit)
        check(runner, wanted)
    print(runner.summary())
    sys.exit(bool(runner.failed))


if __name__ == "__main__":
    main()
