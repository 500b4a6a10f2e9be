"""Time the gateway and its peers, one after another on the same cores, which the clients share."""

import argparse
import asyncio
import csv
import json
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from . import servers
from .encoder import Encoder
from .load import Load, Result
from .minilm import fetch_minilm
from .servers import CORES, HOST, Server

ROOT = Path(__file__).parents[2]
CLIENTS = 32


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(*heads: str) -> None:
    print()
    row(*heads)
    row(*["---"] * len(heads))


def perf_analyzer(server: Server, model: str, protocol: str, seconds: float) -> list[str]:
    """Requests a second, and their p99, over three windows."""
    with tempfile.NamedTemporaryFile("r", suffix=".csv") as report:
        command = [
            str(ROOT / "tools/perf-analyzer"),
            "-m",
            model,
            "-i",
            protocol,
            "-f",
            report.name,
        ]
        command += ["-u", f"{HOST}:{server.ports[protocol]}", f"--concurrency-range={CLIENTS}"]
        command += [
            f"--measurement-interval={int(seconds * 1000 / 3)}",
            "--stability-percentage=999",
        ]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        [figures] = csv.DictReader(report)
    rate, p99 = float(figures["Inferences/Second"]), float(figures["p99 latency"])
    return [f"{rate:,.0f}", f"{p99 / 1000:.1f} ms"]


def tensors(options: argparse.Namespace) -> None:
    names = ["tiny_mlp", "forest"]
    models = {name: options.cache / f"benchmark-models/{name}.onnx" for name in names}
    table("model", "protocol", "gateway, a second", "p99", "Triton, a second", "p99")
    with (
        servers.gateway(options.gateway, models) as gateway,
        servers.triton(models, max_batch=CLIENTS, instances=1) as triton,
    ):
        for name in names:
            for protocol in ("http", "grpc"):
                ours, theirs = [
                    perf_analyzer(it, name, protocol, options.seconds) for it in (gateway, triton)
                ]
                row(name, protocol, *ours, *theirs)


def sample_texts() -> list[str]:
    """Stretches of our licence, of 4 to 180 words. Half have fewer than 25."""
    words, random = (ROOT / "LICENSE").read_text().split(), np.random.default_rng(0)
    lengths = np.clip(random.lognormal(np.log(25), 0.8, 500), 4, 180).astype(int)
    return [" ".join(words[random.integers(len(words) - length) :][:length]) for length in lengths]


def embed_load(server: Server) -> Load:
    return Load(server.ports["http"], "/embed", [{"inputs": text} for text in sample_texts()])


def triton_load(server: Server) -> Load:
    tensor = {"name": "text", "datatype": "BYTES", "shape": [1, 1]}
    bodies = [{"inputs": [tensor | {"data": [text]}]} for text in sample_texts()]
    return Load(server.ports["http"], "/v2/models/minilm/infer", bodies)


def embeddings(options: argparse.Namespace) -> None:
    folder = fetch_minilm(options.cache)
    [expected] = Encoder(folder, threads=1).encode(sample_texts()[:1])

    async def measure(load: Load) -> Result:
        answer = json.loads(await load.post(Result()))
        vector = answer[0] if isinstance(answer, list) else answer["outputs"][0]["data"]
        np.testing.assert_allclose(vector, expected, atol=1e-4)
        await load.closed(CLIENTS, options.seconds / 3)
        return await load.closed(CLIENTS, options.seconds)

    models = {"minilm": folder}
    sides: dict[str, tuple[AbstractContextManager[Server], Callable[[Server], Load]]] = {
        "gateway": (servers.gateway(options.gateway, models), embed_load),
        "FastAPI": (servers.fastapi(folder), embed_load),
        "Triton, batches of up to 8": (servers.triton(models, 8, CORES), triton_load),
        "Triton, no batches": (servers.triton(models, 1, CORES), triton_load),
    }
    table("server", "texts a second", "p99")
    for name, (starting, load) in sides.items():
        with starting as server:
            result = asyncio.run(measure(load(server)))
        row(name, f"{result.rate():.0f}", f"{result.p99_ms():.0f} ms")


def overload(options: argparse.Namespace) -> None:
    async def measure(server: Server) -> None:
        def report(name: str, result: Result) -> None:
            refused, memory = result.refused / result.seconds, server.resident_megabytes()
            row(
                name,
                f"{result.rate():.0f}",
                f"{refused:.0f}",
                f"{result.p99_ms():.0f} ms",
                f"{memory:.0f} MB",
            )

        load = embed_load(server)
        await load.closed(CLIENTS, options.seconds)
        report(f"{CLIENTS} clients", full := await load.closed(CLIENTS, options.seconds))
        report("that rate, at random times", await load.open(full.rate(), options.seconds))
        report("ten times that", await load.open(10 * full.rate(), options.seconds))

    table("load", "answered a second", "refused a second", "p99 of the answered", "memory")
    with servers.gateway(options.gateway, {"minilm": fetch_minilm(options.cache)}) as server:
        asyncio.run(measure(server))


def main() -> None:
    parts = {part.__name__: part for part in (tensors, embeddings, overload)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, help="print only this table")
    parser.add_argument("--gateway", type=Path, required=True, help="the program")
    parser.add_argument("--cache", type=Path, required=True, help="the folder that has the models")
    parser.add_argument("--seconds", type=float, default=10, help="how long each figure takes")
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        parts[name](options)


if __name__ == "__main__":
    main()
