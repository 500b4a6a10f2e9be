"""A running gateway, and the models that the tests give it."""

import json
import os
import re
import shutil
import signal
import subprocess
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import onnx
import tritonclient.grpc
import tritonclient.http
from onnx import TensorProto, helper, numpy_helper
from program import WATCHDOG_SECONDS
from served import eventually
from tritonclient.utils import np_to_triton_dtype

RECORDED = Path(__file__).parent / "recorded"
PROTOCOLS = {"http": tritonclient.http, "grpc": tritonclient.grpc}

# So many turns of `slow_model` that a request ends only by being cancelled.
ENDLESS = 1_000_000


class Gateway:
    """Serves a folder from entry to exit, on free ports of loopback."""

    def __init__(self, executable, models, *flags, **environment):
        self.log = models.with_suffix(".log")
        self.command = [executable, "--models", models, "--http", "0", "--grpc", "0", *flags]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("MICROTOME_")}
        self.environment = inherited | {name: str(it) for name, it in environment.items()}

    def __enter__(self):
        with self.log.open("wb") as log:
            command = list(map(str, self.command))
            self.process = subprocess.Popen(command, env=self.environment, stderr=log)

        def ready():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"ready: HTTP on (\S+), gRPC on (\S+)\n", self.log.read_text())

        self.addresses = dict(zip(PROTOCOLS, eventually(ready).groups(), strict=True))
        self.url = f"http://{self.addresses['http']}"
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()
        assert "panicked" not in self.log.read_text(), self.log.read_text()

    def client(self, protocol):
        return Client(protocol, self.addresses[protocol])

    def send(self, path, body=None, headers=()):
        """Starts a request, and returns its connection. A body that is not bytes goes as JSON."""
        connection = HTTPConnection(self.addresses["http"], timeout=WATCHDOG_SECONDS)
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        connection.request("GET" if body is None else "POST", path, body, dict(headers))
        return connection

    def call(self, path, body=None, headers=()):
        return finish(self.send(path, body, headers))

    def ask(self, path, body=None):
        """The answer to a request that must succeed."""
        status, answer = self.call(path, body)
        assert status == 200, answer
        return answer

    def series(self, name, **labels):
        """The labels and the value of each series of this name that has these labels."""
        lines = re.findall(rf"^microtome_gateway_{name}{{(.*)}} (\S+)$", self.ask("/metrics"), re.M)
        found = [(dict(re.findall(r'(\w+)="([^"]*)"', own)), float(it)) for own, it in lines]
        return [(own, value) for own, value in found if labels.items() <= own.items()]

    def metric(self, name, **labels):
        return sum(value for _, value in self.series(name, **labels))

    def loaded(self):
        """The device of each model that is on one."""
        return {labels["model"]: labels["device"] for labels, _ in self.series("model_loaded")}


def finish(connection):
    """The status and the body of a request that has been sent."""
    response = connection.getresponse()
    text = response.read().decode()
    connection.close()
    is_json = response.getheader("Content-Type") == "application/json"
    return response.status, json.loads(text) if is_json else text


class Client:
    """Triton's own client of one protocol."""

    def __init__(self, protocol, address, **settings):
        self.protocol, self.module = protocol, PROTOCOLS[protocol]
        self.triton = self.module.InferenceServerClient(address, **settings)

    def inputs(self, feed, **form):
        inputs = []
        for name, array in feed.items():
            inputs.append(
                self.module.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
            )
            inputs[-1].set_data_from_numpy(array, **form)
        return inputs

    def infer(self, model, feed, **settings):
        return self.triton.infer(model, self.inputs(feed), **settings)

    def describe(self, method, *arguments):
        """The answer of a method as JSON, in which gRPC writes a large integer as a string."""
        form = {"as_json": True} if self.protocol == "grpc" else {}
        return getattr(self.triton, method)(*arguments, **form)


def request(**feed):
    """The JSON of an inference."""
    tensors = [(name, np.asarray(values)) for name, values in feed.items()]
    return {
        "inputs": [
            {"name": name, "datatype": np_to_triton_dtype(it.dtype), "shape": it.shape}
            | {"data": it.ravel().tolist()}
            for name, it in tensors
        ]
    }


def put(path, contents):
    """Writes a model, a text or bytes, and makes the folders for it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(contents, onnx.ModelProto):
        contents = contents.SerializeToString()
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)


def put_recorded(folder, variant):
    """One of the models of `record.py`, each of which adds its own files to the plain one's."""
    for source in ("plain", variant):
        shutil.copytree(RECORDED / source, folder, dirs_exist_ok=True)


def model(nodes, inputs, outputs, **weights):
    """Each input and output is a name, a type and a shape."""
    ports = [[helper.make_tensor_value_info(*port) for port in side] for side in (inputs, outputs)]
    initializers = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "test", *ports, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def adder(step, shape=("batch", 2)):
    """`y = x + step`."""
    x, y = [(name, TensorProto.FLOAT, shape) for name in "xy"]
    return model([helper.make_node("Add", ["x", "step"], ["y"])], [x], [y], step=np.float32(step))


def add(gateway, name, version=""):
    """What the model of this name makes of 0."""
    path = f"/v2/models/{name}{version and f'/versions/{version}'}/infer"
    return gateway.ask(path, request(x=np.zeros((1, 2), np.float32)))["outputs"][0]["data"][0]


def slow_model():
    """Gives the number of `turns`, each of which takes 16 million multiplications."""
    square = (TensorProto.FLOAT, [256, 256])
    body = model(
        [
            helper.make_node("MatMul", ["before", "w"], ["mean"]),
            helper.make_node("Add", ["mean", "one"], ["after"]),
            helper.make_node("Identity", ["going"], ["still_going"]),
        ],
        [("turn", TensorProto.INT64, []), ("going", TensorProto.BOOL, []), ("before", *square)],
        [("still_going", TensorProto.BOOL, []), ("after", *square)],
    )
    return model(
        [
            helper.make_node("Loop", ["turns", "", "start"], ["end"], body=body.graph),
            helper.make_node("ReduceMax", ["end"], ["y"], keepdims=0),
        ],
        [("turns", TensorProto.INT64, [])],
        [("y", TensorProto.FLOAT, [])],
        start=np.zeros((256, 256), np.float32),
        w=np.full((256, 256), 1 / 256, np.float32),
        one=np.float32(1),
    )
