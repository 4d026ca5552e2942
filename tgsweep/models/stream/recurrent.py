"""TGN, DyRep and JODIE, the models with a memory per node.

Departure from DyGLib, under the strict protocol: memory takes in whole timestamps, so it never
holds an event from a query's own.
"""

from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History, Neighbors
from tgsweep.graph.queries import Queries, Revealed
from tgsweep.graph.tensors import run_starts, take
from tgsweep.models.configs import AttentionConfig, StreamConfig
from tgsweep.models.layers.attention import GraphAttention, TemporalAttention
from tgsweep.models.layers.basic import Dropout, add_features, join
from tgsweep.models.layers.memory import Memory
from tgsweep.models.layers.memory_versions import MemoryVersions, Partners
from tgsweep.models.layers.sharing import distinct, representatives
from tgsweep.models.stream.base import EmbeddingModel


class MemoryModel(EmbeddingModel):
    """A stream model that keeps a recurrent memory for each node."""

    versioned = True

    def __init__(self, config: StreamConfig, graph: GraphInfo, gated: bool) -> None:
        super().__init__(config, graph)
        self.memory = Memory(graph, self.width, config.time_width, gated)
        self.floats_per_pair = 2 * self.memory.messages.shape[1] + 12 * self.width
        self._versions: MemoryVersions | None = None  # made on first use, on the model's device
        self._in_window = False

    @property
    def _table(self) -> Memory | MemoryVersions:
        """The states that scoring reads."""
        return self._versions if self._versions and self._in_window else self.memory

    def reset(self) -> None:
        self.memory.reset()

    def observe(self, events: Revealed) -> None:
        size, past = len(events.src), events.past
        ends = torch.cat([events.src, events.dst])  # [2B]
        # Each node keeps its last message as a destination or, without one, its last as a source.
        order = torch.arange(2 * size, device=ends.device)
        last = ends.new_empty(self.graph.nodes)
        kept = last.scatter_reduce_(0, ends, order, "amax", include_self=False)[ends]
        one_each, place = representatives(kept, past.fixed_shapes)
        kept = kept[one_each]
        nodes, event, other = ends[kept], kept % size, (kept + size) % (2 * size)
        time, state = events.time[event], self.memory.read(nodes)
        partner = self._partner(past.select(event), ends[other], time, take(state, place[other]))
        age = self.time(time, self.memory.updated[nodes])
        message = [state, partner, age, take(events.features, event)]
        # With fixed shapes a node has several rows, which dropout could make differ.
        self.memory.write(nodes, take(torch.cat(message, 1), place[kept]), time)

    def observe_versioned(self, events: Revealed | None) -> None:
        self._versions = self._versions or MemoryVersions(self.memory, self.graph)
        self._in_window = events is not None
        if events is None:
            self._versions.close()
        else:
            self._versions.observe(events, self.time, self._partners)

    def _partner(self, past: History, nodes: Tensor, time: Tensor, state: Tensor) -> Tensor:
        """Returns the part of a message that describes the other endpoint."""
        return state

    def _partners(self, past: History, nodes: Tensor, time: Tensor) -> Partners:
        """Returns the same for a whole window, whose states are not computed yet."""
        return Partners(self._table.rows(past, nodes)[:, None])

    def _states(self, past: History, rows: Tensor) -> Tensor:  # [M] -> [M, width]
        if self._in_window:  # where a state is stored, and not computed on reading
            return self._table.read(rows)
        needed, place = distinct(rows, self.memory.size, past.fixed_shapes)
        return take(self.memory.read(needed), place)

    def _sides(
        self, past: History, queries: Queries, rows: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the sources' half of the head, the distinct states in the candidates' `rows`, and
        each one's place among them. A state serves every query until its node's next event."""
        is_source = torch.ones_like(queries.src, dtype=torch.bool)
        source = self.head_source(self.embed(past, queries.src, queries.time, is_source))
        needed, place = distinct(rows, self._table.size, past.fixed_shapes)
        return source, self._table.read(needed), place


class AttendingModel(MemoryModel):
    """A memory model with attention over a node's neighbours, each as its memory plus features."""

    def __init__(self, config: AttentionConfig, graph: GraphInfo, gated: bool) -> None:
        super().__init__(config, graph, gated)
        self.attention = GraphAttention(config, graph, self.width)

    def _attend(self, past: History, nodes: Tensor, time: Tensor) -> Tensor:
        table, self.attention.timeless = self._table, not self._in_window

        def base_of(past: History, asked: Tensor) -> tuple[Tensor, Tensor]:
            rows = table.rows(past, asked)
            if not self.graph.node_features:  # all nodes without a memory are then as the padding
                rows = rows.where(take(table.pending, rows), self.graph.nodes)
            needed, place = distinct(rows, table.size, past.fixed_shapes)
            features = past.node_features(table.nodes_of(needed))
            return add_features(table.read(needed), features), place

        return self.attention(past, nodes, time, base_of, self.time)


class TGN(AttendingModel):
    """TGN (Rossi et al., 2020) embeds a node by attention over its neighbours' memories."""

    def __init__(self, config: AttentionConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph, gated=True)
        self.floats_per_pair += self.attention.floats_per_embedding

    def embed(self, past: History, nodes: Tensor, time: Tensor, is_source: Tensor) -> Tensor:
        return self._attend(past, nodes, time)


class DyRep(AttendingModel):
    """DyRep (Trivedi et al., 2019) feeds a node's memory by attention on its partner's neighbours.

    As in DyGLib, that attention only enters stored messages, and so never learns.
    """

    def __init__(self, config: AttentionConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph, gated=False)
        if config.layers > 1:  # a message then reads so many nodes that few could go together
            self.versioned = False

    def embed(self, past: History, nodes: Tensor, time: Tensor, is_source: Tensor) -> Tensor:
        return self._states(past, self._table.rows(past, nodes))

    def score(self, past: History, queries: Queries) -> Tensor:
        if self.training or type(self).embed is not DyRep.embed:
            return super().score(past, queries)
        source, states, place = self._sides(
            past, queries, self._table.rows(past, queries.candidates)
        )
        return self._pair(source, self.head_destination(states), place)

    def _partners(self, past: History, nodes: Tensor, time: Tensor) -> Partners:
        table, recent = self._table, self.attention.sampler(past, nodes)
        asked = torch.cat([nodes[:, None], recent.node], 1)  # [V, 1 + K]
        reads, layer = table.rows(past, asked), cast(TemporalAttention, self.attention.layers[0])
        attend = layer.frozen(self.time.at_zero(), self.width)

        def by_level(order: Tensor, sizes: list[int]) -> Iterator[Tensor]:
            led = Neighbors(*(take(each, order) for each in vars(recent).values()))
            led = led.led_by(nodes[order], time[order])
            fixed = join(led.features, self.time(led.time[:, :1], led.time))  # [V, 1 + K, ·]
            # Not -inf: a node without neighbours attends evenly to its padding.
            mask = torch.where(led.valid[:, None, 1:], 0.0, -1e10)
            parts = (each.split(sizes) for each in (reads[order], led.node, fixed, mask))
            for rows, owners, rest, padding in zip(*parts, strict=True):
                base = table.read(rows)
                if self.graph.node_features:
                    base = add_features(base, past.node_features(owners))
                yield attend(torch.cat([base, rest], -1), padding)

        return Partners(reads, by_level)

    def _partner(self, past: History, nodes: Tensor, time: Tensor, state: Tensor) -> Tensor:
        return self._attend(past, nodes, time)


class JODIE(MemoryModel):
    """JODIE (Kumar et al., 2019) lets a node's memory drift with the time since its last update.

    Departure from DyGLib: where all training gaps are equal they are not scaled, instead of being
    divided by zero.
    """

    knows_role = True
    gaps: Tensor  # [destination or source, mean or standard deviation]

    def __init__(self, config: StreamConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph, gated=False)
        self.drift = nn.Linear(1, self.width)
        self.dropout = Dropout(config.dropout)
        self.register_buffer("gaps", torch.tensor([[0.0, 1.0]] * 2))

    def fit(self, training: Revealed) -> None:
        for role, nodes in enumerate((training.dst, training.src)):
            nodes, order = nodes.sort(stable=True)
            time = training.time[order]
            previous = time.roll(1).masked_fill(run_starts(nodes), self.graph.origin)
            spread, mean = torch.std_mean(self.graph.elapsed(time, previous).double(), correction=0)
            self.gaps[role] = torch.stack([mean, spread.where(spread > 1e-6 * mean, 1.0)])

    def embed(self, past: History, nodes: Tensor, time: Tensor, is_source: Tensor) -> Tensor:
        rows = self._table.rows(past, nodes)
        gap = self._gap(time, rows, take(self.gaps, is_source.long()))
        # No matrix product, which would round the gap in a lower precision.
        drift = torch.addcmul(self.drift.bias, gap[:, None], self.drift.weight.T)
        return self.dropout(self._states(past, rows) * (1 + drift))

    def score(self, past: History, queries: Queries) -> Tensor:
        """Without dropout, a destination's half of the head is linear in its gap."""
        if self.training or type(self).embed is not JODIE.embed:
            return super().score(past, queries)
        rows = self._table.rows(past, queries.candidates)
        source, states, place = self._sides(past, queries, rows)
        at_rest = self.head_destination(states * (1 + self.drift.bias))
        slope = self.head_destination(states * self.drift.weight.T)
        gap = self._gap(queries.time[:, None], rows, self.gaps[0])
        return self._pair(source, at_rest, place, (slope, gap))

    def _gap(self, time: Tensor, rows: Tensor, usual: Tensor) -> Tensor:
        mean, spread = usual.unbind(-1)
        return (self.graph.elapsed(time, take(self._table.updated, rows)) - mean) / spread
