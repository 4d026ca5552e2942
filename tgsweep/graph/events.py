"""An event stream in its canonical order, and the sizes and units of its graph."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tgsweep.graph.hashing import Integers, keyed_hash


class Span(NamedTuple):
    """A range of rows, from `start` up to but not including `stop`."""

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
    """An event stream as columns, sorted by time. A plain graph has the single relation 0."""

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
        """Sorts rows into the canonical order; with `keep_order`, simultaneous ones keep theirs."""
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
            moment = np.cumsum(~same[:-1])[tied] - 1  # counts timestamps, so it has no unit
            content = (src[rows], rel[rows], dst[rows], moment)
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
        """Swaps `src` and `dst` row by row, so simultaneous events leave their canonical order."""
        return replace(self, src=self.dst, dst=self.src)

    def joined(self, other: Self, keep_order: bool = False) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        src, rel, dst, time, features = map(np.concatenate, pairs)
        return self.from_rows(src, dst, time, rel, features, keep_order)


@dataclass(frozen=True)
class GraphInfo:
    """The sizes and time units of a graph.

    Attributes:
        nodes: Number of nodes. Ids count from 0, and the id `nodes` pads a short neighbour list.
        relations: Number of relations; 1 in a plain graph.
        first_destination: Lowest destination id. A bipartite graph numbers its sources first.
        node_features, edge_features: Number of features of a node, and of an event.
        origin: The tick from which a node without a past counts its age.
        ticks_per_unit: Ticks in the dataset's time unit; above 1 where times have fractions.
        step: Ticks that divide every gap between two timestamps.
        inverses: Whether the second half of the relations repeats the first in reverse.
        words: Number of distinct parts of the nodes' names, in a knowledge graph.
    """

    nodes: int
    relations: int = 1
    first_destination: int = 0
    node_features: int = 0
    edge_features: int = 0
    origin: int = 0
    ticks_per_unit: int = 1
    step: int = 1
    inverses: bool = False
    words: int = 0

    @property
    def directions(self) -> int:
        """The number of relations and their inverses, whether or not the events list those."""
        return self.relations if self.inverses else 2 * self.relations

    def inverse(self, rel: Integers) -> Integers:
        return (rel + self.directions // 2) % self.directions

    @property
    def destinations(self) -> int:
        return self.nodes - self.first_destination

    def elapsed(self, later: Integers, earlier: Integers) -> Integers:
        """Converts two times in ticks to their difference in the dataset's time unit."""
        ticks = later - earlier  # as integers: float32 spaces Unix times 128 s apart
        if isinstance(ticks, np.ndarray | np.generic | int) or self.ticks_per_unit == 1:
            return ticks / self.ticks_per_unit
        # CUDA would divide by a number through its reciprocal, and so round unlike the CPU.
        return ticks / ticks.new_full((), self.ticks_per_unit)

    def triple(self, src: Integers, rel: Integers, dst: Integers) -> Integers:
        """Packs (src, rel, dst) into one integer that sorts as the tuple does."""
        return (src * self.relations + rel) * self.nodes + dst

    def unpack(self, triple: Integers) -> tuple[Integers, Integers, Integers]:
        subject = triple // self.nodes
        return subject // self.relations, subject % self.relations, triple % self.nodes


def ordered_pair(number: Integers) -> tuple[Integers, Integers]:
    """Returns the pair low < high whose number is high * (high - 1) / 2 + low."""
    if isinstance(number, np.ndarray):
        high = ((1 + np.sqrt(1 + 8.0 * number)) / 2).astype(np.int64)
    else:
        high = ((1 + (1 + 8 * number.double()).sqrt()) / 2).long()
    return number - high * (high - 1) // 2, high
