"""Attention caches that stay on the device, however a model spells them."""

import importlib.util
from itertools import islice

import numpy as np
import onnxruntime
import pytest
from program import ROOT

ZOO = ROOT / "benchmark/zoo/small"

# These join their caches with Concat, but for the last, which has GroupQueryAttention.
DECODERS = ["gpt2.torchscript", "llama.dynamo", "qwen2.optimum", "qwen3.genai"]


class Decoder:
    """One of the zoo's, on either package."""

    def __init__(self, package, name, **placement):
        self.package = package
        self.session = package.InferenceSession(ZOO / name / "model.onnx", **placement)
        example = np.load(ZOO / name / "inputs-1.npz")
        self.names = [port.name for port in self.session.get_inputs()]
        self.pasts = [name for name in self.names if example[name].ndim == 4]
        _, self.heads, _, self.head_size = example[self.pasts[0]].shape
        outputs = [port.name for port in self.session.get_outputs()]
        self.outputs = [outputs[0], *(n.replace("past_key_values", "present") for n in self.pasts)]

    def value(self, array):
        return self.package.OrtValue.ortvalue_from_numpy(np.asarray(array))

    def empty(self, batch=1, length=0):
        shape = (batch, self.heads, length, self.head_size)
        return [
            self.package.OrtValue.ortvalue_from_shape_and_type(shape, np.float32)
            for _ in self.pasts
        ]

    def feed(self, tokens, caches, mask=None):
        tokens, seen = np.array(tokens), caches[0].shape()[2]
        if mask is None:
            mask = np.ones((len(tokens), seen + tokens.shape[1]), np.int64)
        positions = (mask.cumsum(axis=1) - 1)[:, -tokens.shape[1] :].clip(0)
        arrays = {"input_ids": tokens, "attention_mask": mask, "position_ids": positions}
        feed = {name: self.value(arrays[name]) for name in self.names if name in arrays}
        return feed | dict(zip(self.pasts, caches, strict=True))

    def step(self, tokens, caches, mask=None):
        feed = self.feed(tokens, caches, mask)
        logits, *caches = self.session.run_with_ort_values(self.outputs, feed)
        return logits.numpy(), caches


def assert_close(actual, expected):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=2e-4)


def assert_agree(script, microtome, name, placement):
    actual = script(Decoder(microtome, name, **placement))
    assert_close(actual, script(Decoder(onnxruntime, name)))


@pytest.mark.parametrize("name", DECODERS)
def test_a_second_branch_changes_neither_the_first_nor_their_past(microtome, placement, name):
    def search(decoder):
        steps = [decoder.step([[5, 6, 7], [8, 9, 10]], decoder.empty(batch=2))]
        for number, parent in enumerate([0, 1, 2, 2, 3, 4, 1, 5, 8, 9, 9, 10, 12, 0]):
            steps.append(decoder.step([[11 + number], [30 - number]], steps[parent][1]))
        return [it for logits, caches in steps for it in [logits, *(c.numpy() for c in caches)]]

    assert_agree(search, microtome, name, placement)


@pytest.mark.parametrize("name", ["qwen2.optimum", "qwen3.genai"])
def test_a_cache_on_the_device_gives_the_bits_of_one_in_arrays(microtome, name):
    decoder = Decoder(microtome, name)
    _, caches = decoder.step([[3] * 7], decoder.empty())
    arrays = decoder.session.run(decoder.outputs, decoder.feed([[3] * 7], decoder.empty()))[1:]

    for count in 1, 1, 5, 1, 20, 1:
        tokens = [list(range(count))]
        logits, caches = decoder.step(tokens, caches)
        feed = decoder.feed(tokens, list(map(decoder.value, arrays)))
        expected, *arrays = decoder.session.run(decoder.outputs, feed)
        np.testing.assert_equal(logits, expected)
    np.testing.assert_equal([cache.numpy() for cache in caches], arrays)


def test_sequences_of_different_lengths_each_append_at_their_own_end(microtome, placement):
    def padded(decoder):
        mask = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]])
        steps = [decoder.step([[5, 6, 7, 8, 9], [10, 11, 0, 0, 0]], decoder.empty(2), mask)]
        for token in range(6):
            mask = np.pad(mask, ((0, 0), (0, 1)), constant_values=1)
            steps.append(decoder.step([[token], [token + 9]], steps[-1][1], mask))
        return [it for logits, caches in steps[1:] for it in [logits, *(c.numpy() for c in caches)]]

    assert_agree(padded, microtome, "qwen3.genai", placement)


