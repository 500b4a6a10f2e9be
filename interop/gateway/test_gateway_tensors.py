"""The Open Inference Protocol, through Triton's own clients, against ONNX Runtime's answers."""

import gzip
import json
import queue
import re
import subprocess

import grpc
import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from gateway_support import PROTOCOLS, Gateway, adder, model, put, request
from onnx import TensorProto, helper
from openapi_spec_validator import validate
from program import ROOT, WATCHDOG_SECONDS
from served import DIGITS
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

PIXELS = np.loadtxt(DIGITS.with_suffix(".csv"), np.float32, delimiter=",", skiprows=1)
COLOURS = np.array([["red"], ['gr"een\\'], ["蓝"], [""]], object)
TYPES = [bool, np.float16, np.float32, np.float64, ml_dtypes.bfloat16]
TYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]

CONFIG = """\ufeff# As people write it.\r
name: "configured"  platform: 'onnxruntime' "_onnx"
max_batch_size: 4
input [ { name: "x", data_type: TYPE_FP32, dims: [ 2, 3 ] reshape: { shape: [ 6 ] } } ]
output { name: "y" data_type: TYPE_FP32 dims: 3 dims: 2 reshape < shape: 6 >
  label_filename: "labels" }
instance_group [ { count: 2, kind: KIND_GPU } ]
dynamic_batching { max_queue_delay_microseconds: 100 }
parameters { key: "intra_op_thread_count" value: { string_value: "1" } }
"""


def copier(dtype):
    x, y = [(name, helper.np_dtype_to_tensor_dtype(dtype), ["n", 2]) for name in "xy"]
    return model([helper.make_node("Identity", ["x"], ["y"])], [x], [y])


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensors") / "models"
    put(folder / "digits/1/model.onnx", DIGITS.read_bytes())
    put(folder / "adder/model.onnx", adder(1))
    put(folder / "configured/7/model.onnx", adder(1, ["batch", 6]))
    put(folder / "configured/config.pbtxt", CONFIG)
    put(folder / "configured/labels", "a\r\nb\r\nc\r\nd\r\ne\r\nf\r\n")
    for dtype in map(np.dtype, TYPES):
        put(folder / dtype.name / "model.onnx", copier(dtype))

    pipeline = make_pipeline(OneHotEncoder(), LogisticRegression())
    pipeline.fit(COLOURS, ["stop", "go", "swim", "go"])
    types = [("colour", StringTensorType([None, 1]))]
    put(folder / "colours/model.onnx", to_onnx(pipeline, initial_types=types))

    ports = [("x", TensorProto.INT64, ["n"])], [("y", TensorProto.INT64, [1, "found"])]
    put(folder / "nonzero/model.onnx", model([helper.make_node("NonZero", "x", "y")], *ports))
    return folder


@pytest.fixture(scope="module")
def gateway(gateway_executable, models):
    with Gateway(gateway_executable, models) as gateway:
        yield gateway


def extremes(dtype):
    if dtype == np.dtype(bool):
        return np.array([[True, False]])
    if dtype.kind in "iu":
        return np.array([[np.iinfo(dtype).min, np.iinfo(dtype).max]], dtype)
    return np.array([[0.1, ml_dtypes.finfo(dtype).max], [np.nan, -np.inf]], dtype)


@pytest.mark.parametrize("rows", [0, 1, 20])
def test_a_classifier_answers_as_onnx_runtime_does(client, rows):
    labels, maps = onnxruntime.InferenceSession(DIGITS).run(None, {"X": PIXELS})
    result = client.infer("digits", {"X": PIXELS[:rows]}, request_id="mine")

    assert list(result.as_numpy("output_label")) == list(labels[:rows])
    expected = np.array([list(each.values()) for each in maps])[:rows]
    np.testing.assert_allclose(result.as_numpy("output_probability"), expected, atol=1e-5)
    response = result.get_response(**({"as_json": True} if client.protocol == "grpc" else {}))
    assert (response["id"], response["model_version"]) == ("mine", "1")


@pytest.mark.parametrize("dtype", [np.dtype(it) for it in TYPES], ids=str)
def test_every_type_comes_back_unchanged(client, dtype):
    x = extremes(dtype)
    y = client.infer(dtype.name, {"x": x}).as_numpy("y")
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


@pytest.mark.parametrize("dtype", [np.dtype(it) for it in TYPES[:4] + TYPES[5:]], ids=str)
def test_every_type_comes_back_unchanged_as_json(gateway, dtype):
    client, x = gateway.client("http"), extremes(dtype)
    wanted = [client.module.InferRequestedOutput("y", binary_data=False)]
    result = client.triton.infer(
        dtype.name, client.inputs({"x": x}, binary_data=False), outputs=wanted
    )
    np.testing.assert_array_equal(result.as_numpy("y"), x, strict=True)


