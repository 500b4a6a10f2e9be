"""Writes the zoo's models into a folder. A model whose exporter is not installed is skipped."""

import argparse
import multiprocessing
import os
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from .catalog import CATALOG
from .writer import write


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmark.zoo.export", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only models whose name holds one of these")
    parser.add_argument("--full", action="store_true", help="export at full size")
    parser.add_argument("--offline", action="store_true", help="download no weights or files")
    parser.add_argument("--jobs", type=int, default=1, help="models to export at once")
    parser.add_argument("--again", action="store_true", help="replace models that are there")
    return parser.parse_intermixed_args()


def main() -> int:
    given = arguments()
    chosen = [
        (module, entry)
        for module, entries in CATALOG.items()
        for entry in entries
        if entry.full or not given.full
        if any(part in entry.name for part in given.names or [""])
    ]
    if not chosen:
        sys.exit(f"no model of this size has one of {given.names} in its name")

    os.environ.update(ORT_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    missing = [job for job in chosen if given.again or not (given.folder / job[1].name).exists()]
    failures = 0

    # TensorFlow and PyTorch each bring an LLVM, and crash when they share a process.
    for uses_tensorflow in (False, True):
        with ProcessPoolExecutor(given.jobs, multiprocessing.get_context("spawn")) as pool:
            names = {
                pool.submit(
                    write, module, entry, given.folder, given.full, given.offline
                ): entry.name
                for module, entry in missing
                if (module == "keras_models") == uses_tensorflow
            }
            for done in as_completed(names):
                if error := done.exception():
                    traceback.print_exception(error)
                    failures += 1
                print(f"{names[done]}: {'FAILED' if error else done.result()}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
