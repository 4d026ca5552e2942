"""TCL (Wang et al., 2021)."""

from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.tensors import take
from tgsweep.models.configs import TCLConfig
from tgsweep.models.layers.basic import join, narrowed_linear
from tgsweep.models.layers.neighbors import NeighborSampler
from tgsweep.models.layers.sharing import Tokens
from tgsweep.models.layers.transformer import PostNormBlock
from tgsweep.models.stream.base import PairModel


class TCL(PairModel):
    """A transformer in which an endpoint's contacts attend to each other, then to the other's."""

    def __init__(self, config: TCLConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        width, length = self.width, config.neighbors + 1
        self.sampler = NeighborSampler(config, graph)
        self.from_node = narrowed_linear(graph.node_features, width, width)
        self.from_edge = narrowed_linear(graph.edge_features, width, self.edge_width)
        self.from_time = nn.Linear(config.time_width, width)
        self.slot = nn.Embedding(length, width)
        blocks = (PostNormBlock(width, config.heads, config.dropout) for _ in range(config.layers))
        self.blocks = nn.ModuleList(blocks)
        self.out = nn.Linear(width, width)
        per_token = 24 * width + 3 * config.heads * length
        self.floats_per_pair = (4 * config.layers - 2) * length * per_token

    def embed_pairs(self, past: History, ends: Tensor, time: Tensor, pairs: Tensor) -> Tensor:
        seen = self.sampler(past, ends).led_by(ends, time[:, None]).flatten()  # [ends, 1 + K]
        alone = Tokens(seen.valid, past.fixed_shapes)
        slot = torch.arange(seen.node.shape[1], device=ends.device).expand_as(seen.node)
        ages = self.time(alone.pack(seen.time[:, :1].expand_as(seen.time)), alone.pack(seen.time))
        inputs = join(past.node_features(alone.pack(seen.node)), alone.pack(seen.features), ages)
        layers = (self.from_node, self.from_edge, self.from_time)
        weight, bias = join(*(each.weight for each in layers)), sum(each.bias for each in layers)
        packed = nn.functional.linear(inputs, weight)
        packed = packed + take(self.slot.weight + bias, alone.pack(slot))

        # The first attention does not involve the partner, so a source's serves all its pairs.
        packed = alone.in_groups(self.blocks[0], packed, pooled=False)
        paired = Tokens(take(seen.valid, pairs.flatten()), past.fixed_shapes)
        row = alone.unpack(torch.arange(len(packed), device=ends.device))
        packed = take(packed, paired.pack(take(row, pairs.flatten())))
        return self.out(paired.in_groups(self._across, packed, together=2))

    def _across(self, packed: Tensor, paired: Tokens) -> Tensor:
        for block, following in pairwise(self.blocks):
            packed = following(block(packed, paired, across=True), paired)
        return cast(PostNormBlock, self.blocks[-1]).first_across(packed, paired)
