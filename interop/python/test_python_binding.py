"""ONNX Runtime's `OrtValue` and `IOBinding`. Each script runs on both packages, and must agree."""

import gc

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper
from program import ROOT
from python_support import count_to, identity, model, scale, sum_and_difference

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def names(ports):
    return [port.name for port in ports]


def describe(value):
    return (
        value.shape(),
        value.data_type(),
        value.element_type(),
        value.device_name(),
        value.tensor_size_in_bytes(),
        (value.has_value(), value.is_tensor(), value.is_sparse_tensor()),
        value.numpy(),
    )


def outputs_come_in_the_order_of_binding(ort, open_session):
    session = open_session(sum_and_difference())
    binding = session.io_binding()
    for name, array in zip(names(session.get_inputs()), [X, X[::-1] * 3], strict=True):
        binding.bind_cpu_input(name, array)
    for name in reversed(names(session.get_outputs())):
        binding.bind_output(name)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    return binding.copy_outputs_to_cpu(), [describe(value) for value in binding.get_outputs()]


def an_output_is_the_next_input(ort, open_session):
    session = open_session(scale(2))
    values = [ort.OrtValue.ortvalue_from_numpy(X)]
    for _ in range(4):
        values += session.run_with_ort_values(None, {"x": values[-1]})
    return [describe(value) for value in values], session.run(None, {"x": values[2]})


def a_value_outlives_its_session_and_serves_another(ort, open_session):
    feed = {"x": ort.OrtValue.ortvalue_from_numpy(X)}
    [doubled] = open_session(scale(2)).run_with_ort_values(["y"], feed)
    gc.collect()
    triple = open_session(scale(3))
    return [triple.run_with_ort_values(["y"], {"x": doubled})[0].numpy() for _ in range(2)]


def a_run_sees_changes_to_the_arrays_that_values_share(ort, open_session):
    session, array, results = open_session(scale(2)), X.copy(), []
    value = ort.OrtValue.ortvalue_from_numpy(array)
    for _ in range(3):
        array += 1
        [output] = session.run_with_ort_values(None, {"x": value})
        output.numpy()[0, 0] = -7
        results += [session.run_with_ort_values(None, {"x": output})[0].numpy()]
    return results


def buffers_are_bound_by_their_addresses(ort, open_session):
    session, x, y = open_session(scale(2)), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, TensorProto.FLOAT, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    first = y.copy()
    x += 10
    session.run_with_iobinding(binding)
    return first, y, binding.copy_outputs_to_cpu()


def two_values_take_turns_as_input_and_output(ort, open_session):
    session = open_session(scale(2))
    pair = [ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32) for _ in range(2)]
    pair[0].update_inplace(X)
    binding = session.io_binding()
    for _ in range(5):
        binding.bind_ortvalue_input("x", pair[0])
        binding.bind_ortvalue_output("y", pair[1])
        session.run_with_iobinding(binding)
        pair.reverse()
    return [describe(value) for value in pair]


def a_binding_is_cleared_for_other_shapes(ort, open_session):
    session, results = open_session(count_to()), []
    binding = session.io_binding()
    for count in 3, 0, 5_000_000, 2:
        binding.clear_binding_inputs()
        binding.clear_binding_outputs()
        binding.bind_cpu_input("count", np.array(count))
        binding.bind_output(session.get_outputs()[0].name, "cpu")
        session.run_with_iobinding(binding)
        results += binding.get_outputs()
    return [describe(value) for value in results]


def every_type_stays_itself(ort, open_session):
    results = []
    for dtype in map(np.dtype, "?bBhHiIlLefd"):
        session = open_session(identity(helper.np_dtype_to_tensor_dtype(dtype)))
        [value] = session.run_with_ort_values(
            None, {"x": ort.OrtValue.ortvalue_from_numpy(X.astype(dtype))}
        )
        results += [describe(session.run_with_ort_values(None, {"x": value})[0])]
    return results


