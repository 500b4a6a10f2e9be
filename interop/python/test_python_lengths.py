"""One session serves every length: random arithmetic on shapes gives ONNX Runtime's answers."""

import numpy as np
import onnxruntime
import pytest
from graphs import Graph
from onnx import TensorProto, helper, printer
from oracle import Oracle, assert_same
from python_support import assert_same_results, model

SEEDS = 120
FAR = 2**63 - 1


class Shapes(Graph):
    """Works on matrices with two open axes, by lengths that it reads from them or from data."""

    def __init__(self, random, with_data):
        super().__init__(random, oldest=18, newest=21)
        self.with_data = with_data
        self.matrices = [self.input(["rows", "columns"]), self.input(["rows", None], name="other")]
        self.counts = self.input([2], name="counts", dtype=np.int64)

    def number(self, value):
        return self.integers([value])

    def length_of(self, matrix, axis):
        if self.maybe():
            return self.node("Shape", matrix, start=axis, end=axis + 1)
        return self.node("Gather", self.node("Shape", matrix), self.number(axis - 2))

    def length(self, depth=2):
        """A vector of one integer, which is small and may be negative."""
        kind = self.between(0, 8 if depth else 2)
        if kind == 0:
            return self.number(self.between(-3, 5))
        if kind == 1 and self.with_data:
            return self.node("Gather", self.counts, self.number(self.between(0, 1)))
        if kind <= 2:
            return self.length_of(self.choose(self.matrices), self.between(0, 1))

        a, b = self.length(depth - 1), self.length(depth - 1)
        if kind <= 4:
            return self.node(self.choose(["Add", "Sub", "Min", "Max"]), a, b)
        if kind == 5:
            return self.node(self.choose(["Div", "Mod"]), a, self.number(self.between(1, 4)))
        if kind == 6:
            test = self.node(self.choose(["Less", "Equal", "GreaterOrEqual"]), a, b)
            return self.node("Where", test, b, self.length(0))
        real = self.node("Cast", a, to=TensorProto.FLOAT)
        scaled = self.node(
            self.choose(["Mul", "Div"]), real, self.constant(self.choose([0.7, 2, 3]))
        )
        rounded = self.node(self.choose(["Floor", "Ceil", "Identity"]), scaled)
        return self.node("Cast", rounded, to=TensorProto.INT64)

    def count(self, low, high):
        return self.node(
            "Min", self.node("Max", self.length(), self.number(low)), self.number(high)
        )

    def join(self, *lengths):
        return self.node("Concat", *lengths, axis=0)

    def grow(self):
        x, axis = self.choose(self.matrices[-3:]), self.between(0, 1)
        rows, columns = self.length_of(x, 0), self.length_of(x, 1)
        match self.between(0, 12 if self.with_data else 11):
            case 0 | 1:
                step = self.choose([1, 1, 2, 3, -1, -2])
                end = self.choose([self.length(), self.number(FAR if step > 0 else -FAR)])
                y = self.node("Slice", x, self.length(), end, self.number(axis), self.number(step))
            case 2:
                y = self.node("Transpose", x)
            case 3:
                shapes = [
                    (self.number(-1), rows),
                    (columns, rows),
                    (self.number(1), self.number(-1)),
                ]
                y = self.node("Reshape", x, self.join(*self.choose(shapes)), allowzero=0)
            case 4:
                pads = self.join(*(self.count(0, 2) for _ in range(4)))
                y = self.node("Pad", x, pads, mode=self.choose(["constant", "edge"]))
            case 5:
                y = self.node("Tile", x, self.join(self.count(0, 2), self.count(1, 2)))
            case 6:
                y = self.node("Concat", x, self.node("Neg", x), axis=axis)
            case 7:
                y = self.node("Add", x, self.choose(self.matrices))
            case 8:
                zero, one = self.integers(0), self.integers(1)
                positions = self.node("Range", zero, self.node("Squeeze", columns), one)
                y = self.node("Mul", x, self.node("Cast", positions, to=TensorProto.FLOAT))
            case 9:
                sums = self.over_axes("ReduceSum", x, [1])
                y = self.node("Expand", sums, self.join(self.number(1), self.count(1, 4)))
            case 10:
                image = self.over_axes("Unsqueeze", x, [0, 1])
                attributes = self.choose([{"auto_pad": "SAME_UPPER"}, {"pads": [1] * 4}])
                y = self.node(
                    "Conv", image, self.weight([1, 1, 3, 3]), strides=[2, 3], **attributes
                )
                y = self.over_axes("Squeeze", y, [0, 1])
            case 11:
                y = self.node("MatMul", x, self.node("Transpose", x))
                y = self.node("Trilu", y, self.node("Squeeze", self.length()), upper=axis)
            case _:
                sums = self.over_axes("ReduceSum", self.node("Sign", x), [1 - axis], keepdims=0)
                picks = self.node("NonZero", self.node("Relu", sums))
                y = self.node("Gather", x, self.over_axes("Squeeze", picks, [0]), axis=axis)
        self.matrices.append(y)

    def model(self):
        output = helper.make_tensor_value_info(self.matrices[-1], TensorProto.FLOAT, [None, None])
        graph = helper.make_graph(self.nodes, "shapes", self.inputs, [output], self.initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def draw(self):
        rows, columns = (self.choose([1, 1, 2, 3, 4, 6, 7]) for _ in range(2))
        other = self.choose([(rows, columns), (rows, columns), (rows, 1), (1, columns)])
        return {
            "x": self.random.standard_normal((rows, columns), np.float32),
            "other": self.random.standard_normal(other, np.float32),
            "counts": self.random.integers(-2, 5, 2),
        }


def agree(actual, expected, note):
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3, err_msg=note)


@pytest.mark.parametrize("with_data", [False, True], ids=["shapes", "shapes and data"])
def test_one_session_follows_every_length(microtome, random, with_data):
    compared = 0
    for number in range(SEEDS):
        graph = Shapes(random, with_data)
        for _ in range(graph.between(2, 7)):
            graph.grow()
        model = graph.model()
        oracle, session = Oracle(model), microtome.InferenceSession(model.SerializeToString())

        for _ in range(12):
            inputs = graph.draw()
            try:
                expected = oracle.run(inputs)
            except Exception:
                # Not every length fits every graph, and ONNX Runtime's errors share no class.
                continue
            note = f"model {number} on {inputs}\n{printer.to_text(model.graph)}"
            try:
                actual = dict(zip(expected, session.run(None, inputs), strict=True))
            except Exception as error:
                error.add_note(note)
                raise
            assert_same(actual, expected, note, agree)
            compared += 1

    assert compared > SEEDS * 6


def test_an_empty_tensor_is_quantized_dynamically_as_in_ort(microtome):
    byte, number = TensorProto.UINT8, TensorProto.FLOAT
    file = model(
        [helper.make_node("DynamicQuantizeLinear", ["x"], ["y", "scale", "zero"])],
        {"x": (number, ["rows", 3])},
        {"y": (byte, ["rows", 3]), "scale": (number, []), "zero": (byte, [])},
    )
    feed = {"x": np.ones((0, 3), np.float32)}

    actual = microtome.InferenceSession(file).run(None, feed)

    assert_same_results(actual, onnxruntime.InferenceSession(file).run(None, feed))
