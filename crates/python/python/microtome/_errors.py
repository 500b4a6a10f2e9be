"""What Microtome raises."""


class Error(Exception):
    """The base of Microtome's exceptions. Its message gives the cause, and usually what to do."""


class InvalidArgument(Error, ValueError):
    """A value has the wrong name, type or shape, or is out of range."""


class OverCapacity(InvalidArgument):
    """Data made an output larger than the capacity that its plan has for it."""


class InvalidModel(Error, ValueError):
    """The bytes are not a sound ONNX model."""


class Unsupported(Error, NotImplementedError):
    """The model or the request is sound, but this device does not implement it."""


class OutOfMemory(Error, MemoryError):
    """The device's memory quota is used up."""


class NotFound(Error):
    """There is no such VF, daemon or GPU library."""


class PermissionDenied(Error):
    """This user may not use the VF."""


class Busy(Error):
    """Another tenant has the VF, or it has all the clients that it admits."""


class DeviceLost(Error):
    """The device has been closed or reset, or has died."""


class Forked(DeviceLost):
    """The object was made before a fork, and is the parent's."""
