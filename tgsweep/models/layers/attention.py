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

# Maps [M, ...] nodes, with their past, to a table of base vectors and each node's row in it.
BaseVectors = Callable[[History, Tensor], tuple[Tensor, Tensor]]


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
            attended = nn.functional.linear(pooled.flatten(1), self._folded(), self.out.bias)
        else:
            attended = self.out(project_heads(pooled, self.value.weight).flatten(1))
        normed = self.norm(self.dropout(attended) + residual)
        return self.merge[1:](merged.addmm(normed, by_attended.T))

    def frozen(self, now: Tensor, base_width: int) -> Callable[[Tensor, Tensor], Tensor]:
        """The first layer without dropout, for thousands of calls on a few rows each.

        All that depends on the weights alone is computed once. The result takes [M, 1 + K, slot
        width] rows, each a node followed by its slots, and [M, 1, K] logits that mask the padding.
        """
        heads, width, first = self.heads, base_width, cast(nn.Linear, self.merge[0])
        inner, last = self.out.in_features, cast(nn.Linear, self.merge[2])
        own_weight, time_weight = self.query.weight.split([width, len(now)], 1)
        query = torch.cat([own_weight.T, (time_weight @ now)[None]]).unflatten(1, (heads, -1))
        by_attended, by_base = first.weight.split([inner, width], 1)
        to_probe, probe_bias = probe_of(query, self.key.weight).flatten(1).split([width, 1])
        from_own = torch.cat([to_probe, by_base.T], 1)
        bias, parts = torch.cat([probe_bias[0], first.bias]), [to_probe.shape[1], len(first.bias)]
        out, by_attended = self._folded().T.contiguous(), by_attended.T.contiguous()
        residual, final = self.out.bias + nn.functional.pad(now, (self.width, 0)), last.weight.T
        norm = ([inner], self.norm.weight, self.norm.bias, self.norm.eps)

        def attend(rows: Tensor, mask: Tensor) -> Tensor:
            own, slots = rows[:, 0, :width], rows[:, 1:]
            probe, merged = torch.addmm(bias, own, from_own).split_with_sizes(parts, 1)
            logits = torch.baddbmm(mask, probe.view(len(own), heads, -1), slots.mT)
            attended = torch.addmm(residual, logits.softmax(-1).bmm(slots).flatten(1), out)
            attended[:, :width].add_(own)
            hidden = torch.addmm(merged, torch.layer_norm(attended, *norm), by_attended).relu_()
            return torch.addmm(last.bias, hidden, final)

        return attend

    def _folded(self) -> Tensor:  # [inner, heads * slot width]
        """The value and output projections as one."""
        out = self.out.weight.unflatten(1, (self.heads, -1)).transpose(0, 1)
        return (out @ self.value.weight.unflatten(0, (self.heads, -1))).transpose(0, 1).flatten(1)


class GraphAttention(nn.Module):
    """A stack of temporal attention layers, each reaching one hop further back in time."""

    def __init__(self, config: AttentionConfig, graph: GraphInfo, base_width: int) -> None:
        super().__init__()
        self.graph = graph
        self.timeless = True  # whether a node's base vector is the same for every query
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
            table, row = base_of(past, torch.cat([nodes[:, None], recent.node], 1))
            asking = row[:, 0]
            if table.shape[1] and not past.fixed_shapes:  # a node's query is the same at any time
                asking, own_row = asking.unique(return_inverse=True)
            own = base = take(table, asking)
            others = take(table, row[:, 1:])
        else:
            base = take(*base_of(past, nodes))
            own = self(past, nodes, time, base_of, clock, depth - 1)
            # A neighbour's vector depends only on the event and which end of it that node is.
            ends = recent.event * (self.graph.nodes + 1) + recent.node
            slot, place = representatives(ends, past.fixed_shapes or not self.timeless)
            then = recent.time.flatten()[slot]
            earlier = past.select(slot // recent.node.shape[1], then)
            below = self(earlier, recent.node.flatten()[slot], then, base_of, clock, depth - 1)
            others = take(below, place)
        slots = (others, recent.features, clock(time[:, None], recent.time))
        return self.layers[depth - 1](own, base, own_row, clock.at_zero(), slots, recent.valid)
