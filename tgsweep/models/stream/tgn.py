"""TGN (Rossi et al., 2020), as DyGLib (Yu et al., 2023) computes it."""

import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.queries import Revealed
from tgsweep.graph.tensors import take
from tgsweep.models.configs import TGNConfig
from tgsweep.models.layers.attention import TemporalAttention
from tgsweep.models.layers.basic import add_features
from tgsweep.models.layers.memory import GatedMemory
from tgsweep.models.layers.sharing import distinct
from tgsweep.models.stream.embedding import EmbeddingModel


class TGN(EmbeddingModel):
    """Attention over recent neighbours' memories.

    Departures from DyGLib: memory takes in whole timestamps, so it never holds an event from a
    query's own; ages are exact; a node without a past counts its age from the first event of the
    dataset rather than from time 0.
    """

    config: TGNConfig

    def __init__(self, config: TGNConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        self.memory = GatedMemory(graph, self.width, config.time_width)
        self.layers = nn.ModuleList(
            TemporalAttention(
                self.width,
                config.time_width,
                graph.edge_features,
                self.edge_width,
                config.heads,
                config.dropout,
            )
            for _ in range(config.layers)
        )
        slot_width = self.width + graph.edge_features + config.time_width
        self.floats_per_embedding = (config.neighbors + 1) ** config.layers * slot_width

    def embed(self, past: History, nodes: Tensor, time: Tensor) -> Tensor:
        return self._embed(past, nodes, time, len(self.layers))

    def _embed(self, past: History, nodes: Tensor, time: Tensor, depth: int) -> Tensor:
        recent = past.neighbors(nodes, self.config.neighbors)  # [M, K]
        read = torch.cat([nodes[:, None], recent.node], 1) if depth == 1 else nodes[:, None]
        needed, position = distinct(read, self.graph.nodes + 1, past.fixed_shapes)
        table = add_features(self.memory.read(needed), past.node_features(needed))
        base = take(table, position[:, 0])
        if depth == 1:
            own, others = base, take(table, position[:, 1:])
        else:
            own = self._embed(past, nodes, time, depth - 1)
            then = recent.time.flatten()
            row = torch.arange(len(then), device=then.device) // self.config.neighbors
            others = self._embed(past.select(row, then), recent.node.flatten(), then, depth - 1)
            others = others.view(*recent.node.shape, -1)
        slots = (others, recent.features, self.time(self.elapsed(time[:, None], recent.time)))
        layer = self.layers[depth - 1]
        return layer(own, base, self.time.at_zero(), slots, recent.valid)

    def reset(self) -> None:
        self.memory.reset()

    def observe(self, events: Revealed) -> None:
        size = len(events.src)
        ends = torch.cat([events.src, events.dst])  # [2B]
        needed, position = distinct(ends, self.graph.nodes, events.fixed_shapes)
        state = self.memory.read(needed)
        # Each node keeps its last message as a destination or, without one, its last as a source.
        order = torch.arange(2 * size, device=ends.device)
        last = ends.new_empty(self.graph.nodes)
        kept = last.scatter_reduce_(0, ends, order, "amax", include_self=False)[ends]
        if not events.fixed_shapes:
            kept = kept.unique()
        nodes, event = ends[kept], kept % size
        message = [
            take(state, position[kept]),
            take(state, position[(kept + size) % (2 * size)]),
            self.time(self.elapsed(events.time[event], self.memory.updated[nodes])),
            take(events.features, event),
        ]
        self.memory.write(nodes, torch.cat(message, 1), events.time[event])
