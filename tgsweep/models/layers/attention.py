"""Temporal graph attention, as DyGLib computes it."""

from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.tensors import take
from tgsweep.models.configs import AttentionConfig
from tgsweep.models.layers.basic import Dropout, TimeEncoder, narrowed_linear
from tgsweep.models.layers.neighbors import NeighborSampler
from tgsweep.models.layers.pooling import pool_slots, probe_of, project_heads
from tgsweep.models.layers.sharing import representatives

# Maps nodes of any shape to a table of base vectors and each node's row in it.
BaseVectors = Callable[[Tensor], tuple[Tensor, Tensor]]


class TemporalAttention(nn.Module):
    """An attention layer: a node attends to its neighbour slots, then merges with its base vector.

    Its input and the base vectors may be narrower than `width`, as if padded with zeros. No slot
    is ever projected: see `pooling`.
    """

    def __init__(
        self, config: AttentionConfig, graph: GraphInfo, input_width: int, base_width: int
    ) -> None:
        super().__init__()
        self.width, self.heads = config.width_for(graph), config.heads
        inner, own = self.width + config.time_width, input_width + config.time_width
        slot, full_slot = own + graph.edge_features, inner + config.edge_width_for(graph)
        self.query = narrowed_linear(own, inner, inner, bias=False)
        self.key = narrowed_linear(slot, inner, full_slot, bias=False)
        self.value = narrowed_linear(slot, inner, full_slot, bias=False)
        self.out = nn.Linear(inner, inner)
        self.norm = nn.LayerNorm(inner)
        self.dropout = Dropout(config.dropout)
        hidden = narrowed_linear(inner + base_width, self.width, inner + self.width)
        self.merge = nn.Sequential(hidden, nn.ReLU(inplace=True), nn.Linear(self.width, self.width))

    def forward(
        self,
        own: Tensor,  # [U, input width], from the layer below
        base: Tensor,  # [U, base width]
        row: Tensor | None,  # [M], each node's row in those two; None if they are in order
        now: Tensor,  # [time width], the encoding of age 0
        slots: Sequence[Tensor],  # [M, K, ·]: neighbour, edge features, age
        valid: Tensor,  # [M, K]
    ) -> Tensor:  # [M, width]
        width = own.shape[1]
        own_weight, time_weight = self.query.weight.split([width, len(now)], 1)
        query = time_weight @ now  # without features, the whole of every node's first query
        query = nn.functional.linear(own, own_weight, query) if width else query[None]
        probe = probe_of(query.unflatten(1, (self.heads, -1)), self.key.weight)
        residual = nn.functional.pad(now, (self.width, 0))
        if width:
            residual = residual + nn.functional.pad(own, (0, len(residual) - width))
        first = cast(nn.Linear, self.merge[0])
        by_attended, by_base = first.weight.split([self.out.in_features, base.shape[1]], 1)
        merged = nn.functional.linear(base, by_base, first.bias)
        if row is not None:
            probe, residual, merged = (take(each, row) for each in (probe, residual, merged))
        pooled, _ = pool_slots(probe, slots, valid, self.dropout)
        if (self.heads - 1) * pooled.shape[-1] < self.out.in_features:  # one product is cheaper
            out = self.out.weight.unflatten(1, (self.heads, -1)).transpose(0, 1)
            folded = (out @ self.value.weight.unflatten(0, (self.heads, -1))).transpose(0, 1)
            attended = nn.functional.linear(pooled.flatten(1), folded.flatten(1), self.out.bias)
        else:
            attended = self.out(project_heads(pooled, self.value.weight).flatten(1))
        normed = self.norm(self.dropout(attended) + residual)
        return self.merge[1:](merged.addmm(normed, by_attended.T))


class GraphAttention(nn.Module):
    """A stack of temporal attention layers, each reaching one hop further back in time."""

    def __init__(self, config: AttentionConfig, graph: GraphInfo, base_width: int) -> None:
        super().__init__()
        self.graph = graph
        self.sampler = NeighborSampler(config, graph)
        widths = [base_width] + [config.width_for(graph)] * (config.layers - 1)
        self.layers = nn.ModuleList(TemporalAttention(config, graph, w, base_width) for w in widths)
        slot = base_width + graph.edge_features + 3 * config.time_width
        row = config.neighbors * slot + 12 * (config.width_for(graph) + config.time_width)
        self.floats_per_embedding = (config.neighbors + 1) ** (config.layers - 1) * row

    def forward(
        self,
        past: History,
        nodes: Tensor,  # [M]
        time: Tensor,  # [M]
        base_of: BaseVectors,
        clock: TimeEncoder,
        depth: int | None = None,
    ) -> Tensor:  # [M, width]
        depth = depth or len(self.layers)
        recent = self.sampler(past, nodes)  # [M, K]
        own_row = None
        if depth == 1:
            table, row = base_of(torch.cat([nodes[:, None], recent.node], 1))
            asking = row[:, 0]
            if table.shape[1] and not past.fixed_shapes:  # a node's query is the same at any time
                asking, own_row = asking.unique(return_inverse=True)
            own = base = take(table, asking)
            others = take(table, row[:, 1:])
        else:
            base = take(*base_of(nodes))
            own = self(past, nodes, time, base_of, clock, depth - 1)
            # A neighbour's vector depends only on the event and which end of it that node is.
            ends = recent.event * (self.graph.nodes + 1) + recent.node
            slot, place = representatives(ends, past.fixed_shapes)
            then = recent.time.flatten()[slot]
            earlier = past.select(slot // recent.node.shape[1], then)
            below = self(earlier, recent.node.flatten()[slot], then, base_of, clock, depth - 1)
            others = take(below, place)
        slots = (others, recent.features, clock(time[:, None], recent.time))
        return self.layers[depth - 1](own, base, own_row, clock.at_zero(), slots, recent.valid)
