"""ONNX Runtime's own operators give its answers, on random shapes and attributes."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper
from oracle import close
from recipes import CALLS, Cookbook, Recipe, assert_cooks, declare_outputs
from scipy.special import erf, erfc, expit

recipe = Cookbook()

LOWEST = float(np.finfo(np.float32).min)


def within_a_step(actual, expected, note):
    """A value near the middle of two steps may round to either."""
    if expected.dtype.kind == "f":
        return close(actual, expected, note)
    distance = np.abs(actual.astype(int) - expected.astype(int))
    assert distance.max() <= 1, note
    assert np.count_nonzero(distance) <= 2 + distance.size // 10, note


def tokens(graph, width):
    return graph.input(["batch", "steps", width])


@recipe
def activations(graph):
    width = graph.size(high=33)
    x, bias = tokens(graph, width), graph.weight([width])
    return [
        graph.microsoft("Gelu", x),
        graph.microsoft("BiasGelu", x, bias),
        graph.microsoft("FastGelu", x, graph.optional(bias)),
        graph.microsoft("QuickGelu", x, **graph.choose([{}, {"alpha": 1.0}])),
    ]


@recipe
def fused_convolution(graph):
    groups = graph.between(1, 2)
    x = graph.input(["batch", 2 * groups, 6, 7])
    inputs = [graph.weight([4, 2, 3, 3], 18), graph.weight([4])]
    inputs.append(graph.optional(graph.input(["batch", 4, 6, 7])))
    choices = {"Relu": [], "Tanh": [], "Sigmoid": [], "LeakyRelu": [0.2]}
    choices |= {"Clip": [-0.5, 0.7], "HardSigmoid": [0.3, 0.4]}
    name = graph.choose(list(choices))
    attributes = {"activation_params": choices[name]} if choices[name] else {}
    return graph.microsoft(
        "FusedConv", x, *inputs, activation=name, group=groups, pads=[1] * 4, **attributes
    )


@recipe
def fused_gemm(graph):
    choices = {"Relu": [], "Tanh": [], "Softplus": [], "Softsign": [], "Elu": ["alpha"]}
    choices |= {
        "LeakyRelu": ["alpha"],
        "HardSigmoid": ["alpha", "beta"],
        "Selu": ["alpha", "gamma"],
    }
    name = graph.choose(list(choices))
    attributes = {f"activation_{key}": graph.random.uniform(0.1, 0.9) for key in choices[name]}
    inputs = graph.input(["batch", 7]), graph.weight([5, 7]), graph.weight([5])
    return graph.microsoft("FusedGemm", *inputs, activation=name, transB=1, beta=0.5, **attributes)


@recipe
def fused_matmul(graph):
    factors, attributes = [], {"alpha": 0.25}
    for side, matrix in {"A": ["steps", 6], "B": [6, 7]}.items():
        turned, batch_inside = graph.between(0, 1), graph.between(0, 1)
        rows, columns = matrix[::-1] if turned else matrix
        shape = [rows, "batch", 2, columns] if batch_inside else ["batch", 2, rows, columns]
        factors.append(graph.input(shape))
        attributes |= {f"trans{side}": turned, f"transBatch{side}": batch_inside}
    return graph.microsoft("FusedMatMul", *factors, **attributes)


@recipe
def distances(graph):
    metric = graph.choose(["euclidean", "sqeuclidean"])
    return graph.microsoft("CDist", graph.input(["batch", 5]), graph.weight([7, 5]), metric=metric)


@recipe
def skip_normalization(graph):
    width = graph.size(3, 65)
    skip = graph.input(graph.choose([["batch", "steps", width], [1, "steps", width]]))
    inputs = [tokens(graph, width), skip, graph.weight([width])]
    operator = graph.choose(["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
    for _ in range(1 if "Simplified" in operator else 2):
        inputs.append(graph.optional(graph.weight([width])))
    y, _, _, total = graph.microsoft(operator, *inputs, outputs=4, epsilon=1e-3)
    graph.nodes[-1].output[1:3] = ["", ""]
    return [y, total]


@recipe
def normalization_in_the_default_domain(graph):
    graph.opset = graph.between(11, 16)
    x, scale = tokens(graph, 9), graph.weight([9])
    return [
        graph.node("LayerNormalization", x, scale, graph.weight([9]), axis=-1, epsilon=1e-3),
        graph.node("SimplifiedLayerNormalization", x, scale, axis=-1, epsilon=1e-3),
    ]


def embedding_inputs(graph, weight):
    ids = [graph.drawn(["batch", "steps"], 0, high, np.int32) for high in (19, 1, 1)]
    has_segments = graph.maybe()
    tables = [weight([20, 8]), weight([12, 8]), weight([2, 8]) if has_segments else ""]
    segments = ids[1] if has_segments else ""
    return [ids[0], segments, *tables, weight([8]), weight([8]), graph.optional(ids[2])]


@recipe
def embedding(graph):
    positions = graph.drawn([graph.choose([1, "batch"]), "steps"], 0, 11, np.int32)
    inputs = [*embedding_inputs(graph, graph.weight), graph.optional(positions)]
    return graph.microsoft("EmbedLayerNormalization", *inputs, outputs=3)


def integers(graph, shape, dtype):
    limits = np.iinfo(dtype)
    return graph.constant(graph.random.integers(limits.min, limits.max + 1, shape), dtype)


@recipe
def quantized_embedding(graph):
    inputs = embedding_inputs(graph, lambda shape: integers(graph, shape, np.uint8))
    scales = [name and graph.constant(graph.random.uniform(0.01, 0.02)) for name in inputs[2:7]]
    points = [name and integers(graph, [], np.uint8) for name in inputs[2:7]]
    return graph.microsoft("QEmbedLayerNormalization", *inputs, *scales, *points, outputs=2)


def padding_mask(graph, keys, kinds=("none", "ends", "bounds", "keys", "pairs")):
    """It hides no sequence's first key: a penalty of -10000 on all would leave rounding noise."""

    def flags(shape):
        mask = graph.random.integers(0, 2, shape)
        mask[..., 0] = 1
        return mask

    def bounds(_):
        batch = graph.lengths["batch"]
        return np.append(graph.random.integers(1, graph.lengths[keys] + 1, batch), [0] * batch)

    match graph.choose(kinds):
        case "none":
            return ""
        case "ends":
            return graph.drawn(["batch"], 1, keys, np.int32)
        case "bounds":
            return graph.input(["bounds"], dtype=np.int32, sample=bounds)
        case "keys":
            return graph.input(["batch", keys], dtype=np.int32, sample=flags)
        case _:
            return graph.input(["batch", "steps", keys], dtype=np.int32, sample=flags)


