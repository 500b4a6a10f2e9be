"""Image classifiers from torchvision, timm and transformers."""

from typing import Any

import timm
import transformers
from torchvision import models

from ..agreement import Tensors
from .job import Job
from .pytorch import Forward, export, first_output, from_hub, positional
from .samples import image_sets

SMALL_CLASSES = 16


def classify(job: Job, model: Any, function: Forward = positional) -> list[Tensors]:
    return export(job, model, image_sets(job, job.size(32, 224)), function=function)


def from_timm(job: Job, name: str, **small: Any) -> Any:
    return timm.create_model(name, **job.size(small | {"num_classes": SMALL_CLASSES}, {}))


def convnext(job: Job) -> list[Tensors]:
    return classify(job, from_timm(job, "convnext_nano", depths=(1, 1, 1, 1), dims=(8, 8, 16, 16)))


def densenet(job: Job) -> list[Tensors]:
    if job.full:
        return classify(job, models.densenet121())
    return classify(job, models.DenseNet(4, (2, 3), 8, bn_size=2, num_classes=SMALL_CLASSES))


def efficientnet(job: Job) -> list[Tensors]:
    if job.full:
        return classify(job, timm.create_model("efficientnet_b0"))
    block = models.efficientnet.MBConvConfig
    blocks = [block(1, 3, 1, 8, 8, 1), block(3, 5, 2, 8, 8, 2)]
    return classify(job, models.EfficientNet(blocks, 0.2, num_classes=SMALL_CLASSES))


def mobilenet_v2(job: Job) -> list[Tensors]:
    if job.full:
        return classify(job, models.mobilenet_v2())
    model = models.MobileNetV2(SMALL_CLASSES, 0.25, [[1, 32, 1, 1], [3, 32, 2, 2]])

    # The last layer is 1280 wide whatever the multiplier.
    model.features[-1] = models.mobilenetv2.Conv2dNormActivation(8, 32, 1)
    model.classifier[-1] = type(model.classifier[-1])(32, SMALL_CLASSES)
    return classify(job, model)


def mobilenet_v3(job: Job) -> list[Tensors]:
    if job.full:
        return classify(job, models.mobilenet_v3_large())
    block = models.mobilenetv3.InvertedResidualConfig
    blocks = [block(8, 3, 8, 8, True, "RE", 2, 1, 1), block(8, 5, 16, 8, True, "HS", 1, 1, 1)]
    return classify(job, models.MobileNetV3(blocks, last_channel=16, num_classes=SMALL_CLASSES))


def resnet_config(job: Job, **fields: Any) -> Any:
    small = {"embedding_size": 4, "hidden_sizes": [8, 16], "depths": [1, 2]}
    return transformers.ResNetConfig(**job.size(small, {}), **fields)


def resnet(job: Job) -> list[Tensors]:
    config = resnet_config(job, num_labels=job.size(SMALL_CLASSES, 1000))
    model = from_hub(job, transformers.ResNetForImageClassification, "microsoft/resnet-50", config)
    return classify(job, model, first_output)


def regnet(job: Job) -> list[Tensors]:
    if job.full:
        return classify(job, models.regnet_y_400mf())
    stages = models.regnet.BlockParams([1, 1], [16, 24], [8, 8], [1.0, 1.0], [2, 2], 0.25)
    return classify(job, models.RegNet(stages, SMALL_CLASSES, stem_width=8))


def shufflenet(job: Job) -> list[Tensors]:
    if job.full:
        return classify(job, models.shufflenet_v2_x1_0())
    return classify(job, models.ShuffleNetV2([2, 1, 1], [4, 12, 12, 16, 16], SMALL_CLASSES))


def swin(job: Job) -> list[Tensors]:
    small = {
        "img_size": 32,
        "window_size": 4,
        "embed_dim": 8,
        "depths": (2, 1),
        "num_heads": (2, 2),
    }
    return classify(job, from_timm(job, "swin_tiny_patch4_window7_224", **small))


def vit(job: Job) -> list[Tensors]:
    small = {"image_size": 32, "patch_size": 8, "hidden_size": 8, "num_hidden_layers": 1}
    small |= {"num_attention_heads": 2, "intermediate_size": 16, "num_labels": SMALL_CLASSES}
    full = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
    config = transformers.ViTConfig(**job.size(small, full | {"num_labels": 1000}))
    return classify(job, transformers.ViTForImageClassification(config), first_output)
