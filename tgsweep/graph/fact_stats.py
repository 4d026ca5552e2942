"""How often and how recently a triple, a node or a relation has occurred in the past."""

from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from tgsweep.graph.derived import decayed_counts
from tgsweep.graph.facts import Column, FactTable, Grouping
from tgsweep.graph.index import EventIndex
from tgsweep.graph.tensors import expand_ranges, take

_TRIPLE: tuple[Column, ...] = ("src", "rel", "dst")


class FactStat(NamedTuple):
    """The count and recency of a group of facts."""

    count: Tensor  # type: ignore[assignment]  # [M]
    age: Tensor  # [M] ticks since the latest fact, as a float; infinite without one
    decayed: Tensor  # [M, scales]: the sum of exp(-age / scale) over the facts


class Triples(NamedTuple):
    """The distinct triples from each row's source."""

    row: Tensor  # [M], ascending
    rel: Tensor
    dst: Tensor
    stat: FactStat
    lag: Tensor  # snapshots since the triple's latest fact, from 1


class Window:
    """The fewest latest snapshots that hold `facts` facts of a row's relation."""

    def __init__(self, table: FactTable, rel: Tensor, seen: Tensor, facts: int) -> None:
        self._table, self._rel, grouping = table, rel[:, None], table.by("rel")
        group = grouping.find(rel)
        stop = grouping.before(group, seen)
        first = take(grouping.starts, group).maximum(stop - facts)
        since = take(grouping.snapshot, first * (first < stop)).where(first < stop, seen)
        self._snapshots = torch.stack([since, seen])[..., None]
        self._start = grouping.before(group, since)[:, None]
        self.size = stop[:, None] - self._start  # [Q, 1] facts

    def destinations(self, places: Tensor) -> Tensor:  # [Q, S] in [0, 1) -> [Q, S]
        """Returns the destinations of the facts at these places; any nodes if there are no
        facts."""
        position = (self._start + (places * self.size).long()) * (self.size > 0)
        return take(self._table.dst, take(self._table.by("rel").fact, position))

    def count(self, nodes: Tensor) -> Tensor:  # [Q, S]
        """Counts the window's facts that lead to each node."""
        grouping = self._table.by("rel", "dst")
        group = grouping.find(self._table.key(rel=self._rel, dst=nodes))
        start, stop = grouping.before(group, self._snapshots)
        return stop - start


