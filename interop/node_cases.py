"""Runs the onnx package's official node tests in a session, with every input as data."""

import enum
import warnings
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial

import numpy as np
import onnxruntime
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

PLAIN_TYPES = {
    TensorProto.FLOAT,
    TensorProto.BOOL,
    *(getattr(TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)),
}

# What these expect is one draw of NumPy's generator.
RANDOM = "test_bernoulli"


class Verdict(enum.Enum):
    PASSED = enum.auto()
    REFUSED = enum.auto()
    ROUNDED = enum.auto()
    WRONG = enum.auto()


@dataclass
class Rounding:
    """Tests whose tolerance is finer than their own arithmetic.

    They must still be right to within two steps of their type at 1.
    """

    pattern: str
    reason: str


ROUNDINGS = [
    Rounding(
        "test_basic_deform_conv_with_padding",
        "a rounded coordinate gives a pixel a weight of 2e-7, where the exact answer is 0.",
    ),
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
    case: TestCase


def all_cases():
    # The generators overflow and divide by zero on purpose.
    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases(None) if not case.name.startswith(RANDOM)]


def run_case(package, case, **placement):
    refusals = package.Unsupported, package.InvalidModel
    return judge(case, partial(package.InferenceSession, **placement), refusals)


def run_case_in_onnx_runtime(case):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return judge(case, partial(onnxruntime.InferenceSession, sess_options=options), Exception)


def judge(case, open_session, refusals):
    graph = case.model.graph
    try:
        verdict, message = run_data_sets(case, open_session(case.model.SerializeToString()))
    except refusals as refusal:
        verdict, message = Verdict.REFUSED, str(refusal)
    except Exception as error:
        verdict, message = Verdict.WRONG, repr(error)

    types = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
    return Result(
        name=case.name,
        operators={node.op_type for node in graph.node},
        is_expanded="_expanded" in case.name,
        is_plain=types <= PLAIN_TYPES,
        verdict=verdict,
        message=message,
        case=case,
    )


def run_data_sets(case, session):
    for inputs, expected in case.data_sets:
        actual = session.run(None, feed_of(case, inputs))
        if difference := differences(actual, expected, case, case.atol):
            is_excused = any(fnmatch(case.name, each.pattern) for each in ROUNDINGS)
            if is_excused and not differences(
                actual, expected, case, 2 * np.finfo(actual[0].dtype).eps
            ):
                return Verdict.ROUNDED, difference
            return Verdict.WRONG, difference
    return Verdict.PASSED, ""


def feed_of(case, inputs):
    ports = zip(case.model.graph.input, inputs, strict=False)
    return {port.name: as_array(value) for port, value in ports}


def as_array(value):
    """Sequences and absent optionals stay as they are."""
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return value if value is None or isinstance(value, list) else np.asarray(value)


def differences(actual, expected, case, absolute):
    try:
        for found, wanted in zip(actual, expected, strict=True):
            compare(found, wanted, case.rtol, absolute)
    except AssertionError as difference:
        return str(difference)
    return None


def compare(actual, expected, relative, absolute):
    """Applies the tolerances of the onnx package's own test runner."""
    expected = as_array(expected)
    if not isinstance(expected, np.ndarray):
        for found, wanted in zip(actual or [], expected or [], strict=True):
            compare(found, wanted, relative, absolute)
        return
    if expected.dtype.name == "bfloat16":
        relative = max(relative, 2**-6)

    if expected.dtype.kind in "OU":
        actual, expected = actual.astype(object), expected.astype(object)
    elif expected.dtype.type.__module__ == "ml_dtypes" and actual.dtype == expected.dtype:
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)

    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"got {actual.dtype} {actual.shape}, expected {expected.dtype} {expected.shape}"
    )
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=relative, atol=absolute)
    else:
        np.testing.assert_array_equal(actual, expected)
