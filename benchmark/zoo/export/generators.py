"""Networks that draw an image."""

from typing import Any

import torch
from torch import nn

from ..agreement import Tensors
from .job import Job
from .pytorch import export
from .samples import image_sets, normal


class Upscaler(nn.Module):
    """Real-ESRGAN's compact network: it adds detail to a plain enlargement."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs in [3] + [width] * depth:
            layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.PReLU(width)]
        self.body = nn.Sequential(*layers, nn.Conv2d(width, 48, 3, padding=1), nn.PixelShuffle(4))

    def forward(self, x: torch.Tensor) -> Any:
        return self.body(x) + nn.functional.interpolate(x, scale_factor=4, mode="bicubic")


def upscaler(job: Job) -> list[Tensors]:
    inputs = image_sets(job, job.size(8, 96), job.size((4, 6), (24, 40)))
    return export(job, Upscaler(*job.size((8, 1), (48, 6))), inputs, ["image"])


def reflecting(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, padding_mode="reflect")
    return [layer, nn.InstanceNorm2d(outputs, affine=True), nn.ReLU()]


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> Any:
        return x + super().forward(x)


def style_transfer(job: Job) -> list[Tensors]:
    width, blocks = job.size((2, 1), (16, 3))
    deep = 4 * width
    layers = reflecting(3, width, 9) + reflecting(width, 2 * width, 3, 2)
    layers += reflecting(2 * width, deep, 3, 2)
    for _ in range(blocks):
        layers.append(Residual(*reflecting(deep, deep, 3), *reflecting(deep, deep, 3)[:2]))
    for channels in (deep, 2 * width):
        layers += [nn.Upsample(scale_factor=2), *reflecting(channels, channels // 2, 3)]
    model = nn.Sequential(*layers, reflecting(width, 3, 9)[0], nn.Tanh())
    inputs = image_sets(job, job.size(16, 224), job.size((12, 20), (48, 64)))
    return export(job, model, inputs, ["image"])


class DenoiserBlock(nn.Module):
    """One level of Stable Diffusion's U-Net: convolutions, then self- and cross-attention."""

    def __init__(self, width: int, groups: int, heads: int) -> None:
        super().__init__()

        def half() -> nn.Module:
            layer = nn.Conv2d(width, width, 3, padding=1)
            return nn.Sequential(nn.GroupNorm(groups, width), nn.SiLU(), layer)

        self.first, self.second, self.time = half(), half(), nn.Linear(width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.own = nn.MultiheadAttention(width, heads, batch_first=True)
        self.cross = nn.MultiheadAttention(width, heads, batch_first=True)
        self.wide, self.narrow = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor, time: torch.Tensor, prompt: torch.Tensor) -> Any:
        x = x + self.second(self.first(x) + self.time(time)[:, :, None, None])
        tokens = x.flatten(2).transpose(1, 2)
        normed = self.norms[0](tokens)
        tokens = tokens + self.own(normed, normed, normed, need_weights=False)[0]
        tokens = tokens + self.cross(self.norms[1](tokens), prompt, prompt, need_weights=False)[0]
        values, gates = self.wide(self.norms[2](tokens)).chunk(2, -1)
        tokens = tokens + self.narrow(values * nn.functional.gelu(gates))
        return tokens.transpose(1, 2).reshape(x.shape)


class Denoiser(nn.Module):
    def __init__(self, width: int, groups: int, heads: int) -> None:
        super().__init__()
        self.register_buffer("rates", torch.logspace(0, -4, width // 2))
        self.stem = nn.Conv2d(4, width, 3, padding=1)
        self.blocks = nn.ModuleList(DenoiserBlock(width, groups, heads) for _ in range(2))
        self.down, self.head = nn.Conv2d(width, width, 3, 2, 1), nn.Conv2d(2 * width, 4, 3, 1, 1)

    def forward(self, latents: torch.Tensor, step: torch.Tensor, prompt: torch.Tensor) -> Any:
        angles = step[:, None] * self.rates
        time = torch.cat([angles.sin(), angles.cos()], 1)
        fine = self.blocks[0](self.stem(latents), time, prompt)
        coarse = self.blocks[1](self.down(fine), time, prompt)
        return self.head(torch.cat([fine, nn.functional.interpolate(coarse, scale_factor=2)], 1))


def diffusion(job: Job) -> list[Tensors]:
    width, groups, heads, side, words = job.size((8, 2, 2, 4, 5), (160, 32, 4, 32, 77))

    def sample(batch: int) -> Tensors:
        return {
            "latents": normal(job, batch, 4, side, side),
            "step": 10 * normal(job, batch) ** 2,
            "prompt": normal(job, batch, words, width),
        }

    return export(job, Denoiser(width, groups, heads), [sample(1), sample(2)], ["noise"])
