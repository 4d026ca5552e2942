"""Turns the network's scores into the probability that a query's event goes to each node."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.tensors import find, take
from tgsweep.models.layers.segments import segment_extreme, segment_sum
from tgsweep.models.signalrank.network import Network
from tgsweep.models.signalrank.sampling import NEVER
from tgsweep.models.signalrank.signals import QueryFeatures

_PRIOR = 0.05  # the share of probability that goes by recency, whatever was learned
Answer = tuple[Tensor, Tensor]  # the true nodes and their scores as unlisted nodes, both [Q, 1]


class LogProbs(NamedTuple):
    """The log-probabilities that each query's event goes to each node."""

    nodes: int
    cell: Tensor  # [M] row * nodes + node, ascending
    listed: Tensor  # [M], for the candidates in `cell`
    shift: Tensor  # [Q]: add it to the score of any other node

    @classmethod
    def of(
        cls, network: Network, graph: GraphInfo, asked: QueryFeatures, answer: Answer | None = None
    ) -> Self:
        """Normalises scores. Training counts the `answer` exactly, as a sample could flatter it."""
        size, cell, drawn = len(asked.src), asked.listed.cell, asked.sample.nodes
        row, node = cell // graph.nodes, cell % graph.nodes
        listed = network.of_listed(asked.listed, row, asked.sources, asked.rel)
        sampled = network.of_unlisted(asked.sample_signals, asked.rel)
        if network.features:
            features = asked.history.node_features
            listed = listed + network.match(features(take(asked.src, row)), features(node))
        sampled = network.matched(sampled, asked, drawn)
        listed = listed.masked_fill(node < graph.first_destination, NEVER)

        counted = find(cell, _cells(drawn, graph.nodes))[1]
        rest = asked.sample.log_sum(sampled, counted | (drawn == answer[0]) if answer else counted)
        if answer:
            is_listed = find(cell, _cells(answer[0], graph.nodes))[1]
            rest = rest.logaddexp(answer[1].masked_fill(is_listed, NEVER)[:, 0])
        peak = segment_extreme(listed.detach(), row, size, "amax").maximum(rest.detach())
        total = segment_sum((listed - take(peak, row)).exp(), row, size) + (rest - peak).exp()
        shift = -(total.log() + peak - math.log(1 - _PRIOR))
        listed = (listed + take(shift, row)).logaddexp((_PRIOR * asked.listed.prior).log())
        return cls(graph.nodes, cell, listed, shift)

    def times(self, log_events: Tensor) -> Self:  # [Q]
        listed = self.listed + take(log_events, self.cell // self.nodes)
        return self._replace(listed=listed, shift=self.shift + log_events)

    def at(self, nodes: Tensor, unlisted: Tensor) -> Tensor:  # [Q, C], with their scores
        unlisted = unlisted + self.shift[:, None]
        if nodes.shape[1] * 8 < self.nodes or torch.is_grad_enabled():
            place, found = find(self.cell, _cells(nodes, self.nodes))
            return take(self.listed, place).where(found, unlisted)
        table = self.listed.new_full((len(nodes) * self.nodes,), torch.nan)
        table.index_copy_(0, self.cell, self.listed)
        log_probs = table.view(len(nodes), -1).gather(1, nodes)
        return unlisted.where(log_probs.isnan(), log_probs)


def as_logit(log_expected: Tensor) -> Tensor:
    """Returns the logit of tanh(expected events), which equals a small expectation and stays below
    1. It works in double precision, so that rounding cannot reverse the order of two scores."""
    twice = 2 * log_expected.double().clamp_(-30, 30).exp_()
    logit = (-twice).expm1_().div_(-2).log_().add_(twice).float()
    return logit.where(log_expected > -30, log_expected)


def _cells(nodes: Tensor, size: int) -> Tensor:  # [Q, C]
    return torch.arange(len(nodes), device=nodes.device)[:, None] * size + nodes
