"""ONNX Runtime's option classes, so that code which sets them goes on working.

Nearly all of them tune a thread pool, an arena or an optimiser that Microtome does not have.
"""

import warnings
from dataclasses import dataclass, field
from enum import IntEnum


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class SessionOptions:
    """ONNX Runtime's settings. All are accepted, and only `intra_op_num_threads` has an effect."""

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """Has no effect, since every shape that is run gets a plan of its own."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        """Has no effect, since every shape that is run gets a plan of its own."""


@dataclass(slots=True)
class RunOptions:
    """Setting `terminate`, from any thread, ends the calls that were given these options."""

    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key!r}")
    return entries[key]


def warn_of_missing_files(options: object) -> None:
    """Two options make ONNX Runtime write a file, which its user would look for in vain."""
    remedies = {
        "enable_profiling": "use `microtome profile`",
        "optimized_model_filepath": "Microtome optimises a model as it loads",
    }
    for name, remedy in remedies.items():
        if getattr(options, name, None):
            warnings.warn(f"{name} writes no file: {remedy}", stacklevel=3)


def set_default_logger_severity(severity: int, /) -> None:
    """Has no effect, since the package logs nothing."""


def disable_telemetry_events() -> None:
    """Has no effect, since the package reports to nobody."""