def test_one_buffer_may_be_both_the_past_and_the_present(microtome, placement):
    def shared(decoder):
        caches, results, length = decoder.empty(length=24), [], 0
        # The last but one goes back, as after a rejected guess.
        for count, dropped in (4, 0), (1, 0), (1, 0), (3, 0), (1, 0), (1, 3), (1, 0):
            length += count - dropped
            binding, mask = decoder.session.io_binding(), np.ones((1, length), np.int64)
            for name, value in decoder.feed([[length] * count], caches, mask).items():
                binding.bind_ortvalue_input(name, value)
            binding.bind_output(decoder.outputs[0])
            for name, cache in zip(decoder.outputs[1:], caches, strict=True):
                binding.bind_ortvalue_output(name, cache)
            decoder.session.run_with_iobinding(binding)
            results.append(binding.copy_outputs_to_cpu()[0])
        return results + [cache.numpy()[:, :, :length] for cache in caches]

    assert_agree(shared, microtome, "qwen3.genai", placement)


@pytest.mark.parametrize("name", ["qwen2.optimum", "qwen3.genai"])
def test_the_steps_of_a_cache_share_at_most_twice_the_memory_of_the_last(microtome, name):
    decoder, batch = Decoder(microtome, name), 64
    steps = [decoder.step([[3] * 32] * batch, decoder.empty(batch))[1]]
    for _ in range(20):
        steps.append(decoder.step([[4]] * batch, steps[-1])[1])
    contents = sum(cache.tensor_size_in_bytes() for cache in steps[1])

    del steps[0]
    held = decoder.session.device_info()["memory_used_bytes"]
    steps.clear()
    held -= decoder.session.device_info()["memory_used_bytes"]

    assert contents < held < 2.1 * contents


@pytest.mark.parametrize("batch", [1, 96], ids=["small", "large"])
@pytest.mark.parametrize("name", ["qwen2.optimum", "qwen3.genai"])
def test_a_cache_grows_on_a_card(microtome, card, name, batch):
    def search(decoder):
        steps = [decoder.step([list(range(30))] * batch, decoder.empty(batch))]
        for number, parent in enumerate([0, 1, 2, 1]):
            steps.append(decoder.step([[11 + number]] * batch, steps[parent][1]))
        return [it for logits, caches in steps for it in [logits, *(c.numpy() for c in caches)]]

    assert_agree(search, microtome, name, {"device": card})


def example(path):
    specification = importlib.util.spec_from_file_location("example", ROOT / "examples" / path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


@pytest.mark.parametrize("name", ["qwen2.optimum", "qwen3.genai", "llama_int4.genai"])
def test_the_example_generates_onnx_runtimes_tokens(microtome, name):
    generate = example("smollm/chat.py").generate

    ours, theirs = (
        list(islice(generate(decoder.session, [5, 17, 9], decoder.head_size), 12))
        for decoder in (Decoder(microtome, name), Decoder(onnxruntime, name))
    )

    assert ours == theirs


def test_the_example_transcribes_onnx_runtimes_tokens(microtome):
    decode, folder = example("whisper/transcribe.py").decode, ZOO / "whisper_merged.optimum"
    encoded = np.load(folder / "inputs-1.npz")["encoder_hidden_states"]

    def tokens(package):
        session = package.InferenceSession(folder / "model.onnx")
        return list(
            islice(decode(session, package.OrtValue.ortvalue_from_numpy(encoded), [5, 6]), 12)
        )

    assert tokens(microtome) == tokens(onnxruntime)


def test_the_benchmark_times_each_kind_of_work(python, tmp_path):
    (tmp_path / "decode").symlink_to(ROOT / "benchmark/decode")
    sizes = ["--threads", "1", "--contexts", "5", "--prompts", "6", "--steps", "1"]

    process = python.spawn("-m", "decode", ZOO / "qwen2.optimum", *sizes)
    rows = [line.split("|") for line in process.communicate()[0].splitlines()[2:4]]

    assert process.returncode == 0
    assert [row[3].strip() for row in rows] == ["a token after 5", "a prompt of 6"]
    assert all(float(row[column]) > 0 for row in rows for column in (4, 5, 8, 9))
