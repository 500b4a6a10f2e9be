"""Every model of the zoo.

`NAME.EXPORTER` is written by the function NAME of the module that it is listed under.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    name: str
    # Nobody tunes on these, so their figures show how a model that we have never seen would do.
    kept_aside: bool = False
    # A near twin of another model is only small, lest it count twice in the means.
    full: bool = True


CATALOG = {
    "classifiers": [
        Entry("convnext.torchscript"),
        Entry("densenet.torchscript", kept_aside=True),
        Entry("efficientnet.dynamo"),
        Entry("mobilenet_v3.dynamo", full=False),
        Entry("mobilenet_v3.torchscript"),
        Entry("regnet.torchscript"),
        Entry("resnet.dynamo", full=False),
        Entry("resnet.torchscript"),
        Entry("shufflenet.torchscript", kept_aside=True),
        Entry("swin.torchscript", kept_aside=True),
        Entry("vit.dynamo"),
        Entry("vit.torchscript", full=False),
    ],
    "detectors": [
        Entry("detr.dynamo"),
        Entry("faster_rcnn.torchscript"),
        Entry("ssd.torchscript", kept_aside=True),
        Entry("yolo.torchscript"),
    ],
    "segmentation": [
        Entry("deeplab.torchscript"),
        Entry("segformer.torchscript", kept_aside=True),
        Entry("unet.dynamo"),
    ],
    "generators": [
        Entry("diffusion.dynamo"),
        Entry("style_transfer.torchscript"),
        Entry("upscaler.torchscript", kept_aside=True),
    ],
    "geometry": [
        Entry("graph_attention.torchscript"),
        Entry("point_cloud.dynamo"),
        Entry("volume.torchscript", kept_aside=True),
    ],
    "sequences": [
        Entry("conformer.torchscript", kept_aside=True),
        Entry("experts.torchscript"),
        Entry("mamba.torchscript"),
        Entry("speech_enhancer.torchscript"),
        Entry("wavenet.torchscript"),
    ],
    "encoders": [
        Entry("byte_lstm.dynamo", full=False),
        Entry("byte_lstm.torchscript"),
        Entry("deberta.torchscript"),
        Entry("distilbert.dynamo", kept_aside=True),
        Entry("distilbert.torchscript", full=False),
        Entry("minilm.dynamo"),
        Entry("minilm.torchscript", full=False),
        Entry("modernbert.dynamo"),
        Entry("mpnet.torchscript", kept_aside=True),
        Entry("t5_encoder.torchscript"),
    ],
    "decoders": [
        Entry("gpt2.torchscript"),
        Entry("llama.dynamo"),
        Entry("t5_decoder.torchscript", kept_aside=True),
    ],
    "speech": [
        Entry("vits.torchscript"),
        Entry("wav2vec2.torchscript", kept_aside=True),
        Entry("whisper_encoder.dynamo"),
    ],
    "recommenders": [
        Entry("dlrm.dynamo", kept_aside=True),
        Entry("dlrm.torchscript"),
    ],
    "ort_tools": [
        Entry("bert_float16.torchscript"),
        Entry("bert_optimized.torchscript"),
        Entry("byte_lstm_quantized.torchscript", kept_aside=True),
        Entry("conformer_qdq.torchscript"),
        Entry("llama_4bit.dynamo"),
        Entry("minilm_quantized.dynamo", full=False),
        Entry("minilm_quantized.torchscript"),
        Entry("mobilenet_v2_qdq.torchscript"),
        Entry("mobilenet_v3_qoperator.torchscript"),
        Entry("regnet_quantized.torchscript"),
        Entry("resnet_qdq.torchscript", kept_aside=True),
    ],
    "optimum_models": [
        Entry("bert_fused.optimum"),
        Entry("bert_fused_quantized.optimum"),
        Entry("qwen2.optimum", kept_aside=True),
        Entry("t5_merged.optimum"),
        Entry("whisper_merged.optimum", kept_aside=True),
    ],
    "genai": [
        Entry("llama_int4.genai"),
        Entry("qwen3.genai", kept_aside=True),
    ],
    "keras_models": [
        Entry("any_length.keras", full=False),
        Entry("bidirectional.keras", kept_aside=True),
        Entry("cnn.keras"),
        Entry("cnn_1d.keras", full=False),
        Entry("gru.keras", full=False),
        Entry("lstm.keras", full=False),
        Entry("masked.keras"),
        Entry("simple_rnn.keras", full=False),
        Entry("transformer.keras"),
    ],
    "scikit_learn": [
        Entry("forest_pipeline.skl2onnx", kept_aside=True),
        Entry("neighbours.skl2onnx"),
        Entry("svc.skl2onnx"),
        Entry("tfidf.skl2onnx"),
    ],
    "boosting": [
        Entry("binary.lightgbm"),
        Entry("binary.xgboost", full=False),
        Entry("multiclass.lightgbm", full=False),
        Entry("multiclass.xgboost", kept_aside=True),
        Entry("regression.lightgbm", full=False),
        Entry("regression.xgboost", full=False),
    ],
    "published": [
        Entry("ocr_detector.published"),
        Entry("ocr_direction.published", kept_aside=True),
        Entry("ocr_recognizer.published"),
        Entry("piper.published"),
        Entry("silero_vad.published"),
    ],
}
