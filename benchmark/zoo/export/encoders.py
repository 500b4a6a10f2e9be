"""Text encoders, classifiers and rerankers."""

from typing import Any

import torch
import transformers
from torch import nn

from ..agreement import Tensors
from . import configs
from .configs import SMALL_ENCODER
from .job import Job
from .pytorch import export, first_output, from_hub
from .samples import token_sets


class ByteClassifier(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(256, width // 2)
        self.lstm = nn.LSTM(width // 2, width, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * width, 5)

    def forward(self, payload: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(self.embedding(payload))[0][:, -1])


def encode(job: Job, model: Any, output: str, *, pairs: bool = False) -> list[Tensors]:
    inputs = token_sets(job, model.config.vocab_size, pairs=pairs)
    return export(job, model, inputs, [output], first_output)


def byte_lstm(job: Job) -> list[Tensors]:
    inputs = [{"payload": tokens["input_ids"]} for tokens in token_sets(job, 256)]
    return export(job, ByteClassifier(job.size(8, 128)), inputs)


def minilm(job: Job, attention: str = "sdpa") -> list[Tensors]:
    repository = "sentence-transformers/all-MiniLM-L6-v2"
    model = from_hub(job, transformers.BertModel, repository, configs.minilm(job))
    model.set_attn_implementation(attention)
    return encode(job, model, "last_hidden_state", pairs=True)


def distilbert(job: Job) -> list[Tensors]:
    small = {"vocab_size": configs.SMALL_VOCABULARY, "max_position_embeddings": 64, "dim": 8}
    small |= {"n_layers": 1, "n_heads": 2, "hidden_dim": 16}
    config = transformers.DistilBertConfig(**job.size(small, {}))
    repository = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = from_hub(job, transformers.DistilBertForSequenceClassification, repository, config)
    return encode(job, model, "logits")


def deberta(job: Job) -> list[Tensors]:
    """A cross-encoder on DeBERTa-v3-xsmall, with an eighth of its vocabulary."""
    full = {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 6}
    full |= {"num_hidden_layers": 12, "vocab_size": 16000}
    size = job.size(SMALL_ENCODER, full)
    config = transformers.DebertaV2Config(
        **size,
        pooler_hidden_size=size["hidden_size"],
        relative_attention=True,
        position_buckets=job.size(8, 256),
        pos_att_type=["p2c", "c2p"],
        norm_rel_ebd="layer_norm",
        share_att_key=True,
        position_biased_input=False,
        num_labels=3,
    )
    return encode(job, transformers.DebertaV2ForSequenceClassification(config), "logits")


def modernbert(job: Job) -> list[Tensors]:
    small = SMALL_ENCODER | {"num_hidden_layers": 2, "local_attention": 8}
    small |= {f"{token}_token_id": 0 for token in ("pad", "bos", "eos", "cls", "sep")}
    full = {"hidden_size": 256, "intermediate_size": 384, "num_attention_heads": 4}
    config = transformers.ModernBertConfig(**job.size(small, full | {"num_hidden_layers": 7}))
    return encode(job, transformers.ModernBertModel(config), "last_hidden_state")


def mpnet(job: Job) -> list[Tensors]:
    """With the mean pooling and normalisation of sentence-transformers."""

    def embed(model: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        states, mask = model(input_ids, attention_mask)[0], attention_mask[..., None].float()
        return states, nn.functional.normalize((states * mask).sum(1) / mask.sum(1).clamp(min=1e-9))

    config = transformers.MPNetConfig(**job.size(SMALL_ENCODER, {}))
    model = from_hub(
        job, transformers.MPNetModel, "sentence-transformers/all-mpnet-base-v2", config
    )
    outputs = ["token_embeddings", "sentence_embedding"]
    return export(job, model, token_sets(job, model.config.vocab_size), outputs, embed)


def t5_encoder(job: Job) -> list[Tensors]:
    model = from_hub(job, transformers.T5EncoderModel, "google-t5/t5-small", configs.t5(job))
    return encode(job, model, "last_hidden_state")
