"""The examples in C do what their README says."""

import re
import runpy
import subprocess
from functools import cache
from types import SimpleNamespace

import onnx
import pytest
from dpdk import VERSIONS, WARNINGS, Eal
from oracle import Oracle
from program import ROOT

EXAMPLE = ROOT / "examples" / "dpdk"
DIGITS = ROOT / "examples" / "digits" / "digits.onnx"
FORESTS = {"first": EXAMPLE / "forest.onnx", "retrained": EXAMPLE / "retrained.onnx"}
VERDICTS = ["ordinary", "scan", "reflection"]

train = SimpleNamespace(**runpy.run_path(str(EXAMPLE / "train_forests.py")))
PACKETS, TRUTH = train.captured_traffic()


@cache
def onnx_runtimes_verdicts(forest):
    """From the fields that the packets were made of, which checks the example's parser too."""
    labels = Oracle(onnx.load(FORESTS[forest])).run({"X": train.table(PACKETS)})["label"]
    return [VERDICTS[label] for label in labels]


@pytest.fixture(scope="module", params=VERSIONS)
def built(request, tmp_path_factory):
    """The folder of the programs, built by their Makefile."""
    folder = tmp_path_factory.mktemp("example")
    settings = [
        f"VPATH={EXAMPLE}",
        f"CC={ROOT / 'tools' / 'dpdk-cc'} {request.param}",
        f"CFLAGS={' '.join(WARNINGS)}",
        "DPDK_CFLAGS=",
        "DPDK_LIBS=",
    ]
    subprocess.run(["make", "--file", EXAMPLE / "Makefile", *settings], cwd=folder, check=True)
    return folder


@pytest.fixture
def classify(executable, built):
    def run(*forests, capture=EXAMPLE / "traffic.pcap", loops=False, devargs=""):
        result = Eal(executable).run(
            built / "classify",
            *["--seconds", "0.1", "--verdicts", *forests],
            options=[
                *["-d", "librte_net_pcap.so"],
                *["--vdev", f"net_pcap0,rx_pcap={capture},infinite_rx={int(loops)}"],
                *["--vdev", f"ml_microtome,{devargs}"],
            ],
        )
        lines = re.findall(r"^(\d+) (first|retrained) (\w+) ", result.stdout, re.MULTILINE)
        verdicts = [(int(number), forest, verdict) for number, forest, verdict in lines]
        return result.returncode, verdicts, re.sub(r"(?m)^\d+ .*\n", "", result.stdout)

    return run


def assert_each_packet_has_its_verdict(verdicts):
    assert [number for number, _, _ in verdicts] == list(range(1, len(verdicts) + 1))
    for number, forest, verdict in verdicts:
        assert verdict == onnx_runtimes_verdicts(forest)[(number - 1) % len(PACKETS)], number


def test_the_first_inference(executable, built):
    result = Eal(executable).run(built / "first", DIGITS, options=["--vdev", "ml_microtome"])
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "digit 7")


def test_the_first_inference_reads_a_large_file_and_refuses_another_model(
    executable, built, tmp_path
):
    def first(model):
        return Eal(executable).run(built / "first", model, options=["--vdev", "ml_microtome"])

    large = onnx.load(DIGITS)
    large.doc_string = " " * (2 << 20)
    onnx.save(large, tmp_path / "large.onnx")
    assert first(tmp_path / "large.onnx").stdout.endswith("digit 7\n")

    refusal = first(FORESTS["first"])
    assert refusal.returncode == 1
    assert "does not take 64 pixels" in refusal.stdout


@pytest.mark.parametrize("devargs", ["inline=1", "inline=0,zero_copy=1"])
def test_the_forest_is_swapped_under_load_and_no_packet_is_lost(classify, devargs):
    status, verdicts, report = classify(*FORESTS.values(), loops=True, devargs=devargs)
    assert status == 0, report
    assert_each_packet_has_its_verdict(verdicts)

    forests = [forest for _, forest, _ in verdicts]
    assert forests == sorted(forests)
    assert set(forests) == set(FORESTS)

    assert f" {len(verdicts)} received, 0 not TCP or UDP in IPv4, 0 failed, 0 lost" in report
    assert re.search(r"\d packets per second\n.*p99.9 \d.*\n.*\nswap .* worst pause \d", report)


def test_a_bad_retrained_model_leaves_the_first_serving(classify):
    status, verdicts, report = classify(FORESTS["first"], DIGITS, loops=True)
    assert status == 1
    assert "does not take 8 features" in report
    assert "0 failed, 0 lost" in report
    assert_each_packet_has_its_verdict(verdicts)


def test_other_frames_are_counted_and_a_vlan_tag_changes_nothing(classify, tmp_path):
    frame = PACKETS[0].headers()
    tagged = frame[:12] + bytes.fromhex("81000005") + frame[12:]
    arp = frame[:12] + bytes.fromhex("0806") + bytes(28)
    fragment = frame[:20] + bytes.fromhex("00b9") + frame[22:]

    capture = tmp_path / "odd.pcap"
    frames = [tagged, arp, fragment, frame[:38], frame[:5]]
    capture.write_bytes(train.capture([(each, len(each)) for each in frames]))

    status, verdicts, report = classify(FORESTS["first"], capture=capture)
    assert (status, verdicts) == (0, [(1, "first", onnx_runtimes_verdicts("first")[0])])
    assert "5 received, 4 not TCP or UDP in IPv4" in report


def test_the_readme_gives_the_forests_scores():
    readme = (EXAMPLE / "README.md").read_text()
    for forest, path in FORESTS.items():
        pairs = zip(onnx_runtimes_verdicts(forest), TRUTH, strict=True)
        right = sum(verdict == VERDICTS[truth] for verdict, truth in pairs)
        assert re.search(rf"`{path.name}`.*\b{right} of ", readme)
