import onnxruntime
import pytest

pytest.register_assert_rewrite("python_support", "recipes")

from python_support import PLUGIN, Daemon, Interpreter, with_plugin  # noqa: E402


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
    with Daemon(executable, tmp_path) as daemon:
        yield daemon


@pytest.fixture
def counted_vf(daemon, monkeypatch):
    """A daemon that counts ops, whose VF is the one that MICROTOME_VF names."""
    daemon.start("--metrics", "127.0.0.1:0")
    monkeypatch.setenv("MICROTOME_VF", "1")
    return daemon


@pytest.fixture(scope="session")
def plugin(package):
    """Opens an ONNX Runtime session with the plugin."""
    onnxruntime.register_execution_provider_library(PLUGIN, package.get_library_path())
    return with_plugin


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