def test_strings_go_both_ways_and_a_zip_map_names_its_columns(gateway, client, models):
    oracle = onnxruntime.InferenceSession(models / "colours/model.onnx")
    labels, maps = oracle.run(None, {"colour": COLOURS})

    result = client.infer("colours", {"colour": COLOURS})
    assert [label.decode() for label in result.as_numpy("output_label")] == list(labels)

    label, probability = gateway.ask("/v2/models/colours/infer", request(colour=COLOURS))["outputs"]
    assert label["data"] == list(labels)
    keys = json.loads(probability["parameters"]["keys"])
    for row, expected in zip(result.as_numpy("output_probability"), maps, strict=True):
        assert dict(zip(keys, row, strict=True)) == pytest.approx(expected, abs=1e-5)


def test_data_may_decide_an_outputs_shape(client):
    result = client.infer("nonzero", {"x": np.array([0, 5, 0, 7])})
    assert result.as_numpy("y").tolist() == [[1, 3]]


def test_only_the_outputs_that_are_named_come_back(client):
    wanted = [client.module.InferRequestedOutput("output_probability")]
    result = client.infer("digits", {"X": PIXELS}, outputs=wanted)
    assert result.as_numpy("output_label") is None
    assert result.as_numpy("output_probability").shape == (20, 10)


def test_a_configuration_reshapes_labels_and_limits_the_batch(client):
    x = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    y = client.infer("configured", {"x": x}).as_numpy("y")
    np.testing.assert_array_equal(y, x.reshape(2, 3, 2) + 1, strict=True)

    wanted = [client.module.InferRequestedOutput("y", class_count=2)]
    classes = client.infer("configured", {"x": x}, outputs=wanted).as_numpy("y")
    assert classes[1].tolist() == [b"12.000000:5:f", b"11.000000:4:e"]

    with pytest.raises(InferenceServerException, match="batch of 5, and max_batch_size is 4"):
        client.infer("configured", {"x": np.zeros((5, 2, 3), np.float32)})


def test_a_model_is_described_as_triton_would(client):
    assert client.triton.is_server_live()
    assert client.triton.is_server_ready()
    assert client.triton.is_model_ready("configured", "7")
    assert not client.triton.is_model_ready("configured", "1")
    assert "binary_tensor_data" in client.describe("get_server_metadata")["extensions"]

    metadata = client.describe("get_model_metadata", "configured")
    [x] = metadata["inputs"]
    assert (metadata["versions"], x["name"], x["datatype"]) == (["7"], "x", "FP32")
    assert list(map(int, x["shape"])) == [-1, 2, 3]

    config = client.describe("get_model_config", "configured")
    config = config.get("config", config)
    [y] = config["output"]
    assert (config["max_batch_size"], y["data_type"]) == (4, "TYPE_FP32")
    assert list(map(int, y["dims"])) == [3, 2]


def test_the_statistics_count_requests_rows_and_failures(client):
    def counts():
        [it] = client.describe("get_inference_statistics", "adder")["model_stats"]
        phases = [it["inference_stats"][phase].get("count", 0) for phase in ("success", "fail")]
        return np.array([*phases, it.get("inference_count", 0), it.get("execution_count", 0)], int)

    before = counts()
    client.infer("adder", {"x": np.zeros((3, 2), np.float32)})
    with pytest.raises(InferenceServerException, match=r"shape is \[3\], and the model takes"):
        client.infer("adder", {"x": np.zeros(3, np.float32)})
    assert list(counts() - before) == [1, 1, 3, 1]


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_a_request_may_be_compressed(client, algorithm):
    setting = {"http": "request_compression_algorithm", "grpc": "compression_algorithm"}
    x = np.zeros((100_000, 2), np.float32)
    result = client.infer("adder", {"x": x}, **{setting[client.protocol]: algorithm})
    np.testing.assert_array_equal(result.as_numpy("y"), x + 1)


def test_a_stream_answers_in_order_and_outlives_a_bad_request(gateway):
    client, answers = gateway.client("grpc"), queue.Queue()
    client.triton.start_stream(lambda result, error: answers.put(error or result))
    for number in range(50):
        inputs = client.inputs({"x": np.full((1, 2), number, np.float32)})
        client.triton.async_stream_infer("absent" if number == 7 else "adder", inputs)
    client.triton.stop_stream()

    for number in range(50):
        answer = answers.get(timeout=WATCHDOG_SECONDS)
        if number == 7:
            assert 'no model "absent"' in answer.message()
        else:
            assert answer.as_numpy("y")[0, 0] == number + 1


