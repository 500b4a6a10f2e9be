"""DPDK's own `dpdk-test-mldev` passes with the driver, and gets ONNX Runtime's answers."""

import re

import numpy as np
import pytest
from dpdk import VERSIONS, Eal, models, peer
from oracle import Oracle
from served import serving

# The devargs, and the core of each lcore: the main one, one that enqueues and one that dequeues.
WAYS = {
    "inline": ("inline=1", (0, 0, 1)),
    "thread": ("inline=0", (0, 0, 0)),
    "vf": ("vf=1", (0, 0, 1)),
    "gpu": ("device=cuda:0", (0, 0, 0)),
    "gpu_vf": ("vf=1", (0, 0, 0)),
}

both_versions = pytest.mark.parametrize("version", VERSIONS)
every_way = pytest.mark.parametrize(
    "way", [pytest.param(way, marks=[pytest.mark.card] * ("gpu" in way)) for way in WAYS]
)


def as_floats(tensors):
    """The program's files hold float32, whatever the model's types."""
    return b"".join(tensor.astype(np.float32).tobytes() for tensor in tensors.values())


@pytest.fixture
def files(tmp_path):
    """A `--filelist` for each model."""

    def write(name, model, draw_inputs):
        inputs = draw_inputs(1)
        paths = [tmp_path / f"{name}.{part}" for part in ("onnx", "input", "output", "reference")]
        paths[0].write_bytes(model.SerializeToString())
        paths[1].write_bytes(as_floats(inputs))
        paths[3].write_bytes(as_floats(Oracle(model).run(inputs)))
        return "--filelist=" + ",".join(map(str, paths))

    return {name: write(name, *getattr(models, name)()) for name in ("mlp", "pair", "quantized")}


@pytest.fixture
def mldev(request, executable, tmp_path, version, way):
    """Runs the program, and gives its verdict and all that it printed."""
    way_devargs, way_lcores = WAYS[way]
    device = request.getfixturevalue("card") if "gpu" in way else "cpu"

    def run(eal, *arguments, devargs="", queue_pairs=1):
        result = eal.run(
            peer(version) / "run" / "dpdk-test-mldev",
            *arguments,
            f"--queue_pairs={queue_pairs}",
            lcores=way_lcores + way_lcores[1:] * (queue_pairs - 1),
            options=["--vdev", f"ml_microtome,{way_devargs},{devargs}"],
        )
        print(result.stdout)

        # It also exits with 0 when it skips a test.
        verdict = re.search(r"^Result: \x1b\[\d+m(\w+)", result.stdout, re.MULTILINE)
        assert verdict
        assert (result.returncode == 0) == (verdict[1] != "Failed")
        return verdict[1], result.stdout

    if not way.endswith("vf"):
        yield lambda *arguments, **settings: run(Eal(executable), *arguments, **settings)
        return
    with serving(executable, tmp_path, vfs=1, flags=["--device", device]) as host:
        eal = Eal(executable, host.environment)
        yield lambda *arguments, **settings: run(eal, *arguments, **settings)


@both_versions
@every_way
def test_device_ops(mldev):
    verdict, _ = mldev("--test=device_ops", "--queue_size=16", queue_pairs=2)
    assert verdict == "Success"


@both_versions
@every_way
def test_model_ops(mldev, files, tmp_path):
    paths = ",".join(str(tmp_path / f"{name}.onnx") for name in files)
    verdict, _ = mldev("--test=model_ops", f"--models={paths}")
    assert verdict == "Success"


@both_versions
@every_way
def test_inference_ordered(mldev, files):
    load = ["--repetitions=1000", "--queue_size=128", "--burst_size=8"]
    verdict, printed = mldev("--test=inference_ordered", *files.values(), *load, "--stats")

    assert verdict == "Success"
    assert len(re.findall(r"model_0_ops += 1000$", printed, re.MULTILINE)) == len(files)


@both_versions
@every_way
def test_inference_interleave(mldev, files):
    load = ["--repetitions=400", "--queue_size=128", "--burst_size=5"]
    verdict, _ = mldev("--test=inference_interleave", *files.values(), *load, queue_pairs=2)
    assert verdict == "Success"


@both_versions
@pytest.mark.parametrize("way", ["vf"])
@pytest.mark.parametrize("devargs", ["layout=split", "zero_copy=1", "layout=split,zero_copy=1"])
def test_other_buffers_in_a_queue_of_one(mldev, files, devargs):
    load = ["--repetitions=10", "--queue_size=1"]
    verdict, _ = mldev("--test=inference_interleave", *files.values(), *load, devargs=devargs)
    assert verdict == "Success"


@pytest.mark.parametrize(("version", "way"), [(VERSIONS[0], "inline")])
def test_quantized_files_pass_through(mldev, files, tmp_path):
    """The scales and zero points are those of `models.quantized`."""
    for name, scale, zero_point, dtype in [
        ("input", 2.0**-5, -3, np.int8),
        ("reference", 2.0**-3, 120, np.uint8),
    ]:
        path, limits = tmp_path / f"quantized.{name}", np.iinfo(dtype)
        steps = np.rint(np.fromfile(path, np.float32) / scale) + zero_point
        steps.clip(limits.min, limits.max).astype(dtype).tofile(path)

    verdict, _ = mldev("--test=inference_ordered", files["quantized"], "--quantized_io")
    assert verdict == "Success"


@pytest.mark.parametrize(("version", "way"), [(VERSIONS[0], "inline")])
def test_a_wrong_reference_is_noticed(mldev, files, tmp_path):
    reference = tmp_path / "mlp.reference"
    (np.fromfile(reference, np.float32) + 1).tofile(reference)

    verdict, _ = mldev("--test=inference_ordered", files["mlp"])
    assert verdict == "Failed"
