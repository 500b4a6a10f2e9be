"""PyTorch's side of one of the zoo's races, under `torch.compile` with frozen weights.

Each batch size is one CUDA graph from pinned memory to pinned memory, with the types that the
exported model takes and gives. It compiles them and says so. Then each line names a batch size and
some seconds, and it prints the median time.
"""

import argparse
import importlib
import json
import statistics
import sys
import time
import zlib
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch._inductor.config
from zoo.export.catalog import CATALOG
from zoo.export.job import Job


def build(name: str) -> tuple[Any, list[Any]]:
    """The network that the zoo exports as `name`, and its first set of inputs."""
    recipe, exporter = name.split(".")
    module = next(key for key, entries in CATALOG.items() if name in [it.name for it in entries])
    seed = zlib.crc32(recipe.encode())
    job = Job(Path(), exporter, True, True, np.random.default_rng(seed), Path())
    recipes = importlib.import_module(f"zoo.export.{module}")
    torch.manual_seed(seed)
    with mock.patch("torch.onnx.export") as export:
        inputs = getattr(recipes, recipe)(job)
    return export.call_args.args[0], list(inputs[0].values())


def capture(network: Any, inputs: list[Any], stream: Any) -> Any:
    """Returns the graph, with all that it needs."""
    pinned = [torch.from_numpy(x).pin_memory() for x in inputs]

    def run() -> Any:
        return network(*(x.cuda(non_blocking=True) for x in pinned))

    for _ in range(2):
        run()
    outputs = [y.cpu().pin_memory() for y in run()]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        for output, y in zip(outputs, run(), strict=True):
            output.copy_(y, non_blocking=True)
    return graph, pinned, outputs


class Ports(torch.nn.Module):
    """Takes and gives float32, whatever the network computes in."""

    def __init__(self, inner: Any, dtype: Any) -> None:
        super().__init__()
        self.inner, self.dtype = inner.to("cuda", dtype), dtype
        if any(isinstance(layer, torch.nn.Conv2d) for layer in inner.modules()):
            self.inner = self.inner.to(memory_format=torch.channels_last)

    def forward(self, *inputs: Any) -> Any:
        outputs = self.inner(*(x.to(self.dtype) if x.is_floating_point() else x for x in inputs))
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return [y.float().contiguous() for y in outputs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network")
    parser.add_argument("precision", choices=["f32", "tf32", "f16"])
    parser.add_argument("batches", type=int, nargs="+")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    allows_tf32 = arguments.precision != "f32"
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allows_tf32
    torch._inductor.config.freezing = True
    torch._inductor.config.compile_threads = 1

    stream = torch.cuda.Stream()
    with redirect_stdout(sys.stderr):
        inner, inputs = build(arguments.network)
        dtype = torch.float16 if arguments.precision == "f16" else torch.float32
        network = torch.compile(Ports(inner, dtype).eval(), dynamic=False)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            graphs = {
                batch: capture(network, [x.repeat(batch, 0) for x in inputs], stream)
                for batch in arguments.batches
            }

    print(json.dumps("ready"), flush=True)
    with torch.cuda.stream(stream):
        for line in sys.stdin:
            batch, seconds = line.split()
            times, end = [], time.perf_counter() + float(seconds)
            while (start := time.perf_counter()) < end:
                graphs[int(batch)][0].replay()
                stream.synchronize()
                times.append(time.perf_counter() - start)
            print(statistics.median(times) * 1e6, flush=True)


if __name__ == "__main__":
    main()
