"""Drives the `microtome` program as a user would."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent

# Turns a hang into a failure; no test comes near it.
WATCHDOG_SECONDS = 60


def build(*target):
    """The executable of a debug build of one target."""
    command = ["cargo", "build", "--workspace", "--message-format=json-render-diagnostics", *target]
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True)
    artifacts = map(json.loads, result.stdout.splitlines())
    return next(Path(each["executable"]) for each in artifacts if each.get("executable"))


class Program:
    """Works in one folder, whose files stay there to reproduce a failure.

    With `vf`, which is a socket, models run there.
    """

    def __init__(self, executable, folder, vf=None):
        self.executable = executable
        self.folder = folder
        self.vf = vf
        self.last_command = ""

    def call(self, *arguments, portable=False):
        command = [str(each) for each in (self.executable, *arguments)]
        settings = {"MICROTOME_CPU_KERNELS": "portable"} if portable else {}
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("MICROTOME_")
        }

        assignments = [f"{name}={value}" for name, value in settings.items()]
        self.last_command = shlex.join(assignments + command)

        return subprocess.run(
            command,
            env=inherited | settings,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=WATCHDOG_SECONDS,
        )

    def place(self, inline):
        """The flags that say where a model runs."""
        if self.vf:
            return ["--vf", self.vf]
        return ["--inline"] if inline else []

    def write(self, name, content):
        path = self.folder / name
        path.write_bytes(content)
        return path

    def write_model(self, model):
        return self.write("model.onnx", model.SerializeToString())

    def write_inputs(self, arrays):
        """Saves each array, and returns the matching values for `--input`."""
        inputs = []
        for index, (name, array) in enumerate(arrays.items()):
            path = self.folder / f"input{index}.npy"
            np.save(path, array)
            inputs.append(f"{name}={path}")
        return inputs

    def run(self, model_path, inputs, *, inline=False, portable=False):
        """The outputs of a run that must succeed, by name."""
        output = self.folder / "output.npz"
        output.unlink(missing_ok=True)

        flags = ["--output", output, *self.place(inline)]
        result = self.call("run", model_path, *input_flags(inputs), *flags, portable=portable)
        assert result.returncode == 0, f"{result.stderr}\n{self.last_command}"

        with np.load(output) as archive:
            return dict(archive)

    def refusal(self, model_path, inputs):
        """The message of a run that must fail, without the paths, which could match anything."""
        output = self.folder / "output.npz"
        result = self.call("run", model_path, *input_flags(inputs), "--output", output)

        assert result.returncode == 1, f"{result.stderr}\n{self.last_command}"
        assert result.stdout == ""
        assert not output.exists()
        return result.stderr.replace(str(self.folder), "")


def input_flags(inputs):
    return [flag for each in inputs for flag in ("--input", each)]
