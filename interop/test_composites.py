"""Resizing, sampling, top-k, scans, gathers and Fourier transforms give ONNX Runtime's answers."""

import numpy as np
import pytest
from graphs import Graph
from oracle import Oracle, assert_agrees, assert_same, close, exact

TRANSFORMATIONS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"]
TRANSFORMATIONS += ["align_corners", "asymmetric"]


@pytest.fixture
def graph(random):
    return Graph(random, oldest=20, newest=20)


def assert_runs(microtome, model, *feeds, agree=close):
    oracle, path = Oracle(model), microtome.write_model(model)
    for inputs in feeds:
        actual = microtome.run(path, microtome.write_inputs(inputs))
        assert_same(actual, oracle.run(inputs), microtome.last_command, agree)


def images(graph, channels):
    """One in the model's own layout, and one in that of convolutions."""
    x = graph.input(["batch", channels, graph.between(5, 12), graph.between(5, 12)])
    return [x, graph.node("Conv", x, graph.weight([channels, channels, 1, 1], channels))]


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(microtome, graph, mode, transformation):
    attributes = {"mode": mode, "coordinate_transformation_mode": transformation}
    attributes["nearest_mode"] = graph.choose(["round_prefer_floor", "round_prefer_ceil", "ceil"])
    attributes["exclude_outside"] = graph.between(0, int(mode == "cubic"))
    outputs = []
    for x in images(graph, graph.choose([3, 9])):
        scales = graph.constant([1, 1, graph.choose([0.5, 2, 2.6]), graph.choose([0.7, 1, 3])])
        sizes = graph.integers([graph.between(1, 20), graph.between(1, 20)])
        outputs.append(graph.node("Resize", x, "", scales, **attributes))
        outputs.append(graph.node("Resize", x, "", "", sizes, axes=[2, 3], **attributes))
    assert_agrees(microtome, graph.finish(*outputs), graph.draw_inputs)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_crop_and_resize_with_a_region_from_data(microtome, graph, mode):
    x, region = graph.input([2, 3, 9, 11]), graph.input([8], name="region")
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": mode}
    sizes = graph.integers([2, 3, 7, 16])
    y = graph.node("Resize", x, region, "", sizes, extrapolation_value=4.0, **attributes)

    regions = [[0, 0, 0.21, 0.33, 1, 1, 0.82, 0.61], [0, 0, -0.31, 0.43, 1, 1, 0.92, 1.71]]
    feeds = [graph.draw_inputs(1) | {"region": np.float32(region)} for region in regions]
    assert_runs(microtome, graph.finish(y), *feeds)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32])
def test_resize_of_integers(microtome, graph, dtype):
    x = graph.integer_input(["batch", 2, 5, 6], -100 * (dtype != np.uint8), 120, dtype=dtype)
    scales = graph.constant([1, 1, 2, 4])
    outputs = [graph.node("Resize", x, "", scales, mode=mode) for mode in ("nearest", "linear")]
    assert_agrees(microtome, graph.finish(*outputs), graph.draw_inputs)


def test_resize_follows_open_lengths_and_data(microtome, graph, random):
    x = graph.input(["batch", 3, "height", "width"])
    sizes, scales = graph.input([4], name="sizes", dtype=np.int64), graph.input([4], name="scales")
    shape = graph.node("Cast", graph.node("Shape", x, start=2), to=1)
    fitting = graph.node("Div", graph.constant([10.5, 17.5]), shape)
    bounded = {"axes": [2, 3], "keep_aspect_ratio_policy": "not_larger", "mode": "linear"}
    outputs = [
        graph.node("Resize", x, "", graph.constant([1, 1, 0.5, 1.7]), mode="linear"),
        graph.node("Resize", x, "", fitting, axes=[2, 3], mode="linear"),
        graph.node("Resize", x, "", "", graph.integers([8, 8]), **bounded),
        graph.node("Resize", x, "", "", sizes, mode="linear"),
        graph.node("Resize", x, "", scales, mode="linear"),
    ]
    feeds = [
        {
            "x": random.standard_normal([2, 3, height, width], np.float32),
            "sizes": np.int64([2, 3, 7, 2 * height]),
            "scales": np.float32([1, 1, 2, width / 4]),
        }
        for height, width in [(7, 12), (13, 5)]
    ]
    assert_runs(microtome, graph.finish(*outputs), *feeds)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_top_k_takes_any_k_from_data_and_keeps_ties_in_order(microtome, graph, dtype):
    x = graph.integer_input([2, 3000, 3], -400, 400, dtype=dtype)
    count = graph.input([1], name="k", dtype=np.int64)
    lines = graph.node("Transpose", x, perm=[0, 2, 1])
    outputs = graph.node("TopK", x, count, outputs=2, axis=1)
    outputs += graph.node("TopK", lines, count, outputs=2, largest=0)

    feeds = [graph.draw_inputs(1) | {"k": np.int64([k])} for k in (0, 1, 50, 2000, 3000)]
    assert_runs(microtome, graph.finish(*outputs), *feeds)


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("transformation", ["half_pixel", "output_half_pixel"])
def test_roi_align(microtome, graph, random, transformation, mode, ratio):
    def corners(shape):
        starts = random.uniform(-12, 30, [shape[0], 2])
        return np.hstack([starts, starts + random.uniform(0.5, 40, starts.shape)])

    x = graph.input([2, graph.choose([3, 43]), 11, 14])
    boxes = graph.input(["count", 4], name="boxes", sample=corners)
    which = graph.integer_input(["count"], 0, 1, name="which")
    attributes = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "mode": mode}
    attributes |= {"sampling_ratio": ratio, "coordinate_transformation_mode": transformation}
    y = graph.node("RoiAlign", x, boxes, which, **attributes)
    assert_runs(microtome, graph.finish(y), *map(graph.draw_inputs, [1, 40]))


