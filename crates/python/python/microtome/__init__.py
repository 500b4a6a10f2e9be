"""Runs ONNX models on CPU cores or a GPU, in this process or on an isolated virtual function.

`InferenceSession` stands in for ONNX Runtime's. `Device` offers queue pairs and graphs.
`patch_onnxruntime` makes Microtome a provider of the real ONNX Runtime.
"""

from ._binding import IOBinding
from ._errors import (
    Busy,
    DeviceLost,
    Error,
    Forked,
    InvalidArgument,
    InvalidModel,
    NotFound,
    OutOfMemory,
    OverCapacity,
    PermissionDenied,
    Unsupported,
)
from ._native import (
    CommandList,
    Completion,
    Device,
    Event,
    Executable,
    Graph,
    Memory,
    MetricStream,
    Model,
    Plan,
    QueuePair,
    __version__,
    list_vfs,
)
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    set_default_logger_severity,
)
from ._plugin import get_ep_name, get_library_path, patch_onnxruntime
from ._providers import get_available_providers, get_device
from ._records import DeviceInfo, ModelMetadata, NodeArg, Placement, Stats, Tenant, VfInfo
from ._session import InferenceSession
from ._values import OrtValue

__all__ = [
    "Busy",
    "CommandList",
    "Completion",
    "Device",
    "DeviceInfo",
    "DeviceLost",
    "Error",
    "Event",
    "Executable",
    "ExecutionMode",
    "ExecutionOrder",
    "Forked",
    "Graph",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidModel",
    "Memory",
    "MetricStream",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "NotFound",
    "OrtValue",
    "OutOfMemory",
    "OverCapacity",
    "PermissionDenied",
    "Placement",
    "Plan",
    "QueuePair",
    "RunOptions",
    "SessionOptions",
    "Stats",
    "Tenant",
    "Unsupported",
    "VfInfo",
    "__version__",
    "disable_telemetry_events",
    "get_available_providers",
    "get_device",
    "get_ep_name",
    "get_library_path",
    "list_vfs",
    "patch_onnxruntime",
    "set_default_logger_severity",
]
