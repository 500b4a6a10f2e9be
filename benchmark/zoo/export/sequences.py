"""Networks over time that are no plain transformers."""

from typing import Any

import torch
from torch import nn

from ..agreement import Tensors
from .job import Job
from .pytorch import export
from .samples import normal


def frames(job: Job, length: int, width: int) -> list[Tensors]:
    return [{"frames": normal(job, batch, length, width)} for batch in (1, 2)]


class ConformerBlock(nn.Module):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.before, self.after = (
            nn.Sequential(
                nn.LayerNorm(width),
                nn.Linear(width, 4 * width),
                nn.SiLU(),
                nn.Linear(4 * width, width),
            )
            for _ in range(2)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.attention = nn.MultiheadAttention(width, 4, batch_first=True)
        self.local = nn.Sequential(
            nn.Conv1d(width, 2 * width, 1),
            nn.GLU(1),
            nn.Conv1d(width, width, kernel, padding="same", groups=width),
            nn.BatchNorm1d(width),
            nn.SiLU(),
            nn.Conv1d(width, width, 1),
        )

    def forward(self, x: torch.Tensor) -> Any:
        x = x + self.before(x) / 2
        normed = self.norms[0](x)
        x = x + self.attention(normed, normed, normed, need_weights=False)[0]
        x = x + self.local(self.norms[1](x).transpose(1, 2)).transpose(1, 2)
        return self.norms[2](x + self.after(x) / 2)


def conformer(job: Job) -> list[Tensors]:
    width, kernel, depth, length, letters = job.size((8, 5, 1, 12, 10), (176, 31, 4, 250, 1025))
    blocks = [ConformerBlock(width, kernel) for _ in range(depth)]
    model = nn.Sequential(*blocks, nn.Linear(width, letters), nn.LogSoftmax(2))
    return export(job, model, frames(job, length, width))


class MambaBlock(nn.Module):
    """A selective state space, whose scan an exporter unrolls."""

    def __init__(self, width: int, states: int) -> None:
        super().__init__()
        inner = 2 * width
        self.norm, self.wide = nn.LayerNorm(width), nn.Linear(width, 2 * inner)
        self.local = nn.Conv1d(inner, inner, 4, padding=3, groups=inner)
        self.steps, self.gates = nn.Linear(inner, inner), nn.Linear(inner, 2 * states)
        self.narrow = nn.Linear(inner, width)
        self.register_buffer("decay", -torch.arange(1.0, states + 1).repeat(inner, 1))

    def forward(self, x: torch.Tensor) -> Any:
        u, gate = self.wide(self.norm(x)).chunk(2, 2)
        u = nn.functional.silu(self.local(u.transpose(1, 2))[:, :, :-3]).transpose(1, 2)
        steps = nn.functional.softplus(self.steps(u))[..., None]
        write, read = self.gates(u).chunk(2, 2)
        kept, added = (steps * self.decay).exp(), steps * write[:, :, None] * u[..., None]
        state, outputs = torch.zeros_like(kept[:, 0]), []
        for time in range(x.shape[1]):
            state = kept[:, time] * state + added[:, time]
            outputs.append((state @ read[:, time, :, None])[..., 0])
        return x + self.narrow(torch.stack(outputs, 1) * nn.functional.silu(gate))


def mamba(job: Job) -> list[Tensors]:
    width, states, length = job.size((4, 4, 5), (256, 16, 32))
    model = nn.Sequential(MambaBlock(width, states), MambaBlock(width, states))
    return export(job, model, frames(job, length, width), ["states"])


class Experts(nn.Module):
    """Mixtral's layer: each token goes to the two experts that suit it best."""

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.router = nn.Linear(width, count)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width))
            for _ in range(count)
        )

    def forward(self, x: torch.Tensor) -> Any:
        tokens = x.flatten(0, 1)
        weights, chosen = self.router(tokens).softmax(1).topk(2)
        total = torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):
            rows, ranks = torch.where(chosen == number)
            answers = expert(tokens[rows]) * weights[rows, ranks, None]
            total = total.scatter_add(0, rows[:, None].expand_as(answers), answers)
        return x + total.reshape(x.shape)


def experts(job: Job) -> list[Tensors]:
    width, count, length = job.size((8, 3, 12), (256, 8, 128))
    model = nn.Sequential(Experts(width, count), Experts(width, count))
    return export(job, model, frames(job, length, width), ["states"])


class WaveNet(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.stem, self.head = nn.Conv1d(1, width, 1), nn.Conv1d(width, 1, 1)
        self.dilated = nn.ModuleList(
            nn.Conv1d(width, 2 * width, 3, dilation=2**level) for level in range(depth)
        )
        self.mixers = nn.ModuleList(nn.Conv1d(width, 2 * width, 1) for _ in range(depth))

    def forward(self, frames: torch.Tensor) -> Any:
        x, skipped = self.stem(frames.transpose(1, 2)), []
        for level, (dilated, mixer) in enumerate(zip(self.dilated, self.mixers, strict=True)):
            values, gates = dilated(nn.functional.pad(x, (2 << level, 0))).chunk(2, 1)
            residual, skip = mixer(values.tanh() * gates.sigmoid()).chunk(2, 1)
            x = x + residual
            skipped.append(skip)
        return self.head(torch.stack(skipped).sum(0).relu())


def wavenet(job: Job) -> list[Tensors]:
    width, depth, length = job.size((4, 3, 40), (32, 10, 8000))
    return export(job, WaveNet(width, depth), frames(job, length, 1), ["sound"])


class Denoiser(nn.Module):
    """It masks the bins of a spectrogram, in the manner of NSNet."""

    def __init__(self, bins: int, width: int) -> None:
        super().__init__()
        self.stem, self.head = nn.Linear(bins, width), nn.Linear(width, bins)
        self.memory = nn.GRU(width, width, 2, batch_first=True)

    def forward(self, frames: torch.Tensor) -> Any:
        levels = frames.square().log1p()
        counts = torch.arange(1, frames.shape[1] + 1)[:, None]
        states, _ = self.memory(self.stem(levels - levels.cumsum(1) / counts))
        return frames * self.head(states).sigmoid()


def speech_enhancer(job: Job) -> list[Tensors]:
    bins, width, length = job.size((9, 8, 10), (257, 256, 200))
    return export(job, Denoiser(bins, width), frames(job, length, bins), ["spectrum"])
