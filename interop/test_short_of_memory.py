"""A model that the process has no memory for is an error, and never an abort."""

import subprocess

import numpy as np
import pytest
from graphs import Graph
from program import WATCHDOG_SECONDS
from skl2onnx import to_onnx
from sklearn.ensemble import ExtraTreesRegressor

MIB = 1 << 20
WIDTH = 1024


def layers(random, count=3):
    graph = Graph(random)
    x = graph.input(["batch", WIDTH])
    for _ in range(count):
        x = graph.node("MatMul", x, graph.weight([WIDTH, WIDTH], WIDTH))
    return graph.finish(x)


def chain(random, count=3000):
    graph = Graph(random)
    x = graph.input(["batch", WIDTH])
    for _ in range(count):
        x = graph.node("Neg", x)
    return graph.finish(x)


def forest(random):
    x = random.standard_normal([500, WIDTH], np.float32)
    return to_onnx(ExtraTreesRegressor(60, max_features=1, random_state=0).fit(x, x[:, 0]), x)


def run_within(microtome, flag, limit, model, inputs):
    script = f'ulimit {flag} {limit >> 10} && exec "$@"'
    command = [microtome.executable, "run", model, "--inline", "--input", *inputs]
    return subprocess.run(
        ["sh", "-c", script, "sh", *command],
        capture_output=True,
        text=True,
        timeout=WATCHDOG_SECONDS,
    )


@pytest.mark.parametrize(
    ("make", "flag"), [(layers, "-v"), (layers, "-d"), (chain, "-v"), (chain, "-d"), (forest, "-v")]
)
def test_every_limit_gives_an_answer_or_an_error(microtome, random, make, flag):
    inputs = microtome.write_inputs({"x": np.ones([1, WIDTH], np.float32)})
    tiny = microtome.write("tiny.onnx", chain(random, 1).SerializeToString())
    limits = iter(range(4 * MIB, 1024 * MIB, 2 * MIB))
    while run_within(microtome, flag, next(limits), tiny, inputs).returncode != 0:
        pass

    model = microtome.write_model(make(random))
    inputs = [each.removeprefix("x=") for each in inputs]
    refusals = 0
    while (result := run_within(microtome, flag, next(limits), model, inputs)).returncode != 0:
        assert (result.returncode, "memory" in result.stderr) == (1, True), result.stderr
        refusals += 1
    assert refusals > 0
