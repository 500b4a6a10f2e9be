"""What ONNX Runtime's transformer optimiser and its quantizers make of other models."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer

from .. import runtimes
from ..agreement import Agreement, Tensors, noise
from . import classifiers, decoders, encoders, sequences
from .job import Job
from .samples import image_sets

Recipe = Callable[[Job], list[Tensors]]

# The estimate from an output of a few numbers may be low by chance.
MIN_QUANTIZATION_NOISE = 0.01
MAX_QUANTIZATION_NOISE = 0.3


def source(job: Job, recipe: Recipe) -> tuple[Path, list[Tensors]]:
    path = job.scratch / f"source-of-{job.path.name}"
    return path, recipe(replace(job, path=path))


def allow_quantization_noise(job: Job, original: Path, inputs: list[Tensors]) -> None:
    """Allows the error that quantizing made, and half as much again.

    A last bit before a rounding becomes a whole step after it, so two right implementations drift
    apart until their rounding errors are independent. They then differ by √2 times that error.
    """
    before, after = (runtimes.oracle(path, runtimes.Placement()) for path in (original, job.path))
    error = max(
        noise(found, wanted)
        for tensors in inputs
        for found, wanted in zip(after.run(tensors), before.run(tensors), strict=True)
    )
    if error > MAX_QUANTIZATION_NOISE:
        raise ValueError(f"quantizing leaves an error of {error:.2f}, which would hide a fault")
    job.agreement = Agreement("noise", round(1.5 * max(error, MIN_QUANTIZATION_NOISE), 4))


def dynamic(job: Job, recipe: Recipe) -> list[Tensors]:
    original, inputs = source(job, recipe)

    # Shape inference knows none of the optimiser's operators.
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}

    # Trained weights have outliers, for which one scale a tensor is too coarse.
    quantization.quantize_dynamic(original, job.path, per_channel=job.full, extra_options=options)
    allow_quantization_noise(job, original, inputs)
    return inputs


def static(job: Job, recipe: Recipe, form: str, activations: str) -> list[Tensors]:
    original, inputs = source(job, recipe)
    image = inputs[0].get("pixel_values")
    batches = iter([*inputs, *([] if image is None else image_sets(job, image.shape[-1]))])
    quantization.quantize_static(
        original,
        job.path,
        SimpleNamespace(get_next=lambda: next(batches, None)),
        quantization.QuantFormat[form],
        per_channel=True,
        activation_type=quantization.QuantType[activations],
    )
    allow_quantization_noise(job, original, inputs)
    return inputs


def optimize(job: Job, recipe: Recipe) -> list[Tensors]:
    original, inputs = source(job, recipe)
    optimizer.optimize_model(str(original), "bert").save_model_to_file(str(job.path))
    return inputs


def bert_optimized(job: Job) -> list[Tensors]:
    return optimize(job, partial(encoders.minilm, attention="eager"))


def bert_float16(job: Job) -> list[Tensors]:
    original, inputs = source(job, encoders.minilm)
    model = optimizer.BertOnnxModel(
        float16.convert_float_to_float16(str(original), keep_io_types=True)
    )
    model.save_model_to_file(str(job.path))
    return inputs


def minilm_quantized(job: Job) -> list[Tensors]:
    return dynamic(job, encoders.minilm)


def byte_lstm_quantized(job: Job) -> list[Tensors]:
    return dynamic(job, encoders.byte_lstm)


def regnet_quantized(job: Job) -> list[Tensors]:
    return dynamic(job, classifiers.regnet)


def conformer_qdq(job: Job) -> list[Tensors]:
    return static(job, sequences.conformer, "QDQ", "QUInt8")


def mobilenet_v2_qdq(job: Job) -> list[Tensors]:
    return static(job, classifiers.mobilenet_v2, "QDQ", "QUInt8")


def mobilenet_v3_qoperator(job: Job) -> list[Tensors]:
    return static(job, classifiers.mobilenet_v3, "QOperator", "QUInt8")


def resnet_qdq(job: Job) -> list[Tensors]:
    return static(job, classifiers.resnet, "QDQ", "QInt8")


def llama_4bit(job: Job) -> list[Tensors]:
    """Only the weights are rounded, so the answer is as exact as a float model's."""
    original, inputs = source(job, decoders.llama)
    quantizer = MatMulNBitsQuantizer(
        onnx.load(original), block_size=32, op_types_to_quantize=("MatMul", "Gather")
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(job.path))
    return inputs
