"""Ordinary model files give ONNX Runtime's answers, and bad ones a message naming the cause."""

import io
import pickle
import re
import zipfile

import numpy as np
import onnx
import pytest
from graphs import NEWEST_OPSET, Graph
from onnx import TensorProto, helper, numpy_helper
from oracle import Oracle, assert_agrees, assert_same


def small_mlp(random, *, batch="batch", opset=17):
    graph = Graph(random, oldest=opset, newest=opset)
    value = graph.node("Relu", graph.dense(graph.input([batch, 32]), 32, 40))
    return graph, graph.finish(graph.node("Softmax", graph.dense(value, 40, 5)))


def assert_file_answers_like(microtome, path, model, inputs):
    """For files that the oracle cannot take as they are: it runs the plain form of the model."""
    actual = microtome.run(path, microtome.write_inputs(inputs))
    assert_same(actual, Oracle(model).run(inputs), microtome.last_command)


@pytest.mark.parametrize("opset", range(7, NEWEST_OPSET + 1))
def test_every_opset(microtome, random, opset):
    graph, model = small_mlp(random, opset=opset)
    assert_file_answers_like(microtome, microtome.write_model(model), model, graph.draw_inputs(3))


@pytest.mark.parametrize(
    ("opset", "ir_version"),
    [(onnx.defs.onnx_opset_version(), onnx.IR_VERSION), (17, onnx.IR_VERSION + 3)],
    ids=["newest opset", "newer IR version"],
)
def test_a_file_newer_than_onnx_runtime(microtome, random, opset, ir_version):
    graph, model = small_mlp(random)
    newer = onnx.load_from_string(model.SerializeToString())
    newer.opset_import[0].version = opset
    newer.ir_version = ir_version

    assert_file_answers_like(microtome, microtome.write_model(newer), model, graph.draw_inputs(3))


@pytest.mark.parametrize("one_file", [True, False], ids=["in one file", "in a file each"])
def test_external_weights(microtome, random, one_file):
    graph, model = small_mlp(random)
    path = microtome.folder / "model.onnx"
    onnx.save(
        onnx.load_from_string(model.SerializeToString()),
        path,
        save_as_external_data=True,
        all_tensors_to_one_file=one_file,
        location="weights.data",
        size_threshold=0,
    )

    assert path.stat().st_size < model.ByteSize() / 4
    assert_file_answers_like(microtome, path, model, graph.draw_inputs(3))


@pytest.mark.parametrize(
    ("command", "flag"),
    [("run", "--output"), ("profile", "--trace"), ("graph", "--output"), ("pack", "--output")],
)
def test_no_command_overwrites_external_weights(microtome, random, command, flag):
    graph, model = small_mlp(random)
    path, weights = microtome.folder / "model.onnx", microtome.folder / "weights.npz"
    onnx.save(model, path, save_as_external_data=True, location=weights.name)
    before = weights.read_bytes()
    inputs = ["--input", *microtome.write_inputs(graph.draw_inputs(1))] if command == "run" else []

    result = microtome.call(command, path, flag, weights, *inputs)

    assert result.returncode == 1
    assert "would overwrite" in result.stderr
    assert weights.read_bytes() == before


def test_initializers_listed_as_inputs(microtome, random):
    graph, model = small_mlp(random, opset=8)
    model.ir_version = 3
    for tensor in model.graph.initializer:
        listed = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        model.graph.input.insert(0, listed)

    assert_agrees(microtome, model, graph.draw_inputs)


@pytest.mark.parametrize("name", ["N", "unk__612", "batch size", "2*s0 + 1", "?", "", None, -1])
def test_an_open_dimension_however_it_is_named(microtome, random, name):
    graph, model = small_mlp(random)
    declared = helper.make_tensor_value_info("x", TensorProto.FLOAT, [name, 32])
    model.graph.input[0].CopyFrom(declared)

    assert_agrees(microtome, model, graph.draw_inputs)


def test_several_open_dimensions(microtome, random):
    graph = Graph(random)
    value = graph.node("Conv", graph.input(["batch", 2, "length"]), graph.weight([4, 2, 3]))
    model = graph.finish(graph.node("GlobalMaxPool", value))

    def draw_inputs(rows):
        return {"x": random.standard_normal((rows, 2, 80 - rows), np.float32)}

    assert_agrees(microtome, model, draw_inputs)


def test_a_fixed_batch_of_one(microtome, random):
    graph, model = small_mlp(random, batch=1)
    assert_agrees(microtome, model, graph.draw_inputs)


def test_a_scalar_input(microtome, random):
    graph = Graph(random)
    scores = graph.dense(graph.input(["batch", 9]), 9, 4)
    temperature = graph.input([], name="temperature", sample=lambda _: random.uniform(0.5, 2))

    model = graph.finish(graph.node("Softmax", graph.node("Div", scores, temperature)))
    assert_agrees(microtome, model, graph.draw_inputs)


def test_a_trailing_zipmap_gives_its_probabilities(microtome, random):
    graph, model = small_mlp(random)
    scores = model.graph.output.pop().name
    model.graph.node.append(
        helper.make_node(
            "ZipMap", [scores], ["by_class"], domain="ai.onnx.ml", classlabels_strings=list("abcde")
        )
    )

    probability = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    row = helper.make_map_type_proto(TensorProto.STRING, probability)
    model.graph.output.append(
        helper.make_value_info("by_class", helper.make_sequence_type_proto(row))
    )
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))

    assert_agrees(microtome, model, graph.draw_inputs)


