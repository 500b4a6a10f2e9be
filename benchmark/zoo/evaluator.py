"""How much of a model's time goes to operators that have no kernel of their own."""

import json
import os
import shutil
import subprocess

from .models import Model


def share(model: Model, timeout: float) -> float | None:
    """From `microtome profile` on one row. None without that program or such a row."""
    program = os.environ.get("MICROTOME_PROGRAM") or shutil.which("microtome")
    if not program:
        return None
    command = [program, "profile", str(model.path), "--input", str(model.input_files[0])]
    command += ["--inline", "--groups", "layers", "--runs", "3", "--json"]
    result = subprocess.run(command, capture_output=True, timeout=timeout, check=False)
    if result.returncode != 0:
        return None

    layers = json.loads(result.stdout)["layers"]
    generic = sum(layer["time_ns"] for layer in layers if "(generic)" in layer["kernel"])
    return float(generic / max(sum(layer["time_ns"] for layer in layers), 1))
