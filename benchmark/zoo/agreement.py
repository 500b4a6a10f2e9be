"""What it means for an answer to agree with ONNX Runtime's."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]

# A near tie at a threshold, or at the end of the list, adds or drops a detection.
MIN_SHARED_DETECTIONS = 0.95

# Noise is spread evenly. A block of elements with several times the allowed error is a fault.
BLOCK_LENGTH = 64
MAX_BLOCK_EXCESS = 4


class Disagreement(AssertionError):
    pass


@dataclass(frozen=True)
class Agreement:
    """A rule of the README's table, and the error that it allows."""

    rule: Literal["elements", "noise", "detections"] = "elements"
    tolerance: float = 1e-4

    def check(self, actual: Tensors, expected: Tensors) -> None:
        """Raises a `Disagreement` that says where the two differ."""
        if list(actual) != list(expected):
            raise Disagreement(f"the outputs are {list(actual)}, not {list(expected)}")

        first_fixed_axis = 1 if self.rule == "detections" else 0
        for name, wanted in expected.items():
            found = actual[name]
            if found.dtype != wanted.dtype and not found.dtype.kind == wanted.dtype.kind == "U":
                raise Disagreement(f'"{name}" has type {found.dtype}, not {wanted.dtype}')
            if found.shape[first_fixed_axis:] != wanted.shape[first_fixed_axis:]:
                raise Disagreement(f'"{name}" has shape {found.shape}, not {wanted.shape}')

        if self.rule == "detections":
            self.check_detections(actual, expected)
        else:
            for name, wanted in expected.items():
                self.check_tensor(name, actual[name], wanted)

    def check_tensor(self, name: str, found: Array, wanted: Array) -> None:
        is_float = wanted.dtype.kind == "f"
        inexact = np.isfinite(wanted) if is_float else np.zeros(wanted.shape, bool)
        if not np.array_equal(found[~inexact], wanted[~inexact], equal_nan=is_float):
            count = np.count_nonzero(found[~inexact] != wanted[~inexact])
            raise Disagreement(f'"{name}" differs in {count} of {wanted.size} elements')
        if not inexact.any():
            return

        measure = noise if self.rule == "noise" else largest_error
        error = measure(found[inexact].astype(np.float64), wanted[inexact].astype(np.float64))
        if not error <= self.tolerance:
            raise Disagreement(f'"{name}" is off by {error:.2g}, more than {self.tolerance:.2g}')

    def check_detections(self, actual: Tensors, expected: Tensors) -> None:
        """Pairs each detection with an equal one. Only those with equal scores may swap places."""
        scores = expected["scores"]
        count = len(actual["scores"])
        if any(len(found) != count for found in actual.values()):
            raise Disagreement("the outputs hold different numbers of detections")

        equal = np.ones((count, len(scores)), bool)
        for name, wanted in expected.items():
            slack = self.tolerance * np.abs(wanted).max(initial=0) * (wanted.dtype.kind == "f")
            near = np.abs(actual[name][:, None] - wanted[None]) <= slack
            equal &= near.all(axis=tuple(range(2, near.ndim)))

        partners = []
        for candidates in equal:
            if candidates.any():
                partners.append(int(candidates.argmax()))
                equal[:, partners[-1]] = False

        if len(partners) < MIN_SHARED_DETECTIONS * max(count, len(scores)):
            raise Disagreement(f"{len(partners)} of {count} detections are among the {len(scores)}")
        if (np.diff(scores[partners]) > 2 * self.tolerance).any():
            raise Disagreement("the detections are not in the order of their scores")


def largest_error(found: Array, wanted: Array) -> float:
    """Terms that cancel leave an error that follows the tensor's scale, not the element's."""
    return float(np.abs(found - wanted).max() / (np.abs(wanted).max() or 1))


def noise(found: Array, wanted: Array) -> float:
    """The root mean square error, as a share of the standard deviation of the right answer."""
    squares = np.square(found - wanted).ravel()
    blocks = np.array_split(squares, max(1, len(squares) // BLOCK_LENGTH))
    worst_block = max(block.mean() for block in blocks)
    error = np.sqrt(np.maximum(squares.mean(), worst_block / MAX_BLOCK_EXCESS**2))
    return float(error / (wanted.std() or np.abs(wanted).max() or 1))
