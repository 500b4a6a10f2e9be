"""One step of a text decoder, which takes the attention cache and returns it longer."""

from typing import Any

import torch
import transformers

from ..agreement import Tensors
from . import configs
from .job import Job
from .pytorch import export, from_hub
from .samples import cache, decoder_step, normal, tokens


def steps(job: Job) -> list[tuple[int, int, int]]:
    """(batch, new tokens, past tokens) of the next token, of a few more, and of a prompt."""
    return [(1, 1, job.size(11, 127)), (2, 3, 5), (1, job.size(7, 32), 0)]


def take_cache(inputs: dict[str, torch.Tensor], part: str = "") -> Any:
    """Moves the keys and values out of `inputs`."""
    names = [name for name in inputs if name.startswith("past_key_values") and part in name]
    past = transformers.DynamicCache()
    for layer, (key, value) in enumerate(zip(names[::2], names[1::2], strict=True)):
        past.update(inputs.pop(key), inputs.pop(value), layer)
    return past


def flatten(past: Any) -> list[torch.Tensor]:
    return [tensor for layer in past.layers for tensor in (layer.keys, layer.values)]


def output_names(inputs: Tensors) -> list[str]:
    past = [name for name in inputs if name.startswith("past") and ".encoder." not in name]
    return ["logits", *(name.replace("past_key_values", "present") for name in past)]


def decode(job: Job, model: Any, heads: int, width: int) -> list[Tensors]:
    def step(model: Any, **inputs: torch.Tensor) -> Any:
        past = take_cache(inputs)
        return model(**inputs, past_key_values=past, use_cache=True).logits, *flatten(past)

    inputs = [
        decoder_step(job, batch, new, past, model.config.vocab_size)
        | cache(job, model.config.num_hidden_layers, (batch, heads, past, width))
        for batch, new, past in steps(job)
    ]
    return export(job, model, inputs, output_names(inputs[0]), step)


def gpt2(job: Job) -> list[Tensors]:
    small = {"vocab_size": configs.SMALL_VOCABULARY, "n_positions": 64, "n_embd": 32}
    small |= {"n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**job.size(small, {"n_layer": 6}))
    model = from_hub(job, transformers.GPT2LMHeadModel, "distilbert/distilgpt2", config)
    return decode(job, model, config.n_head, config.n_embd // config.n_head)


def llama(job: Job) -> list[Tensors]:
    config = configs.llama(job)
    model = transformers.LlamaForCausalLM(config)
    return decode(job, model, config.num_key_value_heads, config.head_dim)


def t5_decoder(job: Job) -> list[Tensors]:
    def step(model: Any, **inputs: torch.Tensor) -> Any:
        own = take_cache(inputs, ".decoder.")
        past = transformers.EncoderDecoderCache(own, transformers.DynamicCache())
        logits = model(
            decoder_input_ids=inputs["input_ids"],
            attention_mask=inputs["encoder_attention_mask"],
            encoder_outputs=(inputs["encoder_hidden_states"],),
            past_key_values=past,
            use_cache=True,
        ).logits
        return logits, *flatten(own)

    config = configs.t5(job)
    model = from_hub(job, transformers.T5ForConditionalGeneration, "google-t5/t5-small", config)
    inputs = [
        {
            "input_ids": job.random.integers(4, config.vocab_size, (batch, 1)),
            "encoder_attention_mask": tokens(job, batch, source, 64)["attention_mask"],
            "encoder_hidden_states": normal(job, batch, source, config.d_model) / 4,
        }
        | cache(job, config.num_layers, (batch, config.num_heads, past, config.d_kv), "decoder.")
        for batch, past, source in [(1, job.size(11, 31), job.size(13, 64)), (2, 5, 9)]
    ]
    return export(job, model, inputs, output_names(inputs[0]), step)
