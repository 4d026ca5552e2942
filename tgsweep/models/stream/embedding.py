"""Models that embed each endpoint alone, and score a pair from the two embeddings."""

from abc import abstractmethod

import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries
from tgsweep.graph.tensors import run_numbers, take
from tgsweep.models.base import Model
from tgsweep.models.configs import StreamConfig
from tgsweep.models.layers.basic import TimeEncoder, narrowed_linear
from tgsweep.models.layers.sharing import distinct

# Floats in the widest activation of one block: within a CPU's cache, or enough to fill a GPU.
_BLOCK_FLOATS = {"cpu": 2**22, "cuda": 2**27}


class EmbeddingModel(Model):
    """Embeds each distinct (node, time) once, so a snapshot's N² pairs take N embeddings."""

    scale = "logit"
    floats_per_embedding: int  # in the widest activation

    def __init__(self, config: StreamConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        self.width = width = config.width_for(graph.node_features)
        self.edge_width = max(config.edge_width, graph.edge_features)
        self.time = TimeEncoder(config.time_width, config.learn_time)
        # The two halves of the first layer of an MLP on [source; destination].
        self.head_source = narrowed_linear(width, width, 2 * width)
        self.head_destination = narrowed_linear(width, width, 2 * width, bias=False)
        self.head_out = nn.Linear(width, 1)

    @abstractmethod
    def embed(self, past: History, nodes: Tensor, time: Tensor) -> Tensor:
        """[M] nodes, each with its own time and row of the past, as [M, width]."""

    def score(self, past: History, queries: Queries) -> Tensor:
        nodes = torch.cat([queries.src[:, None], queries.candidates], 1)  # [Q, 1 + C]
        size = len(nodes)
        moment = run_numbers(queries.time, past.until)
        row = torch.searchsorted(moment, moment)  # the first with the same time and past
        # Node-major keys, so that a block of them reads few nodes' neighbours and memory.
        keys, position = distinct(
            nodes * size + row[:, None], self.graph.nodes * size, past.fixed_shapes
        )
        block = self._block(self.floats_per_embedding, keys.device, len(keys))
        embeddings = _joined(
            [
                self.embed(past.select(part % size), part // size, queries.time[part % size])
                for part in keys.split(block)
            ]
        )
        source = self.head_source(take(embeddings, position[:, 0]))  # [Q, width]
        destination = self.head_destination(embeddings)
        block = self._block(self.width * nodes.shape[1], keys.device, size)
        hidden = (
            take(destination, columns).add_(own[:, None]).relu_()  # [block, C, width]
            for own, columns in zip(source.split(block), position[:, 1:].split(block), strict=True)
        )
        return _joined([self.head_out(part).squeeze(-1) for part in hidden])

    def _block(self, floats_per_row: int, device: torch.device, rows: int) -> int:
        if torch.is_grad_enabled():  # the backward pass would keep every block anyway
            return rows
        return max(1, _BLOCK_FLOATS[device.type] // floats_per_row)


def _joined(blocks: list[Tensor]) -> Tensor:
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks)
