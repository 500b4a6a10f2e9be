"""`InferenceSession` takes what ONNX Runtime's takes, and gives what it gives."""

import queue
import sys
import tracemalloc
import types

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from program import WATCHDOG_SECONDS
from python_support import (
    DIGITS,
    PIXELS,
    assert_same_results,
    identity,
    lookup,
    model,
    reference,
    sum_and_difference,
)
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

TABLE = np.arange(24, dtype=np.float32).reshape(8, 3)
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def described(session):
    ports = session.get_inputs() + session.get_outputs()
    return [(port.name, port.type, port.shape) for port in ports]


def assert_like_onnxruntime(session, source, feed, names=None):
    expected = reference(source)
    assert described(session) == described(expected)
    assert_same_results(session.run(names, feed), expected.run(names, feed))


@pytest.mark.parametrize("rows", [1, 2, 20])
def test_the_example_gives_labels_and_dictionaries(microtome, placement, rows):
    session = microtome.InferenceSession(DIGITS, **placement)

    assert_like_onnxruntime(session, DIGITS, {"X": PIXELS[:rows]})


@pytest.mark.parametrize("form", [str, lambda path: path, lambda path: path.read_bytes()])
def test_a_model_is_a_name_a_path_or_bytes(microtome, form):
    session = microtome.InferenceSession(path_or_bytes=form(DIGITS))

    assert_like_onnxruntime(session, DIGITS, {"X": PIXELS})


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("labels", [["spam", "Eßbar", "猫"], [7, -3, 100], ["no", "yes"]], ids=str)
@pytest.mark.parametrize("kind", [LogisticRegression, RandomForestClassifier])
def test_a_classifier_keeps_its_labels(microtome, random, kind, labels, zipmap):
    features = random.normal(size=(60, 4)).astype(np.float32)
    settings = {"n_estimators": 5, "max_depth": 3} if kind is RandomForestClassifier else {}
    trained = kind(random_state=0, **settings).fit(features, random.choice(labels, 60))
    source = to_onnx(trained, features[:1], options={"zipmap": zipmap}).SerializeToString()
    session = microtome.InferenceSession(source)

    assert_like_onnxruntime(session, source, {"X": features})
    assert_like_onnxruntime(session, source, {"X": features[:1]}, [session.get_outputs()[1].name])


@pytest.mark.parametrize("form", [list, np.array, lambda words: np.array(words, object)])
def test_strings_go_in_and_come_out_known_to_the_model_or_not(microtome, form):
    nodes = [
        helper.make_node(
            "LabelEncoder",
            ["word"],
            ["number"],
            domain="ai.onnx.ml",
            keys_strings=["one", "twö"],
            values_int64s=[1, 2],
        ),
        helper.make_node("Identity", ["word"], ["echo"]),
    ]
    words, numbers = (TensorProto.STRING, [None]), (TensorProto.INT64, [None])
    source = model(nodes, {"word": words}, {"number": numbers, "echo": words})
    feed = {"word": form(["twö", "three", "one", "", "three"])}

    assert_like_onnxruntime(microtome.InferenceSession(source), source, feed)


def test_an_unknown_string_costs_no_copy_of_the_known_ones(microtome):
    keys = [f"key {number}" for number in range(20_000)]
    attributes = {"keys_strings": keys, "values_strings": keys[::-1], "default_string": "none"}
    node = helper.make_node("LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", **attributes)
    words = (TensorProto.STRING, [None])
    source, feed = model([node], {"x": words}, {"y": words}), {"x": ["key 7", "stranger"]}
    session = microtome.InferenceSession(source)
    assert_like_onnxruntime(session, source, feed)

    tracemalloc.start()
    session.run(None, feed)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(keys)


@pytest.mark.parametrize(("fixed", "given"), [(1, 3), (1, 0), (2, 4), (2, 1)])
def test_a_fixed_first_axis_is_held_to_as_by_onnxruntime(microtome, fixed, given):
    source, feed = identity(shape=[fixed, 1, 1]), {"x": np.ones((given, 1, 1), np.float32)}

    with pytest.raises(Exception, match=f"Got: {given} Expected: {fixed}"):
        reference(source).run(None, feed)
    with pytest.raises(microtome.InvalidArgument, match=f'"x" has {given} .* takes {fixed}'):
        microtome.InferenceSession(source).run(None, feed)


@pytest.mark.parametrize(
    "names", [None, [], ["difference"], ("difference", "sum"), ["sum", "sum"]], ids=str
)
def test_outputs_come_as_they_are_asked_for(microtome, names):
    source = sum_and_difference()
    feed = {"b": TABLE[::-1], "a": TABLE}

    assert_like_onnxruntime(microtome.InferenceSession(source), source, feed, names)


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


