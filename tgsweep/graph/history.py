"""Lookups into the events before each query of a batch."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from tgsweep.graph import derived, occurrences, standings
from tgsweep.graph.fact_history import FactHistory
from tgsweep.graph.fact_stats import FactStats
from tgsweep.graph.hashing import keyed_hash
from tgsweep.graph.index import EventIndex
from tgsweep.graph.occurrences import Criterion, HeuristicRank, Scope
from tgsweep.graph.tensors import expand_ranges, find, take


@dataclass(frozen=True)
class Neighbors:
    """A node's contacts, oldest first, left-padded with the padding node at the graph's origin."""

    node: Tensor  # [..., K]
    time: Tensor  # [..., K]
    features: Tensor  # [..., K, F], zero in padded slots
    valid: Tensor  # [..., K]
    event: Tensor  # [..., K], a number for each event; -1 where there is none

    def led_by(self, nodes: Tensor, time: Tensor) -> Self:
        """Prepends a slot for the node itself, at the query's time."""
        blank = self.features.new_zeros(*nodes.shape, 1, self.features.shape[-1])
        node = torch.cat([nodes[..., None], self.node], -1)
        time = torch.cat([time.expand_as(nodes)[..., None], self.time], -1)
        valid, event = pad(self.valid, (1, 0), value=True), pad(self.event, (1, 0), value=-1)
        return type(self)(node, time, torch.cat([blank, self.features], -2), valid, event)

    def flatten(self, rows: int | None = None) -> Self:
        """Reshapes to [rows, slots]; by default there is a row for each node that was looked up."""
        rows = rows or self.node.numel() // self.node.shape[-1]
        shape, axes = (rows, self.node.numel() // rows), self.node.dim()
        columns = (each.reshape(*shape, *each.shape[axes:]) for each in vars(self).values())
        return type(self)(*columns)


class Draw(NamedTuple):
    """A random draw of contacts with replacement, fixed by the key, the node and the cut-off."""

    key: Tensor
    rate: float | None = None  # per tick, for DyGLib's time-interval-aware odds; else uniform


class History:
    """The past of a batch of queries: row q of every lookup sees only events before `until[q]`.

    Node arguments have shape [Q] or [Q, ...]. No lookup's shape depends on the data.

    Attributes:
        until: [Q] exclusive cut-offs in ticks; before the queries' times under frozen history.
        fixed_shapes: True in a step captured as a CUDA graph: no shape may depend on the data.
    """

    def __init__(self, index: EventIndex, until: Tensor, fixed_shapes: bool = False) -> None:
        self._index = index
        self._visible = torch.searchsorted(index.time, until.contiguous())  # [Q] event counts
        self.until, self.fixed_shapes = until, fixed_shapes
        self._now: Tensor | None = None  # where a second hop has cut `until` further

    @property
    def now(self) -> Tensor:  # [Q]
        """The cut-off of the query that each row serves, which a second hop leaves as it is."""
        return self.until if self._now is None else self._now

    def select(self, rows: Tensor | slice, before: Tensor | None = None) -> Self:
        """Returns the past of some rows.

        Args:
            rows: The rows to keep, which may repeat.
            before: A further cut-off in ticks for each of them, as a second hop needs.
        """
        until = self.until[rows]
        cut = until if before is None else until.minimum(before)
        selected = type(self)(self._index, cut, self.fixed_shapes)
        if before is not None or self._now is not None:
            selected._now = until if self._now is None else self._now[rows]
        return selected

    def without_relations(self) -> Self:
        """Returns the same past, with the relation 0 for every event."""
        return self._over(self._index.without_relations())

    def facts(self) -> FactHistory:
        """Returns the same past as snapshots of directed facts. Not for a `capturable` model."""
        seen = torch.searchsorted(self._index.facts.times, self.until.contiguous())
        return FactHistory(self._index, seen)

    def fact_stats(self, scales: Sequence[float]) -> FactStats:
        """Returns the same past as counts that decay over `scales` ticks. Not `capturable`
        either."""
        return FactStats(self._index, self.facts().seen, self.until, tuple(scales))

    def shared[Table](self, kind: str, key: Hashable, build: Callable[[], Table]) -> Table:
        """Caches `build()` for the next trial with the same key on this dataset and worker."""
        return self._index.latest(kind, key, build)

    @property
    def name_words(self) -> Tensor:
        assert self._index.name_words is not None, "the plan checks for a knowledge graph"
        return self._index.name_words

    def neighbors(self, nodes: Tensor, count: int, draw: Draw | None = None) -> Neighbors:
        """Looks up each node's contacts in either direction.

        Args:
            nodes: [Q, ...] node ids.
            count: K, the number of slots for each node.
            draw: A random draw to take in place of the latest contacts.

        Returns:
            `node`, `time`, `valid` [Q, ..., K] and `features` [Q, ..., K, F], oldest first.
        """
        index = self._index
        slot, valid = self._slots(nodes, count, draw)
        event = take(index.contact_keys, slot) % len(index)
        node = take(index.contact_nodes, slot).where(valid, index.graph.nodes)
        time = take(index.time, event).where(valid, index.graph.origin)
        features = take(index.edge_features, event.where(valid, len(index)))
        return Neighbors(node, time, features, valid, event.where(valid, -1))

    def partners(self, nodes: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Looks up each node's distinct partners in either direction.

        Args:
            nodes: [Q, ...] node ids.
            count: K. More partners are thinned evenly, from the first met to the last.

        Returns:
            The partners [Q, ..., K], padded with `graph.nodes`, and their full number [Q, ...].
        """
        index, (others, start, stop) = self._index, self._first_contacts(nodes)
        degree = stop - start
        slot = torch.arange(count, device=nodes.device)
        offset = (2 * slot + 1) * degree.clamp(min=count)[..., None] // (2 * count)
        chosen = take(others, (start[..., None] + offset).clamp(max=len(others) - 1))
        return chosen.where(slot < degree[..., None], index.graph.nodes), degree

    def all_partners(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Lists the distinct partners of [Q] nodes, as (row, partner). Not `capturable`."""
        others, start, stop = self._first_contacts(nodes)
        row, position = expand_ranges(start, stop)
        return row, take(others, position)

    def node_features(self, nodes: Tensor) -> Tensor:
        """Returns the features [..., F] of some nodes; zero for the padding node.

        Args:
            nodes: Node ids of any shape.
        """
        return take(self._index.node_features, nodes)

    def mean_neighbor_features(self, nodes: Tensor, count: int, draw: Draw | None = None) -> Tensor:
        """Averages the node features [..., F] of a node's `neighbors`; zero without any."""
        if draw:
            slot, valid = self._slots(nodes, count, draw)
            others = take(self._index.contact_nodes, slot).where(valid, self._index.graph.nodes)
            means = embedding_bag(others.view(-1, count), self._index.node_features)
            return means.unflatten(0, nodes.shape)
        sums, scale = self._index.derived("feature sums", lambda: derived.feature_sums(self._index))
        start, stop = self._contacts(nodes)
        start = start.maximum(stop - count)
        total = (take(sums, stop) - take(sums, start)) / scale
        return (total / (stop - start).clamp(min=1)[..., None]).float()

    def has_met(self, src: Tensor, rel: Tensor, dst: Tensor, within: int | None = None) -> Tensor:
        """Tells whether an event (src, rel, dst) has occurred.

        Args:
            src, rel, dst: [Q, ...] ids, which broadcast.
            within: If given, only events at most this many ticks before the cut-off count.

        Returns:
            A bool tensor of the broadcast shape.
        """
        event = self._last_event("local", src, rel, dst)
        if within is None:
            return event >= 0
        return event >= _per_row(torch.searchsorted(self._index.time, self.until - within), event)

    def heuristic_rank(
        self, scope: Scope, first: Criterion, src: Tensor, rel: Tensor, dst: Tensor
    ) -> HeuristicRank:
        """Ranks by `first`, then by the other criterion. Rows with the same past are comparable."""
        event = self._last_event(scope, src, rel, dst)
        return occurrences.rank(self._index, scope, first, event, _per_row(self._visible, event))

    def mutual_rank(self, first: Criterion, src: Tensor, rel: Tensor, dst: Tensor) -> HeuristicRank:
        """Gives the local `heuristic_rank` by the events between two nodes in either direction."""
        past = self._over(self._index.undirected())
        return past.heuristic_rank("local", first, src.minimum(dst), rel, src.maximum(dst))

    def log_popularity(self, rel: Tensor, dst: Tensor, rate: float, batch: int = 1) -> Tensor:
        """Returns the float64 log of the count of a relation's events that lead to a node, or -inf
        for none. Counts decay by exp(-rate * batch) whenever another `batch` events begin."""
        event = self._last_arrival(rel, dst)
        totals = occurrences.log_popularity(self._index, rate, batch)
        return take(totals, event + 1) - _per_row(self._decay(rate, batch), event)

    def popularity_standing(self, rel: Tensor, dst: Tensor, rate: float, batch: int) -> Tensor:
        """Counts the destinations with a higher `log_popularity` than [Q] `dst`, and with the same,
        as [2, Q]."""
        own, decay = self.log_popularity(rel, dst, rate, batch), self._decay(rate, batch)
        tests = (lambda total: total - decay > own, lambda total: total - decay >= own)
        return self._standing(occurrences.log_popularity(self._index, rate, batch), rel, tests)

    def heuristic_standing(
        self, first: Criterion, rel: Tensor, dst: Tensor, both: Tensor
    ) -> Tensor:
        """Counts likewise by the global `heuristic_rank`: by the `first` criterion or, in the rows
        that `both` marks, by the two."""
        keys, size = occurrences.order_keys(self._index, first), len(self._index)
        unit = torch.where(both, 1, size)
        own = take(keys, self._last_arrival(rel, dst) + 1) // unit * unit
        return self._standing(keys, rel, (lambda key: key >= own + unit, lambda key: key >= own))

    def contact_count(self, nodes: Tensor) -> Tensor:
        """Counts each node's events, in either direction."""
        start, stop = self._contacts(nodes)
        return stop - start

    def partner_count(self, src: Tensor, rel: Tensor, within: int | None = None) -> Tensor:  # [Q]
        """Counts the destinations for which `has_met` is true, without listing them."""
        index = self._index
        periods = index.derived(("periods", within), lambda: derived.memory_periods(index, within))
        opened, closed, expiries = periods
        base = (src * index.graph.relations + rel) * len(index)

        def among_first(keys: Tensor, events: Tensor) -> Tensor:
            return torch.searchsorted(keys, base + events) - torch.searchsorted(keys, base)

        expired = torch.searchsorted(expiries, self.until)
        return among_first(opened, self._visible) - among_first(closed, expired)

    def _decay(self, rate: float, batch: int) -> Tensor:  # [Q]
        return rate * occurrences.batch_start(self._visible, batch).double()

    def _standing(self, values: Tensor, rel: Tensor, tests: Sequence[standings.Test]) -> Tensor:
        above, at_least = standings.count_passing(self._index, values, rel, self._visible, tests)
        return torch.stack([above, at_least - above])

    def _over(self, index: EventIndex) -> Self:
        same = copy.copy(self)
        same._index = index
        return same

    def _last_event(self, scope: Scope, src: Tensor, rel: Tensor, dst: Tensor) -> Tensor:
        """Finds the last event of (src, rel, dst), from any source if global; -1 without one."""
        if scope == "global":
            return self._last_arrival(rel, dst)
        index = self._index
        position, found = find(index.triples, index.graph.triple(src, rel, dst))
        return self._last_under(index.occurrence_keys, position).where(found, -1)

    def _last_arrival(self, rel: Tensor, dst: Tensor) -> Tensor:
        keys = occurrences.keys(self._index, "global")
        return self._last_under(keys, rel * self._index.graph.nodes + dst)

    def _last_under(self, keys: Tensor, owner: Tensor) -> Tensor:
        base = owner * len(self._index)
        latest = torch.searchsorted(keys, base + _per_row(self._visible, base)) - 1
        return (take(keys, latest.clamp(min=0)) - base).clamp_(min=-1).where(latest >= 0, -1)

    def _contacts(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        index = self._index
        limit = nodes * len(index) + _per_row(self._visible, nodes)
        return take(index.contact_starts, nodes), torch.searchsorted(index.contact_keys, limit)

    def _first_contacts(self, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns a list of partners, and where each node's earlier ones start and stop in it."""
        index = self._index
        keys, others = index.derived("partners", lambda: derived.first_contacts(index))
        base = nodes * len(index)
        stop = torch.searchsorted(keys, base + _per_row(self._visible, nodes))
        return others, torch.searchsorted(keys, base), stop

    def _slots(self, nodes: Tensor, count: int, draw: Draw | None) -> tuple[Tensor, Tensor]:
        """Returns [..., count] positions in the contact list, and a mask of the real ones."""
        index, column = self._index, torch.arange(count, device=nodes.device)
        start, stop = (bound[..., None] for bound in self._contacts(nodes))
        if draw is None:
            slot = stop - count + column
            return slot.clamp(min=0), slot >= start
        moment = keyed_hash(nodes, _per_row(self.until - index.graph.origin, nodes), draw.key)
        noise = keyed_hash(moment[..., None], column)
        if (rate := draw.rate) is None:
            slot = start + noise % (stop - start).clamp(min=1)
        else:
            odds = index.derived(("odds", rate), lambda: derived.interval_odds(index, rate))
            below, total = take(odds, start), take(odds, stop) - take(odds, start)
            slot = torch.searchsorted(odds, below + noise % total.clamp(min=1), right=True) - 1
        slot = slot.sort(-1).values.clamp(max=len(index.contact_keys) - 1)
        return slot, (stop > start).expand_as(slot)


def _per_row(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.dim() - 1))
