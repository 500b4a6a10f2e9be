"""Times a decoder's token against ONNX Runtime, onnxruntime-genai and llama.cpp."""

import argparse
import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

from .sides import WHISPER_FRAMES, Work

PEERS = ["ORT", "genai", "llama.cpp"]
COLUMNS = ["Microtome", *PEERS, "Microtome, arrays", "ORT, arrays"]


@dataclasses.dataclass(frozen=True)
class Decoder:
    path: Path
    head_size: int
    # The bytes of weights that a token reads, and those of the caches for each token of context.
    weight_bytes: int
    cache_bytes: int
    is_whisper: bool

    def has(self, side: str, work: Work) -> bool:
        """The last two peers compute no logits for a prompt, and need files of their own."""
        files = {"genai": "genai_config.json", "llama.cpp": self.path.with_suffix(".gguf").name}
        return side not in files or (work.tokens == 1 and self.path.with_name(files[side]).exists())


def weight_bytes(graph: onnx.GraphProto, tensors: dict[str, onnx.TensorProto]) -> int:
    """Those of the products, at 16 bits where that holds them exactly, as Microtome keeps them."""
    total = 0
    for node in graph.node:
        if node.op_type == "If":
            total += weight_bytes(onnx.helper.get_node_attr_value(node, "then_branch"), tensors)
        if node.op_type not in ("MatMul", "Gemm", "MatMulNBits", "Transpose"):
            continue
        for name in tensors.keys() & node.input:
            array = onnx.numpy_helper.to_array(tensors[name])
            is_narrow = array.dtype == np.float32 and (
                not array.view(np.uint16)[..., ::2].any() or (array.astype("e") == array).all()
            )
            total += array.nbytes // (2 if is_narrow else 1)
    return total


def inspect(folder: Path) -> Decoder:
    merged = folder / "decoder_model_merged.onnx"
    path = merged if merged.exists() else folder / "model.onnx"
    graph = onnx.load(path).graph
    pasts = {
        port.name: [axis.dim_value for axis in port.type.tensor_type.shape.dim]
        for port in graph.input
        if port.name.startswith("past")
    }
    head_size = next(iter(pasts.values()))[3]
    if not head_size and (config := folder / "genai_config.json").exists():
        head_size = json.loads(config.read_text())["model"]["decoder"]["head_size"]

    def entry_bytes(*, of_encoder: bool) -> int:
        heads = [shape[1] for name, shape in pasts.items() if ("encoder" in name) == of_encoder]
        return 4 * int(sum(heads) * head_size)

    weights = weight_bytes(graph, {tensor.name: tensor for tensor in graph.initializer})
    weights += entry_bytes(of_encoder=True) * WHISPER_FRAMES
    return Decoder(path, head_size, weights, entry_bytes(of_encoder=False), path == merged)


def measure(side: str, work: Work) -> float:
    cores = sorted(os.sched_getaffinity(0))[: work.threads]
    command = ["taskset", "-c", ",".join(map(str, cores)), sys.executable, "-m"]
    command += [f"{__package__}.sides", side, json.dumps(dataclasses.asdict(work))]
    return float(subprocess.check_output(command).split()[-1])


def row(decoder: Decoder, work: Work, sides: list[str], byte_seconds: float) -> list[str]:
    times = {side: measure(side, work) for side in sides if decoder.has(side, work)}
    cells = [decoder.path.parent.name, str(work.threads)]
    cells += [f"a token after {work.context}" if work.context else f"a prompt of {work.tokens}"]
    cells += [f"{times[side] * 1e3:.2f}" if side in times else "" for side in sides]

    ours = times["Microtome"]
    peers = [times[side] for side in ("ORT", "genai") if side in times]
    read = (decoder.weight_bytes + work.context * decoder.cache_bytes) * byte_seconds
    cells += [f"{ours / min(peers):.2f}" if peers else ""]
    return [*cells, f"{read / ours:.0%}" if work.context else ""]


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",") if number]


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmark/decode/run", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="each as an exporter wrote it")
    parser.add_argument("--threads", type=numbers, default=[1, 2], help="such as 1,2,8")
    parser.add_argument("--contexts", type=numbers, default=[32, 2000], help="tokens in the cache")
    parser.add_argument("--prompts", type=numbers, default=[512], help="their tokens")
    parser.add_argument("--steps", type=int, default=32, help="tokens to time at each context")
    parser.add_argument("--without", action="append", default=[], choices=COLUMNS[1:])
    arguments = parser.parse_args()

    sides = [side for side in COLUMNS if side not in arguments.without]
    decoders = list(map(inspect, arguments.folders))
    heads = ["model", "threads", "work", *(f"{side}, ms" for side in sides)]
    heads += ["to the quicker of ORT and genai", "share of the bandwidth"]
    print("| " + " | ".join(heads) + " |\n|---|--:|---|" + "--:|" * (len(heads) - 3))

    bandwidths = {}
    for threads in arguments.threads:
        byte_seconds = measure("memory", Work("", threads, 0, 0, 0, 0))
        bandwidths[threads] = f"{1e-9 / byte_seconds:.0f} GB/s on {threads}"
        for decoder in decoders:
            # Whisper's texts are short.
            contexts = arguments.contexts[: 1 if decoder.is_whisper else None]
            kinds = [(context, 1, arguments.steps) for context in contexts]
            kinds += [(0, tokens, 3) for tokens in arguments.prompts if not decoder.is_whisper]
            for kind in kinds:
                work = Work(str(decoder.path), threads, *kind, decoder.head_size)
                print("| " + " | ".join(row(decoder, work, sides, byte_seconds)) + " |", flush=True)
    print(f"\nThe threads read memory at {', '.join(bandwidths.values())}.")


if __name__ == "__main__":
    main()
