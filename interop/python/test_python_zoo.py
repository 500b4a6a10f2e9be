"""Every small model of the zoo gives ONNX Runtime's answers, at each length, in one session."""

import subprocess
import sys

import pytest
from program import ROOT
from zoo import models, runtimes
from zoo.export.catalog import CATALOG

NAMES = [entry.name for entries in CATALOG.values() for entry in entries]


@pytest.fixture(scope="session")
def published(executable):
    """The files that makers publish, which are downloaded once into the build folder."""
    folder = executable.parents[1] / "zoo/published"
    command = [sys.executable, "-m", "benchmark.zoo.export", folder, ".published"]
    subprocess.run(command, cwd=ROOT, check=True)
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_a_model_of_the_zoo(microtome, placement, request, name):
    folder = request.getfixturevalue("published") if name.endswith(".published") else models.SMALL
    model = models.read(name, folder / name / "model.onnx")
    oracle = runtimes.oracle(model.path, runtimes.Placement())
    session = runtimes.wrap(microtome.InferenceSession(model.path, **placement))

    assert model.input_files
    for inputs in model.inputs():
        model.agreement.check(session.answer(inputs), oracle.answer(inputs))
