"""Where ONNX Runtime answers NaN, Microtome gives no plausible number."""

import numpy as np
import pytest
from graphs import ACTIVATIONS, Graph
from oracle import Oracle

SHAPE = [2, 3, 6, 6]
WINDOW = {"kernel_shape": [2, 2]}

UNARY = """Abs Ceil Celu Cos Erf Exp Floor GlobalAveragePool GlobalLpPool GlobalMaxPool Log
LogSoftmax LpNormalization Mish Reciprocal ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax
ReduceMean ReduceMin ReduceProd Round Sign Softmax Sqrt"""


def assert_keeps_nan(microtome, model, x):
    expected = Oracle(model).run({"x": x})
    assert any(np.isnan(output).any() for output in expected.values())

    path = microtome.write_model(model)
    for portable in (False, True):
        actual = microtome.run(path, microtome.write_inputs({"x": x}), portable=portable)
        lost = [
            name for name in expected if (np.isnan(expected[name]) > np.isnan(actual[name])).any()
        ]
        assert lost == []


def images_with_nan(random):
    x = random.standard_normal(SHAPE, np.float32)
    x[0, 0, 0, 0] = x[1, 2, 3, 4] = np.nan
    return x


def test_operators_keep_nan(microtome, random):
    graph = Graph(random, oldest=20, newest=20)
    x = graph.input(SHAPE)
    zero, ones, line = graph.constant(0), graph.constant([1] * 3), graph.constant([1] * 6)

    outputs = [graph.activation(x, kind) for kind in ACTIVATIONS]
    outputs += [graph.node(operator, x) for operator in UNARY.split()]
    outputs += [graph.node(kind, x, **WINDOW) for kind in ("MaxPool", "AveragePool", "LpPool")]
    outputs += [
        graph.node(kind, *pair) for kind in ("Min", "Max") for pair in ([x, zero], [zero, x])
    ]
    outputs += [
        graph.node("Mul", x, zero),
        graph.node("MatMul", x, graph.constant(np.zeros([6, 4]))),
        graph.node("Conv", x, graph.constant(np.zeros([4, 3, 3, 3]))),
        graph.node("LRN", x, size=5),
        graph.node("InstanceNormalization", x, ones, ones),
        graph.node("LayerNormalization", x, line),
        graph.node("CumSum", x, graph.integers(3)),
        graph.node("Resize", x, "", graph.constant([1, 1, 2, 2]), mode="linear"),
        graph.node("TopK", x, graph.integers([6]), outputs=2)[0],
    ]
    assert_keeps_nan(microtome, graph.finish(*outputs), images_with_nan(random))


def test_attention_and_recurrent_layers_keep_nan(microtome, random):
    graph = Graph(random, oldest=23, newest=23)
    x = graph.input(SHAPE)
    scores = graph.node("MatMul", x, graph.node("Transpose", x, perm=[0, 1, 3, 2]))
    outputs = [
        graph.node("Attention", x, x, x),
        graph.node("MatMul", graph.node("Softmax", scores), x),
    ]

    steps = graph.reshape(x, [6, 6, 6])
    for kind, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
        weights = [graph.weight([1, gates * 5, width]) for width in (6, 5)]
        outputs.append(graph.node(kind, steps, *weights, hidden_size=5))
    assert_keeps_nan(microtome, graph.finish(*outputs), images_with_nan(random))


def test_a_classifier_has_no_opinion_of_an_image_with_nan(microtome, random):
    graph = Graph(random, oldest=20, newest=20)
    active = graph.node("Relu", graph.node("Conv", graph.input(SHAPE), graph.weight([4, 3, 3, 3])))
    pooled = graph.node("MaxPool", active, strides=[2, 2], **WINDOW)
    y = graph.node("Softmax", graph.dense(graph.flatten(pooled), 16, 3))

    x = images_with_nan(random)
    x[:, 0, 2, 2] = np.nan
    assert_keeps_nan(microtome, graph.finish(y), x)


@pytest.mark.parametrize("transform", ["SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
def test_classical_models_keep_nan(microtome, random, transform):
    graph = Graph(random, oldest=20, newest=20)
    x = graph.input([2, 3])
    ml = {"domain": "ai.onnx.ml"}
    weights = {"coefficients": [0.1] * 9, "intercepts": [0.2] * 3, "classlabels_ints": [0, 1, 2]}
    _, y = graph.node("LinearClassifier", x, outputs=2, post_transform=transform, **weights, **ml)
    norms = [graph.node("Normalizer", x, norm=norm, **ml) for norm in ("MAX", "L1", "L2")]

    rows = np.array([[1, np.nan, 2], [0.5, 0.25, 1]], np.float32)
    assert_keeps_nan(microtome, graph.finish(y, *norms, ml_opset=1), rows)
