"""Small models whose arithmetic is exact, so that only ONNX Runtime's answers are right."""

import numpy as np
from graphs import Graph

OPSET = 21


def new_graph(seed=0):
    return Graph(np.random.default_rng(seed), oldest=OPSET, newest=OPSET)


def whole_numbers(graph, shape, dtype=np.float32):
    return graph.constant(graph.random.integers(-9, 9, shape, endpoint=True), dtype)


def pair(seed=0):
    """Two inputs and two outputs, of two types. An id of 10 or more is outside the table."""
    graph = new_graph(seed)
    features = graph.integer_input(["batch", 5], -99, 99, name="features", dtype=np.float32)
    ids = graph.integer_input(["batch"], 0, 9, name="ids")

    product = graph.node("MatMul", features, whole_numbers(graph, [5, 3]))
    scores = graph.node("Add", product, graph.node("Gather", whole_numbers(graph, [10, 3]), ids))
    return graph.finish(scores, graph.node("ArgMax", scores, axis=1, keepdims=0)), graph.draw_inputs


def mlp():
    graph = new_graph()
    value = graph.integer_input(["batch", 32], -9, 9, dtype=np.float32)
    value = graph.node("Relu", graph.node("MatMul", value, whole_numbers(graph, [32, 64])))
    return graph.finish(
        graph.node("MatMul", value, whole_numbers(graph, [64, 8]))
    ), graph.draw_inputs


def requantize(graph, value, scale, zero_point):
    parameters = graph.constant(scale), graph.constant(zero_point, zero_point.dtype)
    return graph.node(
        "DequantizeLinear", graph.node("QuantizeLinear", value, *parameters), *parameters
    )


def quantized(input_scale=2.0**-5):
    """A dense layer in QDQ form, from int8 to uint8. A quarter of its inputs are ties."""
    graph = new_graph()
    value = graph.input(
        ["batch", 37], sample=lambda shape: graph.random.integers(-600, 600, shape) * 2.0**-7
    )
    value = requantize(graph, value, input_scale, np.int8(-3))

    weight = whole_numbers(graph, [37, 11], np.int8)
    weight = graph.node(
        "DequantizeLinear", weight, graph.constant(2.0**-4), graph.constant(0, np.int8)
    )
    value = requantize(graph, graph.node("MatMul", value, weight), 2.0**-3, np.uint8(120))
    return graph.finish(value), graph.draw_inputs


def passing(dtype, zero_point=None):
    """Takes and gives 1000 elements of a type, which stand for reals if there is a zero point."""
    graph = new_graph()
    if zero_point is None:
        return graph.finish(graph.node("Identity", graph.input(["batch", 1000], dtype=dtype)))

    value = requantize(graph, graph.input(["batch", 1000]), 0.37, dtype(zero_point))
    return graph.finish(requantize(graph, graph.node("Neg", value), 0.37, dtype(zero_point)))


def negation(*shape):
    graph = new_graph()
    return graph.finish(graph.node("Neg", graph.input(shape)))


def sum_of(shape, other_shape):
    graph = new_graph()
    x = graph.integer_input(shape, -99, 99, name="x", dtype=np.float32)
    other = graph.integer_input(other_shape, -99, 99, name="other", dtype=np.float32)
    return graph.finish(graph.node("Add", x, other)), graph.draw_inputs


def shared_output():
    """Its second output, the sums of the batch's columns, has no batch axis."""
    graph = new_graph()
    x = graph.integer_input(["batch", 4], -99, 99, dtype=np.float32)
    sums = graph.node("ReduceSum", x, graph.integers([0]), keepdims=0)
    return graph.finish(graph.node("Neg", x), sums), graph.draw_inputs


def slow():
    """A batch of one number takes milliseconds."""
    graph = new_graph()
    value = graph.node("Expand", graph.input(["batch", 1]), graph.integers([256, 256]))
    for _ in range(8):
        value = graph.node("Tanh", graph.node("MatMul", value, value))
    return graph.finish(graph.node("ReduceSum", value))


def count_to():
    """The integers from 0 up to its input, in an output that is called `Range0_0`."""
    graph = new_graph()
    count = graph.input([], dtype=np.int64)
    return graph.finish(graph.node("Range", graph.integers(0), count, graph.integers(1)))


def time_major_lstm():
    graph = new_graph()
    weights = [whole_numbers(graph, shape) for shape in ([1, 8, 4], [1, 8, 2])]
    return graph.finish(graph.node("LSTM", graph.input([1, 1, 4]), *weights, hidden_size=2))
