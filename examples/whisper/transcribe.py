"""Transcribes English speech with Whisper, as Optimum exports it."""

import argparse
import json
import wave
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import microtome as ort  # or: import onnxruntime as ort
import numpy as np
from numpy.typing import NDArray

# Whisper hears 30 seconds at a time, as overlapping windows of 25 ms.
RATE, WINDOW, HOP, FRAMES = 16_000, 400, 160, 3000
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


def read_sound(path: Path) -> NDArray[Any]:
    """The samples of a 16-bit WAV file, as one channel at Whisper's rate."""
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2:
            raise SystemExit(f"{path} has {8 * file.getsampwidth()}-bit samples, and needs 16")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        mono: NDArray[Any] = samples.reshape(-1, file.getnchannels()).mean(axis=1) / 32768
        count = len(mono) * RATE // file.getframerate()
    return np.fft.irfft(np.fft.rfft(mono / len(mono)), count, norm="forward") if count else mono[:0]


def log_mel(sound: NDArray[Any], bands: int) -> NDArray[np.float32]:
    """The encoder's input for at most 30 seconds."""
    padded = np.pad(np.pad(sound, (0, FRAMES * HOP - len(sound))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP][:FRAMES]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2

    # Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))[:, None]
    low, middle, high, hertz = edges[:-2], edges[1:-1], edges[2:], np.fft.rfftfreq(WINDOW, 1 / RATE)
    slopes = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle))
    filters = np.maximum(slopes, 0) * 2 / (high - low)

    logs = np.log10(np.maximum(filters @ power.T, 1e-10))
    return np.array([(np.maximum(logs, logs.max() - 8) + 4) / 4], np.float32)


def decode(session: Any, encoded: Any, prompt: Sequence[int]) -> Iterator[int]:
    """The likeliest token after the prompt, then the likeliest after that, and so on."""
    inputs = {port.name: port for port in session.get_inputs()}
    outputs = [port.name for port in session.get_outputs()]

    binding = session.io_binding()
    binding.bind_ortvalue_input("encoder_hidden_states", encoded)
    for name, port in inputs.items():
        if name.startswith("past"):
            binding.bind_cpu_input(name, np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32))

    tokens, seen = list(prompt), 0
    while True:
        binding.bind_cpu_input("input_ids", np.array([tokens]))
        binding.bind_cpu_input("use_cache_branch", np.array([seen > 0]))
        if "cache_position" in inputs:
            binding.bind_cpu_input("cache_position", seen + np.arange(len(tokens)))
        for name in outputs:
            binding.bind_output(name)
        session.run_with_iobinding(binding)

        # Only the first step computes the keys and values of the sound.
        logits, *caches = binding.get_outputs()
        for name, cache in zip(outputs[1:], caches, strict=True):
            if seen == 0 or ".decoder." in name:
                binding.bind_ortvalue_input(name.replace("present", "past_key_values"), cache)
        tokens, seen = [int(logits.numpy()[0, -1].argmax())], seen + len(tokens)
        yield tokens[0]


def main() -> None:
    import tokenizers

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what Optimum wrote")
    parser.add_argument("sound", type=Path, help="a WAV file")
    arguments = parser.parse_args()

    config = json.loads((arguments.folder / "config.json").read_text())
    tokenizer = tokenizers.Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
    encoder = ort.InferenceSession(arguments.folder / "encoder_model.onnx")
    decoder = ort.InferenceSession(arguments.folder / "decoder_model_merged.onnx")
    prompt, sound = list(map(tokenizer.token_to_id, PROMPT)), read_sound(arguments.sound)

    for first in range(0, len(sound), FRAMES * HOP):
        features = log_mel(sound[first:][: FRAMES * HOP], config["num_mel_bins"])
        feed = {"input_features": ort.OrtValue.ortvalue_from_numpy(features)}
        [encoded] = encoder.run_with_ort_values(None, feed)

        text: list[int] = []
        for token in decode(decoder, encoded, prompt):
            is_full = len(prompt) + len(text) == config["max_target_positions"]
            if token == config["eos_token_id"] or is_full:
                break
            text.append(token)
        print(tokenizer.decode(text).strip())


if __name__ == "__main__":
    main()
