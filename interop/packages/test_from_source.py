"""Installations from a Git URL and from a registry, each into an empty folder."""

import hashlib
import importlib.util
import json
import os
import sys
from pathlib import Path

from installing import DIGITS, assert_classifies, commit_all, expected_labels, run
from program import ROOT

CLASSIFY = """
import microtome, numpy, sys

session = microtome.InferenceSession(sys.argv[1] + "/digits.onnx")
pixels = numpy.loadtxt(sys.argv[1] + "/digits.csv", "float32", delimiter=",", skiprows=1)
print(session.run(None, {"X": pixels})[0].tolist())
"""

FIRST_PROVIDER = """
import onnxruntime, sys

print(onnxruntime.InferenceSession(sys.argv[1] + "/digits.onnx").get_providers()[0])
"""


# Building is nearly all of these tests' time, so they optimise nothing.
UNOPTIMISED = ["--profile=dev", "--config=profile.dev.package.microtome-cpu.opt-level=0"]


def install(*command, folder, **variables):
    """Builds all of Microtome afresh, and takes other people's crates from the usual build."""
    settings = {
        "CARGO_BUILD_BUILD_DIR": ROOT / os.environ.get("CARGO_TARGET_DIR", "target"),
        "CARGO_TARGET_DIR": folder / "target",
        "CARGO_INCREMENTAL": 0,
        "CARGO_PROFILE_DEV_DEBUG": "false",
    }
    run(*command, cwd=folder, **settings, **variables)


def cargo_install(*source, folder):
    command = ["cargo", "install", "--locked", *source, "microtome-cli"]
    install(*command, "--root", "root", *UNOPTIMISED, folder=folder)

    assert [path.name for path in (folder / "root/bin").iterdir()] == ["microtome"]
    return folder / "root/bin/microtome"


def test_cargo_installs_from_git(repository, tmp_path):
    program = cargo_install("--git", repository.as_uri(), folder=tmp_path)

    assert_classifies(program, tmp_path)


def index_entry(package, crate, public_registry):
    def dependency(declared):
        shared = {key: declared[key] for key in ("req", "features", "optional", "target")}
        return shared | {
            "name": declared["rename"] or declared["name"],
            "package": declared["name"],
            "default_features": declared["uses_default_features"],
            "kind": declared["kind"] or "normal",
            "registry": public_registry,
        }

    return {
        "name": package["name"],
        "vers": package["version"],
        "deps": [dependency(each) for each in package["dependencies"] if each["kind"] != "dev"],
        "features": package["features"],
        "cksum": hashlib.sha256(crate.read_bytes()).hexdigest(),
    }


def publish(repository, folder):
    """Makes a registry of the crates that may be published, and gives Cargo's settings for it.

    The crates are as they would be published, so the settings divert their names to this registry.
    """
    metadata = run("cargo", "metadata", "--no-deps", "--format-version=1", cwd=repository)
    packages = [each for each in json.loads(metadata)["packages"] if each["publish"] != []]
    names = [f"--package={package['name']}" for package in packages]
    run("cargo", "package", "--no-verify", "--target-dir", folder, *names, cwd=repository)

    sources = (each["source"] for package in packages for each in package["dependencies"])
    public_registry = next(filter(None, sources)).removeprefix("registry+")

    index, crates = folder / "index", folder / "package"
    (index / "mi/cr").mkdir(parents=True)
    download = f"{crates.as_uri()}/{{crate}}-{{version}}.crate"
    (index / "config.json").write_text(json.dumps({"dl": download}))

    settings = [f'registries.local.index = "{index.as_uri()}"']
    for package in packages:
        name, version = package["name"], package["version"]
        entry = index_entry(package, crates / f"{name}-{version}.crate", public_registry)
        (index / "mi/cr" / name).write_text(json.dumps(entry) + "\n")
        settings.append(f'patch.crates-io.{name} = {{ version = "{version}", registry = "local" }}')

    commit_all(index)
    return "\n".join(settings)


def test_cargo_installs_the_packaged_crates_from_a_registry(repository, tmp_path):
    settings = tmp_path / "settings.toml"
    settings.write_text(publish(repository, tmp_path / "registry"))
    program = cargo_install("--config", settings, "--registry", "local", folder=tmp_path)

    assert_classifies(program, tmp_path)


def test_pip_installs_from_git(repository, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "environment")
    python = tmp_path / "environment/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    url = f"git+{repository.as_uri()}"
    install(*pip, url, folder=tmp_path, MATURIN_PEP517_ARGS=" ".join(UNOPTIMISED))

    assert run(python, "-I", "-c", CLASSIFY, DIGITS, cwd=tmp_path) == f"{expected_labels()}\n"

    # The test's own environment lends it ONNX Runtime.
    [lender] = importlib.util.find_spec("onnxruntime").submodule_search_locations
    command = [python, "-m", "microtome", "-c", FIRST_PROVIDER, DIGITS]
    first = run(*command, cwd=tmp_path, PYTHONPATH=Path(lender).parent)
    assert first == "MicrotomeExecutionProvider\n"

    [site] = tmp_path.glob("environment/lib/*/site-packages")
    [wheel] = site.glob("microtome-*.dist-info/WHEEL")
    assert "Tag: cp311-abi3-" in wheel.read_text()
    assert {"py.typed", "_native.pyi"} < {path.name for path in (site / "microtome").iterdir()}
