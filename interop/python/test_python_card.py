"""Sessions on a real card: each exported file is loaded once, and run at several shapes."""

import onnx
import pytest
from exports import EXPORTS, SHAPES, agreement, draw
from oracle import Oracle, as_tensor, assert_same


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.parent.name)
def test_one_session_takes_any_batch_and_length(microtome, card, random, path):
    model = onnx.load(path)
    oracle = Oracle(model)

    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    options = [{"use_tf32": 0}, {}]
    session = microtome.InferenceSession(
        path, providers=providers, provider_options=options, enable_fallback=False
    )
    assert session.get_providers()[0] == providers[0]

    names = [port.name for port in session.get_outputs()]
    for rows, length in SHAPES:
        inputs = {port.name: draw(random, port, rows, length) for port in model.graph.input}
        actual = dict(zip(names, map(as_tensor, session.run(None, inputs)), strict=True))
        assert_same(actual, oracle.run(inputs), f"{rows} by {length}", agreement(path))
