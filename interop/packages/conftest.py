import os
import subprocess

import pytest
from program import ROOT

pytest.register_assert_rewrite("installing")

from installing import commit_all, run  # noqa: E402


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A Git repository of what the working tree would commit, far from the checkout."""
    folder = tmp_path_factory.mktemp("repository")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = [name for name in run(*listing, cwd=ROOT).split("\0") if (ROOT / name).is_file()]

    subprocess.run(["cp", "--parents", "--target-directory", folder, *names], cwd=ROOT, check=True)
    commit_all(folder)
    return folder


@pytest.fixture(scope="session")
def packages(executable, gateway_executable, tmp_path_factory):
    """The tarball and the .deb, of the program under test and the gateway and drivers beside it."""
    if not os.environ.get("MICROTOME_PROGRAM"):
        run("cargo", "build", "--workspace", "--lib", cwd=ROOT)

    folder = tmp_path_factory.mktemp("packages with a space")
    printed = run(ROOT / "packaging/build", folder, MICROTOME_PROGRAM=executable)
    return dict(zip(["tarball", "deb"], printed.splitlines(), strict=True))
