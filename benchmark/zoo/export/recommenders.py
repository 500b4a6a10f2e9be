"""A recommender in the manner of DLRM, whose categorical features are bags of any size."""

import numpy as np
import torch
from torch import nn

from ..agreement import Tensors
from .job import Job
from .pytorch import export
from .samples import normal

DENSE_FEATURES = 13


class Dlrm(nn.Module):
    def __init__(self, tables: int, rows: int, width: int) -> None:
        super().__init__()
        modes = ["sum", "mean"]
        self.bags = nn.ModuleList(
            nn.EmbeddingBag(rows, width, mode=modes[table % 2]) for table in range(tables)
        )
        self.bottom = nn.Sequential(
            nn.Linear(DENSE_FEATURES, 4 * width), nn.ReLU(), nn.Linear(4 * width, width), nn.ReLU()
        )
        self.register_buffer("pairs", torch.tril_indices(tables + 1, tables + 1, -1))
        self.top = nn.Sequential(
            nn.Linear(width + self.pairs.shape[1], 8 * width),
            nn.ReLU(),
            nn.Linear(8 * width, 4 * width),
            nn.ReLU(),
            nn.Linear(4 * width, 1),
            nn.Sigmoid(),
        )

    def forward(
        self, dense: torch.Tensor, offsets: torch.Tensor, *indices: torch.Tensor
    ) -> torch.Tensor:
        dense = self.bottom(dense)
        bags = [bag(entries, offsets) for bag, entries in zip(self.bags, indices, strict=True)]
        features = torch.stack([dense, *bags], 1)
        products = features @ features.transpose(1, 2)
        return self.top(torch.cat([dense, products[:, self.pairs[0], self.pairs[1]]], 1))


def dlrm(job: Job) -> list[Tensors]:
    tables, rows, width = job.size((2, 50, 4), (8, 20000, 32))

    def requests(batch: int) -> Tensors:
        sizes = job.random.integers(1, 8, batch)
        entries = {
            f"indices.{i}": job.random.integers(rows, size=sizes.sum()) for i in range(tables)
        }
        offsets = np.cumsum(sizes) - sizes
        return {"dense": normal(job, batch, DENSE_FEATURES), "offsets": offsets} | entries

    inputs = [requests(job.size(10, 64)), requests(7)]
    return export(job, Dlrm(tables, rows, width), inputs, ["probability"])
