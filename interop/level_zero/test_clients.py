"""Every `CASE` of the C clients, in each mode of the loader and on VFs."""

import re
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from oracle import Oracle, close

from .models import DIGITS, ODD_INPUT, ODD_KERNEL
from .rig import CLIENTS, LOADER_MODES, output_of, two_vfs
from .sample import collect_every_group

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
    with two_vfs(executable, tmp_path_factory.mktemp("daemon")) as served:
        yield served.run_directory / "vf1"


@pytest.fixture(scope="module")
def gpu_vf(executable, card, tmp_path_factory):
    with two_vfs(executable, tmp_path_factory.mktemp("daemon"), "--device", card) as served:
        yield served.socket(1)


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
    collect_every_group(client, executable)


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
    said = client.run("print_why_there_is_no_device", MICROTOME_VF="7")
    assert said.startswith("NOT_AVAILABLE: ")
    assert "vf7/vf.sock" in said


@pytest.mark.parametrize(
    ("device", "vf", "cause"),
    [
        ("gpu", "", 'MICROTOME_ZE_DEVICE is "gpu": write cpu, or cuda:N'),
        ("cuda:0", "1", 'MICROTOME_ZE_DEVICE is "cuda:0": MICROTOME_VF names a VF'),
        ("cuda:99", "", "cannot use cuda:99"),
    ],
)
def test_an_embedded_device_that_cannot_be_opened_is_explained(client, device, vf, cause):
    settings = {"MICROTOME_ZE_DEVICE": device, "MICROTOME_VF": vf}
    assert cause in client.run("print_why_there_is_no_device", **settings)
