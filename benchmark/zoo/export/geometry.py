"""Networks over graphs, clouds of points and volumes."""

from typing import Any

import numpy as np
import torch
from torch import nn

from ..agreement import Tensors
from .job import Job
from .pytorch import export
from .samples import normal


class GraphAttention(nn.Module):
    """Each node takes a weighted mean of its neighbours, as PyTorch Geometric spells it."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.values, self.scores = nn.Linear(width, width), nn.Linear(width, 2 * heads)

    def forward(self, x: torch.Tensor, source: torch.Tensor, target: torch.Tensor) -> Any:
        def total(terms: torch.Tensor) -> torch.Tensor:
            zeros = terms.new_zeros(x.shape[0], terms.shape[1])
            return zeros.scatter_add(0, target[:, None].expand_as(terms), terms)

        sent, received = self.scores(x).chunk(2, 1)
        weights = nn.functional.leaky_relu(sent[source] + received[target], 0.2).exp()
        weights = weights / total(weights)[target]
        messages = self.values(x)[source].unflatten(1, (self.heads, -1)) * weights[:, :, None]
        return nn.functional.elu(total(messages.flatten(1)))


class GraphNetwork(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(GraphAttention(width, heads) for _ in range(2))
        self.head = nn.Linear(width, 7)

    def forward(self, x: torch.Tensor, indices: torch.Tensor) -> Any:
        for layer in self.layers:
            x = layer(x, indices[:, 0], indices[:, 1])
        return self.head(x).log_softmax(1)


def graph_attention(job: Job) -> list[Tensors]:
    width, heads, nodes = job.size((8, 2, 20), (64, 8, 2700))

    def graph(count: int) -> Tensors:
        edges = job.random.integers(count, size=(5 * count, 2))
        return {"features": normal(job, count, width), "indices": edges}

    return export(job, GraphNetwork(width, heads), [graph(nodes), graph(11)])


class EdgeNetwork(nn.Module):
    """DGCNN: each point looks at its nearest neighbours."""

    def __init__(self, width: int, neighbours: int) -> None:
        super().__init__()
        self.neighbours = neighbours
        self.edges = nn.Sequential(
            nn.Conv2d(6, width, 1), nn.LeakyReLU(0.2), nn.Conv2d(width, width, 1), nn.LeakyReLU(0.2)
        )
        self.points = nn.Sequential(nn.Conv1d(width, 4 * width, 1), nn.LeakyReLU(0.2))
        self.head = nn.Linear(8 * width, 16)

    def forward(self, points: torch.Tensor) -> Any:
        squares = points.square().sum(2, keepdim=True)
        nearness = 2 * points @ points.transpose(1, 2) - squares - squares.transpose(1, 2)
        nearest = nearness.topk(self.neighbours).indices.flatten(1)
        others = points.gather(1, nearest[:, :, None].expand(-1, -1, 3))
        others = others.unflatten(1, (-1, self.neighbours))
        own = points[:, :, None].expand_as(others)
        edges = self.edges(torch.cat([others - own, own], 3).permute(0, 3, 1, 2))
        features = self.points(edges.amax(3))
        return self.head(torch.cat([features.amax(2), features.mean(2)], 1))


def point_cloud(job: Job) -> list[Tensors]:
    width, neighbours, count = job.size((4, 4, 24), (64, 20, 1024))

    # On a lattice every distance is exact, so all runtimes find the same neighbours.
    def clouds(batch: int) -> Tensors:
        return {"points": np.round(normal(job, batch, count, 3) * 128) / 128}

    return export(job, EdgeNetwork(width, neighbours), [clouds(1), clouds(2)])


def volume(job: Job) -> list[Tensors]:
    """A segmenter of medical scans, in the manner of nnU-Net."""
    width, side = job.size((4, 8), (16, 40))

    def block(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
        layer = nn.Conv3d(inputs, outputs, 3, stride, 1)
        return [layer, nn.InstanceNorm3d(outputs, affine=True), nn.LeakyReLU()]

    model = nn.Sequential(
        *block(1, width),
        *block(width, 2 * width, 2),
        *block(2 * width, 2 * width),
        nn.MaxPool3d(2),
        *block(2 * width, 4 * width),
        nn.ConvTranspose3d(4 * width, width, 2, 2),
        *block(width, width),
        nn.Conv3d(width, 4, 1),
        nn.Upsample(scale_factor=2, mode="trilinear"),
        nn.Softmax(1),
    )
    inputs = [{"scan": normal(job, batch, 1, side, side, side)} for batch in (1, 2)]
    return export(job, model, inputs, ["classes"])
