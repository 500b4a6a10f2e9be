"""Starts each server on free ports of loopback, and ends it."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .encoder import session

HERE = Path(__file__).parent
HOST = "127.0.0.1"
CORES = len(os.sched_getaffinity(0))


@dataclass
class Server:
    pid: int
    ports: dict[str, int]

    def resident_megabytes(self) -> float:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def free_ports() -> dict[str, int]:
    with socket.create_server((HOST, 0)) as http, socket.create_server((HOST, 0)) as grpc:
        return {"http": http.getsockname()[1], "grpc": grpc.getsockname()[1]}


@contextmanager
def started(
    command: Sequence[object], ports: dict[str, int], **settings: object
) -> Iterator[Server]:
    environment = dict(os.environ) | {name: str(value) for name, value in settings.items()}
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(list(map(str, command)), env=environment, stdout=log, stderr=log)
        try:
            while not is_listening(ports["http"]):
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(f"{command[0]} has ended:\n{log.read()}")
                time.sleep(0.05)
            yield Server(process.pid, ports)
        finally:
            process.terminate()
            process.wait()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def gateway(program: Path, models: Mapping[str, Path]) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        for name, path in models.items():
            if path.is_dir():
                shutil.copytree(path, Path(folder, name))
            else:
                Path(folder, name).mkdir()
                shutil.copy(path, Path(folder, name))

        ports = free_ports()
        flags = ["--models", folder, "--http", ports["http"], "--grpc", ports["grpc"]]
        with started([program, *flags], ports) as server:
            yield server


@contextmanager
def fastapi(model: Path) -> Iterator[Server]:
    ports = free_ports()
    command = [sys.executable, "-m", "uvicorn", "serving.fastapi_app:app", "--no-access-log"]
    with started([*command, "--port", ports["http"]], ports, MODEL_FOLDER=model) as server:
        yield server


def triton_config(path: Path, max_batch: int, instances: int) -> str:
    """For a folder, a text comes in and an embedding goes out. A file gives its last output."""
    tensors = [("input", "text", "STRING", 1), ("output", "embedding", "FP32", -1)]
    if path.is_file():
        model = session(path, threads=1)
        ports = {"input": model.get_inputs()[0], "output": model.get_outputs()[-1]}
        tensors = [(role, port.name, "FP32", port.shape[1]) for role, port in ports.items()]

    lines = [
        f'{role} {{ name: "{name}" data_type: TYPE_{kind} dims: {length} }}'
        for role, name, kind, length in tensors
    ]
    lines += [
        f'backend: "python" max_batch_size: {max_batch} dynamic_batching {{ }}',
        f"instance_group {{ kind: KIND_CPU count: {instances} }}",
        f'parameters {{ key: "path" value {{ string_value: "{path}" }} }}',
    ]
    return "\n".join(lines)


@contextmanager
def triton(models: Mapping[str, Path], max_batch: int, instances: int) -> Iterator[Server]:
    """The server in the package `nvidia-pytriton`, which has only the Python back end."""
    packages = Path(sysconfig.get_path("platlib"))
    home = packages / "pytriton/tritonserver"
    stub = home / "python_backend_stubs" / sysconfig.get_python_version()
    shutil.copy(stub / "triton_python_backend_stub", home / "backends/python")
    model = f"import sys\nsys.path += {[str(packages), str(HERE.parent)]}\n"
    model += (HERE / "triton_model.py").read_text()

    with tempfile.TemporaryDirectory() as folder:
        for name, path in models.items():
            Path(folder, name, "1").mkdir(parents=True)
            Path(folder, name, "1/model.py").write_text(model)
            Path(folder, name, "config.pbtxt").write_text(triton_config(path, max_batch, instances))

        ports = free_ports()
        command = [home / "bin/tritonserver", f"--model-repository={folder}"]
        command += [f"--backend-directory={home / 'backends'}", "--allow-metrics=false"]
        for protocol, port in ports.items():
            command += [f"--{protocol}-address={HOST}", f"--{protocol}-port={port}"]
        libraries = [packages / "nvidia_pytriton.libs", sysconfig.get_config_var("LIBDIR")]
        settings = {
            "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
            "PYTHONHOME": sys.base_prefix,
        }
        with started(command, ports, **settings) as server:
            yield server
