"""Time `InferenceSession.run` of Microtome and of ONNX Runtime, and print a Markdown table.

The two take turns, in rounds over the same varied rows, and each gives the median of its rounds.
"""

import argparse
import statistics
import sys
import time
from typing import Any

import microtome
import numpy as np

# Before ONNX Runtime, whose telemetry it turns off.
from generate import MODELS, SEED

# isort: split
import onnxruntime

ROWS = 256

Feeds = list[dict[str, Any]]


def open_sessions(model: bytes) -> tuple[Any, Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    ours = microtome.InferenceSession(model, options)
    return ours, onnxruntime.InferenceSession(model, options)


def draw_feeds(session: Any) -> Feeds:
    [port] = session.get_inputs()
    rows = np.random.default_rng(SEED).normal(size=(ROWS, 1, *port.shape[1:]))
    return [{port.name: row} for row in rows.astype(np.float32)]


def check_agreement(ours: Any, theirs: Any, feeds: Feeds) -> None:
    for feed in feeds:
        for outputs in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            found, wanted = ([*it[0].values()] if isinstance(it, list) else it for it in outputs)
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


def microseconds_per_call(session: Any, feeds: Feeds) -> float:
    start = time.perf_counter()
    for feed in feeds:
        session.run(None, feed)
    return (time.perf_counter() - start) * 1e6 / len(feeds)


def measure(name: str, seconds: float) -> str:
    sessions = open_sessions(MODELS[name]().SerializeToString())
    feeds = draw_feeds(sessions[1])
    check_agreement(*sessions, feeds)

    rounds: list[list[float]] = []
    end = time.monotonic() + seconds
    while not rounds or time.monotonic() < end:
        rounds.append([microseconds_per_call(session, feeds) for session in sessions])
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    return f"| {name} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"some of {', '.join(MODELS)} (default: all)")
    parser.add_argument("--seconds", type=float, default=2, help="for each model (default: 2)")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)}")

    print(f"ONNX Runtime {onnxruntime.__version__}, Python {sys.version.split()[0]}\n")
    print("| model | Microtome, µs | ORT, µs | ratio |\n|---|--:|--:|--:|")
    for name in arguments.models or MODELS:
        print(measure(name, arguments.seconds), flush=True)


if __name__ == "__main__":
    main()
