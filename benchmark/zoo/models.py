"""Models on disk: a folder for each, or files side by side that share a name."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import onnx

from .agreement import Agreement, Tensors

SMALL = Path(__file__).parent / "small"

HALF_PRECISION = Agreement("noise", 0.01)
INT8_ACTIVATIONS = Agreement("noise", 0.05)


@dataclass(frozen=True)
class Model:
    name: str
    path: Path
    # The first set is the one that is timed.
    input_files: list[Path]
    agreement: Agreement
    kept_aside: bool = False

    def inputs(self) -> list[Tensors]:
        return [read_tensors(path) for path in self.input_files]

    def stored_answers(self) -> list[Tensors] | None:
        """The right outputs, if a file with `expected` for `inputs` lies beside every set."""
        parts = [(path, path.name.rpartition("inputs")) for path in self.input_files]
        files = [path.with_name(f"{before}expected{after}") for path, (before, _, after) in parts]
        return [read_tensors(path) for path in files] if all(map(Path.exists, files)) else None


def find(folder: Path) -> list[Model]:
    """Every `NAME/model.onnx` and `NAME.onnx` in a folder, by name."""
    places = [(path.parent.name, path, "") for path in folder.glob("*/model.onnx")]
    places += [(path.stem, path, f"{path.stem}.") for path in folder.glob("*.onnx")]
    return [read(*place) for place in sorted(places)]


def read(name: str, path: Path, prefix: str = "") -> Model:
    files = sorted(path.parent.glob("*.npz"), key=lambda file: file.stem)
    inputs = [file for file in files if file.name.startswith(f"{prefix}inputs")]

    notes = path.with_suffix(".json")
    if not notes.exists():
        return Model(name, path, inputs, usual_agreement(path))
    fields = json.loads(notes.read_text())
    return Model(name, path, inputs, Agreement(**fields["agreement"]), fields["kept_aside"])


def write(path: Path, inputs: list[Tensors], agreement: Agreement, kept_aside: bool) -> None:
    """Writes the files that lie beside a `model.onnx`."""
    for number, tensors in enumerate(inputs, 1):
        np.savez_compressed(path.with_name(f"inputs-{number}.npz"), allow_pickle=False, **tensors)
    notes = {"agreement": asdict(agreement), "kept_aside": kept_aside}
    path.with_suffix(".json").write_text(json.dumps(notes) + "\n")


def read_tensors(path: Path) -> Tensors:
    with np.load(path) as archive:
        return dict(archive)


def usual_agreement(path: Path) -> Agreement:
    """The error to allow a model, going by the coarsest arithmetic in it."""
    graph = onnx.load(path, load_external_data=False).graph
    for node in nodes(graph):
        settings = {attribute.name: attribute.i for attribute in node.attribute}
        quantizes = node.op_type.startswith(("Quantize", "DynamicQuantize", "QLinear"))
        if quantizes or settings.get("accuracy_level") == 4:
            return INT8_ACTIVATIONS

    types = {weight.data_type for weight in graph.initializer}
    types |= {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
    return HALF_PRECISION if onnx.TensorProto.FLOAT16 in types else Agreement()


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """A graph, and the bodies of its branches and loops."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    return (node for each in graphs(graph) for node in each.node)
