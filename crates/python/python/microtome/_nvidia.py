"""Finds NVIDIA's wheels on this interpreter's own path, which the library cannot know."""

import ctypes
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

# Each library with what must be loaded for it, in order. Once loaded, one is found by its name.
LIBRARIES = {
    "libnvrtc.so.13": ["cu13/lib/libnvrtc-builtins.so.13*", "cu13/lib/libnvrtc.so.13"],
    "libcublasLt.so.13": ["cu13/lib/libcublasLt.so.13"],
    "libnvrtc.so.12": ["cuda_nvrtc/lib/libnvrtc-builtins.so.12*", "cuda_nvrtc/lib/libnvrtc.so.12"],
    "libcublasLt.so.12": ["cublas/lib/libcublasLt.so.12"],
    "libcudnn.so.9": ["cudnn/lib/libcudnn.so.9"],
}


@cache
def preload() -> None:
    """The system's libraries come first. What cannot be loaded is reported by the device."""
    sites = [site for site in map(Path, sys.path) if site.is_absolute()]

    for name, patterns in LIBRARIES.items():
        with suppress(OSError):
            ctypes.CDLL(name)
            continue

        for pattern in patterns:
            files = (file for site in sites for file in site.glob(f"nvidia/{pattern}"))
            with suppress(OSError, StopIteration):
                ctypes.CDLL(str(next(files)))
