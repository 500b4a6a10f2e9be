"""Networks that label each pixel."""

from itertools import pairwise
from typing import Any

import torch
import transformers
from torch import nn
from torchvision.models import segmentation

from ..agreement import Tensors
from .job import Job
from .pytorch import export, first_output
from .samples import image_sets


def double_convolution(inputs: int, outputs: int) -> nn.Module:
    layers = []
    for width in (inputs, outputs):
        layers += [nn.Conv2d(width, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(double_convolution(*pair) for pair in pairwise([3, *widths]))
        rising = list(pairwise(reversed(widths)))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, stride=2) for pair in rising)
        self.up = nn.ModuleList(double_convolution(2 * width, width) for _, width in rising)
        self.head = nn.Conv2d(widths[0], 3, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skipped = [self.down[0](x)]
        for stage in self.down[1:]:
            skipped.append(stage(nn.functional.max_pool2d(skipped[-1], 2)))
        x = skipped.pop()
        for grow, stage in zip(self.grow, self.up, strict=True):
            x = stage(torch.cat([skipped.pop(), grow(x)], 1))
        return self.head(x)


def sets(job: Job, full_side: int) -> list[Tensors]:
    return image_sets(job, job.size(32, full_side), job.size((16, 48), (96, 160)))


def unet(job: Job) -> list[Tensors]:
    return export(job, UNet(job.size([4, 8, 8], [16, 32, 64, 128, 256])), sets(job, 256))


def deeplab(job: Job) -> list[Tensors]:
    if job.full:
        model = segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    else:
        stages = [double_convolution(3, 8), nn.MaxPool2d(4), double_convolution(8, 8)]
        backbone = segmentation.deeplabv3.IntermediateLayerGetter(
            nn.Sequential(*stages), {"2": "out"}
        )
        head = nn.Sequential(segmentation.deeplabv3.ASPP(8, [2, 4, 6], 8), nn.Conv2d(8, 5, 1))
        model = segmentation.DeepLabV3(backbone, head)
    return export(
        job, model, sets(job, 384), function=lambda model, pixel_values: model(pixel_values)["out"]
    )


def segformer(job: Job) -> list[Tensors]:
    small: dict[str, Any] = {
        "num_encoder_blocks": 2,
        "depths": [1, 1],
        "hidden_sizes": [8, 16],
        "sr_ratios": [2, 1],
    }
    small |= {"num_attention_heads": [1, 2], "decoder_hidden_size": 8, "num_labels": 5}
    config = transformers.SegformerConfig(**job.size(small, {"num_labels": 19}))
    model = transformers.SegformerForSemanticSegmentation(config)
    return export(job, model, sets(job, 384), function=first_output)
