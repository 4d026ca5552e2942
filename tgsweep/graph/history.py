"""The strict past of a batch of queries."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from tgsweep.graph import derived as derived
from tgsweep.graph import occurrences
from tgsweep.graph.fact_history import FactHistory
from tgsweep.graph.fact_stats import FactStats
from tgsweep.graph.hashing import keyed_hash
from tgsweep.graph.index import EventIndex
from tgsweep.graph.occurrences import Criterion, HeuristicRank, Scope
from tgsweep.graph.tensors import find, take


@dataclass(frozen=True)
class Neighbors:
    """Oldest first, padded on the left with the padding node at the graph's origin."""

    node: Tensor  # [..., K]
    time: Tensor  # [..., K]
    features: Tensor  # [..., K, F], zero in padded slots
    valid: Tensor  # [..., K]
    event: Tensor  # [..., K], a number for each event; -1 where there is none

    def led_by(self, nodes: Tensor, time: Tensor) -> Self:
        """With one more slot in front, for the node itself at the time asked about."""
        pad = torch.nn.functional.pad
        return type(self)(
            torch.cat([nodes[..., None], self.node], -1),
            torch.cat([time.expand_as(nodes)[..., None], self.time], -1),
            torch.cat(
                [self.features.new_zeros(*nodes.shape, 1, self.features.shape[-1]), self.features],
                -2,
            ),
            pad(self.valid, (1, 0), value=True),
            pad(self.event, (1, 0), value=-1),
        )

    def flatten(self, rows: int | None = None) -> Self:
        """As [rows, slots]; by default a row for each node that was looked up."""
        rows = rows or self.node.numel() // self.node.shape[-1]
        shape, axes = (rows, self.node.numel() // rows), self.node.dim()
        return type(self)(
            *(each.reshape(*shape, *each.shape[axes:]) for each in vars(self).values())
        )


class Draw(NamedTuple):
    """Random contacts with replacement, as a function of this key, the node and the cut-off."""

    key: Tensor
    rate: float | None = None  # per tick, for DyGLib's time-interval-aware odds; else uniform


class History:
    """Row q of every lookup sees only events strictly before `until[q]`.

    Node arguments have shape [Q] or [Q, ...]. No lookup's shape depends on the data.
    """

    def __init__(self, index: EventIndex, until: Tensor, fixed_shapes: bool = False) -> None:
        self._index = index
        self._visible = torch.searchsorted(index.time, until.contiguous())  # [Q] event counts
        self.until = until  # [Q]; earlier than the query's time under frozen history
        # True in a step that is captured as a CUDA graph: no shape may depend on the data.
        self.fixed_shapes = fixed_shapes

    def select(self, rows: Tensor | slice, before: Tensor | None = None) -> Self:
        """The past of these rows, cut further at `before`, as a second hop needs."""
        until = self.until[rows] if before is None else self.until[rows].minimum(before)
        return type(self)(self._index, until, self.fixed_shapes)

    def facts(self) -> FactHistory:
        """The same past as snapshots of directed facts, for a model that is not `capturable`."""
        return FactHistory.before(self._index, self.until)

    def fact_stats(self, scales: Sequence[float]) -> FactStats:
        """The same past as counts that decay over these many ticks; not `capturable` either."""
        return FactStats(self._index, self.facts().seen, self.until, tuple(scales))

    def shared[Table](self, kind: str, key: Hashable, build: Callable[[], Table]) -> Table:
        """Work that the next trial on this dataset and worker can reuse, if it has the same key."""
        return self._index.latest(kind, key, build)

    @property
    def name_words(self) -> Tensor:
        assert self._index.name_words is not None, "the plan checks for a knowledge graph"
        return self._index.name_words

    def neighbors(self, nodes: Tensor, count: int, draw: Draw | None = None) -> Neighbors:
        """Each node's latest contacts in either direction, or a random draw of them."""
        index = self._index
        slot, valid = self._slots(nodes, count, draw)
        event = take(index.contact_keys, slot) % len(index)
        return Neighbors(
            node=take(index.contact_nodes, slot).where(valid, index.graph.nodes),
            time=take(index.time, event).where(valid, index.graph.origin),
            features=take(index.edge_features, event.where(valid, len(index))),
            valid=valid,
            event=event.where(valid, -1),
        )

    def partners(self, nodes: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Distinct partners in either direction, [..., count] with padding, and their number.

        Of more than `count`, it takes a spread from the first met to the last, favouring none.
        """
        index = self._index
        keys, others = index.derived("partners", lambda: derived.first_contacts(index))
        base = nodes * len(index)
        start = torch.searchsorted(keys, base)
        degree = torch.searchsorted(keys, base + _per_row(self._visible, nodes)) - start
        slot = torch.arange(count, device=nodes.device)
        place = start[..., None] + (2 * slot + 1) * degree.clamp(min=count)[..., None] // (
            2 * count
        )
        chosen = take(others, place.clamp(max=len(others) - 1))
        return chosen.where(slot < degree[..., None], index.graph.nodes), degree

    def node_features(self, nodes: Tensor) -> Tensor:  # [..., F]
        return take(self._index.node_features, nodes)

    def mean_neighbor_features(self, nodes: Tensor, count: int, draw: Draw | None = None) -> Tensor:
        """[..., F]: the mean node features of those `neighbors`, or zero without any."""
        if draw:
            slot, valid = self._slots(nodes, count, draw)
            others = take(self._index.contact_nodes, slot).where(valid, self._index.graph.nodes)
            means = torch.nn.functional.embedding_bag(
                others.view(-1, count), self._index.node_features
            )
            return means.unflatten(0, nodes.shape)
        sums, scale = self._index.derived("feature sums", lambda: derived.feature_sums(self._index))
        start, stop = self._contacts(nodes)
        start = start.maximum(stop - count)
        total = (take(sums, stop) - take(sums, start)) / scale
        return (total / (stop - start).clamp(min=1)[..., None]).float()

    def has_met(self, src: Tensor, rel: Tensor, dst: Tensor, within: int | None = None) -> Tensor:
        """Whether (src, rel, dst) has occurred, at most `within` ticks before the cut-off."""
        event = self._last_event("local", src, rel, dst)
        if within is None:
            return event >= 0
        return event >= _per_row(torch.searchsorted(self._index.time, self.until - within), event)

    def standing(
        self, scope: Scope, first: Criterion, src: Tensor, rel: Tensor, dst: Tensor
    ) -> HeuristicRank:
        """By `first`, and then by the other criterion. Rows with the same past are comparable."""
        event = self._last_event(scope, src, rel, dst)
        return occurrences.standing(
            self._index, scope, first, event, _per_row(self._visible, event)
        )

    def log_popularity(self, rel: Tensor, dst: Tensor, rate: float) -> Tensor:  # float64
        """The log of a relation's events that lead to a node, each decayed by exp(-rate) for every
        strictly later event in the graph. Without any, -inf."""
        event = self._last_arrival(rel, dst)
        return occurrences.log_popularity(self._index, rate, event, _per_row(self._visible, event))

    def partner_count(self, src: Tensor, rel: Tensor, within: int | None = None) -> Tensor:  # [Q]
        """For how many destinations `has_met` is true, at a cost that ignores their number."""
        index = self._index
        opened, closed, expiries = index.derived(
            ("spells", within), lambda: derived.memory_periods(index, within)
        )
        base = (src * index.graph.relations + rel) * len(index)

        def among_first(keys: Tensor, events: Tensor) -> Tensor:
            return torch.searchsorted(keys, base + events) - torch.searchsorted(keys, base)

        expired = torch.searchsorted(expiries, self.until)
        return among_first(opened, self._visible) - among_first(closed, expired)

    def _last_event(self, scope: Scope, src: Tensor, rel: Tensor, dst: Tensor) -> Tensor:
        """Of (src, rel, dst), or in the global scope from any source; -1 without one."""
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

    def _slots(self, nodes: Tensor, count: int, draw: Draw | None) -> tuple[Tensor, Tensor]:
        """[..., count] positions in the contact list, and which of them are real."""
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
