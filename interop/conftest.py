import importlib
import json
import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

# ONNX Runtime reads this as it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import pytest

pytest.register_assert_rewrite("exports", "guest", "oracle", "program", "served")

from program import ROOT, Program, build  # noqa: E402

LIBRARY = "libmicrotome_python.so"


@pytest.fixture(scope="session")
def executable():
    """The program that MICROTOME_PROGRAM names, or else a fresh debug build of it."""
    if named := os.environ.get("MICROTOME_PROGRAM"):
        return Path(named).resolve(strict=True)
    return build("--bin", "microtome")


@pytest.fixture(scope="session")
def gateway_executable(executable):
    """The gateway beside the program that MICROTOME_PROGRAM names, or else a fresh debug build."""
    if os.environ.get("MICROTOME_PROGRAM"):
        return (executable.parent / "microtome-gateway").resolve(strict=True)
    manifest = "--manifest-path=crates/gateway/Cargo.toml"
    return build(manifest, f"--target-dir={executable.parent.parent}")


def native_library(executable):
    """The one beside the program that MICROTOME_PROGRAM names, or else a fresh debug build."""
    if os.environ.get("MICROTOME_PROGRAM"):
        return (executable.parent / LIBRARY).resolve(strict=True)

    command = "cargo build --package microtome-python --message-format json-render-diagnostics"
    build = subprocess.run(command.split(), cwd=ROOT, stdout=subprocess.PIPE, check=True)
    artifacts = map(json.loads, build.stdout.splitlines())
    files = (name for artifact in artifacts for name in artifact.get("filenames", []))
    return next(name for name in files if name.endswith(LIBRARY))


@pytest.fixture(scope="session")
def site(executable, tmp_path_factory):
    """A folder that holds what the wheel holds. `packages/` tests the wheel itself."""
    folder = tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT / "crates/python/python/microtome", folder / "microtome")
    shutil.copy(native_library(executable), folder / "microtome/_native.abi3.so")
    return folder


@pytest.fixture(scope="session")
def package(site):
    sys.path.insert(0, str(site))
    return importlib.import_module("microtome")


@pytest.fixture(scope="session")
def card():
    """The name of GPU 0. Without one the test is skipped, unless MICROTOME_REQUIRE_GPU is set."""
    if not Path("/dev/nvidiactl").exists():
        assert not os.environ.get("MICROTOME_REQUIRE_GPU"), "there is no NVIDIA GPU"
        pytest.skip("there is no NVIDIA GPU")
    return "cuda:0"


def pytest_collection_modifyitems(items):
    """Lets `-m card` choose the tests that need one."""
    for item in items:
        if "card" in item.fixturenames:
            item.add_marker("card")


@pytest.fixture
def microtome(executable, tmp_path):
    return Program(executable, tmp_path)


@pytest.fixture
def random(request):
    """A generator seeded by the test's name, and by MICROTOME_SEED to explore further models."""
    name = zlib.crc32(request.node.name.encode())
    return np.random.default_rng([name, int(os.environ.get("MICROTOME_SEED", "0"))])
