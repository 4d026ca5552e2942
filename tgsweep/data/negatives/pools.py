"""Pools of the triples that may be a fact's negatives, numbered from 0 so that a draw is exact.

A pool leaves out everything that is true at its fact's time. It skips those by arithmetic, with
no rejection loop, so drawing has fixed shapes and never waits for the device.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from tgsweep.errors import InputError
from tgsweep.graph.events import GraphInfo, Span
from tgsweep.graph.index import EventIndex
from tgsweep.graph.tensors import run_numbers

TripleOf = Callable[[Tensor, Tensor], Tensor]  # facts [B] and items [B, K] -> triples [B, K]


@dataclass(frozen=True)
class Facts:
    """True triples with their times, sorted by time. They are the answers to a set of queries."""

    src: Tensor  # [Q]
    rel: Tensor
    dst: Tensor
    time: Tensor

    @classmethod
    def of(cls, index: EventIndex, span: Span) -> Self:
        return cls(*(column[span.rows] for column in (index.src, index.rel, index.dst, index.time)))

    def __len__(self) -> int:
        return len(self.time)

    def triples(self, graph: GraphInfo) -> Tensor:
        return graph.triple(self.src, self.rel, self.dst)

    def subjects(self, graph: GraphInfo) -> Tensor:
        """One integer [Q] for each fact's (src, rel)."""
        return self.src * graph.relations + self.rel

    def groups(self, key: Tensor) -> Tensor:  # [Q]
        """Number the distinct (time, key) from 0, in order of time."""
        position = key.unique(return_inverse=True)[1]
        return (run_numbers(self.time) * len(self) + position).unique(return_inverse=True)[1]


class Pool:
    """The possible negatives of each fact q: `size[q]` items, less those true in q's group."""

    def __init__(self, size: Tensor, own: Tensor, group: Tensor, triple_of: TripleOf) -> None:
        """`own` [Q] is each fact's own item, or any value out of range if it has none."""
        stride = int(size.max()) + 1
        if stride * (int(group.max()) + 1) >= 2**63:
            raise InputError("the graph is too large for `replace: both`")
        taken = (group * stride + own)[(own >= 0) & (own < size)].unique()
        self._base = group * stride
        self._first = torch.searchsorted(taken, self._base)
        # Less its rank in its group, a taken item says how many free ones precede it.
        group_start = torch.searchsorted(taken, taken - taken % stride)
        rank = torch.arange(len(taken), device=own.device) - group_start
        self._free_before = taken - rank
        self._triple_of = triple_of
        self.free = size - (torch.searchsorted(taken, self._base + stride) - self._first)  # [Q]

    def triples(self, rows: Tensor, draws: Tensor) -> Tensor:  # [B], [B, K] -> [B, K]
        """Look up free triples by their numbers. A draw past `free` gives an arbitrary triple."""
        skipped = torch.searchsorted(self._free_before, self._base[rows, None] + draws, right=True)
        items = draws + skipped - self._first[rows, None]
        return self._triple_of(rows, items.where(draws < self.free[rows, None], 0))


def random_pool(
    graph: GraphInfo,
    facts: Facts,
    both: bool,
    sources: Tensor,
    destinations: Tensor,
    checked: bool = True,
) -> Pool:
    """The pool of all sorted `destinations` and, with `both`, of all sorted `sources` too."""
    width = len(destinations)
    own = torch.searchsorted(destinations, facts.dst.contiguous())
    if both:
        own += torch.searchsorted(sources, facts.src.contiguous()) * width

    def triple_of(rows: Tensor, items: Tensor) -> Tensor:
        src = sources[items // width] if both else facts.src[rows, None]
        return graph.triple(src, facts.rel[rows, None], destinations[items % width])

    own = own if checked else torch.full_like(own, -1)
    size = torch.full_like(own, width * len(sources) if both else width)
    return Pool(size, own, facts.groups(facts.rel if both else facts.subjects(graph)), triple_of)


def historical_pool(index: EventIndex, facts: Facts, both: bool, since: int = 0) -> Pool:
    """The pool of triples that first occurred from event `since` on and before the fact's time.
    Without `both`, it has only those that share the fact's source and relation."""
    graph, size = index.graph, len(index)
    subject = torch.zeros_like(facts.src) if both else facts.subjects(graph)
    listed = index.first_events() + (0 if both else index.triples // graph.nodes * size)
    keys, order = listed.sort()  # each subject's triples, in order of first occurrence
    table, place = index.triples[order], order.argsort()
    start = torch.searchsorted(keys, subject * size + since)
    stop = torch.searchsorted(keys, subject * size + torch.searchsorted(index.time, facts.time))
    own = place[torch.searchsorted(index.triples, facts.triples(graph))] - start

    def triple_of(rows: Tensor, items: Tensor) -> Tensor:
        return table[(start[rows, None] + items).clamp(max=len(table) - 1)]

    return Pool((stop - start).clamp(min=0), own, facts.groups(subject), triple_of)
