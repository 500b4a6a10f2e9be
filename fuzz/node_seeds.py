"""Writes the onnx package's small node tests to a folder, as seeds that use every operator."""

import sys
import warnings
from pathlib import Path

import numpy as np
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

MAX_BYTES = 4096


def main(folder: Path) -> None:
    # The generators overflow and divide by zero on purpose.
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)

    folder.mkdir(parents=True)
    for case in cases:
        if case.model is None or not case.data_sets:
            continue
        # All inputs but the first become weights, so that shapes and axes are there to mutate.
        graph, (values, _) = case.model.graph, case.data_sets[0]
        for port, value in list(zip(graph.input, values, strict=False))[1:]:
            if isinstance(value, np.ndarray | np.generic):
                graph.initializer.append(numpy_helper.from_array(np.asarray(value), port.name))
        if case.model.ByteSize() <= MAX_BYTES:
            (folder / case.name).write_bytes(case.model.SerializeToString())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
