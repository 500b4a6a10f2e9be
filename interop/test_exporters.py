"""Files from the real exporters give ONNX Runtime's answers, at any batch and sequence length."""

from pathlib import Path

import onnx
import pytest
from exports import EXPORTS, SHAPES, agreement, close_when_deep, draw
from onnx import helper
from oracle import Oracle, assert_same

LIGHT_MODELS = sorted(Path(onnx.__file__).parent.glob("backend/test/data/light/*.onnx"))


def test_there_are_files_to_test():
    exporters = {path.parent.suffix for path in EXPORTS}
    assert exporters == {".dynamo", ".keras", ".lightgbm", ".torchscript", ".xgboost"}
    assert len(LIGHT_MODELS) == 9


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.parent.name)
def test_an_exported_file(microtome, random, path):
    model = onnx.load(path)
    oracle = Oracle(model)

    for rows, length in SHAPES:
        inputs = {port.name: draw(random, port, rows, length) for port in model.graph.input}
        actual = microtome.run(path, microtome.write_inputs(inputs))
        assert_same(actual, oracle.run(inputs), microtome.last_command, agreement(path))


@pytest.mark.parametrize("path", LIGHT_MODELS, ids=lambda path: path.stem)
def test_a_light_model_of_the_onnx_package(microtome, random, path):
    model = onnx.load(path)
    weights = {tensor.name for tensor in model.graph.initializer}
    (port,) = (port for port in model.graph.input if port.name not in weights)
    inputs = {port.name: draw(random, port, 1, None)}

    # Its weights are all equal and so are its probabilities, whatever the layers do. Their own
    # outputs are what shows a fault.
    shown = [node.output[0] for node in model.graph.node if node.op_type in ("LRN", "Relu")]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, [*shown[:4], shown[-1]]))

    actual = microtome.run(microtome.write_model(model), microtome.write_inputs(inputs))
    assert_same(actual, Oracle(model).run(inputs), microtome.last_command, close_when_deep)
