"""DiMNet's convolution: principal neighbourhood aggregation (Corso et al., 2020)."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, linear

from tgsweep.graph.tensors import find, take
from tgsweep.models.layers.basic import narrowed_linear

_LEAST_VARIANCE, _LEAST_AMPLIFICATION = 1e-6, 0.01


class Inbox(NamedTuple):
    """The nodes that receive messages. One node may be listed several times, as separate copies."""

    nodes: Tensor  # [A]
    src: Tensor  # [M], of each message
    src_slot: Tensor  # [M]: the sender's own place in `nodes`, or -1
    rel: Tensor  # [M]
    amplification: Tensor  # [A, 1], or [1, 1] if all have the same
    # [E] messages in order of their receiver, and [A] how many each node has.
    # None: each message goes to its own A / M copies, which receive no other.
    delivery: tuple[Tensor, Tensor] | None

    @classmethod
    def together(cls, src: Tensor, rel: Tensor, targets: Tensor, size: int) -> Self:
        """Builds one graph of the edges from each `src` to its [M, k] targets."""
        ordered, order = targets.flatten().sort(stable=True)
        nodes, degree = ordered.unique_consecutive(return_counts=True)
        place, found = find(nodes, src)
        messages = (degree + 1).log()  # with the node's own
        amplification = (messages * size / messages.sum())[:, None]
        delivery = (order // targets.shape[1], degree)
        return cls(nodes, src, place.where(found, -1), rel, amplification, delivery)

    @classmethod
    def apart(cls, src: Tensor, rel: Tensor, targets: Tensor, size: int) -> Self:
        """Builds a separate graph for each `src` and its [M, k] targets."""
        place = torch.arange(targets.numel(), device=src.device).view_as(targets)
        src_slot = place.where(targets == src[:, None], -1).amax(1)
        amplification = torch.full((1, 1), size / targets.shape[1], device=src.device)
        return cls(targets.flatten(), src, src_slot, rel, amplification, None)

    def senders(self, idle: Tensor, active: Tensor) -> Tensor:  # [N, D], [A, D] -> [M, D]
        listed = take(active, self.src_slot.clamp(min=0))
        return listed.where(self.src_slot[:, None] >= 0, take(idle, self.src))

    def add_mean(self, vectors: Tensor, by_relation: Tensor) -> Tensor:  # [A, D], [2R, D]
        sent = take(by_relation, self.rel)
        if self.delivery is None:
            return (vectors.unflatten(0, (len(sent), -1)) + sent[:, None]).flatten(0, 1)
        return vectors.add_(self.reduce(sent, "mean"))

    def reduce(self, sent: Tensor, mode: str) -> Tensor:  # [M, D] -> [A, D]
        assert self.delivery
        message, degree = self.delivery
        return embedding_bag(message, sent, degree.cumsum(0) - degree, mode=mode)


class PNA(nn.Module):
    """A layer on the mean, maximum, minimum and deviation of a node's messages, its own included.
    Each statistic is taken plain, amplified by the node's degree, and attenuated by it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.relation, self.neighbor, self.own = (nn.Linear(width, width) for _ in range(3))
        self.direct = narrowed_linear(width, width, 13 * width)
        bound = (13 * width) ** -0.5
        # [scaler, output, statistic, input]
        self.statistics = nn.Parameter(torch.empty(3, width, 4, width).uniform_(-bound, bound))

    def forward(self, idle: Tensor, active: Tensor, relations: Tensor, inbox: Inbox) -> Tensor:
        """Updates the inbox's nodes `active`. `idle` holds all nodes as they are without edges."""
        senders = inbox.senders(idle, active)
        sent = self.neighbor(senders + take(self.relation(relations), inbox.rel))
        own, amplified = self.own(active), inbox.amplification
        attenuated = 1 / amplified.clamp(min=_LEAST_AMPLIFICATION)
        if inbox.delivery is None:
            return _add_two(self.direct(active), own, sent, self._scaled(amplified, attenuated))
        weights = self.statistics.flatten(2).flatten(0, 1)
        plain, up, down = linear(_statistics(own, sent, inbox), weights).chunk(3, 1)
        return self.direct(active).add_(plain).addcmul_(up, amplified).addcmul_(down, attenuated)

    def _scaled(self, amplified: Tensor | float, attenuated: Tensor | float) -> Tensor:
        plain, up, down = self.statistics
        return plain + amplified * up + attenuated * down  # [output, statistic, input]

    def alone(self, nodes: Tensor) -> Tensor:
        """Updates nodes without edges, with one linear map where PNA has thirteen: a node's own
        message is its mean, maximum and minimum."""
        weights = self._scaled(0.0, 1 / _LEAST_AMPLIFICATION)
        level, flat = weights[:, :3].sum(1), weights[:, 3].sum(1) * math.sqrt(_LEAST_VARIANCE)
        bias = self.direct.bias + level @ self.own.bias + flat
        return linear(nodes, self.direct.weight + level @ self.own.weight, bias)


def _statistics(own: Tensor, sent: Tensor, inbox: Inbox) -> Tensor:  # -> [A, 4D]
    assert inbox.delivery
    share = 1 / (inbox.delivery[1][:, None] + 1)
    mean = (inbox.reduce(sent, "sum") + own) * share
    squares = inbox.reduce(sent * sent, "sum").addcmul(own, own) * share
    deviation = squares.addcmul_(mean, mean, value=-1).clamp(min=_LEAST_VARIANCE).sqrt_()
    highest = own + (inbox.reduce(sent, "max") - own).relu_()  # `maximum` has a slow gradient
    lowest = own - (inbox.reduce(-sent, "max") + own).relu_()
    return torch.cat([mean, highest, lowest, deviation], 1)


def _add_two(total: Tensor, own: Tensor, sent: Tensor, weights: Tensor) -> Tensor:
    """Aggregates two messages per node into `total`. Their extremes are mean ± deviation, so two
    products serve all four statistics. The floor on the deviation takes a third."""
    mean, highest, lowest, deviation = weights.unbind(1)
    own, sent = own.unflatten(0, (len(sent), -1)), sent[:, None]
    gap = (own - sent).abs().flatten(0, 1)
    total.addmm_((own + sent).flatten(0, 1), (mean + highest + lowest).T / 2)
    total.addmm_(gap, (highest - lowest).T / 2)
    return total.addmm_(gap.clamp(min=2 * math.sqrt(_LEAST_VARIANCE)), deviation.T / 2)