def dlpack_shares_the_elements(ort, open_session):
    session, x, y = open_session(scale(2)), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", ort.OrtValue.from_dlpack(x))
    binding.bind_ortvalue_output("y", ort.OrtValue.from_dlpack(y.__dlpack__()))
    x += 1
    session.run_with_iobinding(binding)
    [output] = session.run_with_ort_values(None, {"x": binding.get_outputs()[0]})
    return y, np.from_dlpack(output), np.asarray(output), output.__dlpack_device__()


def a_classifier_gives_its_labels_and_maps(ort, open_session):
    zip_map = helper.make_node(
        "ZipMap", ["x"], ["y"], domain="ai.onnx.ml", classlabels_int64s=[4, 5, 6]
    )
    number = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, number))
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", 3])
    graph = helper.make_graph([zip_map], "maps", [x], [helper.make_value_info("y", maps)])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    file = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    session = open_session(file.SerializeToString())
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu(), binding.get_outputs()[0].is_tensor()


SCRIPTS = [
    outputs_come_in_the_order_of_binding,
    an_output_is_the_next_input,
    a_value_outlives_its_session_and_serves_another,
    a_run_sees_changes_to_the_arrays_that_values_share,
    buffers_are_bound_by_their_addresses,
    two_values_take_turns_as_input_and_output,
    a_binding_is_cleared_for_other_shapes,
    every_type_stays_itself,
    dlpack_shares_the_elements,
    a_classifier_gives_its_labels_and_maps,
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_gives_what_it_does_on_onnx_runtime(microtome, placement, script):
    expected = script(onnxruntime, onnxruntime.InferenceSession)

    actual = script(microtome, lambda file: microtome.InferenceSession(file, **placement))

    np.testing.assert_equal(actual, expected)


def test_a_merged_decoder_takes_its_own_cache(microtome, placement):
    folder = ROOT / "benchmark/zoo/small/whisper_merged.optimum"

    def decode(ort, session):
        first = np.load(folder / "inputs-3.npz")
        feed = {name: ort.OrtValue.ortvalue_from_numpy(first[name]) for name in first}
        steps, length = [], first["input_ids"].shape[1]
        for step in range(5):
            outputs = session.run_with_ort_values(None, feed)
            steps += [outputs[0].numpy()]
            for name, value in zip(names(session.get_outputs())[1:], outputs[1:], strict=True):
                if step == 0 or "decoder" in name:
                    feed[name.replace("present", "past_key_values")] = value
            new = {"input_ids": [[5 + step]], "use_cache_branch": [True]}
            new["cache_position"] = [length + step]
            for name in new.keys() & feed.keys():
                feed[name] = ort.OrtValue.ortvalue_from_numpy(np.array(new[name]))
        return steps

    expected = decode(onnxruntime, onnxruntime.InferenceSession(folder / "model.onnx"))
    actual = decode(microtome, microtome.InferenceSession(folder / "model.onnx", **placement))

    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_a_script_for_a_gpu_runs_wherever_the_session_does(microtome, placement):
    session = microtome.InferenceSession(scale(2), **placement)
    x = microtome.OrtValue.ortvalue_from_numpy(X, "cuda", 0)
    y = microtome.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32, "cuda", 0)
    binding = session.io_binding()
    binding.bind_input("x", x.device_name(), 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("y", y.device_name(), 0, np.float32, y.shape(), y.data_ptr())

    for factor in 1, 1, 1, 5:
        if factor != 1:
            x.update_inplace(X * factor)
        session.run_with_iobinding(binding)
        y.numpy()[:] = 0
        np.testing.assert_equal(y.numpy(), X * factor * 2)

    with pytest.raises(microtome.Unsupported, match="0x1000 is not the data_ptr"):
        binding.bind_input("x", "cuda", 0, np.float32, [2, 3], 0x1000)


def test_mistakes_are_named_and_write_nothing(microtome):
    session = microtome.InferenceSession(sum_and_difference())
    inputs, outputs = names(session.get_inputs()), names(session.get_outputs())
    binding, fitting = session.io_binding(), np.zeros_like(X)

    def refused(words):
        return pytest.raises(microtome.InvalidArgument, match=words)

    with refused("no input 'nothing'"):
        binding.bind_cpu_input("nothing", X)
    with refused("no output is bound"):
        session.run_with_iobinding(binding)
    binding.bind_ortvalue_output(outputs[0], microtome.OrtValue.ortvalue_from_numpy(fitting))
    binding.bind_output(outputs[1])
    with refused("no value yet"):
        binding.get_outputs()
    with refused(f'input "{inputs[0]}" is missing'):
        session.run_with_iobinding(binding)
    for name in inputs:
        binding.bind_cpu_input(name, X)
    binding.bind_ortvalue_output(outputs[1], microtome.OrtValue.ortvalue_from_numpy(X[:1].copy()))
    with refused(r"shape \[2, 3\], and does not fit"):
        session.run_with_iobinding(binding)
    assert not fitting.any()
    with refused("only the session that made it"):
        microtome.InferenceSession(scale(2)).run_with_iobinding(binding)


def test_values_count_against_the_quota_until_they_are_dropped(microtome, placement):
    expand = model(
        [helper.make_node("Expand", ["x", "shape"], ["y"])],
        {"x": (TensorProto.FLOAT, [1])},
        {"y": (TensorProto.FLOAT, [1 << 20])},
        {"shape": np.array([1 << 20])},
    )
    session = microtome.InferenceSession(expand, **(placement or {"memory": 64 << 20}))
    feed = {"x": microtome.OrtValue.ortvalue_from_numpy(np.ones(1, np.float32))}
    session.run_with_ort_values(None, feed)
    before, kept = session.device_info(), []
    calls = range((before["memory_bytes"] >> 22) + 1)

    with pytest.raises(microtome.OutOfMemory):
        kept.extend(session.run_with_ort_values(None, feed)[0] for _ in calls)

    assert kept[0].numpy().all()
    kept.clear()
    assert session.device_info() == before


def test_a_value_is_an_error_after_a_reset_and_its_session_goes_on(microtome, daemon):
    daemon.start()
    session = microtome.InferenceSession(scale(2), vf=1)
    feed = {"x": microtome.OrtValue.ortvalue_from_numpy(X)}
    [old] = session.run_with_ort_values(None, feed)

    daemon.command("vf", "reset", "1")

    # The second time, the new device has a tensor of the same id.
    kept = []
    for _ in range(2):
        with pytest.raises(microtome.DeviceLost, match="tensor in device memory is gone"):
            session.run_with_ort_values(None, {"x": old})
        with pytest.raises(microtome.DeviceLost, match="tensor in device memory is gone"):
            old.numpy()
        kept += session.run_with_ort_values(None, feed)
    np.testing.assert_equal(kept[-1].numpy(), X * 2)


@pytest.mark.parametrize("keywords", ["", "vf=1"], ids=["embedded", "vf"])
def test_a_value_is_an_error_in_a_child_and_stays_the_parents(python, daemon, tmp_path, keywords):
    daemon.start()
    (tmp_path / "model.onnx").write_bytes(scale(2))
    script = f"""
        import microtome, numpy as np, os

        session = microtome.InferenceSession("model.onnx", {keywords})
        ones = microtome.OrtValue.ortvalue_from_numpy(np.ones((1, 3), np.float32))
        [value] = session.run_with_ort_values(None, {{"x": ones}})
        use = lambda: session.run_with_ort_values(None, {{"x": value}})[0].numpy()
        if os.fork() == 0:
            for attempt in use, value.numpy:
                try:
                    attempt()
                except microtome.Forked:
                    print("refused")
            del value
            os._exit(0)
        os.wait()
        print(use().tolist())
    """

    assert python.run(script).split("\n") == ["refused", "refused", "[[4.0, 4.0, 4.0]]", ""]
