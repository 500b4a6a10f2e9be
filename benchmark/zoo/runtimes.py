"""Opens a model in Microtome or in a peer. Each is imported only by the process that uses it."""

import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .agreement import Array, Tensors


@dataclass(frozen=True)
class Placement:
    threads: int = 1
    device: str = "cpu"
    vf: str | None = None
    precision: str | None = None

    def cores(self) -> list[int]:
        return sorted(os.sched_getaffinity(0))[: self.threads]


@dataclass(frozen=True)
class Session:
    output_names: list[str]
    run: Callable[[Tensors], Any]

    def answer(self, inputs: Tensors) -> Tensors:
        outputs = self.run(as_feeds(inputs))
        return dict(zip(self.output_names, map(as_tensor, outputs), strict=True))


def as_feeds(inputs: Tensors) -> Tensors:
    return {name: x.astype(object) if x.dtype.kind == "U" else x for name, x in inputs.items()}


def as_tensor(output: Any) -> Array:
    """A ZipMap gives a dictionary for each row, which becomes the row's probabilities."""
    if isinstance(output, list) and output and isinstance(output[0], dict):
        return np.array([list(row.values()) for row in output], np.float32)
    tensor = np.asarray(output)
    return tensor.astype(str) if tensor.dtype == object else tensor


def wrap(session: Any) -> Session:
    names = [port.name for port in session.get_outputs()]
    return Session(names, lambda inputs: session.run(None, inputs))


def microtome(path: Path, placement: Placement) -> Session:
    options: dict[str, Any]
    if placement.vf is not None:
        options = {"vf": int(placement.vf) if placement.vf.isdigit() else placement.vf}
    else:
        options = {"device": placement.device}
        if placement.device == "cpu" and placement.threads > 1:
            options["cores"] = placement.cores()
        if placement.precision:
            options["precision"] = placement.precision
    return wrap(importlib.import_module("microtome").InferenceSession(path, **options))


def onnxruntime(path: Path, placement: Placement) -> Session:
    """ONNX Runtime as people run it."""
    ort = importlib.import_module("onnxruntime")
    options = ort_options(placement.threads)
    if placement.device == "cpu":
        return wrap(ort.InferenceSession(path, options, ["CPUExecutionProvider"]))

    provider = "CUDAExecutionProvider"
    settings = {
        "device_id": placement.device.removeprefix("cuda:"),
        "use_tf32": int(placement.precision in ("tf32", "f16")),
    }
    ort.preload_dlls()
    session = ort.InferenceSession(path, options, [(provider, settings)])
    if provider not in session.get_providers():
        raise RuntimeError(f"this ONNX Runtime cannot use {placement.device}")
    return wrap(session)


def plugin(path: Path, placement: Placement) -> Session:
    """ONNX Runtime with Microtome as its provider."""
    ort, package = map(importlib.import_module, ("onnxruntime", "microtome"))
    name = package.get_ep_name()
    ort.register_execution_provider_library(name, package.get_library_path())

    settings: dict[str, Any] = {"vf": placement.vf}
    if placement.vf is None:
        settings = {"device": placement.device, "threads": placement.threads}
        if placement.precision:
            settings["precision"] = placement.precision
    options = ort_options(placement.threads)
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = ort.InferenceSession(path, options, [(name, settings)], enable_fallback=False)
    if all(part.ep_name != name for part in session.get_provider_graph_assignment_info()):
        raise RuntimeError("the plugin took no part of the model")
    return wrap(session)


def oracle(path: Path, placement: Placement) -> Session:
    """ONNX Runtime on the CPU and unfused, so that it computes each operator as it is defined."""
    ort = importlib.import_module("onnxruntime")
    options = ort_options(placement.threads)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL

    # Without this, its int8 kernels saturate at 16 bits on AVX2.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return wrap(ort.InferenceSession(path, options, ["CPUExecutionProvider"]))


def ort_options(threads: int) -> Any:
    options = importlib.import_module("onnxruntime").SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    return options


def openvino(path: Path, placement: Placement) -> Session:
    # On a CPU with AMX it would otherwise compute in bfloat16.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": placement.threads}
    model = importlib.import_module("openvino").Core().compile_model(path, "CPU", settings)
    request = model.create_infer_request()
    names = [port.any_name for port in model.outputs]
    return Session(names, lambda inputs: request.infer(inputs, share_inputs=True).to_tuple())