ACCEPTED_BY_BOTH = {
    "every other row": TABLE[::2],
    "reversed": TABLE[::-1, ::-1],
    "column-major": np.asfortranarray(TABLE),
    "broadcast": np.broadcast_to(np.float32(2), (5, 3)),
    "misaligned and read-only": misaligned(TABLE),
    "no rows": TABLE[:0],
    "list of floats": TABLE.tolist(),
    "list of integers": [[1, 2, 3]],
    "list of arrays of another type": list(TABLE.astype(np.float64)),
    "OrtValue": onnxruntime.OrtValue.ortvalue_from_numpy(TABLE),
}


@pytest.mark.parametrize("value", ACCEPTED_BY_BOTH.values(), ids=ACCEPTED_BY_BOTH)
def test_an_input_may_have_any_layout(microtome, value):
    assert_like_onnxruntime(microtome.InferenceSession(identity()), identity(), {"x": value})


@pytest.mark.parametrize("value", [TABLE.astype(">f4"), memoryview(TABLE), tuple(TABLE.tolist())])
def test_so_may_one_that_onnxruntime_misreads_or_refuses(microtome, value):
    feed = types.MappingProxyType({"x": value})

    assert_same_results(microtome.InferenceSession(identity()).run(None, feed), [TABLE])


@pytest.mark.parametrize("shape", [(), (2, 3)], ids=str)
@pytest.mark.parametrize("code", "?bBhHiIlqLefd")
def test_every_type_of_number_keeps_its_name_and_values(microtome, code, shape):
    array = np.arange(1, np.prod(shape) + 1).reshape(shape).astype(code)
    source = identity(helper.np_dtype_to_tensor_dtype(array.dtype), shape)

    assert_like_onnxruntime(microtome.InferenceSession(source), source, {"x": array})


def test_bfloat16_is_that_of_ml_dtypes(microtome):
    array = TABLE.astype(ml_dtypes.bfloat16)
    session = microtome.InferenceSession(identity(TensorProto.BFLOAT16))

    assert session.get_inputs()[0].type == "tensor(bfloat16)"
    assert_same_results(session.run(None, {"x": array}), [array])


def test_open_axes_are_named_or_none(microtome):
    source = identity(shape=[-1, "tokens", 3])
    feed = {"x": TABLE.reshape(2, 4, 3)}

    assert_like_onnxruntime(microtome.InferenceSession(source), source, feed)


def test_a_result_is_the_callers_own(microtome, placement):
    session = microtome.InferenceSession(identity(), **placement)
    [first] = session.run(None, {"x": TABLE})
    [second] = session.run(None, {"x": -TABLE})
    del session
    second += 1

    assert_same_results([first, second], [TABLE, 1 - TABLE])


@pytest.mark.parametrize("filled", [True, False])
def test_the_metadata_is_the_files(microtome, filled):
    proto = onnx.load_from_string(identity())
    if filled:
        proto.producer_name, proto.domain, proto.model_version = "pytorch", "org.example", 12
        proto.doc_string, proto.graph.doc_string = "Über", "the graph"
        helper.set_model_props(proto, {"names": "{0: 'person'}", "stride": "32"})
    source = proto.SerializeToString()

    found = vars(microtome.InferenceSession(source).get_modelmeta())
    expected = reference(source).get_modelmeta()
    assert found == {name: getattr(expected, name) for name in dir(expected) if name[0] != "_"}


@pytest.mark.parametrize("whose", ["microtome", "onnxruntime"])
def test_the_usual_tuning_is_accepted_from_either_package(microtome, whose):
    runtime = microtome if whose == "microtome" else onnxruntime
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = runtime.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")

    session = microtome.InferenceSession(identity(), options, [CPU], [{"arena": 1}])
    outputs = session.run(
        output_names=["y"], input_feed={"x": TABLE}, run_options=runtime.RunOptions()
    )

    assert_same_results(outputs, [TABLE])
    assert session.get_session_options().intra_op_num_threads == 1
    assert session.get_providers() == [CPU]
    assert session.get_provider_options() == {CPU: {"arena": "1"}}


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_the_options_have_onnxruntimes_fields_and_defaults(microtome, name):
    theirs, ours = getattr(onnxruntime, name)(), getattr(microtome, name)()
    values = {field: getattr(theirs, field) for field in dir(theirs) if field[0] != "_"}

    for field, value in values.items():
        if not callable(value):
            assert getattr(ours, field) == getattr(value, "value", value), field


def test_an_option_that_would_write_a_file_warns(microtome):
    with pytest.warns(UserWarning, match="enable_profiling writes no file") as caught:
        microtome.InferenceSession(identity(), microtome.SessionOptions(enable_profiling=True))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("first", "warning"),
    [((CUDA, {"device_id": 99}), "falling back.*cuda:99"), ("CoreMLExecutionProvider", "CoreML")],
)
def test_a_provider_that_is_absent_warns_and_falls_back(microtome, first, warning):
    with pytest.warns(UserWarning, match=warning) as caught:
        session = microtome.InferenceSession(DIGITS, providers=[first, CPU])

    assert caught[0].filename == __file__
    assert session.get_providers() == [CPU]
    assert_like_onnxruntime(session, DIGITS, {"X": PIXELS})


