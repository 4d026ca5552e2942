"""Neighbour sampling for the stream models."""

import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import Draw, History, Neighbors
from tgsweep.models.configs import SampledConfig


class NeighborSampler(nn.Module):
    """A sampler of each node's earlier contacts: the latest ones, or a seeded random draw."""

    key: Tensor  # follows from the trial's seed, and is stored with the weights

    def __init__(self, config: SampledConfig, graph: GraphInfo) -> None:
        super().__init__()
        self.count, self.strategy = config.neighbors, config.sampling
        self.rate = config.time_scale / graph.ticks_per_unit
        self.register_buffer("key", torch.randint(2**62, ()))

    @property
    def draw(self) -> Draw | None:
        if self.strategy == "recent":
            return None
        return Draw(self.key, self.rate if self.strategy == "time-interval-aware" else None)

    def forward(self, past: History, nodes: Tensor) -> Neighbors:
        return past.neighbors(nodes, self.count, self.draw)
