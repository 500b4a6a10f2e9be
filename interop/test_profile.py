"""`microtome profile` and `metrics`, against ONNX Runtime's tensors and arithmetic done here."""

import json
import os
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from graphs import Graph
from oracle import Oracle
from served import DIGITS


def call_json(microtome, *arguments):
    result = microtome.call(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def profile(microtome, model, rows, *flags):
    [inputs] = microtome.write_inputs({"x": rows})
    return call_json(microtome, "profile", microtome.write_model(model), "--input", inputs, *flags)


def small_cnn(random):
    """The graph, and the tensor that each of its three layers ends in."""
    graph = Graph(random, oldest=13)
    image = graph.input(["N", 3, 10, 10])
    first = graph.node("Relu", graph.node("Conv", image, graph.weight([8, 3, 3, 3], 27)))
    second = graph.node("Conv", first, graph.weight([4, 8, 3, 3], 72))
    scores = graph.node("MatMul", graph.node("Flatten", second), graph.weight([144, 5], 144))
    return graph, [first, second, scores]


def test_one_table_has_the_work_and_the_ranges_of_every_pass_under_the_files_names(
    microtome, random
):
    graph, tensors = small_cnn(random)
    rows = graph.draw_inputs(6)["x"]
    report = profile(microtome, graph.finish(tensors[-1]), rows, "--batch", 2, "--runs", 3)
    expected = Oracle(graph.finish(*tensors)).run({"x": rows})

    assert [each[0] for each in report["passes"][:3]] == ["queue", "layers", "values"]
    layers = [layer for layer in report["layers"] if layer["nodes"]]
    assert [layer["nodes"] for layer in layers] == [["Conv0", "Relu1"], ["Conv2"], ["MatMul4"]]
    flops = [8 * 64 * (2 * 27 + 1), 4 * 36 * 2 * 72, 5 * 2 * 144]
    assert [layer["flops"] for layer in layers] == [2 * each for each in flops]
    assert layers[1]["bytes"] == 4 * (2 * (8 * 64 + 4 * 36) + 4 * 72)

    for layer, name in zip(layers, tensors, strict=True):
        tensor = expected[name]
        assert layer["elements"] == tensor.size
        assert [layer["min"], layer["max"]] == pytest.approx([tensor.min(), tensor.max()], abs=1e-4)
        assert layer["flops_per_s"] == pytest.approx(1e9 * layer["flops"] / layer["time_ns"])
        assert "saturated" not in layer

    latency = report["groups"]["latency"]
    parts = [latency[f"{part}_ns"] for part in ["waiting", "copying", "computing"]]
    assert sum(parts) == latency["latency_ns"]
    assert report["groups"]["queue"]["rows"] == 2


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 3), (np.int8, -128), (np.uint8, 0)])
def test_saturation_counts_the_ends_of_the_type_but_not_its_zero(microtome, random, dtype, zero):
    graph = Graph(random, oldest=13, newest=21)
    scales = [graph.constant(0.005), graph.constant(zero, dtype)]
    model = graph.finish(graph.node("QuantizeLinear", graph.input(["N", 500]), *scales))
    rows = graph.draw_inputs(4)["x"]
    [expected] = Oracle(model).run({"x": rows}).values()

    [layer] = profile(microtome, model, rows, "--groups", "values", "--runs", 4)["layers"]
    ends = {np.iinfo(dtype).min, np.iinfo(dtype).max} - {zero}
    assert layer["saturated"] == np.isin(expected, list(ends)).sum() > 0
    assert "time_ns" not in layer


@pytest.mark.parametrize("batch", [1, 200])
def test_names_stay_text_and_the_slices_of_a_trace_never_overlap(microtome, random, batch):
    graph, tensors = small_cnn(random)
    name = graph.nodes[2].name = '"}]\x1b[2J\n<b>层'
    model, trace = microtome.write_model(graph.finish(tensors[-1])), microtome.folder / "t.json"

    result = microtome.call(
        "profile", model, "--groups", "values", "--batch", batch, "--trace", trace
    )
    assert '"}]\\u{1b}[2J\\n<b>层  Conv' in result.stdout

    events = json.loads(trace.read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert name in [each["name"] for each in slices]
    assert all("max" in each["args"] and each["dur"] > 0 for each in slices)
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in pairwise(slices))


@pytest.fixture
def hardware_groups(microtome):
    """The `cpu-*` groups that are available. The test is skipped where perf has no counters."""
    listed = {group["name"]: group for group in call_json(microtome, "metrics", "list")}
    if reason := listed["cpu-cycles"]["reason"]:
        offered = any(Path("/sys/bus/event_source/devices").glob("*/events/inst*"))
        assert not (offered and "no such counter" in reason)
        pytest.skip(f"no hardware counters: {reason}")
    return {name: it for name, it in listed.items() if name.startswith("cpu-") and it["available"]}


@pytest.fixture
def one_thread():
    """With two processors a device has one thread, so that no other takes part of a launch."""
    processors = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(processors)[:2])
    yield
    os.sched_setaffinity(0, processors)


def test_hardware_counters_follow_the_work(microtome, random, hardware_groups, one_thread):
    width, lanes = 256, 16
    graph = Graph(random, oldest=13)
    product = graph.node("MatMul", graph.input(["N", width]), graph.weight([width, width], width))
    model, rows = graph.finish(product), graph.draw_inputs(4)["x"]
    flags = ["--groups", ",".join(hardware_groups)]
    few, many = (profile(microtome, model, rows, *flags, "--batch", it) for it in [64, 256])

    for name, group in hardware_groups.items():
        total, other = (many["groups"][name][metric["name"]] for metric in group["metrics"])
        assert total > 0
        assert name == "cpu-cycles" or other <= total

    [less, more] = (report["groups"]["cpu-cycles"]["instructions"] for report in [few, many])
    assert less >= 64 * width * width / lanes
    assert more / less == pytest.approx(4, rel=0.2)


def test_a_trace_never_replaces_the_model(microtome):
    model = microtome.write("model.onnx", DIGITS.read_bytes())
    result = microtome.call("profile", model, "--trace", model)
    assert (result.returncode, model.read_bytes()) == (1, DIGITS.read_bytes())


def test_groups_are_listed_with_a_reason_and_planned(microtome):
    groups = {group["name"]: group for group in call_json(microtome, "metrics", "list")}
    assert all(group["available"] == (group["reason"] is None) for group in groups.values())
    assert groups["gpu-dram"]["reason"] == "the device is not a GPU"

    passes = call_json(microtome, "metrics", "plan", "latency", "layers", "os", "values", "os")
    assert passes == [["latency", "os"], ["layers"], ["values"]]

    for command in [("metrics", "plan"), ("profile", DIGITS, "--groups")]:
        for name, cause in [("gpu-dram", "not a GPU"), ("speed", "there are queue, latency")]:
            result = microtome.call(*command, name)
            assert (result.returncode, result.stdout) == (1, "")
            assert cause in result.stderr
