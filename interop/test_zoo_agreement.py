"""The zoo's rules accept what rounding does to an answer, and reject what a fault does."""

import numpy as np
import pytest
from zoo import models
from zoo.agreement import Agreement, Disagreement
from zoo.export.catalog import CATALOG


def test_the_committed_models_are_those_of_the_catalog():
    exported = (entries for module, entries in CATALOG.items() if module != "published")
    listed = {entry.name: entry.kept_aside for each in exported for entry in each}
    found = models.find(models.SMALL)

    assert {model.name: model.kept_aside for model in found} == listed
    assert all(len(model.input_files) >= 2 for model in found)


@pytest.mark.parametrize("agreement", [Agreement(), Agreement("noise", 0.05)], ids=str)
@pytest.mark.parametrize(
    "fault",
    [
        lambda y: y.astype(np.float64),
        lambda y: y[:-1],
        lambda y: 1.1 * y,
        lambda y: np.where(y == y.max(), np.nan, y),
        lambda y: np.concatenate([y[:-1], y[:1]]),
    ],
    ids=["type", "shape", "scale", "one NaN", "one row"],
)
def test_a_fault_is_told_from_rounding(random, agreement, fault):
    right = random.standard_normal((2000, 64), np.float32)
    rounding = agreement.tolerance / 4 * random.standard_normal(right.shape, np.float32)

    agreement.check({"y": right + rounding}, {"y": right})
    with pytest.raises(Disagreement, match='"y"'):
        agreement.check({"y": fault(right)}, {"y": right})


def test_only_detections_with_equal_scores_may_swap_places(random):
    right = {
        "boxes": random.uniform(0, 300, (40, 4)),
        "scores": np.linspace(0.9, 0.1, 20).repeat(2),
        "labels": random.integers(5, size=40),
    }

    def check(order, **changed):
        found = {name: values[order] for name, values in right.items()}
        Agreement("detections", 1e-3).check(found | changed, right)

    order = np.arange(40)
    check(order ^ 1)
    check(order[:-1])
    for wrong in (order[::-1], order[:30], order // 2 * 2):
        with pytest.raises(Disagreement):
            check(wrong)
    with pytest.raises(Disagreement):
        check(order, labels=right["labels"] + 1)
