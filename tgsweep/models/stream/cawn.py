"""CAWN (Wang et al., 2021)."""

import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History, Neighbors
from tgsweep.graph.tensors import take
from tgsweep.models.configs import CAWNConfig
from tgsweep.models.layers.basic import join, mlp
from tgsweep.models.layers.neighbors import NeighborSampler
from tgsweep.models.layers.sharing import Tokens, count_in
from tgsweep.models.layers.transformer import PostNormBlock
from tgsweep.models.stream.base import PairModel

State = tuple[Tensor, Tensor]  # an LSTM's hidden and cell vectors, a row per entry of one depth


class TreeLSTM(nn.Module):
    """A bidirectional LSTM over every walk of a tree, read at the walk's last entry.

    Walks share their beginnings, so the forward direction takes one step per entry. At the last
    entry the reverse direction has taken its first step, from a zero state.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.down, self.up = nn.LSTMCell(inputs, width), nn.LSTMCell(inputs, width)

    def forward(self, inputs: Tensor, above: State | None, parent: Tensor) -> tuple[Tensor, State]:
        down, up = self.down, self.up
        gates = nn.functional.linear(inputs, down.weight_ih, down.bias_ih + down.bias_hh)
        if above:
            gates = gates + take(nn.functional.linear(above[0], down.weight_hh), parent)
        admit, forget, content, show = gates.chunk(4, 1)
        cell = admit.sigmoid() * content.tanh()
        if above:
            cell = cell.addcmul(forget.sigmoid(), take(above[1], parent))
        hidden = show.sigmoid() * cell.tanh()

        size, stored = up.hidden_size, (up.weight_ih, up.bias_ih + up.bias_hh)
        weight, bias = (torch.cat([x[:size], x[2 * size :]]) for x in stored)  # nothing to forget
        admit, content, show = nn.functional.linear(inputs, weight, bias).chunk(3, 1)
        reverse = show.sigmoid() * (admit.sigmoid() * content.tanh()).tanh()
        return join(hidden, reverse), (hidden, cell)


class CAWN(PairModel):
    """An encoder of walks back in time, which knows a node only by its places in both endpoints'
    walks. Walks share their beginnings, and identical walks are merged into one token."""

    config: CAWNConfig

    def __init__(self, config: CAWNConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        own = config.time_width + config.position_width
        half, position_half = (self.width + self.edge_width + own) // 2, config.position_width // 2
        width = half + -half % config.heads
        self.sampler = NeighborSampler(config, graph)
        self.position = mlp(config.walk_length + 1, config.position_width)
        self.entries = TreeLSTM(graph.node_features + graph.edge_features + own, half)
        self.positions = TreeLSTM(config.position_width, position_half)
        self.project = nn.Linear(2 * (half + position_half), width)
        self.block = PostNormBlock(width, config.heads, config.dropout)
        self.out = nn.Linear(width, self.width)
        entries = sum(config.neighbors**depth for depth in range(config.walk_length + 1))
        self.floats_per_pair = 2 * entries * (50 * width + 3 * config.heads * entries)

    def pairs_per_call(self) -> int:
        """Returns half the usual on a CPU, where each core holds a block of its own."""
        return max(1, super().pairs_per_call() // (1 if self.out.weight.is_cuda else 2))

    def embed_pairs(self, past: History, ends: Tensor, time: Tensor, pairs: Tensor) -> Tensor:
        side, count = pairs.flatten(), self.config.neighbors
        levels = self._grow(past, ends, time)
        nodes = [take(level.node, side) for level in levels]  # [2P, k**depth] each
        asked_at = take(levels[0].time, side)
        walks, states, row = [], [None, None], side[:0]
        for depth, (level, shares) in enumerate(zip(levels, self._shares(nodes), strict=True)):
            valid = take(level.valid, side)
            tokens = Tokens(valid, past.fixed_shapes)
            parent = tokens.pack(row[:, :, None].expand(-1, -1, count).flatten(1)) if depth else row
            # The sum of the MLP over the two trees, with its last layer applied once.
            hidden = self.position[:2](tokens.pack(shares)).sum(1)
            position = self.position[2](hidden) + self.position[2].bias
            features = past.node_features(tokens.pack(nodes[depth]))
            now, then = tokens.pack(asked_at.expand_as(valid)), tokens.pack(take(level.time, side))
            edges = tokens.pack(take(level.features, side))
            entry = join(features, self.time(now, then), edges, position)
            by_entry, states[0] = self.entries(entry, states[0], parent)
            by_position, states[1] = self.positions(position, states[1], parent)
            walks.append(tokens.unpack(self.project(join(by_entry, by_position))))
            row = tokens.unpack(torch.arange(len(entry), device=side.device))

        padded, last = torch.cat(walks, 1), take(self._last_entries(levels), side)
        if self.training and self.config.dropout:  # which makes identical walks differ
            padded = padded.gather(1, last[..., None].expand(-1, -1, padded.shape[2]))
            weight = torch.ones_like(last)
        else:  # walks cut short at the same entry are one token
            weight = last.new_zeros(padded.shape[:2]).scatter_add_(1, last, torch.ones_like(last))
        tokens = Tokens(weight, past.fixed_shapes)
        return self.out(tokens.in_groups(self._pool, tokens.pack(padded)))

    def _pool(self, walks: Tensor, tokens: Tokens) -> Tensor:
        return tokens.mean(self.block(walks, tokens))

    def _grow(self, past: History, ends: Tensor, time: Tensor) -> list[Neighbors]:
        """Samples each endpoint's tree of walks, as [ends, k**depth] entries per depth."""
        levels = [past.neighbors(ends, 0).led_by(ends, time[:, None]).flatten()]
        for _ in range(self.config.walk_length):
            nodes, then = levels[-1].node.flatten(), levels[-1].time.flatten()
            row = torch.arange(len(nodes), device=nodes.device) // (len(nodes) // len(ends))
            levels.append(self.sampler(past.select(row, then), nodes).flatten(ends.numel()))
        return levels

    def _shares(self, nodes: list[Tensor]) -> tuple[Tensor, ...]:
        """Returns [2P, k**depth, 2, depths] for each depth: the share that an entry's node makes up
        of each depth of the source's tree and of the destination's."""
        everyone = torch.cat(nodes, 1).view(len(nodes[0]) // 2, -1)  # [P, both trees]
        trees = [level[side::2] for side in (0, 1) for level in nodes]
        shares = [count_in(level, everyone) / level.shape[1] for level in trees]
        stacked = torch.stack(shares, -1).view(len(nodes[0]), -1, 2, len(nodes))
        return stacked.split([level.shape[1] for level in nodes], 1)

    def _last_entries(self, levels: list[Neighbors]) -> Tensor:  # [ends, walks]
        """Returns the position in the tree of each walk's last real entry."""
        last, start = torch.zeros_like(levels[0].node), 1
        for level in levels[1:]:
            own = start + torch.arange(level.node.shape[1], device=last.device)
            inherited = last[:, :, None].expand(-1, -1, self.config.neighbors).flatten(1)
            last, start = own.where(level.valid, inherited), start + len(own)
        return last
