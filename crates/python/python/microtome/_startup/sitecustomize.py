"""Patches ONNX Runtime as soon as it has been imported.

`python -m microtome` puts this folder on PYTHONPATH, so every interpreter below it runs this file.
Some of those are of another version and never use ONNX Runtime, so it imports nothing of ours yet.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import sys
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any


class Finder:
    """Lets the other finders find ONNX Runtime, and adds a step to its loading."""

    is_searching = False

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name != "onnxruntime" or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec and spec.origin:
            spec.loader = Loader(name, spec.origin)
        return spec


class Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        try:
            importlib.import_module("microtome").patch_onnxruntime()
        except Exception as error:
            warnings.warn(f"ONNX Runtime runs without Microtome: {error}", stacklevel=2)


def run_hidden_sitecustomize() -> None:
    """Runs the file of this name that Python would have found, were this one not before it."""
    others = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    spec: Any = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


sys.meta_path.insert(0, Finder())
run_hidden_sitecustomize()
