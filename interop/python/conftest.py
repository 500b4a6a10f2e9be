import pytest

pytest.register_assert_rewrite("python_support", "recipes")

from python_support import Daemon, Interpreter  # noqa: E402


@pytest.fixture(scope="session")
def microtome(package):
    """The package, where the other tests have the program."""
    return package


@pytest.fixture(autouse=True)
def surroundings(monkeypatch, tmp_path):
    monkeypatch.delenv("MICROTOME_VF", raising=False)
    monkeypatch.setenv("MICROTOME_RUN_DIR", str(tmp_path / "run"))


@pytest.fixture
def daemon(executable, tmp_path, surroundings):
    daemon = Daemon(executable, tmp_path)
    yield daemon
    daemon.stop()


@pytest.fixture(params=["embedded", "vf"])
def placement(request):
    """The keywords for each of the two kinds of device."""
    if request.param == "embedded":
        return {}
    request.getfixturevalue("daemon").start()
    return {"vf": 1}


@pytest.fixture
def python(site, tmp_path, surroundings):
    interpreter = Interpreter(site, tmp_path)
    yield interpreter
    interpreter.stop()
