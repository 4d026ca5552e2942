"""TGN, DyRep and JODIE, the models with a memory per node.

Departure from DyGLib, under the strict protocol: memory takes in whole timestamps, so it never
holds an event from a query's own.
"""

import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.queries import Revealed
from tgsweep.graph.tensors import run_starts, take
from tgsweep.models.configs import AttentionConfig, StreamConfig
from tgsweep.models.layers.attention import GraphAttention
from tgsweep.models.layers.basic import Dropout, add_features
from tgsweep.models.layers.memory import Memory
from tgsweep.models.layers.sharing import distinct, representatives
from tgsweep.models.stream.base import EmbeddingModel


class MemoryModel(EmbeddingModel):
    """A stream model that keeps a recurrent memory for each node."""

    def __init__(self, config: StreamConfig, graph: GraphInfo, gated: bool) -> None:
        super().__init__(config, graph)
        self.memory = Memory(graph, self.width, config.time_width, gated)
        self.floats_per_pair = 2 * self.memory.messages.shape[1] + 12 * self.width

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

    def _partner(self, past: History, nodes: Tensor, time: Tensor, state: Tensor) -> Tensor:
        """Returns the part of a message that describes the other endpoint."""
        return state

    def _states(self, past: History, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Returns a table of memory states, and each node's row in it."""
        needed, row = distinct(nodes, self.graph.nodes + 1, past.fixed_shapes)
        return self.memory.read(needed), row


class AttendingModel(MemoryModel):
    """A memory model with attention over a node's neighbours, each as its memory plus features."""

    def __init__(self, config: AttentionConfig, graph: GraphInfo, gated: bool) -> None:
        super().__init__(config, graph, gated)
        self.attention = GraphAttention(config, graph, self.width)

    def _attend(self, past: History, nodes: Tensor, time: Tensor) -> Tensor:
        def base_of(asked: Tensor) -> tuple[Tensor, Tensor]:
            if not self.graph.node_features:  # all nodes without a memory are then as the padding
                asked = asked.where(take(self.memory.pending, asked), self.graph.nodes)
            needed, row = distinct(asked, self.graph.nodes + 1, past.fixed_shapes)
            return add_features(self.memory.read(needed), past.node_features(needed)), row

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

    def embed(self, past: History, nodes: Tensor, time: Tensor, is_source: Tensor) -> Tensor:
        return take(*self._states(past, nodes))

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
        mean, spread = take(self.gaps, is_source.long()).unbind(1)
        gap = (self.graph.elapsed(time, self.memory.updated[nodes]) - mean) / spread
        return self.dropout(take(*self._states(past, nodes)) * (1 + self.drift(gap[:, None])))
