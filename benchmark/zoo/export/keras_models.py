"""Convolutional, recurrent and attention models from Keras, with random weights."""

from typing import Any

import keras
import numpy as np
from keras import layers

from ..agreement import Tensors
from .job import Job
from .samples import normal, tokens

VOCABULARY = 64


def width(job: Job) -> int:
    return job.size(4, 128)


def series(job: Job) -> Any:
    return keras.Input((job.size(7, 100), 3))


def text(job: Job) -> Any:
    return keras.Input((job.size(7, 100),), dtype="int32")


def export(job: Job, port: Any, *stack: Any) -> list[Tensors]:
    keras.utils.set_random_seed(0)
    output = port
    for layer in stack:
        output = layer(output)
    model = keras.Model(port, output)

    def draw(batch: int, open_length: int) -> Tensors:
        shape = [length or open_length for length in port.shape[1:]]
        if port.dtype == "int32":
            return {
                port.name: tokens(job, batch, shape[0], VOCABULARY)["input_ids"].astype(np.int32)
            }
        return {port.name: normal(job, batch, *shape)}

    inputs = [draw(1, 20), draw(2, 5)]
    model(inputs[0][port.name])
    model.export(job.path, format="onnx", verbose=False)
    return inputs


def cnn(job: Job) -> list[Tensors]:
    side = job.size(16, 96)
    return export(
        job,
        keras.Input((side, side, 3)),
        layers.Rescaling(0.5, 0.1),
        layers.Conv2D(width(job), 3, padding="same", activation="relu"),
        layers.BatchNormalization(moving_mean_initializer="random_normal"),
        layers.MaxPooling2D(),
        layers.SeparableConv2D(width(job), 3, strides=2, padding="same", activation="swish"),
        layers.AveragePooling2D(2),
        layers.Flatten(),
        layers.Dropout(0.5),
        layers.Dense(5, activation="softmax"),
    )


def cnn_1d(job: Job) -> list[Tensors]:
    return export(
        job,
        text(job),
        layers.Embedding(VOCABULARY, width(job)),
        layers.Conv1D(width(job), 3, padding="causal", activation="elu"),
        layers.MaxPooling1D(),
        layers.GlobalAveragePooling1D(),
        layers.Dense(1, activation="sigmoid"),
    )


def lstm(job: Job) -> list[Tensors]:
    first = layers.LSTM(width(job), return_sequences=True)
    return export(job, series(job), first, layers.LSTM(width(job)), layers.Dense(2))


def gru(job: Job) -> list[Tensors]:
    first = layers.GRU(width(job), return_sequences=True)
    return export(job, series(job), first, layers.GRU(width(job)))


def simple_rnn(job: Job) -> list[Tensors]:
    return export(job, series(job), layers.SimpleRNN(width(job)))


def bidirectional(job: Job) -> list[Tensors]:
    layer = layers.Bidirectional(layers.LSTM(width(job), return_sequences=True))
    return export(job, series(job), layer)


def masked(job: Job) -> list[Tensors]:
    embedding = layers.Embedding(VOCABULARY, width(job), mask_zero=True)
    return export(job, text(job), embedding, layers.GRU(width(job)))


def any_length(job: Job) -> list[Tensors]:
    return export(job, keras.Input((None, 3)), layers.LSTM(width(job)), layers.Dense(2))


def transformer(job: Job) -> list[Tensors]:
    """The exact GELU would be written with `Erfc`, which ONNX Runtime cannot load."""
    hidden = 2 * width(job)

    def block(x: Any) -> Any:
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, hidden // 4)(x, x))
        inner = keras.activations.gelu(layers.Dense(4 * hidden)(x), approximate=True)
        return layers.LayerNormalization()(x + layers.Dense(hidden)(inner))

    embedding = layers.Embedding(VOCABULARY, hidden)
    head = [layers.GlobalAveragePooling1D(), layers.Dense(10, activation="softmax")]
    return export(job, text(job), embedding, *[block] * job.size(1, 4), *head)
