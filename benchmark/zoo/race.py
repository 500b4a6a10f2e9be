"""Checks one model's answers, and times it in turns with the peers."""

import statistics
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib.util import find_spec

from .agreement import Agreement, Disagreement, Tensors
from .models import Model
from .runtimes import Placement
from .side import Failure, Side

MIN_ROUNDS, MAX_ROUNDS = 3, 10

# A VF's worker is not ours to stop. It goes to sleep by itself within this time.
VF_PAUSE_SECONDS = 0.02

# What is allowed at least, where the user has chosen products of fewer bits.
REDUCED_PRECISION_TOLERANCE = 0.03


@dataclass(frozen=True)
class Figures:
    seconds: float
    first_answer_seconds: float
    first_answer_bytes: int


@dataclass
class Race:
    model: Model
    timeout: float
    with_plugin: bool = False

    def __post_init__(self) -> None:
        if not self.model.input_files:
            raise Failure(f"no .npz file of inputs lies beside {self.model.path}")
        self.expected = self.model.stored_answers() or self.ask_oracle()

    def ask_oracle(self) -> list[Tensors]:
        with Side("oracle", self.model, Placement(), self.timeout) as oracle:
            oracle.first_answer()
            return oracle.answers()

    def check(self, placement: Placement) -> None:
        for runtime in self.ours():
            with Side(runtime, self.model, placement, self.timeout) as side:
                side.first_answer()
                self.verify(side, placement)

    def ours(self) -> list[str]:
        return ["microtome", "plugin"] if self.with_plugin else ["microtome"]

    def verify(self, side: Side, placement: Placement) -> None:
        agreement = self.model.agreement
        if placement.precision not in (None, "f32"):
            rule = "noise" if agreement.rule == "elements" else agreement.rule
            agreement = Agreement(rule, max(agreement.tolerance, REDUCED_PRECISION_TOLERANCE))

        for file, *pair in zip(self.model.input_files, side.answers(), self.expected, strict=True):
            try:
                agreement.check(*pair)
            except Disagreement as difference:
                raise Failure(f"WRONG on {file.name}: {difference}") from None

    def run(self, placement: Placement, seconds: float) -> dict[str, Figures]:
        """Each runtime's figures. OpenVINO has none for a model that it refuses or gets wrong."""
        sides, starts = {}, {}
        with ExitStack() as stack:

            def enter(runtime: str) -> None:
                side = stack.enter_context(Side(runtime, self.model, placement, self.timeout))
                starts[runtime] = side.first_answer()
                if runtime != "onnxruntime":
                    self.verify(side, placement)
                sides[runtime] = side

            for runtime in [*self.ours(), "onnxruntime"]:
                enter(runtime)
            if placement.device == "cpu" and find_spec("openvino"):
                with suppress(Failure):
                    enter("openvino")

            times = take_turns(sides, seconds, VF_PAUSE_SECONDS if placement.vf else 0)
        return {runtime: Figures(times[runtime], *starts[runtime]) for runtime in sides}


def take_turns(sides: dict[str, Side], seconds: float, pause: float) -> dict[str, float]:
    """Short turns expose every side to the same changes in the machine's speed."""
    times: dict[str, list[float]] = {runtime: [] for runtime in sides}
    end = time.monotonic() + seconds
    for finished in range(MAX_ROUNDS):
        if finished >= MIN_ROUNDS and time.monotonic() > end:
            break
        for runtime, side in sides.items():
            time.sleep(pause)
            times[runtime].append(side.turn(seconds / MAX_ROUNDS / len(sides)))
    return {runtime: statistics.median(each) for runtime, each in times.items()}
