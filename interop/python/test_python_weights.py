"""Layers whose weights come from data, or have fewer than 8 bits, give ONNX Runtime's answers."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto
from recipes import Cookbook, Recipe, assert_cooks, declare_outputs

recipe = Cookbook()


def windows(graph, axes):
    def lengths(count, low, high):
        return [graph.between(low, high) for _ in range(count)]

    attributes = {"strides": lengths(axes, 1, 2), "dilations": lengths(axes, 1, 2)}
    return lengths(axes, 1, 3), attributes | {"pads": lengths(2 * axes, 0, 2)}


@recipe
def convolution(graph):
    axes, groups = graph.between(1, 3), graph.between(1, 2)
    kernel, attributes = windows(graph, axes)
    x = graph.input(["batch", 2 * groups, *[6, 5, 7][:axes]])
    inputs = x, graph.input([3 * groups, 2, *kernel]), graph.input([3 * groups])
    return graph.node("Conv", *inputs, group=groups, **attributes)


@recipe
def transposed_convolution(graph):
    axes, groups = graph.between(1, 3), graph.between(1, 2)
    kernel, attributes = windows(graph, axes)
    extra = [graph.between(0, stride - 1) for stride in attributes["strides"]]
    x = graph.input(["batch", 2 * groups, *[6, 5, 7][:axes]])
    inputs = x, graph.input([2 * groups, 3, *kernel]), graph.input([3 * groups])
    return graph.node("ConvTranspose", *inputs, group=groups, output_padding=extra, **attributes)


def positions(image, kernel, strides, dilations, pads):
    padded = np.add(image, np.reshape(pads, [2, -1]).sum(0))
    return ((padded - np.multiply(np.subtract(kernel, 1), dilations) - 1) // strides + 1).tolist()


@recipe
def deformable_convolution(graph):
    graph.opset, groups, sets = 22, graph.between(1, 2), graph.between(1, 2)
    kernel, attributes = windows(graph, 2)
    places, taps = positions([6, 7], kernel, **attributes), sets * kernel[0] * kernel[1]
    inputs = [graph.input(["batch", 4, 6, 7]), graph.weight([6, 4 // groups, *kernel])]
    inputs += [graph.input(["batch", 2 * taps, *places]), graph.optional(graph.weight([6]))]
    inputs += [graph.input(["batch", taps, *places]) if graph.maybe() else ""]
    return graph.node("DeformConv", *inputs, group=groups, offset_group=sets, **attributes)


@recipe
def columns_to_image(graph):
    """ONNX Runtime dilates the blocks of other ranks wrongly, so the node tests cover those."""
    image = [6, 5]
    kernel, attributes = windows(graph, len(image))
    count = int(np.prod(positions(image, kernel, **attributes)))
    x = graph.input(["batch", 2 * int(np.prod(kernel)), count])
    return graph.node("Col2Im", x, graph.integers(image), graph.integers(kernel), **attributes)


@recipe
def causal_convolution(graph):
    taps = graph.between(2, 4)
    inputs = [graph.input(["batch", 5, "steps"]), graph.weight([5, 1, taps])]
    inputs += [graph.optional(graph.weight([5]))]
    inputs += [graph.input(["batch", 5, taps - 1]) if graph.maybe() else ""]
    activation = graph.choose(["none", "silu"])
    return graph.microsoft("CausalConvWithState", *inputs, outputs=2, activation=activation)


@recipe
def group_norm_with_a_scale_for_each_group(graph):
    graph.opset = 18
    inputs = graph.input(["batch", 6, "steps", 5]), graph.weight([2]), graph.weight([2])
    return graph.node("GroupNormalization", *inputs, num_groups=2)


@recipe
def narrow_integers(graph):
    dtype = graph.choose([ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2])
    graph.opset = 25
    scales, block = graph.choose([([], {}), ([7], {}), ([3, 7], {"axis": 0, "block_size": 16})])

    def codes(shape):
        return graph.constant(np.asarray(graph.random.integers(0, 16, shape)).astype(dtype), dtype)

    parameters = graph.constant(graph.random.uniform(0.1, 0.5, scales)), codes(scales)
    weights = codes([33, 7])
    rounded = graph.node("QuantizeLinear", graph.input([33, 7]), *parameters, **block)
    matrix = graph.node("DequantizeLinear", weights, *parameters, **block)
    return [
        graph.node("MatMul", graph.input(["batch", 33]), matrix),
        graph.node("DequantizeLinear", rounded, *parameters, **block),
        graph.node("Cast", rounded, to=TensorProto.FLOAT),
    ]


@pytest.mark.parametrize("recipe", recipe, ids=lambda each: each.__name__)
def test_a_layer_gives_onnx_runtimes_answer(microtome, random, recipe):
    assert_cooks(microtome, random, recipe)


@pytest.mark.parametrize("is_external", [False, True], ids=["inside", "external"])
def test_a_large_weight_of_4_bits_is_read_whole(microtome, random, tmp_path, is_external):
    graph, numbers = Recipe(random), random.integers(-8, 8, [401, 401])
    table = graph.node("Cast", graph.constant(numbers, ml_dtypes.int4), to=TensorProto.FLOAT)
    y = graph.node("Mul", graph.input([1], name="x"), table)
    model = graph.model(y)
    declare_outputs(model, {y: np.float32(0)})
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=is_external)

    [found] = microtome.InferenceSession(tmp_path / "model.onnx").run(None, {"x": [1]})

    np.testing.assert_array_equal(found, numbers)
