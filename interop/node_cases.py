"""Runs the onnx package's official node tests through `microtome run`, and judges each."""

import enum
import re
import warnings
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from program import Program, input_flags

PLAIN_TYPES = {
    TensorProto.FLOAT,
    TensorProto.BOOL,
    *(getattr(TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)),
}


class Verdict(enum.Enum):
    PASSED = enum.auto()
    REFUSED = enum.auto()
    ROUNDED = enum.auto()
    WRONG = enum.auto()
    CRASHED = enum.auto()


@dataclass
class Rounding:
    """Tests whose tolerance is finer than their own arithmetic.

    They must still be right to within two steps of their type at 1.
    """

    pattern: str
    reason: str


ROUNDINGS = [
    Rounding(
        "test_dft_inverse*",
        "the expected values hold rounding noise of 2e-7 where the exact answer is 0.",
    ),
    Rounding(
        "test_logsoftmax_small_log_probability_*_expanded*",
        "the expansion takes the logarithm of a sum that rounds to 1, and so gives 0.",
    ),
    Rounding(
        "test_attention_4d_causal_fp16_expanded",
        "the expected values round within a float16 softmax, where Microtome rounds once.",
    ),
]


@dataclass
class Result:
    name: str
    operators: set[str]
    # An expanded case spells its operator out as the standard's function of simpler ones.
    is_expanded: bool
    is_plain: bool
    verdict: Verdict
    message: str
    # The model as the device saw it, if it passed.
    loaded_model: Path | None


def all_cases():
    # The generators overflow and divide by zero on purpose.
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def run_case(executable, folder, case, vf=None):
    folder = folder / case.name
    folder.mkdir()
    graph = case.model.graph
    verdict, message = Verdict.PASSED, ""

    for inputs, expected in case.data_sets:
        if verdict is Verdict.PASSED:
            verdict, message = judge(Program(executable, folder, vf), case, inputs, expected)

    types = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
    return Result(
        name=case.name,
        operators={node.op_type for node in graph.node},
        is_expanded="_expanded" in case.name,
        is_plain=types <= PLAIN_TYPES,
        verdict=verdict,
        message=message,
        loaded_model=folder / "loaded.onnx" if verdict is Verdict.PASSED else None,
    )


def judge(microtome, case, inputs, expected):
    graph = case.model.graph
    tensors = [as_proto(value, port.name) for port, value in zip(graph.input, inputs, strict=False)]
    files = [
        microtome.write(f"input{index}.pb", tensor.SerializeToString())
        for index, tensor in enumerate(tensors)
    ]
    output = microtome.folder / "output.npz"
    model = microtome.write_model(case.model)
    flags = ["--output", output, *microtome.place(inline=True)]
    result = microtome.call("run", model, *input_flags(files), *flags)

    if result.returncode != 0:
        is_orderly = result.returncode == 1 and "panicked" not in result.stderr
        return Verdict.REFUSED if is_orderly else Verdict.CRASHED, result.stderr

    with np.load(output) as archive:
        actual = [archive[port.name] for port in graph.output]
    if difference := differences(actual, expected, case, case.atol):
        is_excused = any(fnmatch(case.name, each.pattern) for each in ROUNDINGS)
        if is_excused and not differences(
            actual, expected, case, 2 * np.finfo(actual[0].dtype).eps
        ):
            return Verdict.ROUNDED, difference
        return Verdict.WRONG, f"{difference}\n{microtome.last_command}"

    loaded = onnx.load(model)
    bound = re.findall(r'input "(.*)" is bound', result.stderr)
    loaded.graph.initializer.extend(tensor for tensor in tensors if tensor.name in bound)
    onnx.save(loaded, microtome.folder / "loaded.onnx")
    return Verdict.PASSED, ""


def as_proto(value, name):
    """A sequence or an absent optional becomes an empty tensor: its model is refused anyway."""
    if isinstance(value, TensorProto):
        value = numpy_helper.to_array(value)
    if value is None or isinstance(value, list):
        value = np.zeros(0, np.float32)
    return numpy_helper.from_array(np.asarray(value), name)


def differences(actual, expected, case, absolute):
    try:
        for found, wanted in zip(actual, expected, strict=True):
            compare(found, wanted, case.rtol, absolute)
    except AssertionError as difference:
        return str(difference)
    return None


def compare(actual, expected, relative, absolute):
    """Applies the tolerances of the onnx package's own test runner."""
    if isinstance(expected, TensorProto):
        expected = numpy_helper.to_array(expected)
    expected = np.asarray(expected)
    if expected.dtype.name == "bfloat16":
        relative = max(relative, 2**-6)

    if expected.dtype.kind in "OU":
        actual, expected = actual.astype(object), expected.astype(object)
    elif expected.dtype.name.startswith(("bfloat16", "float8")):
        expected = expected.astype(np.float32)

    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"got {actual.dtype} {actual.shape}, expected {expected.dtype} {expected.shape}"
    )
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=relative, atol=absolute)
    else:
        np.testing.assert_array_equal(actual, expected)
