"""ZipMaps, which a device knows only as columns."""

from collections.abc import Mapping, Sequence
from typing import Any

from ._native import Session, Source
from ._records import NodeArg


class ZipMaps:
    """Turns a device's tensors into the lists of dictionaries that ONNX Runtime gives."""

    def __init__(self, source: Source, outputs: list[NodeArg]) -> None:
        self._output_names = [port.name for port in outputs]
        self._keys = source.map_keys()

    def are_needed(self) -> bool:
        return bool(self._keys)

    def describe(self, port: NodeArg) -> NodeArg:
        if keys := self._keys.get(port.name):
            key = "string" if isinstance(keys[0], str) else "int64"
            return NodeArg(port.name, f"seq(map({key},tensor(float)))", [])
        return port

    def run(
        self,
        session: Session,
        output_names: Sequence[str] | None,
        feed: Mapping[str, Any],
        run_options: object,
    ) -> list[Any]:
        outputs: list[Any] = session.run(output_names, feed, run_options)

        names = (
            self._output_names if output_names is None or not len(output_names) else output_names
        )
        for index, name in enumerate(names):
            if keys := self._keys.get(name):
                rows = outputs[index].reshape(-1, len(keys)).tolist()
                outputs[index] = [dict(zip(keys, row, strict=True)) for row in rows]
        return outputs
