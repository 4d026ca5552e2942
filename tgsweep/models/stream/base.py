"""The stream models' base classes, one for each of the two ways to score a pair.

All but TPNet compute DyGLib's functions (Yu et al., 2023), which often differ from the original
papers. Departures common to all: ages are exact, where DyGLib rounds times to float32; and a node
without a past counts its age from the dataset's first event, not from time 0.
"""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries
from tgsweep.graph.tensors import concatenate, run_numbers, take
from tgsweep.models.base import Model
from tgsweep.models.configs import StreamConfig
from tgsweep.models.layers.basic import TimeEncoder, narrowed_linear
from tgsweep.models.layers.sharing import distinct

# Activations in one block of embeddings: within a CPU's cache, or enough to fill a GPU.
_BLOCK_FLOATS = {"cpu": 2**24, "cuda": 2**29}
_CALLS_PER_STEP = 8


class StreamModel(Model):
    """A model with a time encoder, and an MLP head on the embeddings of a pair's endpoints."""

    scale = "logit"
    capturable = True

    def __init__(self, config: StreamConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        self.width, self.edge_width = config.width_for(graph), config.edge_width_for(graph)
        self.time = TimeEncoder(graph, config.time_width, config.learn_time)
        # The head's first layer, on [source; destination], is kept as two halves.
        self.head_source = narrowed_linear(self.width, self.width, 2 * self.width)
        self.head_destination = narrowed_linear(self.width, self.width, 2 * self.width, bias=False)
        self.head_out = nn.Linear(self.width, 1)


class PairModel(StreamModel):
    """A stream model in which each endpoint's embedding depends on the other endpoint."""

    @abstractmethod
    def embed_pairs(self, past: History, ends: Tensor, time: Tensor, pairs: Tensor) -> Tensor:
        """Embeds pairs as [2P, width], each source before its destination. `pairs` [P, 2] are flat
        positions in `ends` [Q, 1 + C], which holds a source and its candidates at `time` [Q]."""

    def head_input(self, past: History, ends: Tensor, time: Tensor, pairs: Tensor) -> Tensor:
        """Returns the head's hidden layer [P, width], before its activation."""
        both = self.embed_pairs(past, ends, time, pairs)
        return self.head_source(both[0::2]) + self.head_destination(both[1::2])

    def rows_per_call(self) -> int:
        """Rows share nothing, and short steps let a ranking show its progress and be stopped."""
        most = _CALLS_PER_STEP * self.pairs_per_call() // self.graph.destinations
        return max(1, min(super().rows_per_call(), most))

    def score(self, past: History, queries: Queries) -> Tensor:
        ends = torch.cat([queries.src[:, None], queries.candidates], 1)
        position = torch.arange(ends.numel(), device=ends.device).view(ends.shape)
        pairs = torch.stack(torch.broadcast_tensors(position[:, :1], position[:, 1:]), -1)
        hidden = self.head_input(past, ends, queries.time, pairs.view(-1, 2))
        return self.head_out(hidden.relu_()).view(queries.candidates.shape)


class EmbeddingModel(StreamModel):
    """A stream model that embeds each distinct (node, time) once: N embeddings serve N² pairs."""

    knows_role: ClassVar[bool] = False  # whether a source is embedded unlike a destination

    @abstractmethod
    def embed(self, past: History, nodes: Tensor, time: Tensor, is_source: Tensor) -> Tensor:
        """Embeds [M] nodes, each with its own time and row of the past, as [M, width]."""

    def pairs_per_call(self) -> int:
        # Without a backward pass `score` bounds its own memory, and shares more in a large call.
        return super().pairs_per_call() if torch.is_grad_enabled() else 2**18

    def score(self, past: History, queries: Queries) -> Tensor:
        nodes = torch.cat([queries.src[:, None], queries.candidates], 1)  # [Q, 1 + C]
        size, columns = nodes.shape
        role = (torch.arange(columns, device=nodes.device) == 0) & self.knows_role
        moment = run_numbers(queries.time, past.until)
        first = torch.searchsorted(moment, moment)  # row with the same time and past
        # Node-major keys, so that a block of them reads few nodes' neighbours and memory.
        keys = (nodes * 2 + role) * size + first[:, None]
        keys, position = distinct(keys, self.graph.nodes * 2 * size, past.fixed_shapes)

        def embed(part: Tensor) -> Tensor:
            row, end = part % size, part // size
            return self.embed(past.select(row), end // 2, queries.time[row], end % 2 == 1)

        embeddings = concatenate(map(embed, _blocks(keys, self.floats_per_pair)), len(keys))
        source = self.head_source(take(embeddings, position[:, 0]))  # [Q, width]
        return self._pair(source, self.head_destination(embeddings), position[:, 1:])

    def score_grid(self, past: History, time: Tensor, src: Tensor, dst: Tensor) -> Iterator[Tensor]:
        def embed(nodes: Tensor, is_source: bool) -> Tensor:
            def block(part: Tensor) -> Tensor:
                row = torch.zeros_like(part)
                return self.embed(past.select(row), part, time[row], (row == 0) & is_source)

            return concatenate(map(block, _blocks(nodes, self.floats_per_pair)), len(nodes))

        destinations = embed(dst, False)
        alike = not self.knows_role and torch.equal(src, dst)
        sources = self.head_source(destinations if alike else embed(src, self.knows_role))
        destinations = self.head_destination(destinations)
        position = torch.arange(len(dst), device=dst.device)
        for block in sources.split(self.rows_per_call()):
            yield self._pair(block, destinations, position.expand(len(block), -1))

    def _pair(
        self,
        source: Tensor,  # [Q, width]
        destination: Tensor,  # [U, width]
        position: Tensor,  # [Q, C], rows of `destination`
        drift: tuple[Tensor, Tensor] | None = None,  # [U, width] slopes, and their [Q, C] factors
    ) -> Tensor:
        """Finishes the head, from the two halves of its first layer."""

        def block(own: Tensor, others: Tensor, factors: Tensor | None = None) -> Tensor:
            hidden = take(destination, others).add_(own[:, None])  # [block, C, width]
            if drift and factors is not None:
                hidden.addcmul_(take(drift[0], others), factors[..., None])
            return self.head_out(hidden.relu_()).squeeze(-1)

        floats = 16 * self.width * (1 + position.shape[1])
        parts = (_blocks(each, floats) for each in (source, position, *(drift or ())[1:]))
        return concatenate(map(block, *parts), len(source))


def _blocks(rows: Tensor, floats_per_row: int) -> tuple[Tensor, ...]:
    if torch.is_grad_enabled():  # the backward pass would keep every block anyway
        return (rows,)
    return rows.split(max(1, _BLOCK_FLOATS[rows.device.type] // floats_per_row))
