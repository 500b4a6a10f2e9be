"""Classical models that need more than float32 inside."""

import numpy as np
import pytest
from graphs import Graph
from onnx import numpy_helper
from oracle import assert_agrees, exact

ML = {"domain": "ai.onnx.ml"}

# In float32, whose numbers are 128 apart up there, each 30 vanishes.
VOTES = [1.7e9] + [30.0] * 1000


def doubles(values):
    return numpy_helper.from_array(np.array(values, np.float64))


def stumps(prefix, targets):
    """Trees that vote for the last target if the feature is positive."""
    count = len(VOTES)
    votes = [vote if hit else 0 for vote in VOTES for hit in [False] * (2 * targets - 1) + [True]]
    return {
        "nodes_treeids": np.repeat(range(count), 3).tolist(),
        "nodes_nodeids": [0, 1, 2] * count,
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"] * count,
        "nodes_featureids": [0] * 3 * count,
        "nodes_values_as_tensor": doubles([0] * 3 * count),
        "nodes_truenodeids": [1, 0, 0] * count,
        "nodes_falsenodeids": [2, 0, 0] * count,
        f"{prefix}_treeids": np.repeat(range(count), 2 * targets).tolist(),
        f"{prefix}_nodeids": ([1] * targets + [2] * targets) * count,
        f"{prefix}_ids": list(range(targets)) * 2 * count,
        f"{prefix}_weights_as_tensor": doubles(votes),
    }


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE"])
@pytest.mark.parametrize("targets", [1, 3])
def test_a_float64_regressor_sums_in_float64(microtome, random, aggregate, targets):
    graph = Graph(random, oldest=20, newest=20)
    x = graph.input(["batch", 1], dtype=np.float64)
    attributes = stumps("target", targets) | {"aggregate_function": aggregate, "n_targets": targets}
    y = graph.node("TreeEnsembleRegressor", x, **attributes, **ML)
    assert_agrees(microtome, graph.finish(y, ml_opset=3), graph.draw_inputs, agree=exact)


def test_a_float64_classifier_chooses_its_label_in_float64(microtome, random):
    graph = Graph(random, oldest=20, newest=20)
    x = graph.input(["batch", 1], dtype=np.float64)
    attributes = stumps("class", 3) | {
        "classlabels_int64s": [7, 8, 9],
        "base_values_as_tensor": doubles([0, sum(VOTES) - 1, 0]),
    }
    outputs = graph.node("TreeEnsembleClassifier", x, outputs=2, **attributes, **ML)
    assert_agrees(microtome, graph.finish(*outputs, ml_opset=3), graph.draw_inputs, agree=exact)


def test_the_newer_ensemble_gives_all_the_digits_of_float64(microtome, random):
    graph = Graph(random, oldest=21, newest=21)
    count = len(VOTES)
    y = graph.node(
        "TreeEnsemble",
        graph.input(["batch", 1], dtype=np.float64),
        n_targets=1,
        tree_roots=list(range(count)),
        nodes_modes=numpy_helper.from_array(np.zeros(count, np.uint8)),
        nodes_featureids=[0] * count,
        nodes_splits=doubles([0] * count),
        nodes_truenodeids=[0] * count,
        nodes_falsenodeids=list(range(1, count + 1)),
        nodes_trueleafs=[1] * count,
        nodes_falseleafs=[1] * count,
        leaf_targetids=[0] * (count + 1),
        leaf_weights=doubles([0.125, *VOTES]),
        **ML,
    )
    assert_agrees(microtome, graph.finish(y, ml_opset=5), graph.draw_inputs, agree=exact)
