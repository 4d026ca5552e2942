"""Importance sampling of the nodes in a softmax's denominator."""

from typing import NamedTuple

import torch
from torch import Tensor

from tgsweep.graph.fact_stats import FactStats
from tgsweep.graph.tensors import take

NEVER = -1e4  # a score that adds nothing, and has a gradient where -inf has none
_EVEN, _POPULAR = 12, 16  # nodes in a training sample
SCORING = 4  # a sample for scoring is this many times as large


class Sample(NamedTuple):
    """A weighted sample of nodes for each query."""

    nodes: Tensor  # [Q, S]
    log_weight: Tensor  # [Q, S], the log of the number of nodes that each stands for

    def select(self, rows: Tensor) -> "Sample":
        return Sample(*(take(each, rows) for each in self))

    def log_sum(self, scores: Tensor, without: Tensor) -> Tensor:  # [Q, S] twice -> [Q]
        """Returns the log of an unbiased estimate of Σ exp(score) over nodes not in `without`."""
        return (scores + self.log_weight).masked_fill(without, NEVER).logsumexp(1)


def sample(past: FactStats, rel: Tensor, among: range, key: Tensor, times: int) -> Sample:
    """Samples evenly spaced nodes, and destinations of the relation's recent facts, which hold most
    of the sum. `key` [Q] is any random integer, and `times` multiplies the sample's size."""
    size, device, popular = len(among), key.device, _POPULAR * times
    shift = key[:, None] % size
    if size <= (_EVEN + _POPULAR) * times:
        nodes = torch.arange(among.start, among.stop, device=device).expand(len(key), -1)
        return Sample(nodes, torch.zeros(nodes.shape, device=device))
    even, window = _EVEN * times, past.window(size // 2, rel)
    spread = among.start + (torch.arange(even, device=device) * size // even + shift) % size
    places = (torch.arange(popular, device=device) + shift.double() / size) / popular
    nodes = torch.cat([spread, window.destinations(places)], 1)
    expected = even / size + popular * window.count(nodes) / window.size.clamp(min=1)
    log_weight = -expected.log()
    log_weight[:, even:].masked_fill_(window.size == 0, NEVER)
    return Sample(nodes, log_weight)
