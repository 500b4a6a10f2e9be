"""A model of Triton's Python back end, which gives each batch to ONNX Runtime in one call."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from serving.encoder import Encoder, session


class TritonPythonModel:
    run: Callable[[Any], Any]

    def initialize(self, arguments: dict[str, str]) -> None:
        config = json.loads(arguments["model_config"])
        path = Path(config["parameters"]["path"]["string_value"])
        self.input, self.output = config["input"][0]["name"], config["output"][0]["name"]

        if path.is_dir():
            encoder = Encoder(path, threads=1)
            self.run = lambda batch: encoder.encode([text.decode() for text in batch[:, 0]])
        else:
            model = session(path, threads=1)
            self.run = lambda batch: model.run([self.output], {self.input: batch})[0]

    def execute(self, requests: list[Any]) -> list[Any]:
        """Every request of the benchmark has one row."""
        rows = [triton.get_input_tensor_by_name(it, self.input).as_numpy() for it in requests]
        outputs = self.run(np.concatenate(rows))
        return [
            triton.InferenceResponse([triton.Tensor(self.output, row[np.newaxis])])
            for row in outputs
        ]