class FactStats:
    """Decayed counts of past facts, each in both directions. Row q sees the first `seen[q]`
    snapshots and counts ages from `now[q]`. A lookup's cost does not grow with the facts that it
    sums."""

    def __init__(self, index: EventIndex, seen: Tensor, now: Tensor, scales: tuple[float, ...]):
        self._index, self._table, self.scales = index, index.facts, scales
        self.seen, self._now = seen, now
        self._rates = 1 / torch.tensor(scales, device=index.device)

    def select(self, rows: Tensor) -> Self:
        return type(self)(self._index, take(self.seen, rows), take(self._now, rows), self.scales)

    def rounded(self, stride: int) -> Self:
        """Returns the statistics as they were just after the last multiple of `stride`
        snapshots."""
        seen = self.seen - self.seen % stride
        now = take(self._table.times, (seen - 1).clamp(min=0)) + self._index.graph.step
        return type(self)(self._index, seen, now, self.scales)

    def of(self, firsts: bool = False, **values: Tensor) -> FactStat:
        """Summarises the facts with these values [Q] of `src`, `rel` or `dst`. With `firsts`, only
        the first fact of each triple counts."""
        grouping, group = self._find(values, firsts)
        return self._stat(grouping, group, grouping.before(group, self.seen))

    def by_lag(self, lags: int, **values: Tensor) -> Tensor:  # [Q, lags]
        """Counts the facts with these values in each of the latest snapshots, latest first."""
        grouping, group = self._find(values)
        back = self.seen[:, None] - torch.arange(lags + 1, device=group.device)
        return -grouping.before(group[:, None], back.clamp(min=0)).diff()

    def triples_from(self, src: Tensor, most: int) -> Triples:
        """Lists each source's triples. To bound the cost, a source with over `most` gets about that
        many of its newest triples, and those in as many of its latest facts."""
        table, grouping = self._table, self._table.by(*_TRIPLE)
        row, fact = self._latest_facts(most + 1, {"src": src}, firsts=True)
        hubs = (row.bincount(minlength=len(src)) > most).nonzero()[:, 0]
        hub, lately = self.select(hubs)._latest_facts(most, {"src": take(src, hubs)})
        row, fact = torch.cat([row, take(hubs, hub)]), torch.cat([fact, lately])
        triple_of = self._index.derived("triples", lambda: grouping.group[grouping.fact.argsort()])
        cell = (row * len(grouping.keys) + take(triple_of, fact)).unique()
        row, group = cell // len(grouping.keys), cell % len(grouping.keys)
        own = self.select(row)
        stop = grouping.before(group, own.seen)
        last = take(grouping.fact, stop - 1)
        stat, lag = own._stat(grouping, group, stop), own.seen - take(table.snapshot, last)
        return Triples(row, take(table.rel, last), take(table.dst, last), stat, lag)

    def latest(self, count: int, **values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the last `count` facts with these values, as (row, destination, age in ticks)."""
        table, (row, fact) = self._table, self._latest_facts(count, values)
        age = take(self._now, row) - take(table.times, take(table.snapshot, fact))
        return row, take(table.dst, fact), age.float()

    def window(self, facts: int, rel: Tensor) -> Window:
        return Window(self._table, rel, self.seen, facts)

    def events(self) -> tuple[Tensor, Tensor]:
        """Counts the events that each row sees: in all, and in its latest snapshot."""
        ends = partial(torch.searchsorted, self._index.time, self._table.times, right=True)
        before = self._index.derived("events before each snapshot", lambda: pad(ends(), (2, 0)))
        seen = take(before, self.seen + 1)
        return seen, seen - take(before, self.seen)

    def decay(self, age: Tensor) -> Tensor:  # [M] -> [M, scales]
        # Below this, exp takes a slow path through subnormal numbers. The product of
        # matrices is three times as fast as broadcasting.
        return (age[:, None] @ -self._rates[None]).clamp_(min=-50).exp_()

    def _find(self, values: dict[str, Tensor], firsts: bool = False) -> tuple[Grouping, Tensor]:
        columns = tuple(name for name in _TRIPLE if name in values)
        grouping = self._table.by(*columns, firsts=firsts)
        return grouping, grouping.find(self._table.key(**{name: values[name] for name in columns}))

    def _latest_facts(
        self, count: int, values: dict[str, Tensor], firsts: bool = False
    ) -> tuple[Tensor, Tensor]:
        grouping, group = self._find(values, firsts)
        stop = grouping.before(group, self.seen)
        row, position = expand_ranges(take(grouping.starts, group).maximum(stop - count), stop)
        return row, take(grouping.fact, position)

    def _stat(self, grouping: Grouping, group: Tensor, stop: Tensor) -> FactStat:
        kind = ("fact stats", grouping)
        time, counts = self._index.latest(kind, self.scales, lambda: self._decayed(grouping))
        count = stop - take(grouping.starts, group)
        last = stop * (count > 0)  # row 0 of the tables stands for no fact
        age = (self._now - take(time, last)).float().masked_fill_(count == 0, torch.inf)
        return FactStat(count, age, self.decay(age).mul_(take(counts, last)))

    def _decayed(self, grouping: Grouping) -> tuple[Tensor, Tensor]:
        time = take(self._table.times, grouping.snapshot)
        rates = (torch.full_like(time, 1 / scale, dtype=torch.float64) for scale in self.scales)
        counts = [decayed_counts(grouping.group, time, rate).float() for rate in rates]
        return pad(time, (1, 0)), pad(torch.stack(counts, 1), (0, 0, 1, 0))
