"""What the package says of itself is true: its types, and the examples in its manual."""

import re
import subprocess

import pytest
from program import ROOT


def test_the_stubs_describe_the_native_module(python):
    process = python.spawn("-m", "mypy.stubtest", "microtome._native", stderr=subprocess.STDOUT)
    printed, _ = process.communicate()

    assert process.returncode == 0, printed


@pytest.mark.parametrize("page", ["python.md", "state.md", "onnxruntime.md"])
def test_the_manuals_examples_run(python, tmp_path, page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    printed = python.run("".join(examples)).splitlines()
    assert printed == re.findall(r"print\(.*\)  # (.*)", "".join(examples))
    assert printed


def test_so_does_the_readmes(python, tmp_path):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    python.run(example)
