"""Record what ONNX Runtime computes for the benchmark's models, for the tests on a card.

Each case is a folder: `model.onnx`, the rows of every input and output as raw bytes, and
`case.txt`, which has a line for the number of rows, the precisions, and each input's shape.
With a `cosine.txt`, results need only be as similar to the outputs as that says.
"""

import argparse
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

Row = Sequence[NDArray[Any]]

# As on the CPU. A sum that rounds otherwise can move a level, and the next layer's scale with it.
MIN_COSINE = 0.98


def record(folder: Path, rows: Sequence[Row], precisions: str) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 4
    # Its default int8 kernels saturate on some processors.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)

    names = [port.name for port in session.get_inputs()]
    results = [session.run(None, dict(zip(names, row, strict=True))) for row in rows]
    for stem, table in [("input", rows), ("output", results)]:
        for index, tensors in enumerate(zip(*table, strict=True)):
            np.stack(tensors).tofile(folder / f"{stem}{index}.bin")

    shapes = [" ".join(map(str, tensor.shape)) for tensor in rows[0]]
    (folder / "case.txt").write_text("\n".join([str(len(rows)), precisions, *shapes]) + "\n")


def small(model: Path, root: Path) -> None:
    folder = root / model.stem
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.read_bytes())

    shape = onnxruntime.InferenceSession(model).get_inputs()[0].shape[1:]
    rows = np.random.default_rng(7).uniform(-1, 1, (100, 1, 1, *shape)).astype(np.float32)
    record(folder, list(rows), "f32 tf32 f16")


def synthetic(
    folder: Path, nodes: list[onnx.NodeProto], constants: dict[str, Any], widths: tuple[int, int]
) -> None:
    """A model from `x` to `y`, which are rows of these `widths`."""
    graph = helper.make_graph(
        nodes,
        folder.name,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, widths[0]])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, widths[1]])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    record(folder, [[matrix(1, widths[0])]], "f16")


def matrix(height: int, width: int) -> NDArray[np.float32]:
    return np.random.default_rng(7).normal(0, height**-0.5, (height, width)).astype(np.float32)


def hogs(root: Path) -> None:
    """Neighbours: one calculates in registers, one keeps the tensor cores busy from the L2 cache,
    and one streams 256 MiB.
    """
    width = 1 << 10
    names = [f"hidden{index}" for index in range(32)]
    products = [helper.make_node("MatMul", [x, "weights"], [y]) for x, y in pairwise(names)]
    sines = [helper.make_node("Sin", [x], [y]) for x, y in pairwise(names)]

    for name, height, body, constants in [
        ("calculating", 1 << 11, sines, {}),
        ("multiplying", 1 << 10, products, {"weights": matrix(width, width)}),
        ("streaming", 1 << 16, [helper.make_node("Neg", names[:1], names[-1:])], {}),
    ]:
        nodes = [
            helper.make_node("Expand", ["x", "shape"], names[:1]),
            *body,
            helper.make_node("ReduceMax", names[-1:], ["lines"], axes=[1]),
            helper.make_node("ReduceMax", ["lines"], ["y"]),
        ]
        synthetic(root / name, nodes, {"shape": np.array([height, width]), **constants}, (width, 1))


def link(root: Path) -> None:
    """A small model that can follow itself in a chain."""
    nodes = [
        helper.make_node("MatMul", ["x", "first"], ["a"]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("MatMul", ["b", "second"], ["c"]),
        helper.make_node("Relu", ["c"], ["d"]),
        helper.make_node("MatMul", ["d", "third"], ["y"]),
    ]
    weights = {"first": matrix(32, 64), "second": matrix(64, 64), "third": matrix(64, 32)}
    synthetic(root / "link", nodes, weights, (32, 32))


def quantized(source: Path, folder: Path, rows: Sequence[Row]) -> None:
    """With 8-bit weights, and activations that are quantized as it runs."""
    folder.mkdir(exist_ok=True)
    quantization.quantize_dynamic(
        source, folder / "model.onnx", per_channel=True, reduce_range=True
    )
    record(folder, rows, "f32 tf32 f16")
    (folder / "cosine.txt").write_text(f"{MIN_COSINE}\n")


def large(name: str, half_ports: bool, root: Path) -> None:
    import networks
    import torch

    torch.set_num_threads(2)
    dtype = torch.float16 if half_ports else torch.float32
    folder = root / (f"{name}_f16" if half_ports else name)
    folder.mkdir(exist_ok=True)
    networks.export(name, folder / "model.onnx", dtype)

    rows = [[tensor.numpy() for tensor in networks.inputs(name, 1, dtype)] for _ in range(3)]
    record(folder, rows, "f16" if half_ports else "f32 tf32 f16")
    if (name, half_ports) == ("minilm", False):
        quantized(folder / "model.onnx", root / "minilm_int8", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder that generate.py wrote")
    parser.add_argument("cases", type=Path, help="where to write the cases")
    arguments = parser.parse_args()
    arguments.cases.mkdir(parents=True, exist_ok=True)

    networks = [("resnet18", False), ("resnet50", False), ("minilm", False)]
    networks += [("minilm_eager", False), ("resnet50", True), ("minilm", True)]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        exports = [pool.submit(large, name, half, arguments.cases) for name, half in networks]
        for model in arguments.models.glob("*.onnx"):
            small(model, arguments.cases)
        hogs(arguments.cases)
        link(arguments.cases)
        for export in exports:
            export.result()


if __name__ == "__main__":
    main()
