"""SignalRank's network, which holds all its weights."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.tensors import take
from tgsweep.models.layers.segments import segment_sum
from tgsweep.models.signalrank.config import NODE, SOURCE, STAT, SignalRankConfig
from tgsweep.models.signalrank.signals import CandidateFeatures, QueryFeatures, Signals

_RANK = 24
_FACTORS = 8  # of the match between two nodes' features


class Scorer(nn.Module):
    """A linear function of the signals, plus two hidden layers that also see a context."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(inputs, width), nn.Linear(width, width)
        self.out, self.direct = nn.Linear(width, 1), nn.Parameter(torch.zeros(inputs))

    def forward(self, signals: Tensor, context: Tensor) -> Tensor:  # [M, ·], [M, width] -> [M]
        hidden = silu(self.first(signals).add_(context))
        hidden = hidden + self.second(hidden).relu_()
        return _dot(hidden, self.out.weight[0]) + self.out.bias + _dot(signals, self.direct)


def _dot(rows: Tensor, weight: Tensor) -> Tensor:
    """Multiplies rows by a vector. `@` is faster, but rounds a row by its place in the batch."""
    return rows @ weight if torch.is_grad_enabled() else (rows * weight).sum(1)


class Network(nn.Module):
    """The scorers of listed candidates, of unlisted ones, and of the sources' activity."""

    def __init__(self, config: SignalRankConfig, graph: GraphInfo) -> None:
        super().__init__()
        width, features = config.width, graph.node_features * (config.without != "features")
        self.related = graph.directions > 2 and config.without != "relations"
        self.relations = nn.Parameter(torch.zeros(3, graph.directions, width))
        self.source = nn.Linear(SOURCE, width, bias=False)
        self.listed = Scorer(Signals.width(config), width)
        self.unlisted, self.active = Scorer(NODE, width), Scorer(SOURCE, width)
        if self.related:
            # A low-rank table of how much evidence one relation gives for another.
            self.asked = nn.Parameter(torch.randn(graph.directions, _RANK) * 0.1 + _RANK**-0.5)
            self.seen = nn.Parameter(torch.randn(graph.directions, _RANK) * 0.1)
            self.strength, self.evidence = nn.Linear(STAT, _RANK), nn.Linear(_RANK, width, False)
        self.features = features
        if features:
            self.asking, self.offering = (nn.Linear(features, _FACTORS) for _ in range(2))

    def of_listed(
        self, listed: CandidateFeatures, row: Tensor, sources: Tensor, rel: Tensor
    ) -> Tensor:
        context = take(self.source(sources) + take(self.relations[0], rel), row)
        if self.related:
            votes = self.strength(listed.triples).sigmoid() * take(self.seen, listed.relations)
            votes = segment_sum(votes, listed.place, len(row)).asinh()
            context = context + self.evidence(votes * take(self.asked, take(rel, row)))
        return self.listed(listed.signals, context)

    def of_unlisted(self, signals: Tensor, rel: Tensor) -> Tensor:  # [Q * C, NODE], [Q] -> [Q, C]
        context = take(self.relations[1], rel.repeat_interleave(len(signals) // len(rel)))
        return self.unlisted(signals, context).view(len(rel), -1)

    def of_sources(self, signals: Tensor, rel: Tensor) -> Tensor:
        return self.active(signals, take(self.relations[2], rel))

    def match(self, source: Tensor, candidates: Tensor) -> Tensor:  # [..., F] twice -> [...]
        return (self.asking(source) * self.offering(candidates)).sum(-1)

    def matched(self, scores: Tensor, asked: QueryFeatures, nodes: Tensor) -> Tensor:  # [Q, C]
        """Adds the match between each source's features and these nodes', if there are features."""
        if not self.features:
            return scores
        features = asked.history.node_features
        return scores + self.match(features(asked.src)[:, None], features(nodes))
