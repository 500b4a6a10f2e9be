"""The models that the C clients load."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from program import ROOT

DIGITS = ROOT / "examples/digits/digits.onnx"

# Names that would end a label, or stand for something else, if they were not kept as text.
ODD_KERNEL = 'a"]; evil [label="\\N'
ODD_INPUT = "<b>&amp;{é|}"


def floats(name, *shape):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def model(name, nodes, inputs, outputs, **constants):
    nodes = [helper.make_node(kind, ins, outs, **more) for kind, ins, outs, more in nodes]
    initializers = [numpy_helper.from_array(value, key) for key, value in constants.items()]
    graph = helper.make_graph(nodes, name, inputs, outputs, initializers)
    made = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return made.SerializeToString()


def increment(name, *shape):
    nodes = [("Add", ["x", "one"], ["y"], {})]
    return model(name, nodes, [floats("x", *shape)], [floats("y", *shape)], one=np.float32(1))


def large_product():
    """One product, which is worth sharing among threads."""
    nodes = [("MatMul", ["x", "weights"], ["y"], {})]
    x, y = floats("x", 1, 1024, 512), floats("y", 1, 1024, 512)
    return model("product", nodes, [x], [y], weights=np.ones((512, 512), np.float32))


def write(folder):
    x, y = floats("x", "N", 4), floats("y", "N", 4)
    files = {
        "digits": DIGITS.read_bytes(),
        "increment": increment("increment", "N", 4),
        "sequence": increment("sequence", "N", "length"),
        "truncated": increment("truncated", "N", 4)[:40],
        "unknown_operator": model("unknown", [("Frobnicate", ["x"], ["y"], {})], [x], [y]),
        "odd_names": model(
            ODD_KERNEL,
            [("Neg", [ODD_INPUT], ["y"], {})],
            [floats(ODD_INPUT, "N", 4)],
            [y],
        ),
        "dense": model(
            "dense",
            [("MatMul", ["x", "weights"], ["y"], {})],
            [x],
            [y],
            weights=np.ones((4, 4), np.float32),
        ),
        "quantized": model(
            "quantized",
            [
                ("QuantizeLinear", ["x", "half", "zero"], ["integers"], {}),
                ("DequantizeLinear", ["integers", "half", "zero"], ["reals"], {}),
                ("Neg", ["reals"], ["y"], {}),
            ],
            [x],
            [y],
            half=np.float32(0.5),
            zero=np.int8(0),
        ),
        "centre": model(
            "centre",
            [("ReduceMean", ["x"], ["mean"], {"axes": [0]}), ("Sub", ["x", "mean"], ["y"], {})],
            [x],
            [y],
        ),
        "lookup": model(
            "lookup",
            [("Gather", ["table", "index"], ["y"], {})],
            [helper.make_tensor_value_info("index", TensorProto.INT64, ["N"])],
            [y],
            table=np.arange(12, dtype=np.float32).reshape(3, 4),
        ),
        "count_to": model(
            "count_to",
            [("Range", ["zero", "count", "one"], ["numbers"], {})],
            [helper.make_tensor_value_info("count", TensorProto.INT64, [])],
            [helper.make_tensor_value_info("numbers", TensorProto.INT64, ["count"])],
            zero=np.int64(0),
            one=np.int64(1),
        ),
        "lstm": model(
            "lstm",
            [("LSTM", ["x", "w", "r"], ["y"], {"hidden_size": 2})],
            [floats("x", 1, 1, 4)],
            [floats("y", 1, 1, 1, 2)],
            w=np.ones((1, 8, 4), np.float32),
            r=np.ones((1, 8, 2), np.float32),
        ),
        "sum_and_difference": model(
            "sum_and_difference",
            [("Add", ["x", "y"], ["sum"], {}), ("Sub", ["x", "y"], ["difference"], {})],
            [x, y],
            [floats("sum", "N", 4), floats("difference", "N", 4)],
        ),
    }
    for name, content in files.items():
        (folder / f"{name}.onnx").write_bytes(content)
