"""Programs that know nothing of Microtome give the same answers with the plugin, from a VF."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from level_zero.rig import output_of, peer
from program import ROOT
from python_support import DIGITS, PIXELS, reference

CLIENTS = Path(__file__).parent / "plugin_clients"

# The oldest that the plugin supports. Its headers serve the newest too.
OLDEST = "onnxruntime-cpp=1.24.2"

DOWNLOAD = """
import sys
from huggingface_hub import snapshot_download

for owner, files in ("sentence-transformers", "*.json"), ("Xenova", "onnx/model.onnx"):
    snapshot_download(f"{owner}/all-MiniLM-L6-v2", local_dir=sys.argv[1], allow_patterns=files)
"""


@pytest.fixture(scope="session")
def interpreter():
    return Path(output_of(ROOT / "tools/ort-clients").strip())


@pytest.fixture(scope="session")
def minilm(interpreter, tmp_path_factory):
    """The model as both libraries look for it."""
    folder = tmp_path_factory.mktemp("hub") / "minilm"
    output_of(interpreter, "-c", DOWNLOAD, folder)
    (folder / "model.onnx").symlink_to("onnx/model.onnx")
    return folder


@pytest.mark.parametrize(
    ("library", "ops"),
    [
        ("fastembed", {"minilm/model": 2}),
        ("sentence_transformers", {"minilm/model": 2}),
        ("optimum", {"gpt2/model": 12}),
        (
            "rapidocr",
            {
                "PP-OCRv6_det_small": 1,
                "ch_ppocr_mobile_v2.0_cls_mobile": 1,
                "PP-OCRv6_rec_small": 1,
            },
        ),
    ],
)
def test_an_unmodified_library(interpreter, minilm, site, counted_vf, tmp_path, library, ops):
    def answers(*launcher):
        command = [interpreter, *launcher, CLIENTS / f"{library}_client.py", minilm, "answers.npz"]
        environment = os.environ | {"PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1"}
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, text=True, capture_output=True
        )
        assert result.returncode == 0, result.stderr
        assert "Microtome" not in result.stderr
        return dict(np.load(tmp_path / "answers.npz"))

    expected = answers()
    assert counted_vf.ops() == {}
    actual = answers("-m", "microtome")

    counted = counted_vf.ops()
    assert counted.keys() == ops.keys()
    assert all(counted[name] >= least for name, least in ops.items()), counted
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        np.testing.assert_allclose(
            actual[name], wanted, atol=1e-4 * np.abs(wanted).max(), err_msg=name
        )


@pytest.mark.parametrize("version", ["oldest", "newest"])
def test_the_example_in_c(executable, counted_vf, tmp_path, version):
    oldest = peer("conda-peers", OLDEST)
    library = oldest / "lib/libonnxruntime.so.1"
    if version == "newest":
        [library] = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    (tmp_path / "libonnxruntime.so.1").symlink_to(library)
    if not os.environ.get("MICROTOME_PROGRAM"):
        output_of("cargo", "build", "--package", "microtome-ort", cwd=ROOT)

    flags = ["-Wall", "-Wextra", "-Werror", "-isystem", oldest / "include/onnxruntime/core/session"]
    source, program = ROOT / "examples/onnxruntime/classify.c", tmp_path / "classify"
    output_of("cc", *flags, source, library, "-Wl,--allow-shlib-undefined", "-o", program)
    printed = output_of(
        *[program, executable.with_name("libmicrotome_ort.so"), DIGITS],
        input=DIGITS.with_suffix(".csv").read_text(),
        env=os.environ | {"LD_LIBRARY_PATH": f"{tmp_path}:{oldest}/lib"},
    )

    assert list(map(int, printed.split())) == reference(DIGITS).run(None, {"X": PIXELS})[0].tolist()
    assert counted_vf.ops() == {"digits": len(PIXELS)}
