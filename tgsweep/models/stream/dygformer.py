"""DyGFormer (Yu et al., 2023)."""

import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.tensors import take
from tgsweep.models.configs import DyGFormerConfig
from tgsweep.models.layers.basic import mlp, narrowed_linear
from tgsweep.models.layers.sharing import Tokens, count_in
from tgsweep.models.layers.transformer import PreNormBlock
from tgsweep.models.stream.base import PairModel


class DyGFormer(PairModel):
    """A transformer over patches of both endpoints' contacts, and how often each contact recurs.

    Departure: DyGLib does not mask padding, so its score depends on the longest sequence in the
    batch. Here every sequence is padded to the full length, unless `padding` is `batch`.
    Without dropout, the identical padding patches are merged into one weighted token.
    """

    config: DyGFormerConfig

    def __init__(self, config: DyGFormerConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        patch, channel, layers = config.patch, config.channel_width, range(config.layers)
        self.recurrence = mlp(1, channel)
        self.from_node = narrowed_linear(patch * graph.node_features, channel, patch * self.width)
        edge_inputs = patch * graph.edge_features
        self.from_edge = narrowed_linear(edge_inputs, channel, patch * self.edge_width)
        self.from_time = nn.Linear(patch * config.time_width, channel)
        self.from_recurrence = nn.Linear(patch * channel, channel)
        blocks = (PreNormBlock(4 * channel, config.heads, config.dropout) for _ in layers)
        self.blocks = nn.ModuleList(blocks)
        self.out = nn.Linear(4 * channel, self.width)
        tokens = 2 * config.length // patch
        inputs = patch * (graph.node_features + graph.edge_features + 3 * config.time_width)
        per_layer = 100 * channel + 3 * config.heads * tokens
        self.floats_per_pair = tokens * (inputs + config.layers * per_layer)

    def embed_pairs(self, past: History, ends: Tensor, time: Tensor, pairs: Tensor) -> Tensor:
        length, patch = self.config.length, self.config.patch
        seen = past.neighbors(ends, length - 1).led_by(ends, time[:, None]).flatten()
        # From [self, padding, contacts] to [self, contacts, padding], for each side of each pair.
        used, place = seen.valid.sum(1, keepdim=True), torch.arange(length, device=ends.device)
        order = (1 + (place - used) % (length - 1)).where(place > 0, 0)
        side = pairs.flatten()
        cell = side[:, None] * length + order[side]  # [2P, S], flat positions in `seen`

        weight = self._token_weights(-(-used[side] // patch), length // patch)  # [2P, S / patch]
        apart = Tokens(weight, past.fixed_shapes)

        def patches(cells: Tensor) -> Tensor:  # [2P, S] -> [T, patch]
            return apart.pack(cells.reshape(len(side), -1, patch))

        node, valid = seen.node.flatten()[cell], seen.valid.flatten()[cell]
        both = node.view(len(pairs), -1)
        table = self.recurrence(torch.arange(length + 1.0, device=ends.device)[:, None])
        counts = [count_in(part, both).view_as(node) * valid for part in both.chunk(2, 1)]
        cell = patches(cell)
        ages = self.time(seen.time[cell // length, 0], seen.time.flatten()[cell])
        ages = ages * patches(valid)[..., None]
        recurrence = take(table, patches(counts[0])) + take(table, patches(counts[1]))
        channels = (
            (self.from_node, past.node_features(patches(node))),
            (self.from_edge, take(seen.features.flatten(0, 1), cell)),
            (self.from_time, ages),
            (self.from_recurrence, recurrence),
        )
        packed = torch.cat([layer(inputs.flatten(1)) for layer, inputs in channels], 1)
        return self.out(apart.in_groups(self._encode, packed, together=2))

    def _encode(self, packed: Tensor, apart: Tokens) -> Tensor:
        together = apart.joined(2)
        for block in self.blocks:
            packed = block(packed, together, pool=apart if block is self.blocks[-1] else None)
        return packed

    def _token_weights(self, real: Tensor, most: int) -> Tensor:
        """Weighs the `real` [2P, 1] tokens 1 each, and lets the next stand for all the padding."""
        token = torch.arange(most, device=real.device)
        total = torch.full_like(real, most)
        if self.config.padding == "batch":  # sources and destinations apart
            total = real.view(-1, 2).amax(0).repeat(len(real) // 2)[:, None]
        if self.training and self.config.dropout:  # which makes each of them differ
            return token < total
        return (token < real) + (token == real) * (total - real)