def attention_attributes(graph, heads):
    attributes = {"num_heads": heads, "unidirectional": graph.between(0, 1)}
    return attributes | graph.choose([{}, {"scale": 0.3}, {"mask_filter_value": LOWEST}])


@recipe
def attention(graph):
    heads, has_past = graph.between(1, 3), graph.maybe()
    widths = [4 * heads, 4 * heads, (4 if has_past else graph.choose([4, 6])) * heads]
    keys = "total" if has_past else "steps"
    inputs = [tokens(graph, 10), graph.weight([10, sum(widths)], 10), graph.weight([sum(widths)])]
    inputs.append(padding_mask(graph, keys))
    if has_past:
        inputs.append(graph.input([2, "batch", heads, "past", 4]))
    elif graph.maybe():
        inputs += ["", graph.input([graph.choose([1, "batch"]), heads, "steps", keys])]
    attributes = attention_attributes(graph, heads) | {"qkv_hidden_sizes": widths}
    return graph.microsoft("Attention", *inputs, outputs=1 + has_past, **attributes)


@recipe
def attention_of_a_batch_padded_on_the_left(graph):
    inputs = [tokens(graph, 8), graph.weight([8, 24], 8), graph.weight([24])]
    mask = graph.drawn(["batch", "steps"], 0, 1, np.int32)
    attributes = {"unidirectional": graph.between(0, 1), "mask_filter_value": LOWEST}
    return graph.microsoft("Attention", *inputs, mask, num_heads=2, **attributes)


