"""The class that stands in for ONNX Runtime's."""

import copy
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Unpack, cast

from . import _providers
from ._attachment import Attachment
from ._binding import IOBinding
from ._errors import DeviceLost, Error, InvalidArgument
from ._native import Session, Source, locate
from ._options import SessionOptions, warn_of_missing_files
from ._providers import CPU, CUDA, Providers, Settings
from ._records import DeviceInfo, ModelMetadata, NodeArg, Placement
from ._values import MapsValue, OrtValue
from ._zip_maps import ZipMaps


class Terminable(Protocol):
    """Microtome's `RunOptions`, or ONNX Runtime's."""

    terminate: bool


class InferenceSession:
    """One model, run as ONNX Runtime's class of this name runs it.

    Any number of threads may call it at once. It loads its model again by itself after a fork, and
    after its VF has been reset or restarted.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview,
        sess_options: object = None,
        providers: Providers | None = None,
        provider_options: Sequence[Settings] | None = None,
        *,
        enable_fallback: bool | int = True,
        disabled_optimizers: object = None,
        read_config_from_model: object = None,
        **placement: Unpack[Placement],
    ) -> None:
        """Loads a model. `placement` decides where, or else `MICROTOME_VF`, or else `providers`."""
        warn_of_missing_files(sess_options)
        if sess_options and isinstance(sess_options, list | tuple):
            message = f"sess_options is a list, and is ignored: write providers={sess_options!r}"
            warnings.warn(message, stacklevel=2)

        self._options = SessionOptions() if sess_options is None else sess_options
        self._may_fall_back = bool(int(enable_fallback))
        self._placement = _settle(placement)
        self._source = Source(path_or_bytes)
        self._attach(_providers.pair(providers, provider_options))

    def _attach(self, providers: dict[str, Settings]) -> None:
        on_gpu = self._attach_to_gpu(providers)
        attachment = on_gpu or self._attach_to(Placement(device="cpu"))
        inputs, outputs, device = attachment.use(
            lambda session: (session.inputs(), session.outputs(), session.device_info())
        )
        maps = ZipMaps(self._source, outputs)
        self._inputs = inputs
        self._outputs = [maps.describe(port) for port in outputs]
        self._run: Callable[..., list[Any]] = maps.run if maps.are_needed() else Session.run

        self._input_names = {port.name for port in inputs}
        self._has_only_numbers = all(
            port.type.startswith("tensor(") and port.type != "tensor(string)"
            for port in (*inputs, *self._outputs)
        )

        used = [CPU] if device["backend"].startswith("cpu") else [CUDA, CPU]
        self._providers = {name: dict(providers.get(name, {})) for name in used}
        self._attachment = attachment
        self._defaults = frozenset(self._source.names_with_defaults())
        self._variants: dict[frozenset[str], InferenceSession] = {}
        # Only a GPU that the providers chose may be left for the CPU.
        self._preferred_gpu = on_gpu

    def _attach_to_gpu(self, providers: dict[str, Settings]) -> Attachment | None:
        if _names_a_device(self._placement) or not (gpu := _providers.preferred_gpu(providers)):
            return None
        try:
            return self._attach_to(gpu)
        except Error as error:
            if not self._may_fall_back:
                raise
            warnings.warn(f"falling back to the CPU: {error}", stacklevel=4)
            return None

    def _attach_to(self, default: Placement) -> Attachment:
        placement = Placement() if _names_a_device(self._placement) else default
        placement.update(self._placement)
        if "vf" not in placement:
            placement.setdefault("inline", "cores" not in placement)
            threads = max(getattr(self._options, "intra_op_num_threads", 0), 0)
            if placement.get("device") == "cpu" and (threads or placement["inline"]):
                placement.setdefault("threads", threads)
        return Attachment(self._source, placement)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Terminable | None = None,
    ) -> list[Any]:
        """The named outputs, or all. Each is an array, or for a ZipMap a list of dictionaries."""
        if self._defaults and (variant := self._variant_for(input_feed)):
            return variant.run(output_names, input_feed, run_options)

        attachment = self._attachment
        try:
            # The usual case of `Attachment.use`, without the cost of its closure.
            if (session := attachment.session) is not None:
                try:
                    return self._run(session, output_names, input_feed, run_options)
                except DeviceLost:
                    pass
            return self._run_patiently(output_names, input_feed, run_options)
        except InvalidArgument:
            raise
        except Error as error:
            if (run_options and run_options.terminate) or not self._fall_back(attachment, error):
                raise
        return self._run_patiently(output_names, input_feed, run_options)

    def _variant_for(self, feed: object) -> "InferenceSession | None":
        """The session for a feed that replaces initializers, in whose model those are inputs."""
        fed = self._defaults.intersection(feed if isinstance(feed, Mapping) else ())
        if fed and fed not in self._variants:
            variant = copy.copy(self)
            variant._source = self._source.feeding(sorted(fed))
            # The others load again when next run, so weights are held twice only if need be.
            for other in self, *self._variants.values():
                other._attachment.session = None
            variant._attach(dict(self._providers))
            variant._defaults = frozenset()
            self._variants[fed] = variant
        return self._variants.get(fed)

    def _run_patiently(self, *arguments: Any) -> list[Any]:
        return self._attachment.use(lambda session: self._run(session, *arguments))

    def _fall_back(self, failed: Attachment, error: Error) -> bool:
        """Moves to the CPU after a run has failed on a GPU. Returns whether to run again."""
        if self._may_fall_back and failed is self._preferred_gpu:
            warnings.warn(f"falling back to the CPU: {error}", stacklevel=3)
            self._attach({CPU: self._providers[CPU]})
        # Another thread may have moved it.
        return self._attachment is not failed

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: Terminable | None = None
    ) -> None:
        """Runs on the inputs that are bound, and gives the binding its outputs."""
        iobinding._run(self, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Terminable | None = None,
    ) -> list[OrtValue]:
        """The named outputs, or all, which stay on the device until they are read."""
        names = output_names or [port.name for port in self._outputs]
        return self._run_values(names, [True] * len(names), input_dict_ort_values, run_options)

    def _run_values(
        self,
        names: Sequence[str],
        stay: Sequence[bool],
        feed: Mapping[str, Any],
        run_options: Terminable | None,
    ) -> list[OrtValue]:
        """The named outputs, of which those that `stay` are left on the device."""
        if self._defaults and (variant := self._variant_for(feed)):
            return variant._run_values(names, stay, feed, run_options)
        if not self._has_only_numbers:
            types = {port.name: port.type for port in self._outputs}
            return [
                MapsValue(output, types[name]) if isinstance(output, list) else OrtValue(output)
                for name, output in zip(names, self.run(names, feed, run_options), strict=True)
            ]

        # First, so that a value which is gone is not taken for the loss of this session's device.
        values = {name: value for name, value in feed.items() if isinstance(value, OrtValue)}
        for value in values.values():
            value._check()

        def call(session: Session) -> list[Any]:
            inputs = {name: value._input_for(session) for name, value in values.items()}
            return session.run_values(names, stay, {**feed, **inputs}, run_options)

        attachment = self._attachment
        try:
            outputs = attachment.use(call)
        except InvalidArgument:
            raise
        except Error as error:
            if (run_options and run_options.terminate) or not self._fall_back(attachment, error):
                raise
            outputs = self._attachment.use(call)
        return [OrtValue(output) for output in outputs]

    def _check_input_name(self, name: str) -> None:
        if name not in self._input_names and name not in self._defaults:
            names = [port.name for port in self._inputs]
            raise InvalidArgument(f"there is no input {name!r}: the model takes {names}")

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: Terminable | None = None,
    ) -> None:
        """Runs on a new thread, which calls `callback(outputs, user_data, error_message)`."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work, name="microtome-run").start()

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._source.inputs_with_defaults()

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._source.metadata())

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        """The providers for which ONNX Runtime would use the same kind of processor."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {
            name: {str(key): str(value) for key, value in settings.items()}
            for name, settings in self._providers.items()
        }

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Settings] | None = None,
    ) -> None:
        """Loads the model again, as if these had been given at first."""
        self._attach(_providers.pair(providers, provider_options))

    def disable_fallback(self) -> None:
        """Makes `set_providers` and `run` fail where the GPU does."""
        self._may_fall_back = False

    def enable_fallback(self) -> None:
        """Makes `set_providers` and `run` warn, and move to the CPU, where the GPU fails."""
        self._may_fall_back = True

    def device_info(self) -> DeviceInfo:
        """What the session runs on, and how much of its memory is in use."""
        return self._attachment.use(lambda session: session.device_info())

    def xstats(self) -> dict[str, int]:
        """The model's counts and latencies, since this process last loaded it."""
        return self._attachment.use(lambda session: session.xstats())


def _names_a_device(placement: Placement) -> bool:
    return "vf" in placement or "device" in placement


def _settle(placement: Placement) -> Placement:
    """A placement that means the same later, whatever the environment and the working folder."""
    settled: Any = {name: value for name, value in placement.items() if value is not None}
    cores = settled.get("cores")
    if isinstance(cores, Iterable) and not isinstance(cores, str):
        settled["cores"] = list(cores)

    is_embedded = "device" in settled or settled.get("inline")
    vf = settled.get("vf", None if is_embedded else os.environ.get("MICROTOME_VF") or None)
    if vf is not None:
        path = str(Path(str(vf)).absolute()) if Path(str(vf)).exists() else None
        settled["vf"] = path if path and locate(path) == locate(str(vf)) else str(vf)
    return cast(Placement, settled)
