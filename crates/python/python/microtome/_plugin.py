"""Microtome as an execution provider of ONNX Runtime, which this package does not depend on."""

import functools
import importlib
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from . import _native, _nvidia, _providers
from ._errors import InvalidArgument, Unsupported
from ._providers import CPU, Providers, Settings


def get_library_path() -> str:
    """The plugin, for ONNX Runtime's `register_execution_provider_library`."""
    return _native.__file__


def get_ep_name() -> str:
    """The name under which ONNX Runtime lists the provider."""
    return _native.PROVIDER_NAME


@functools.cache
def patch_onnxruntime() -> None:
    """Makes Microtome the first provider of every ONNX Runtime session that is created from now on.

    It changes the class itself, so it also reaches libraries that are imported already.
    """
    ort = importlib.import_module("onnxruntime")
    _register(ort)
    session = ort.InferenceSession
    create: Callable[..., None] = session.__init__
    replace: Callable[..., None] = session.set_providers

    @functools.wraps(create)
    def __init__(
        self: Any,
        path_or_bytes: object,
        sess_options: Any = None,
        providers: Providers | None = None,
        provider_options: Sequence[Settings] | None = None,
        **keywords: object,
    ) -> None:
        chosen = _put_first(ort, sess_options, providers, provider_options)
        create(self, path_or_bytes, sess_options, *chosen, **keywords)

    @functools.wraps(replace)
    def set_providers(
        self: Any,
        providers: Providers | None = None,
        provider_options: Sequence[Settings] | None = None,
    ) -> None:
        replace(self, *_put_first(ort, self.get_session_options(), providers, provider_options))

    session.__init__, session.set_providers = __init__, set_providers


def _register(ort: Any) -> None:
    if tuple(map(int, ort.__version__.split(".")[:2])) < (1, 26):
        # An older one cannot list a plugin among a session's providers.
        raise Unsupported(f"Microtome patches ONNX Runtime 1.26 or newer, not {ort.__version__}")
    if get_ep_name() not in ort.get_available_providers():
        ort.register_execution_provider_library(get_ep_name(), get_library_path())


def _put_first(
    ort: Any, options: Any, providers: Providers | None, settings: Sequence[Settings] | None
) -> tuple[Providers | None, Sequence[Settings] | None]:
    """The two arguments that name a session's providers, with Microtome ahead of the others."""
    if not isinstance(options, ort.SessionOptions):
        options = ort.SessionOptions()
    if obstacle := _obstacle(options, providers):
        warnings.warn(f"Microtome stays out of this session: {obstacle}", stacklevel=3)
        return providers, settings

    try:
        theirs = _providers.pair(providers, settings)
    except InvalidArgument:
        # ONNX Runtime reports the mistake in its own words.
        return providers, settings

    if not theirs and not _is_set(options, "session.disable_cpu_ep_fallback"):
        # It warns of each session that uses the CPU without having named it.
        theirs = {CPU: {}}
    ours = {"threads": max(options.intra_op_num_threads, 0), **theirs.pop(get_ep_name(), {})}
    if not (ours.keys() & {"vf", "device"} or os.environ.get("MICROTOME_VF")):
        ours = _gpu(ort, theirs) | ours
    return [(get_ep_name(), ours), *((name, dict(each)) for name, each in theirs.items())], None


def _obstacle(options: Any, providers: Providers | None) -> str | None:
    if options.optimized_model_filepath:
        return "ONNX Runtime cannot save an optimized model that a provider has compiled"
    if options.has_providers() and not providers:
        return "its options have chosen providers, and nothing can be put before those"
    return None


def _is_set(options: Any, key: str) -> bool:
    with suppress(RuntimeError):
        return bool(options.get_session_config_entry(key) == "1")
    return False


def _gpu(ort: Any, providers: dict[str, Settings]) -> dict[str, Any]:
    """The options for the GPU on which ONNX Runtime would have run the session, if there is one."""
    usable = {CPU, _providers.CUDA, _providers.TENSORRT}.intersection(ort.get_available_providers())
    gpu = _providers.preferred_gpu({name: providers[name] for name in providers if name in usable})
    if gpu:
        _nvidia.preload()
    return dict(gpu or {})
