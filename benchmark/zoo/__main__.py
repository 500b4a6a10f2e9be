"""Checks each model's answers against ONNX Runtime's, and compares time and memory with it."""

import argparse
import os
import sys
from pathlib import Path

from . import evaluator, models, table
from .race import Race
from .runtimes import Placement
from .side import Failure


def counts(text: str) -> list[int]:
    numbers, cores = [int(part) for part in text.split(",")], len(os.sched_getaffinity(0))
    if not all(1 <= number <= cores for number in numbers):
        raise argparse.ArgumentTypeError(f"this process has from 1 to {cores} cores, not {text}")
    return numbers


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benchmark/zoo/run", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="only models whose name holds one of these")
    add("--models", type=Path, action="append", metavar="FOLDER", help="may be given many times")
    add("--check", action="store_true", help="check the answers, and time nothing")
    add("--no-aside", action="store_true", help="leave out the models that are kept aside")
    add("--threads", type=counts, default=[1], metavar="1,2,...", help="of each side (1)")
    add("--seconds", type=float, default=2, help="of timing, for each model and count (2)")
    add("--timeout", type=float, default=120, help="seconds that a side may take to answer (120)")
    add("--device", default="cpu", help="cpu or cuda:N; with --vf, where ONNX Runtime runs")
    add("--precision", choices=["f32", "tf32", "f16", "bf16"], help="of the device or of the VF")
    add("--vf", help="run Microtome on this VF, which has as many cores as --threads says")
    add("--plugin", action="store_true", help="also run ONNX Runtime with Microtome's plugin")
    return parser.parse_intermixed_args()


def choose(given: argparse.Namespace) -> list[models.Model]:
    found = []
    for folder in given.models or [models.SMALL]:
        if not (inside := models.find(folder)):
            sys.exit(f"{folder} holds no NAME/model.onnx and no NAME.onnx")
        found += [model for model in inside if not (given.no_aside and model.kept_aside)]

    for part in given.names:
        if not any(part in model.name for model in found):
            sys.exit(f'no model has "{part}" in its name')
    return [model for model in found if any(part in model.name for part in given.names or [""])]


def main() -> int:
    given = arguments()
    chosen = choose(given)
    os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")
    if not given.check:
        print(table.header(), flush=True)

    rows, failures = [], {}
    for model in chosen:
        try:
            race = Race(model, given.timeout, given.plugin)
            is_profiled = not given.check and given.device == "cpu"
            share = evaluator.share(model, given.timeout) if is_profiled else None
            for threads in given.threads:
                placement = Placement(threads, given.device, given.vf, given.precision)
                if given.check:
                    race.check(placement)
                else:
                    figures = race.run(placement, given.seconds)
                    rows.append(table.Row(model, threads, figures, given.vf is not None, share))
                    print(rows[-1], flush=True)
        except Failure as failure:
            failures[model.path] = f"{model.name}: {failure}"
        if given.check:
            print(failures.get(model.path, f"{model.name}: ok"), flush=True)

    if not given.check:
        print(*table.summary(rows), "", *failures.values(), sep="\n")
    print(f"{len(chosen) - len(failures)} passed, {len(failures)} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
