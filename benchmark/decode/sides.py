"""One measurement of one runtime. Each runs in a process of its own, and prints its seconds."""

import importlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Work:
    """`steps` calls of `tokens` new tokens each. With no `context`, each starts anew."""

    model: str
    threads: int
    context: int
    tokens: int
    steps: int
    head_size: int


def median_seconds(step: Callable[[], object], count: int) -> float:
    """The first two calls prepare and allocate, and are not counted."""
    times = []
    for _ in range(2 + count):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:])


class Sequence:
    """A text that grows, on Microtome or on ONNX Runtime. Its first cache is random."""

    def __init__(self, session: Any, work: Work, *, is_bound: bool) -> None:
        self.session, self.work, self.is_bound = session, work, is_bound
        self.seen = work.context
        self.inputs = {port.name: port for port in session.get_inputs()}
        self.outputs = [port.name for port in session.get_outputs()]

        random = np.random.default_rng(0)
        self.feed: dict[str, Any] = {}
        for name, port in self.inputs.items():
            length = WHISPER_FRAMES if "encoder" in name else work.context
            if name.startswith("past"):
                shape = [1, port.shape[1], length, work.head_size]
            elif name == "encoder_hidden_states":
                shape = [1, length, port.shape[2]]
            else:
                continue
            self.feed[name] = random.standard_normal(shape, np.float32)
        if is_bound:
            # A value that is made so can move to the device, as an output of an earlier call would.
            value = sys.modules[type(session).__module__.partition(".")[0]].OrtValue
            for name, array in self.feed.items():
                self.feed[name] = value.ortvalue_from_shape_and_type(array.shape, np.float32)
                self.feed[name].update_inplace(array)

    def step(self) -> None:
        places = self.seen + np.arange(self.work.tokens)
        arrays = {
            "input_ids": places[None] % 50 + 4,
            "attention_mask": np.ones((1, places[-1] + 1), np.int64),
            "position_ids": places[None],
            "cache_position": places,
            "use_cache_branch": np.array([True]),
        }
        arrays = {name: array for name, array in arrays.items() if name in self.inputs}
        if self.is_bound:
            logits, *caches = self._run_bound(arrays)
            logits = logits.numpy()
        else:
            logits, *caches = self.session.run(None, self.feed | arrays)
        logits[0, -1].argmax()

        if self.work.context:
            self.seen += self.work.tokens
            for name, cache in zip(self.outputs[1:], caches, strict=True):
                if "encoder" not in name:
                    self.feed[name.replace("present", "past_key_values")] = cache

    def _run_bound(self, arrays: dict[str, Any]) -> Any:
        binding = self.session.io_binding()
        for name, array in arrays.items():
            binding.bind_cpu_input(name, array)
        for name, value in self.feed.items():
            binding.bind_ortvalue_input(name, value)
        for name in self.outputs:
            binding.bind_output(name)
        self.session.run_with_iobinding(binding)
        return binding.get_outputs()


# What Whisper's encoder makes of 30 seconds.
WHISPER_FRAMES = 1500


def open_session(package: str, work: Work) -> Any:
    runtime = importlib.import_module(package)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = work.threads
    options.log_severity_level = 4
    return runtime.InferenceSession(work.model, options)


def session_side(package: str, *, is_bound: bool) -> Callable[[Work], float]:
    def measure(work: Work) -> float:
        sequence = Sequence(open_session(package, work), work, is_bound=is_bound)
        return median_seconds(sequence.step, work.steps)

    return measure


def genai(work: Work) -> float:
    package = importlib.import_module("onnxruntime_genai")
    config = package.Config(str(Path(work.model).parent))
    options = {"session_options": {"intra_op_num_threads": work.threads}}
    config.overlay(json.dumps({"model": {"decoder": options}}))
    model = package.Model(config)
    parameters, length = package.GeneratorParams(model), work.context + work.steps + 8
    parameters.set_search_options(min_length=length, max_length=length)
    generator = package.Generator(model, parameters)
    generator.append_tokens(np.arange(work.context) % 50 + 4)
    return median_seconds(generator.generate_next_token, work.steps)


def llama_cpp(work: Work) -> float:
    command = ["llama-bench", "-m", str(Path(work.model).with_suffix(".gguf")), "-o", "json"]
    command += ["-t", str(work.threads), "-d", str(work.context), "-p", "0", "-n", str(work.steps)]
    printed = subprocess.check_output([*command, "-r", "3"], stderr=subprocess.DEVNULL)
    return float(min(json.loads(printed)[0]["samples_ns"])) / work.steps / 1e9


def memory(work: Work) -> float:
    """The least time in which the threads read a byte that is in no cache."""
    parts = [np.ones((1 << 30) // work.threads, np.uint8) for _ in range(work.threads)]
    with ThreadPoolExecutor(work.threads) as pool:
        times = [median_seconds(lambda: list(pool.map(np.max, parts)), 1) for _ in range(3)]
    return min(times) / (1 << 30)


SIDES: dict[str, Callable[[Work], float]] = {
    "Microtome": session_side("microtome", is_bound=True),
    "ORT": session_side("onnxruntime", is_bound=True),
    "genai": genai,
    "llama.cpp": llama_cpp,
    "Microtome, arrays": session_side("microtome", is_bound=False),
    "ORT, arrays": session_side("onnxruntime", is_bound=False),
    "memory": memory,
}

if __name__ == "__main__":
    print(SIDES[sys.argv[1]](Work(**json.loads(sys.argv[2]))))
