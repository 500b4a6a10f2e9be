"""Every small model of the zoo gives ONNX Runtime's answers, at each length, in one session."""

import subprocess
import sys

import pytest
from program import ROOT
from python_support import assignment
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


@pytest.fixture(params=NAMES)
def model(request):
    name = request.param
    folder = request.getfixturevalue("published") if name.endswith(".published") else models.SMALL
    return models.read(name, folder / name / "model.onnx")


def assert_agrees(model, session):
    oracle, session = runtimes.oracle(model.path, runtimes.Placement()), runtimes.wrap(session)
    assert model.input_files
    for inputs in model.inputs():
        model.agreement.check(session.answer(inputs), oracle.answer(inputs))


def test_a_model_of_the_zoo(microtome, placement, model):
    assert_agrees(model, microtome.InferenceSession(model.path, **placement))


def test_the_plugin_runs_all_of_a_model_but_for_its_zip_map(plugin, model, capfd):
    session = plugin(model.path)
    assert_agrees(model, session)

    parts, kept = assignment(session)
    assert len(parts) == 1
    assert kept in ([], ["ZipMap"])
    assert "Microtome]" not in capfd.readouterr().err
