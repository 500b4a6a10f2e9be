"""Random one-node models with open axes, which the package and ONNX Runtime both run."""

import numpy as np
from graphs import Graph
from onnx import helper
from oracle import Oracle, assert_same, close

# The lengths of the open axes, in the calls of one session. "total" is "past" and "steps" together.
CALLS = [
    {"batch": 2, "steps": 5, "past": 3},
    {"batch": 1, "steps": 1, "past": 6},
    {"batch": 3, "steps": 4, "past": 0},
    {"batch": 3, "steps": 1, "past": 4},
]


class Recipe(Graph):
    def __init__(self, random, opset=21):
        super().__init__(random, oldest=opset, newest=opset)
        self.agree = close
        self.calls = CALLS
        self.lengths = {}

    def input(self, shape, *, name=None, dtype=np.float32, sample=None):
        """Declares an input. Text in its shape names an axis of `CALLS`."""
        name = super().input(shape, name=name or f"input{len(self.inputs)}", dtype=dtype)

        def draw(_):
            bound = [self.lengths.get(size, size) for size in shape]
            return np.asarray((sample or self.random.standard_normal)(bound), dtype)

        self.samplers[name] = draw
        return name

    def drawn(self, shape, low, high, dtype):
        """An input of integers. `high` may name an axis."""

        def sample(bound):
            return self.random.integers(low, self.lengths.get(high, high), bound, endpoint=True)

        return self.input(shape, dtype=dtype, sample=sample)

    def optional(self, name):
        return name if self.maybe() else ""

    def microsoft(self, operator, *inputs, **attributes):
        return self.node(operator, *inputs, domain="com.microsoft", **attributes)

    def model(self, outputs):
        outputs = [outputs] if isinstance(outputs, str) else outputs
        untyped = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", self.inputs, untyped, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11)

    def feeds(self):
        for call in self.calls:
            self.lengths = call | {"total": call["past"] + call["steps"]}
            yield self.draw_inputs(None)


class Cookbook(list):
    """A list of recipes, which adds one as a decorator."""

    def __call__(self, function):
        self.append(function)
        return function


def declare_outputs(model, outputs):
    for port in model.graph.output:
        code = helper.np_dtype_to_tensor_dtype(outputs[port.name].dtype)
        port.type.tensor_type.elem_type = code


def assert_cooks(microtome, random, recipe, rounds=12):
    """Compares the two on several models from `recipe`, which returns the outputs."""
    for _ in range(rounds):
        graph = Recipe(random)
        model = graph.model(recipe(graph))
        note = "\n".join(map(helper.printable_node, model.graph.node))
        oracle, session = Oracle(model), None
        for feed in graph.feeds():
            expected = oracle.run(feed)
            if session is None:
                declare_outputs(model, expected)
                session = microtome.InferenceSession(model.SerializeToString())
            actual = dict(zip(expected, session.run(None, feed), strict=True))
            assert_same(actual, expected, f"{note} at {graph.lengths}", graph.agree)
