"""The printed results, as a Markdown table whose rows appear as they are measured."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean

from .models import Model
from .race import Figures

RATIOS = ["ratio", "OpenVINO's", "first answer", "peak memory", "plugin"]
COLUMNS = ["threads", "Microtome, ms", "ORT, ms", *RATIOS, "evaluator"]
NAME_WIDTH = 42

# Less than this is lost in the allocator's own steps.
MIN_MEMORY = 1 << 20


@dataclass(frozen=True)
class Row:
    model: Model
    threads: int
    figures: dict[str, Figures]
    on_vf: bool
    evaluator_share: float | None

    def ratios(self) -> dict[str, float]:
        """Each is to ONNX Runtime's figure, but the plugin's is to the Python package's."""
        ours, theirs = self.figures["microtome"], self.figures["onnxruntime"]
        ratios = {
            "ratio": ours.seconds / theirs.seconds,
            "first answer": ours.first_answer_seconds / theirs.first_answer_seconds,
        }
        if openvino := self.figures.get("openvino"):
            ratios["OpenVINO's"] = openvino.seconds / theirs.seconds
        if plugin := self.figures.get("plugin"):
            ratios["plugin"] = plugin.seconds / ours.seconds

        # On a VF most of the memory is in the worker, which is not our process.
        if not self.on_vf:
            used, allowed = (max(side.first_answer_bytes, MIN_MEMORY) for side in (ours, theirs))
            ratios["peak memory"] = used / allowed
        return ratios

    def __str__(self) -> str:
        times = [f"{1e3 * self.figures[side].seconds:.3f}" for side in ("microtome", "onnxruntime")]
        name = self.model.name + (" (aside)" if self.model.kept_aside else "")
        return line(name, [str(self.threads), *times, *cells(self.ratios(), self.evaluator_share)])


def cells(ratios: dict[str, float], share: float | None = None) -> list[str]:
    values = [f"{ratios[name]:.2f}" if name in ratios else "" for name in RATIOS]
    return [*values, "" if share is None else f"{share:.1%}"]


def line(name: str, values: list[str]) -> str:
    padded = [value.rjust(len(title)) for value, title in zip(values, COLUMNS, strict=True)]
    return f"| {' | '.join([name.ljust(NAME_WIDTH), *padded])} |"


def header() -> str:
    rule = line("-" * NAME_WIDTH, [":".rjust(len(title), "-") for title in COLUMNS])
    return f"{line('model', COLUMNS)}\n{rule}"


def summary(rows: list[Row]) -> Iterator[str]:
    """For each number of threads, the geometric means and the slowest model of each part."""
    for threads in sorted({row.threads for row in rows}):
        measured = [row for row in rows if row.threads == threads]
        aside = [row for row in measured if row.model.kept_aside]
        others = [row for row in measured if not row.model.kept_aside]
        parts = {"not kept aside": others, "kept aside": aside} if aside and others else {}

        for title, part in (parts | {"in all": measured}).items():
            ratios = [row.ratios() for row in part]
            columns = {name: [each[name] for each in ratios if name in each] for name in RATIOS}
            means = {name: geometric_mean(values) for name, values in columns.items() if values}
            yield line(f"mean of {len(part)} {title}", [str(threads), "", "", *cells(means)])

            worst = max(part, key=lambda row: row.ratios()["ratio"])
            ratio = cells({"ratio": worst.ratios()["ratio"]}, worst.evaluator_share)
            yield line(f"worst: {worst.model.name}", [str(threads), "", "", *ratio])
