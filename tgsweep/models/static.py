"""The static baseline, which knows who has met whom, but not when or how often."""

import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries, Revealed
from tgsweep.graph.tensors import take
from tgsweep.models.base import Model
from tgsweep.models.configs import StaticConfig


class Static(Model):
    """A learned vector per node, plus the mean of its partners' vectors, as in SVD++.

    It trains on the time-collapsed training graph. When evaluated, its partners come from the
    same history that a temporal model sees, so a gap between the two is due to time alone.
    """

    scale = "logit"
    capturable = True
    config: StaticConfig
    trained: Tensor  # [N + 1]; a node outside the training split has only its partners to go by

    def __init__(self, config: StaticConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        self.vectors = nn.Parameter(torch.randn(graph.nodes + 1, config.width) * 0.1)
        self.relations = nn.Parameter(torch.ones(graph.relations, config.width))
        # Both read [own vector; partners' mean; log of the number of partners].
        self.as_source = nn.Linear(2 * config.width + 1, config.width)
        self.as_destination = nn.Linear(2 * config.width + 1, config.width)
        self.register_buffer("trained", torch.zeros(graph.nodes + 1, dtype=torch.bool))
        self.floats_per_pair = 4 * (config.neighbors + 4) * config.width

    def fit(self, training: Revealed) -> None:
        self.trained.index_fill_(0, torch.cat([training.src, training.dst]), True)

    def score(self, past: History, queries: Queries) -> Tensor:
        source = self.as_source(self._describe(past, queries.src))  # [Q, width]
        source = source * take(self.relations, queries.rel)
        destination = self.as_destination(self._describe(past, queries.candidates))
        return (destination * source[:, None]).sum(-1)

    def _describe(self, past: History, nodes: Tensor) -> Tensor:
        partners, degree = past.partners(nodes, self.config.neighbors)  # [..., K], [...]
        weight = take(self.trained, partners).float()
        weight = weight / weight.sum(-1, keepdim=True).clamp(min=1)
        around = (weight[..., None, :] @ take(self.vectors, partners)).squeeze(-2)
        own = take(self.vectors, nodes) * take(self.trained, nodes)[..., None]
        return torch.cat([own, around, degree.log1p()[..., None]], -1)
