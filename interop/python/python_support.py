"""Models, a daemon and further interpreters for the tests of the Python package."""

import os
import re
import subprocess
import sys
import textwrap
import urllib.request

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from oracle import close
from program import ROOT, WATCHDOG_SECONDS
from served import Served

DIGITS = ROOT / "examples/digits/digits.onnx"
PLUGIN = "MicrotomeExecutionProvider"
PIXELS = np.loadtxt(DIGITS.with_suffix(".csv"), np.float32, delimiter=",", skiprows=1)


def model(nodes, inputs, outputs, weights=None, **fields):
    """The bytes of a model. `inputs` and `outputs` map each name to its type and shape."""

    def declare(ports):
        return [helper.make_tensor_value_info(name, *port) for name, port in ports.items()]

    initializers = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", declare(inputs), declare(outputs), initializers)
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("ai.onnx.ml", 2)]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=9, **fields
    ).SerializeToString()


def identity(element_type=TensorProto.FLOAT, shape=("rows", 3)):
    port = (element_type, shape)
    return model([helper.make_node("Identity", ["x"], ["y"])], {"x": port}, {"y": port})


def sum_and_difference():
    port = (TensorProto.FLOAT, ["rows", 3])
    nodes = [
        helper.make_node("Add", ["a", "b"], ["sum"]),
        helper.make_node("Sub", ["a", "b"], ["difference"]),
    ]
    return model(nodes, {"a": port, "b": port}, {"sum": port, "difference": port})


def scale(factor, columns=3):
    port = (TensorProto.FLOAT, ["rows", columns])
    nodes = [helper.make_node("Mul", ["x", "factor"], ["y"])]
    return model(nodes, {"x": port}, {"y": port}, {"factor": np.full(columns, factor, np.float32)})


def widening():
    """Makes 4,096 numbers of each one, so that a batch outgrows only the buffer of its outputs."""
    ports = [{name: (TensorProto.FLOAT, ["rows", n])} for name, n in [("x", 1), ("y", 4096)]]
    nodes = [helper.make_node("Mul", ["x", "ones"], ["y"])]
    return model(nodes, *ports, {"ones": np.ones(4096, np.float32)})


def count_to():
    """The integers from 0 up to `count`, in an output whose name a plan would use for its own."""
    return model(
        [helper.make_node("Range", ["zero", "count", "one"], ["lengths"])],
        {"count": (TensorProto.INT64, [])},
        {"lengths": (TensorProto.INT64, ["count"])},
        {"zero": np.int64(0), "one": np.int64(1)},
    )


def lookup():
    """Looks `index` up in the table 10, 20, 30."""
    return model(
        [helper.make_node("Gather", ["table", "index"], ["value"])],
        {"index": (TensorProto.INT64, ["rows"])},
        {"value": (TensorProto.FLOAT, ["rows"])},
        {"table": np.float32([10, 20, 30])},
    )


def laborious():
    """Does 17 million multiplications on each row of one number, to give that number back."""
    width, layers = 512, 64
    weights = {
        "spread": np.ones((1, width), np.float32),
        "mix": np.full((width, width), 1 / width, np.float32),
        "gather": np.full((width, 1), 1 / width, np.float32),
    }
    names = ["x", *(f"hidden{layer}" for layer in range(layers + 1)), "y"]
    factors = ["spread", *["mix"] * layers, "gather"]
    nodes = [
        helper.make_node("MatMul", [source, factor], [target])
        for source, factor, target in zip(names, factors, names[1:], strict=False)
    ]
    port = (TensorProto.FLOAT, ["rows", 1])
    return model(nodes, {"x": port}, {"y": port}, weights)


