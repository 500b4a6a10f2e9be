"""The class that stands in for ONNX Runtime's `OrtValue`."""

import ctypes
import itertools
import math
import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _arrays
from ._errors import InvalidArgument, Unsupported
from ._native import DeviceTensor, Session

# DLPack's number for the host's memory.
DLPACK_CPU = 1

# A smaller value is sent with each call, so that the session can see one that chooses a branch.
MIN_MOVED_BYTES = 16

# A value on a GPU has no address that this process could use, so `data_ptr` gives it one of
# these. No processor can reach them, and `IOBinding` finds the value again by its address.
_handles = itertools.count(0xA5 << 48, 1 << 8)
_by_handle: "weakref.WeakValueDictionary[int, OrtValue]" = weakref.WeakValueDictionary()


class OrtValue:
    """A tensor that stays on a session's device until somebody reads it.

    As in ONNX Runtime, one whose device is `cpu` shares its elements with the arrays that it gives
    or was made of. From then on those are its elements, and each call sends them anew.
    """

    __slots__ = ("__weakref__", "_array", "_device", "_handle", "_is_shared", "_sent", "_tensors")

    def __init__(
        self, contents: NDArray[Any] | DeviceTensor, device: str = "cpu", *, is_shared: bool = False
    ) -> None:
        """Programs use the class methods instead."""
        self._device = device
        self._is_shared = is_shared
        self._handle = 0
        self._replace(contents)

    def _replace(self, contents: NDArray[Any] | DeviceTensor) -> None:
        # The elements are in the array, or else in the first tensor. Others are on other devices.
        self._array: NDArray[Any] | None
        self._tensors: list[DeviceTensor]
        if isinstance(contents, DeviceTensor):
            self._tensors, self._array = [contents], None
        else:
            self._array, self._tensors = contents, []
        self._sent = False

    def _contents(self) -> NDArray[Any] | DeviceTensor:
        # Another thread may be moving them, and fills the new place before it empties the old.
        while True:
            for tensor in self._tensors:
                return tensor
            if (array := self._array) is not None:
                return array

    @classmethod
    def ortvalue_from_numpy(
        cls,
        array: NDArray[Any],
        /,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        """On the `cpu` it shares a contiguous array's elements. Otherwise it has a copy."""
        if not isinstance(array, np.ndarray) or array.dtype.kind in "OSTU":
            held = array.dtype if isinstance(array, np.ndarray) else type(array).__name__
            raise InvalidArgument(f"an OrtValue is made of a NumPy array of numbers, not of {held}")
        device = device_name(device_type)
        dense = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        return cls(dense, is_shared=True) if device == "cpu" else cls(dense.copy(), device)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], /, onnx_element_type: int
    ) -> Self:
        """Sees the array's bytes as another type of the same size."""
        dtype = _arrays.dtype_of(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise InvalidArgument(f"{data.dtype} cannot be seen as {dtype}, which has another size")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        """A tensor of zeros."""
        return cls(np.zeros(shape, _arrays.dtype_of(element_type)), device_name(device_type))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        """Shares a tensor or a capsule in the host's memory, and copies any other."""
        if not hasattr(data, "__dlpack__"):
            return cls.ortvalue_from_numpy(_from_capsule(data))
        if data.__dlpack_device__()[0] != DLPACK_CPU:
            copy = data.__dlpack__(dl_device=(DLPACK_CPU, 0), copy=True)
            return cls.ortvalue_from_numpy(_from_capsule(copy), "cuda")
        return cls.ortvalue_from_numpy(_from_capsule(data.__dlpack__()))

    @classmethod
    def _at(
        cls, device_type: str, element_type: DTypeLike | int, shape: Sequence[int], address: int
    ) -> "OrtValue":
        """The value whose elements are at an address."""
        dtype, shape = _arrays.dtype_of(element_type), list(shape)
        if device_name(device_type) == "cpu" or not math.prod(shape):
            return cls(_view(address, dtype, shape), is_shared=True)
        value = _by_handle.get(address)
        if value is None:
            raise Unsupported(
                f"{address:#x} is not the data_ptr() of an OrtValue, and other memory on a GPU "
                "cannot be bound: use OrtValue.from_dlpack"
            )
        if (value._contents().dtype, value.shape()) != (dtype, shape):
            raise InvalidArgument(f"{address:#x} holds {value!r}, not {dtype} of shape {shape}")
        return value

    def numpy(self) -> NDArray[Any]:
        """Its very elements if its device is `cpu`, and otherwise a copy."""
        contents = self._contents()
        if self._device != "cpu":
            return contents.read() if isinstance(contents, DeviceTensor) else contents.copy()
        if isinstance(contents, DeviceTensor):
            contents = contents.read()
            self._replace(contents)
        self._is_shared = True
        return contents

    def _copy(self) -> Any:
        contents = self._contents()
        return contents.read() if isinstance(contents, DeviceTensor) else contents.copy()

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        """Copies as many elements of its own type over those that it has."""
        new = data._contents() if isinstance(data, OrtValue) else data
        if not isinstance(new, np.ndarray | DeviceTensor):
            raise TypeError("data must be a numpy.ndarray or an OrtValue")
        if list(new.shape) != self.shape() and math.prod(new.shape) == math.prod(self.shape()):
            new = (new.read() if isinstance(new, DeviceTensor) else new).reshape(self.shape())
        is_kept = isinstance(new, np.ndarray) and not self._is_shared
        self._assign(np.array(new, order="C") if is_kept else new, "the data")

    def _check_fit(self, new: NDArray[Any] | DeviceTensor, what: str) -> None:
        own = self._contents()
        if (new.dtype, list(new.shape)) != (own.dtype, list(own.shape)):
            raise InvalidArgument(
                f"{what} is {new.dtype} of shape {list(new.shape)}, and does not fit {self!r}"
            )

    def _assign(self, new: NDArray[Any] | DeviceTensor, what: str) -> None:
        """Takes `new`, which nobody else will change, as its elements."""
        self._check_fit(new, what)
        own = self._contents()
        if self._is_shared and isinstance(own, np.ndarray):
            own[...] = new.read() if isinstance(new, DeviceTensor) else new
        else:
            self._replace(new)

    def _check(self) -> None:
        """Raises if its elements are gone, with their device or by a fork."""
        for tensor in self._tensors[:1]:
            tensor.check()

    def _input_for(self, session: Session) -> NDArray[Any] | DeviceTensor:
        """What to feed. Elements that nobody else can change move to the device when used again."""
        for tensor in self._tensors:
            if tensor.is_on(session):
                return tensor
        contents = self._contents()
        if isinstance(contents, DeviceTensor):
            moved = session.upload(contents.read())
            self._tensors = [contents, *self._tensors[1:][-1:], moved]
            return moved
        if self._is_shared or not self._sent or contents.nbytes < MIN_MOVED_BYTES:
            self._sent = True
            return contents
        self._replace(moved := session.upload(contents))
        return moved

    def data_ptr(self) -> int:
        """The address of its elements. For a value on a GPU only `IOBinding` can use it."""
        if self._device == "cpu":
            return self.numpy().ctypes.data
        if not self._handle:
            self._handle = next(_handles)
            _by_handle[self._handle] = self
        return self._handle

    def device_name(self) -> str:
        return self._device

    def shape(self) -> list[int]:
        return list(self._contents().shape)

    def data_type(self) -> str:
        """As ONNX writes it, such as `tensor(float)`."""
        return _arrays.describe("", self._contents().dtype, [], None).type

    def element_type(self) -> int:
        """As ONNX's `TensorProto` numbers it."""
        return _arrays.onnx_number(self._contents().dtype)

    def tensor_size_in_bytes(self) -> int:
        contents = self._contents()
        return math.prod(contents.shape) * contents.dtype.itemsize

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self._copy() if copy else self.numpy(), dtype)

    def __dlpack__(self, *, stream: object = None, **options: Any) -> Any:
        """A capsule of what `numpy` gives."""
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU, 0

    def __repr__(self) -> str:
        return f"OrtValue({self.data_type()}, {self.shape()}, {self._device})"


