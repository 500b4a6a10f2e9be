import os

import pytest
from program import ROOT

pytest.register_assert_rewrite("level_zero.rig", "level_zero.sample")

from . import models  # noqa: E402
from .rig import CLIENTS, LOADER, LOADER_MODES, Client, output_of, peer, two_vfs  # noqa: E402


@pytest.fixture(scope="session")
def driver(executable):
    """The driver that lies beside the program."""
    if not os.environ.get("MICROTOME_PROGRAM"):
        output_of("cargo", "build", "--package", "microtome-level-zero", cwd=ROOT)
    return (executable.parent / "libmicrotome_ze.so").resolve(strict=True)


@pytest.fixture(scope="session")
def headers():
    return peer("debian-peers", "level-zero-headers") / "usr/include"


@pytest.fixture(scope="session")
def loader():
    """The folder of the loader, its layers and their C++ library."""
    return peer("conda-peers", LOADER) / "lib"


@pytest.fixture(scope="session")
def built(headers, loader, tmp_path_factory):
    """A folder with the C clients, as one program, and their models."""
    folder = tmp_path_factory.mktemp("level-zero")
    models.write(folder)

    flags = ["-std=gnu11", "-D_GNU_SOURCE", "-g", "-Wall", "-Wextra", "-Werror", "-rdynamic"]
    libraries = [loader / "libze_loader.so.1", f"-Wl,-rpath-link,{loader}", "-pthread", "-lm"]
    sources = sorted(CLIENTS.glob("*.c"))
    output_of("cc", *flags, "-isystem", headers, *sources, *libraries, "-o", folder / "clients")
    return folder


@pytest.fixture(params=LOADER_MODES)
def mode(request):
    return request.param


@pytest.fixture
def client(mode, built, driver, loader, tmp_path):
    settings = {
        "CLIENT_FIXTURES": str(built),
        "CLIENT_MODE": mode,
        "LD_LIBRARY_PATH": str(loader),
        "ZE_ENABLE_ALT_DRIVERS": str(driver),
    }
    return Client(built / "clients", settings | LOADER_MODES.get(mode, {}), tmp_path)


@pytest.fixture
def daemon(executable, tmp_path):
    """A daemon in the run directory of `client`."""
    with two_vfs(executable, tmp_path) as running:
        yield running
