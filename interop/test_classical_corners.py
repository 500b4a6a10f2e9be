"""Classical models beyond the usual: in float64, and as a Scan."""

import numpy as np
import pytest
from graphs import Graph
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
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


@pytest.mark.parametrize(
    ("operator", "attributes", "row"),
    [
        ("LinearRegressor", {"coefficients": [1.0, -1.0], "intercepts": [0.5]}, [1.7e9 + 1, 1.7e9]),
        ("SVMRegressor", {"coefficients": [1.0, -1.0], "rho": [0.5]}, [1.7e9 + 1, 1.7e9]),
        ("Normalizer", {"norm": "L2"}, [3e20, 4e20]),
    ],
)
def test_float64_keeps_its_digits_and_its_range(microtome, random, operator, attributes, row):
    """ONNX Runtime has no such regressors, and its normalizer overflows."""
    graph = Graph(random, oldest=20, newest=20)
    y = graph.node(operator, graph.input([1, 2], dtype=np.float64), **attributes, **ML)
    graph.nodes.append(helper.make_node("Cast", [y], ["y"], to=TensorProto.FLOAT))
    model, inputs = graph.finish("y", ml_opset=1), {"x": np.array([row])}

    [expected] = ReferenceEvaluator(model).run(None, inputs)
    actual = microtome.run(microtome.write_model(model), microtome.write_inputs(inputs))
    np.testing.assert_allclose(actual["y"], expected, rtol=1e-6)


@pytest.mark.parametrize("backwards", [0, 1])
@pytest.mark.parametrize("turns", [9000, "batch"])
def test_a_scan_of_independent_turns_along_any_axes(microtome, random, turns, backwards):
    body = Graph(random, oldest=20, newest=20)
    shared, entry = body.input([3, 1], name="shared"), body.input([2, 3], name="entry")
    turned = body.node("Add", body.node("Transpose", entry), shared)
    sums = body.over_axes("ReduceSum", body.node("Softmax", turned, axis=1), [0], keepdims=0)
    body = body.finish(body.node("Identity", shared), turned, sums, body.node("Neg", shared)).graph

    graph = Graph(random, oldest=20, newest=20)
    inputs = graph.input([3, 1], name="y"), graph.input([2, turns, 3])
    outputs = graph.node(
        "Scan",
        *inputs,
        outputs=4,
        body=body,
        num_scan_inputs=1,
        scan_input_axes=[1],
        scan_input_directions=[backwards],
        scan_output_axes=[1, -1, 0],
        scan_output_directions=[0, 1, 0],
    )
    assert_agrees(microtome, graph.finish(*outputs), graph.draw_inputs)
