"""Strings and ZipMaps, which a device knows only as codes and as columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from . import _arrays
from ._native import Codebook, Session, Source
from ._records import NodeArg


class Labels:
    """Translates between a device's tensors and what ONNX Runtime takes and gives."""

    def __init__(self, source: Source, inputs: list[NodeArg], outputs: list[NodeArg]) -> None:
        self._vocabulary = source.vocabulary()
        self._covered = set(filter(self._vocabulary.covers, (it.name for it in inputs + outputs)))
        self._string_inputs = [port.name for port in inputs if port.name in self._covered]
        self._output_names = [port.name for port in outputs]
        self._map_keys = source.map_keys()

    def are_needed(self) -> bool:
        return bool(self._covered or self._map_keys)

    def describe(self, port: NodeArg) -> NodeArg:
        if keys := self._map_keys.get(port.name):
            key = "string" if isinstance(keys[0], str) else "int64"
            return NodeArg(port.name, f"seq(map({key},tensor(float)))", [])
        return replace(port, type="tensor(string)") if port.name in self._covered else port

    def run(
        self,
        session: Session,
        output_names: Sequence[str] | None,
        feed: Mapping[str, Any],
        run_options: object,
    ) -> list[Any]:
        codebook = self._vocabulary.codebook()
        if self._string_inputs and isinstance(feed, Mapping):
            feed = self._encode(feed, codebook)

        outputs: list[Any] = session.run(output_names, feed, run_options)

        names = (
            self._output_names if output_names is None or not len(output_names) else output_names
        )
        for index, name in enumerate(names):
            array = outputs[index]
            if keys := self._map_keys.get(name):
                rows = array.reshape(-1, len(keys)).tolist()
                outputs[index] = [dict(zip(keys, row, strict=True)) for row in rows]
            elif name in self._covered:
                texts = codebook.decode(array.ravel().tolist())
                outputs[index] = np.array(texts, object).reshape(array.shape)
        return outputs

    def _encode(self, feed: Mapping[str, Any], codebook: Codebook) -> dict[str, Any]:
        """The feed with codes for strings."""
        encoded = dict(feed)
        for name in encoded.keys() & self._string_inputs:
            shape, texts = _arrays.strings(f'input "{name}"', encoded[name])
            encoded[name] = np.array(codebook.encode(texts), np.int64).reshape(shape)
        return encoded
