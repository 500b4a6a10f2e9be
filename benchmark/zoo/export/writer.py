"""Runs one recipe, and keeps its model only if a wrong answer to it would be noticed."""

import importlib
import shutil
import sys
import tempfile
import time
import warnings
import zlib
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import onnx

from .. import models, runtimes
from ..agreement import Agreement, Disagreement, Tensors
from .catalog import Entry
from .job import Job, Unavailable

MIN_DETECTIONS = 20
MIN_SCALE, MAX_SCALE = 1e-3, 1e4


def write(module: str, entry: Entry, folder: Path, full: bool, offline: bool) -> str:
    """Returns a line that says how it went."""
    start = time.monotonic()
    recipe, exporter = entry.name.split(".")
    seed = zlib.crc32(recipe.encode())
    warnings.simplefilter("ignore")

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as temporary:
        scratch = Path(temporary).resolve()
        path = scratch / entry.name / "model.onnx"
        path.parent.mkdir()
        job = Job(path, exporter, full, offline, np.random.default_rng(seed), scratch)
        try:
            with redirect_stdout(StringIO()):
                recipes = importlib.import_module(f"{__package__}.{module}")
                if torch := sys.modules.get("torch"):
                    torch.manual_seed(seed)
                inputs = getattr(recipes, recipe)(job)
        except (ModuleNotFoundError, Unavailable) as reason:
            return f"skipped: {reason}"

        if exporter != "published":
            drop_notes(path)
        agreement = job.agreement or models.usual_agreement(path)
        require_informative(path, inputs, agreement)
        models.write(path, inputs, agreement, entry.kept_aside)

        size = sum(file.stat().st_size for file in path.parent.iterdir())
        shutil.rmtree(folder / entry.name, ignore_errors=True)
        path.parent.rename(folder / entry.name)
    return f"{size / 1e6:.2f} MB in {time.monotonic() - start:.0f} s"


def drop_notes(path: Path) -> None:
    """Removes the stack traces that exporters leave on nodes, which are most of a small file."""
    model = onnx.load(path, load_external_data=False)
    parts = [node for function in model.functions for node in function.node]
    for graph in models.graphs(model.graph):
        parts += [graph, *graph.input, *graph.output, *graph.value_info]
        parts += [*graph.initializer, *graph.node]
    for part in parts:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    path.write_bytes(model.SerializeToString())


def require_informative(path: Path, inputs: list[Tensors], agreement: Agreement) -> None:
    """The agreement must accept ONNX Runtime's fused kernels, and reject misplaced elements."""
    oracle = runtimes.oracle(path, runtimes.Placement())
    fused = runtimes.onnxruntime(path, runtimes.Placement())

    for tensors in inputs:
        expected = oracle.answer(tensors)
        agreement.check(fused.answer(tensors), expected)

        floats = {name: x for name, x in expected.items() if x.dtype.kind == "f" and x.size > 1}
        for name, values in floats.items():
            if not MIN_SCALE < (scale := np.abs(values).max()) < MAX_SCALE:
                raise ValueError(f'the largest value of "{name}" is {scale}')
            shuffled = np.random.default_rng(0).permutation(values.ravel()).reshape(values.shape)
            if values.size > 8 and accepts(agreement, expected | {name: shuffled}, expected):
                raise ValueError(f'"{name}" is so flat that its elements may be shuffled')

        if agreement.rule == "detections" and len(expected["scores"]) < MIN_DETECTIONS:
            raise ValueError(f"there are only {len(expected['scores'])} detections")


def accepts(agreement: Agreement, actual: Tensors, expected: Tensors) -> bool:
    try:
        agreement.check(actual, expected)
    except Disagreement:
        return False
    return True