def endless_row():
    """Does 2,000 products of square matrices as long as its one row. It maps ones to ones."""
    layers = 2000
    nodes = [helper.make_node("Transpose", ["x"], ["across"], perm=[0, 2, 1])]
    nodes.append(helper.make_node("MatMul", ["x", "across"], ["square"]))
    nodes.append(helper.make_node("Softmax", ["square"], ["power0"]))
    for layer in range(layers):
        nodes.append(helper.make_node("MatMul", [f"power{layer}"] * 2, [f"power{layer + 1}"]))
    nodes.append(helper.make_node("MatMul", [f"power{layers}", "x"], ["y"]))
    port = (TensorProto.FLOAT, [1, "length", 1])
    return model(nodes, {"x": port}, {"y": port})


def reference(source):
    return onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])


def with_plugin(source, settings=None, **options):
    """A session that fails where ONNX Runtime's own Python would start again without the plugin."""
    session_options = onnxruntime.SessionOptions()
    for key, value in {"session.record_ep_graph_assignment_info": "1", **(settings or {})}.items():
        session_options.add_session_config_entry(key, value)
    providers = [(PLUGIN, options)]
    return onnxruntime.InferenceSession(source, session_options, providers, enable_fallback=False)


def assignment(session):
    """The operators of each of the plugin's parts, and those that ONNX Runtime has kept."""
    parts, kept = [], []
    for group in session.get_provider_graph_assignment_info():
        operators = sorted(node.op_type for node in group.get_nodes())
        if group.ep_name == PLUGIN:
            parts.append(operators)
        else:
            kept += operators
    return sorted(parts), sorted(kept)


def assert_same_results(actual, expected):
    """Two lists from `run` hold the same kinds of object, and agree."""
    assert type(actual) is list
    for found, wanted in zip(actual, expected, strict=True):
        assert type(found) is type(wanted)
        if isinstance(wanted, list):
            assert [list(row) for row in found] == [list(row) for row in wanted]
            assert all(type(value) is float for row in found for value in row.values())
            found, wanted = (np.array([[*row.values()] for row in it]) for it in (found, wanted))
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        close(found, wanted, "")


class Daemon(Served):
    """One VF, in the run directory that the tests' environment names."""

    def start(self, *flags, max_clients=1):
        config = self.folder / "daemon.toml"
        config.write_text(f'[[vf]]\nmemory = "512MiB"\nmax_clients = {max_clients}\n')
        self.process = self.launch("--config", config, *flags)

    def ops(self):
        """How many ops each model has had, as a daemon that serves its metrics counts them."""
        address = re.search(r"http://127\.0\.0\.1:\d+/metrics", self.log)[0]
        with urllib.request.urlopen(address, timeout=WATCHDOG_SECONDS) as response:
            series = re.findall(
                r'microtome_ops_total{.*model="(.*)"} (\d+)', response.read().decode()
            )
        return {name: int(count) for name, count in series}

    def stop(self):
        self.process.terminate()
        self.process.wait(WATCHDOG_SECONDS)


class Interpreter:
    """Starts Python in a test's folder, with the package on its path."""

    def __init__(self, site, folder):
        self.site = site
        self.folder = folder
        self.processes = []

    def spawn(self, *arguments, **options):
        process = subprocess.Popen(
            [sys.executable, "-u", *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": str(self.site)},
            **{"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True} | options,
        )
        self.processes.append(process)
        return process

    def start(self, script, *arguments):
        # A script that hangs ends itself, and says where it was.
        preamble = (
            f"import faulthandler; faulthandler.dump_traceback_later({WATCHDOG_SECONDS}, exit=True)"
        )
        return self.spawn("-c", f"{preamble}\n{textwrap.dedent(script)}", *arguments)

    def run(self, script, *arguments):
        """What a script that must succeed prints."""
        process = self.start(script, *arguments)
        printed, _ = process.communicate(timeout=2 * WATCHDOG_SECONDS)
        assert process.returncode == 0, printed
        return printed

    def stop(self):
        for process in self.processes:
            process.terminate()
            process.wait(WATCHDOG_SECONDS)
