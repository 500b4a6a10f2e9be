"""Which models are loaded, and where, as the folder and the devices change under the gateway."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import onnx
import pytest
from gateway_support import PROTOCOLS, add, adder, model, put, request
from onnx import TensorProto, helper
from served import Served, eventually
from tritonclient.utils import InferenceServerException


@contextmanager
def asking(gateway, *names):
    """Asks each model over and over, and fails if a request does. Gives the set of the answers."""
    is_done, answers = threading.Event(), set()

    def ask(name):
        while not is_done.wait(0.005):
            answers.add(add(gateway, name))

    with ThreadPoolExecutor(len(names)) as threads:
        clients = [threads.submit(ask, name) for name in names]
        try:
            yield answers
        finally:
            is_done.set()
            for each in clients:
                each.result()


def reasons(gateway):
    index = gateway.ask("/v2/repository/index", {})
    return " ".join(each["reason"] for each in index if each["state"] == "UNAVAILABLE")


def large(value, megabytes=16):
    """Gives `value` for 0, from a table of this size."""
    nodes = [
        helper.make_node("Cast", ["x"], ["index"], to=TensorProto.INT64),
        helper.make_node("Gather", ["table", "index"], ["y"]),
    ]
    x, y = [(name, TensorProto.FLOAT, ["n", 2]) for name in "xy"]
    return model(nodes, [x], [y], table=np.arange(megabytes << 18, dtype=np.float32) + value)


def test_each_layout_is_found_and_loads_at_its_first_use(serve, models):
    paths = ["a/3/model.onnx", "b/onnx/model.onnx", "c/model.onnx", "d/1/model.onnx/model.onnx"]
    for step, path in enumerate([*paths, "e/only.onnx"]):
        put(models / path, adder(step))
    put(models / "a/2/model.onnx", adder(-1))
    put(models / "notes/readme.txt", "no model")

    with serve() as gateway:
        assert [each["name"] for each in gateway.ask("/v2/repository/index", b"")] == list("abcde")
        assert gateway.loaded() == {}
        assert [add(gateway, name) for name in "abcde"] == [0, 1, 2, 3, 4]
        assert set(gateway.loaded()) == set("abcde")

        put(models / "f/model.onnx", adder(5))
        assert add(gateway, "f") == 5
        shutil.rmtree(models / "a")
        eventually(lambda: gateway.call("/v2/models/a")[0] == 404)


@pytest.mark.parametrize(
    ("policy", "served"),
    [
        ("all {}", [1, 2, 10]),
        ("latest { num_versions: 2 }", [2, 10]),
        ("specific { versions: [1] }", [1]),
    ],
)
def test_a_version_policy_chooses_what_is_served(serve, models, policy, served):
    for version in (1, 2, 10):
        put(models / f"m/{version}/sum.onnx", adder(version))
    put(
        models / "m/config.pbtxt",
        f'default_model_filename: "sum.onnx" version_policy {{ {policy} }}',
    )

    with serve() as gateway:
        assert gateway.ask("/v2/models/m")["versions"] == list(map(str, served))
        assert [add(gateway, "m", version) for version in served] == served
        assert add(gateway, "m") == served[-1]


def test_a_setting_that_would_change_answers_is_refused_by_name(serve, models):
    causes = {
        "sequence_batching { }": '"sequence_batching" is not supported',
        "ensemble_scheduling { }": '"ensemble_scheduling" is not supported',
        "model_transaction_policy { decoupled: true }": '"decoupled" is not supported',
        'input { name: "x" allow_ragged_batch: true }': '"allow_ragged_batch" is not supported',
        'backend: "python"': 'backend is "python"',
        'input { name: "x" data_type: TYPE_INT32 }': "config.pbtxt says TYPE_INT32",
        'input { name: "x" dims: [1, 3] }': "config.pbtxt gives it [1, 3]",
        'output { name: "z" }': 'no output "z"',
        "\ninput [ {": "line 2: expected the name of a setting",
    }
    for number, setting in enumerate(causes):
        put(models / f"m{number}/1/model.onnx", adder(1))
        put(models / f"m{number}/config.pbtxt", setting)
    put(models / "sound/model.onnx", adder(1))

    with serve() as gateway:
        for number, cause in enumerate(causes.values()):
            status, answer = gateway.call(f"/v2/models/m{number}/infer", {"inputs": []})
            assert status == 400
            assert cause in answer["error"]
            assert cause in reasons(gateway)
        assert add(gateway, "sound") == 1


def test_a_new_version_takes_over_with_no_failed_request_and_a_broken_one_does_not(serve, models):
    put(models / "m/1/model.onnx", adder(1))
    with serve() as gateway, asking(gateway, "m", "m") as answers:
        eventually(lambda: answers)
        put(models / "m/2/model.onnx", adder(2).SerializeToString()[:40])
        eventually(lambda: "m/2/model.onnx" in reasons(gateway))
        assert answers == {1}

        put(models / "m/2/model.onnx", adder(2))
        eventually(lambda: 2 in answers)
        put(models / "m/2/model.onnx", adder(3))
        eventually(lambda: 3 in answers)
        assert reasons(gateway) == ""


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_client_unloads_and_loads_a_model(serve, models, protocol):
    put(models / "m/1/model.onnx", adder(1))
    with serve() as gateway:
        client = gateway.client(protocol)
        client.triton.load_model("m")
        assert set(gateway.loaded()) == {"m"}

        client.triton.unload_model("m")
        assert not client.triton.is_model_ready("m")
        assert (gateway.loaded(), reasons(gateway)) == ({}, "unloaded")

        put(models / "m/2/model.onnx", adder(2))
        client.triton.load_model("m")
        assert add(gateway, "m") == 2
        assert "'version': '2'" in str(client.describe("get_model_repository_index"))
        with pytest.raises(InferenceServerException, match='"config" is not supported'):
            client.triton.load_model("m", config="{}")


def test_the_least_recently_used_model_leaves_when_the_quota_is_full(serve, models):
    names = [f"m{number}" for number in range(8)]
    for number, name in enumerate(names):
        put(models / name / "model.onnx", large(number, 8))
    put(models / "huge/model.onnx", large(0, 64))

    with serve("--memory", "56MiB") as gateway:
        for number, name in enumerate(names):
            assert (add(gateway, name), add(gateway, "m0")) == (number, 0)
        loaded = set(gateway.loaded())
        assert 2 <= len(loaded) < len(names)
        assert loaded == {"m0", *names[1 - len(loaded) :]}

        status, answer = gateway.call("/v2/models/huge/ready")
        assert status == 400
        assert "quota" in answer["error"]
        assert set(gateway.loaded()) == loaded

        with asking(gateway, *names) as answers:
            eventually(lambda: len(answers) == len(names))


def test_no_path_outside_the_folder_is_read(serve, models, tmp_path):
    outside = tmp_path / "outside"
    put(outside / "model.onnx", adder(1))
    put(outside / "labels", "secret")
    (models / "folder").symlink_to(outside)
    (models / "file").mkdir()
    (models / "file/model.onnx").symlink_to(outside / "model.onnx")
    put(models / "labels/model.onnx", adder(1))
    put(
        models / "labels/config.pbtxt",
        'output { name: "y" label_filename: "../../outside/labels" }',
    )
    put(models / "named/config.pbtxt", f'default_model_filename: "{outside}/model.onnx"')

    weighty = adder(1)
    put(outside / "step", weighty.graph.initializer[0].raw_data)
    onnx.external_data_helper.set_external_data(weighty.graph.initializer[0], "step")
    weighty.graph.initializer[0].ClearField("raw_data")
    put(models / "weights/model.onnx", weighty)
    (models / "weights/step").symlink_to(outside / "step")

    put(models / "sound/model.onnx", adder(1))
    (models / "alias").symlink_to("sound")

    with serve() as gateway:
        for name in ("folder", "file", "labels", "named"):
            assert "leads outside the folder" in gateway.call(f"/v2/models/{name}")[1]["error"]
        assert "not a file inside" in gateway.call("/v2/models/weights")[1]["error"]
        assert gateway.call("/v2/models/..%2Foutside")[0] == 404
        assert gateway.call("/v2/repository/models/..%2Foutside/load", {})[0] == 404
        assert add(gateway, "alias") == 1


def test_models_share_two_vfs_and_outlive_a_reset_and_a_restart(
    serve, models, executable, tmp_path
):
    put(models / "one/model.onnx", adder(1))
    put(models / "two/model.onnx", adder(2))
    host = Served(executable, tmp_path)
    gateway = serve("--vf", 1, "--vf", 2, MICROTOME_RUN_DIR=host.run_directory)

    def loads():
        return gateway.metric("loads_total")

    with ExitStack() as stack:
        daemon = stack.enter_context(host).serve()
        stack.enter_context(gateway)
        answers = stack.enter_context(asking(gateway, "one", "two"))
        eventually(lambda: answers == {1, 2})
        assert sorted(gateway.loaded().values()) == ["vf 1", "vf 2"]

        host.command("vf", "reset", 1)
        eventually(lambda: loads() == 3)
        eventually(lambda: gateway.metric("device_up") == 2)

        daemon.terminate()
        daemon.wait()
        eventually(lambda: gateway.call("/v2/health/ready")[0] == 503)
        assert gateway.call("/v2/health/live")[0] == 200
        host.serve()
        eventually(lambda: loads() >= 5)
        assert gateway.ask("/v2/models/two/infer", request(x=np.ones((1, 2), np.float32)))
