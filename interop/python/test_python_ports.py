"""A caller may feed an input that has an initializer, and pays only for the outputs it asks for."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper
from python_support import model

ROWS = TensorProto.FLOAT, ["rows", 3]


def test_an_input_with_an_initializer_may_be_fed_or_left_out(microtome, placement):
    nodes = [helper.make_node("Mul", ["x", "a"], ["t"]), helper.make_node("Add", ["t", "b"], ["y"])]
    inputs = {"x": ROWS, "a": (TensorProto.FLOAT, [3]), "b": (TensorProto.FLOAT, [3])}
    file = model(nodes, inputs, {"y": ROWS}, {"a": np.float32([1, 2, 3]), "b": np.ones(3, "f")})
    ours, theirs = microtome.InferenceSession(file, **placement), onnxruntime.InferenceSession(file)

    for fed in ["x", "xa", "x", "xab", "xa"]:
        feed = {name: np.float32([7, 8, ord(name)]) for name in fed}
        feed["x"] = np.tile(feed["x"], [2, 1])
        np.testing.assert_array_equal(ours.run(None, feed), theirs.run(None, feed))

    def described(session):
        return [(it.name, it.type, it.shape) for it in session.get_overridable_initializers()]

    assert described(ours) == described(theirs)


def test_an_output_that_is_not_asked_for_is_not_computed(microtome, placement):
    """Computing the other output would fail, since the index is out of range."""
    nodes = [
        helper.make_node("Gather", ["table", "index"], ["value"]),
        helper.make_node("Neg", ["index"], ["negated"]),
    ]
    indices = TensorProto.INT64, ["rows"]
    outputs = {"value": (TensorProto.FLOAT, ["rows"]), "negated": indices}
    file = model(nodes, {"index": indices}, outputs, {"table": np.float32([10, 20])})
    session, feed = microtome.InferenceSession(file, **placement), {"index": np.int64([1, 5])}

    np.testing.assert_array_equal(session.run(["negated", "negated"], feed), [[-1, -5]] * 2)
    with pytest.raises(microtome.InvalidArgument, match="holds index 5"):
        session.run(None, feed)
