"""Decoders from the model builder of onnxruntime-genai, which writes fused operators directly."""

import subprocess
import sys
from importlib.util import find_spec
from typing import Any

import tokenizers
import torch
import transformers

from ..agreement import Agreement, Tensors
from . import configs
from .job import Job, Unavailable
from .pytorch import initialize
from .samples import cache, declared, decoder_step


def build(job: Job, model: Any, precision: str) -> list[Tensors]:
    if not find_spec("onnxruntime_genai"):
        raise Unavailable("No module named 'onnxruntime_genai'")

    config = model.config
    initialize(model.eval(), lambda: model(torch.randint(config.vocab_size, (2, 9))))
    checkpoint, built = job.scratch / "checkpoint", job.scratch / "built"
    model.save_pretrained(checkpoint)

    # The builder insists on a tokenizer, though the model's file holds nothing of it.
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, "?"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(checkpoint)

    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
    command += ["-p", precision, "-i", str(checkpoint), "-o", str(built)]
    command += ["-c", str(job.scratch / "cache"), "--extra_options", "hf_token=false"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    for file in built.glob("model.onnx*"):
        file.rename(job.path.with_name(file.name))

    # Its attention takes several new tokens after a past only in a batch of one.
    steps = [(1, 1, job.size(11, 127)), (1, 3, 5), (2, job.size(7, 32), 0)]
    heads, width = config.num_key_value_heads, config.head_dim
    sets = [
        decoder_step(job, batch, new, past, config.vocab_size)
        | cache(job, config.num_hidden_layers, (batch, heads, past, width))
        for batch, new, past in steps
    ]
    return [declared(job.path, tensors) for tensors in sets]


def llama_int4(job: Job) -> list[Tensors]:
    # Its products may round their activations to 8 bits, or not. In ONNX Runtime that choice moves
    # the answer by 0.014 in the small model, and by 0.085 after the full one's 30 layers.
    job.agreement = Agreement("noise", job.size(0.05, 0.15))
    return build(job, transformers.LlamaForCausalLM(configs.llama(job)), "int4")


def qwen3(job: Job) -> list[Tensors]:
    config = configs.llama(job, transformers.Qwen3Config)
    return build(job, transformers.Qwen3ForCausalLM(config), "fp32")
