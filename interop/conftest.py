import os
import zlib
from pathlib import Path

# ONNX Runtime reads this as it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import pytest

pytest.register_assert_rewrite("exports", "guest", "host", "oracle", "program")

from program import Program, build  # noqa: E402


@pytest.fixture(scope="session")
def executable():
    """The program that MICROTOME_PROGRAM names, or else a fresh debug build of it."""
    if named := os.environ.get("MICROTOME_PROGRAM"):
        return Path(named).resolve(strict=True)
    return build("--bin", "microtome")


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
