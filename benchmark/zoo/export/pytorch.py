"""Gives PyTorch networks useful random weights, and exports them with either exporter."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from ..agreement import Tensors
from .job import Job

Forward = Callable[..., Any]

TORCHSCRIPT_OPSET = 17


class Call(nn.Module):
    """Gives a network positional inputs, which `function` gets by name."""

    def __init__(self, model: Any, names: Sequence[str], function: Forward) -> None:
        super().__init__()
        self.model, self.names, self.function = model, names, function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(self.model, **dict(zip(self.names, inputs, strict=True)))


def positional(model: Any, **inputs: torch.Tensor) -> Any:
    return model(*inputs.values())


def first_output(model: Any, **inputs: torch.Tensor) -> Any:
    return model(**inputs)[0]


def from_hub(job: Job, kind: Any, repository: str, config: Any, **options: Any) -> Any:
    """A `transformers` model with the hub's weights, or else one that is built from `config`."""
    if not job.pretrained:
        return kind(config)
    model = kind.from_pretrained(repository, **options)
    model.is_trained = True
    return model


def initialize(model: Any, run: Callable[[], Any]) -> None:
    """Scales each layer so that its output has unit variance when `run` calls the network.

    PyTorch's own initial weights let the signal die out, and leave biases and norms at zeros and
    ones, which exporters fold away and a wrong kernel could ignore.
    """
    scaled = set()

    def scale(layer: Any, _: Any, output: torch.Tensor) -> torch.Tensor:
        if layer in scaled:
            return output
        scaled.add(layer)
        spread = output.square().mean().sqrt()
        for parameter in layer.parameters(recurse=False):
            parameter /= spread
        return output / spread

    hooks = []
    with torch.no_grad():
        for layer in model.modules():
            is_norm = "Norm" in type(layer).__name__
            for name, parameter in layer.named_parameters(recurse=False):
                if name == "bias":
                    parameter.normal_(0, 0.1)
                elif parameter.ndim == 1 and (is_norm or name == "gamma"):
                    parameter.uniform_(0.7, 1.3)
                elif name == "weight" and parameter.ndim > 1:
                    is_table = isinstance(layer, nn.Embedding | nn.EmbeddingBag)
                    parameter.normal_(0, 1 if is_table else parameter[0].numel() ** -0.5)

            is_product = isinstance(layer, nn.Linear | nn.modules.conv._ConvNd)
            if is_product or type(layer).__name__ == "Conv1D":
                hooks.append(layer.register_forward_hook(scale))
        run()
    for hook in hooks:
        hook.remove()


def axis_name(port: str, axis: int) -> str:
    if axis == 0:
        return {"indices": "entries", "image": "channels"}.get(port.partition(".")[0], "batch")
    if port.startswith("encoder") or ".encoder." in port:
        return "encoder_sequence"
    if port.startswith("past_key_values"):
        return "past_sequence"
    return ["sequence", "height", "width"][axis - 1]


def open_axes(inputs: list[Tensors]) -> dict[str, dict[int, str]]:
    """The axes along which the sets differ."""
    axes = {}
    for port in inputs[0]:
        lengths = zip(*(tensors[port].shape for tensors in inputs), strict=True)
        axes[port] = {i: axis_name(port, i) for i, each in enumerate(lengths) if len(set(each)) > 1}
    if "position_ids" in axes:
        axes["attention_mask"][1] = "total_sequence"
    return axes


def export(
    job: Job,
    model: Any,
    inputs: list[Tensors],
    outputs: Sequence[str] = ("logits",),
    function: Forward = positional,
) -> list[Tensors]:
    """Traces the second set, which has no length of 1 for an exporter to take as fixed."""
    # No exporter knows the operator that this would call.
    torch.backends.mha.set_fastpath_enabled(False)
    names = list(inputs[0])
    call = Call(model, names, function).eval()
    example = tuple(torch.from_numpy(tensor) for tensor in inputs[1].values())
    if not getattr(model, "is_trained", False):
        initialize(model, lambda: call(*example))

    axes = open_axes(inputs)
    options: dict[str, Any]
    if job.exporter == "dynamo":
        options = {"dynamic_shapes": (tuple(axes.values()),), "external_data": False}
    else:
        options = {"dynamic_axes": axes, "opset_version": TORCHSCRIPT_OPSET}
    with torch.no_grad():
        torch.onnx.export(
            call,
            example,
            job.path,
            input_names=names,
            output_names=list(outputs),
            dynamo=job.exporter == "dynamo",
            **options,
        )
    return inputs