@pytest.fixture
def small_gpu(microtome, monkeypatch):
    """Makes the GPU a CPU device with little memory. Gives a model, and a feed too large for it."""
    providers = sys.modules["microtome._providers"]
    monkeypatch.setattr(providers, "_gpu", lambda _: {"device": "cpu", "memory": 2**20})
    port = (TensorProto.FLOAT, [1, "length"])
    source = model([helper.make_node("Neg", ["x"], ["y"])], {"x": port}, {"y": port})
    return source, {"x": np.ones((1, 2**20), np.float32)}


def test_a_run_that_fails_on_the_gpu_is_repeated_on_the_cpu(microtome, small_gpu):
    source, feed = small_gpu
    session = microtome.InferenceSession(source, providers=[CUDA, CPU])

    with pytest.warns(UserWarning, match="falling back to the CPU.*quota") as caught:
        assert_same_results(session.run(None, feed), [-feed["x"]])
    assert caught[0].filename == __file__
    assert session.device_info()["memory_bytes"] > 2**20


def test_a_mistake_or_a_users_choice_keeps_a_session_on_its_gpu(microtome, small_gpu):
    source, feed = small_gpu
    session = microtome.InferenceSession(source, providers=[CUDA, CPU])

    with pytest.raises(microtome.InvalidArgument):
        session.run(None, {})
    with pytest.raises(microtome.Error, match="`terminate` is set"):
        session.run(None, feed, microtome.RunOptions(terminate=True))
    session.disable_fallback()
    with pytest.raises(microtome.OutOfMemory):
        session.run(None, feed)
    assert session.device_info()["memory_bytes"] == 2**20


def test_a_failed_change_of_providers_leaves_the_session_working(microtome):
    session = microtome.InferenceSession(DIGITS, enable_fallback=False)

    with pytest.raises(microtome.Error, match="cuda:99"):
        session.set_providers([CUDA], [{"device_id": 99}])
    assert_like_onnxruntime(session, DIGITS, {"X": PIXELS})


def test_the_environment_moves_unchanged_code_to_a_vf(microtome, daemon, monkeypatch):
    daemon.start()
    monkeypatch.setenv("MICROTOME_VF", "1")

    session = microtome.InferenceSession(DIGITS, providers=[CUDA, CPU])
    assert_like_onnxruntime(session, DIGITS, {"X": PIXELS})
    assert daemon.vf()["state"] == "assigned"
    assert daemon.vf()["compute_ns"] > 0


def test_inline_keeps_a_device_off_the_vf_of_the_environment(microtome, monkeypatch):
    monkeypatch.setenv("MICROTOME_VF", "1")

    with pytest.raises(microtome.Error):
        microtome.Device()
    assert microtome.Device(inline=True).info()["backend"].startswith("cpu")


def test_run_async_reports_results_and_errors(microtome):
    session, calls = microtome.InferenceSession(identity()), queue.Queue()

    session.run_async(None, {"x": TABLE}, lambda *call: calls.put(call), "mine")
    outputs, *rest = calls.get(timeout=WATCHDOG_SECONDS)
    assert rest == ["mine", ""]
    assert_same_results(outputs, [TABLE])

    session.run_async(None, {}, lambda *call: calls.put(call), None)
    assert 'input "x" is missing' in calls.get(timeout=WATCHDOG_SECONDS)[2]


