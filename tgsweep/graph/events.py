"""An event stream in its one canonical order, and what a model may know about its graph."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tgsweep.graph.hashing import Integers, keyed_hash


class Span(NamedTuple):
    """Rows `start` to `stop`, without `stop`."""

    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def rows(self) -> slice:
        return slice(self.start, self.stop)


@dataclass(frozen=True)
class Events:
    """Sorted by time. A plain graph has the one relation 0."""

    src: np.ndarray  # [E] int64
    rel: np.ndarray  # [E] int64
    dst: np.ndarray  # [E] int64
    time: np.ndarray  # [E] int64, in ticks
    features: np.ndarray  # [E, F] float32; F may be 0

    @classmethod
    def from_rows(
        cls,
        src: np.ndarray,
        dst: np.ndarray,
        time: np.ndarray,
        rel: np.ndarray | None = None,
        features: np.ndarray | None = None,
        keep_order: bool = False,
    ) -> Self:
        """Rows in any order give the same events, unless simultaneous ones `keep_order`."""
        rel = np.zeros(len(src), np.int64) if rel is None else rel
        features = np.zeros((len(src), 0)) if features is None else features
        src, rel, dst, time = (np.asarray(column, np.int64) for column in (src, rel, dst, time))
        features = np.asarray(features, np.float32)
        # Simultaneous events are ordered by a hash of their content. Ordered by id, the
        # "latest" neighbours in a snapshot would always be those with the highest ids.
        order = np.argsort(time, kind="stable" if keep_order else None)
        if not keep_order:
            same = np.r_[False, np.diff(time[order]) == 0, False]
            tied = np.flatnonzero(same[1:] | same[:-1])
            rows = order[tied]
            content = (src[rows], rel[rows], dst[rows], time[rows] - time.min())
            rows = rows[np.argsort(keyed_hash(*content, *features[rows].view(np.int32).T))]
            order[tied] = rows[np.argsort(time[rows], kind="stable")]
        columns = [column[order] for column in (src, rel, dst, time, features)]
        for column in columns:
            column.flags.writeable = False
        return cls(*columns)

    def __len__(self) -> int:
        return len(self.time)

    def select(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def reversed(self) -> Self:
        """Row for row, so simultaneous ones are not in their canonical order."""
        return replace(self, src=self.dst, dst=self.src)

    def joined(self, other: Self, keep_order: bool = False) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        src, rel, dst, time, features = map(np.concatenate, pairs)
        return self.from_rows(src, dst, time, rel, features, keep_order)


@dataclass(frozen=True)
class GraphInfo:
    """Sizes and units. Nodes count from 0, and the id `nodes` pads a short neighbour list."""

    nodes: int
    relations: int = 1
    first_destination: int = 0  # a bipartite graph numbers its sources first
    node_features: int = 0
    edge_features: int = 0
    origin: int = 0  # the tick from which a node without a past counts its age
    ticks_per_unit: int = 1  # above 1 where times have fractions
    step: int = 1  # ticks: every gap between two timestamps is a multiple of it
    inverses: bool = False  # whether the second half of the relations repeats the first in reverse
    words: int = 0  # distinct parts of the nodes' names, in a knowledge graph

    @property
    def directions(self) -> int:
        """Relations and their inverses, whether or not the events list those."""
        return self.relations if self.inverses else 2 * self.relations

    def inverse(self, rel: Integers) -> Integers:
        return (rel + self.directions // 2) % self.directions

    @property
    def destinations(self) -> int:
        return self.nodes - self.first_destination

    def elapsed(self, later: Integers, earlier: Integers) -> Integers:
        """In the dataset's time unit. Subtracts first: float32 spaces Unix times 128 s apart."""
        ticks = later - earlier
        if isinstance(ticks, np.ndarray | np.generic | int) or self.ticks_per_unit == 1:
            return ticks / self.ticks_per_unit
        # CUDA would divide by a number through its reciprocal, and so round unlike the CPU.
        return ticks / ticks.new_full((), self.ticks_per_unit)

    def triple(self, src: Integers, rel: Integers, dst: Integers) -> Integers:
        """One integer for (src, rel, dst), which sorts as the three do."""
        return (src * self.relations + rel) * self.nodes + dst

    def unpack(self, triple: Integers) -> tuple[Integers, Integers, Integers]:
        subject = triple // self.nodes
        return subject // self.relations, subject % self.relations, triple % self.nodes


def ordered_pair(number: Integers) -> tuple[Integers, Integers]:
    """The pair low < high whose number is high * (high - 1) / 2 + low."""
    if isinstance(number, np.ndarray):
        high = ((1 + np.sqrt(1 + 8.0 * number)) / 2).astype(np.int64)
    else:
        high = ((1 + (1 + 8 * number.double()).sqrt()) / 2).long()
    return number - high * (high - 1) // 2, high
