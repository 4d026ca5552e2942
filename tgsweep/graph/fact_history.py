"""The past of a batch of queries as a knowledge graph. Most shapes here depend on the data."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

from tgsweep.graph.derived import decayed_counts
from tgsweep.graph.facts import Grouping, Snapshot
from tgsweep.graph.index import EventIndex
from tgsweep.graph.tensors import expand_ranges, keys_between, run_numbers, run_starts, take


class Edges(NamedTuple):
    """The facts that a lookup found."""

    owner: Tensor  # [M], ascending: the row that each was looked up for
    rel: Tensor
    dst: Tensor
    snapshot: Tensor


class FactHistory:
    """Lookups of past facts, each in both directions. Row q sees snapshots `first[q]` up to but not
    including `seen[q]`. Snapshots are the distinct timestamps, numbered from 0."""

    def __init__(self, index: EventIndex, seen: Tensor, first: Tensor | None = None) -> None:
        self._index, self._table = index, index.facts
        self.seen, self.first = seen, first  # [Q]

    def select(self, rows: Tensor | slice) -> Self:
        first = None if self.first is None else self.first[rows]
        return type(self)(self._index, self.seen[rows], first)

    def from_snapshot(self, first: Tensor) -> Self:
        return type(self)(self._index, self.seen, first.clamp(min=0).minimum(self.seen))

    def from_time(self, time: Tensor) -> Self:
        return self.from_snapshot(torch.searchsorted(self._table.times, time))

    def before_snapshot(self, stop: Tensor) -> Self:
        return type(self)(self._index, self.seen.minimum(stop))

    def time_of(self, snapshot: Tensor) -> Tensor:
        """Returns the times, in ticks, of snapshots that a lookup has returned."""
        return take(self._table.times, snapshot)

    def windows(self, count: int) -> Iterator[tuple[Tensor, list[Snapshot]]]:
        """Yields each group of rows that share a past, with its last `count` snapshots in order."""
        table = self._table
        for seen in self.seen.unique().tolist():
            spans = (slice(*table.starts[at : at + 2]) for at in range(max(0, seen - count), seen))
            window = [Snapshot.of(table.src[at], table.rel[at], table.dst[at]) for at in spans]
            yield (self.seen == seen).nonzero()[:, 0], window

    def leaving(self, nodes: Tensor, latest: Tensor | None = None) -> Edges:
        """Lists the facts from each row's node, oldest first; at most the `latest` [Q], if
        given."""
        grouping = self._table.by("src")
        start, stop = self._range(grouping, grouping.find(nodes))
        start = start if latest is None else start.maximum(stop - latest)
        return self._edges(grouping, start, stop)

    def links(
        self, src: Tensor, rel: Tensor, dst: Tensor | None, last_only: Tensor | bool
    ) -> Edges:
        """Lists the facts of (src, rel, dst) by destination, then time. A `dst` of -1 means any."""
        grouping, nodes = self._table.by("src", "rel", "dst"), self._index.graph.nodes
        base = self._table.key(src=src, rel=rel) * nodes
        low, size = base, nodes
        if dst is not None:
            low, size = base + dst.clamp(min=0), torch.where(dst < 0, nodes, 1)  # type: ignore[assignment]
        row, group = keys_between(grouping.keys, low, low + size)
        start, stop = self.select(row)._range(grouping, group)
        last = start.maximum(stop - 1)
        if isinstance(last_only, Tensor):
            start = last.where(take(last_only, row), start)
        elif last_only:
            start = last
        edges = self._edges(grouping, start, stop)
        return edges._replace(owner=take(row, edges.owner))

    def decayed_count(
        self, src: Tensor, rel: Tensor, dst: Tensor, rates: tuple[float, ...], at: Tensor
    ) -> Tensor:  # [Q] float64
        """Sums exp(-rate * (at - time)) over a triple's facts, by reading one stored counter.
        `rates` are per tick, one for each relation."""
        table, grouping = self._table, self._table.by("src", "rel", "dst")

        def build() -> tuple[Tensor, Tensor, Tensor]:
            time = take(table.times, grouping.snapshot)
            rate = time.new_tensor(rates, dtype=torch.float64)[table.rel[grouping.fact]]
            return decayed_counts(grouping.group, time, rate), time, rate

        counts, time, rate = self._index.latest("decayed counts", rates, build)
        group = grouping.find(table.key(src=src, rel=rel, dst=dst))

        def up_to(stop: Tensor) -> Tensor:
            last, some = (stop - 1).clamp(min=0), stop > take(grouping.starts, group)
            age = (at - take(time, last)).where(some, 0)
            return (take(counts, last) * (-take(rate, last) * age).exp()).where(some, 0.0)

        start, stop = self._range(grouping, group)
        if self.first is None:
            return up_to(stop)
        return (up_to(stop) - up_to(start)).where(stop > start, 0.0)

    def relation_span(self, rel: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns a relation's number of facts, and its first and last time (0 without facts)."""
        grouping = self._table.by("rel")
        start, stop = self._range(grouping, grouping.find(rel))
        ends = torch.stack([start, stop - 1]).where(stop > start, 0)
        first, last = self.time_of(take(grouping.snapshot, ends)).where(stop > start, 0)
        return stop - start, first, last

    def object_count(self, rel: Tensor, dst: Tensor) -> Tensor:
        """Counts the facts of a relation that lead to a node."""
        grouping = self._table.by("rel", "dst")
        start, stop = self._range(grouping, grouping.find(self._table.key(rel=rel, dst=dst)))
        return stop - start

    def object_counts(self, rel: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns every non-zero `object_count` of each row's relation, as (row, node, count)."""
        grouping, nodes = self._table.by("rel", "dst"), self._index.graph.nodes
        row, group = keys_between(grouping.keys, rel * nodes, (rel + 1) * nodes)
        start, stop = self.select(row)._range(grouping, group)
        kept = (stop > start).nonzero()[:, 0]
        dst = take(grouping.keys, take(group, kept)) % nodes
        return take(row, kept), dst, take(stop - start, kept)

    def count_histogram(self, rel: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns how many nodes have each non-zero `object_count`, as (row, count, nodes). Each
        row is worked out from the one before, so give them in order of relation and time."""
        run, opens = run_numbers(rel), run_starts(rel)
        row, dst = self._changed_objects(rel, opens)
        now, before = (self.select(at).object_count(take(rel, row), dst) for at in (row, row - 1))
        # A node whose count changes joins one bar of the histogram, and leaves another.
        count = torch.cat([now, before * ~take(opens, row)])
        key, order = (count * len(rel) + row.repeat(2)).sort()
        count, row, change = key // len(rel), key % len(rel), torch.where(order < len(row), 1, -1)
        bar, total = run_numbers(count, take(run, row)), change.cumsum(0)
        nodes = total - take(total - change, torch.searchsorted(bar, bar))
        end = torch.searchsorted(run, take(run, row), right=True)
        stop = end.where(run_starts(bar).roll(-1), row.roll(-1))  # the bar's next change
        piece, row = expand_ranges(row, stop.where((count > 0) & (nodes > 0), row))
        return row, take(count, piece), take(nodes, piece)

    def _changed_objects(self, rel: Tensor, opens: Tensor) -> tuple[Tensor, Tensor]:
        """Lists as (row, node) all objects of the rows that `opens` marks, and for the other rows
        the objects of the facts in which they differ from the row before."""
        grouping, nodes = self._table.by("rel"), self._index.graph.nodes
        heads = opens.nonzero()[:, 0]
        owner, dst, _ = self.select(heads).object_counts(take(rel, heads))
        cells = [take(heads, owner) * nodes + dst]
        for bound in self._range(grouping, grouping.find(rel)):
            earlier = bound.where(opens, bound.roll(1))
            between = self._edges(grouping, earlier.minimum(bound), earlier.maximum(bound))
            cells.append(between.owner * nodes + between.dst)
        cell = torch.cat(cells).unique()
        return cell // nodes, cell % nodes

    def _range(self, grouping: Grouping, group: Tensor) -> tuple[Tensor, Tensor]:
        return grouping.before(group, self.first), grouping.before(group, self.seen)

    def _edges(self, grouping: Grouping, start: Tensor, stop: Tensor) -> Edges:
        owner, position = expand_ranges(start, stop)
        table, fact = self._table, take(grouping.fact, position)
        return Edges(owner, *(take(each, fact) for each in (table.rel, table.dst, table.snapshot)))
