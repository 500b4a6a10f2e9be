"""`patch_onnxruntime` and `python -m microtome` put the plugin first in a program's sessions."""

import subprocess

from python_support import DIGITS, PLUGIN, scale

BOTH = str([PLUGIN, "CPUExecutionProvider"])

PROGRAM = """
import multiprocessing, sys

def classify(path):
    import numpy, onnxruntime
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    session.run(None, {"X": numpy.zeros((1, 64), "float32")})
    return session.get_providers()

if __name__ == "__main__":
    print(sys.argv[2:], "onnxruntime" in sys.modules, sys.flags.optimize)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(classify, [sys.argv[1]]))
    print(classify(sys.argv[1]))
    sys.exit(3)
"""


def test_a_script_and_its_children_run_on_the_vf(python, daemon, tmp_path, monkeypatch):
    daemon.start("--metrics", "127.0.0.1:0", max_clients=2)
    monkeypatch.setenv("MICROTOME_VF", "1")
    (tmp_path / "program.py").write_text(PROGRAM)

    process = python.spawn("-O", "-m", "microtome", "program.py", DIGITS, "--help", "a b")

    assert process.communicate()[0].splitlines() == ["['--help', 'a b'] False 1", BOTH, BOTH]
    assert process.returncode == 3
    assert daemon.ops() == {"digits": 2}


def test_the_environments_own_sitecustomize_still_runs(python, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('customized')")
    python.site = f"{python.site}:{tmp_path}"

    process = python.spawn("-m", "microtome", "-c", "print('program')")
    assert process.communicate()[0].split() == ["customized", "customized", "program"]


def test_without_a_script_it_prints_its_usage(python):
    process = python.spawn("-m", "microtome", stderr=subprocess.PIPE)

    assert process.communicate()[1].startswith("usage: python -m microtome SCRIPT")
    assert process.returncode == 2


def test_every_way_of_naming_providers_gets_the_plugin_first(python):
    script = """
        import sys, warnings
        from onnxruntime import InferenceSession, SessionOptions
        import microtome

        class Subclass(InferenceSession):
            pass

        microtome.patch_onnxruntime()
        microtome.patch_onnxruntime()
        warnings.simplefilter("error")

        path, cpu, shared = sys.argv[1], "CPUExecutionProvider", SessionOptions()
        shared.intra_op_num_threads = 1
        sessions = [
            InferenceSession(path),
            Subclass(open(path, "rb").read(), shared),
            InferenceSession(path, shared, [cpu], [{}]),
            InferenceSession(path_or_bytes=path, providers=[(cpu, {}), microtome.get_ep_name()]),
        ]
        sessions[0].set_providers([cpu])
        for session in sessions:
            print(session.get_providers())
        print(sessions[1].get_provider_options()[microtome.get_ep_name()])
    """
    assert python.run(script, DIGITS).splitlines() == [*[BOTH] * 4, "{'threads': '1'}"]


def test_a_session_that_saves_its_optimized_model_is_left_alone(python, tmp_path):
    script = """
        import sys, microtome, onnxruntime, pytest

        microtome.patch_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = "optimized.onnx"
        with pytest.warns(match="cannot save an optimized model"):
            onnxruntime.InferenceSession(sys.argv[1], options)
    """
    python.run(script, DIGITS)
    assert (tmp_path / "optimized.onnx").exists()


def test_a_session_goes_on_in_the_child_of_a_fork(python):
    script = """
        import os, microtome, numpy, onnxruntime, sys

        microtome.patch_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        session = onnxruntime.InferenceSession(sys.argv[1], options)
        feed = {"x": numpy.ones((1, 3), "float32")}
        print(session.run(None, feed)[0].sum())
        if not os.fork():
            print(session.run(None, feed)[0].sum())
            del session
            os._exit(0)
        assert os.wait()[1] == 0
        print(session.run(None, feed)[0].sum())
    """
    (python.folder / "scale.onnx").write_bytes(scale(2))
    assert python.run(script, "scale.onnx").split() == ["6.0"] * 3
