"""Plain data that the package takes and gives."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypedDict


class Placement(TypedDict, total=False):
    """Where models run. The default is the VF that `MICROTOME_VF` names, or else this CPU."""

    vf: int | str | os.PathLike[str] | None
    """A VF's number, the path of its socket or folder, or in a virtual machine its PCI address."""
    device: str | None
    """A device in this process: `cpu` or `cuda:N`."""
    precision: Literal["f32", "tf32", "f16", "bf16"] | None
    """How exactly a GPU in this process computes."""
    memory: int | None
    """The memory quota of a device in this process, in bytes."""
    inline: bool | None
    """Whether a device in this process works on the caller's thread, and not on its own."""
    cores: Iterable[int] | None
    """Gives a device in this process a pinned thread on each of these cores."""
    threads: int | None
    """How many threads of this process's CPU may compute one op. 0 is one for each core."""


@dataclass
class NodeArg:
    """An input or an output. An open axis is its name in the file, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(kw_only=True)
class ModelMetadata:
    """What a model's file says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class DeviceInfo(TypedDict):
    backend: str
    threads: int
    numa_node: int | None
    memory_bytes: int
    memory_used_bytes: int


class Stats(TypedDict):
    enqueued: int
    dequeued: int
    enqueue_errors: int
    dequeue_errors: int


class Tenant(TypedDict):
    pid: int | None
    user: int
    command: str


class VfInfo(TypedDict):
    """The fields of `microtome vf list --json`."""

    id: int
    name: str | None
    device: str
    elastic: bool
    priority: int
    address: str
    state: Literal["free", "assigned", "resetting", "failed"]
    cores: list[int]
    numa_node: int | None
    sms: int | None
    memory_bytes: int
    memory_used_bytes: int
    host_memory_used_bytes: int
    active_ns: int
    compute_ns: int
    copy_ns: int
    sampled_ns: int
    borrowed_ns: int
    worker_pid: int | None
    clients: int
    max_clients: int
    tenants: list[Tenant]
