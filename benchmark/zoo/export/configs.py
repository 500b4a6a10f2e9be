"""The sizes of `transformers` models that several exporters share. The full ones are real."""

from typing import Any

import transformers

from .job import Job

SMALL_VOCABULARY = 64
SMALL_ENCODER: dict[str, Any] = {
    "vocab_size": SMALL_VOCABULARY,
    "max_position_embeddings": 80,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}


def minilm(job: Job, **fields: Any) -> Any:
    full = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
    return transformers.BertConfig(**job.size(SMALL_ENCODER, full), **fields)


def llama(job: Job, kind: Any = transformers.LlamaConfig) -> Any:
    """SmolLM2-135M, in any architecture of Llama's family."""
    small = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 16}
    small |= {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": SMALL_VOCABULARY}
    full = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "head_dim": 64}
    full |= {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152}
    return kind(
        **job.size(small, full),
        max_position_embeddings=job.size(64, 2048),
        tie_word_embeddings=True,
        eos_token_id=2,
    )


def t5(job: Job) -> Any:
    small = {"vocab_size": SMALL_VOCABULARY, "d_model": 16, "d_kv": 8, "d_ff": 32}
    small |= {"num_layers": 1, "num_heads": 2}
    return transformers.T5Config(**job.size(small, {}), decoder_start_token_id=0)


def whisper(job: Job) -> Any:
    small: dict[str, Any] = {"vocab_size": SMALL_VOCABULARY, "num_mel_bins": 8, "d_model": 16}
    small |= {"max_source_positions": 20, "max_target_positions": 32, "begin_suppress_tokens": None}
    small |= {f"{token}_token_id": 1 for token in ("pad", "bos", "eos", "decoder_start")}
    for half in ("encoder", "decoder"):
        small |= {f"{half}_layers": 1, f"{half}_attention_heads": 2, f"{half}_ffn_dim": 32}
    return transformers.WhisperConfig(**job.size(small, {}))
