"""A few nodes that stand for all in a softmax's sum."""

from typing import NamedTuple

import torch
from torch import Tensor

from tgsweep.graph.fact_stats import FactStats
from tgsweep.graph.tensors import take

NEVER = -1e4  # a score that adds nothing, and has a gradient where -inf has none
_EVEN, _POPULAR = 12, 16  # in a sample for learning
SCORING = 4  # times as many


class Sample(NamedTuple):
    nodes: Tensor  # [Q, S]
    log_weight: Tensor  # [Q, S]: of how many nodes each stands for

    def select(self, rows: Tensor) -> "Sample":
        return Sample(*(take(each, rows) for each in self))

    def log_sum(self, scores: Tensor, without: Tensor) -> Tensor:  # [Q, S] twice -> [Q]
        """Of exp(score) over all the other nodes. Before the log, its mean over lots is exact."""
        return (scores + self.log_weight).masked_fill(without, NEVER).logsumexp(1)


def sample(past: FactStats, rel: Tensor, among: range, lot: Tensor, times: int) -> Sample:
    """Nodes at even steps, and the destinations of the relation's recent facts, which hold most
    of the sum. `lot` [Q] is any random integer, and `times` multiplies the sample's size."""
    size, device, popular = len(among), lot.device, _POPULAR * times
    shift = lot[:, None] % size
    if size <= (_EVEN + _POPULAR) * times:
        nodes = torch.arange(among.start, among.stop, device=device).expand(len(lot), -1)
        return Sample(nodes, torch.zeros(nodes.shape, device=device))
    even, window = _EVEN * times, past.window(size // 2, rel)
    spread = among.start + (torch.arange(even, device=device) * size // even + shift) % size
    places = (torch.arange(popular, device=device) + shift.double() / size) / popular
    nodes = torch.cat([spread, window.destinations(places)], 1)
    expected = even / size + popular * window.count(nodes) / window.size.clamp(min=1)
    log_weight = -expected.log()
    log_weight[:, even:].masked_fill_(window.size == 0, NEVER)
    return Sample(nodes, log_weight)
