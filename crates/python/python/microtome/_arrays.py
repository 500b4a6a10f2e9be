"""Makes arrays of the inputs that the native half cannot take as they are."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._errors import InvalidArgument, Unsupported
from ._records import NodeArg

# Where ONNX's name for a type is not NumPy's.
ONNX_NAMES = {"float32": "float", "float64": "double", "object": "string"}

# NumPy's name for each type, by its number in ONNX's `TensorProto`.
ONNX_TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "object",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
}
ONNX_NUMBERS = {name: number for number, name in ONNX_TYPES.items()}


def describe(
    name: str, dtype: np.dtype[Any], shape: list[int | str | None], keys: str | None
) -> NodeArg:
    element = ONNX_NAMES.get(dtype.name, dtype.name.replace("_", ""))
    if keys:
        return NodeArg(name, f"map({keys},tensor({element}))", [])
    return NodeArg(name, f"tensor({element})", shape)


def find_dtype(element_type: str) -> np.dtype[Any]:
    try:
        return np.dtype(element_type)
    except TypeError:
        pass

    try:
        import ml_dtypes
    except ImportError:
        message = f"NumPy has no {element_type}, which the model uses: pip install ml_dtypes"
        raise Unsupported(message) from None
    scalar: type[np.generic] = getattr(ml_dtypes, element_type)
    return np.dtype(scalar)


def dtype_of(element_type: DTypeLike | int) -> np.dtype[Any]:
    """The type of numbers that NumPy's type or ONNX's number names."""
    if not isinstance(element_type, int):
        dtype = np.dtype(element_type)
    elif element_type in ONNX_TYPES:
        dtype = find_dtype(ONNX_TYPES[element_type])
    else:
        raise Unsupported(f"ONNX's type {element_type} is not supported")
    if dtype.kind in "OSTU":
        raise InvalidArgument("only numbers can be bound, and strings are given to `run`")
    return dtype


def onnx_number(dtype: np.dtype[Any]) -> int:
    if dtype.name not in ONNX_NUMBERS:
        raise Unsupported(f"{dtype} is not a type of Microtome's")
    return ONNX_NUMBERS[dtype.name]


def numbers(what: str, value: object, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A contiguous array of `dtype`. Python's own numbers have no type to keep, so they convert."""
    array = _as_array(what, value, dtype)
    if array.dtype.newbyteorder("=") != dtype:
        raise InvalidArgument(
            f"{what} holds {array.dtype.name}, where {dtype.name} is needed: "
            f'convert it with .astype("{dtype.name}")'
        )
    return np.asarray(array, dtype, order="C")


def strings(what: str, value: object) -> tuple[tuple[int, ...], list[str]]:
    """The shape and the elements of an array of strings."""
    array = _as_array(what, value, np.dtype(object))
    if array.dtype.kind not in "OSTU":
        raise InvalidArgument(f"{what} holds {array.dtype}, where strings are needed")

    elements = array.ravel().tolist()
    try:
        texts = [each.decode() if isinstance(each, bytes) else str(each) for each in elements]
    except UnicodeDecodeError as error:
        raise InvalidArgument(f"{what} holds bytes that are not UTF-8") from error
    return array.shape, texts


def entries(what: str, value: object) -> tuple[list[str], list[Any]]:
    """The keys and the values of a dictionary, which may be alone in a list or an array."""
    if isinstance(value, list | np.ndarray) and len(value) == 1:
        value = value[0]
    if not isinstance(value, Mapping):
        raise InvalidArgument(f"{what} is a {type(value).__name__}, where one dictionary is needed")
    return [str(key) for key in value], list(value.values())


def of_strings(shape: list[int], texts: list[str]) -> NDArray[Any]:
    return np.array(texts, object).reshape(shape)


def _as_array(what: str, value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    if value is None:
        raise InvalidArgument(f"{what} is None, where an array is needed")

    # An OrtValue, this package's or ONNX Runtime's.
    if hasattr(value, "is_tensor") and hasattr(value, "numpy"):
        value = value.numpy()

    is_typed = hasattr(value, "__array__") or isinstance(value, memoryview)
    try:
        return np.asarray(value, None if is_typed else dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgument(f"{what} is not an array of {dtype}: {error}") from error
