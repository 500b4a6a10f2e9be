"""Models in which data decides a length, a branch or the turns of a loop, embedded and on a VF."""

import numpy as np
import pytest
from onnx import parser
from oracle import Oracle, assert_same

HEADER = '<ir_version: 10, opset_import: ["": 18]>'


def model(body, outputs="float[?, ?] y", inputs="float[N, 3] x, int64 n"):
    return parser.parse_model(f"{HEADER} model ({inputs}) => ({outputs}) {{ {body} }}")


CONSTANTS = """
    yes = Constant <value = bool {1}> ()
    zero = Constant <value_float = 0.0> ()
    first = Constant <value_ints = [0]> ()
    second = Constant <value_ints = [1]> ()
"""

MODELS = {
    "positions that data picks": model(
        "big = Relu (x)  i = NonZero (big)  y = Cast <to = 1> (i)",
    ),
    "rows that data keeps": model(
        f"""{CONSTANTS}
        sums = ReduceSum <keepdims = 0> (x, second)
        kept = Greater (sums, zero)
        rows = Compress <axis = 0> (x, kept)
        y = Tanh (rows)
        """
    ),
    "a length that is summed": model(
        f"""{CONSTANTS}
        signs = Greater (x, zero)
        ones = Cast <to = 7> (signs)
        total = ReduceSum <keepdims = 0> (ones)
        start = Constant <value_int = 0> ()
        step = Constant <value_int = 1> ()
        frames = Range (start, total, step)
        times = Cast <to = 1> (frames)
        column = Unsqueeze (times, second)
        row = ReduceMax (x, first)
        y = Mul (column, row)
        """
    ),
    "an axis from data": model(
        """
        two = Constant <value_ints = [2]> ()
        axes = Mod (n, two)
        y = ReduceSum (x, axes)
        """
    ),
    "weights from data": model(
        f"""{CONSTANTS}
        image = Unsqueeze (x, second)
        filters = Neg (image)
        y = Conv (image, filters)
        """,
        "float[?, ?, ?] y",
    ),
    "branches of different shapes": model(
        f"""{CONSTANTS}
        total = ReduceSum <keepdims = 0> (x)
        positive = Greater (total, zero)
        y = If (positive) <
            then_branch = yes () => (float[?, ?] a) {{ a = Concat <axis = 0> (x, x) }},
            else_branch = no () => (float[?, ?] b) {{ b = Transpose (x) }}>
        """
    ),
    "a state that grows": model(
        f"""{CONSTANTS}
        y, sums = Loop (n, yes, x) <body = body (int64 turn, bool going, float[?, 3] state)
            => (bool more, float[?, 3] next, float[1, 3] last) {{
                last = ReduceMean (state, first)
                bent = Sin (last)
                next = Concat <axis = 0> (state, bent)
                more = Identity (going)
            }}>
        """,
        "float[?, 3] y, float[?, 1, 3] sums",
    ),
    "a branch within a loop": model(
        f"""{CONSTANTS}
        y = Loop (n, yes, x) <body = body (int64 turn, bool going, float[?, 3] state)
            => (bool more, float[?, 3] next) {{
                total = ReduceSum <keepdims = 0> (state)
                positive = Greater (total, zero)
                next = If (positive) <
                    then_branch = yes () => (float[?, 3] a) {{ a = Sub (state, x) }},
                    else_branch = no () => (float[?, 3] b) {{ b = Cos (state) }}>
                more = Identity (going)
            }}>
        """
    ),
    "rows that a loop picks": model(
        f"""{CONSTANTS}
        y = Loop (n, yes, zero) <body = body (int64 turn, bool going, float total)
            => (bool more, float next) {{
                rows = Shape <end = 1> (x)
                index = Mod (turn, rows)
                row = Gather (x, index)
                rest = Slice (x, index, rows)
                both = Mul (rest, row)
                sum = ReduceSum <keepdims = 0> (both)
                next = Add (total, sum)
                more = Identity (going)
            }}>
        """,
        "float y",
    ),
    "a sequence that a loop fills": model(
        f"""{CONSTANTS}
        some = SequenceConstruct (x)
        list = Loop (n, yes, some) <body = body (int64 turn, bool going, seq(float[?, 3]) before)
            => (bool more, seq(float[?, 3]) after) {{
                end = Unsqueeze (turn, first)
                entry = Slice (x, first, end)
                after = SequenceInsert (before, entry)
                more = Identity (going)
            }}>
        last = SequenceAt (list, n)
        all = ConcatFromSequence <axis = 0> (list)
        y = Concat <axis = 0> (all, last)
        """
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_one_session_follows_its_data(microtome, placement, random, name):
    oracle = Oracle(MODELS[name])
    session = microtome.InferenceSession(MODELS[name].SerializeToString(), **placement)

    for rows, turns in [(4, 3), (1, 1), (2, 0), (9, 20), (1, 0), (4, 3), (1, 2), (30, 5)]:
        inputs = {"x": random.standard_normal((rows, 3), np.float32), "n": np.array(turns)}
        expected = oracle.run(inputs)
        actual = dict(zip(expected, session.run(None, inputs), strict=True))
        assert_same(actual, expected, f"{rows} rows and {turns} turns")


def test_a_scan_too_long_to_unroll(microtome, random):
    scanning = model(
        """
        start = Constant <value_floats = [0.0, 0.0, 0.0]> ()
        last, y = Scan (start, x) <num_scan_inputs = 1, scan_output_directions = [1],
            body = body (float[3] state, float[3] entry) => (float[3] next, float[3] shown) {
                next = Max (state, entry)
                shown = Neg (next)
            }>
        """,
        inputs="float[N, 3] x",
    )
    session = microtome.InferenceSession(scanning.SerializeToString())

    for rows in (9000, 3):
        inputs = {"x": random.standard_normal((rows, 3), np.float32)}
        assert_same({"y": session.run(None, inputs)[0]}, Oracle(scanning).run(inputs))


FILLED = model(
    "y = ConstantOfShape <value = float[1] {2}> (shape)", "float[?, ?] y", "int64[2] shape"
).SerializeToString()


def test_an_output_outgrows_its_first_room(microtome, placement):
    session = microtome.InferenceSession(FILLED, **placement)

    for shape in [(2, 3), (2100, 2100), (0, 5), (2, 3)]:
        (y,) = session.run(None, {"shape": np.array(shape)})
        np.testing.assert_array_equal(y, np.full(shape, 2, np.float32), strict=True)


@pytest.mark.parametrize(
    ("shape", "cause"), [((1 << 19, 1 << 19), "memory"), ((3, -2), "cannot be -2")]
)
def test_a_count_that_cannot_be_fails_that_call_alone(microtome, placement, shape, cause):
    session = microtome.InferenceSession(FILLED, **placement)

    with pytest.raises(Exception, match=cause):
        session.run(None, {"shape": np.array(shape)})

    assert session.run(None, {"shape": np.array([1, 2])})[0].tolist() == [[2, 2]]


def test_half_precision_is_not_rounded_between_steps(microtome):
    norm = model(
        """
        squares = Mul (x, x)
        mean = ReduceMean (squares)
        size = Sqrt (mean)
        y = Div (x, size)
        """,
        "float16[N, 4] y",
        "float16[N, 4] x",
    )
    x = np.float16([[3000, -4000, 0, 0]])

    (y,) = microtome.InferenceSession(norm.SerializeToString()).run(None, {"x": x})

    np.testing.assert_array_equal(y, np.float16([[1.2, -1.6, 0, 0]]), strict=True)
