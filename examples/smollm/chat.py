"""Answers a question with SmolLM2, or any decoder that Optimum or onnxruntime-genai exports."""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import microtome as ort  # or: import onnxruntime as ort
import numpy as np


def generate(session: Any, prompt: Sequence[int], head_size: int) -> Iterator[int]:
    """The likeliest token after the prompt, then the likeliest after that, and so on."""
    inputs = {port.name: port for port in session.get_inputs()}
    outputs = [port.name for port in session.get_outputs()]

    binding = session.io_binding()
    for name, port in inputs.items():
        if name.startswith("past"):
            dtype = np.float16 if port.type == "tensor(float16)" else np.float32
            binding.bind_cpu_input(name, np.zeros((1, port.shape[1], 0, head_size), dtype))

    tokens, seen = list(prompt), 0
    while True:
        binding.bind_cpu_input("input_ids", np.array([tokens]))
        binding.bind_cpu_input("attention_mask", np.ones((1, seen + len(tokens)), np.int64))
        if "position_ids" in inputs:
            binding.bind_cpu_input("position_ids", seen + np.arange(len(tokens))[None])
        for name in outputs:
            binding.bind_output(name)
        session.run_with_iobinding(binding)

        # The caches never leave the device: each step's outputs are the next one's inputs.
        logits, *caches = binding.get_outputs()
        for name, cache in zip(outputs[1:], caches, strict=True):
            binding.bind_ortvalue_input(name.replace("present", "past_key_values"), cache)
        tokens, seen = [int(logits.numpy()[0, -1].argmax())], seen + len(tokens)
        yield tokens[0]


def head_size_of(folder: Path) -> int:
    if (genai := folder / "genai_config.json").exists():
        return int(json.loads(genai.read_text())["model"]["decoder"]["head_size"])
    config = json.loads((folder / "config.json").read_text())
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def main() -> None:
    import tokenizers

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds model.onnx and tokenizer.json")
    parser.add_argument("question")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate")
    arguments = parser.parse_args()

    tokenizer = tokenizers.Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
    session = ort.InferenceSession(arguments.folder / "model.onnx")
    chat = f"<|im_start|>user\n{arguments.question}<|im_end|>\n<|im_start|>assistant\n"
    tokens = generate(session, tokenizer.encode(chat).ids, head_size_of(arguments.folder))

    text = tokenizers.decoders.DecodeStream(skip_special_tokens=True)
    for _, token in zip(range(arguments.tokens), tokens, strict=False):
        if token == tokenizer.token_to_id("<|im_end|>"):
            break
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
