"""Every `CASE` of the C clients, in each mode of the loader and on VFs."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from host import Host
from oracle import Oracle, close

from .models import DIGITS, ODD_INPUT, ODD_KERNEL
from .rig import CLIENTS, LOADER_MODES, VF_MEMORY, Daemon, output_of

everywhere = pytest.mark.parametrize(
    "mode", [*LOADER_MODES, "vf", pytest.param("gpu_vf", marks=pytest.mark.card)]
)

CASES = [
    pytest.param(name, id=f"{source.stem}.{name}")
    for source in sorted(CLIENTS.glob("*.c"))
    for name in re.findall(r"^CASE\((\w+)\)", source.read_text(), re.MULTILINE)
]


@pytest.fixture(scope="module")
def vf(executable, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("daemon") / "run"
    with Daemon(executable, run_directory):
        yield run_directory / "vf1"


@pytest.fixture(scope="module")
def gpu_vf(executable, card, tmp_path_factory):
    flags = ["--device", card, "--vf-memory", str(VF_MEMORY)]
    with Host(executable, tmp_path_factory.mktemp("daemon"), 2, flags) as host:
        yield host.socket(1)


@pytest.fixture
def client(request, client, mode):
    if mode.endswith("vf"):
        vf = request.getfixturevalue(mode)
        client.environment |= {"MICROTOME_VF": str(vf), "CLIENT_MODE": "vf"}
    return client


@everywhere
@pytest.mark.parametrize("name", CASES)
def test_case(client, name):
    client.run(name)


@everywhere
def test_random_programs_give_the_same_memory_replayed_as_run_directly(client, random):
    client.run("check_random_programs", random.integers(1 << 30))


@everywhere
def test_a_classifier_agrees_with_onnx_runtime(client, random, tmp_path):
    model = onnx.load(DIGITS)
    pixels = random.integers(0, 17, (67, 64)).astype(np.float32)
    labels, scores = Oracle(model).run({model.graph.input[0].name: pixels}).values()

    pixels.tofile(tmp_path / "pixels")
    client.run("classify_digits", len(pixels))
    close(np.fromfile(tmp_path / "labels", np.int64), labels, "labels")
    close(np.fromfile(tmp_path / "scores", np.float32).reshape(-1, 10), scores, "scores")


@everywhere
def test_the_sample_collects_every_available_group_in_the_fewest_passes(client, executable):
    def microtome(*arguments):
        printed = output_of(executable, "metrics", *arguments, "--json", env=client.environment)
        return json.loads(printed)

    passes = client.json("collect_every_group")
    reports = {name: reports for groups in passes for name, reports in groups.items()}

    available = [group["name"] for group in microtome("list") if group["available"]]
    assert sorted(name for groups in passes for name in groups) == sorted(available)
    assert len(passes) == len(microtome("plan", *available)) > 1
    assert all(reports.values())

    # Three launches of five rows, each of which sums four of -1, 0, 1, 2 or 3 in four ways.
    (queue,), (latency,) = reports["queue"], reports["latency"]
    assert (queue["ops"], queue["rows"]) == (3, 15)
    parts = latency["waiting_ns"] + latency["copying_ns"] + latency["computing_ns"]
    assert latency["latency_ns"] == parts > 0

    (layer,), (values,) = reports["layers"], reports["values"]
    assert layer["flops"] == 15 * 4 * 4 * 2
    assert (values["elements"], values["min"], values["max"]) == (60, -4, 12)
    assert values["saturated"] is None


def test_graphviz_draws_a_dump_with_its_names_as_text(client, tmp_path):
    def drawn(name):
        """The lines of each node."""
        picture = ElementTree.fromstring(output_of("dot", "-Tsvg", tmp_path / name))
        nodes = picture.iterfind(".//{*}g[@class='node']")
        return [[line.text for line in node.iterfind("{*}text")] for node in nodes]

    source, target = client.run("dump_a_graph").split()

    launch, *copies = drawn("detailed.dot")
    assert launch[:4] == [
        f"launch {ODD_KERNEL}",
        "rows: 3",
        f"in {ODD_INPUT}: float32[1, 4] = host {source}, 48 bytes",
        f"out y: float32[1, 4] = device {target}, 48 bytes",
    ]
    assert drawn("simple.dot") == [node[:1] for node in [launch, *copies]]


def test_a_reset_ends_a_wait_that_is_never_signalled(client, daemon, executable):
    client.run("outlive_a_reset", executable, MICROTOME_VF="1")


def test_a_child_of_a_fork_loses_its_contexts_and_can_make_new_ones(client):
    client.run("fork_and_open_again")


def test_a_vf_that_cannot_be_opened_is_named(client):
    assert "vf7/vf.sock" in client.run("print_why_there_is_no_device", MICROTOME_VF="7")
