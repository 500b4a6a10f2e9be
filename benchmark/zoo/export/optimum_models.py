"""Exports by Optimum, which needs an older `transformers` and so an environment of its own."""

from typing import Any

import numpy as np
import torch
import transformers
from optimum.exporters.onnx import onnx_export_from_model

from ..agreement import Tensors
from . import configs, ort_tools
from .decoders import steps
from .job import Job
from .pytorch import from_hub, initialize
from .samples import cache, declared, decoder_step, normal, token_sets, tokens


def export(job: Job, model: Any, task: str, file: str, **example: torch.Tensor) -> None:
    """Keeps one of the files that Optimum writes. `example` serves to scale random weights."""
    if not getattr(model, "is_trained", False):
        initialize(model.eval(), lambda: model(**example))
    folder = job.scratch / "optimum"

    # Optimum would trace even a small Whisper with 30 seconds of sound.
    frames = {"nb_max_frames": example["input_features"].shape[2]} if "speech" in task else {}
    onnx_export_from_model(model, folder, task=task, do_validation=False, **frames)
    (folder / file).rename(job.path)


def example_ids(config: Any) -> torch.Tensor:
    return torch.randint(4, config.vocab_size, (2, 9))


def tagger(job: Job) -> list[Tensors]:
    config = configs.minilm(job, num_labels=16)
    model = transformers.BertForTokenClassification(config)
    export(job, model, "token-classification", "model.onnx", input_ids=example_ids(config))
    return token_sets(job, config.vocab_size, pairs=True)


def bert_fused(job: Job) -> list[Tensors]:
    """The optimiser's patterns were written for these exports, and here find whole attentions."""
    return ort_tools.optimize(job, tagger)


def bert_fused_quantized(job: Job) -> list[Tensors]:
    return ort_tools.dynamic(job, bert_fused)


def qwen2(job: Job) -> list[Tensors]:
    config = configs.llama(job, transformers.Qwen2Config)
    model = transformers.Qwen2ForCausalLM(config)
    export(job, model, "text-generation-with-past", "model.onnx", input_ids=example_ids(config))
    heads, width = config.num_key_value_heads, config.head_dim
    return [
        decoder_step(job, batch, new, past, config.vocab_size)
        | cache(job, config.num_hidden_layers, (batch, heads, past, width))
        for batch, new, past in steps(job)
    ]


def merged_steps(job: Job, config: Any, layers: int, heads: int, source: int) -> list[Tensors]:
    """Two steps that take the branch with a cache, and a first step that takes the other."""

    def step(batch: int, new: int, past: int) -> Tensors:
        width = config.d_model // heads
        tensors = {
            "input_ids": job.random.integers(4, config.vocab_size, (batch, new)),
            "encoder_hidden_states": np.round(normal(job, batch, source, config.d_model) * 8) / 32,
            "encoder_attention_mask": tokens(job, batch, source, 64)["attention_mask"],
            "cache_position": np.arange(past, past + new),
            "use_cache_branch": np.array([past > 0]),
        }
        tensors |= cache(job, layers, (batch, heads, past, width), "decoder.")
        tensors |= cache(job, layers, (batch, heads, source if past else 0, width), "encoder.")
        return declared(job.path, tensors)

    return [step(1, 1, job.size(11, 31)), step(2, 1, 5), step(1, 3, 0)]


def t5_merged(job: Job) -> list[Tensors]:
    config = configs.t5(job)
    model = from_hub(job, transformers.T5ForConditionalGeneration, "google-t5/t5-small", config)
    example = {"input_ids": example_ids(config), "decoder_input_ids": example_ids(config)}
    export(job, model, "text2text-generation-with-past", "decoder_model_merged.onnx", **example)
    return merged_steps(job, config, config.num_layers, config.num_heads, job.size(13, 64))


def whisper_merged(job: Job) -> list[Tensors]:
    config = configs.whisper(job)
    kind = transformers.WhisperForConditionalGeneration
    model = from_hub(job, kind, "openai/whisper-tiny", config)
    source = config.max_source_positions
    export(
        job,
        model,
        "automatic-speech-recognition-with-past",
        "decoder_model_merged.onnx",
        input_features=torch.randn(2, config.num_mel_bins, 2 * source),
        decoder_input_ids=example_ids(config),
    )
    return merged_steps(job, config, config.decoder_layers, config.decoder_attention_heads, source)
