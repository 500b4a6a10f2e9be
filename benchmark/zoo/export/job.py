"""What a recipe is given. It writes a model to `path`, and returns sets of inputs for it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from ..agreement import Agreement

T = TypeVar("T")


class Unavailable(Exception):
    """The model cannot be made on this machine."""


@dataclass
class Job:
    path: Path
    exporter: str
    full: bool
    offline: bool
    random: np.random.Generator
    # For the files that only lead to the model.
    scratch: Path
    # A recipe sets this where the usual one for the model's arithmetic does not fit.
    agreement: Agreement | None = None

    @property
    def pretrained(self) -> bool:
        return self.full and not self.offline

    def size(self, small: T, full: T) -> T:
        return full if self.full else small
