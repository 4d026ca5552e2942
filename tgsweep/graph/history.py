"""The strict past of a batch of queries."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from tgsweep.graph.index import EventIndex
from tgsweep.graph.tensors import take


@dataclass(frozen=True)
class Neighbors:
    """Oldest first, padded on the left with the padding node at the graph's origin."""

    node: Tensor  # [..., K]
    time: Tensor  # [..., K]
    features: Tensor  # [..., K, F], zero in padded slots
    valid: Tensor  # [..., K]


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

    def neighbors(self, nodes: Tensor, count: int) -> Neighbors:
        """Each node's latest contacts, in either direction."""
        index = self._index
        start, stop = self._contacts(nodes)
        slot = stop[..., None] + torch.arange(-count, 0, device=nodes.device)  # [..., K]
        valid = slot >= start[..., None]
        slot = slot.clamp(min=0)
        event = take(index.contact_keys, slot) % len(index)
        return Neighbors(
            node=take(index.contact_nodes, slot).where(valid, index.graph.nodes),
            time=take(index.time, event).where(valid, index.graph.origin),
            features=take(index.edge_features, event.where(valid, len(index))),
            valid=valid,
        )

    def partners(self, nodes: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Distinct partners in either direction, [..., count] with padding, and their number.

        Of more than `count`, it takes a spread from the first met to the last, favouring none.
        """
        index = self._index
        keys, others = index.derived("partners", self._first_contacts)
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

    def mean_neighbor_features(self, nodes: Tensor, count: int) -> Tensor:  # [..., F]
        """The mean node features of the latest `count` contacts, or zero without any."""
        sums, scale = self._index.derived("feature sums", self._feature_sums)
        start, stop = self._contacts(nodes)
        start = start.maximum(stop - count)
        total = (take(sums, stop) - take(sums, start)) / scale
        return (total / (stop - start).clamp(min=1)[..., None]).float()

    def has_met(self, src: Tensor, rel: Tensor, dst: Tensor, within: int | None = None) -> Tensor:
        """Whether (src, rel, dst) has occurred, at most `within` ticks before the cut-off."""
        index = self._index
        triple = index.graph.triple(src, rel, dst)
        position = torch.searchsorted(index.triples, triple).clamp(max=len(index.triples) - 1)
        base = position * len(index)
        latest = torch.searchsorted(index.occurrence_keys, base + _per_row(self._visible, base)) - 1
        oldest = 0 if within is None else torch.searchsorted(index.time, self.until - within)
        recent = take(index.occurrence_keys, latest.clamp(min=0)) >= base + _per_row(oldest, base)
        return (take(index.triples, position) == triple) & (latest >= 0) & recent

    def partner_count(self, src: Tensor, rel: Tensor, within: int | None = None) -> Tensor:  # [Q]
        """For how many destinations `has_met` is true, at a cost that ignores their number."""
        index = self._index
        opened, closed, expiries = index.derived(("spells", within), lambda: self._spells(within))
        base = (src * index.graph.relations + rel) * len(index)

        def among_first(keys: Tensor, events: Tensor) -> Tensor:
            return torch.searchsorted(keys, base + events) - torch.searchsorted(keys, base)

        expired = torch.searchsorted(expiries, self.until)
        return among_first(opened, self._visible) - among_first(closed, expired)

    def _contacts(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        index = self._index
        limit = nodes * len(index) + _per_row(self._visible, nodes)
        return take(index.contact_starts, nodes), torch.searchsorted(index.contact_keys, limit)

    def _first_contacts(self) -> tuple[Tensor, Tensor]:
        index = self._index
        owner = index.contact_keys // len(index)
        pairs, order = (owner * index.graph.nodes + index.contact_nodes).sort(stable=True)
        first = order[pairs.diff(prepend=pairs[:1] - 1) != 0].sort().values
        return index.contact_keys[first], index.contact_nodes[first]

    def _feature_sums(self) -> tuple[Tensor, Tensor]:
        # Fixed point, because a float prefix sum would carry the rounding of other nodes' future
        # events. The running total may wrap; differences over up to 2**22 contacts stay exact.
        features = self._index.node_features.double()
        scale = 2.0**40 / features.abs().amax(0).clamp(min=1e-30)  # [F]
        sums = take((features * scale).round().long(), self._index.contact_nodes).cumsum_(0)
        return torch.nn.functional.pad(sums, (0, 0, 1, 0)), scale

    def _spells(self, within: int | None) -> tuple[Tensor, Tensor, Tensor]:
        """Keys of the events that open and close each unbroken spell in which a triple is
        remembered, and the last cut-off at which each event is still remembered."""
        index, size = self._index, len(self._index)
        position, event = index.occurrence_keys // size, index.occurrence_keys % size
        keys = index.triples[position] // index.graph.nodes * size + event
        opens = position.diff(prepend=position.new_full((1,), -1)) != 0
        if within is None:
            return keys[opens].sort().values, keys[:0], index.time[:0]
        time = index.time[event]
        opens |= time.diff(prepend=time[:1]) > within
        return keys[opens].sort().values, keys[opens.roll(-1)].sort().values, index.time + within


def _per_row(values: Tensor | int, like: Tensor) -> Tensor | int:
    return values if isinstance(values, int) else values.view(-1, *[1] * (like.dim() - 1))
