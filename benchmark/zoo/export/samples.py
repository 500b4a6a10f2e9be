"""Inputs that resemble real ones."""

from pathlib import Path

import numpy as np
import onnx

from ..agreement import Array, Tensors
from .job import Job

SAMPLE_RATE = 16000


def images(job: Job, batch: int, height: int, width: int) -> Array:
    """Patches at several scales, since pooling would average white noise away."""
    total = np.zeros((batch, 3, height, width))
    for patch in (1, 4, 16, 64):
        coarse = job.random.normal(size=(batch, 3, -(-height // patch), -(-width // patch)))
        total += coarse.repeat(patch, 2).repeat(patch, 3)[:, :, :height, :width]

    # Few distinct values, as in a photograph, which also keeps the file small.
    return (np.round(total * 16) / 32).astype(np.float32)


def image_sets(job: Job, side: int, other: tuple[int, int] | None = None) -> list[Tensors]:
    """One square image, then two. Those have the `other` size if the model takes any."""
    shapes = [(1, side, side), (2, *(other or (side, side)))]
    return [{"pixel_values": images(job, *shape)} for shape in shapes]


def tokens(job: Job, batch: int, length: int, vocabulary: int) -> Tensors:
    """Each row is three tokens shorter than the one before it, and is padded."""
    mask = np.arange(length) < length - 3 * np.arange(batch)[:, None]
    ids = job.random.integers(4, vocabulary, (batch, length))
    return {"input_ids": ids * mask, "attention_mask": mask.astype(np.int64)}


def token_sets(job: Job, vocabulary: int, *, pairs: bool = False) -> list[Tensors]:
    shapes = job.size([(1, 16), (3, 9)], [(1, 128), (3, 37)])
    sets = [tokens(job, *shape, vocabulary) for shape in shapes]
    for tensors in sets if pairs else []:
        mask = tensors["attention_mask"]
        tensors["token_type_ids"] = mask * (np.arange(mask.shape[1]) > 4)
    return sets


def normal(job: Job, *shape: int) -> Array:
    return job.random.standard_normal(shape, np.float32)


def decoder_step(job: Job, batch: int, new: int, past: int, vocabulary: int) -> Tensors:
    return {
        "input_ids": job.random.integers(4, vocabulary, (batch, new)),
        "attention_mask": np.ones((batch, past + new), np.int64),
        "position_ids": np.tile(np.arange(past, past + new), (batch, 1)),
    }


def cache(job: Job, layers: int, shape: tuple[int, int, int, int], part: str = "") -> Tensors:
    """Keys and values by batch, head, position and channel, under the names that Optimum gives."""
    kinds = [f"{layer}.{part}{kind}" for layer in range(layers) for kind in ("key", "value")]
    return {f"past_key_values.{kind}": np.round(normal(job, *shape) * 16) / 16 for kind in kinds}


def declared(path: Path, tensors: Tensors) -> Tensors:
    """Those of the tensors that the model has inputs for."""
    ports = onnx.load(path, load_external_data=False).graph.input
    return {port.name: tensors[port.name] for port in ports}


def voice(job: Job, batch: int, length: int) -> Array:
    """A sung vowel whose pitch wavers, over a little noise."""
    time = np.arange(length) / SAMPLE_RATE
    pitch = job.random.uniform(110, 220, (batch, 1))
    phase = 2 * np.pi * pitch * time + 3 * np.sin(2 * np.pi * 5 * time)
    sound = job.random.normal(0, 0.005, (batch, length))
    for harmonic in range(1, 25):
        formants = sum(1 / (1 + ((harmonic * pitch - hertz) / 120) ** 2) for hertz in (700, 1200))
        sound += 0.1 * formants * np.sin(harmonic * phase)
    return sound.astype(np.float32)