MISTAKES = {
    'input "x" is missing: the model takes ["x"], and was given ["X"]': (None, {"X": TABLE}),
    'there is no input "mask"': (None, {"x": TABLE, "mask": TABLE}),
    'there is no output "z": the model gives ["y"]': (["z"], {"x": TABLE}),
    'a dictionary with the keys ["x"], not ndarray': (None, TABLE),
    'input "x" holds float64, where float32 is needed': (None, {"x": TABLE.astype(float)}),
    'input "x" is not an array of float32': (None, {"x": [[1, 2, 3], [4]]}),
    'input "x" is None': (None, {"x": None}),
    'input "x" has 2 columns, the model takes 3': (None, {"x": TABLE[:, :2]}),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_and_the_next_call_works(microtome, message):
    session = microtome.InferenceSession(identity())

    with pytest.raises(microtome.InvalidArgument) as caught:
        session.run(*MISTAKES[message])
    assert message in str(caught.value)
    assert isinstance(caught.value, ValueError)
    assert_same_results(session.run(None, {"x": TABLE}), [TABLE])


def test_a_bad_index_is_traced_to_its_row(microtome, placement):
    session = microtome.InferenceSession(lookup(), **placement)

    with pytest.raises(microtome.InvalidArgument, match=r"row 2 of 3: .* index 9"):
        session.run(None, {"index": [0, 9, 1]})


def test_what_cannot_be_opened_says_why(microtome, tmp_path):
    attempts = [
        (FileNotFoundError, "absent.onnx", [tmp_path / "absent.onnx"], {}),
        (microtome.InvalidModel, "ONNX", [b"label,pixel\n"], {}),
        (TypeError, "a path or the bytes.*ModelProto", [onnx.ModelProto()], {}),
        (TypeError, "provider", [DIGITS], {"provider": [CPU]}),
        (microtome.InvalidArgument, "providers is a list", [DIGITS, None, CPU], {}),
        (microtome.InvalidArgument, '"gpu".*cuda:N', [DIGITS], {"device": "gpu"}),
        (microtome.InvalidArgument, "not both", [DIGITS], {"device": "cpu", "vf": 1}),
        (microtome.NotFound, "is `microtome serve` running", [DIGITS], {"vf": 1}),
        (MemoryError, "quota", [DIGITS], {"memory": 1000}),
    ]
    for kind, message, arguments, keywords in attempts:
        with pytest.raises(kind, match=message):
            microtome.InferenceSession(*arguments, **keywords)


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("memory", "1GiB"),
        ("memory", 1e9),
        ("cores", 1),
        ("cores", "0-1"),
        ("threads", 1.5),
        ("device", 0),
        ("precision", 16),
        ("inline", "yes"),
    ],
)
def test_a_keyword_of_the_wrong_type_is_named(microtome, keyword, value):
    message = f"^{keyword} is .*, not {value!r}$"
    with pytest.raises(TypeError, match=message):
        microtome.InferenceSession(DIGITS, **{keyword: value})
    with pytest.raises(TypeError, match=message):
        microtome.Device(**{keyword: value})


def test_providers_in_the_place_of_the_options_are_not_ignored_in_silence(microtome):
    with pytest.warns(UserWarning, match=r"write providers=\['CUDAExecutionProvider'\]"):
        session = microtome.InferenceSession(DIGITS, ["CUDAExecutionProvider"])
    assert session.get_providers() == [CPU]


def test_a_session_counts_its_rows(microtome, placement):
    session = microtome.InferenceSession(identity(), **placement)
    session.run(None, {"x": TABLE})

    assert session.xstats()["rows"] == len(TABLE)
    assert session.device_info()["backend"].startswith("cpu")


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
@pytest.mark.parametrize(
    ("axis", "given", "expanded"),
    [(0, [3, 1, 1], [3, 5, 6]), (0, [3, 1, 1], [3, 4, 6]), (1, [2, 3, 1], [2, 3, 6])],
)
def test_indices_that_are_expanded_move_whole_rows(microtome, reduction, axis, given, expanded):
    nodes = [
        helper.make_node("Expand", ["rows", "shape"], ["indices"]),
        helper.make_node("GatherElements", ["x", "indices"], ["taken"], axis=axis),
        helper.make_node("Neg", ["taken"], ["updates"]),
        helper.make_node(
            "ScatterElements", ["x", "indices", "updates"], ["y"], axis=axis, reduction=reduction
        ),
    ]
    table = (TensorProto.FLOAT, [4, 5, 6])
    outputs = {"taken": (TensorProto.FLOAT, expanded), "y": table}
    inputs = {"x": table, "rows": (TensorProto.INT64, given)}
    source = model(nodes, inputs, outputs, {"shape": np.array(expanded)})

    x = np.random.default_rng(1).standard_normal(table[1], np.float32)
    feed = {"x": x, "rows": np.resize([2, -1, 2, 0], given)}
    assert_like_onnxruntime(microtome.InferenceSession(source), source, feed)


def test_large_outputs_belong_to_their_caller_and_outlive_the_session(microtome, placement):
    session = microtome.InferenceSession(sum_and_difference(), **placement)
    a = np.arange(300_000, dtype=np.float32).reshape(-1, 3)
    kept = []
    for offset in range(4):
        total, _ = session.run(None, {"a": a, "b": np.full_like(a, offset)})
        total += 1
        kept.append(total[1:])
    del session, total

    for offset, rows in enumerate(kept):
        np.testing.assert_array_equal(rows, a[1:] + offset + 1)


def test_a_large_input_may_lie_at_any_address(microtome):
    x = np.zeros(120_001, np.uint8)[1:].view(np.float32).reshape(-1, 3)
    x[:] = np.arange(3)
    [y] = microtome.InferenceSession(identity()).run(None, {"x": x})
    np.testing.assert_array_equal(y, x)
    assert not np.shares_memory(x, y)
