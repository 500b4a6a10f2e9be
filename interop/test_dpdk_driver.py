"""What `dpdk-test-mldev` leaves out, by C programs that are built against DPDK's real headers."""

import re
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from dpdk import VERSIONS, Eal, compile_c, models
from oracle import Oracle
from program import Program
from served import serving

SOURCES = Path(__file__).parent / "dpdk"
CASES = sorted(SOURCES.glob("test_*.c"))

BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
ZERO_POINTS = {np.int8: -5, np.uint8: 100, np.int16: -500, np.uint16: 30000}
PLAIN_TYPES = [np.int32, np.uint32, np.int64, np.uint64, np.float16, BFLOAT16]


@pytest.fixture(scope="module")
def data(executable, tmp_path_factory):
    """The folder of the cases' models, with inputs and ONNX Runtime's outputs for them."""
    folder = tmp_path_factory.mktemp("dpdk")

    def save(name, model):
        onnx.save(model, folder / f"{name}.onnx")

    def save_tensors(prefix, tensors):
        for index, tensor in enumerate(tensors.values()):
            tensor.tofile(folder / f"{prefix}{index}")

    def pack(name, output, *flags):
        arguments = [folder / f"{name}.onnx", "--output", folder / output, *flags]
        result = Program(executable, folder).call("pack", *arguments)
        assert result.returncode == 0, result.stderr

    for name, (model, draw_inputs), updated_name, (updated, _), rows in [
        ("pair", models.pair(), "retrained", models.pair(seed=1), 1100),
        ("quantized", models.quantized(), "rescaled", models.quantized(2.0**-4), 50),
    ]:
        inputs = draw_inputs(rows)
        save_tensors(f"{name}.input", inputs)
        for each_name, each in [(name, model), (updated_name, updated)]:
            save(each_name, each)
            save_tensors(f"{each_name}.output", Oracle(each).run(inputs))
        pack(updated_name, f"{updated_name}.params", "--params")

    for name, (model, draw_inputs) in {
        "batch_first": models.sum_of(["batch", 4], ["batch", 1]),
        "shared_input": models.sum_of(["batch", 4], [4]),
        "shared_output": models.shared_output(),
        "time_major": models.sum_of([5, "batch", 4], [5, "batch", 4]),
    }.items():
        save(name, model)
        for batches in (1, 3):
            inputs = draw_inputs(batches)
            for side, tensors in [("inputs", inputs), ("outputs", Oracle(model).run(inputs))]:
                packed = b"".join(tensor.tobytes() for tensor in tensors.values())
                (folder / f"{name}.{batches}.{side}").write_bytes(packed)

    for dtype in [*ZERO_POINTS, *PLAIN_TYPES]:
        save(np.dtype(dtype).name, models.passing(dtype, ZERO_POINTS.get(dtype)))

    save("count_to", models.count_to())
    save("lstm", models.time_major_lstm())
    save("fixed", models.negation(1, 4))
    save("slow", models.slow())
    save("wide", models.negation("batch", 65536))
    save("open", models.negation("batch", "sequence"))
    pack("open", "packed.onnx", "--shape", "x=1x6")
    onnx.save(
        models.pair()[0], folder / "external.onnx", save_as_external_data=True, size_threshold=0
    )
    return folder


@cache
def build_cases(version, folder):
    """As one translation unit, because DPDK's headers take most of the compiler's time."""
    flags = ["-D_GNU_SOURCE", *(f"--include={path}" for path in [SOURCES / "ops.c", *CASES])]
    return compile_c(version, SOURCES / "harness.c", folder / f"cases-{version}", *flags)


@pytest.mark.parametrize("way", ["inline", "thread", "vf"])
@pytest.mark.parametrize("version", VERSIONS)
def test_the_cases_in_c(executable, data, tmp_path, version, way):
    with serving(executable, tmp_path, vfs=1) if way == "vf" else nullcontext() as host:
        result = Eal(executable, host and host.environment).run(
            build_cases(version, data),
            data,
            way,
            environment={"MICROTOME_PROGRAM": str(executable)},
        )

    macro = r"^(?:VF_)?CASE\((\w+)\)" if way == "vf" else r"^CASE\((\w+)\)"
    written = [name for path in CASES for name in re.findall(macro, path.read_text(), re.MULTILINE)]
    assert result.returncode == 0, result.stdout
    assert sorted(re.findall(r"^passed: (\w+)", result.stdout, re.MULTILINE)) == sorted(written)


@pytest.fixture(scope="module")
def probe(executable, data):
    """Creates a device in a DPDK 24.11 that may claim to be another version."""
    program = compile_c("24.11", SOURCES / "other_version.c", data / "other", "-rdynamic")

    def run(version="24.11", devargs="", lcores=(0,), **environment):
        year, month = version.split(".")
        return Eal(executable).run(
            program,
            lcores=lcores,
            options=["--vdev", f"ml_microtome{devargs}"],
            environment={"YEAR": year, "MONTH": month, **environment},
        )

    return run


def test_a_version_between_those_tested_is_served(probe):
    assert "the device was created" in probe("25.07").stdout


def test_the_bus_of_26_07_finds_the_driver_and_its_devargs(executable, data):
    program = compile_c("25.11", SOURCES / "bus_26_07.c", data / "bus_26_07", "-rdynamic")
    result = Eal(executable).run(program)

    assert result.returncode == 0, result.stdout
    assert 'ml_microtome7: cannot create the device: devarg "layout=diagonal"' in result.stdout


@pytest.mark.parametrize("version", ["23.11", "24.07", "27.03"])
def test_other_versions_are_refused_by_name(probe, version):
    result = probe(version)
    assert result.returncode == 1
    assert f"DPDK {version} is not supported" in result.stdout


def test_ops_run_inline_when_lcores_have_every_core(probe):
    assert "ops run inline" in probe(lcores=(0, 1)).stdout
    assert "ops run inline" not in probe(lcores=(0,)).stdout


def test_the_environment_names_the_vf_unless_devargs_choose(probe, tmp_path):
    missing = str(tmp_path / "vf.sock")
    assert f"there is no VF at {missing}" in probe(MICROTOME_VF=missing).stdout
    assert "the device was created" in probe(devargs=",device=cpu", MICROTOME_VF=missing).stdout
