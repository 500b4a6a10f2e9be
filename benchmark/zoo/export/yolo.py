"""A detector in the manner of YOLOv8: split blocks, a pyramid, and boxes as distributions."""

import torch
from torch import nn

BINS = 16
STRIDES = (8, 16, 32)


def convolution(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.SiLU())


class SplitBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        half = outputs // 2
        self.residual = residual
        self.enter = convolution(inputs, outputs)
        self.steps = nn.ModuleList(
            nn.Sequential(convolution(half, half, 3), convolution(half, half, 3))
            for _ in range(depth)
        )
        self.leave = convolution((2 + depth) * half, outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        entered = self.enter(x)
        parts = list(entered.split(self.enter[0].out_channels // 2, 1))
        for step in self.steps:
            parts.append(parts[-1] + step(parts[-1]) if self.residual else step(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class PoolingPyramid(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter, self.leave = convolution(width, width // 2), convolution(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = [self.enter(x)]
        for _ in range(3):
            parts.append(nn.functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.leave(torch.cat(parts, 1))


class Yolo(nn.Module):
    def __init__(self, widths: list[int], classes: int) -> None:
        super().__init__()
        stem, first, fine, middle, coarse = widths

        def stage(inputs: int, outputs: int, depth: int) -> nn.Module:
            shrink = convolution(inputs, outputs, 3, 2)
            return nn.Sequential(shrink, SplitBlock(outputs, outputs, depth, residual=True))

        def heads(outputs: int) -> nn.Module:
            return nn.ModuleList(
                nn.Sequential(
                    convolution(width, fine, 3),
                    convolution(fine, fine, 3),
                    nn.Conv2d(fine, outputs, 1),
                )
                for width in (fine, middle, coarse)
            )

        self.fine = nn.Sequential(
            convolution(3, stem, 3, 2), stage(stem, first, 1), stage(first, fine, 2)
        )
        self.middle = stage(fine, middle, 2)
        self.coarse = nn.Sequential(stage(middle, coarse, 1), PoolingPyramid(coarse))

        self.grow = nn.Upsample(scale_factor=2)
        self.up_middle = SplitBlock(coarse + middle, middle)
        self.up_fine = SplitBlock(middle + fine, fine)
        self.shrink_fine = convolution(fine, fine, 3, 2)
        self.down_middle = SplitBlock(fine + middle, middle)
        self.shrink_middle = convolution(middle, middle, 3, 2)
        self.down_coarse = SplitBlock(middle + coarse, coarse)

        self.box_heads, self.class_heads = heads(4 * BINS), heads(classes)
        self.register_buffer("bins", torch.arange(float(BINS)).view(1, BINS, 1, 1))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        fine = self.fine(image)
        middle = self.middle(fine)
        coarse = self.coarse(middle)

        middle = self.up_middle(torch.cat([self.grow(coarse), middle], 1))
        fine = self.up_fine(torch.cat([self.grow(middle), fine], 1))
        middle = self.down_middle(torch.cat([self.shrink_fine(fine), middle], 1))
        coarse = self.down_coarse(torch.cat([self.shrink_middle(middle), coarse], 1))
        return self.decode([fine, middle, coarse])

    def decode(self, levels: list[torch.Tensor]) -> torch.Tensor:
        """A column for each cell: the centre and size of its box, then the score of each class."""
        sides, scores, centres, strides = [], [], [], []
        for index, level in enumerate(levels):
            sides.append(self.box_heads[index](level).flatten(2))
            scores.append(self.class_heads[index](level).flatten(2))
            rows, columns = (torch.arange(it, device=level.device) + 0.5 for it in level.shape[2:])
            y, x = torch.meshgrid(rows, columns, indexing="ij")
            centres.append(torch.stack([x, y]).flatten(1))
            strides.append(torch.full_like(centres[-1][:1], STRIDES[index]))

        batch = levels[0].shape[0]
        weights = torch.cat(sides, 2).view(batch, 4, BINS, -1).transpose(1, 2).softmax(1)
        before, after = nn.functional.conv2d(weights, self.bins).view(batch, 4, -1).chunk(2, 1)
        boxes = torch.cat([torch.cat(centres, 1) + (after - before) / 2, before + after], 1)
        return torch.cat([boxes * torch.cat(strides, 1), torch.cat(scores, 2).sigmoid()], 1)
