"""The files from the real exporters, inputs for them, and what it means to agree on them."""

import os
from pathlib import Path

import numpy as np
from onnx import helper
from oracle import close

FOLDER = Path(
    os.environ.get("MICROTOME_EXPORTS", Path(__file__).parents[1] / "benchmark/zoo/small")
)

# The models of the zoo for which `draw` can make inputs of any shape.
NETWORKS = {
    "byte_lstm",
    "distilbert",
    "minilm",
    "minilm_quantized",
    "mobilenet_v3",
    "resnet",
    "vit",
}
KERAS = {"any_length", "bidirectional", "cnn", "cnn_1d", "gru", "lstm", "masked", "simple_rnn"}
NAMES = NETWORKS | KERAS | {"binary", "multiclass", "regression"}
EXPORTS = sorted(path for path in FOLDER.glob("*/model.onnx") if path.parent.stem in NAMES)

# (rows, the length of any other open axis)
SHAPES = [(1, 1), (1, 64), (2, 9), (5, 33)]


def draw(random, port, rows, length):
    declared = port.type.tensor_type
    shape = [rows, *(axis.dim_value or length for axis in declared.shape.dim[1:])]
    dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type)

    if port.name == "features":
        values = random.standard_normal([100 * rows, *shape[1:]])
        values[:, -1] = random.integers(8, size=len(values))
        values[random.random(values.shape) < 0.2] = np.nan
    elif dtype.kind == "f":
        values = random.standard_normal(shape)
    elif port.name == "token_type_ids":
        values = random.integers(2, size=shape)
    else:
        # Zeros pad each row to the common length.
        is_token = np.arange(shape[1]) <= random.integers(shape[1], size=[rows, 1])
        values = is_token * (1 if port.name == "attention_mask" else random.integers(1, 64, shape))
    return values.astype(dtype)


def close_when_deep(actual, expected, note):
    """Allows for the rounding of a hundred layers."""
    if expected.dtype.kind != "f":
        return close(actual, expected, note)
    np.testing.assert_allclose(actual, expected, 0, 1e-4 * np.abs(expected).max(), err_msg=note)


def aligned(actual, expected, note):
    """Dynamic quantization turns a last bit into a whole step, so only directions can agree."""
    cosines = (actual * expected).sum(-1) / np.linalg.norm([actual, expected], axis=-1).prod(0)
    assert cosines.mean() > 0.99, note
    assert cosines.min() > 0.9, note


def agreement(path):
    return aligned if "quantized" in path.parent.name else close_when_deep
