"""The zoo's command names each model that fails, and goes on with the others."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from program import ROOT
from python_support import model, scale

ROWS = np.float32([[1, 2, 3], [4, 5, 6]])


@pytest.mark.parametrize(
    "mode", [["--check"], ["--seconds", "0", "--plugin"]], ids=["check", "timed"]
)
def test_a_refusal_and_a_wrong_answer_are_both_failures(
    python, executable, monkeypatch, tmp_path, mode
):
    monkeypatch.setenv("MICROTOME_PROGRAM", str(executable))
    port = (TensorProto.FLOAT, ["rows", 3])
    unknown = model([helper.make_node("Unheard", ["x"], ["y"])], {"x": port}, {"y": port})
    for name, content in {"refused": unknown, "wrong": scale(3), "yes": scale(2)}.items():
        (tmp_path / f"{name}.onnx").write_bytes(content)
        np.savez(tmp_path / f"{name}.inputs.npz", x=ROWS)
        np.savez(tmp_path / f"{name}.expected.npz", y=2 * ROWS)
    (tmp_path / "zoo").symlink_to(ROOT / "benchmark/zoo")

    process = python.spawn("-m", "zoo", "--models", tmp_path, *mode)
    lines = process.communicate()[0].splitlines()

    assert process.returncode == 1
    assert any(line.startswith("refused: ") and "Unheard" in line for line in lines)
    assert any(line.startswith("wrong: WRONG") for line in lines)
    assert any(line.startswith(("yes: ok", "| yes ")) for line in lines)
    assert lines[-1] == "1 passed, 2 failed"
