"""One runtime with one model, in a process of its own that is stopped between its turns.

So a crash or a hang costs one model, peak memory is one runtime's, and threads that spin while
they wait for work take nothing from the side that is being timed.
"""

import importlib
import multiprocessing
import os
import resource
import signal
import statistics
import sys
import time
from multiprocessing.connection import Connection
from typing import Any, Self

from . import runtimes
from .agreement import Tensors
from .models import Model
from .runtimes import Placement

# Unlike a spawned process, one from the fork server does not inherit our peak memory.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__])

# What a runtime imports before it is timed, where that is not the module of its own name.
MODULES = {"oracle": ["onnxruntime"], "plugin": ["onnxruntime", "microtome"]}


class Failure(Exception):
    """The runtime refused the model, crashed or did not answer."""


class Side:
    def __init__(self, runtime: str, model: Model, placement: Placement, timeout: float) -> None:
        self.runtime, self.timeout = runtime, timeout
        self.pipe, theirs = PROCESSES.Pipe()
        self.process = PROCESSES.Process(target=serve, args=(theirs, runtime, model, placement))
        self.process.start()
        theirs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def first_answer(self) -> tuple[float, int]:
        """Loads the model and runs it. Returns the seconds and the bytes that this took."""
        seconds, memory = self.ask("first_answer")
        return seconds, memory

    def answers(self) -> list[Tensors]:
        return list(self.ask("answers"))

    def turn(self, seconds: float) -> float:
        """The median time of the runs that fit in so many seconds, and of at least one."""
        return float(self.ask("turn", seconds))

    def ask(self, *request: Any) -> Any:
        assert self.process.pid
        try:
            os.kill(self.process.pid, signal.SIGCONT)
            self.pipe.send(request)
            if not self.pipe.poll(self.timeout):
                raise Failure(f"{self.runtime} gave no answer in {self.timeout:g} s")
            reply = self.pipe.recv()
            os.kill(self.process.pid, signal.SIGSTOP)
        except (EOFError, OSError):
            self.process.join()
            raise Failure(f"{self.runtime} ended with status {self.process.exitcode}") from None

        if isinstance(reply, Failure):
            raise reply
        return reply


class Runner:
    """The other end of a `Side`."""

    def __init__(self, runtime: str, model: Model, placement: Placement) -> None:
        self.runtime, self.path, self.placement = runtime, model.path, placement
        self.inputs = model.inputs()
        self.feeds = runtimes.as_feeds(self.inputs[0])

    def first_answer(self) -> tuple[float, int]:
        for module in MODULES.get(self.runtime, [self.runtime]):
            importlib.import_module(module)
        memory, start = peak_memory(), time.perf_counter()
        self.session = getattr(runtimes, self.runtime)(self.path, self.placement)
        self.session.run(self.feeds)
        return time.perf_counter() - start, peak_memory() - memory

    def answers(self) -> list[Tensors]:
        return [self.session.answer(tensors) for tensors in self.inputs]

    def turn(self, seconds: float) -> float:
        run, feeds, times = self.session.run, self.feeds, []
        end = time.perf_counter() + seconds
        while True:
            start = time.perf_counter()
            run(feeds)
            times.append(time.perf_counter() - start)
            if start + times[-1] >= end:
                return statistics.median(times)


def peak_memory() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def serve(pipe: Connection, runtime: str, model: Model, placement: Placement) -> None:
    # OpenVINO reports its use to its makers if it can import this.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

    # A VF computes on the cores that the daemon gave it, where its client would be in the way.
    if runtime not in ("microtome", "plugin") or placement.vf is None:
        os.sched_setaffinity(0, placement.cores())

    runner = None
    while True:
        method, *arguments = pipe.recv()
        try:
            runner = runner or Runner(runtime, model, placement)
            reply = getattr(runner, method)(*arguments)
        except Exception as error:
            reply = Failure(f"{runtime}: {type(error).__name__}: {' '.join(str(error).split())}")
        pipe.send(reply)
