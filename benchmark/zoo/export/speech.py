"""Speech to text, and text to speech."""

from typing import Any

import transformers

from ..agreement import Agreement, Tensors
from . import configs
from .job import Job
from .pytorch import export, first_output, from_hub
from .samples import SAMPLE_RATE, normal, tokens, voice


def whisper_encoder(job: Job) -> list[Tensors]:
    def encode(model: Any, input_features: Any) -> Any:
        return model.encoder(input_features)[0]

    config = configs.whisper(job)
    model = from_hub(job, transformers.WhisperModel, "openai/whisper-tiny", config)
    shape = (config.num_mel_bins, 2 * config.max_source_positions)
    inputs = [{"input_features": normal(job, batch, *shape) / 2} for batch in (1, 2)]
    return export(job, model, inputs, ["last_hidden_state"], encode)


def wav2vec2(job: Job) -> list[Tensors]:
    small = configs.SMALL_ENCODER | {"conv_dim": [8] * 3, "conv_stride": [5, 2, 2]}
    small |= {"conv_kernel": [10, 3, 2], "num_conv_pos_embeddings": 8}
    config = transformers.Wav2Vec2Config(
        **job.size(small | {"num_conv_pos_embedding_groups": 2}, {})
    )
    model = from_hub(job, transformers.Wav2Vec2ForCTC, "facebook/wav2vec2-base-960h", config)
    shapes = job.size([(1, 800), (2, 500)], [(1, 3 * SAMPLE_RATE), (2, SAMPLE_RATE)])
    inputs = [{"input_values": 8 * voice(job, *shape)} for shape in shapes]
    return export(job, model, inputs, function=first_output)


def vits(job: Job) -> list[Tensors]:
    """The predicted durations decide the length of the sound. Its noise is turned off."""
    small: dict[str, Any] = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "ffn_dim": 16,
        "flow_size": 8,
    }
    small |= {"upsample_initial_channel": 16, "upsample_rates": [4, 2], "spectrogram_bins": 9}
    small |= {"upsample_kernel_sizes": [8, 4], "resblock_kernel_sizes": [3]}
    small |= {"resblock_dilation_sizes": [[1, 3]], "depth_separable_num_layers": 1}
    small |= {"duration_predictor_num_flows": 2, "prior_encoder_num_flows": 1}
    small |= {"prior_encoder_num_wavenet_layers": 2, "posterior_encoder_num_wavenet_layers": 1}
    config = transformers.VitsConfig(
        **job.size(small, {}), noise_scale=0.0, noise_scale_duration=0.0
    )

    job.agreement = Agreement(tolerance=1e-3)
    inputs = [tokens(job, 1, length, config.vocab_size) for length in job.size((12, 9), (32, 15))]
    return export(job, transformers.VitsModel(config), inputs, ["waveform"], first_output)
