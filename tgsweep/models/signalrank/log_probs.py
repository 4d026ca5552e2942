"""From the network's scores to the chance that a query's event goes to each node."""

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

_PRIOR = 0.05  # of the probability, which goes by recency whatever training has found


class LogProbs(NamedTuple):
    """As logs."""

    nodes: int
    cell: Tensor  # [M] row * nodes + node, ascending
    listed: Tensor  # [M]
    shift: Tensor  # [Q], which turns an unlisted node's score into its chance

    @classmethod
    def of(
        cls,
        network: Network,
        graph: GraphInfo,
        asked: QueryFeatures,
        answer: tuple[Tensor, Tensor] | None = None,
    ) -> Self:
        """In learning, `answer` has the true nodes and their scores as unlisted ones, both [Q, 1].
        They are counted exactly, since a sample without their like would flatter them."""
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
        log_probs = (
            table.index_copy_(0, self.cell, self.listed).view(len(nodes), -1).gather(1, nodes)
        )
        return unlisted.where(log_probs.isnan(), log_probs)


def as_logit(log_expected: Tensor) -> Tensor:
    """Of tanh(events to expect), which equals a small expectation and stays below 1. In double
    precision, so that rounding cannot reverse the order of two."""
    twice = 2 * log_expected.double().clamp_(-30, 30).exp_()
    logit = (-twice).expm1_().div_(-2).log_().add_(twice).float()
    return logit.where(log_expected > -30, log_expected)


def _cells(nodes: Tensor, size: int) -> Tensor:  # [Q, C]
    return torch.arange(len(nodes), device=nodes.device)[:, None] * size + nodes
