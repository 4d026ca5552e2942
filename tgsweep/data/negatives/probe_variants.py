"""The training negatives that probes can ask for. Shapes stay fixed, as in any other draw."""

import torch
from torch import Tensor

from tgsweep.data.negatives.pools import Facts, Pool
from tgsweep.data.negatives.sampling import Draw, TrainingNegatives
from tgsweep.graph.events import Span, ordered_pair
from tgsweep.graph.index import EventIndex


class _WithReverses(TrainingNegatives):
    def __init__(self, index: EventIndex, span: Span) -> None:
        super().__init__(index, span, historical=False, both=True)
        self._graph, facts = index.graph, Facts.of(index, span)
        twice = Facts(*(each.repeat_interleave(2) for each in vars(facts).values()))
        both = twice.groups(torch.stack([self._truth, self._reversed(self._truth)], 1).flatten())
        own, reverse = both.view(-1, 2).T
        row = torch.arange(len(facts), device=index.device)
        # The row of each event's reverse at the same time, or -1.
        self._mirror = torch.full_like(both, -1).index_copy_(0, own, row)[reverse]

    def _reversed(self, triples: Tensor) -> Tensor:
        src, rel, dst = self._graph.unpack(triples)
        return self._graph.triple(dst, rel, src)


class Directed(_WithReverses):
    """Adds a negative to each event: its reverse or, if that is true too, a random one."""

    def negatives(self, rows: Tensor, count: int, seed: int, epoch: Tensor) -> Draw:
        triples, valid = super().negatives(rows, count + 1, seed, epoch)
        first = torch.arange(count + 1, device=rows.device) == 0
        reverse = (self._mirror[rows, None] < 0) & first
        return self._reversed(self._truth[rows, None]).where(reverse, triples), valid | reverse


class Undirected(_WithReverses):
    """Gives an event's reverse the same negatives in reverse. Every event must have a reverse."""

    def negatives(self, rows: Tensor, count: int, seed: int, epoch: Tensor) -> Draw:
        mirror = self._mirror[rows]
        follows = mirror < rows
        triples, valid = super().negatives(mirror.where(follows, rows), count, seed, epoch)
        return self._reversed(triples).where(follows[:, None], triples), valid


class Unseen(TrainingNegatives):
    """Draws pairs low < high that are never true in training. Events must be such pairs too."""

    def __init__(self, index: EventIndex, span: Span) -> None:
        super().__init__(index, span, historical=False, both=True)
        graph, facts = index.graph, Facts.of(index, span)

        def triple_of(rows: Tensor, items: Tensor) -> Tensor:
            low, high = ordered_pair(items)
            return graph.triple(low, facts.rel[rows, None], high)

        own = facts.dst * (facts.dst - 1) // 2 + facts.src
        size = torch.full_like(own, graph.nodes * (graph.nodes - 1) // 2)
        self._random = Pool(size, own, torch.zeros_like(own), triple_of)


PROBE_SAMPLERS = {"directed": Directed, "undirected": Undirected, "unseen": Unseen}