def test_weights_in_typed_fields(microtome, random):
    graph = Graph(random, oldest=13)
    value = graph.reshape(graph.input(["batch", 2, 3]), [-1, 6])
    value = graph.node("MatMul", value, graph.weight([6, 4]))

    for dtype in [np.float16, np.float64, np.int8, np.uint8, np.int32, np.int64]:
        term = graph.constant(random.uniform(0 if dtype == np.uint8 else -9, 9, 4), dtype)
        value = graph.node("Add", value, graph.node("Cast", term, to=TensorProto.FLOAT))

    model = graph.finish(value)
    for tensor in model.graph.initializer:
        values = numpy_helper.to_array(tensor)
        tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, values.shape, values))
        assert not tensor.raw_data

    assert_agrees(microtome, model, graph.draw_inputs)


@pytest.mark.parametrize("axis", [None, 0, 1, 2])
@pytest.mark.parametrize("opset", [12, 13])
def test_softmax_means_what_its_opset_says(microtome, random, opset, axis):
    graph = Graph(random, oldest=opset, newest=opset)
    model = graph.finish(graph.node("Softmax", graph.input(["batch", 3, 5]), axis=axis))
    assert_agrees(microtome, model, graph.draw_inputs)


def test_only_the_ml_opset(microtome, random):
    graph = Graph(random)
    value = graph.node(
        "LinearRegressor",
        graph.input(["batch", 3]),
        domain="ai.onnx.ml",
        coefficients=[0.5, -2.0, 3.0],
        intercepts=[1.0],
    )
    output = helper.make_tensor_value_info(value, TensorProto.FLOAT, ["batch", 1])
    model = helper.make_model(
        helper.make_graph(graph.nodes, "linear", graph.inputs, [output]),
        opset_imports=[helper.make_opsetid("ai.onnx.ml", 1)],
        ir_version=8,
    )

    assert_agrees(microtome, model, graph.draw_inputs)


def test_an_unused_domain(microtome, random):
    graph, model = small_mlp(random)
    model.opset_import.insert(0, helper.make_opsetid("com.example", 3))
    assert_agrees(microtome, model, graph.draw_inputs)


@pytest.mark.parametrize("declared", [[1, 5], ["batch", 99], [5]], ids=str)
def test_a_wrongly_declared_output_shape(microtome, random, declared):
    graph, model = small_mlp(random)
    wrong = onnx.load_from_string(model.SerializeToString())
    output = wrong.graph.output[0]
    output.CopyFrom(helper.make_tensor_value_info(output.name, TensorProto.FLOAT, declared))

    assert_file_answers_like(microtome, microtome.write_model(wrong), model, graph.draw_inputs(3))


def pytorch_archive():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}, protocol=2))
        archive.writestr("archive/version", "3\n")
    return content.getvalue()


LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 27740\n"
PYTORCH_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C

OTHER_FILES = {
    "Git LFS pointer": (LFS_POINTER.encode(), "Git LFS"),
    "web page": (b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>\n", "web page"),
    "empty": (b"", "empty"),
    "PyTorch": (pytorch_archive(), "PyTorch"),
    "older PyTorch": (pickle.dumps(PYTORCH_LEGACY_MAGIC, protocol=2), "PyTorch"),
    "TFLite": (b"\x1c\0\0\0TFL3" + bytes(64), "TFLite|TensorFlow Lite"),
}


@pytest.mark.parametrize("kind", OTHER_FILES)
def test_another_kind_of_file_is_named(microtome, kind):
    content, cause = OTHER_FILES[kind]
    inputs = microtome.write_inputs({"x": np.zeros((1, 32), np.float32)})

    assert re.search(cause, microtome.refusal(microtome.write("model.onnx", content), inputs))


@pytest.mark.parametrize("kept", [0.01, 0.5, 0.99])
def test_a_cut_file_is_called_cut(microtome, random, kept):
    graph, model = small_mlp(random)
    path = microtome.write("model.onnx", model.SerializeToString()[: int(model.ByteSize() * kept)])

    message = microtome.refusal(path, microtome.write_inputs(graph.draw_inputs(1)))
    assert re.search(r"\bcut\b|truncated", message)


def test_a_missing_weights_file_is_named(microtome, random):
    graph, model = small_mlp(random)
    path = microtome.folder / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.data")
    (microtome.folder / "weights.data").unlink()

    assert "weights.data" in microtome.refusal(path, microtome.write_inputs(graph.draw_inputs(1)))


def test_unknown_operators_are_listed_all_at_once(microtome, random):
    graph, model = small_mlp(random)
    model.opset_import.append(helper.make_opsetid("com.example", 1))
    first, *_, last = model.graph.node
    first.op_type = "Frobnicate"
    last.op_type, last.domain = "Twiddle", "com.example"

    path = microtome.write_model(model)
    message = microtome.refusal(path, microtome.write_inputs(graph.draw_inputs(1)))
    assert "Frobnicate" in message
    assert "Twiddle" in message


def test_a_wrong_shape_names_the_input_and_both_sizes(microtome, random):
    _, model = small_mlp(random)
    inputs = microtome.write_inputs({"x": np.zeros((4, 31), np.float32)})

    message = microtome.refusal(microtome.write_model(model), inputs)
    assert re.search(r'"x".*\b31\b.*\b32\b', message)


def test_an_index_outside_an_embedding_is_named(microtome, random):
    graph = Graph(random)
    ids = graph.integer_input(["batch", 1], 0, 9)
    model = graph.finish(graph.node("Gather", graph.weight([10, 4]), ids))

    inputs = microtome.write_inputs({"x": np.array([[3], [4711], [5]])})
    assert "4711" in microtome.refusal(microtome.write_model(model), inputs)
