"""Functions, branches and loops give ONNX Runtime's answers, and inputs may decide shapes."""

import numpy as np
import onnx
import pytest
from onnx import parser
from oracle import assert_agrees

HEADER = '<ir_version: 10, opset_import: ["": 18, "local": 1]>'
FUNCTION = '<domain: "local", opset_import: ["": 18, "local": 1]>'


def model(body, functions="", inputs="float[N, 3] x", outputs="float[?, ?] y"):
    return parser.parse_model(f"{HEADER} model ({inputs}) => ({outputs}) {{ {body} }} {functions}")


def loop(limit, condition, step):
    """Carries `x` as `state` through `step`, which sets `next` and `more`."""
    return f"""
        limit = Constant <value_int = {limit}> ()
        yes = Constant <value = bool {{1}}> ()
        y = Loop (limit, {condition}, x) <body = body (int64 turn, bool going, float[?, ?] state)
            => (bool more, float[?, ?] next) {{ {step} }}>
    """


UNTIL_LARGE = """
    next = Add (state, state)
    size = ReduceMax <keepdims = 0> (next)
    bound = Constant <value_float = 9.0> ()
    more = Less (size, bound)
"""

MODELS = {
    "functions within functions": model(
        "a = local.Twice <slope = 0.5> (x)  y = local.Twice (a)",
        f"""
        {FUNCTION} Twice <slope: float = 0.25> (x) => (y) {{
            a = local.Once <leak: float = @slope> (x)
            y = local.Once (a)
        }}
        {FUNCTION} Once <leak> (x) => (y) {{
            a = LeakyRelu <alpha: float = @leak> (x)
            y = Sum (a, x)
        }}
        """,
    ),
    "a branch on the batch size": model("""
        shape = Shape <end = 1> (x)
        one = Constant <value_ints = [1]> ()
        alone = Equal (shape, one)
        y = If (alone) <
            then_branch = yes () => (float[?, ?] a) { a = Neg (x) },
            else_branch = no () => (float[?, ?] b) { b = Tanh (x) }>
    """),
    "a loop that counts": model(
        loop(
            5,
            "yes",
            "t = Cast <to = 1> (turn)  m = Mul (state, x)  next = Add (m, t)"
            "  more = Identity (going)",
        )
    ),
    "a loop as long as the batch": model(
        loop(
            1000,
            "yes",
            "next = Sin (state)  rows = Size (x)  more = Less (turn, rows)",
        )
    ),
    "a loop that fills a sequence": model("""
        limit = Constant <value_int = 3> ()
        none = SequenceEmpty ()
        list = Loop (limit, , none) <body = body (int64 turn, bool going, seq(float[?, ?]) before)
            => (bool more, seq(float[?, ?]) after) {
                t = Cast <to = 1> (turn)
                entry = Mul (x, t)
                after = SequenceInsert (before, entry)
                more = Identity (going)
            }>
        y = ConcatFromSequence <axis = 1> (list)
    """),
    "a loop that data ends": model(loop(6, "yes", UNTIL_LARGE)),
    "a loop that only data ends": model(loop(2**63 - 1, "yes", UNTIL_LARGE)),
    "a scan within each row": model(
        """
        axes = Constant <value_ints = [1]> ()
        start = ReduceSum <keepdims = 0> (x, axes)
        last, y = Scan (start, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1],
            body = body (float[?] state, float[?] entry) => (float[?] next, float[?] shown) {
                next = Mul (state, entry)
                shown = Tanh (next)
            }>
        """
    ),
    "a scan across the rows": model(
        """
        start = Constant <value_floats = [1.0, 2.0, 3.0]> ()
        last, y = Scan (start, x) <num_scan_inputs = 1,
            body = body (float[3] state, float[3] entry) => (float[3] next, float[3] shown) {
                next = Add (state, entry)
                shown = Identity (next)
            }>
        """
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_control_flow(microtome, random, name):
    assert_agrees(
        microtome, MODELS[name], lambda rows: {"x": random.standard_normal((rows, 3), np.float32)}
    )


def test_external_weights_of_a_subgraph_are_found(microtome):
    looping = model(loop(2, "yes", "next = Add (state, step)  more = Identity (going)"))
    step = onnx.numpy_helper.from_array(np.float32([1, 2, 3]), "step")
    looping.graph.node[-1].attribute[0].g.initializer.append(step)
    path = microtome.folder / "model.onnx"
    onnx.save(looping, path, save_as_external_data=True, size_threshold=0)

    outputs = microtome.run(path, microtome.write_inputs({"x": np.zeros((1, 3), np.float32)}))
    assert outputs["y"].tolist() == [[2, 4, 6]]


def test_an_input_may_decide_a_shape(microtome, random):
    tiling = model(
        "counts = Add (less, less)  y = Tile (x, counts)", inputs="float[N, 3] x, int64[2] less"
    )

    def draw_inputs(rows):
        x = random.standard_normal((rows, 3), np.float32)
        return {"x": x, "less": random.integers(1, 3, 2)}

    assert_agrees(microtome, tiling, draw_inputs)