def test_grpc_takes_typed_contents_too(gateway):
    def infer(*values):
        tensor = {"name": "x", "datatype": "INT8", "shape": [1, 2]}
        tensor["contents"] = {"int_contents": values}
        return stub.ModelInfer(service_pb2.ModelInferRequest(model_name="int8", inputs=[tensor]))

    with grpc.insecure_channel(gateway.addresses["grpc"]) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        assert infer(-1, 2).raw_output_contents == [b"\xff\x02"]
        with pytest.raises(grpc.RpcError, match="too large for its datatype") as refusal:
            infer(1, 200)
        assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def tensor(**changes):
    return {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]} | changes]
    }


def test_data_may_be_nested_and_follow_a_byte_order_mark(gateway):
    body = json.dumps(tensor(shape=[2, 2], data=[[1, 2], [3, 4.5]]), indent=1).encode("utf-8-sig")
    assert gateway.ask("/v2/models/adder/infer", body)["outputs"][0]["data"] == [2, 3, 4, 5.5]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "EOF while parsing"),
        (b'{"inputs": [}', "line 1 column 13"),
        (b"\xff", "cannot read the request's JSON"),
        ({}, "missing field `inputs`"),
        ({"inputs": []}, 'input "x" is missing'),
        ({"inputs": tensor()["inputs"] * 2}, "given twice"),
        ({"inputs": tensor()["inputs"] * 1025}, "limit of 1024"),
        (tensor(name="z"), 'no input "z": the model has ["x"]'),
        (tensor(datatype="FP64"), 'is "FP64", and the model takes FP32'),
        (tensor(shape=[1, 3]), "shape is [1, 3], and the model takes [-1, 2]"),
        (tensor(shape=[-1, 2]), "negative length"),
        (tensor(shape=[1] * 9), "limit of 8"),
        (tensor(shape=[2**30, 2]), "2 elements do not make"),
        (tensor(data=[1]), "1 elements do not make"),
        (tensor(data=[1, "2"]), "which is no FP32"),
        (tensor(data=[1, None]), 'holds "null"'),
        (tensor(data=3), "not an array"),
        (tensor(data={"a": 1}), "not an array"),
        (tensor(data=[[1], [2]]), "neither flat nor nested"),
        (tensor(shape=[2, 2], data=[1, [2, 3], 4]), "neither flat nor nested"),
        (tensor(data=None), "needs either data or"),
        (tensor(data=None, parameters={"binary_data_size": 8}), "0 bytes are left"),
        (tensor(parameters={"shared_memory_region": "r"}), "shared_memory_region"),
        (tensor() | {"outputs": [{"name": "z"}]}, 'no output "z"'),
        (tensor() | {"parameters": {"sequence_id": 3}}, "sequence_id"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_bad_request_gets_a_400_that_names_the_cause(gateway, body, cause):
    status, answer = gateway.call("/v2/models/adder/infer", body)
    assert status == 400
    assert cause in answer["error"]


def test_a_value_that_the_model_cannot_take_is_named(client):
    with pytest.raises(InferenceServerException, match="mauve"):
        client.infer("colours", {"colour": np.array([["red"], ["mauve"]], object)})


def test_a_request_past_the_limit_is_refused_compressed_or_not(gateway):
    body = b" " * ((64 << 20) + 1)
    for sent in [(body,), (gzip.compress(body, 1), {"Content-Encoding": "gzip"})]:
        status, answer = gateway.call("/v2/models/adder/infer", *sent)
        assert (status, answer) == (
            413,
            {"error": "the request is larger than the limit of 64 MiB"},
        )


def test_the_openapi_file_is_valid_and_each_of_its_paths_is_served(gateway):
    document = gateway.ask("/openapi.json")
    validate(document)
    assert document["info"]["version"] == gateway.ask("/v2")["version"]

    for path, methods in document["paths"].items():
        other_method = {"get": {}, "post": None}[next(iter(methods))]
        assert gateway.call(path.format(model="adder", version=1), other_method)[0] == 405, path
    assert gateway.call("/v3")[0] == 404


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_perf_analyzer_measures_a_model_with_no_configuration(gateway, protocol):
    command = [ROOT / "tools/perf-analyzer", "-m", "digits", "-b", "2", "-i", protocol]
    command += ["-u", gateway.addresses[protocol], "--concurrency-range=4", "--request-count=200"]
    report = subprocess.run(command, capture_output=True, text=True)

    assert report.returncode == 0, report.stdout + report.stderr
    assert "Request count: 200" in report.stdout
    # It reads the statistics while requests are under way, so their counts vary.
    assert re.search(r"Successful request count: [1-9]", report.stdout), report.stdout