@recipe
def quantized_attention(graph):
    heads, has_past, columns = graph.between(1, 3), graph.maybe(), graph.choose([[], [36]])
    dtype = graph.choose([np.int8, np.uint8])
    inputs = [
        graph.drawn(["batch", "steps", 12], 0, 127, np.uint8),
        integers(graph, [12, 36], dtype),
    ]
    inputs += [graph.weight([36]), graph.constant(0.01)]
    inputs += [graph.constant(graph.random.uniform(0.001, 0.003, columns))]
    inputs += [padding_mask(graph, "total" if has_past else "steps", ("none", "ends", "keys"))]
    inputs += [graph.constant(60, np.uint8), integers(graph, columns, dtype)]
    if has_past:
        inputs.append(graph.input([2, "batch", heads, "past", 12 // heads]))
    attributes = attention_attributes(graph, heads)
    return graph.microsoft("QAttention", *inputs, outputs=1 + has_past, **attributes)


@recipe
def multi_head_attention(graph):
    heads, has_past = graph.between(1, 3), graph.maybe()
    keys = "total" if has_past else "steps"
    inputs = [tokens(graph, 4 * heads) for _ in range(3)]
    inputs += [graph.optional(graph.weight([12 * heads]))]
    inputs += [padding_mask(graph, keys, ("none", "ends", "keys", "pairs"))]
    inputs += [
        graph.input(["batch", graph.choose([1, heads]), "steps", keys]) if graph.maybe() else ""
    ]
    if has_past:
        inputs += [graph.input(["batch", heads, "past", 4]) for _ in range(2)]
    attributes = attention_attributes(graph, heads)
    return graph.microsoft("MultiHeadAttention", *inputs, outputs=1 + 2 * has_past, **attributes)


@recipe
def cross_attention(graph):
    shape = graph.choose([["batch", 7, 8], ["batch", 2, 7, 4]])
    inputs = [tokens(graph, 8), graph.input(shape), graph.input(shape)]
    inputs.append(graph.optional(graph.weight([24])))
    return graph.microsoft("MultiHeadAttention", *inputs, num_heads=2)


@recipe
def rotary_embedding(graph):
    heads, rotated = graph.between(1, 3), graph.choose([4, 8])
    x = graph.input(graph.choose([["batch", "steps", 8 * heads], ["batch", heads, "steps", 8]]))
    positions = graph.drawn(graph.choose([[1], ["batch", "steps"]]), 0, 9, np.int64)
    tables = [graph.weight([20, rotated // 2]) for _ in range(2)]
    attributes = {"interleaved": graph.between(0, 1)}
    if rotated < 8 or graph.maybe():
        attributes |= {"rotary_embedding_dim": rotated, "num_heads": heads}
    return graph.microsoft("RotaryEmbedding", x, positions, *tables, **attributes)


@recipe
def group_query_attention(graph):
    groups, depth = graph.between(1, 2), 32
    heads = groups * graph.between(1, 3)
    # After a past, ONNX Runtime takes several new tokens only in a batch of one.
    graph.calls = [*CALLS[1:], CALLS[0] | {"batch": 1}]
    if graph.maybe():
        inputs = [tokens(graph, count * depth) for count in (heads, groups, groups)]
    else:
        inputs = [tokens(graph, (heads + 2 * groups) * depth), "", ""]

    def last_positions(shape):
        # What a window gives for the padding of a prompt is not specified.
        may_pad = not graph.lengths["past"] and "local_window_size" not in attributes
        shortest = 1 if may_pad else graph.lengths["steps"]
        lengths = graph.random.integers(shortest, graph.lengths["total"] + 1, shape)
        lengths[0] = graph.lengths["total"]
        return lengths - 1

    capacity = graph.choose(["past", 12])
    inputs += [graph.input(["batch", groups, capacity, depth]) for _ in range(2)]
    inputs.append(graph.input(["batch"], dtype=np.int32, sample=last_positions))
    total = graph.node("Shape", graph.input(["total"]))
    inputs.append(graph.node("Cast", total, to=helper.np_dtype_to_tensor_dtype(np.dtype(np.int32))))

    rotates, half = graph.between(0, 1), graph.choose([8, 16])
    inputs += [graph.weight([20, half]) if rotates else "" for _ in range(2)]
    inputs.append(
        graph.drawn(["batch", "steps"], 0, 9, np.int64) if graph.between(0, 3) == 0 else ""
    )
    inputs.append(graph.input(["batch", 1, "steps", "total"]) if graph.between(0, 3) == 0 else "")
    inputs.append(graph.weight([heads]) if graph.between(0, 3) == 0 else "")
    attributes = {"num_heads": heads, "kv_num_heads": groups, "do_rotary": rotates}
    attributes |= {"rotary_interleaved": graph.between(0, 1), "softcap": graph.choose([0.0, 2.0])}
    attributes |= graph.choose([{}, {"local_window_size": 3}, {"causal": 0}, {"smooth_softmax": 1}])
    return graph.microsoft("GroupQueryAttention", *inputs, outputs=3, **attributes)


@recipe
def matmul_of_few_bits(graph):
    bits, block = graph.choose([2, 4, 4, 8]), graph.choose([16, 32, 128])
    depth, columns = graph.choose([32, 48, 100, 256]), graph.size(high=33)
    blocks = -(-depth // block)
    inputs = [tokens(graph, depth), integers(graph, [columns, blocks, block * bits // 8], np.uint8)]
    inputs.append(graph.weight([columns, blocks]))
    points = ["", integers(graph, [columns, -(-blocks * bits // 8)], np.uint8)]
    inputs.append(graph.choose(points + [graph.weight([columns, blocks])] * (bits == 4)))
    # Where the columns are shuffled, ONNX Runtime ignores the zero points.
    is_shuffled = bits == 4 and depth % block == 0 and not inputs[-1]
    groups = graph.random.integers(0, blocks, depth)
    inputs.append(graph.constant(groups, np.int32) if is_shuffled else "")
    inputs.append(graph.optional(graph.weight([columns])))
    return graph.microsoft("MatMulNBits", *inputs, K=depth, N=columns, bits=bits, block_size=block)


@recipe
def matmul_of_bitsandbytes(graph):
    depth, columns, block = graph.size(high=65), graph.size(high=33), graph.choose([16, 64])
    codes = integers(graph, [-(-depth * columns // 2)], np.uint8)
    inputs = tokens(graph, depth), codes, graph.weight([-(-depth * columns // block)])
    attributes = {"K": depth, "N": columns, "block_size": block, "quant_type": graph.between(0, 1)}
    return graph.microsoft("MatMulBnb4", *inputs, **attributes)


@recipe
def gather_of_packed_bytes(graph):
    bits, blocks = graph.choose([2, 4, 8]), graph.between(1, 5)
    inputs = [integers(graph, [11, blocks * 2 * bits], np.uint8)]
    inputs += [graph.drawn(["batch", "steps"], -11, 10, np.int64), graph.weight([11, blocks])]
    inputs += [graph.optional(integers(graph, [11, -(-blocks * bits // 8)], np.uint8))]
    return graph.microsoft("GatherBlockQuantized", *inputs, bits=bits, block_size=16)


@recipe
def gather_of_nibbles(graph):
    dtype, shape = graph.choose([ml_dtypes.int4, ml_dtypes.uint4]), [19, 41]
    gathered, blocked = graph.between(0, 1), graph.between(0, 1)
    blocks = [-(-size // 16) if axis == blocked else size for axis, size in enumerate(shape)]

    def nibbles(shape):
        return graph.constant(graph.random.integers(0, 16, shape).astype(dtype), dtype)

    inputs = [nibbles(shape), graph.drawn(["batch", "steps"], -19, 18, np.int32)]
    inputs += [graph.weight(blocks), graph.optional(nibbles(blocks))]
    attributes = {"gather_axis": gathered, "quantize_axis": blocked, "block_size": 16}
    return graph.microsoft("GatherBlockQuantized", *inputs, **attributes)


@recipe
def dynamic_matmul(graph):
    dtype, columns = graph.choose([np.int8, np.uint8]), graph.choose([[], [9]])
    scale = graph.weight(columns)
    point, bias = graph.optional(integers(graph, columns, dtype)), graph.optional(graph.weight([9]))
    x = tokens(graph, 17)
    quantized, own_scale, own_point = graph.node("DynamicQuantizeLinear", x, outputs=3)
    # Weights of 7 bits, so that no kernel of ONNX Runtime's saturates.
    weights = graph.constant(graph.random.integers(0, 64, [17, 9]), dtype)
    return [
        graph.microsoft("DynamicQuantizeMatMul", x, weights, scale, point, bias),
        graph.microsoft(
            "MatMulIntegerToFloat", quantized, weights, own_scale, scale, own_point, point, bias
        ),
    ]


@recipe
def dynamic_lstm(graph):
    """ONNX Runtime also rounds the activations to 8 bits."""

    def within_its_rounding(actual, expected, note):
        np.testing.assert_allclose(actual, expected, atol=0.02, err_msg=note)

    graph.agree = within_its_rounding
    direction = graph.choose(["forward", "reverse", "bidirectional"])
    count = 1 + (direction == "bidirectional")
    shape = graph.choose([[count], [count, 24]])
    inputs = [graph.input(["steps", "batch", 5])]
    for rows in (5, 6):
        inputs.append(graph.constant(graph.random.integers(-63, 64, [count, rows, 24]), np.int8))
    inputs += [graph.weight([count, 48]), "", "", "", ""]
    for _ in range(2):
        inputs.append(graph.constant(graph.random.uniform(0.002, 0.008, shape)))
        inputs.append(graph.constant(np.zeros(shape), np.int8))
    attributes = {"direction": direction, "hidden_size": 6}
    return graph.microsoft("DynamicQuantizeLSTM", *inputs, outputs=3, **attributes)


class Linear:
    """Writes the operands of the QLinear operators, all of one type."""

    def __init__(self, graph):
        graph.agree = within_a_step
        self.graph, self.dtype = graph, graph.choose([np.int8, np.uint8])
        self.limits = np.iinfo(self.dtype)

    def parameters(self, scale=0.03):
        middle = self.limits.min + self.graph.between(100, 150)
        scale = self.graph.constant(scale * self.graph.random.uniform(0.7, 1.3))
        return [scale, self.graph.constant(middle, self.dtype)]

    def operand(self, shape):
        x = self.graph.drawn(shape, self.limits.min, self.limits.max, self.dtype)
        return [x, *self.parameters()]


@recipe
def linear_elementwise(graph):
    linear = Linear(graph)
    a, b = (
        linear.operand(["batch", "steps", 9]),
        linear.operand(graph.choose([[9], ["batch", 1, 9]])),
    )
    condition = graph.drawn(["batch", "steps", 9], 0, 1, bool)
    softmax = {"axis": graph.between(1, 2), "opset": graph.choose([11, 13])}
    unit = [graph.constant(1 / 256), graph.constant(linear.limits.min, linear.dtype)]
    return [
        graph.microsoft("QLinearAdd", *a, *b, *linear.parameters(0.05)),
        graph.microsoft("QLinearMul", *a, *b, *linear.parameters(0.1)),
        graph.microsoft("QLinearSigmoid", *a, *unit),
        graph.microsoft("QLinearLeakyRelu", *a, *linear.parameters(), alpha=0.2),
        graph.microsoft("QLinearSoftmax", *a, *unit, **softmax),
        graph.microsoft("QLinearWhere", condition, *a, *b, *linear.parameters()),
        graph.microsoft("QLinearConcat", *a[1:], *a, *linear.operand(["batch", 2, 9]), axis=1),
    ]


@recipe
def linear_images(graph):
    linear, last = Linear(graph), graph.between(0, 1)
    x = linear.operand(["batch", 7, 7, 7])
    pool = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [graph.between(1, 2)] * 2}
    weights = graph.constant(graph.random.integers(-63, 64, [4, 7, 3, 3]), np.int8)
    filters = [weights, graph.constant(0.002), graph.constant(0, np.int8)]
    layout = {"channels_last": last}
    padded = {"count_include_pad": graph.between(0, 1)}
    return [
        graph.microsoft("QLinearGlobalAveragePool", *x, *linear.parameters(0.01), **layout),
        graph.microsoft("QLinearAveragePool", *x, *linear.parameters(), **pool, **layout, **padded),
        graph.microsoft("QLinearConv", *x, *filters, *linear.parameters(), **pool, **layout),
        graph.microsoft("NhwcMaxPool", x[0], **pool),
    ]


@recipe
def quantized_gemm(graph):
    linear, turned, columns = Linear(graph), graph.between(0, 1), graph.choose([[], [6]])
    weights = graph.random.integers(-63, 64, [6, 11] if turned else [11, 6])
    inputs = [*linear.operand(["batch", 11]), graph.constant(weights, np.int8)]
    inputs += [graph.constant(graph.random.uniform(0.001, 0.003, columns))]
    inputs += [graph.constant(np.zeros(columns), np.int8)]
    inputs += [graph.optional(graph.constant(graph.random.integers(-9999, 9999, 6), np.int32))]
    inputs += linear.parameters() if graph.maybe() else []
    return graph.microsoft("QGemm", *inputs, transB=turned, alpha=graph.choose([1.0, 0.5]))


@recipe
def quantization(graph):
    dtype, columns = graph.choose([np.int8, np.uint8, np.int16, np.uint16]), graph.choose([[], [5]])
    parameters = [graph.constant(graph.random.uniform(0.01, 0.1, columns))]
    parameters.append(integers(graph, columns, dtype))
    y = graph.microsoft("QuantizeLinear", tokens(graph, 5), *parameters, axis=2)
    return [y, graph.microsoft("DequantizeLinear", y, *parameters, axis=2)]


@pytest.mark.parametrize("recipe", recipe, ids=lambda each: each.__name__)
def test_an_operator_gives_onnx_runtimes_answer(microtome, random, recipe):
    assert_cooks(microtome, random, recipe)


def group_norm(x, scale, bias):
    """Of `[batch, height, width, channels]`, in two groups."""
    groups = x.reshape(len(x), -1, 2, x.shape[-1] // 2)
    centred = groups - groups.mean((1, 3), keepdims=True)
    standard = centred / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    return standard.reshape(x.shape) * scale + bias


def test_the_operators_that_its_cpu_lacks_follow_their_definitions(microtome, random):
    graph = Recipe(random)
    image, skip, rows = graph.input([2, 3, 5, 8]), graph.input([2, 8]), graph.input([2, 3, 8])
    scale, bias = graph.input([8]), graph.input([8])
    outputs = [
        graph.microsoft("GroupNorm", image, scale, bias, groups=2, activation=1),
        graph.microsoft("SkipGroupNorm", image, scale, bias, skip, bias, groups=2, activation=0),
        graph.microsoft("BiasSplitGelu", rows, bias),
        graph.microsoft("BiasAdd", rows, bias, rows),
        graph.node("Erfc", rows),
    ]
    feed = graph.draw_inputs(None)
    image, skip, rows, scale, bias = feed.values()
    normal, (value, gate) = group_norm(image, scale, bias), np.split(rows + bias, 2, -1)
    expected = [
        normal * expit(normal),
        group_norm(image + skip[:, None, None] + bias, scale, bias),
        value * gate * (1 + erf(gate / 2**0.5)) / 2,
        rows + bias + rows,
        erfc(rows),
    ]
    model = graph.model(outputs)
    declare_outputs(model, dict(zip(outputs, expected, strict=True)))

    actual = microtome.InferenceSession(model.SerializeToString()).run(None, feed)

    for name, found, wanted in zip(outputs, actual, expected, strict=True):
        close(found, wanted, name)


def test_a_file_laid_out_for_one_processor_is_refused_with_the_remedy(microtome, random):
    graph = Recipe(random)
    y = graph.node("ReorderInput", graph.input([1, 8, 2, 2]), domain="com.microsoft.nchwc")

    with pytest.raises(microtome.Unsupported, match="ORT_ENABLE_EXTENDED"):
        microtome.InferenceSession(graph.model(y).SerializeToString())
