"""RE-GCN (Li et al., 2021, arXiv:2104.10353).

Departures from its reference: the best epoch is chosen by the sweep's validation, not by raw MRR;
under frozen history it is not fed its own predictions; and a lone query keeps the decoder's last
batch norm, so that a score does not depend on its batch.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, leaky_relu

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.facts import Snapshot
from tgsweep.graph.history import History
from tgsweep.graph.queries import Revealed
from tgsweep.graph.tensors import take
from tgsweep.models.layers.basic import Dropout, unit
from tgsweep.models.layers.geometric import segment_mean
from tgsweep.models.tkg.base import SnapshotForecaster
from tgsweep.models.tkg.configs import REGCNConfig
from tgsweep.models.tkg.decoder import SLOPE, ConvTransE

_ENTITY_SHARE = 0.7  # of the loss, also where the relation loss is off
_STATIC_WEIGHT, _STATIC_ANGLE = 0.5, math.radians(10)


def _xavier(width: int, bias: bool = False) -> nn.Linear:
    layer = nn.Linear(width, width, bias)
    nn.init.xavier_uniform_(layer.weight, math.sqrt(2))
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


class _Layer(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.neighbors, self.own, self.isolated = (_xavier(width) for _ in range(3))
        self.dropout = Dropout(dropout)

    def forward(self, nodes: Tensor, relations: Tensor, edges: Snapshot) -> Tensor:
        size = len(edges.src)
        sources, targets = take(nodes, torch.cat([edges.src, edges.active])).tensor_split([size])
        mean = segment_mean(sources + take(relations, edges.rel), edges.slot, len(edges.active))
        active = self.neighbors(mean) + self.own(targets)
        updated = self.isolated(nodes).index_copy_(0, edges.active, active)
        return self.dropout.after_relu(updated, SLOPE)


class _NameEncoder(nn.Module):
    """One block-diagonal R-GCN layer, from the words of an entity's name to the entity."""

    def __init__(self, config: REGCNConfig, graph: GraphInfo) -> None:
        super().__init__()
        size = config.width // config.bases
        self.words = nn.Parameter(nn.init.xavier_normal_(torch.empty(graph.words, config.width)))
        # One map for each role. The reference's other three lead to words, and are never read.
        blocks = nn.init.xavier_uniform_(torch.empty(6, config.width * size), math.sqrt(2))[:3]
        self.blocks = nn.Parameter(blocks.view(3, config.bases, size, size).clone())
        self.dropout = Dropout(config.dropout)

    def forward(self, name_words: Tensor) -> Tensor:  # [N, 3] -> [N, D]
        entity, role = (name_words >= 0).nonzero().T
        words = take(self.words, name_words[entity, role])
        messages = torch.empty_like(words)
        for number, blocks in enumerate(self.blocks):
            rows = (role == number).nonzero()[:, 0]
            messages.index_copy_(0, rows, take(words, rows) @ torch.block_diag(*blocks))
        return self.dropout(leaky_relu(segment_mean(messages, entity, len(name_words)), SLOPE))


class REGCN(SnapshotForecaster):
    """A snapshot forecaster that evolves entities with a gated R-GCN, and relations with a GRU."""

    config: REGCNConfig

    def __init__(self, config: REGCNConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        width = config.width
        if config.static_graph:
            self.names = _NameEncoder(config, graph)
        else:
            self.entities = nn.Parameter(torch.randn(graph.nodes, width))
        self.relations = nn.Parameter(nn.init.xavier_normal_(torch.empty(graph.directions, width)))
        self.relation_cell = nn.GRUCell(2 * width, width)
        self.layers = nn.ModuleList(_Layer(width, config.dropout) for _ in range(config.layers))
        self.gate = _xavier(width, bias=True)
        self.decoder = ConvTransE(width, config.dropout)
        if config.relation_loss:
            self.relation_decoder = ConvTransE(width, config.dropout)

    def score_all(self, past: History, src: Tensor, rel: Tensor, time: Tensor) -> Tensor:
        start = self._start(past)
        scores = start.new_empty(len(src), self.graph.nodes)

        def decodable(nodes: Tensor, window: list[Snapshot]) -> tuple[Tensor, Tensor]:
            states, relations = self.evolve(take(start, nodes), window)
            return unit(states[-1]).tanh_(), relations

        for rows, (entities, relations) in self.each_window(past, self.config.history, decodable):
            scores[rows] = self.decoder(entities[src[rows]], relations[rel[rows]]) @ entities.T
        return scores

    def loss(self, batch: Revealed) -> Iterator[Tensor]:
        [(_, window)] = batch.past.facts().windows(self.config.history)
        states, relations = self.evolve(self._start(batch.past), window)
        entities = unit(states[-1]).tanh()
        subjects = take(entities, batch.src)
        scores = self.decoder(subjects, take(relations, batch.rel)) @ entities.T
        loss = _ENTITY_SHARE * cross_entropy(scores, batch.dst)
        if self.config.relation_loss:
            scores = self.relation_decoder(subjects, take(entities, batch.dst)) @ relations.T
            loss = loss + (1 - _ENTITY_SHARE) * cross_entropy(scores, batch.rel)
        for step, state in enumerate(states[1:] if self.config.static_graph else [], 1):
            drift = math.cos(step * _STATIC_ANGLE) - (states[0] * unit(state)).sum(1)
            loss = loss + _STATIC_WEIGHT * drift.relu().sum()
        yield loss

    def evolve(self, start: Tensor, window: list[Snapshot]) -> tuple[list[Tensor], Tensor]:
        """Returns the entities' states from the start on, and the relations' last state."""
        states, size = [start], len(start)
        relations: Tensor = self.relations
        for edges in window:
            ends = (edges.rel * size + torch.stack([edges.src, edges.dst])).unique()
            around = segment_mean(take(states[-1], ends % size), ends // size, len(relations))
            relations = unit(self.relation_cell(torch.cat([self.relations, around], 1), relations))
            nodes = states[-1]
            for layer in self.layers:
                nodes = layer(nodes, relations, edges)
            states.append(torch.lerp(states[-1], unit(nodes), self.gate(states[-1]).sigmoid_()))
        return states, relations

    def _start(self, past: History) -> Tensor:
        return unit(self.names(past.name_words) if self.config.static_graph else self.entities)
