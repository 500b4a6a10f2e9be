"""Writes the benchmark's models. Optimum needs an older `transformers`, and so a run of its own."""

import argparse
import importlib
import json
import subprocess
import sys
from pathlib import Path

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

# llama.cpp's name for each weight of a layer.
GGUF_NAMES = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def checkpoint() -> Path:
    return Path(importlib.import_module("huggingface_hub").snapshot_download(SMOLLM))


def write_gguf(path: Path) -> None:
    """The same matrices as Q4_0, which like genai's has a scale for each 32 weights of 4 bits.

    It serves only for timing: it has no vocabulary, and its heads are not in llama.cpp's order.
    """
    gguf = importlib.import_module("gguf")
    config = json.loads((checkpoint() / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    names = {"embed_tokens": "token_embd", "norm": "output_norm"} | {
        f"layers.{layer}.{theirs}": f"blk.{layer}.{ours}"
        for layer in range(config["num_hidden_layers"])
        for theirs, ours in GGUF_NAMES.items()
    }
    weights = importlib.import_module("safetensors.torch").load_file(
        checkpoint() / "model.safetensors"
    )
    for source, name in names.items():
        array = weights[f"model.{source}.weight"].float().numpy()
        kind = gguf.GGMLQuantizationType["Q4_0" if array.ndim == 2 else "F32"]
        writer.add_tensor(f"{name}.weight", gguf.quants.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def with_genai(folder: Path) -> None:
    for precision in "int4", "fp32":
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
        command += ["-p", precision, "-i", str(checkpoint()), "-c", str(folder / ".cache")]
        command += ["-o", str(folder / f"genai-{precision}"), "--extra_options", "hf_token=false"]
        subprocess.run(command, check=True)
    write_gguf(folder / "genai-int4/model.gguf")


def with_optimum(folder: Path) -> None:
    export = importlib.import_module("optimum.exporters.onnx").main_export
    for model, name, task in [
        (str(checkpoint()), "optimum-fp32", "text-generation"),
        ("openai/whisper-tiny", "whisper-tiny", "automatic-speech-recognition"),
    ]:
        options = {"do_validation": False, "library_name": "transformers"}
        export(model, folder / name, task=f"{task}-with-past", **options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exporter", choices=["genai", "optimum"])
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    (with_genai if arguments.exporter == "genai" else with_optimum)(arguments.folder)
