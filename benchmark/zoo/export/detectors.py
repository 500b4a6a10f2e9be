"""Object detectors. torchvision's hold their own non-maximum suppression."""

from typing import Any

import torch
import transformers
from torch import nn
from torchvision.models import detection
from torchvision.ops import MultiScaleRoIAlign

from ..agreement import Agreement, Tensors
from .classifiers import resnet_config
from .job import Job
from .pytorch import export
from .samples import image_sets, images
from .yolo import Yolo, convolution

DETECTIONS = ["boxes", "scores", "labels"]


def detect(job: Job, model: Any, side: int) -> list[Tensors]:
    def function(model: Any, pixel_values: torch.Tensor) -> Any:
        (found,) = model(pixel_values)
        return tuple(found[name] for name in DETECTIONS)

    job.agreement = Agreement("detections", 1e-3)
    sizes = [(side, side), (side * 3 // 4, side * 5 // 4)]
    inputs = [{"pixel_values": 0.5 + images(job, 1, *size) / 4} for size in sizes]
    return export(job, model, inputs, DETECTIONS, function)


def small_backbone() -> Any:
    stages = [convolution(3, 8, 3, 2), convolution(8, 8, 3, 2), convolution(8, 8, 3, 2)]
    levels = {"1": "0", "2": "1"}
    return detection.backbone_utils.BackboneWithFPN(nn.Sequential(*stages), levels, [8, 8], 8)


def faster_rcnn(job: Job) -> list[Tensors]:
    if job.full:
        model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None)
        return detect(job, model, 320)

    model = detection.FasterRCNN(
        small_backbone(),
        min_size=48,
        max_size=96,
        rpn_anchor_generator=detection.rpn.AnchorGenerator([[8], [16], [32]], [[0.5, 1, 2]] * 3),
        rpn_pre_nms_top_n_test=60,
        rpn_post_nms_top_n_test=40,
        box_roi_pool=MultiScaleRoIAlign(["0", "1"], 3, 2, canonical_scale=16, canonical_level=3),
        box_head=detection.faster_rcnn.TwoMLPHead(8 * 3 * 3, 16),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, 4),
    )
    return detect(job, model, 48)


def ssd(job: Job) -> list[Tensors]:
    if job.full:
        model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=21)
        return detect(job, model, 320)

    anchors = detection.anchor_utils.DefaultBoxGenerator([[2]] * 3)
    head = detection.ssdlite.SSDLiteHead([8] * 3, [4] * 3, 3, nn.BatchNorm2d)
    model = detection.ssd.SSD(small_backbone(), anchors, (48, 48), 3, head=head, topk_candidates=50)
    return detect(job, model, 48)


def yolo(job: Job) -> list[Tensors]:
    model = Yolo(job.size([4, 4, 8, 8, 8], [16, 32, 64, 128, 256]), job.size(5, 80))
    inputs = image_sets(job, job.size(64, 640), job.size((32, 96), (192, 320)))
    return export(job, model, inputs, ["predictions"])


def detr(job: Job) -> list[Tensors]:
    def function(model: Any, pixel_values: torch.Tensor) -> Any:
        found = model(pixel_values)
        return found.logits, found.pred_boxes

    small = {"d_model": 16, "num_queries": 6, "num_labels": 5}
    for half in ("encoder", "decoder"):
        small |= {f"{half}_layers": 1, f"{half}_attention_heads": 2, f"{half}_ffn_dim": 16}
    backbone = resnet_config(job, out_features=[job.size("stage2", "stage4")])
    config = transformers.DetrConfig(
        backbone_config=backbone, **job.size(small, {"num_labels": 91})
    )
    inputs = image_sets(job, job.size(32, 480))
    model = transformers.DetrForObjectDetection(config)
    return export(job, model, inputs, ["logits", "pred_boxes"], function)
