"""The plugin takes the largest parts that Microtome runs, and ONNX Runtime keeps the rest."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from node_cases import Verdict, all_cases, judge, run_case_in_onnx_runtime
from onnx import TensorProto, helper
from onnx.helper import make_node
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from python_support import (
    DIGITS,
    PIXELS,
    PLUGIN,
    assert_same_results,
    assignment,
    count_to,
    lookup,
    model,
    reference,
    scale,
)
from served import eventually

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64
IMAGE = (FLOAT, [1, 1, 4, 4])
PICTURE = np.linspace(-2, 2, 16, dtype=np.float32).reshape(IMAGE[1])
REGION = {"region": np.float32([[0, 0, 0, 3, 3]])}

# With this, a node or a run that the device does not take is an error.
DEVICE_ONLY = {"session.disable_cpu_ep_fallback": "1"}


def foreign(source, target):
    """A node that ONNX Runtime has and Microtome lacks."""
    return make_node("MaxRoiPool", [source, "region"], [target], pooled_shape=[4, 4])


def graph(nodes, inputs, outputs):
    def declare(ports):
        return [helper.make_tensor_value_info(name, *port) for name, port in ports.items()]

    return helper.make_graph(nodes, "inner", declare(inputs), declare(outputs))


def assert_answers_alike(session, source, *feeds):
    for feed in feeds:
        assert_same_results(session.run(None, feed), reference(source).run(None, feed))


def test_the_vf_computes_a_model_and_knows_it_by_its_file(plugin, counted_vf):
    session = plugin(DIGITS)
    assert_answers_alike(session, DIGITS, {"X": PIXELS}, {"X": PIXELS[:1]}, {"X": PIXELS[:2]})

    assert assignment(session)[1] == ["ZipMap"]
    assert counted_vf.ops() == {"digits": 3}


def test_sessions_are_one_client_and_give_the_vf_back(plugin, counted_vf):
    sessions = [plugin(scale(factor), DEVICE_ONLY) for factor in (2, 3)]
    ones = {"x": np.ones((1, 3), np.float32)}
    assert [session.run(None, ones)[0][0, 0] for session in sessions] == [2, 3]
    assert counted_vf.vf()["clients"] == 1

    sessions.clear()
    eventually(lambda: counted_vf.vf()["clients"] == 0)


def test_registering_the_plugin_changes_no_other_session(plugin):
    assert onnxruntime.InferenceSession(DIGITS).get_providers() == ["CPUExecutionProvider"]


def test_parts_end_at_the_nodes_that_microtome_lacks(plugin, placement, capfd):
    nodes = [
        make_node("Sin", ["x"], ["a"]),
        make_node("Neg", ["a"], ["b"]),
        foreign("b", "c"),
        # A path around the foreign node, which must not join the two parts.
        make_node("Add", ["a", "c"], ["d"]),
        make_node("Tanh", ["d"], ["e"]),
        foreign("e", "f"),
        make_node("Mul", ["f", "b"], ["y"]),
    ]
    source = model(nodes, {"x": IMAGE}, {"y": IMAGE, "d": IMAGE}, REGION)
    session = plugin(source, **placement)

    assert assignment(session) == ([["Add", "Tanh"], ["Mul"], ["Neg", "Sin"]], ["MaxRoiPool"] * 2)
    assert_answers_alike(session, source, {"x": PICTURE})
    assert "Microtome]" not in capfd.readouterr().err


def test_a_refused_form_of_an_operator_does_not_cost_the_other_forms(plugin):
    nodes = [
        make_node("MaxPool", ["x"], ["a"], kernel_shape=[1, 1]),
        make_node(
            "MaxPool", ["a"], ["y"], kernel_shape=[2, 2], dilations=[2, 2], auto_pad="SAME_UPPER"
        ),
    ]
    source = model(nodes, {"x": IMAGE}, {"y": (FLOAT, None)})
    session = plugin(source)

    assert assignment(session) == ([["MaxPool"]], ["MaxPool"])
    assert_answers_alike(session, source, {"x": PICTURE})


def test_a_weight_is_dequantized_in_the_part_that_uses_it(plugin):
    nodes = [
        make_node("Sin", ["x"], ["a"]),
        foreign("a", "b"),
        make_node("DequantizeLinear", ["codes", "step"], ["weight"]),
        make_node("Mul", ["b", "weight"], ["y"]),
    ]
    weights = {"codes": np.int8([1, -2, 3, 4]), "step": np.float32(0.5), **REGION}
    source = model(nodes, {"x": IMAGE}, {"y": IMAGE}, weights)
    session = plugin(source)

    assert assignment(session)[0] == [["DequantizeLinear", "Mul"], ["Sin"]]
    assert_answers_alike(session, source, {"x": PICTURE})


def branches(then_nodes):
    choice = make_node(
        "If",
        ["condition"],
        ["y"],
        then_branch=graph(then_nodes, {}, {"then": IMAGE}),
        else_branch=graph([make_node("Mul", ["x", "two"], ["else"])], {}, {"else": IMAGE}),
    )
    inputs = {"condition": (TensorProto.BOOL, []), "x": IMAGE}
    return model([choice], inputs, {"y": IMAGE}, {"two": np.float32(2), **REGION})


EITHER_WAY = [{"condition": np.array(way), "x": PICTURE} for way in (True, False)]


def test_a_branch_is_taken_whole(plugin, placement):
    source = branches([make_node("Sin", ["x"], ["then"])])
    session = plugin(source, DEVICE_ONLY, **placement)

    assert assignment(session) == ([["If"]], [])
    assert_answers_alike(session, source, *EITHER_WAY)


def test_a_branch_with_a_foreign_node_gives_up_its_other_nodes(plugin):
    source = branches([make_node("Add", ["x", "two"], ["a"]), foreign("a", "then")])
    session = plugin(source)

    parts, kept = assignment(session)
    assert ["Add"] in parts
    assert {"If", "MaxRoiPool"} <= set(kept)
    assert_answers_alike(session, source, *EITHER_WAY)


def test_a_sequence_stays_on_one_side(plugin):
    nodes = [
        make_node("SplitToSequence", ["x"], ["inner"], axis=2),
        make_node("ConcatFromSequence", ["inner"], ["joined"], axis=3),
        make_node("SplitToSequence", ["joined"], ["pieces"], axis=3),
    ]
    file = onnx.load_from_string(model(nodes, {"x": IMAGE}, {}))
    file.graph.output.append(helper.make_tensor_sequence_value_info("pieces", FLOAT, None))
    session = plugin(file.SerializeToString())

    assert assignment(session) == ([["ConcatFromSequence", "SplitToSequence"]], ["SplitToSequence"])
    np.testing.assert_array_equal(np.ravel(session.run(None, {"x": PICTURE})), PICTURE.ravel())


def test_data_decides_the_length_of_an_output(plugin):
    session = plugin(count_to(), DEVICE_ONLY)
    for count in 5, 0, 3_000_000:
        np.testing.assert_array_equal(
            session.run(None, {"count": np.array(count)})[0], np.arange(count)
        )


def test_strings_pass_both_ways(plugin):
    keys, values = ["", "früh", "a b"], ["none", "早", ""]
    node = make_node(
        "LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", keys_strings=keys, values_strings=values
    )
    port = (TensorProto.STRING, ["rows"])
    session = plugin(model([node], {"x": port}, {"y": port}), DEVICE_ONLY)

    assert session.run(None, {"x": np.array([*keys, "?"], object)})[0].tolist() == [
        *values,
        "_Unused",
    ]


def test_external_weights_load(plugin, tmp_path):
    path = tmp_path / "scale.onnx"
    onnx.save(
        onnx.load_from_string(scale(3, 1000)), path, save_as_external_data=True, location="weights"
    )
    session = plugin(path, DEVICE_ONLY)
    assert (tmp_path / "weights").stat().st_size == 4000

    assert (session.run(None, {"x": np.ones((2, 1000), np.float32)})[0] == 3).all()


def test_a_weight_that_is_an_input_may_be_replaced(plugin):
    file = onnx.load_from_string(scale(2))
    file.graph.input.append(helper.make_tensor_value_info("factor", FLOAT, [3]))
    source, x = file.SerializeToString(), {"x": np.float32([[1, 2, 3]])}
    factors = [{}, {"factor": np.float32([2, 2, 2])}, {"factor": np.float32([5, 6, 7])}, {}]

    assert_answers_alike(plugin(source, DEVICE_ONLY), source, *(x | each for each in factors))


def test_a_weight_of_the_sessions_options_takes_the_files_place(plugin):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    factor = onnxruntime.OrtValue.ortvalue_from_numpy(np.float32([7, 8, 9]))
    options.add_initializer("factor", factor)
    session = onnxruntime.InferenceSession(scale(2), options, [PLUGIN], enable_fallback=False)

    for _ in range(2):
        assert session.run(None, {"x": np.ones((1, 3), np.float32)})[0].tolist() == [[7, 8, 9]]


def test_a_wrong_shape_hint_does_no_harm(plugin):
    nodes = [make_node("Sin", ["x"], ["a"]), make_node("Tanh", ["a"], ["y"])]
    file = onnx.load_from_string(model(nodes, {"x": (FLOAT, ["rows", 3])}, {"y": (FLOAT, [1, 3])}))
    file.graph.value_info.append(helper.make_tensor_value_info("a", FLOAT, [1, 3]))
    x = np.ones((4, 3), np.float32)

    [y] = plugin(file.SerializeToString(), DEVICE_ONLY).run(None, {"x": x})
    np.testing.assert_allclose(y, np.tanh(np.sin(x)), rtol=1e-5)


def test_threads_run_one_session_at_once(plugin, placement):
    session = plugin(scale(2), DEVICE_ONLY, **placement)

    def work(rows):
        x = np.full((rows, 3), rows, np.float32)
        return all((session.run(None, {"x": x})[0] == 2 * x).all() for _ in range(50))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(1, 9)))


def test_terminate_ends_an_endless_loop(plugin, placement):
    state = {"going": (TensorProto.BOOL, []), "before": (FLOAT, [])}
    turn = [
        make_node("Cos", ["before"], ["after"]),
        make_node("Less", ["after", "bound"], ["again"]),
    ]
    body = graph(
        turn, {"turn": (INT64, []), **state}, {"again": state["going"], "after": (FLOAT, [])}
    )
    loop = make_node("Loop", ["", "yes", "bound"], ["y"], body=body)
    source = model([loop], {"bound": (FLOAT, [])}, {"y": (FLOAT, [])}, {"yes": np.array(True)})
    session, options = plugin(source, DEVICE_ONLY, **placement), onnxruntime.RunOptions()

    threading.Timer(0.3, setattr, [options, "terminate", True]).start()
    with pytest.raises(Fail, match=r"Microtome.*terminate flag"):
        session.run(None, {"bound": np.array(2, np.float32)}, options)
    assert session.run(None, {"bound": np.array(0, np.float32)}) == [1]


def test_bad_data_gets_onnx_runtimes_own_error(plugin):
    session = plugin(lookup())
    with pytest.raises(InvalidArgument, match="idx=7 must be within the inclusive range"):
        session.run(None, {"index": np.int64([7])})
    assert session.run(None, {"index": np.int64([1])})[0] == [20]


def test_onnx_runtime_computes_a_run_that_is_beyond_the_quota(plugin, capfd):
    nodes = [make_node("MatMul", ["column", "row"], ["y"])]
    inputs = {"column": (FLOAT, ["n", 1]), "row": (FLOAT, [1, "n"])}
    source = model(nodes, inputs, {"y": (FLOAT, ["n", "n"])})
    small, large = (
        {"column": np.ones((n, 1), "f"), "row": np.ones((1, n), "f")} for n in (2, 2000)
    )

    assert_answers_alike(plugin(source, memory=8 << 20), source, small, large, large, small)
    assert capfd.readouterr().err.count("computes the runs that the device fails") == 1
    with pytest.raises(Fail, match="quota"):
        plugin(source, DEVICE_ONLY, memory=8 << 20).run(None, large)


def test_onnx_runtime_keeps_the_model_if_the_vf_is_not_there(plugin, capfd):
    session = plugin(DIGITS, vf=7)

    assert assignment(session)[0] == []
    assert "ONNX Runtime keeps the graph" in capfd.readouterr().err
    assert_answers_alike(session, DIGITS, {"X": PIXELS})


def test_a_session_outlives_a_reset_and_then_the_daemon(plugin, counted_vf, capfd):
    session = plugin(DIGITS)
    counted_vf.command("vf", "reset", "1")
    assert_answers_alike(session, DIGITS, {"X": PIXELS})
    assert counted_vf.ops() == {"digits": 1}
    assert "Microtome]" not in capfd.readouterr().err

    counted_vf.stop()
    assert_answers_alike(session, DIGITS, {"X": PIXELS})
    assert "computes the runs that the device fails" in capfd.readouterr().err

    counted_vf.start("--metrics", "127.0.0.1:0")
    assert_answers_alike(session, DIGITS, {"X": PIXELS})
    assert counted_vf.ops() == {"digits": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"core": 1}, 'no option "core"'),
        ({"threads": "many"}, 'threads cannot be "many"'),
        ({"vf": 1, "device": "cpu"}, "vf or device, not both"),
    ],
)
def test_a_wrong_option_is_named(plugin, options, message):
    with pytest.raises(Exception, match=message):
        plugin(DIGITS, **options)


def test_no_official_case_that_onnx_runtime_passes_fails_with_the_plugin(plugin):
    failures = []
    for case in all_cases():
        if "_expanded" not in case.name:
            result = judge(case, lambda source: plugin(source, threads=1), Exception)
            has_failed = result.verdict in (Verdict.REFUSED, Verdict.WRONG)
            if has_failed and run_case_in_onnx_runtime(case).verdict is Verdict.PASSED:
                failures.append(f"{case.name}: {result.message}")

    assert not failures, "\n".join(failures)
