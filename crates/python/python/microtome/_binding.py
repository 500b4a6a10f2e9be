"""The class that stands in for ONNX Runtime's `IOBinding`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from ._errors import InvalidArgument
from ._values import OrtValue, device_name

if TYPE_CHECKING:
    from ._session import InferenceSession, Terminable


class IOBinding:
    """The inputs and outputs of a session's next calls of `run_with_iobinding`."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        # The value that each output is written to, or the device of a new value for each run.
        self._targets: dict[str, OrtValue | str] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Each run reads the array as it is then."""
        self._session._check_input_name(name)
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Binds the memory at an address, which the caller keeps alive."""
        self.bind_cpu_input(name, OrtValue._at(device_type, element_type, shape, buffer_ptr))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without a buffer, each run makes a new value, which stays on the device until read."""
        if buffer_ptr is None:
            self._targets[name] = device_name(device_type)
            self._results.pop(name, None)
        elif element_type is None or shape is None:
            raise InvalidArgument("an output with a buffer_ptr needs its element_type and shape")
        else:
            value = OrtValue._at(device_type, element_type, shape, buffer_ptr)
            self.bind_ortvalue_output(name, value)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Each run writes to the value, which must have the output's type and shape."""
        if not isinstance(ortvalue, OrtValue):
            ortvalue = OrtValue.from_dlpack(ortvalue)
        self._targets[name] = self._results[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """The outputs of the last run, in the order in which they were first bound."""
        try:
            return [self._results[name] for name in self._targets]
        except KeyError as error:
            message = f"output {error} has no value yet: call run_with_iobinding first"
            raise InvalidArgument(message) from None

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value._copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for: a run reads its inputs itself."""

    def synchronize_outputs(self) -> None:
        """There is nothing to wait for: a run returns with its outputs written."""

    def _run(self, session: "InferenceSession", run_options: "Terminable | None") -> None:
        if session is not self._session:
            raise InvalidArgument("an IOBinding serves only the session that made it")
        targets = self._targets
        if not targets:
            raise InvalidArgument("no output is bound: call bind_output first")

        stay = [isinstance(target, str) or not target._is_shared for target in targets.values()]
        values = session._run_values(list(targets), stay, self._inputs, run_options)

        # Nothing is written unless all of it fits.
        for (name, target), value in zip(targets.items(), values, strict=True):
            if not isinstance(target, str):
                target._check_fit(value._contents(), f'output "{name}"')
        for (name, target), value in zip(targets.items(), values, strict=True):
            if isinstance(target, str):
                value._device = target
                self._results[name] = value
            else:
                target._assign(value._contents(), f'output "{name}"')