def test_gathers_along_an_axis(microtome, graph):
    x = graph.input(["batch", 5, 4, 3])
    elements = graph.integer_input(["batch", 5, 7, 2], -4, 3, name="elements", dtype=np.int32)
    rows = graph.integer_input(["batch", 2, 3, 1], -5, 4, name="rows")
    pairs = graph.integer_input(["batch", 5, 2], -3, 2, name="pairs")
    outputs = [
        graph.node("GatherElements", x, elements, axis=2),
        graph.node("GatherND", x, rows, batch_dims=1),
        graph.node("GatherND", x, pairs, batch_dims=1),
        graph.node("GatherND", x, pairs, batch_dims=2),
    ]
    assert_agrees(microtome, graph.finish(*outputs), graph.draw_inputs)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_running_sums_have_the_same_bits(microtome, graph, random, dtype):
    x = graph.input(
        ["batch", 300, 3], dtype=dtype, sample=lambda shape: random.normal(0, 99, shape)
    )
    outputs = [
        graph.node(
            "CumSum", x, graph.integers(axis), reverse=reverse, exclusive=graph.between(0, 1)
        )
        for axis in (1, 2)
        for reverse in (0, 1)
    ]

    assert_agrees(microtome, graph.finish(*outputs), graph.draw_inputs, agree=exact)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [1, 2, 45, 400, 7 * 31, 2 * 37, 8192, 10007])
def test_fourier_transforms_of_any_length(microtome, graph, length, dtype):
    """NumPy is the oracle, since ONNX Runtime's own error grows quickly with the length."""
    x, size = graph.input([9, length, 2], dtype=dtype), graph.integers(length)
    real = graph.slice(x, 2, 0, 1)
    inputs = graph.draw_inputs(1)
    signal = inputs["x"].astype(np.float64).view(np.complex128)[..., 0]
    expected = {
        graph.node("DFT", x): np.fft.fft(signal),
        graph.node("DFT", x, inverse=1): np.fft.ifft(signal),
        graph.node("DFT", x, graph.integers(length + 3)): np.fft.fft(signal, length + 3),
        graph.node("DFT", real, onesided=1): np.fft.rfft(signal.real),
        graph.node("DFT", x, size, inverse=1, onesided=1): np.fft.irfft(signal, length),
    }
    path = microtome.write_model(graph.finish(*expected))
    parts = {name: y[..., None].view(np.float64).astype(dtype) for name, y in expected.items()}
    assert_same(microtome.run(path, microtome.write_inputs(inputs)), parts)


def test_the_highest_frequency_of_a_real_signal_is_exactly_real(microtome, graph):
    y = graph.node("DFT", graph.input([9, 10, 1]), onesided=1)
    path = microtome.write_model(graph.finish(y))
    spectra = microtome.run(path, microtome.write_inputs(graph.draw_inputs(1)))[y]
    assert spectra[:, -1, 0].all()
    assert not spectra[:, -1, 1].any()


def test_short_time_transform_of_a_signal_with_two_open_axes(microtome, graph, random):
    x, size = graph.input(["batch", "samples", 1]), graph.integers(64)
    y = graph.node("STFT", x, graph.integers(24), graph.node("HannWindow", size), size)
    # The standard asks for three axes, and PyTorch exports two behind a reshape that hides them.
    model = graph.finish(y)
    del model.graph.input[0].type.tensor_type.shape.dim[2]
    plain = Oracle(graph.finish(y))

    for shape in [(1, 64), (3, 1000)]:
        signal = random.standard_normal(shape, np.float32)
        actual = microtome.run(microtome.write_model(model), microtome.write_inputs({x: signal}))
        assert_same(actual, plain.run({x: signal[..., None]}))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample_of_many_channels_on_an_affine_grid(microtome, graph, mode, padding):
    aligned = {"align_corners": graph.between(0, 1)}
    theta = graph.input(["batch", 2, 3], name="theta")
    size = graph.node("Concat", graph.batch_size(theta), graph.integers([1, 9, 8]), axis=0)
    grid = graph.node("AffineGrid", theta, size, **aligned)
    outputs = [
        graph.node("GridSample", x, grid, mode=mode, padding_mode=padding, **aligned)
        for x in images(graph, graph.choose([5, 41]))
    ]
    assert_agrees(microtome, graph.finish(*outputs), graph.draw_inputs)
