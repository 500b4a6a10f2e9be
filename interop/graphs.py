"""Writes random ONNX graphs, spelling each operator as the chosen opset wants it."""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper

# The newest that the pinned ONNX Runtime runs.
NEWEST_OPSET = 28

# On and around the widths of vectors and tiles, where remainder loops go wrong.
AWKWARD_SIZES = [1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 23, 24, 25, 31, 33, 47, 64, 65, 100, 129, 257]

ACTIVATIONS = [
    "Relu",
    "Sigmoid",
    "Tanh",
    "LeakyRelu",
    "Elu",
    "Selu",
    "Softplus",
    "Softsign",
    "HardSigmoid",
    "PRelu",
    "Clip",
    "HardSwish",
    "Gelu",
    "Silu",
]


class Graph:
    def __init__(self, random, *, oldest=7, newest=NEWEST_OPSET):
        self.random = random
        self.opset = self.between(oldest, newest)
        self.nodes = []
        self.initializers = []
        self.inputs = []
        self.samplers = {}

    def between(self, low, high):
        return int(self.random.integers(low, high, endpoint=True))

    def choose(self, options):
        return options[self.random.integers(len(options))]

    def maybe(self):
        return self.choose([False, True])

    def size(self, low=1, high=257):
        return self.choose([size for size in AWKWARD_SIZES if low <= size <= high])

    def input(self, shape, *, name="x", dtype=np.float32, sample=None):
        """Declares an input. Text in its shape stands for the batch size."""
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element_type, shape))

        def draw(rows):
            bound = [rows if isinstance(size, str) else size for size in shape]
            return np.asarray((sample or self.random.standard_normal)(bound), dtype)

        self.samplers[name] = draw
        return name

    def integer_input(self, shape, low, high, *, name="x", dtype=np.int64):
        def sample(bound):
            return self.random.integers(low, high, bound, endpoint=True)

        return self.input(shape, name=name, dtype=dtype, sample=sample)

    def draw_inputs(self, rows):
        return {name: draw(rows) for name, draw in self.samplers.items()}

    def constant(self, values, dtype=np.float32):
        name = f"constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def integers(self, values):
        return self.constant(values, np.int64)

    def weight(self, shape, fan_in=1):
        return self.constant(self.random.normal(0, 1 / math.sqrt(fan_in), shape))

    def node(self, operator, *inputs, outputs=1, **attributes):
        name = f"{operator}{len(self.nodes)}"
        results = [f"{name}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(operator, inputs, results, name, **attributes))
        return results[0] if outputs == 1 else results

    def over_axes(self, operator, value, axes, **attributes):
        became_input = 13 if operator in ("Squeeze", "Unsqueeze", "ReduceSum") else 18
        if self.opset >= became_input:
            return self.node(operator, value, self.integers(axes), **attributes)
        return self.node(operator, value, axes=axes, **attributes)

    def slice(self, value, axis, start, end):
        if self.opset >= 10:
            return self.node("Slice", value, *(self.integers([n]) for n in (start, end, axis)))
        return self.node("Slice", value, starts=[start], ends=[end], axes=[axis])

    def reshape(self, value, shape):
        return self.node("Reshape", value, self.integers(shape))

    def batch_size(self, value):
        """Axis 0's size as a tensor of shape [1], read at run time as PyTorch's exports do."""
        size = self.node("Gather", self.node("Shape", value), self.integers(0), axis=0)
        return self.over_axes("Unsqueeze", size, [0])

    def flatten(self, value):
        match self.choose(["Flatten", "Reshape", "view"]):
            case "Flatten":
                return self.node("Flatten", value)
            case "Reshape":
                return self.reshape(value, [0, -1])
            case _:
                shape = self.node("Concat", self.batch_size(value), self.integers([-1]), axis=0)
                return self.node("Reshape", value, shape)

    def dense(self, value, inputs, outputs):
        if self.maybe():
            product = self.node("MatMul", value, self.weight([inputs, outputs], inputs))
            terms = [product, self.weight([outputs])]
            return self.node("Add", *self.choose([terms, terms[::-1]]))

        transposed = self.maybe()
        weight = self.weight([outputs, inputs] if transposed else [inputs, outputs], inputs)
        biases = [self.weight(self.choose([[outputs], [1, outputs], [1]]))]
        if self.opset >= 11 and self.between(0, 3) == 0:
            biases = []

        alpha, beta = self.choose([(1.0, 1.0), (1.0, 1.0), (0.75, -1.5)])
        return self.node(
            "Gemm", value, weight, *biases, transB=int(transposed), alpha=alpha, beta=beta
        )

    def activation(self, value, kind=None):
        introduced = {"HardSwish": 14, "Gelu": 20}
        known = [each for each in ACTIVATIONS if introduced.get(each, 0) <= self.opset]

        match kind or self.choose(known + ["Relu"] * 6):
            case "Clip" if self.opset >= 11:
                return self.node("Clip", value, self.constant(-0.5), self.constant(1.25))
            case "Clip":
                return self.node("Clip", value, min=-0.5, max=1.25)
            case "LeakyRelu" | "Elu" | "HardSigmoid" as operator if self.maybe():
                return self.node(operator, value, alpha=0.3)
            case "Gelu":
                return self.node("Gelu", value, approximate=self.choose(["none", "tanh"]))
            case "PRelu":
                return self.node("PRelu", value, self.weight([1]))
            case "Silu":
                return self.node("Mul", value, self.node("Sigmoid", value))
            case operator:
                return self.node(operator, value)

    def batch_norm(self, value, channels):
        scale, bias, mean = (self.weight([channels]) for _ in range(3))
        variance = self.constant(self.random.uniform(0.5, 2, channels))
        return self.node("BatchNormalization", value, scale, bias, mean, variance, epsilon=1e-3)

    def finish(self, *outputs, ml_opset=None):
        untyped = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", self.inputs, untyped, self.initializers)

        # Before IR version 4, initializers had to be listed as inputs.
        opsets = [helper.make_opsetid("", self.opset)]
        if ml_opset:
            opsets.append(helper.make_opsetid("ai.onnx.ml", ml_opset))
        ir_version = max(4, helper.find_min_ir_version_for(opsets))
        model = helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)

        model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
        del model.graph.value_info[:]
        return model