class MapsValue(OrtValue):
    """The output of a ZipMap, which is a list of dictionaries and no tensor."""

    __slots__ = ("_maps", "_type")

    def __init__(self, maps: list[dict[Any, float]], data_type: str) -> None:
        super().__init__(np.array(maps, object))
        self._maps, self._type = maps, data_type

    def _copy(self) -> Any:
        return [dict(each) for each in self._maps]

    def data_type(self) -> str:
        return self._type

    def is_tensor(self) -> bool:
        return False


def device_name(device_type: str) -> str:
    name = device_type.lower()
    if name not in ("cpu", "cuda"):
        raise Unsupported(f'a value lies on "cpu" or "cuda", not on {device_type!r}')
    return name


def _view(address: int, dtype: np.dtype[Any], shape: Sequence[int], owner: object = None) -> Any:
    """An array over memory that the caller, or else `owner`, keeps alive."""
    length = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or (length and not address):
        raise InvalidArgument(f"there is no tensor of shape {list(shape)} at address {address:#x}")
    if not length:
        return np.empty(shape, dtype)
    memory: Any = (ctypes.c_byte * length).from_address(address)
    memory.owner = owner
    return np.frombuffer(memory, dtype).reshape(shape)


class _Capsule:
    """Offers a bare DLPack capsule to NumPy, which takes only the objects that make them."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: object) -> Any:
        return self._capsule


def _from_capsule(capsule: object) -> NDArray[Any]:
    if type(capsule).__name__ != "PyCapsule":
        raise TypeError(f"a {type(capsule).__name__} is no DLPack tensor or capsule")
    array: NDArray[Any] = np.from_dlpack(_Capsule(capsule))
    if not array.flags.c_contiguous:
        return array
    # NumPy takes the first version of the protocol to be read-only, and its producers do not.
    writable: NDArray[Any] = _view(array.ctypes.data, array.dtype, array.shape, owner=array)
    return writable
