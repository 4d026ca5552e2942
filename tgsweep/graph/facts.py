"""A stream as a knowledge graph: every fact in both directions, in numbered snapshots."""

from typing import Literal, NamedTuple, Self

import torch
from torch import Tensor

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.tensors import find, take

Column = Literal["src", "rel", "dst"]
_DIRECT_KEYS = 2**23  # up to this, a table of every possible key replaces a binary search


class Grouping:
    """An index of facts by a key, then time. A group is the facts with one key."""

    def __init__(self, key: Tensor, snapshot: Tensor, bound: int, among: Tensor | None) -> None:
        """Keys are below `bound`. If given, only the ascending facts `among` are indexed."""
        ordered, order = (key if among is None else take(key, among)).sort(stable=True)
        self.fact = order if among is None else take(among, order)
        self.keys, self.group, sizes = ordered.unique_consecutive(True, True)
        self.snapshot = snapshot[self.fact]
        # One more group, without facts, stands for every key that is absent.
        self.stops = torch.nn.functional.pad(sizes, (0, 1)).cumsum(0)
        self.starts = torch.nn.functional.pad(self.stops[:-1], (1, 0))
        self._stride = int(snapshot[-1]) + 2
        self._entries = self.group * self._stride + self.snapshot
        self._direct = None
        if bound <= _DIRECT_KEYS:
            self._direct = key.new_full((bound,), len(self.keys), dtype=torch.int32)
            self._direct[self.keys] = torch.arange(len(self.keys), device=key.device).int()

    def find(self, key: Tensor) -> Tensor:
        if self._direct is not None:
            return take(self._direct, key).long()
        group, found = find(self.keys, key)
        return group.where(found, len(self.keys))

    def before(self, group: Tensor, snapshot: Tensor | None) -> Tensor:
        """Returns where a group's facts from before `snapshot` end; with None, where they begin."""
        if snapshot is None:
            return take(self.starts, group)
        return torch.searchsorted(self._entries, group * self._stride + snapshot)


class FactTable:
    """The facts of the whole stream, future ones included, with cached groupings."""

    def __init__(self, graph: GraphInfo, src: Tensor, rel: Tensor, dst: Tensor, time: Tensor):
        if not graph.inverses:
            pairs = ((src, dst), (rel, graph.inverse(rel)), (dst, src), (time, time))
            src, rel, dst, time = (torch.stack(pair, 1).flatten() for pair in pairs)
        self.graph, self.src, self.rel, self.dst = graph, src, rel, dst
        self.times, self.snapshot, sizes = time.unique_consecutive(True, True)  # [S], [F], [S]
        self.starts: list[int] = [0, *sizes.cumsum(0).tolist()]
        self._groupings: dict[tuple[tuple[Column, ...], bool], Grouping] = {}

    def by(self, *columns: Column, firsts: bool = False) -> Grouping:
        """Groups the facts by these columns; with `firsts`, only each triple's first fact."""
        if (columns, firsts) not in self._groupings:
            key, bound = self._key({name: getattr(self, name) for name in columns})
            grouping = Grouping(key, self.snapshot, bound, self._firsts() if firsts else None)
            if key.is_cuda:  # trials on other streams will read it
                torch.cuda.current_stream().synchronize()
            self._groupings[columns, firsts] = grouping
        return self._groupings[columns, firsts]

    def key(self, **values: Tensor) -> Tensor:
        """Packs values into the keys of the grouping by the same columns in the same order."""
        return self._key(values)[0]

    def _firsts(self) -> Tensor:
        triples = self.by("src", "rel", "dst")
        return take(triples.fact, triples.starts[:-1]).sort().values

    def _key(self, values: dict[str, Tensor]) -> tuple[Tensor, int]:
        key, bound = None, 1
        for name, value in values.items():
            size = self.graph.directions if name == "rel" else self.graph.nodes
            key, bound = value if key is None else key * size + value, bound * size
        assert key is not None
        return key, bound


class Snapshot(NamedTuple):
    """The edges of one timestamp, and the distinct (`active`) nodes that they lead to."""

    src: Tensor  # [E]
    rel: Tensor
    dst: Tensor
    active: Tensor  # [A]
    slot: Tensor  # [E], the place of `dst` in `active`
    degree: Tensor  # [A]

    @classmethod
    def of(cls, src: Tensor, rel: Tensor, dst: Tensor) -> Self:
        return cls(src, rel, dst, *dst.unique(return_inverse=True, return_counts=True))

    def among(self, nodes: Tensor) -> Self:
        """Renumbers each node by its position in the sorted `nodes`."""
        ids = (self.src, self.dst, self.active)
        src, dst, active = (torch.searchsorted(nodes, each.contiguous()) for each in ids)
        return self._replace(src=src, dst=dst, active=active)
